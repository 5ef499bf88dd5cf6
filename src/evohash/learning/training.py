"""The seeded sample that a hasher learns from."""

from dataclasses import dataclass, field

import numpy as np

from evohash.learning.checkpoint import Checkpoint
from evohash.learning.scaling import Scaling
from evohash.learning.supervision import Pairs, is_labelled
from evohash.runtime.threads import spans
from evohash.runtime.wording import note
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows, check_finite, gather

MAX_SAMPLE_VALUES = 80_000_000  # 320 MB of float32
MAX_ASKED_ROWS, MAX_ASKED_VALUES = 2**21, 2**30  # where the user sets n_rows: the papers' million rows of GIST fit
MAX_QUERIES = 50_000
MAX_CHECKED_VALUES = 2**30  # a larger input is checked where it is sampled, and in full when it is encoded

FEWEST_ROWS = 20
CENTRE_ROWS = 1001
# A row is an outlier at so many times the distance from the centre that this share of the rows stays within.
LIMITS = {0.9: 6, 0.7: 100}


@dataclass
class TrainingSet:
    """Scaled float32 rows in random order, so that any prefix is a random sample, and what is known of them."""

    rows: np.ndarray
    labels: np.ndarray | None = None  # classes, or a table of (rows, labels): see `check_labels`
    pairs: Pairs | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    seed: int = 0  # repeats this fit as a `random_state`, and seeds its units of work
    queries: np.ndarray | None = None  # real ones in random order, not scaled: under "dot" their scaling is learned
    query_scaling: Scaling | None = None  # that scaling, if a learner has settled it in order to learn bits for it

    @property
    def is_supervised(self) -> bool:
        return self.labels is not None or self.pairs is not None


def draw_training_set(
    source: Rows, labels: np.ndarray | None, pairs: Pairs | None, size: int, metric: Metric, rng: np.random.Generator
) -> tuple[TrainingSet, Scaling]:
    """A sample of about `size` rows that keeps the labelled or paired ones, with its scaling."""
    n_rows, n_features = source.shape
    block_rows = max(1, 2**20 // n_features)
    if source.dtype.kind == "f" and n_rows * n_features <= MAX_CHECKED_VALUES:
        for block in spans(n_rows, block_rows):
            check_finite(source[block], range(n_rows)[block])

    size = min(n_rows, size)
    wanted = np.empty(0, np.int64)
    if labels is not None:
        wanted = rng.permutation(np.flatnonzero(is_labelled(labels)))[:size]
    elif pairs is not None:
        pairs = _pairs_within(pairs, size, rng)
        wanted = np.union1d(pairs.first, pairs.second)
    others = rng.choice(n_rows, size, replace=False)
    numbers = np.sort(np.concatenate([wanted, others[~np.isin(others, wanted)]])[:size])

    places = rng.permutation(size)
    raw = np.empty((size, n_features), source.dtype)
    for block in spans(size, block_rows):
        rows = gather(source, numbers[block])
        check_finite(rows, numbers[block])
        raw[places[block]] = rows
    is_outlier = find_outliers(raw, metric)
    scaling = Scaling.fit(raw[~is_outlier] if is_outlier.any() else raw, metric)
    shape = (size, len(scaling.mean))
    scaled = raw if (raw.dtype, raw.shape) == (np.float32, shape) else np.empty(shape, np.float32)
    for block in spans(size, block_rows):
        scaled[block] = scaling.apply(raw[block])[0]
    if is_outlier.any():
        pull_in(scaled, is_outlier)
        note(
            f"{is_outlier.sum():,} of the {size:,} training rows lie far beyond the others, such as row "
            f"{numbers[is_outlier[places]][0]} (from 0). They were not allowed to sway the model, so their own codes "
            "say little. Look for a mark of missing values in them, such as -9999."
        )

    if labels is not None:
        labels = labels[numbers][np.argsort(places)]
    if pairs is not None:
        first, second = (places[np.searchsorted(numbers, rows)] for rows in (pairs.first, pairs.second))
        pairs = Pairs(first, second, pairs.is_neighbor)
    return TrainingSet(scaled, labels, pairs), scaling


def draw_queries(source: Rows, metric: Metric, rng: np.random.Generator) -> np.ndarray:
    """A sample of real queries in random order, without outliers."""
    size = min(len(source), MAX_QUERIES, MAX_SAMPLE_VALUES // 4 // source.shape[1])
    numbers = np.sort(rng.choice(len(source), size, replace=False))
    check_finite(queries := gather(source, numbers), numbers, "queries")
    queries = rng.permutation(queries)
    return queries[~find_outliers(queries, metric)]


def _pairs_within(pairs: Pairs, n_rows: int, rng: np.random.Generator) -> Pairs:
    """A random share of the pairs, with a pair of neighbours among them, that touches at most `n_rows` rows."""
    order = rng.permutation(len(pairs.first))
    lead = int(np.argmax((pairs.is_neighbor & (pairs.first != pairs.second))[order]))
    order[[0, lead]] = order[[lead, 0]]
    first_uses = np.sort(np.unique(np.column_stack([pairs.first, pairs.second])[order], return_index=True)[1])
    if len(first_uses) > n_rows:
        order = order[: first_uses[n_rows] // 2]
    return Pairs(*(part[np.sort(order)] for part in pairs))


def find_outliers(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """A mask of the rows so far out that a fit would spend its bits on them, as with -9999 for a missing value.

    The rows are finite and in random order. Copies of the central row do not make the others outliers.
    """
    if len(rows) < FEWEST_ROWS:
        return np.zeros(len(rows), bool)
    centre = np.quantile(metric.points(rows[: min(CENTRE_ROWS, 2**22 // rows.shape[1])]), 0.5, axis=0, method="lower")
    with np.errstate(over="ignore"):
        blocks = spans(len(rows), max(1, 2**17 // rows.shape[1]))
        distances = np.concatenate([_lengths(metric.points(rows[block]) - centre) for block in blocks])
        if len(apart := distances[distances > 0]) < FEWEST_ROWS:
            return np.zeros(len(rows), bool)
        return distances > min(times * np.quantile(apart, share, method="higher") for share, times in LIMITS.items())


def pull_in(scaled: np.ndarray, is_outlier: np.ndarray) -> None:
    """Shorten these centred rows to a typical length. They keep their places, and so their labels and pairs."""
    for block in spans(len(far := np.flatnonzero(is_outlier)), 1024):
        rows = scaled[far[block]].astype(np.float64)
        scaled[far[block]] = rows / np.maximum(_lengths(rows) / np.sqrt(scaled.shape[1]), 1)[:, None]


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    extreme = ~((lengths > 1e-140) & (lengths < 1e140))  # their squares overflow or vanish
    lengths[extreme] = np.hypot.reduce(np.abs(rows[extreme]), axis=1)
    return lengths
