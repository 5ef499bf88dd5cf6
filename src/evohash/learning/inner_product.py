"""Where queries are put under the inner product.

The textbook query, with 0 as its extra coordinate, lies far from every row. Most of its bits then only say "prefer long
rows", and it finds less than a Euclidean code does. So the query's length and extra coordinate are chosen by trial.
"""

from dataclasses import replace

import numpy as np

from evohash.learning.calibration import N_QUERIES, ranked_neighbors, sample_of, shortlist_recall
from evohash.learning.rowwise import RowFunction
from evohash.learning.scaling import Scaling
from evohash.learning.training import TrainingSet
from evohash.runtime.threads import spans

# Both in typical lengths of a row. A drop is how far the query's extra coordinate lies below the rows' mean.
LENGTHS = (1, 1.5, 2.5)
DROPS = (0.02, 0.1, 0.2, 0.4, 0.8, 1.6)
N_NEIGHBORS = 10
FEWEST_QUERIES = 100


def scaled_queries(queries: np.ndarray, scaling: Scaling, *, textbook: bool = False) -> np.ndarray:
    """To `textbook` ones, Euclidean distance ranks as the metric does."""
    if textbook:
        scaling = replace(scaling, query_length=scaling.longest, query_extra=0.0)
    blocks = spans(len(queries), 4096)
    return np.vstack([scaling.apply(queries[block], are_queries=True)[0] for block in blocks])


def sample_queries(train: TrainingSet, scaling: Scaling, *, textbook: bool = False) -> np.ndarray:
    """Scaled queries to calibrate on: the first rows, with real queries in their place as far as there are any."""
    queries = train.rows[:N_QUERIES]
    if scaling.metric.is_inner_product:
        queries = scaled_queries(unscaled(queries, scaling), scaling, textbook=textbook)
    if train.queries is None:
        return queries
    real = scaled_queries(train.queries[: len(queries)], scaling, textbook=textbook)
    return np.vstack([real, queries[len(real) : FEWEST_QUERIES]])


def place_queries(train: TrainingSet, scaling: Scaling, values: RowFunction, query_values: RowFunction) -> Scaling:
    """The placement whose Hamming distances find the most neighbours. With labels, the one most like a row."""
    rows = sample_of(train.rows)
    lengths = np.hypot.reduce(unscaled(rows[:N_QUERIES], scaling), axis=1)
    typical, mean_extra = float(np.median(lengths)) or scaling.longest, float(scaling.mean[-1])
    extras = dict.fromkeys(max(0.0, mean_extra - drop * typical) for drop in DROPS)
    trials = [replace(scaling, query_length=size * typical, query_extra=extra) for size in LENGTHS for extra in extras]
    if train.is_supervised:
        return trials[0]
    truth = ranked_neighbors(rows, sample_queries(train, scaling, textbook=True))[:, :N_NEIGHBORS]
    row_values, shortlist = values(rows), min(len(rows), max(len(rows) // 100, 2 * N_NEIGHBORS))

    def recall(trial: Scaling) -> float:
        return shortlist_recall(row_values, query_values(sample_queries(train, trial)), truth, shortlist)

    return max(trials, key=recall)


def priors(scaling: Scaling) -> np.ndarray | None:
    """The directions along which a row may suit every query: the extra coordinate, and the mean."""
    if not scaling.metric.is_inner_product:
        return None
    return np.array(
        [np.arange(len(scaling.mean)) == len(scaling.mean) - 1, np.append(scaling.mean[:-1] / scaling.longest, 0)]
    )


def unscaled(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Scaled rows as they were given, without their extra coordinate."""
    return (rows.astype(np.float64) * scaling.deviation + scaling.mean)[:, :-1]
