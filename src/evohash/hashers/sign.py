import numpy as np

from evohash.hashers.base import Hasher
from evohash.learning.training import TrainingSet


class SignBits(Hasher):
    """The signs of the dimensions, which is what pgvector's `binary_quantize` gives. The bits are not learned.

    Bit j is 1 where dimension j is above 0. Set `n_bits` to the number of dimensions to keep them all; fewer bits
    are the first dimensions. It suits embeddings that spread evenly around 0, and not counts or pixels.
    """

    _usual_rows = 20_000

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        if self.n_bits > self.n_features_in_:
            raise ValueError(
                f"sign gives at most one bit per dimension: {self.n_features_in_} for these rows of "
                f"{self.n_features_in_} feature(s), but n_bits is {self.n_bits}. Ask for fewer bits, "
                "or use rank-hash or lsh, which have no such limit."
            )
        # Rounded as scaling rounds, so that an input of 0 lies exactly on its threshold.
        self.thresholds_ = (-self.mean_[: self.n_bits] * (1 / self.scale_)).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self.n_bits] - self.thresholds_
