"""The one preparation of input that all hashers share: centre it, and divide by one overall deviation.

Scaling each feature apart would change the metric. The arithmetic is in float64 whatever the input's type, so
equal values give equal codes and a large offset costs no precision.
"""

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans
from evohash.vectors.metric import unit_rows

# Far beyond real data, and small enough that squared distances fit in float32.
LARGEST_SCALED = 1e15


def fit_scaling(rows: np.ndarray, cosine: bool) -> tuple[np.ndarray, float]:
    """The mean row and the overall standard deviation of finite rows."""
    blocks = spans(len(rows), max(1, 2**17 // rows.shape[1]))
    unit = 1.0  # a power of two that keeps sums of squares in range
    if not cosine and rows.dtype.itemsize > 4:
        unit = 2.0 ** (int(np.frexp(max(float(rows.max()), -float(rows.min())))[1]) - 1)

    def prepared(block: slice) -> np.ndarray:
        return unit_rows(rows[block]) if cosine else np.divide(rows[block], unit, dtype=np.float64)

    origin = prepared(slice(1))[0]  # measured from a row, equal rows give exactly 0
    total, squares = np.zeros_like(origin), 0.0
    for block in blocks:
        offsets = prepared(block) - origin
        total += offsets.sum(axis=0)
        squares += float(np.einsum("ij,ij->", offsets, offsets))
    shift = total / len(rows)
    deviation = np.sqrt(max(squares / len(rows) - float(np.square(shift).sum()), 0) / rows.shape[1])
    if deviation * unit < (1e-7 / np.sqrt(rows.shape[1]) if cosine else 1e-300):
        raise ValueError(
            f"The data is constant: all training rows {'point the same way' if cosine else 'are identical'}, "
            "so there is nothing to learn. Fit on rows that differ."
        )
    return (origin + shift) * unit, float(deviation * unit)


def scale_rows(rows: np.ndarray, mean: np.ndarray, deviation: float, cosine: bool) -> tuple[np.ndarray, bool]:
    """Scaled float32 rows, and whether they were all within range. NaN and infinity are not."""
    if rows.shape[1:] != mean.shape:
        raise ValueError(f"Rows of shape {rows.shape} do not match a mean of shape {mean.shape}.")
    if cosine:
        rows = unit_rows(rows)
    kind = rows.dtype if rows.dtype == np.uint8 else np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    rows = np.asarray(rows, kind).view(np.ndarray)
    if not (rows.flags.c_contiguous and rows.flags.aligned):
        rows = rows.copy()
    rows.flags.writeable = False  # one compilation serves both kinds
    out = np.empty(rows.shape, np.float32)
    in_range = _scale(rows, np.array(mean, np.float64), 1 / deviation, out)
    if not in_range:
        np.clip(out, -LARGEST_SCALED, LARGEST_SCALED, out=out)
    return out, in_range


@kernel
def _scale(rows: np.ndarray, mean: np.ndarray, factor: float, out: np.ndarray) -> bool:
    outside = np.uint32(0)
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            out[i, j] = (rows[i, j] - mean[j]) * factor
    flat = out.reshape(-1)
    for i in range(len(flat)):
        outside = np.uint32(outside | np.uint32(not abs(flat[i]) <= np.float32(LARGEST_SCALED)))
    return outside == 0
