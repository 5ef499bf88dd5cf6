"""Groups of near-identical rows: near in their codes, and confirmed on their vectors."""

from collections.abc import Callable
from math import ceil
from numbers import Real

import numpy as np

from evohash.collection.storage.segment import block_rows
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.hashers.ranking import warn_if_hamming_misleads
from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import spans
from evohash.search.duplicates import linked_groups
from evohash.search.segments import Selection
from evohash.vectors.metric import Metric

RADIUS_PER_BIT = 3 / 64
SHARE_OF_TYPICAL_DISTANCE = 0.05
SAMPLE_ROWS = 1000
SKETCH_DIMENSIONS = 16


def find_duplicates(
    state: Snapshot,
    rows: Selection,
    radius: int | None,
    threshold: float | None,
    usual: tuple[int, float | None] | None = None,
) -> list[np.ndarray]:
    """`usual` gives other defaults for the radius and the threshold."""
    hasher = state.need_model("Finding duplicates")
    if threshold is not None:
        state.need_vectors("A threshold")
        if not isinstance(threshold, Real) or not threshold >= 0:
            raise ValueError(f"threshold must be a distance of 0 or more, not {threshold!r}.")
    usual_radius, usual_threshold = usual or (ceil(RADIUS_PER_BIT * hasher.n_bits), None)
    if not state.keeps_vectors:  # with none to confirm on, any radius would chain unlike rows together
        usual_radius = 0
    radius = usual_radius if radius is None else check_integer("radius", radius, 0)
    threshold = usual_threshold if threshold is None else threshold
    warn_if_hamming_misleads(hasher, "Only exact copies are sure to be found. rank-hash finds near ones too.")
    if rows.n_allowed < 2:
        return []

    live = LiveVectors(state, rows)
    parts = zip(state.segments, rows.masks, strict=True)
    codes = np.concatenate([segment.codes if mask is None else segment.codes[mask] for segment, mask in parts])
    checks = _vector_checks(state, live, threshold) if state.keeps_vectors else {}
    labels = linked_groups(codes, hasher.n_bits, radius, n_jobs=state.n_threads, **checks)

    members = np.flatnonzero(np.bincount(labels)[labels] > 1)
    members = members[np.argsort(labels[members], kind="stable")]
    group_starts = np.flatnonzero(members == labels[members])
    return np.split(state.ids_at(live.positions(members)), group_starts)[1:]


def _vector_checks(state: Snapshot, live: LiveVectors, threshold: float | None) -> dict:
    """The exact test of a pair, and short sketches whose distance is a lower bound that spares most tests."""
    metric, size = Metric.named(state.hasher.metric).for_copies, block_rows(live.shape[1])
    every = LiveVectors(state)  # so that a filter does not move the default threshold
    sample = metric.points(every[np.random.default_rng(0).permutation(len(every))[:SAMPLE_ROWS]])
    if threshold is None:
        threshold = metric.distance_of(SHARE_OF_TYPICAL_DISTANCE * _typical_distance(sample))
    limit = np.float32(threshold)

    def confirm(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        is_near = np.empty(len(first), bool)
        for span in spans(len(first), size):
            left, right = (state.vectors_at(live.positions(numbers[span])) for numbers in (first, second))
            is_near[span] = metric.distances(left, right)[:, 0] <= limit
            if metric.ignores_length:  # zero vectors have no angle, but they are copies of each other
                is_near[span] |= ~left.any(axis=1) & ~right.any(axis=1)
        return is_near

    sketch = _sketcher(sample)
    sketches = np.concatenate([sketch(metric.points(live[span])) for span in spans(len(live), size)])
    rounding = 1e-6 * np.abs(sketches).max()
    tolerance = metric.gap_of(threshold) * (1 + 1e-5) + rounding
    return {"confirm": confirm, "sketches": sketches, "tolerance": float(tolerance)}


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
