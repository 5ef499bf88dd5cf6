"""Base classes of the hashers that see a row through its distances to anchors."""

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice
from evohash.learning import anchors
from evohash.learning.projection import project


class KernelHasher(Hasher):
    """Bits are linear in a row's centred Gaussian kernel values to random anchors."""

    n_anchors: int
    bandwidth: float
    kernel_means_: np.ndarray
    weights_: np.ndarray

    def _choose_kernel(self, rows: np.ndarray) -> None:
        self.anchors_ = anchors.random_anchors(rows, self.n_anchors)
        self.width_ = anchors.gaussian_width(rows, self.anchors_, self.bandwidth)

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        return anchors.gaussian_kernel(rows, self.anchors_, self.width_)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        features = self._kernel(rows)
        features -= self.kernel_means_
        return project(features, self.weights_)


class SparseCodeHasher(Hasher):
    """Bits come from projections of a row's weights on its nearest k-means anchors."""

    _usual_rows = 30_000

    width_from: str = choice("gap", ("gap", "distance"))
    n_nearest_anchors: int
    bandwidth: float
    weights_: np.ndarray

    def _choose_anchors(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> None:
        self.anchors_ = anchors.central_anchors(rows, count, rng, self.n_jobs)
        self.n_nearest_anchors_ = int(min(self.n_nearest_anchors, max(2, len(self.anchors_) // 2), len(self.anchors_)))
        if self.width_from == "gap":
            self.width_ = anchors.sparse_code_width(rows, self.anchors_, self.n_nearest_anchors_, self.bandwidth)
        else:
            distances = np.sqrt(anchors.squared_distances(rows[: anchors.WIDTH_ROWS], self.anchors_))
            self.width_ = max(self.bandwidth**2 * self._authors_width(distances), anchors.SMALLEST_WIDTH)

    def _authors_width(self, distances: np.ndarray) -> float:
        """What the authors divide a squared distance by, from the distances of some rows to all the anchors."""
        raise NotImplementedError

    def _sparse_code(self, rows: np.ndarray) -> np.ndarray:
        return anchors.sparse_code(rows, self.anchors_, self.n_nearest_anchors_, self.width_)

    def _projections(self, rows: np.ndarray) -> np.ndarray:
        return project(self._sparse_code(rows), self.weights_)
