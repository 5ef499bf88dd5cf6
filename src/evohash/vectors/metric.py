"""`Metric`: the one place that knows a distance between vectors. Smaller is always nearer."""

from dataclasses import dataclass

import numba
import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.runtime.parameters import check_choice
from evohash.vectors.metric_names import MetricName

EUCLIDEAN, COSINE, DOT = range(len(MetricName))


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

    @property
    def is_inner_product(self) -> bool:
        return self.opcode == DOT

    @property
    def for_copies(self) -> "Metric":
        """The metric that tells near copies. A large inner product says nothing about being one."""
        return METRICS[MetricName.euclidean] if self.is_inner_product else self

    def points(self, rows: np.ndarray) -> np.ndarray:
        """float64 rows, of length 1 if length is ignored. Their Euclidean distances are called *gaps*."""
        return unit_rows(rows) if self.ignores_length else np.array(rows, np.float64, order="C")

    def gap_of(self, distance: float) -> float:
        return (2 * distance) ** 0.5 if self._gaps_are_chords() else distance

    def distance_of(self, gap: float) -> float:
        return gap**2 / 2 if self._gaps_are_chords() else gap

    def _gaps_are_chords(self) -> bool:
        if self.opcode not in (EUCLIDEAN, COSINE):
            raise ValueError(f"Gaps do not rank as the {self.name} metric does.")
        return self.opcode == COSINE

    def distances(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float32 (n, m): from each of n queries to its own m of the n * m `rows`."""
        distances = np.empty((len(queries), len(rows) // max(len(queries), 1)), np.float32)
        _measure(self.opcode, np.array(queries, np.float64, order="C"), kernel_rows(rows), distances)
        return distances


METRICS = {name.value: Metric(name.value, opcode) for opcode, name in enumerate(MetricName)}


def kernel_rows(rows: np.ndarray) -> np.ndarray:
    """The same values as read-only, contiguous uint8, float32 or float64, so that a kernel has few compilations."""
    kind = rows.dtype if rows.dtype == np.uint8 else np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    rows = np.require(rows, kind, ["C", "A", "E"]).view()
    rows.flags.writeable = False
    return rows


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
