import numpy as np

from evohash.hashers.anchored import SparseCodeHasher
from evohash.hashers.base import Seed
from evohash.learning.anchors import MAX_ANCHORS
from evohash.learning.rowwise import medians
from evohash.learning.training import TrainingSet
from evohash.runtime.parameters import check_integer, check_number


class CH(SparseCodeHasher):
    """Compressed hashing (Lin, Jin, Cai, Yan & Li, CVPR 2013).

    A row becomes Gaussian weights on its `n_nearest_anchors` (s) among `n_anchors` (m) k-means centres. The bits
    are random projections of those weights, cut at their medians. `bandwidth` multiplies a kernel width that is
    taken from the gap between a row's first and last anchor, where the authors take it from the distances.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        n_anchors: int = 200,
        n_nearest_anchors: int = 50,
        bandwidth: float = 1.2,
        metric: str = "euclidean",
        random_state: Seed = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(n_bits, metric=metric, random_state=random_state, n_jobs=n_jobs)
        self.n_anchors = n_anchors
        self.n_nearest_anchors = n_nearest_anchors
        self.bandwidth = bandwidth

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_anchors", self.n_anchors, 2, MAX_ANCHORS)
        check_integer("n_nearest_anchors", self.n_nearest_anchors, 1)
        check_number("bandwidth", self.bandwidth, 0.01, 100)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_anchors(train.rows, self.n_anchors, rng)
        self.weights_ = rng.standard_normal((len(self.anchors_), self.n_bits), np.float32)
        self.thresholds_ = medians(self._projections, train.rows, self.n_jobs)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._projections(rows) - self.thresholds_
