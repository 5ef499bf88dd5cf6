"""Where queries are put under the inner product.

The textbook query, with 0 as its extra coordinate, lies far from every row. Most of its bits then only say "prefer long
rows", and it finds less than a Euclidean code does. So the query's length and extra coordinate are chosen by trial.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evohash.learning.calibration import N_QUERIES, ranked_neighbors
from evohash.learning.scaling import Scaling

# Both in typical lengths of a row. A drop is how far the query's extra coordinate lies below the rows' mean.
LENGTHS = (1, 1.5, 2.5)
DROPS = (0.02, 0.1, 0.2, 0.4, 0.8, 1.6)
N_NEIGHBORS = 10


def as_queries(rows: np.ndarray, scaling: Scaling, *, textbook: bool = False) -> np.ndarray:
    """The first scaled rows as scaled queries. To `textbook` ones, Euclidean distance ranks as the metric does."""
    if not scaling.metric.is_inner_product:
        return rows[:N_QUERIES]
    if textbook:
        scaling = replace(scaling, query_length=scaling.longest, query_extra=0.0)
    return scaling.apply(_unscaled(rows[:N_QUERIES], scaling), are_queries=True)[0]


def place_queries(
    rows: np.ndarray, scaling: Scaling, row_bits: np.ndarray, query_values: Callable[[np.ndarray], np.ndarray] | None
) -> Scaling:
    """The placement whose Hamming distances find the most neighbours. Without `query_values`, the most like a row."""
    lengths = np.hypot.reduce(_unscaled(rows[:N_QUERIES], scaling), axis=1)
    typical, mean_extra = float(np.median(lengths)) or scaling.longest, float(scaling.mean[-1])
    extras = dict.fromkeys(max(0.0, mean_extra - drop * typical) for drop in DROPS)
    trials = [replace(scaling, query_length=size * typical, query_extra=extra) for size in LENGTHS for extra in extras]
    if query_values is None:
        return trials[0]
    truth = ranked_neighbors(rows, as_queries(rows, scaling, textbook=True))[:, :N_NEIGHBORS]
    signs = np.where(row_bits, np.float32(1), np.float32(-1))
    shortlist = min(len(rows), max(len(rows) // 100, 2 * N_NEIGHBORS))

    def recall(trial: Scaling) -> float:
        distances = np.where(query_values(as_queries(rows, trial)) > 0, np.float32(-1), np.float32(1)) @ signs.T
        last = np.partition(distances, shortlist - 1, axis=1)[:, shortlist - 1, None]
        share_of_ties = (shortlist - (distances < last).sum(axis=1)) / (distances == last).sum(axis=1)
        found = np.take_along_axis(distances, truth, axis=1)
        return float(((found < last) + (found == last) * share_of_ties[:, None]).mean())

    return max(trials, key=recall)


def priors(scaling: Scaling) -> np.ndarray | None:
    """The directions along which a row may suit every query: the extra coordinate, and the mean."""
    if not scaling.metric.is_inner_product:
        return None
    return np.array(
        [np.arange(len(scaling.mean)) == len(scaling.mean) - 1, np.append(scaling.mean[:-1] / scaling.longest, 0)]
    )


def _unscaled(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    return (rows.astype(np.float64) * scaling.deviation + scaling.mean)[:, :-1]
