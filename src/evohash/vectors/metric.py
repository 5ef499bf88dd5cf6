"""`Metric`: the one place that knows a distance between vectors. Smaller is always nearer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.runtime.jit import bare_kernel, callee, rare_callee
from evohash.runtime.parameters import check_choice
from evohash.simd.distances import inner_products, squared_gap
from evohash.vectors.metric_names import MetricName

EUCLIDEAN, COSINE, DOT = range(len(MetricName))

_KERNEL_TYPES = tuple(map(np.dtype, (np.uint8, np.int8, np.float32, np.float64)))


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

    def gap_of(self, distance: Any) -> Any:
        return (2 * distance) ** 0.5 if self._gaps_are_chords() else distance

    def distance_of(self, gap: float) -> float:
        return gap**2 / 2 if self._gaps_are_chords() else gap

    def _gaps_are_chords(self) -> bool:
        if self.opcode not in (EUCLIDEAN, COSINE):
            raise ValueError(f"Gaps do not rank as the {self.name} metric does.")
        return self.opcode == COSINE

    def distances(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float64 (n, m): from each of n queries to its own m of the n * m `rows`."""
        if queries.shape[1:] != rows.shape[1:]:
            raise ValueError(f"Queries of the shape {queries.shape} do not match rows of the shape {rows.shape}.")
        distances = np.empty((len(queries), len(rows) // max(len(queries), 1)))
        _measure(self.opcode, np.array(queries, np.float64, order="C"), kernel_rows(rows), distances)
        return distances


METRICS = {name.value: Metric(name.value, opcode) for opcode, name in enumerate(MetricName)}


def copy_marks(rows: np.ndarray) -> np.ndarray:
    """A number for each row that is equal for copies, and rarely otherwise."""
    marks = np.empty(len(rows))
    _mark(np.random.default_rng(0).normal(size=rows.shape[1]), kernel_rows(rows), marks)
    return marks


@bare_kernel
def _mark(direction: np.ndarray, rows: np.ndarray, marks: np.ndarray) -> None:
    for row in range(len(rows)):
        marks[row] = 0.0 - inner_products(direction, rows[row])[0]


def is_kernel_array(rows: object) -> bool:
    """Whether kernels read these rows where they lie."""
    return (
        isinstance(rows, np.ndarray) and rows.dtype in _KERNEL_TYPES and rows.flags.c_contiguous and rows.flags.aligned
    )


def kernel_rows(rows: np.ndarray) -> np.ndarray:
    """The same values, read-only, contiguous and of one of a few types, so that a kernel has few compilations."""
    if not is_kernel_array(rows):
        kind = next((kind for kind in _KERNEL_TYPES if np.can_cast(rows.dtype, kind)), np.dtype(np.float64))
        rows = np.array(rows, kind, order="C")
    rows = rows.view(np.ndarray)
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


@callee
def distance(opcode: int, query: np.ndarray, row: np.ndarray) -> float:
    """From a float64 query to a row of any number type, both contiguous. Summed in float64, in one fixed order."""
    if opcode == EUCLIDEAN:
        return np.sqrt(squared_gap(query, row))
    if opcode == DOT:
        return 0.0 - inner_products(query, row)[0]
    if opcode != COSINE:
        return np.nan
    product, own, theirs = inner_products(query, row)
    result = 1 - product / np.sqrt(own * theirs)
    is_sound = result > 1e-8 and min(own, theirs) > 1e-140 and max(own, theirs) < 1e140
    return result if is_sound else _cosine_by_differences(query, row)


@rare_callee
def _cosine_by_differences(query: np.ndarray, row: np.ndarray) -> float:
    """Right also where 1 - cosine is lost in rounding, and where squares overflow or vanish."""
    own_unit = their_unit = own = theirs = gap = 0.0
    for column in range(len(query)):
        own_unit, their_unit = max(own_unit, abs(query[column])), max(their_unit, abs(np.float64(row[column])))
    if own_unit == 0 or their_unit == 0:
        return 1.0
    for column in range(len(query)):
        first, second = query[column] / own_unit, row[column] / their_unit
        own, theirs = own + first * first, theirs + second * second
    own, theirs = own_unit * np.sqrt(own), their_unit * np.sqrt(theirs)
    for column in range(len(query)):
        difference = query[column] / own - row[column] / theirs
        gap += difference * difference
    return gap / 2


@bare_kernel
def _measure(opcode: int, queries: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
    for query in range(len(queries)):
        for place in range(distances.shape[1]):
            distances[query, place] = distance(opcode, queries[query], rows[query * distances.shape[1] + place])
