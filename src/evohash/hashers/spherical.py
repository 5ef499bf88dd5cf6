import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import whole
from evohash.learning.anchors import squared_distances
from evohash.learning.axes import covariance
from evohash.learning.projection import by_blocks, medians
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task
from evohash.search.queries import Queries

ROWS_PER_CENTER = 10
MEAN_TOLERANCE = 0.10
DEVIATION_TOLERANCE = 0.15
FURTHEST_CENTER = 100  # in typical row lengths. A sphere is flat by then, and float32 would soon blur it.


class SphericalHash(Hasher):
    """Spherical hashing (Heo, Lee, He, Chang & Yoon, CVPR 2012).

    A bit is 1 inside a sphere that holds half of the rows. The centres push each other apart until any two spheres
    share about a quarter, for at most `n_rounds` rounds. Searching with `rank="weighted"` uses the paper's
    spherical Hamming distance: the differing bits over the shared 1 bits.
    """

    _usual_rows = 20_000

    n_rounds: int = whole(50, 0)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        rows = train.rows
        self.centers_ = rows[rng.integers(len(rows), size=(self.n_bits, ROWS_PER_CENTER))].mean(axis=1)
        with task("Placing spheres", self.n_rounds) as advance:
            for _ in range(self.n_rounds * (self.n_bits > 1)):
                distances = by_blocks(self._squared_distances, rows, self.n_jobs)
                excess = 4 * covariance(distances <= np.median(distances, axis=0), self.n_jobs) - 1
                of_pairs = excess[np.triu_indices(self.n_bits, 1)]
                if np.abs(of_pairs).mean() <= MEAN_TOLERANCE and of_pairs.std() <= DEVIATION_TOLERANCE:
                    break
                if np.linalg.norm(self.centers_, axis=1).max() > FURTHEST_CENTER * rows.shape[1] ** 0.5:
                    break
                forces = excess.sum(axis=1, keepdims=True) * self.centers_ - excess @ self.centers_
                self.centers_ += forces / (2 * self.n_bits)
                advance(1)
        self.squared_radii_ = medians(self._squared_distances, rows, self.n_jobs)

    def _squared_distances(self, rows: np.ndarray) -> np.ndarray:
        return squared_distances(rows, self.centers_)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self.squared_radii_ - self._squared_distances(rows)

    def _weighted_queries(self, codes: np.ndarray) -> Queries:
        return Queries(codes, spherical=True)
