"""A read-only view of one commit. It never changes, whatever a writer does to the folder afterwards.

A *position* counts through the segments' rows in order, removed ones included. Only `compact` changes positions.
A row's *serial* is its position when it was added, plus the rows that compactions had dropped by then. It never
changes, so the catalog files ids and fields under it, and a compaction rewrites none of them.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.ids import IntegerIds
from evohash.collection.storage.lease import Lease
from evohash.collection.storage.manifest import Manifest, SegmentEntry, SerialsEntry
from evohash.collection.storage.parts import OpenPart
from evohash.collection.storage.segment import Coder, Layout, StoredSegment, block_rows, load_coder
from evohash.runtime.locks import cached
from evohash.runtime.threads import spans
from evohash.search.indexes import INDEXES
from evohash.search.layers.recall import recall_at, search_recall
from evohash.search.layers.rows import LayeredRows
from evohash.search.runs import grouped, runs_of
from evohash.search.segments import Segment, Selection, TablePolicy
from evohash.search.vector_search import DEFAULT_RECALL
from evohash.vectors.metric import Metric
from evohash.vectors.rows import IndexedRows, as_slice

_TABLES_IN_MEMORY = TablePolicy(n_rows=2**24)
_FEW_IDS = 32  # so many are sooner fetched one by one


class Serials:
    def __init__(self, folder: Path, entry: SerialsEntry) -> None:
        self.entry, self.file = entry, OpenPart(folder, entry.part) if entry.part else None
        self._kept = IntegerIds(entry.n_kept, entry.first, self.file)

    def at(self, positions: np.ndarray) -> np.ndarray:
        serials = positions + self.entry.n_dropped
        if (is_kept := positions < self.entry.n_kept).any():
            serials[is_kept] = self._kept[positions[is_kept]]
        return serials

    def positions(self, serials: np.ndarray) -> np.ndarray:
        """-1 for a serial that was dropped, and for -1."""
        if not self.entry.n_dropped:
            return serials
        positions = serials - self.entry.n_dropped
        is_old = positions < self.entry.n_kept
        positions[is_old] = -1
        if self.entry.n_kept and (is_old := is_old & (serials >= 0)).any():
            positions[is_old] = self._kept.counted_rows(serials[is_old])
        return positions


class Snapshot:
    def __init__(
        self, catalog: Catalog, manifest: Manifest, stored: bytes, n_threads: int, old: "Snapshot | None"
    ) -> None:
        """The catalog has this manifest, as the text `stored`. What `old` has opened is not opened again."""
        self.folder, self.manifest, self.stored, self.schema = catalog.folder, manifest, stored, manifest.schema
        self.n_threads, self.inode, self.metric = n_threads, catalog.inode, Metric.named(self.schema.metric)
        self.id_kind, self.keeps_vectors = self.schema.id_kind, self.schema.keeps_vectors
        self.coder: Coder | None
        self.segments: list[StoredSegment]
        if old is not None and (old.inode, old.manifest.model) == (self.inode, manifest.model):
            self.coder, opened = old.coder, {segment.entry: segment for segment in old.segments}
        else:
            self.coder, opened, old = load_coder(self.folder, manifest.model, n_threads), {}, None
        self.has_model, self.n_bits = self.coder is not None, self.coder.n_bits if self.coder else 0
        self.layout = Layout(self.folder, self.schema, self.coder, n_threads)
        self.segments = [opened.get(entry) or StoredSegment(self.layout, entry) for entry in manifest.segments]
        self.starts = np.cumsum([0, *(entry.n_rows for entry in manifest.segments)])
        self._starts: list[int] = self.starts.tolist()
        self.n_positions = self._starts[-1]
        self._removed_bits = self._read_removals(catalog)
        self.n_removed = int(np.bitwise_count(self._removed_bits.view(np.uint64)).sum())  # by bytes is slow
        self.filtered: dict[Any, Selection] = {}  # the rows that recent filters kept
        self.serials: Serials
        self.field_columns: dict[Any, Any]  # what filters keep in memory, for as long as positions hold
        if old is not None and old.manifest.serials == manifest.serials:
            self.serials, self.field_columns = old.serials, old.field_columns.copy()
        else:
            self.serials, self.field_columns = Serials(self.folder, manifest.serials), {}
        positions_hold = old is not None and old.manifest.n_compactions == manifest.n_compactions
        self._laid_out: dict[int, Any] = old._laid_out if old is not None and positions_hold else {}
        self.own_catalog: Catalog | None = None  # a copy for snapshots, where there is no file of the past

    def keep_apart(self) -> None:
        """It may be undone, and other rows may then take its positions. So no earlier state must learn from it."""
        self._laid_out = {start: kept[:] for start, kept in self._laid_out.copy().items()}

    def _read_removals(self, catalog: Catalog) -> np.ndarray:
        return catalog.removed_bits(self.n_positions, self.manifest.removed_checksum)

    def __len__(self) -> int:
        return self.n_positions - self.n_removed

    @property
    def private_as(self) -> list[Path]:
        """The paths whose permissions say who may read the rows."""
        return [self.folder, self.folder / FILE_NAME]

    @property
    def hasher(self) -> Any:
        return self.need_model("This")

    def need_model(self, purpose: str) -> Any:
        return self.need_coder(purpose).hasher

    def need_coder(self, purpose: str) -> Coder:
        if self.coder is None:
            self.need_floats(purpose)  # or refit would be no remedy
            raise ValueError(
                f"{purpose} needs a model's codes, and {self.folder} has no model yet. refit will make one."
            )
        return self.coder

    @cached
    def lease(self) -> Lease:
        files = [file for each in self.segments for file in (*each.files.values(), *each.index_files)]
        mapped = {file.part for file in (self.serials.file, *files) if file and file.is_mapped}
        return Lease(self.folder, list(mapped))

    def check_still_whole(self) -> None:
        if self.serials.file:
            self.serials.file.check_still_whole()
        for segment in self.segments:
            if not segment.check_still_whole():
                self.filtered = {}
                for name in ("runs", "live", "n_unindexed", "is_all_indexed"):
                    vars(self).pop(name, None)

    @cached
    def vector_dtype(self) -> np.dtype:
        """A type that holds every stored vector."""
        return np.result_type(*{segment.entry.dtype for segment in self.segments} - {None} or [np.float32])

    @cached
    def n_unindexed(self) -> int:
        """The rows of the segments that should have a cell index, but have none or a damaged one."""
        lacking = (each for run in grouped(self.segments) if "cells" not in run[0].indexes for each in run)
        return sum(len(segment) for segment in lacking if INDEXES["cells"].wanted(segment, False))

    @cached
    def is_all_indexed(self) -> bool:
        """Whether it has vectors, and every index that they should have."""
        return self.keeps_vectors and not self.n_unindexed

    @cached
    def shapes_of_one(self) -> tuple[tuple[int, ...], ...]:
        return (self.schema.n_dimensions,), (1, self.schema.n_dimensions)

    def measured_recall(self) -> float | None:
        """Of the default search for the 10 nearest, on sample queries. None if every row is searched exactly."""
        if self.layered:
            return self.best_recall(10) * search_recall(self.best_recall(10))
        indexes = [run[0].indexes.get("cells") for run in grouped(self.segments) for _ in run]
        if not any(indexes):
            return None
        recalls = [index.measured_recall(DEFAULT_RECALL) if index else 1.0 for index in indexes]
        return float(np.average(recalls, weights=np.diff(self.starts)))

    @cached
    def layered(self) -> list[LayeredRows]:
        return [segment.vectors for segment in self.segments if segment.entry.layers]

    @property
    def n_rows_of_best_recall(self) -> float:
        return self.manifest.best_recall[0] if self.manifest.best_recall else self.layered[0].book.n_measured

    def best_recall(self, k: int) -> float:
        """Of the layered codes: as measured with the first codebook, or as estimated since."""
        return recall_at(self.manifest.best_recall[1:] or tuple(self.layered[0].book.arrays["best_recall"].tolist()), k)

    def need_floats(self, purpose: str) -> None:
        self.need_vectors(purpose)
        if self.schema.bits_per_dimension:
            raise ValueError(f"{purpose} needs the exact vectors, but {self.folder} is compressed. Use the original.")

    def groups(self, can_join: Callable[[list[SegmentEntry], int], bool]) -> list[list[int]]:
        """Runs of segments, by number, that can become one of so many live rows. Each has some."""
        groups: list[list[int]] = []
        entries, total = self.manifest.segments, 0
        for index, stretch in enumerate(self.live.stretches):
            if stretch.n_allowed:
                if not groups or not can_join([entries[i] for i in (*groups[-1], index)], total + stretch.n_allowed):
                    groups.append([])
                    total = 0
                groups[-1].append(index)
                total += stretch.n_allowed
        return groups

    def need_vectors(self, purpose: str) -> None:
        if not self.keeps_vectors:
            raise ValueError(f"{purpose} needs the vectors, but {self.folder} was created to store codes alone.")

    @cached
    def live_masks(self) -> list[np.ndarray | None]:
        """For each segment, the rows that are not removed, or None for all."""
        masks: list[np.ndarray | None] = []
        for start, stop in zip(self.starts[:-1], self.starts[1:], strict=True):
            bits = self._removed_bits[start // 8 : stop // 8 + 1]
            mask = np.unpackbits(~bits)[start % 8 :][: stop - start].view(bool) if bits.any() else None
            masks.append(None if mask is None or mask.all() else mask)
        return masks

    def removed_positions(self) -> np.ndarray:
        places = np.flatnonzero(self._removed_bits)
        byte, bit = np.nonzero(np.unpackbits(self._removed_bits[places, None], axis=1))
        return places[byte] * 8 + bit

    @cached
    def runs(self) -> list[Segment]:
        return runs_of(self.segments, self._laid_out)

    def _selection(self, masks: Sequence[np.ndarray | None]) -> Selection:
        return Selection(self.segments, self.n_bits, masks, _TABLES_IN_MEMORY, self.runs)

    @cached
    def live(self) -> Selection:
        return self._selection(self.live_masks)

    def only(self, mask: np.ndarray) -> Selection:
        """The live rows among those that a bool for each position allows. The mask is changed and kept."""
        masks = [mask[start:stop] for start, stop in pairwise(self.starts.tolist())]
        for own, live in zip(masks, self.live_masks, strict=True):
            if live is not None:
                own &= live
        return self._selection(masks)

    def find(self, catalog: Catalog, ids: np.ndarray) -> np.ndarray:
        """The position of each id, or -1. The catalog must be in this snapshot's state, or be read as of it."""
        if not len(ids) or not self.n_positions:
            return np.full(len(ids), -1)
        positions = self._positions(catalog, ids)
        is_removed = self._removed_bits[positions >> 3] >> (7 - (positions & 7)) & 1
        return np.where(is_removed, -1, positions)

    def _positions(self, catalog: Catalog, ids: np.ndarray) -> np.ndarray:
        positions = self.serials.positions(catalog.listed_serials(ids))
        if ((positions < -1) | (positions >= self.n_positions)).any():
            raise catalog.damage("has a broken index of ids")
        return self.with_counted(ids, positions) if self.id_kind == "int" else positions

    def with_counted(self, ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Fills in the `positions` that are -1 for ids which the catalog need not list."""
        for start, segment in zip(self.starts, self.segments, strict=False):
            if isinstance(segment.ids, IntegerIds) and segment.entry.counted:
                low, high = segment.entry.counted
                if len(places := np.flatnonzero((positions < 0) & (low <= ids) & (ids <= high))):
                    rows = segment.ids.counted_rows(ids[places])
                    positions[places] = np.where(rows < 0, -1, rows + start)
        return positions

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        """They may be the very array of the `positions`."""
        if (shift := self._id_shift) is not None:
            return positions + shift if shift else positions
        dtype = object if self.id_kind == "str" else np.int64
        if positions.size <= _FEW_IDS:
            starts, segments, flat = self._starts, self.segments, positions.ravel().tolist()
            few = [segments[i := bisect_right(starts, each) - 1].ids.at(each - starts[i]) for each in flat]
            return np.array(few, dtype).reshape(positions.shape)
        ids = self._gather(positions.ravel(), (), dtype, lambda segment, rows: segment.ids[rows])
        return ids.reshape(positions.shape)

    @cached
    def _id_shift(self) -> int | None:
        """id - position, if that is the same for all rows, as it is for default ids."""
        entries = zip(self.manifest.segments, self.starts.tolist(), strict=False)
        shifts = {None if entry.first_id is None else entry.first_id - start for entry, start in entries}
        return shifts.pop() if len(shifts) == 1 else None

    def codes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._gather(positions, ((self.n_bits + 7) // 8,), np.uint8, lambda segment, rows: segment.codes[rows])

    def vectors_at(self, positions: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        shape, dtype = (self.schema.n_dimensions,), self.vector_dtype if dtype is None else dtype
        return self._gather(positions, shape, dtype, lambda segment, rows: segment.take(rows))

    def type_at(self, positions: np.ndarray) -> np.dtype:
        """A type that holds these rows' vectors."""
        if self.vector_dtype == self.schema.dtype or not len(positions):
            return self.vector_dtype
        owners = np.unique(np.searchsorted(self.starts, positions, "right")) - 1
        return np.result_type(*{self.segments[owner].vectors.dtype for owner in owners})

    def _gather(self, positions: np.ndarray, shape: tuple, dtype: Any, read: Callable[..., np.ndarray]) -> np.ndarray:
        if len(self.segments) == 1:
            return read(self.segments[0], positions)
        out = np.empty((len(positions), *shape), dtype)
        owners = (np.searchsorted(self.starts, positions, "right") - 1).astype(np.min_scalar_type(len(self.starts)))
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
        ends = counts.cumsum()
        for owner in np.flatnonzero(counts):
            places = as_slice(order[ends[owner] - counts[owner] : ends[owner]])
            out[places] = read(self.segments[owner], positions[places] - self.starts[owner])
        return out

    def live_rows(self) -> Iterator[tuple[StoredSegment, np.ndarray, int]]:
        """In blocks and in stored order: a segment, rows of it that are not removed, and its first position."""
        for segment, mask, start in zip(self.segments, self.live_masks, self.starts.tolist(), strict=False):
            for span in spans(len(segment), block_rows(self.schema.n_dimensions)):
                rows = np.arange(span.start, span.stop)
                if len(rows := rows if mask is None else rows[mask[span]]):
                    yield segment, rows, start


class LiveVectors(IndexedRows):
    """The vectors that are not removed, or just some `rows`, numbered from 0 and under the schema's column names."""

    def __init__(self, snapshot: Snapshot, rows: Selection | None = None) -> None:
        if rows is None or rows is snapshot.live:
            gaps = snapshot.removed_positions()
        else:
            gaps = np.delete(np.arange(snapshot.n_positions), rows.positions)
        self.shape = (snapshot.n_positions - len(gaps), snapshot.schema.n_dimensions)
        self.dtype, self.columns = snapshot.vector_dtype, list(snapshot.schema.columns)
        self._snapshot, self._live_before_gap = snapshot, gaps - np.arange(len(gaps))

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        return numbers + np.searchsorted(self._live_before_gap, numbers, "right")

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        return self._snapshot.vectors_at(self.positions(numbers))
