"""Weights that sum to 1 and rebuild a point from a few points near it."""

import numpy as np
from scipy.sparse import csr_array

from evohash.learning.anchors import squared_distances
from evohash.learning.graphs import weight_matrix
from evohash.runtime.threads import spans, thread_map

N_ADMM_ROUNDS = 60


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
