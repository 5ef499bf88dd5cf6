"""The best recall that layered codes can give, once the floats that could measure it are gone.

Some rows serve as *probes*: the estimates of their nearest are shaken at random, which swaps some of those. A codebook
knows how hard to shake, from when its recall was measured. Shaking what real queries find tells their recall.
"""

from bisect import bisect_left
from functools import lru_cache, partial

import numpy as np

from evohash.search.cells.index import HIGHEST_RECALL
from evohash.search.cells.layout import MEASURED_KS
from evohash.search.hits import Hits
from evohash.search.layers.rows import LayeredRows
from evohash.vectors.metric import Metric, unit_rows

SHAKEN_ROWS, WATCHED_ROWS, PROBE_RECALL = 2 * MEASURED_KS[-1], 40, 0.95

_LOWEST_SEARCH_RECALL = 0.98
_COSTLY_MISSES = 0.6  # of the rows that the cells miss: the codes would lose the others anyway
_PROBES, _SHAKES = 512, 4


def search_recall(best: float) -> float:
    """What a search asks of the cells by default: it is to miss a quarter as many rows as the codes do."""
    return min(max(1 - (1 - best) / 4, _LOWEST_SEARCH_RECALL), HIGHEST_RECALL)


def default_recall(best: float) -> float:
    """What that search finds of the true neighbours."""
    return best - _COSTLY_MISSES * (1 - search_recall(best))


@lru_cache(64)
def recall_at(recalls: tuple[float, ...], k: int) -> float:
    """From the recalls of the measured ks."""
    return float(np.interp(np.log(k), np.log(MEASURED_KS), recalls))


def squared_gaps(metric: Metric, distances: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Distances as a cell index estimates them, but for its scale."""
    if not metric.is_inner_product:
        return metric.gap_of(distances) ** 2
    return 2 * distances / np.maximum(np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True), 1e-300)


def error_units(coded: LayeredRows, rows: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """What the errors of these rows' estimated `squared_gaps` are in proportion to."""
    book, (_, gains, bars) = (
        coded.book,
        np.array(coded.slots.factors(coded.slot_of[rows]), np.float64) / coded.book.space.scale,
    )
    if book.metric.is_inner_product:
        return bars
    # The length of q - c - lean r, where |r| is about shrink * gain. A real query also has what a probe's code lost.
    lost = 2 * book.arrays["errors"][0] / book.space.scale**2
    return bars * np.sqrt(book.lean * estimates + lost + np.square((1 - book.lean) * book.shrink * gains))


def query_units(coded: LayeredRows, queries: np.ndarray, rows: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """The same for any queries, each with a line of rows: the error bar times |q - s c - lean s r|."""
    book, slots = coded.book, coded.slot_of[rows]
    (_, gains, bars), cells = np.array(coded.slots.factors(slots), np.float64), coded.slots.cells_at(slots)
    if book.metric.is_inner_product:
        pairs = zip(unit_rows(queries), cells, strict=True)
        along = np.array([unit_rows(book.centres[own]) @ query for query, own in pairs])
        return bars * np.sqrt(np.maximum(1 - along**2, 1e-6)) / book.space.scale
    pairs = zip(book.space.points(queries), cells, strict=True)
    gaps = np.array([np.square(book.centres[own] - point, dtype=np.float64).sum(axis=1) for point, own in pairs])
    beside = (1 - book.lean) * np.maximum(gaps - book.lean * np.square(book.shrink * gains), 0) / book.space.scale**2
    return bars * np.sqrt(beside + book.lean * estimates) / book.space.scale


def probe_numbers(n_rows: int) -> np.ndarray:
    return np.unique(np.arange(_PROBES) * n_rows // _PROBES)


def without_the_probes(metric: Metric, probes: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> Hits:
    """What the probes found beside themselves, as `squared_gaps`."""
    return squared_gaps(metric, distances[:, 1:], probes), rows[:, 1:]


def shaken_recall(estimates: np.ndarray, spreads: np.ndarray, k: int) -> float:
    """`estimates` are the probes' lowest, in order. Copies are shaken alike."""
    estimates, spreads = estimates[:, : 2 * k + 20], spreads[:, : 2 * k + 20]
    copies = np.cumsum(np.diff(estimates, prepend=estimates[:, :1]) != 0, axis=1)
    shakes = np.take_along_axis(np.random.default_rng(0).normal(size=(_SHAKES, *copies.shape)), copies[None], 2)
    shaken = estimates + spreads * shakes
    return float(np.mean(shaken[:, :, :k] <= np.partition(shaken, k - 1)[:, :, k - 1 : k]))


def _fitted(estimates: np.ndarray, units: np.ndarray, k: int, recall: float) -> float:
    """The spread, in these units, that leaves the recall."""
    spreads = np.geomspace(1e-3, 1e2, 1024)
    return spreads[bisect_left(spreads[:-1], -recall, key=lambda each: -shaken_recall(estimates, each * units, k))]


def fitted_noise(coded: LayeredRows, recalls: np.ndarray, n_jobs: int) -> np.ndarray:
    """In `error_units`, for each measured k."""
    probes = coded[probe_numbers(len(coded))]
    found = coded.scan.nearest(probes, SHAKEN_ROWS, PROBE_RECALL, None, len(coded), n_jobs)
    estimates, rows = without_the_probes(coded.book.metric, probes, *found)
    return np.array(list(map(partial(_fitted, estimates, error_units(coded, rows, estimates)), MEASURED_KS, recalls)))


def fitted_query_noise(
    coded: LayeredRows, queries: np.ndarray, allowed: np.ndarray, recalls: np.ndarray, n_jobs: int
) -> np.ndarray:
    """In `query_units`, for the 10 nearest. The `recalls` were measured on these queries."""
    distances, rows = coded.scan.nearest(queries, WATCHED_ROWS, PROBE_RECALL, allowed, int(allowed.sum()), n_jobs)
    estimates = squared_gaps(coded.book.metric, distances, queries)
    units = query_units(coded, queries, rows, estimates)
    return np.array([_fitted(estimates, units, 10, recalls[MEASURED_KS.index(10)])])
