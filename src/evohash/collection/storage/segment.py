"""A segment: the codes, vectors and ids of a run of rows, in immutable files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.ids import Ids, IntegerIds, TextIds, write_ids
from evohash.collection.storage.manifest import IdKind, SegmentEntry
from evohash.collection.storage.parts import DamageError, OpenPart, Part, fresh_stem, write_part, writing_part
from evohash.collection.storage.sides import SIDE_KINDS, Contents
from evohash.hashers.base import Hasher
from evohash.hashers.ranking import codebook_of
from evohash.runtime.locks import cached
from evohash.runtime.progress import Advance
from evohash.runtime.threads import spans, thread_count, thread_imap
from evohash.search.segments import Segment
from evohash.vectors.rows import Rows, check_finite, check_scale

MAX_SEGMENT_ROWS = 2**24

Block = tuple[np.ndarray, np.ndarray | None]


def is_part_name(name: str) -> bool:
    found = re.fullmatch(r"[0-9a-f]{16}\.(\w+)", name)
    return found is not None and found[1] in ("codes", "vectors", "ids", "safetensors", *SIDE_KINDS)


def fits_one_segment(n_rows: int) -> bool:
    return n_rows <= MAX_SEGMENT_ROWS


def segment_spans(n_rows: int) -> list[slice]:
    return spans(n_rows, MAX_SEGMENT_ROWS)


def block_rows(n_dimensions: int) -> int:
    """How many rows are held at once while they stream through."""
    return min(2**14, max(2**21 // n_dimensions, 128))


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """The input's type, little-endian. A long double has no portable layout."""
    return np.dtype("<f8") if dtype.itemsize > 8 else dtype.newbyteorder("<")


class StoredSegment(Segment):
    def __init__(self, folder: Path, entry: SegmentEntry, id_kind: IdKind | None, hasher: Hasher) -> None:
        self.entry, self._folder = entry, folder
        self._files: list[OpenPart] = []
        super().__init__(self._array(entry.codes, "u1"), entry.vectors and self._array(entry.vectors, entry.dtype))
        n_threads, book = thread_count(hasher.n_jobs), codebook_of(hasher)
        self.contents = Contents(self.codes, self.vectors, hasher.n_bits, hasher.metric, n_threads, book)
        id_file = self._open(entry.ids) if entry.ids else None
        self.ids: TextIds | IntegerIds = (
            TextIds(entry.n_rows, id_file)
            if id_file and id_kind == "str"
            else IntegerIds(entry.n_rows, entry.first_id, id_file)
        )
        self._side_files: list[OpenPart] = []
        for part in entry.sides:
            with suppress(ValueError):  # a search does without; `verify` tells
                file = OpenPart(folder, part)
                self.sides[part.suffix] = SIDE_KINDS[part.suffix].open(np.frombuffer(file.data, "u1"), self.contents)
                self._side_files.append(file)

    @cached
    def wants_cells(self) -> bool:
        return self.vectors is not None and SIDE_KINDS["cells"].suits(self.contents)

    def _open(self, part: Part) -> OpenPart:
        self._files.append(OpenPart(self._folder, part))
        return self._files[-1]

    def _array(self, part: Part, dtype: Any) -> np.ndarray:
        return np.frombuffer(self._open(part).data, dtype).reshape(self.entry.n_rows, -1)

    def check_still_whole(self) -> None:
        for file in self._files:
            file.check_still_whole()
        for file in self._side_files:
            try:
                file.check_still_whole()
            except DamageError:
                self.sides.pop(file.part.suffix, None)
                self._side_files = [other for other in self._side_files if other is not file]

    def check_content(self) -> None:
        """Called before rows are copied, since the copy would give damage a valid checksum."""
        for file in self._files:
            file.check_content()


def encoded_blocks(hasher: Hasher, rows: Rows, span: slice, advance: Advance) -> Iterator[Block]:
    """Each thread reads and encodes a block of its own, so reading, encoding and the caller's writing overlap."""
    size, one_thread = block_rows(rows.shape[1]), copy(hasher)
    one_thread.n_jobs = 1

    def encode(start: int) -> Block:
        block = rows[start : min(start + size, span.stop)]
        check_finite(block, range(start, span.stop))
        check_scale(block, range(start, span.stop), hasher.metric)
        return one_thread.transform(block), block

    for block in thread_imap(encode, range(span.start, span.stop, size), hasher.n_jobs):
        yield block
        advance(len(block[0]))


def write_rows(folder: Path, stem: str, blocks: Iterable[Block], dtype: np.dtype | None) -> SegmentEntry:
    """Write codes, and vectors as `dtype` unless that is None. Repeating the call replaces the files by equal ones."""
    n_rows = 0
    with ExitStack() as stack:
        codes = stack.enter_context(writing_part(folder, f"{stem}.codes"))
        vectors = None if dtype is None else stack.enter_context(writing_part(folder, f"{stem}.vectors"))
        for block_codes, block_vectors in blocks:
            codes.write(block_codes)
            if vectors:
                vectors.write(np.asarray(block_vectors, dtype))
            n_rows += len(block_codes)
    return SegmentEntry(n_rows, codes.part, vectors.part if vectors else None, None if dtype is None else dtype.str)


def with_ids(folder: Path, entry: SegmentEntry, ids: Ids, counted: tuple[int, int] | None) -> SegmentEntry:
    part, first_id = write_ids(folder, fresh_stem(), ids)
    return replace(entry, ids=part, first_id=first_id, counted=counted)


def with_sides(
    folder: Path, stem: str, entry: SegmentEntry, hasher: Hasher, chosen: Mapping[str, bool]
) -> SegmentEntry:
    """The entry with just the side files that it should have. `chosen` overrides a kind's default, by suffix."""
    contents = StoredSegment(folder, replace(entry, ids=None, sides=()), None, hasher).contents
    present, sides = {part.suffix: part for part in entry.sides}, []
    for suffix, kind in SIDE_KINDS.items():
        has_source = kind.source == "codes" or contents.vectors is not None
        if has_source and kind.suits(contents) and chosen.get(suffix, kind.is_default(contents)):
            sides.append(present.get(suffix) or write_part(folder, f"{stem}.{suffix}", *kind.build(contents)))
    return replace(entry, sides=tuple(sides))


def kinds_present(entries: Iterable[SegmentEntry]) -> dict[str, bool]:
    """The choice that gives new segments the kinds of side file which these have."""
    return {part.suffix: True for entry in entries for part in entry.sides}


def encode_segment(
    folder: Path, stem: str, hasher: Hasher, rows: Rows, span: slice, keeps_vectors: bool, advance: Advance
) -> SegmentEntry:
    """The codes and vectors of a new segment."""
    dtype = stored_dtype(rows.dtype) if keeps_vectors else None
    return write_rows(folder, stem, encoded_blocks(hasher, rows, span, advance), dtype)
