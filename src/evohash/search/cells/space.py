"""The space that cells lie in."""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import bare_kernel, callee, rare_callee
from evohash.simd.cell_rows import ROW_TYPES, widen_row
from evohash.simd.distances import inner_products
from evohash.vectors.metric import COSINE, Metric

# Far beyond real data, and small enough that squared distances fit in float32.
_LARGEST = 1e15


def block_rows(n_dimensions: int) -> int:
    """How many points a thread works on at a time."""
    return max(64, min(2048, 2**19 // n_dimensions))


def as_bytes(vectors: np.ndarray) -> tuple[np.ndarray, int]:
    """The rows' bytes, read-only, and the number of their type in ROW_TYPES."""
    kind = vectors.dtype.newbyteorder("=") if vectors.itemsize <= 8 else np.dtype(np.float64)
    raw = np.require(vectors, kind, ["C", "A", "E"]).view(np.uint8)
    raw.flags.writeable = False
    return raw, ROW_TYPES.index(kind.str[1:])


class Space(NamedTuple):
    """A row's *point* is (row - origin) * scale in float32, after scaling to length 1 under cosine."""

    opcode: int
    origin: np.ndarray
    scale: float

    @classmethod
    def fitted(cls, metric: Metric, sample: np.ndarray) -> "Space":
        """Medians, so that outliers cost the other rows no precision."""
        points = metric.points(sample)
        origin = np.zeros(points.shape[1]) if metric.is_inner_product else np.median(points, axis=0)
        sizes = np.abs(points - origin).max(axis=1)
        return cls(metric.opcode, origin, 1 / max(float(np.median(sizes[sizes > 0])), 1e-150) if sizes.any() else 1.0)

    def points(self, rows: np.ndarray) -> np.ndarray:
        points = np.empty(rows.shape, np.float32)
        _place_rows(*self, *as_bytes(rows), np.empty(rows.shape[1]), points)
        return points


@rare_callee
def widen(raw: np.ndarray, row_type: int, vector: np.ndarray) -> None:
    widen_row(raw, row_type, len(vector), vector)


@callee
def inverse_length(vector: np.ndarray) -> float:
    """0 for a zero vector."""
    squared = inner_products(vector, vector)[0]
    return 1 / np.sqrt(squared) if squared > 0 else 0.0


@callee
def place(vector: np.ndarray, factor: float, origin: np.ndarray, scale: float, point: np.ndarray) -> None:
    for column in range(len(point)):
        point[column] = min(max((vector[column] * factor - origin[column]) * scale, -_LARGEST), _LARGEST)


@bare_kernel
def _place_rows(
    opcode: int, origin: np.ndarray, scale: float, raw: np.ndarray, row_type: int, vector: np.ndarray, out: np.ndarray
) -> None:
    for number in range(len(out)):
        widen(raw[number], row_type, vector)
        place(vector, inverse_length(vector) if opcode == COSINE else 1.0, origin, scale, out[number])
