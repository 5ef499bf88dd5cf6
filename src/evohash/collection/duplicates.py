"""Groups of near-identical rows: near in their vectors, in their codes, or in both."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from evohash.collection.ranges import as_limit, limits_between_rows
from evohash.collection.storage.segment import block_rows
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import spans
from evohash.search.duplicates import linked_groups
from evohash.search.graph import near_groups
from evohash.search.segments import Selection
from evohash.search.vector_search import in_memory

SHARE_OF_TYPICAL_DISTANCE = 0.05
SAMPLE_ROWS = 1000
SKETCH_DIMENSIONS = 16


def find_duplicates(state: Snapshot, rows: Selection, radius: int | None, threshold: float | None) -> list[np.ndarray]:
    if threshold is not None:
        state.need_vectors("A threshold")
        if not isinstance(threshold, Real) or not threshold >= 0:
            raise ValueError(f"threshold must be a distance of 0 or more, not {threshold!r}.")
    if radius is not None or not state.keeps_vectors:
        # With no vectors to confirm on, any other default would chain unlike rows together.
        radius = check_integer("radius", 0 if radius is None else radius, 0)
        no_rows, remedy = np.empty((0, state.schema.n_dimensions)), "Only exact copies are sure to be found."
        state.need_coder("A radius").queries(no_rows, "hamming", remedy)  # it warns if the codes mislead
    if rows.n_allowed < 2:
        return []

    live = LiveVectors(state, rows)
    labels = (
        _by_vectors(state, rows, live, radius, threshold) if state.keeps_vectors else _by_codes(state, rows, radius)
    )
    members = np.flatnonzero(np.bincount(labels)[labels] > 1)
    members = members[np.argsort(labels[members], kind="stable")]
    group_starts = np.flatnonzero(members == labels[members])
    return np.split(state.ids_at(live.positions(members)), group_starts)[1:]


def _by_codes(state: Snapshot, rows: Selection, radius: Any, **checks: Any) -> np.ndarray:
    parts = zip(state.segments, rows.masks, strict=True)
    codes = np.concatenate([segment.codes if mask is None else segment.codes[mask] for segment, mask in parts])
    return linked_groups(codes, state.n_bits, radius, n_jobs=state.n_threads, **checks)


def _by_vectors(
    state: Snapshot, rows: Selection, live: LiveVectors, radius: int | None, threshold: float | None
) -> np.ndarray:
    metric, size = state.metric.for_copies, block_rows(live.shape[1])
    every = LiveVectors(state)  # so that a filter does not move the default threshold
    sample = metric.points(every[np.random.default_rng(0).permutation(len(every))[:SAMPLE_ROWS]])
    if threshold is None:
        threshold = metric.distance_of(SHARE_OF_TYPICAL_DISTANCE * _typical_distance(sample))
    limit = as_limit(float(threshold))
    if radius is None:
        limits = limits_between_rows(state, rows, limit)
        if metric != state.metric:
            segments = [in_memory(np.asarray(each.vectors), metric, state.n_threads) for each in state.segments]
            rows = Selection(segments, 0, rows.masks)
        return near_groups(rows, live, limits, state.n_threads)

    def confirm(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        is_near = np.empty(len(first), bool)
        for span in spans(len(first), size):
            left, right = live[first[span]], live[second[span]]
            is_near[span] = metric.distances(left, right)[:, 0] <= limit
            if metric.ignores_length:  # zero vectors have no angle, but they are copies of each other
                is_near[span] |= ~left.any(axis=1) & ~right.any(axis=1)
        return is_near

    sketch = _sketcher(sample)  # their distance is a lower bound, which spares most tests
    sketches = np.concatenate([sketch(metric.points(live[span])) for span in spans(len(live), size)])
    tolerance = float(metric.gap_of(threshold) * (1 + 1e-5) + 1e-6 * np.abs(sketches).max())
    return _by_codes(state, rows, radius, confirm=confirm, sketches=sketches, tolerance=tolerance)


def _typical_distance(shuffled: np.ndarray) -> float:
    """The median distance between rows that differ, which neither outliers nor many copies move."""
    distances = np.linalg.norm(shuffled - np.roll(shuffled, 1, axis=0), axis=1)
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _sketcher(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Projects on orthonormal axes close to the principal ones."""
    centre = sample.mean(axis=0)
    centred = sample - centre
    axes = np.random.default_rng(0).normal(size=(sample.shape[1], SKETCH_DIMENSIONS))
    for _ in range(4):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return lambda points: ((points - centre) @ axes).astype(np.float32)
