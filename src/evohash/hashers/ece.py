from collections.abc import Callable, Sequence

import numpy as np

from evohash.gp.evaluator import to_blocks
from evohash.gp.fitness import BAND_ROWS, AllPairs, Fitness
from evohash.hashers.base import Seed
from evohash.hashers.boosted import BoostedHasher
from evohash.learning.boosting import PairList, WeightedPairs
from evohash.learning.pairs import with_negatives
from evohash.learning.supervision import UNLABELLED
from evohash.learning.training import TrainingSet
from evohash.runtime.parameters import check_integer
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
    `ECE.as_published()` has the paper's settings. The parameters are described in docs/ece.md.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        n_rows: int = 4000,
        n_clusters: int | str = 400,
        cluster_grid: Sequence[int] | None = None,
        n_folds: int = 3,
        learning_rate: float = 0.4,
        balanced: bool = True,
        population_size: int = 300,
        n_generations: int = 50,
        crossover_rate: float = 0.5,
        mutation_rate: float = 0.2,
        tuning_rate: float = 0.3,
        elitism_rate: float = 0.0,
        selection: str = "lexictour",
        survival: str = "distinct",
        stop_error: float = 0.001,
        tournament_size: int = 7,
        max_start_depth: int = 6,
        max_nodes: int = 64,
        metric: str = "euclidean",
        random_state: Seed = None,
        n_jobs: int | None = -1,
    ) -> None:
        self._store(locals())

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_rows", self.n_rows, 4, MAX_ROWS)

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
