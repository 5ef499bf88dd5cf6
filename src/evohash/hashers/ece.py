from collections.abc import Callable

import numpy as np

from evohash.gp.evaluator import to_blocks
from evohash.gp.fitness import BAND_ROWS, AllPairs, Fitness
from evohash.hashers.boosted import BoostedHasher, PairList, WeightedPairs, vote_losses
from evohash.hashers.parameters import number, row_count, unchecked
from evohash.learning.supervision import is_labelled, share_a_label, with_negatives
from evohash.learning.training import MAX_SAMPLE_VALUES, TrainingSet
from evohash.runtime.threads import spans

MAX_ROWS = 16_384  # their weights take 1 GB
CLUSTERED_ROWS = 50_000


class EveryPair:
    def __init__(self, rows: np.ndarray, labels: np.ndarray, balanced: bool) -> None:
        self.blocks = to_blocks(rows)
        bands = spans(len(rows), BAND_ROWS)
        n_alike = sum(np.count_nonzero(share_a_label(labels[band], labels)) for band in bands)
        n_pairs, n_near = len(rows) * (len(rows) - 1) / 2, (n_alike - len(rows)) / 2
        near, far = (0.5 / max(n_near, 1), 0.5 / max(n_pairs - n_near, 1)) if balanced else (1 / n_pairs, 1 / n_pairs)
        self.weights = np.zeros((len(rows), len(rows)), np.float32)
        for band in bands:
            signed = np.where(share_a_label(labels[band], labels[: band.stop]), near, -far)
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

    def ensemble_losses(self, bits: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        losses = np.zeros(len(bits))
        for band in spans(len(self.weights), BAND_ROWS):
            agreements = (bit[band, None] == bit[: band.stop] for bit in bits)
            losses += vote_losses(agreements, coefficients, self.weights[band, : band.stop])
        return losses


class ECE(BoostedHasher):
    """Evolutionary Compact Embedding (Liu & Shao, IEEE TNNLS 2016).

    Each bit is an expression, evolved on all pairs of `n_rows` rows under weights that boosting has shifted
    to the mistakes of the earlier bits. Rows of one k-means cluster, or of one class, are neighbours.
    `ECE.as_published()` has the paper's settings. docs/reference/hashers.md sets them beside the defaults.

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

    _most_rows = MAX_ROWS

    n_rows: int | str = row_count(4000, 4, MAX_ROWS)
    n_clusters: int | str = unchecked(400)
    learning_rate: float = number(0.4, 0, 10)

    def _rows_to_draw(self, n_features: int) -> int:
        return max(super()._rows_to_draw(n_features), min(CLUSTERED_ROWS, MAX_SAMPLE_VALUES // n_features))

    def _pair_source(self, train: TrainingSet, labels: np.ndarray | None) -> Callable[..., WeightedPairs]:
        def draw(rng: np.random.Generator) -> WeightedPairs:
            if labels is None:
                assert train.pairs is not None
                return PairList(to_blocks(train.rows), with_negatives(train.pairs, len(train.rows), rng), self.balanced)
            chosen = rng.permutation(np.flatnonzero(is_labelled(labels)))[: self._row_cap()]
            return EveryPair(train.rows[chosen], labels[chosen], self.balanced)

        return draw
