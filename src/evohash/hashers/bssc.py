from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, whole
from evohash.learning.graphs import MAX_GRAPH_ROWS
from evohash.learning.similarity import neighbor_pairs
from evohash.learning.supervision import Pairs, balanced_pairs, with_negatives
from evohash.learning.training import TrainingSet
from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans, thread_map


class BSSC(Hasher):
    """Boosted similarity-sensitive coding (Shakhnarovich, 2005; Torralba, Fergus & Weiss, CVPR 2008).

    A bit compares one feature with one of its `n_thresholds` quantiles. Gentle boosting on `n_pairs` pairs picks
    the bits, and its coefficients are the weights of `rank="weighted"`. Unless `repeats`, as in the paper, no bit is
    picked twice while others are left. Without labels, a row's nearest 2% of `n_paired_rows` rows are its neighbours.
    """

    _usual_rows = 20_000
    _uses_labels = True
    _has_own_weights = True
    _published: ClassVar = {"repeats": True}

    n_pairs: int = whole(100_000, 2, 10_000_000)
    n_thresholds: int = whole(32, 1, 255)
    repeats: bool = choice(False)
    n_paired_rows: int = whole(8000, 2, MAX_GRAPH_ROWS)

    def _pairs(self, train: TrainingSet, rng: np.random.Generator) -> Pairs:
        if train.labels is not None:
            return balanced_pairs(train.labels, self.n_pairs, rng)
        if train.pairs is not None:
            return with_negatives(_at_most(train.pairs, self.n_pairs, rng), len(train.rows), rng)
        sample = train.rows[: self.n_paired_rows]
        return with_negatives(_at_most(neighbor_pairs(sample, self.n_jobs), self.n_pairs // 2, rng), len(sample), rng)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        first, second, is_neighbor = self._pairs(train, rng)
        thresholds = np.array([_thresholds(column, self.n_thresholds) for column in train.rows.T])
        bins = np.array([np.searchsorted(*both) for both in zip(thresholds, train.rows.T, strict=True)], np.uint8)
        is_new = np.isfinite(thresholds)
        labels = np.where(is_neighbor, 1.0, -1.0)
        weights = 1 / np.bincount(is_neighbor)[is_neighbor.astype(int)]  # half for each kind of pair
        ends = np.stack([first, second], axis=1).astype(np.uint32)

        def split_by(span: slice) -> np.ndarray:
            return split_weights(bins[span], ends, is_neighbor, weights, self.n_thresholds)

        def best_stump() -> np.ndarray:
            """(feature, number of the threshold, fit where a pair stays together, fit where it is parted)."""
            split = np.concatenate(thread_map(split_by, spans(len(bins), 32), self.n_jobs))
            gains, same, different = regression_stumps(split, np.bincount(is_neighbor, weights, 2))
            best = np.unravel_index(np.where(is_new, gains, -np.inf).argmax(), gains.shape)
            return np.array([*best, same[best], different[best]])

        stumps = []
        weights /= weights.sum()
        for stump in train.checkpoint.each_bit(self.n_bits, best_stump):
            stumps.append(stump)
            feature, cut = stump[:2].astype(int)
            is_new[feature, cut] = self.repeats
            is_new |= np.isfinite(thresholds) & ~is_new.any()
            sides = bins[feature] > cut
            weights *= np.exp(-labels * np.where(sides[first] == sides[second], *stump[2:]))
            weights /= weights.sum()
        features, cuts, same, different = np.array(stumps).T
        self.features_ = features.astype(np.int64)
        self.thresholds_ = thresholds[self.features_, cuts.astype(int)]
        coefficients = np.maximum(same - different, 1e-6)
        self.bit_weights_ = (coefficients / coefficients.mean()).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return rows.take(self.features_, axis=1) - self.thresholds_


def _at_most(pairs: Pairs, count: int, rng: np.random.Generator) -> Pairs:
    """A sample of the pairs in which neither kind crowds out the other."""
    if len(pairs.first) <= count:
        return pairs
    kinds = [np.flatnonzero(pairs.is_neighbor == kind) for kind in np.unique(pairs.is_neighbor)]
    kept = np.sort(np.concatenate([rng.permutation(kind)[: count // len(kinds)] for kind in kinds]))
    return Pairs(*(part[kept] for part in pairs))


def _thresholds(column: np.ndarray, count: int) -> np.ndarray:
    """Different cuts near the quantiles, each halfway between two values, padded to `count` with infinity."""
    values, repeats = np.unique(column, return_counts=True)
    below = np.searchsorted(repeats.cumsum(), np.linspace(0, len(column), count + 2)[1:-1])
    below = np.unique(np.minimum(below, len(values) - 2)) if len(values) > 1 else below[:0]
    return np.pad((values[below] + values[below + 1]) / 2, (0, count - len(below)), constant_values=np.inf)


@kernel
def split_weights(
    bins: np.ndarray, ends: np.ndarray, is_neighbor: np.ndarray, weights: np.ndarray, n_thresholds: int
) -> np.ndarray:
    """[feature, threshold, is_neighbor]: the weight of the pairs that the threshold parts."""
    changes = np.zeros((len(bins), n_thresholds + 1, 2))
    for feature in range(len(bins)):
        bin_of, change = bins[feature], changes[feature]
        for pair in range(len(ends)):
            one, other, kind = bin_of[ends[pair, 0]], bin_of[ends[pair, 1]], np.uint8(is_neighbor[pair])
            change[min(one, other), kind] += weights[pair]
            change[max(one, other), kind] -= weights[pair]
        for cut in range(1, n_thresholds):
            for side in range(2):
                change[cut, side] += change[cut - 1, side]
    return changes[:, :-1]


def regression_stumps(split: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stump's fall in squared error, and the mean label of the pairs that it keeps together and that it parts.

    The fall counts as negative where a stump parts neighbours rather than strangers.
    """
    groups = np.maximum(np.stack([totals - split, split]), 0)
    sizes = groups.sum(axis=-1) + 1e-12
    same, different = means = (groups[..., 1] - groups[..., 0]) / sizes
    return np.sign(same - different) * (sizes * means**2).sum(axis=0), same, different
