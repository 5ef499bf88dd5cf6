import numpy as np

from evohash.hashers.base import LinearHasher
from evohash.learning.training import TrainingSet


class LSH(LinearHasher):
    """Locality-sensitive hashing by random hyperplanes through the mean (Charikar, STOC 2002).

    Two rows agree on a bit with probability 1 - angle / pi, the angle being taken after centring.
    """

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self.directions_ = rng.standard_normal((train.rows.shape[1], self.n_bits), np.float32)
