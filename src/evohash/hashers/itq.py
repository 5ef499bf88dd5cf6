import numpy as np

from evohash.hashers.base import LinearHasher
from evohash.hashers.parameters import whole
from evohash.learning.axes import exactly_principal_axes, itq_rotation
from evohash.learning.training import TrainingSet


class ITQ(LinearHasher):
    """Iterative quantisation (Gong & Lazebnik, CVPR 2011).

    The top principal components, rotated in `n_rounds` rounds so that they lie near the corners of the cube.
    """

    _usual_rows = 32_768

    n_rounds: int = whole(50, 0)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        axes = exactly_principal_axes(train.rows, self.n_bits, "itq", self.n_jobs).astype(np.float32)
        self.directions_ = axes @ itq_rotation(train.rows @ axes, rng, self.n_rounds, self.n_jobs)
