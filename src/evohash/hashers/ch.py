from typing import ClassVar

import numpy as np

from evohash.hashers.anchored import SparseCodeHasher
from evohash.hashers.parameters import number, whole
from evohash.learning.anchors import MAX_ANCHORS
from evohash.learning.projection import medians
from evohash.learning.training import TrainingSet


class CH(SparseCodeHasher):
    """Compressed hashing (Lin, Jin, Cai, Yan & Li, CVPR 2013).

    A row becomes Gaussian weights on its `n_nearest_anchors` (s) among `n_anchors` (m) k-means centres. The bits
    are random projections of those weights, cut at their medians. `bandwidth` multiplies a kernel width that is
    taken from the gap between a row's first and last anchor, or with `width_from="distance"` from the mean
    distance to an anchor, as the authors take it.
    """

    _published: ClassVar = {"width_from": "distance", "bandwidth": 1.0}

    n_anchors: int = whole(200, 2, MAX_ANCHORS)
    n_nearest_anchors: int = whole(50, 1)
    bandwidth: float = number(1.2, 0.01, 100)

    def _authors_width(self, distances: np.ndarray) -> float:
        return 2 * float(distances.mean()) ** 2

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_anchors(train.rows, self.n_anchors, rng)
        self.weights_ = rng.standard_normal((len(self.anchors_), self.n_bits), np.float32)
        self.thresholds_ = medians(self._projections, train.rows, self.n_jobs)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._projections(rows) - self.thresholds_
