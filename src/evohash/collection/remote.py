"""The two jobs of a collection that run on Dask workers: encoding shards, and searching segments."""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import OpenPart, Part, fresh_stem
from evohash.collection.storage.segment import MAX_SEGMENT_ROWS, encode_segment
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import load_model
from evohash.hashers.inputs import in_model_order
from evohash.runtime.remote import check_visible, remote_map, worker_threads
from evohash.runtime.threads import spans
from evohash.search.queries import Queries
from evohash.vectors.rows import Rows

TASKS_PER_THREAD = 2  # few, since each leaves a segment; more than one, so that a slow worker takes fewer
LEAST_TASK_ROWS = 1024

_model = lru_cache(maxsize=1)(load_model)


def encode_on_workers(client: Any, state: Snapshot, files: Any, rows: Rows) -> list[SegmentEntry]:
    """Each task writes one segment under a name chosen here, so a task that runs twice leaves the same files."""
    check_visible(client, [state.folder / state.manifest.model.name])
    threads = worker_threads(client)
    n_tasks = threads * max(TASKS_PER_THREAD, ceil(len(rows) / (threads * MAX_SEGMENT_ROWS)))
    tasks = [(fresh_stem(), span) for span in spans(len(rows), max(LEAST_TASK_ROWS, ceil(len(rows) / n_tasks)))]
    encode = partial(_encode, state.folder, state.manifest.model, state.keeps_vectors, files, len(rows))
    entries = remote_map(client, encode, tasks, "Adding rows")
    for entry in entries:
        for part in entry.parts:
            OpenPart(state.folder, part)  # nothing is committed that this machine cannot read
    return entries


def _encode(
    folder: Path, model: Part, keeps_vectors: bool, files: Any, n_rows: int, task: tuple[str, slice]
) -> SegmentEntry:
    from evohash.files.table import named_rows

    hasher = _model(folder, model, 1)
    rows = in_model_order(hasher, named_rows(files.read()))
    if len(rows) != n_rows:
        raise ValueError(f"The input changed while it was read: it had {n_rows:,} rows and now has {len(rows):,}.")
    return encode_segment(folder, task[0], hasher, rows, task[1], keeps_vectors, lambda count: None)


@dataclass(frozen=True)
class _Share:
    """Some rows of a segment, with packed bits for those that may be found if not all may."""

    entry: SegmentEntry
    rows: slice
    first_position: int
    allowed: np.ndarray | None


def nearest_on_workers(
    client: Any, state: Snapshot, queries: Queries, k: int, masks: list[np.ndarray | None]
) -> tuple[np.ndarray, np.ndarray]:
    """The k best of each share, merged by distance and then position: exactly what one scan finds."""
    check_visible(client, [state.folder / entry.codes.name for entry in state.manifest.segments])
    size = max(LEAST_TASK_ROWS, ceil(state.n_positions / worker_threads(client)))
    shares = [
        _Share(entry, rows, int(start) + rows.start, None if mask is None else np.packbits(mask[rows]))
        for entry, start, mask in zip(state.manifest.segments, state.starts, masks, strict=False)
        for rows in spans(entry.n_rows, size)
    ]
    found = remote_map(client, partial(_nearest, state.folder, state.hasher.n_bits, queries, k), shares, "Searching")
    distances, positions = (np.hstack(arrays) for arrays in zip(*found, strict=True))
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(positions, best, 1)


def _nearest(folder: Path, n_bits: int, queries: Queries, k: int, share: _Share) -> tuple[np.ndarray, np.ndarray]:
    from evohash.search.lookup import nearest
    from evohash.search.segments import Selection

    codes = np.frombuffer(OpenPart(folder, share.entry.codes).data, np.uint8).reshape(share.entry.n_rows, -1)[
        share.rows
    ]
    allowed = None if share.allowed is None else [np.unpackbits(share.allowed, count=len(codes)).view(bool)]
    distances, rows = nearest(Selection.of([codes], n_bits, allowed), queries, k)
    return distances, rows + share.first_position
