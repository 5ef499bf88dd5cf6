"""The shards in a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from evohash.files.opening import BIN_TYPES, JSON_SUFFIXES, MARKED_SUFFIXES, VECS_TYPES, format_suffix
from evohash.runtime.wording import listed, note

VECTOR_SUFFIXES = {*MARKED_SUFFIXES, *VECS_TYPES, *BIN_TYPES, *JSON_SUFFIXES, ".safetensors", ".csv", ".tsv", ".vec"}
VECTOR_SUFFIXES -= {".json"}
# These more often describe the shards, so they count only where there is nothing else.
SIDE_SUFFIXES = {".json", ".txt", ".bin"}
# What systems, Spark and Hugging Face's datasets keep beside the data.
_BOOKKEEPING = re.compile(r"[._].*|cache-\w+\.arrow|state\.json|dataset_(info|dict)\.json")


def files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _BOOKKEEPING.fullmatch(name)]
        yield from (Path(parent, name) for name in names if not _BOOKKEEPING.fullmatch(name))


def shards_in(folder: Path) -> list[Path]:
    """In order of name, with part-2 before part-10."""
    files = sorted(files_below(folder), key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), str(path)))
    shards = [path for path in files if format_suffix(path) in VECTOR_SUFFIXES]
    shards = shards or [path for path in files if format_suffix(path) in SIDE_SUFFIXES]
    if not shards:
        raise IsADirectoryError(f"{folder} is a folder with no vector files that can be told by their suffix.")
    for verb, paths in (("read", shards if len(shards) > 1 else []), ("left out", sorted(set(files) - set(shards)))):
        if paths:
            note(f"{folder}: {verb} {listed([str(path.relative_to(folder)) for path in paths], 8)}.")
    return shards
