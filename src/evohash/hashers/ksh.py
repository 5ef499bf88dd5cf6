from typing import ClassVar

import numpy as np
import scipy.optimize

from evohash.hashers.anchored import KernelHasher
from evohash.hashers.parameters import number, row_count, whole
from evohash.learning.anchors import MAX_ANCHORS
from evohash.learning.axes import covariance
from evohash.learning.graphs import top_direction
from evohash.learning.projection import by_blocks
from evohash.learning.similarity import PairSimilarity, Similarity, given_similarity, neighbor_pairs
from evohash.learning.training import TrainingSet

MAX_ROWS = 100_000


class KSH(KernelHasher):
    """Supervised hashing with kernels (Liu, Wang, Ji, Jiang & Chang, CVPR 2012).

    The codes' inner products should be n_bits times the label matrix. Each bit fits what is left of that from a
    row's kernel values to `n_anchors` (m) random anchors: by an eigenvector, refined on a smooth loss for at most
    `n_steps` steps. The steps are L-BFGS's where the paper has Nesterov's. It learns from at most `n_rows` rows.
    Without labels, the target is 1 for a row's nearest 2% and 0 elsewhere. Of pairs, only those listed count.
    The kernel's deviation is `bandwidth` times the root mean square distance to an anchor.

    The paper has no `ridge` (a share of the kernel values' mean variance). Without it, a fit with about as many
    labels as anchors only learns them by heart.
    """

    _uses_labels = True
    _most_rows = MAX_ROWS
    _published: ClassVar = {"n_anchors": 300, "bandwidth": 1.0, "ridge": 1e-6, "n_rows": 2000, "n_steps": 500}

    n_anchors: int = whole(500, 2, MAX_ANCHORS)
    bandwidth: float = number(0.6, 0.01, 100)
    ridge: float = number(0.1, 1e-6, 1e6)
    n_rows: int | str = row_count(5000, 2, MAX_ROWS)
    n_steps: int = whole(30, 0)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_kernel(train.rows)
        features = by_blocks(self._kernel, train.rows, self.n_jobs)
        self.kernel_means_ = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        similarity = given_similarity(train, rng) or PairSimilarity.of(neighbor_pairs(train.rows, self.n_jobs))
        features = features[similarity.members] - self.kernel_means_
        # Whitening turns the paper's generalised eigenproblem into a plain one, and speeds the descent.
        variances, axes = np.linalg.eigh(covariance(features, self.n_jobs))
        whitening = (axes / np.sqrt(np.abs(variances) + self.ridge * variances.mean() + 1e-20)).astype(np.float32)
        features = features @ whitening

        residual: Residual | ListedResidual
        if train.pairs is not None and isinstance(similarity, PairSimilarity):
            residual = ListedResidual(similarity, features, self.n_bits)
        else:
            residual = Residual(similarity, features, self.n_bits)
        weights = []
        for column in train.checkpoint.each_bit(self.n_bits, lambda: best_bit(residual, self.n_steps)):
            weights.append(column)
            residual.subtract(_signs(features @ column))
        self.weights_ = whitening @ np.array(weights).T


class Residual:
    """R = n_bits S - the sum of y y' over the finished bits y, kept as those factors."""

    def __init__(self, similarity: Similarity, features: np.ndarray, n_bits: int) -> None:
        self.features, self._similarity, self._n_bits = features, similarity, n_bits
        self._bits = np.empty((0, len(features)), np.float32)
        self.scatter = n_bits * similarity.scatter(features).astype(np.float64)  # features' R features

    def times(self, values: np.ndarray) -> np.ndarray:
        return self._n_bits * self._similarity.times(values) - self._bits @ values @ self._bits

    def subtract(self, bit: np.ndarray) -> None:
        self._bits = np.vstack([self._bits, bit])
        self.scatter -= np.outer(bit @ self.features, bit @ self.features)


class ListedResidual:
    """R on the listed pairs alone, since nothing is known of the others."""

    def __init__(self, similarity: PairSimilarity, features: np.ndarray, n_bits: int) -> None:
        self.features, self._left = features, similarity.with_entries(n_bits * similarity.matrix.data)

    @property
    def scatter(self) -> np.ndarray:
        return self._left.scatter(self.features).astype(np.float64)

    def times(self, values: np.ndarray) -> np.ndarray:
        return self._left.times(values)

    def subtract(self, bit: np.ndarray) -> None:
        self._left = self._left.with_entries(self._left.matrix.data - self._left.products(bit))


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, np.float32(1), np.float32(-1))


def smooth_loss(weights: np.ndarray, residual: Residual | ListedResidual) -> tuple[float, np.ndarray]:
    """-h' R h / rows for h = tanh(features @ weights / 2), and its gradient."""
    features = residual.features
    soft = np.tanh(features @ weights.astype(features.dtype) / 2)
    pull = residual.times(soft) / len(soft)
    return -float(soft @ pull), -((pull * (1 - soft**2)) @ features).astype(np.float64)


def best_bit(residual: Residual | ListedResidual, n_steps: int) -> np.ndarray:
    """The spectral solution or its refinement, whichever has signs y with the larger y' R y."""
    start = top_direction(residual.scatter)[1].astype(np.float32)
    candidates = [start / max(np.sqrt(np.square(residual.features @ start).mean()), 1e-6)]
    if n_steps:
        found = scipy.optimize.minimize(
            smooth_loss, candidates[0].astype(np.float64), (residual,), "L-BFGS-B", True, options={"maxiter": n_steps}
        )
        candidates.append(found.x.astype(np.float32))
    bits = [_signs(residual.features @ weights) for weights in candidates]
    return candidates[np.argmax([bit @ residual.times(bit) for bit in bits])]
