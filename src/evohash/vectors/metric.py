"""`Metric`: the one place that knows a distance between vectors. Smaller is always nearer."""

from dataclasses import dataclass

import numba
import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.runtime.parameters import check_choice

EUCLIDEAN, COSINE, DOT = range(3)

_KERNEL_TYPES = (np.uint8, np.float32, np.float64)


@dataclass(frozen=True)
class Metric:
    """Euclidean distance, 1 - cosine with a zero vector at 1 from everything, or minus the inner product.

    Kernels are given the `opcode`.
    """

    name: str
    opcode: int

    @staticmethod
    def named(name: str) -> "Metric":
        return METRICS[check_choice("metric", name, tuple(METRICS))]

    @property
    def ignores_length(self) -> bool:
        return self.opcode == COSINE

    def points(self, rows: np.ndarray) -> np.ndarray:
        """float64 rows, of length 1 if length is ignored. Their Euclidean distances are called *gaps*."""
        return unit_rows(rows) if self.ignores_length else np.array(rows, np.float64, order="C")

    def gap_of(self, distance: float) -> float:
        return (2 * distance) ** 0.5 if self.ignores_length else distance

    def distance_of(self, gap: float) -> float:
        return gap**2 / 2 if self.ignores_length else gap

    def distances(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float32 (n, m): from each of n queries to its own m of the n * m `rows`."""
        if rows.dtype not in _KERNEL_TYPES:
            rows = rows.astype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)
        distances = np.empty((len(queries), len(rows) // max(len(queries), 1)), np.float32)
        _measure(self.opcode, np.array(queries, np.float64, order="C"), rows, distances)
        return distances


METRICS = {name: Metric(name, opcode) for name, opcode in (("euclidean", EUCLIDEAN), ("cosine", COSINE), ("dot", DOT))}


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1, in float64. A row of zeros stays as it is."""
    rows = np.array(rows, np.float64, order="C")
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.square(rows).sum(axis=1))
        extreme = ~((lengths > 1e-140) & (lengths < 1e140))  # their squares overflow or vanish
        if extreme.any():
            rows[extreme] /= np.maximum(np.abs(rows[extreme]).max(axis=1, keepdims=True), 1e-300)
            lengths[extreme] = np.sqrt(np.square(rows[extreme]).sum(axis=1))
        rows /= np.where(lengths == 0, 1, lengths)[:, None]
    return rows


# These sum in any order so that they vectorise; in float64 the order is lost in rounding to float32.
@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _euclidean(point: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for column in range(len(point)):
        total += (point[column] - np.float64(other[column])) ** 2
    return np.sqrt(total)


@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _cosine(point: np.ndarray, other: np.ndarray) -> float:
    product = own = theirs = 0.0
    for column in range(len(point)):
        value = np.float64(other[column])
        product += point[column] * value
        own += point[column] * point[column]
        theirs += value * value
    return max(0.0, 1 - product / np.sqrt(own * theirs)) if own * theirs > 0 else 1.0


@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _dot(point: np.ndarray, other: np.ndarray) -> float:
    product = 0.0
    for column in range(len(point)):
        product += point[column] * np.float64(other[column])
    return product


@callee
def distance(opcode: int, query: np.ndarray, row: np.ndarray) -> float:
    if opcode == DOT:
        return 0.0 - _dot(query, row)
    return _cosine(query, row) if opcode == COSINE else _euclidean(query, row)


@kernel
def _measure(opcode: int, queries: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
    for query in range(len(queries)):
        for place in range(distances.shape[1]):
            distances[query, place] = distance(opcode, queries[query], rows[query * distances.shape[1] + place])
