from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, eye_array

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import number, row_count, whole
from evohash.learning.anchors import MAX_ANCHORS, central_anchors, squared_distances
from evohash.learning.axes import itq_rotation
from evohash.learning.graphs import check_graph_bits, leading_eigenvectors, nearest_others, weight_matrix
from evohash.learning.training import TrainingSet
from evohash.metrics.neighbors import exact_neighbors
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_map

MAX_ROWS = 12_000  # a dense matrix over them takes 1.2 GB

N_ADMM_ROUNDS = 60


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


def sparse_weights(
    points: np.ndarray, rows: np.ndarray, neighbors: np.ndarray, sparsity: float, ridge: float, n_jobs: int | None
) -> np.ndarray:
    """For each point x, the w on rows[neighbors] that minimises |x - sum w_j x_j|^2 / 2 + lambda sum s_j |w_j|.

    s_j is neighbour j's share of the summed distances, and lambda is `sparsity` times their mean square.
    `ridge` adds |w|^2 / 2 times that share of the summed squares.
    No library solves many small problems of this kind at once, so this is ADMM on a stack of them.
    """
    count, penalty = neighbors.shape[1], 0.3 * max(sparsity, 1)

    def solve(span: slice) -> np.ndarray:
        offsets = rows[neighbors[span]] - points[span, None]
        grams = (offsets @ offsets.mT).astype(np.float64)
        squared = np.einsum("ijj->ij", grams) + 1e-30
        grams /= squared.mean(axis=1)[:, None, None]
        limits = sparsity / penalty * np.sqrt(squared) / np.sqrt(squared).sum(axis=1, keepdims=True)
        inverses = np.linalg.inv(grams + (penalty + ridge * count) * np.eye(count))
        summing = inverses.sum(axis=2) / inverses.sum(axis=(1, 2))[:, None]
        sparse, dual = np.zeros_like(limits), np.zeros_like(limits)
        for _ in range(N_ADMM_ROUNDS):
            weights = penalty * (inverses @ (sparse - dual)[..., None])[..., 0]
            weights += summing * (1 - weights.sum(axis=1, keepdims=True))
            dual, sparse = np.clip(weights + dual, -limits, limits), weights + dual
            sparse -= dual
        return weights

    block_rows = max(1, 2**20 // (count * max(count, rows.shape[1])))
    return np.concatenate(thread_map(solve, spans(len(points), block_rows), n_jobs))


def anchor_weights(rows: np.ndarray, anchors: np.ndarray, count: int, ridge: float) -> csr_array:
    """Ridge weights on each row's `count` nearest anchors. A row's do not depend on its batch."""
    distances = squared_distances(rows, anchors)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    squared = np.take_along_axis(distances, nearest, 1).astype(np.float64)
    used, places = np.unique(nearest, return_inverse=True)
    between = squared_distances(anchors[used], anchors[used])[places[:, :, None], places[:, None]]
    grams = (squared[:, :, None] + squared[:, None] - between) / 2
    grams += (ridge * squared.sum(axis=1) + 1e-5 * count * anchors.shape[1])[:, None, None] * np.eye(count)
    weights = np.linalg.solve(grams, np.ones((count, 1)))[..., 0]
    return weight_matrix((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), nearest, len(anchors))
