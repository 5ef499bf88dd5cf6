"""Which files of a folder hold vectors, and which reader each gets. A format's mark counts for more than its name."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from evohash.files import binary
from evohash.files.arrow import ARROW_MARKS, ArrowSheet
from evohash.files.containers import Stored, held, list_arrays
from evohash.files.json_records import JsonSheet
from evohash.files.opening import BIN_TYPES, JSON_SUFFIXES, MARKED_SUFFIXES, VECS_TYPES, first_bytes, format_suffix
from evohash.files.sheet import Sheet
from evohash.files.table import Choices
from evohash.runtime.wording import listed, note

VECTOR_SUFFIXES = {*MARKED_SUFFIXES, *VECS_TYPES, *BIN_TYPES, *JSON_SUFFIXES, ".safetensors", ".csv", ".tsv", ".vec"}
VECTOR_SUFFIXES -= {".json"}
# These more often describe the shards, so they count only where there is nothing else.
SIDE_SUFFIXES = {".json", ".txt", ".bin"}
# What systems, Spark and Hugging Face's datasets keep beside the data.
_BOOKKEEPING = re.compile(r"[._].*|cache-\w+\.arrow|state\.json|dataset_(info|dict)\.json")
_PICKLE = "a Python pickle, which is never loaded, as it can run code. If you trust it, load it and use numpy.save"
_UNREADABLE = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch the data with: git lfs pull",
    rb"\x80[\x02-\x05][^\0]": _PICKLE,
    rb"\xba\x16\x4f\x2f": "a fastText model. Use the .vec file that was saved with it",
    rb"# Created by Octave": "in Octave's text format. Save it again with: save -v7",
    rb"SQLite format 3": "an SQLite database. Export the table as CSV or Parquet",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, with: zstd -d",
}


def open_file(path: Path, choices: Choices, as_text: Callable[[], Sheet]) -> dict[str, Stored] | Sheet:
    """A sheet, or arrays by name; a format that holds just one calls it ""."""
    start, suffix = first_bytes(path), format_suffix(path)
    if (arrays := list_arrays(path, start)) is not None:
        return arrays
    if (array := binary.read_array(path, start, suffix)) is not None:
        return {"": held(array)}
    if start.startswith(ARROW_MARKS):
        return ArrowSheet(path, start)
    for mark, what in _UNREADABLE.items():
        if re.match(mark, start):
            raise ValueError(f"it is {what}.")
    if suffix in (".pkl", ".pickle", ".joblib"):
        raise ValueError(f"it is {_PICKLE}.")
    if suffix == ".mat":
        raise ValueError("it is damaged, or in the format of MATLAB v4. Load it, and save it again with: save -v7.")
    if suffix in MARKED_SUFFIXES:
        raise ValueError(f"it does not begin as a {suffix} file does. It is damaged, or has the wrong suffix.")
    if suffix == ".bin" or (b"\0" in start and suffix not in (".csv", ".tsv", ".txt", *JSON_SUFFIXES)):
        raise ValueError(
            f"its format is not known. If it is big-ann's, add its type to its name: {', '.join(BIN_TYPES)}. "
            "Also read are npy, npz, fvecs, IDX, HDF5, MATLAB, Parquet, Arrow, safetensors, word2vec, JSON and CSV."
        )
    is_json = suffix in JSON_SUFFIXES or re.match(
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"\w*"\s*:|(\xef\xbb\xbf)?\{"', start
    )
    return JsonSheet(path, choices) if is_json else as_text()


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
