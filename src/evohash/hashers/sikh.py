import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import number
from evohash.learning.anchors import SMALLEST_WIDTH, squared_distances
from evohash.learning.projection import project
from evohash.learning.training import TrainingSet

N_PROBES = 200


class SIKH(Hasher):
    """Shift-invariant kernel hashing (Raginsky & Lazebnik, NIPS 2009).

    A bit is a random Fourier feature of a Gaussian kernel, cut at a random threshold. The kernel's deviation is
    `bandwidth` times the mean distance within which a row has 2% of the others.
    """

    _usual_rows = 20_000

    bandwidth: float = number(1.0, 0.001, 1000)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        distances = np.sqrt(squared_distances(train.rows[:N_PROBES], train.rows))
        distances[distances**2 <= SMALLEST_WIDTH * train.rows.shape[1]] = np.nan  # a row itself, and its copies
        self.deviation_ = self.bandwidth * float(np.nanquantile(distances, 0.02, axis=1).mean())
        self.frequencies_ = (rng.normal(size=(train.rows.shape[1], self.n_bits)) / self.deviation_).astype(np.float32)
        self.phases_ = rng.uniform(0, 2 * np.pi, self.n_bits).astype(np.float32)
        self.thresholds_ = rng.uniform(-1, 1, self.n_bits).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return np.cos(project(rows, self.frequencies_, self.phases_)) - self.thresholds_
