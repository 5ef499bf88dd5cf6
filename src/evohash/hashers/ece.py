from collections.abc import Callable

import numpy as np

from evohash.gp.evaluator import to_blocks
from evohash.gp.fitness import BAND_ROWS, AllPairs, Fitness
from evohash.hashers.boosted import BoostedHasher
from evohash.hashers.parameters import number, unchecked, whole
from evohash.learning.boosting import PairList, WeightedPairs
from evohash.learning.pairs import with_negatives
from evohash.learning.supervision import UNLABELLED
from evohash.learning.training import TrainingSet
from evohash.runtime.threads import spans

MAX_ROWS = 16_384  # their weights take 1 GB


class EveryPair:
    def __init__(self, rows: np.ndarray, labels: np.ndarray, balanced: bool) -> None:
        self.blocks = to_blocks(rows)
        sizes = np.bincount(labels)
        n_pairs, n_near = len(rows) * (len(rows) - 1) / 2, (sizes * (sizes - 1)).sum() / 2
        near, far = (0.5 / max(n_near, 1), 0.5 / max(n_pairs - n_near, 1)) if balanced else (1 / n_pairs, 1 / n_pairs)
        self.weights = np.zeros((len(rows), len(rows)), np.float32)
        for band in spans(len(rows), BAND_ROWS):
            signed = np.where(labels[band, None] == labels[: band.stop], near, -far)
            self.weights[band, : band.stop] = np.tril(signed, band.start - 1)

    def fitness(self) -> Fitness:
        return AllPairs(self.weights)

    def reweigh(self, bits: np.ndarray, step: float) -> None:
        bands = [(band, self.weights[band, : band.stop]) for band in spans(len(self.weights), BAND_ROWS)]
        factors, total = np.exp([step, -step], dtype=np.float32), 0.0
        for band, weights in bands:
            weights *= factors[((bits[band, None] == bits[: band.stop]) == (weights > 0)).view(np.uint8)]
            total += np.abs(weights).sum(dtype=np.float64)
        for _, weights in bands:
            weights /= np.float32(total)


class ECE(BoostedHasher):
    """Evolutionary Compact Embedding (Liu & Shao, IEEE TNNLS 2016).

    Each bit is an expression, evolved on all pairs of `n_rows` rows under weights that boosting has shifted
    to the mistakes of the earlier bits. Rows of one k-means cluster, or of one class, are neighbours.
    `ECE.as_published()` has the paper's settings. docs/reference/parameters.md sets them beside the defaults.

    Parameters
    ----------
    n_clusters : k-means clusters, or "cv" for the count in `cluster_grid` that scores best over `n_folds` folds.
    learning_rate : the share of boosting's step that is taken after each bit.
    balanced : whether the pairs of neighbours start with half of all weight.
    population_size, n_generations : the trees and the generations of each bit's evolution. Time grows with both.
    crossover_rate, mutation_rate, tuning_rate, elitism_rate : how often a child gets another tree's subtree, a random
        subtree, a small change of constants or terms, or no change. They are scaled to sum to 1.
    selection, tournament_size : a parent is the best of so many trees. "lexictour" gives a tie to the smaller tree.
    survival : "totalelitism" keeps the best of parents and children, "distinct" the same with one tree for each
        error, and "keepbest" only one parent beside the children.
    stop_error : the weighted error at which a bit's evolution ends early.
    max_start_depth, max_nodes : the depth of the first trees, and the size of any.
    """

    n_rows: int = whole(4000, 4, MAX_ROWS)
    n_clusters: int | str = unchecked(400)
    learning_rate: float = number(0.4, 0, 10)

    def _sample_size(self) -> int:
        return 50_000

    def _pair_source(self, train: TrainingSet, labels: np.ndarray | None) -> Callable[..., WeightedPairs]:
        def draw(rng: np.random.Generator) -> WeightedPairs:
            if labels is None:
                assert train.pairs is not None
                return PairList(to_blocks(train.rows), with_negatives(train.pairs, len(train.rows), rng), self.balanced)
            chosen = rng.permutation(np.flatnonzero(labels != UNLABELLED))[: self.n_rows]
            return EveryPair(train.rows[chosen], labels[chosen], self.balanced)

        return draw
