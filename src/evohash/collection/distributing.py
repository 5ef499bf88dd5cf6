"""The two jobs of a collection that an executor's workers share: writing new segments, and searching them."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME
from evohash.collection.storage.layered import layered_segment
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import OpenPart, Part, fresh_stem
from evohash.collection.storage.segment import MAX_SEGMENT_ROWS, Coder, Layout, StoredSegment, load_coder
from evohash.collection.storage.snapshot import Snapshot
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.runtime.executor import Executor
from evohash.runtime.threads import spans
from evohash.search.hits import Hits, nearest_first
from evohash.search.runs import runs_of
from evohash.search.segments import Index, Selection
from evohash.vectors.rows import window

TASKS_PER_THREAD = 2  # few, since each leaves a segment; more than one, so that a slow worker takes fewer
LEAST_TASK_ROWS = 1024

# From the model and a block of queries to the index that searches, and what it searches for.
Preparer = Callable[[Coder | None, np.ndarray], tuple[Index, Any]]

_coder = lru_cache(maxsize=1)(load_coder)


def _map(workers: Executor, state: Snapshot, layout: Layout, job: Callable, tasks: list, description: str) -> list:
    """`job(layout, task)` for each task. A worker loads the model for itself."""
    workers.check_visible([state.folder / name for name in (FILE_NAME, *(part.name for part in state.manifest.parts))])
    run = partial(_run, replace(layout, coder=None, n_threads=1), state.manifest.model, job)
    return list(workers.map(run, tasks, description))


def _run(layout: Layout, model: Part | None, job: Callable, task: tuple) -> Any:
    return job(replace(layout, coder=_coder(layout.folder, model, 1)), *task)


def encode_on_workers(
    workers: Executor,
    state: Snapshot,
    layout: Layout,
    files: SharedFiles,
    n_rows: int,
    codebook: Part | None = None,
    first: int = 0,
) -> list[SegmentEntry]:
    """Each task writes one segment under a name chosen here, so a task that runs twice leaves the same files.

    With a `codebook`, they hold the layered codes of the rows from `first` on. Rows that have drifted get another.
    """
    threads = workers.count_threads()
    n_tasks = threads * max(TASKS_PER_THREAD, ceil(n_rows / (threads * MAX_SEGMENT_ROWS)))
    size = max(LEAST_TASK_ROWS, ceil(n_rows / n_tasks))
    own = (slice(start, min(start + size, n_rows)) for start in range(first, n_rows, size))
    tasks = [(files, n_rows, fresh_stem(), span, codebook) for span in own]
    entries = _map(workers, state, layout, _encode, tasks, "Adding rows")
    for part in (part for entry in entries for part in entry.parts):
        OpenPart(state.folder, part)  # nothing is committed that this machine cannot read
    return entries


def _encode(
    layout: Layout, files: SharedFiles, n_rows: int, stem: str, span: slice, codebook: Part | None
) -> SegmentEntry:
    rows = layout.schema.rows(named_rows(files.read()))
    if len(rows) != n_rows:
        raise ValueError(f"The input changed while it was read: it had {n_rows:,} rows and now has {len(rows):,}.")
    if codebook:
        return layered_segment(layout, stem, window(rows, span), codebook)
    return layout.new_segment(stem, rows, span, lambda count: None)


def search_on_workers(
    workers: Executor, state: Snapshot, rows: Selection, prepare: Preparer, X: np.ndarray, k: int, recall: float | None
) -> Hits:
    """A task searches one run of segments for some of the queries. Together they find what a local search does."""
    entries = {id(segment): segment.entry for segment in state.segments}
    shares = [
        (
            [entries[id(each)] for each in run.members or [run]],
            own.offset,
            None if own.mask is None else np.packbits(own.mask),
        )
        for run, own in rows.with_rows
    ]
    blocks = np.array_split(X, min(len(X), ceil(workers.count_threads() / len(shares))))
    job = partial(_search, prepare=prepare, k=k, recall=recall, n_competing=rows.n_allowed)
    found = _map(workers, state, state.layout, job, [(*one, block) for block in blocks for one in shares], "Searching")
    distances, positions, standings = (
        np.vstack([np.hstack(arrays[span]) for span in spans(len(found), len(shares))])
        for arrays in zip(*found, strict=True)
    )
    by_position = np.arange(len(X))[:, None], positions.argsort(axis=1)
    best = np.arange(len(X))[:, None], np.sort(standings[by_position].argsort(axis=1, kind="stable")[:, :k])
    return nearest_first(distances[by_position][best], positions[by_position][best], k)


def _search(
    layout: Layout, entries: list[SegmentEntry], offset: int, allowed: np.ndarray | None, X: np.ndarray, **search: Any
) -> tuple[np.ndarray, ...]:
    segments = [StoredSegment(layout, replace(entry, ids=None)) for entry in entries]
    ends = np.cumsum([entry.n_rows for entry in entries])
    masks = None if allowed is None else np.split(np.unpackbits(allowed).view(bool), ends)[:-1]
    rows = Selection(segments, segments[0].n_bits, masks, runs=runs_of(segments, {}))
    rows.n_competing, (index, queries) = search["n_competing"], search["prepare"](layout.coder, X)
    distances, places, standings = index.search_part(rows, queries, search["k"], search["recall"])
    return distances, places + offset, standings
