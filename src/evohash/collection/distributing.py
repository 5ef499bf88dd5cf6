"""The two jobs of a collection that an executor's workers share: writing new segments, and searching them."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import ceil
from pathlib import Path

import numpy as np

from evohash.collection.inputs import rows_for
from evohash.collection.storage.catalog import FILE_NAME
from evohash.collection.storage.manifest import NoModel, SegmentEntry
from evohash.collection.storage.parts import OpenPart, Part, fresh_stem
from evohash.collection.storage.segment import MAX_SEGMENT_ROWS, StoredSegment, encode_segment
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import load_model
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.runtime.executor import Executor
from evohash.runtime.threads import spans
from evohash.search import lookup, vector_search
from evohash.search.cell_codes.searching import CellQueries, Found, best_of, find
from evohash.search.hits import Hits, merged
from evohash.search.queries import Queries
from evohash.search.segments import Masks, Selection
from evohash.vectors.metric import Metric

TASKS_PER_THREAD = 2  # few, since each leaves a segment; more than one, so that a slow worker takes fewer
LEAST_TASK_ROWS = 1024

_model = lru_cache(maxsize=1)(load_model)


def encode_on_workers(workers: Executor, state: Snapshot, files: SharedFiles, n_rows: int) -> list[SegmentEntry]:
    """Each task writes one segment under a name chosen here, so a task that runs twice leaves the same files."""
    workers.check_visible([state.folder / FILE_NAME, *(state.folder / part.name for part in state.manifest.parts[:1])])
    threads = workers.count_threads()
    n_tasks = threads * max(TASKS_PER_THREAD, ceil(n_rows / (threads * MAX_SEGMENT_ROWS)))
    tasks = [(fresh_stem(), span) for span in spans(n_rows, max(LEAST_TASK_ROWS, ceil(n_rows / n_tasks)))]
    encode = partial(_encode, state.folder, state.manifest.model, state.keeps_vectors, files, n_rows)
    entries = list(workers.map(encode, tasks, "Adding rows"))
    for entry in entries:
        for part in entry.parts:
            OpenPart(state.folder, part)  # nothing is committed that this machine cannot read
    return entries


def _encode(
    folder: Path, model: Part | NoModel, keeps_vectors: bool, files: SharedFiles, n_rows: int, task: tuple[str, slice]
) -> SegmentEntry:
    hasher, (stem, span) = _model(folder, model, 1), task
    rows = rows_for(hasher, named_rows(files.read()))
    if len(rows) != n_rows:
        raise ValueError(f"The input changed while it was read: it had {n_rows:,} rows and now has {len(rows):,}.")
    return encode_segment(folder, stem, hasher, rows, span, keeps_vectors, lambda count: None)


@dataclass(frozen=True)
class _Share:
    """Some rows of a segment, with packed bits for those that may be found if not all may."""

    entry: SegmentEntry
    rows: slice
    first_position: int
    allowed: np.ndarray | None

    @property
    def masks(self) -> Masks:
        count = self.rows.stop - self.rows.start
        return None if self.allowed is None else [np.unpackbits(self.allowed, count=count).view(bool)]


def _check_visible(workers: Executor, state: Snapshot, suffix: str) -> None:
    workers.check_visible([state.folder / part.name for part in state.manifest.parts if part.suffix == suffix])


def _shares(state: Snapshot, rows: Selection, size: int) -> list[_Share]:
    return [
        _Share(entry, span, int(start) + span.start, None if mask is None else np.packbits(mask[span]))
        for entry, start, mask in zip(state.manifest.segments, state.starts, rows.masks, strict=False)
        for span in spans(entry.n_rows, size)
        if mask is None or mask[span].any()
    ]


def codes_on_workers(workers: Executor, state: Snapshot, rows: Selection, queries: Queries, k: int) -> Hits:
    """The k best of each share, merged by distance and then position: exactly what one scan finds."""
    _check_visible(workers, state, "codes")
    shares = _shares(state, rows, max(LEAST_TASK_ROWS, ceil(state.n_positions / workers.count_threads())))
    return merged(
        list(workers.map(partial(_nearest_codes, state.folder, rows.n_bits, queries, k), shares, "Searching")), k
    )


def _nearest_codes(folder: Path, n_bits: int, queries: Queries, k: int, share: _Share) -> Hits:
    assert share.entry.codes is not None
    data = OpenPart(folder, share.entry.codes).data
    codes = np.frombuffer(data, np.uint8).reshape(share.entry.n_rows, -1)[share.rows]
    distances, rows = lookup.nearest(Selection.of([codes], n_bits, share.masks), queries, k)
    return distances, rows + share.first_position


def cell_codes_on_workers(workers: Executor, state: Snapshot, rows: Selection, queries: CellQueries, k: int) -> Hits:
    """A task searches one whole segment for some of the queries. Together they find what a local search does."""
    _check_visible(workers, state, "codes")
    shares = _shares(state, rows, MAX_SEGMENT_ROWS)
    blocks = np.array_split(queries.points, min(len(queries), ceil(workers.count_threads() / len(shares))))
    search = partial(_find_cell_codes, state.folder, state.manifest.model, k, queries.factor(k, rows.n_allowed))
    found = list(workers.map(search, [(share, block) for share in shares for block in blocks], "Searching"))
    by_share = [Found(*map(np.vstack, zip(*found[span], strict=True))) for span in spans(len(found), len(blocks))]
    return best_of(by_share, queries, k)


def _find_cell_codes(
    folder: Path, model: Part | NoModel, k: int, factor: float, task: tuple[_Share, np.ndarray]
) -> Found:
    hasher, (share, points) = _model(folder, model, 1), task
    segment = StoredSegment(folder, replace(share.entry, ids=None), None, hasher)
    assert segment.contents.codebook is not None
    rows = Selection([segment], hasher.n_bits, share.masks)
    return find(rows, segment.contents.codebook, points, k, factor).shifted(share.first_position)


def vectors_on_workers(
    workers: Executor, state: Snapshot, rows: Selection, queries: np.ndarray, k: int, recall: float
) -> Hits:
    """A task searches one whole segment, as a local search does, for some of the queries."""
    _check_visible(workers, state, "vectors")
    shares = _shares(state, rows, MAX_SEGMENT_ROWS)
    blocks = np.array_split(queries, min(len(queries), ceil(workers.count_threads() / len(shares))))
    search = partial(_nearest_vectors, state.folder, state.manifest.model, k, recall)
    found = list(workers.map(search, [(share, block) for block in blocks for share in shares], "Searching"))
    distances, positions = zip(*(merged(found[span], k) for span in spans(len(found), len(shares))), strict=True)
    return np.concatenate(distances), np.concatenate(positions)


def _nearest_vectors(
    folder: Path, model: Part | NoModel, k: int, recall: float, task: tuple[_Share, np.ndarray]
) -> Hits:
    hasher, (share, queries) = _model(folder, model, 1), task
    segment = StoredSegment(folder, replace(share.entry, ids=None), None, hasher)
    rows = Selection([segment], hasher.n_bits, share.masks)
    distances, places = vector_search.nearest(rows, queries, k, Metric.named(hasher.metric), recall)
    return distances, places + share.first_position
