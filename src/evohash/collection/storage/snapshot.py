"""One committed state of a collection. It never changes, whatever a writer does to the folder afterwards.

A *position* counts through the segments' rows in order, removed ones included. Only `compact` changes positions.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.ids import IntegerIds
from evohash.collection.storage.manifest import Manifest, NoModel
from evohash.collection.storage.rounded_ids import RoundedIds
from evohash.collection.storage.segment import Model, StoredSegment, block_rows
from evohash.collection.storage.serials import Serials
from evohash.hashers.base import Hasher
from evohash.runtime.locks import cached
from evohash.runtime.threads import spans, thread_count
from evohash.search.codes import code_bytes
from evohash.search.segments import Selection, TablePolicy
from evohash.vectors.metric import Metric
from evohash.vectors.rows import IndexedRows, as_slice

_TABLES_IN_MEMORY = TablePolicy(n_rows=2**24)


class Snapshot:
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        model: Model,
        segments: list[StoredSegment],
        serials: Serials,
        removed_bits: np.ndarray,
    ) -> None:
        self.folder, self.manifest, self.model, self.segments, self.serials = folder, manifest, model, segments, serials
        self.id_kind, self.keeps_vectors = manifest.id_kind, manifest.keeps_vectors
        self.metric = Metric.named(model.metric)
        self.starts = np.cumsum([0, *(segment.entry.n_rows for segment in segments)])
        self.n_positions = int(self.starts[-1])
        self._rounded = RoundedIds([] if manifest.has_exact_index else segments, self.starts)
        superseded = self._rounded.superseded
        np.bitwise_or.at(removed_bits, superseded >> 3, (128 >> (superseded & 7)).astype(np.uint8))
        self.n_removed = int(np.bitwise_count(removed_bits.view(np.uint64)).sum())  # by bytes, it slows every change
        self.n_threads, self._removed_bits = thread_count(model.n_jobs), removed_bits
        self.filtered: dict[Any, Selection] = {}  # the rows that recent filters kept

    def __len__(self) -> int:
        return self.n_positions - self.n_removed

    @property
    def has_model(self) -> bool:
        return not isinstance(self.model, NoModel)

    @property
    def hasher(self) -> Hasher:
        return self.need_model("This")

    def need_model(self, purpose: str) -> Hasher:
        if isinstance(self.model, NoModel):
            raise ValueError(
                f"{purpose} needs a model's codes, and {self.folder} has no model yet. refit will make one."
            )
        return self.model

    def check_still_whole(self) -> None:
        self.serials.check_still_whole()
        for segment in self.segments:
            segment.check_still_whole()

    @cached
    def vector_dtype(self) -> np.dtype:
        """A type that holds every stored vector."""
        return np.result_type(*{segment.entry.dtype for segment in self.segments} - {None} or [np.float32])

    @property
    def n_unindexed(self) -> int:
        """The rows of the segments that should have a cell index, but have none or a damaged one."""
        return sum(len(segment) for segment in self.segments if segment.wants_cells and "cells" not in segment.sides)

    def measured_recall(self, recall: float) -> float | None:
        """Of the 10 nearest, on the indexes' own sample queries. None if every row is searched exactly."""
        indexes = [segment.sides.get("cells") for segment in self.segments]
        if not any(indexes):
            return None
        recalls = [index.measured_recall(recall) if index else 1.0 for index in indexes]
        return float(np.average(recalls, weights=np.diff(self.starts)))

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
    def live(self) -> Selection:
        return Selection(self.segments, self.model.n_bits, self.live_masks, _TABLES_IN_MEMORY)

    def only(self, mask: np.ndarray) -> Selection:
        """The live rows among those that a bool for each position allows. The mask is changed and kept."""
        masks = [mask[start:stop] for start, stop in pairwise(self.starts.tolist())]
        for own, live in zip(masks, self.live_masks, strict=True):
            if live is not None:
                own &= live
        return Selection(self.segments, self.model.n_bits, masks, _TABLES_IN_MEMORY)

    def find(self, catalog: Catalog, ids: np.ndarray) -> np.ndarray:
        """The position of each id, or -1. The catalog must be in this snapshot's state."""
        if not len(ids) or not self.n_positions:
            return np.full(len(ids), -1)
        positions = self.serials.positions(catalog.listed_serials(ids))
        is_outside = (positions < -1) | (positions >= self.n_positions)
        if self.id_kind == "int":  # rounded_ids.py says why these are checked
            positions[is_outside] = -1
            if len(listed := np.flatnonzero(positions >= 0)):
                positions[listed[self.ids_at(positions[listed]) != ids[listed]]] = -1
            positions = self._rounded.correct(ids, self.with_counted(ids, positions))
        elif is_outside.any():
            raise catalog.damage("has a broken index of ids")
        is_removed = self._removed_bits[positions >> 3] >> (7 - (positions & 7)) & 1
        return np.where(is_removed, -1, positions)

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
        dtype = object if self.id_kind == "str" else np.int64
        if self._id_shift is not None:
            return positions + self._id_shift
        ids = self._gather(positions.ravel(), (), dtype, lambda segment, rows: segment.ids[rows])
        return ids.reshape(positions.shape)

    @cached
    def _id_shift(self) -> int | None:
        """id - position, if that is the same for all rows, as it is for default ids."""
        entries = zip(self.manifest.segments, self.starts.tolist(), strict=False)
        shifts = {None if entry.first_id is None else entry.first_id - start for entry, start in entries}
        return shifts.pop() if len(shifts) == 1 else None

    def codes_at(self, positions: np.ndarray) -> np.ndarray:
        shape = (code_bytes(self.model.n_bits),)
        return self._gather(positions, shape, np.uint8, lambda segment, rows: segment.codes[rows])

    def vectors_at(self, positions: np.ndarray) -> np.ndarray:
        shape, dtype = (self.model.n_features_in_,), self.vector_dtype
        return self._gather(positions, shape, dtype, lambda segment, rows: segment.vectors.take(rows, axis=0))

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
            for span in spans(len(segment), block_rows(self.model.n_features_in_)):
                rows = np.arange(span.start, span.stop)
                if len(rows := rows if mask is None else rows[mask[span]]):
                    yield segment, rows, start

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Ids, codes and vectors of the live rows, in stored order."""
        for segment, rows, _ in self.live_rows():
            vectors = None if segment.vectors is None else segment.vectors[as_slice(rows)]
            yield segment.ids[rows], segment.codes[as_slice(rows)], vectors


class LiveVectors(IndexedRows):
    """The vectors that are not removed, or just some `rows`, numbered from 0 and under the model's column names."""

    def __init__(self, snapshot: Snapshot, rows: Selection | None = None) -> None:
        if rows is None or rows is snapshot.live:
            gaps = snapshot.removed_positions()
        else:
            gaps = np.delete(np.arange(snapshot.n_positions), rows.positions)
        self.shape, self.dtype = (
            (snapshot.n_positions - len(gaps), snapshot.model.n_features_in_),
            snapshot.vector_dtype,
        )
        self.columns = list(getattr(snapshot.model, "feature_names_in_", ()))
        self._snapshot, self._live_before_gap = snapshot, gaps - np.arange(len(gaps))

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        return numbers + np.searchsorted(self._live_before_gap, numbers, "right")

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        return self._snapshot.vectors_at(self.positions(numbers))
