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
from evohash.collection.storage.manifest import IdKind, NoModel, SegmentEntry
from evohash.collection.storage.parts import DamageError, OpenPart, Part, fresh_stem, write_part, writing_part
from evohash.collection.storage.sides import SIDE_KINDS, Contents
from evohash.hashers.base import Hasher
from evohash.hashers.ranking import codebook_of
from evohash.hashers.traits import packed_codes
from evohash.runtime.locks import cached
from evohash.runtime.progress import Advance
from evohash.runtime.threads import spans, thread_count, thread_imap
from evohash.search.segments import Segment
from evohash.vectors.rows import Rows, check_finite, check_scale

MAX_SEGMENT_ROWS = 2**24

Block = tuple[np.ndarray, np.ndarray | None]
Model = Hasher | NoModel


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


def _no_codes(n_rows: int) -> np.ndarray:
    return np.empty((n_rows, 0), np.uint8)


class StoredSegment(Segment):
    def __init__(self, folder: Path, entry: SegmentEntry, id_kind: IdKind | None, model: Model) -> None:
        self.entry, self._folder = entry, folder
        self._files: list[OpenPart] = []
        codes = self._array(entry.codes, "u1") if entry.codes else _no_codes(entry.n_rows)
        super().__init__(codes, entry.vectors and self._array(entry.vectors, entry.dtype))
        n_threads, book = thread_count(model.n_jobs), None if isinstance(model, NoModel) else codebook_of(model)
        self.contents = Contents(self.codes, self.vectors, model.n_bits, model.metric, n_threads, book)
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


def encoded_blocks(model: Model, rows: Rows, span: slice, advance: Advance) -> Iterator[Block]:
    """Each thread reads and encodes a block of its own, so reading, encoding and the caller's writing overlap."""
    size, hasher = block_rows(rows.shape[1]), None if isinstance(model, NoModel) else copy(model)
    if hasher is not None:
        hasher.n_jobs = 1

    def encode(start: int) -> Block:
        block = rows[start : min(start + size, span.stop)]
        check_finite(block, range(start, span.stop))
        check_scale(block, range(start, span.stop), model.metric)
        return _no_codes(len(block)) if hasher is None else packed_codes(hasher, block), block

    for block in thread_imap(encode, range(span.start, span.stop, size), model.n_jobs):
        yield block
        advance(len(block[0]))


def write_rows(folder: Path, stem: str, blocks: Iterable[Block], dtype: np.dtype | None) -> SegmentEntry:
    """Write any codes, and vectors as `dtype` unless that is None. A second call replaces the files by equal ones."""
    n_rows = 0
    with ExitStack() as stack:
        codes = None
        vectors = None if dtype is None else stack.enter_context(writing_part(folder, f"{stem}.vectors"))
        for block_codes, block_vectors in blocks:
            if block_codes.size:
                codes = codes or stack.enter_context(writing_part(folder, f"{stem}.codes"))
                codes.write(block_codes)
            if vectors:
                vectors.write(np.asarray(block_vectors, dtype))
            n_rows += len(block_codes)
    parts = [writer.part if writer else None for writer in (codes, vectors)]
    return SegmentEntry(n_rows, parts[0], parts[1], None if dtype is None else dtype.str)


def with_ids(folder: Path, entry: SegmentEntry, ids: Ids, counted: tuple[int, int] | None) -> SegmentEntry:
    part, first_id = write_ids(folder, fresh_stem(), ids)
    return replace(entry, ids=part, first_id=first_id, counted=counted)


def with_sides(folder: Path, stem: str, entry: SegmentEntry, model: Model, chosen: Mapping[str, bool]) -> SegmentEntry:
    """The entry with just the side files that it should have. `chosen` overrides a kind's default, by suffix."""
    contents = StoredSegment(folder, replace(entry, ids=None, sides=()), None, model).contents
    present, sides = {part.suffix: part for part in entry.sides}, []
    for suffix, kind in SIDE_KINDS.items():
        has_source = entry.codes if kind.source == "codes" else entry.vectors
        if has_source and kind.suits(contents) and chosen.get(suffix, kind.is_default(contents)):
            sides.append(present.get(suffix) or write_part(folder, f"{stem}.{suffix}", *kind.build(contents)))
    return replace(entry, sides=tuple(sides))


def kinds_present(entries: Iterable[SegmentEntry]) -> dict[str, bool]:
    """The choice that gives new segments the kinds of side file which these have."""
    return {part.suffix: True for entry in entries for part in entry.sides}


def encode_segment(
    folder: Path, stem: str, model: Model, rows: Rows, span: slice, keeps_vectors: bool, advance: Advance
) -> SegmentEntry:
    """The codes, vectors and side files of a new segment."""
    dtype = stored_dtype(rows.dtype) if keeps_vectors else None
    entry = write_rows(folder, stem, encoded_blocks(model, rows, span, advance), dtype)
    return with_sides(folder, stem, entry, model, {})
