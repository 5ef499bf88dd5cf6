from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, eye_array

from evohash.hashers.base import Hasher
from evohash.hashers.llh_reconstruction import anchor_weights, sparse_weights
from evohash.hashers.parameters import number, row_count, whole
from evohash.learning.anchors import MAX_ANCHORS, central_anchors
from evohash.learning.axes import itq_rotation
from evohash.learning.graphs import check_graph_bits, leading_eigenvectors, nearest_others, weight_matrix
from evohash.learning.training import TrainingSet
from evohash.metrics.neighbors import exact_neighbors
from evohash.runtime.progress import task

MAX_ROWS = 12_000  # a dense matrix over them takes 1.2 GB


class LLH(Hasher):
    """Locally linear hashing (Irie, Li, Wu & Chang, CVPR 2014).

    Each of `n_rows` rows is rebuilt from its `n_neighbors` nearest, with `sparsity` (lambda) penalising the far ones.
    For `n_rounds` rounds an embedding is fitted that keeps those weights and, by `quantization_weight` (eta), lies
    near its signs. It is carried over to `n_anchors` k-means centres. A row to encode is rebuilt from its
    `n_nearest_anchors`.

    Two things differ from the paper. Rebuilding has a `ridge`, as in locally linear embedding, without which the
    weights fit noise. And for speed, encoding has only the ridge and no sparsity penalty.
    """

    _most_rows = MAX_ROWS
    _published: ClassVar = {"ridge": 0.0}

    n_neighbors: int = whole(50, 1, 200)
    sparsity: float = number(1.0, 0, 1e6)
    ridge: float = number(0.03, 0, 1e6)
    quantization_weight: float = number(1.0, 1e-6, 1e6)
    n_rounds: int = whole(10, 0)
    n_anchors: int = whole(500, 2, MAX_ANCHORS)
    n_nearest_anchors: int = whole(16, 1, 64)
    n_rows: int | str = row_count(5000, 2, MAX_ROWS)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        rows = train.rows
        check_graph_bits("llh", self.n_bits, len(rows))

        def rebuilding(points: np.ndarray, neighbors: np.ndarray) -> csr_array:
            weights = sparse_weights(points, rows, neighbors, self.sparsity, self.ridge, self.n_jobs)
            return weight_matrix(weights, neighbors, len(rows))

        neighbors = nearest_others(rows, self.n_neighbors, self.n_jobs)[1]
        errors = eye_array(len(rows), format="csr") - rebuilding(rows, neighbors)
        loss = errors.T @ errors
        embedding = smoothest_embedding(loss, self.n_bits)
        embedding = embedding @ itq_rotation(embedding, rng, n_jobs=self.n_jobs)
        rounds = alternations(embedding, loss, self.quantization_weight)
        with task("Fitting the embedding", self.n_rounds) as advance:
            for _ in range(self.n_rounds):
                embedding = next(rounds)
                advance(1)

        self.anchors_ = central_anchors(rows, self.n_anchors, rng, self.n_jobs)
        self.n_nearest_anchors_ = int(min(self.n_nearest_anchors, len(self.anchors_)))
        self.ridge_ = max(float(self.ridge), 1e-4)  # below this, rounding could make a system singular
        neighbors = exact_neighbors(rows, self.anchors_, self.n_neighbors, n_jobs=self.n_jobs)[1]
        self.anchor_values_ = (rebuilding(self.anchors_, neighbors) @ embedding).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return anchor_weights(rows, self.anchors_, self.n_nearest_anchors_, self.ridge_) @ self.anchor_values_


def _solver(matrix: np.ndarray, shift: float) -> Callable[[np.ndarray], np.ndarray]:
    """Applies the inverse of matrix + shift I. The matrix is overwritten."""
    matrix.flat[:: len(matrix) + 1] += shift
    factor = cho_factor(matrix, overwrite_a=True, check_finite=False)
    return lambda block: cho_solve(factor, block, check_finite=False)


def smoothest_embedding(loss: csr_array, count: int) -> np.ndarray:
    """The lowest non-constant eigenvectors of M, with variance 1.

    Their eigenvalues crowd near 0, so they are found from the inverse. Its factor is dense for such a graph anyway.
    """
    size, dense = loss.shape[0], loss.toarray(order="F")
    dense += 2 * abs(loss).sum(axis=0).max() / size  # makes the constant the highest eigenvector
    return leading_eigenvectors(_solver(dense, 1e-8), size, count, 1e-4)[1] * np.sqrt(size)


def alternations(embedding: np.ndarray, loss: csr_array, weight: float) -> Iterator[np.ndarray]:
    """Z after each round on tr(Z' M Z) + weight |B - Z|^2. Z takes up the rotation, which the first term ignores."""
    solve = _solver(loss.toarray(order="F"), weight)
    while True:
        signs = np.where(embedding > 0, 1.0, -1.0)
        embedding = solve(weight * signs)
        left, _, right = np.linalg.svd(embedding.T @ signs)
        embedding = embedding @ (left @ right)
        yield embedding
