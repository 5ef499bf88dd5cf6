"""Nearest-neighbour graphs, and the leading eigenvectors of large symmetric matrices."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh

from evohash.learning.axes import top_eigenvectors
from evohash.metrics.neighbors import exact_neighbors

LARGEST_DENSE = 200
MAX_GRAPH_ROWS = 100_000


def check_graph_bits(method: str, n_bits: int, n_rows: int) -> None:
    if n_bits >= n_rows:
        raise ValueError(
            f"{method} gives at most {n_rows - 1} bits from {n_rows} training rows, but n_bits is {n_bits}. "
            "Ask for fewer bits, or fit on more rows."
        )


def nearest_others(rows: np.ndarray, count: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Distances to each row's nearest other rows, and their numbers: `count` of them, or all that there are."""
    distances, numbers = exact_neighbors(rows, rows, count + 1, n_jobs=n_jobs)
    is_other = numbers != np.arange(len(rows))[:, None]
    is_other[is_other.all(axis=1), -1] = False  # copies of the row have crowded it out
    return distances[is_other].reshape(len(rows), -1), numbers[is_other].reshape(len(rows), -1)


def weight_matrix(weights: np.ndarray, columns: np.ndarray, n_columns: int) -> csr_array:
    """The sparse matrix whose row i holds weights[i] at columns[i]."""
    starts = np.arange(len(weights) + 1) * weights.shape[1]
    return csr_array((weights.ravel(), columns.ravel(), starts), (len(weights), n_columns), copy=True)


def leading_eigenvectors(
    times: Callable[[np.ndarray], np.ndarray], size: int, count: int, tolerance: float = 1e-6
) -> tuple[np.ndarray, np.ndarray]:
    """The algebraically largest eigenvalues, descending, and unit columns of the matrix that `times` applies."""
    if size <= max(LARGEST_DENSE, 5 * count):
        return top_eigenvectors(times(np.eye(size)), count)
    # Equal eigenvalues can make ARPACK restart from an unseeded vector, so a slight stretch of the axes parts them.
    stretch = np.linspace(1, 1 + 1e-10, size)[:, None]
    operator = LinearOperator(
        (size, size), lambda vector: stretch * times(stretch * vector.reshape(size, 1)), dtype=np.float64
    )
    start = np.random.default_rng(0).uniform(-1, 1, size)
    values, vectors = eigsh(operator, count, which="LA", tol=tolerance, v0=start)
    return values[::-1], vectors[:, ::-1]


def top_direction(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """The algebraically largest eigenvalue of a symmetric matrix and its unit vector, largest entry positive."""
    if len(matrix) <= LARGEST_DENSE:
        values, vectors = top_eigenvectors(matrix, 1)
        return float(values[0]), vectors[:, 0]
    # Lanczos's tolerance is relative to the eigenvalue, so one near 0 is moved away from it.
    shift = float(np.abs(matrix.diagonal()).max()) or 1.0
    values, vectors = leading_eigenvectors(lambda block: matrix @ block + shift * block, len(matrix), 1)
    return float(values[0]) - shift, vectors[:, 0] * np.sign(vectors[np.abs(vectors).argmax(), 0])


def deflated(matrix: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """(I - w w') matrix (I - w w') for a symmetric matrix and a unit vector w."""
    image = matrix @ direction
    half = np.outer(image - direction * (direction @ image) / 2, direction)
    return matrix - half - half.T
