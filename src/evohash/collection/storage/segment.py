"""A segment: the codes, vectors and ids of a run of rows, and their indexes, in immutable files."""

from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from evohash.collection.storage.ids import Ids, IntegerIds, TextIds, write_ids
from evohash.collection.storage.manifest import Schema, SegmentEntry, portable_type
from evohash.collection.storage.parts import (
    FILE_NAME,
    DamageError,
    OpenPart,
    Part,
    damage,
    fresh_stem,
    measure_part,
    part_problem,
    write_part,
    writing_part,
)
from evohash.runtime.atomic import restrict
from evohash.runtime.extras import import_late
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.progress import Advance
from evohash.runtime.threads import spans, thread_imap
from evohash.search.indexes import INDEXES
from evohash.search.layers.codebook import LayerCodebook
from evohash.search.layers.rows import LayeredRows
from evohash.search.segments import Segment
from evohash.vectors.metric import Metric
from evohash.vectors.rows import SCATTERED_BYTES, Rows, check_finite, check_scale

MAX_SEGMENT_ROWS = 2**24

Block = tuple[np.ndarray, np.ndarray | None]

_codebooks: WeakValueDictionary[Part, LayerCodebook] = WeakValueDictionary()


class Coder(Protocol):
    """A model that is attached to a collection, and gives each row a code."""

    hasher: Any  # as users know it
    method: str
    n_bits: int
    codebook: Any  # what an index needs to read the codes, if anything
    could_learn_from_more: bool

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Packed codes, on one thread."""

    def queries(self, X: Any, rank: str, remedy: str = ...) -> Any:
        """What `INDEXES[queries.index]` searches for. `remedy` ends the warning if the rank misleads."""

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """The training rows' mean is 0 there, and their mean square 1."""


def hashers() -> Any:
    """The one way to the hashers, which import scikit-learn."""
    return import_late("evohash.hashers.attachment")


def write_model(folder: Path, hasher: Any) -> Part:
    hasher.save(folder / (name := f"{fresh_stem()}.safetensors"))
    restrict(folder / name, [folder / FILE_NAME])
    return measure_part(folder, name)


def load_coder(folder: Path, model: Part | None, n_threads: int) -> Coder | None:
    if model and (problem := part_problem(folder, model)):
        raise damage(folder, problem)
    return hashers().HasherCoder(folder / model.name, n_threads) if model else None


def fits_one_segment(n_rows: int) -> bool:
    return n_rows <= MAX_SEGMENT_ROWS


def segment_spans(n_rows: int) -> list[slice]:
    return spans(n_rows, MAX_SEGMENT_ROWS)


def block_rows(n_dimensions: int) -> int:
    """How many rows are held at once while they stream through."""
    return min(2**14, max(2**21 // n_dimensions, 128))


def _holds(dtype: np.dtype, block: np.ndarray) -> bool:
    """NaN passes, to be refused by name later. Both ways, since a comparison rounds large integers."""
    with np.errstate(all="ignore"):
        stored = block.astype(dtype)
        return bool((((stored == block) & (stored.astype(block.dtype) == block)) | (block != block)).all())


def index_names(entries: Iterable[SegmentEntry]) -> set[str]:
    return {part.suffix for entry in entries for part in entry.indexes}


@dataclass(frozen=True)
class Layout:
    """What the segments of one commit share, which is all that it takes to write or open one."""

    folder: Path
    schema: Schema
    coder: Coder | None
    n_threads: int

    @property
    def metric(self) -> Metric:
        return Metric.named(self.schema.metric)

    def new_segment(self, stem: str, rows: Rows, span: slice, advance: Advance) -> SegmentEntry:
        """All but the ids. A second call replaces the files by equal ones."""
        dtype = self._type_for(rows, span) if self.schema.keeps_vectors else None
        return self.with_indexes(stem, self.write_rows(stem, self.encoded(rows, span, advance), dtype), ())

    def _type_for(self, rows: Rows, span: slice) -> np.dtype:
        """The collection's number type if that holds every value, else the rows' own."""
        parts = spans(span.stop - span.start, block_rows(rows.shape[1]))
        for dtype in (np.dtype(self.schema.dtype), np.dtype(portable_type(rows.dtype))):
            blocks = (rows[span.start + each.start : span.start + each.stop] for each in parts)
            is_wider = dtype.itemsize > rows.dtype.itemsize and np.can_cast(rows.dtype, dtype)
            if is_wider or np.can_cast(rows.dtype, dtype, "equiv") or all(_holds(dtype, block) for block in blocks):
                return dtype
        raise ArgumentError("", "X", f" has more digits than float64 can store. Convert it from {rows.dtype} first.")

    def encoded(self, rows: Rows, span: slice, advance: Advance) -> Iterator[Block]:
        """Each thread reads and encodes a block of its own, so reading, encoding and the caller's writing overlap."""
        size = block_rows(rows.shape[1])

        def encode(start: int) -> Block:
            block = rows[start : min(start + size, span.stop)]
            check_finite(block, range(start, span.stop))
            check_scale(block, range(start, span.stop), self.schema.metric)
            return self.coder.encode(block) if self.coder else np.empty((len(block), 0), np.uint8), block

        for block in thread_imap(encode, range(span.start, span.stop, size), self.n_threads):
            yield block
            advance(len(block[0]))

    def write_rows(self, stem: str, blocks: Iterable[Block], dtype: np.dtype | None) -> SegmentEntry:
        """Write any codes, and vectors as `dtype` unless that is None."""
        n_rows = 0
        with ExitStack() as stack:
            codes = stack.enter_context(writing_part(self.folder, f"{stem}.codes")) if self.coder else None
            vectors = None if dtype is None else stack.enter_context(writing_part(self.folder, f"{stem}.vectors"))
            for block_codes, block_vectors in blocks:
                if codes:
                    codes.write(block_codes)
                if vectors:
                    vectors.write(np.asarray(block_vectors, dtype))
                n_rows += len(block_codes)
        parts = [writer.part if writer else None for writer in (codes, vectors)]
        return SegmentEntry(n_rows, parts[0], parts[1], None if dtype is None else dtype.str)

    def with_ids(self, entry: SegmentEntry, ids: Ids, counted: tuple[int, int] | None) -> SegmentEntry:
        part, first_id = write_ids(self.folder, fresh_stem(), ids)
        return replace(entry, ids=part, first_id=first_id, counted=counted)

    def with_indexes(self, stem: str, entry: SegmentEntry, asked_for: Container[str]) -> SegmentEntry:
        """The entry with just the indexes that it should have."""
        segment = StoredSegment(self, replace(entry, ids=None, indexes=()))
        present = {part.suffix: part for part in entry.indexes}
        settled = {"later": True, "cells": False} if "later" in present else {}
        parts = [
            present.get(name) or write_part(self.folder, f"{stem}.{name}", index.build(segment, self.n_threads))
            for name, index in INDEXES.items()
            if settled.get(name, index.wanted(segment, name in asked_for))
        ]
        return replace(entry, indexes=tuple(parts))


def open_codebook(layout: Layout, part: Part) -> LayerCodebook:
    """All segments that have it share one, for as long as any is open."""
    if (book := _codebooks.get(part)) is None:
        (file := OpenPart(layout.folder, part)).check_content()
        book = _codebooks[part] = LayerCodebook.load(file.data, layout.metric)
    return book


class StoredSegment(Segment):
    def __init__(self, layout: Layout, entry: SegmentEntry) -> None:
        self.entry, self.metric = entry, layout.metric
        if layout.coder:
            self.n_bits, self.codebook = layout.coder.n_bits, layout.coder.codebook
        searched = entry.vectors, entry.layers, entry.ids
        self.files = {
            part: OpenPart(layout.folder, part, part in searched) for part in entry.parts if part not in entry.indexes
        }
        codes = np.frombuffer(self.files[entry.codes].data if entry.codes else b"", "u1")
        super().__init__(codes.reshape(entry.n_rows, len(codes) // entry.n_rows))
        if entry.vectors:
            both = self.files[entry.vectors].data, self.files[entry.vectors].scattered
            self.vectors, self.scattered = (np.frombuffer(data, entry.dtype).reshape(len(self), -1) for data in both)
        elif entry.layers and entry.codebook:
            book, file = open_codebook(layout, entry.codebook), self.files[entry.layers]
            self.vectors = LayeredRows(book, file.data, len(self), entry.dtype, file.scattered)
        self.has_floats, self.codebook_key = not entry.layers, entry.codebook
        id_file = self.files[entry.ids] if entry.ids else None
        self.ids: TextIds | IntegerIds = (
            TextIds(entry.n_rows, id_file)
            if id_file and layout.schema.id_kind == "str"
            else IntegerIds(entry.n_rows, entry.first_id, id_file)
        )
        self.index_files: list[OpenPart] = []
        for part in entry.indexes:
            with suppress(ValueError):  # a search does without; `verify` tells
                file = OpenPart(layout.folder, part, part.suffix == "cells")
                self.indexes[part.suffix] = index = INDEXES[part.suffix].open(np.frombuffer(file.scattered, "u1"), self)
                self.index_files.append(file)
                if part.suffix in ("cells", "later"):
                    self.codebook_key = getattr(index, "founder", part.checksum)
        files = *self.files.values(), *self.index_files
        self.searched_files = [mapping for file in files for mapping in file.stop_reading_ahead()]

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self.has_floats and self.searched_files and len(rows):
            gap = np.ptp(rows) * self.vectors.strides[0] / (len(rows) - 1) if len(rows) > 1 else np.inf
            return (self.scattered if gap > SCATTERED_BYTES else self.vectors).take(rows, axis=0)
        return self.vectors.take(rows, axis=0)

    def check_still_whole(self) -> bool:
        """Returns whether it still has all its indexes."""
        n_indexes = len(self.index_files)
        for file in self.files.values():
            file.check_still_whole()
        for file in self.index_files:
            try:
                file.check_still_whole()
            except DamageError:
                self.indexes.pop(file.part.suffix, None)
                self.index_files = [other for other in self.index_files if other is not file]
                self.codebook_key = None if file.part.suffix in ("cells", "later") else self.codebook_key
        return len(self.index_files) == n_indexes

    def check_content(self) -> None:
        """Called before rows are copied, since the copy would give damage a valid checksum."""
        for file in self.files.values():
            file.check_content()
