import numpy as np

from evohash.hashers.anchored import KernelHasher
from evohash.hashers.parameters import number, whole
from evohash.learning.anchors import MAX_ANCHORS, gaussian_kernel
from evohash.learning.training import TrainingSet


class KLSH(KernelHasher):
    """Kernelised locality-sensitive hashing (Kulis & Grauman, ICCV 2009).

    Random hyperplanes in the space of a Gaussian kernel. Each is the whitened sum of `subset_size` (t) of the
    `n_anchors` (p) random anchors, and at most a quarter of them. The kernel's deviation is `bandwidth` times
    the root mean square distance to an anchor.
    """

    _usual_rows = 20_000

    n_anchors: int = whole(500, 2, MAX_ANCHORS)
    subset_size: int = whole(30, 1)
    bandwidth: float = number(0.4, 0.01, 100)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_kernel(train.rows)
        gram = gaussian_kernel(self.anchors_, self.anchors_, self.width_).astype(np.float64)
        means = gram.mean(axis=0)
        values, vectors = np.linalg.eigh(gram - means - means[:, None] + means.mean())
        kept = values > min(1e-6 * len(gram) ** 0.5, values[-1] / 2)  # the rest is float32's rounding
        inverse_root = vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
        subset = np.arange(len(gram)) < max(1, min(self.subset_size, len(gram) // 4))
        subsets = rng.permuted(np.tile(subset, (self.n_bits, 1)), axis=1)
        self.kernel_means_ = means.astype(np.float32)
        self.weights_ = (inverse_root @ subsets.T).astype(np.float32)
