"""Finer distances than Hamming's for any code, fitted on its training rows.

Both are a sum of weights over the bits that differ. "Weighted" has one weight per bit. "Asymmetric" lets the
real query choose them: a vote u per bit, whose sign is the bit that it wants and whose size is the weight.
"""

from dataclasses import replace

import numpy as np

from evohash.learning.projection import RowFunction, by_blocks
from evohash.learning.scaling import Scaling
from evohash.learning.supervision import balanced_pairs, is_labelled, with_negatives
from evohash.learning.training import TrainingSet

N_ROWS = 8000
N_QUERIES = 500
PAIRS_PER_QUERY = 40

# Both in typical lengths of a row. A drop is how far the query's extra coordinate lies below the rows' mean.
LENGTHS = (1, 1.5, 2.5)
DROPS = (0.02, 0.1, 0.2, 0.4, 0.8, 1.6)
N_NEIGHBORS = 10
FEWEST_QUERIES = 100


def sample_of(rows: np.ndarray) -> np.ndarray:
    """The training rows that calibration looks at. The first N_QUERIES of them also serve as queries."""
    return rows[: min(N_ROWS, 2**24 // rows.shape[1])]


def ranked_neighbors(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """For each query, its nearest tenth of the rows, nearest first. Query i may be row i, which is left out."""
    distances = np.einsum("ij,ij->i", rows, rows) / 2 - queries @ rows.T
    np.fill_diagonal(distances, np.inf)
    count = min(len(rows) - 1, max(len(rows) // 10, 50))
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(axis=1), 1)


def shortlist_recall(values: np.ndarray, query_values: np.ndarray, truth: np.ndarray, shortlist: int) -> float:
    """The share of each query's `truth` among the rows whose signs agree most with its own, ties in random order."""
    return recall_by_votes(values, np.where(query_values > 0, np.float32(1), np.float32(-1)), truth, shortlist)


def recall_by_votes(values: np.ndarray, votes: np.ndarray, truth: np.ndarray, shortlist: int) -> float:
    """As `shortlist_recall`, by asymmetric ranking."""
    distances = -votes @ np.where(values > 0, np.float32(1), np.float32(-1)).T
    last = np.partition(distances, shortlist - 1, axis=1)[:, shortlist - 1, None]
    share_of_ties = (shortlist - (distances < last).sum(axis=1)) / (distances == last).sum(axis=1)
    found = np.take_along_axis(distances, truth, axis=1)
    return float(((found < last) + (found == last) * share_of_ties[:, None]).mean())


def _log_uniform(low: int, high: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.minimum(np.exp(rng.uniform(np.log(low + 1), np.log(high + 1), size)).astype(np.int64), high) - 1


def distance_targets(
    rows: np.ndarray, queries: np.ndarray, ranked: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Pairs of a query and a row at every scale of nearness, and their squared distances."""
    first = np.repeat(np.arange(len(ranked)), PAIRS_PER_QUERY)
    second = ranked[first, _log_uniform(0, ranked.shape[1], len(first), rng)]
    second[::4] = rng.integers(len(rows), size=len(second[::4]))
    query_norms, norms = (np.einsum("ij,ij->i", part, part) for part in (queries, rows))
    return first, second, query_norms[first] + norms[second] - 2 * (queries @ rows.T)[first, second]


def supervised_targets(train: TrainingSet, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Pairs of training rows, and 1 where they are not neighbours."""
    if train.pairs is not None:
        pairs = with_negatives(train.pairs, len(train.rows), rng)
    else:
        assert train.labels is not None and is_labelled(train.labels).any()
        pairs = balanced_pairs(train.labels, N_QUERIES * PAIRS_PER_QUERY // 4, rng)
    chosen = rng.permutation(len(pairs.first))[: N_QUERIES * PAIRS_PER_QUERY // 4]
    return pairs.first[chosen], pairs.second[chosen], 1.0 - pairs.is_neighbor[chosen]


def least_squares_weights(differs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Positive weights of mean 1 whose sum over the differing bits best predicts the targets.

    A ridge draws them towards equal weights, which is plain Hamming distance.
    """
    centred = differs.astype(np.float32) - differs.mean(axis=0, dtype=np.float32)
    gram = (centred.T @ centred).astype(np.float64)
    moments = (targets - targets.mean()).astype(np.float32) @ centred
    if gram.sum() <= 0 or moments.sum() <= 0:
        return np.ones(len(gram), np.float32)
    equal = moments.sum() / gram.sum()
    ridge = 0.5 * np.trace(gram) / len(gram)
    weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), moments + ridge * equal)
    weights = np.maximum(weights, 0.02 * equal)
    return (weights / weights.mean()).astype(np.float32)


def value_spreads(values: np.ndarray) -> np.ndarray:
    """The typical size of each bit's value: its deviation if it is normal, but deaf to the odd huge one."""
    spreads = np.median(np.abs(values), axis=0) / 0.6745
    return np.where(spreads > 1e-30, spreads, 1).astype(np.float32)


def vote_inputs(rows: np.ndarray, values: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """What votes are linear in: the row, and its bits softened to two degrees."""
    with np.errstate(over="ignore"):
        relative = values / spreads
    return np.hstack([rows, np.tanh(relative), np.tanh(relative / 3)])


def plain_votes(n_features: int, bit_weights: np.ndarray) -> np.ndarray:
    """The vote matrix in which each bit votes with its own softened value."""
    n_bits = len(bit_weights)
    return np.vstack([np.zeros((n_features, n_bits)), np.diag(bit_weights), np.zeros((n_bits, n_bits))]).astype("f4")


def fit_votes(
    rows: np.ndarray,
    bits: np.ndarray,
    inputs: np.ndarray,
    ranked: np.ndarray,
    rng: np.random.Generator,
    scaling: Scaling,
) -> np.ndarray:
    """The matrix that turns the queries' `vote_inputs` into votes, or zeros if there is nothing to learn from.

    With a least-squares reconstruction x = W b, the distance from q to a code is -2 q.Wb + b'W'Wb. Its second
    term is made linear about the query's soft code. A logistic fit on triples (query, near row, further row)
    then mixes those terms with the soft bits themselves, which serve better where a code is far from linear.
    Under the inner product, a row may suit every query by its extra coordinate or along the mean, which give two more.
    """
    n_features, n_bits = rows.shape[1], bits.shape[1]
    signs = np.where(bits, np.float32(1), np.float32(-1))
    centred = signs - signs.mean(axis=0)
    gram = (centred.T @ centred).astype(np.float64) + (1e-3 * len(bits) + n_bits) * np.eye(n_bits)
    decoder = np.linalg.solve(gram, centred.T @ rows)
    overlap = decoder @ decoder.T
    np.fill_diagonal(overlap, 0)

    soft, softer = slice(n_features, n_features + n_bits), slice(n_features + n_bits, None)
    terms = [(slice(n_features), decoder.T), (soft, overlap), (softer, overlap)]
    terms += [(soft, np.eye(n_bits)), (softer, np.eye(n_bits))]
    if scaling.metric.is_inner_product:  # the queries' last column is constant
        priors = np.array([np.arange(n_features) == n_features - 1, np.append(scaling.mean[:-1] / scaling.longest, 0)])
        terms += [(slice(n_features - 1, n_features), (decoder @ prior)[None]) for prior in priors]

    queries = np.repeat(np.arange(len(ranked)), PAIRS_PER_QUERY // 2)
    n_near = max(1, ranked.shape[1] // 50)
    near = ranked[queries, _log_uniform(0, n_near, len(queries), rng)]
    further = ranked[queries, _log_uniform(min(n_near, ranked.shape[1] - 1), ranked.shape[1], len(queries), rng)]
    if scaling.metric.is_inner_product:  # a prior that is fitted among near rows alone may lift rows that are far
        further[::2] = rng.integers(len(rows), size=len(further[::2]))
    gaps = (signs[near] - signs[further]).reshape(len(ranked), -1, n_bits)
    votes = np.stack([inputs[:, part] @ matrix.astype(np.float32) for part, matrix in terms], axis=2)
    mix = _logistic_direction((gaps @ votes).reshape(len(queries), -1).astype(np.float64))

    combined = np.zeros((inputs.shape[1], n_bits), np.float32)
    for share, (part, matrix) in zip(mix, terms, strict=True):
        combined[part] += share * matrix
    return combined


def _logistic_direction(margins: np.ndarray) -> np.ndarray:
    """The w that minimises the sum of log(1 + exp(-margins @ w)), with a small ridge, by Newton's method."""
    sizes = np.sqrt(np.square(margins).mean(axis=0)) + 1e-30
    margins = margins / sizes
    direction, ridge = np.zeros(margins.shape[1]), 1e-4 * len(margins) + 1
    for _ in range(12):
        wrong = (1 - np.tanh(margins @ direction / 2)) / 2
        curvature = (margins.T * (wrong * (1 - wrong))) @ margins + ridge * np.eye(len(direction))
        direction += np.linalg.solve(curvature, wrong @ margins - ridge * direction)
    return direction / sizes


def scaled_queries(queries: np.ndarray, scaling: Scaling, *, textbook: bool = False) -> np.ndarray:
    """To `textbook` ones, Euclidean distance ranks as the metric does."""
    if textbook:
        scaling = replace(scaling, query_length=scaling.longest, query_extra=0.0)
    return by_blocks(lambda block: scaling.apply(block, are_queries=True)[0], queries, 1, 4096)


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
    """Under the inner product, the placement whose codes find the most neighbours. With labels, the most like a row.

    The textbook query, with 0 as its extra coordinate, lies far from every row. Most of its bits then only say "prefer
    long rows", and it finds less than a Euclidean code does. So its length and extra coordinate are chosen by trial.
    """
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


def unscaled(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Scaled rows as they were given, without their extra coordinate."""
    return (rows.astype(np.float64) * scaling.deviation + scaling.mean)[:, :-1]
