from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import number
from evohash.learning.axes import principal_axes
from evohash.learning.projection import project
from evohash.learning.training import TrainingSet


class SpectralHash(Hasher):
    """Spectral hashing (Weiss, Torralba & Fergus, NIPS 2008).

    The data is taken to fill the box around its principal components evenly. The bits are that box's
    lowest-frequency eigenfunctions: cosines along one axis each, so a long axis gives several bits.

    The box leaves out `tail_share` of the rows at each end of an axis. With 0 it is the paper's, which holds every
    row: then the long tails of a large sample make all axes look equally long, and one outlier can spoil every bit.
    """

    _published: ClassVar = {"tail_share": 0.0}

    tail_share: float = number(0.01, 0, 0.25)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        axes = principal_axes(train.rows, self.n_bits, self.n_jobs)[1].astype(np.float32)
        components = train.rows @ axes
        low, high = np.quantile(components, [self.tail_share, 1 - self.tail_share], axis=0)
        if not (high > low).any():  # nearly all rows are copies of one
            low, high = components.min(axis=0), components.max(axis=0)
        lengths = np.maximum(high - low, 1e-9 * (high - low).max())
        frequencies = np.pi * np.outer(np.arange(1, self.n_bits + 1), 1 / lengths)
        modes, axis_of_bit = np.divmod(np.argsort(frequencies, axis=None, kind="stable")[: self.n_bits], axes.shape[1])
        chosen = frequencies[modes, axis_of_bit]
        self.frequencies_ = (axes[:, axis_of_bit] * chosen).astype(np.float32)
        self.phases_ = (-low[axis_of_bit] * chosen).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return np.cos(project(rows, self.frequencies_, self.phases_))
