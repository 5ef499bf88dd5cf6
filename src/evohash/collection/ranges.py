"""Which rows count as within a distance, given the rounding of results and the errors of compressed rows."""

from math import nextafter

import numpy as np

from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.wording import note
from evohash.search.indexes import INDEXES
from evohash.search.layers.rows import Blur
from evohash.search.segments import Selection
from evohash.search.within import Pairs, pairs_within

_LIKELY_COPIES = 4  # the nearest rows, whose codes say how far a query must look
_WORTH_A_NOTE = 1.2  # times the gap that was asked for


@np.errstate(over="ignore")
def as_limit(distance: float) -> float:
    """The last float64 that a result would show as `distance`, so that one from a search finds its row again."""
    shown = np.float32(distance)
    middle = (float(shown) + float(np.nextafter(shown, np.float32(np.inf)))) / 2
    return middle if np.float32(middle) == shown else nextafter(middle, -np.inf)


def near_pairs(state: Snapshot, among: Selection, queries: np.ndarray, limit: float, recall: float | None) -> Pairs:
    """A compressed row that may be a near copy within the limit counts as one, and is shown at the limit."""
    metric, threads = state.metric, state.n_threads
    if not state.layered or metric.is_inner_product or not among.n_allowed or limit == np.inf:
        return pairs_within(among, queries, np.full(len(queries), limit), recall, threads)
    squared = metric.gap_of(limit) ** 2

    def limits_of(positions: np.ndarray) -> np.ndarray:
        blur = _blur(state, positions)
        nearness = 1 - np.minimum(squared / np.maximum(blur.residuals, 1e-200), 1) ** 2
        return np.maximum(metric.distance_of(np.sqrt(squared + nearness * blur.excess)), limit)

    nearest = INDEXES["layers"].search(among, queries, min(_LIKELY_COPIES, among.n_allowed), recall, threads)[1]
    pairs = pairs_within(among, queries, limits_of(nearest).max(axis=1), recall, threads)
    is_near = pairs.distances <= limits_of(pairs.positions)
    lines, distances, positions = (each[is_near] for each in pairs)
    if metric.gap_of(distances.max(initial=0)) > _WORTH_A_NOTE * metric.gap_of(limit):
        note(f"{state.folder} is compressed, and blurs such small distances. Some of the rows found may lie further.")
    return Pairs(lines, np.minimum(distances, limit), positions)


def limits_between_rows(state: Snapshot, rows: Selection, limit: float) -> np.ndarray:
    """For each row as a query, what its distance to the rows within the limit stays below, under `for_copies`."""
    if not state.layered:
        return np.full(rows.n_allowed, limit)
    metric, blur = state.metric.for_copies, _blur(state, rows.positions)
    limits = np.maximum(metric.distance_of(np.sqrt(metric.gap_of(limit) ** 2 + blur.errors + blur.excess)), limit)
    note(
        f"{state.folder} is compressed, so its distances are estimates. To miss no duplicate within {limit:.3g}, "
        f"rows up to about {np.quantile(limits, 0.9):.3g} apart are linked too. Check the groups before you remove any."
    )
    return limits


def _blur(state: Snapshot, positions: np.ndarray) -> Blur:
    values = np.zeros((len(Blur._fields), *positions.shape))
    for segment, start in zip(state.segments, state.starts, strict=False):
        if not segment.has_floats:
            own = (start <= positions) & (positions < start + len(segment))
            values[:, own] = segment.vectors.blur(positions[own] - start)
    return Blur(*values)
