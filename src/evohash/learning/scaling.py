"""The one preparation of input that all hashers share: make the metric Euclidean, centre, and divide by one deviation.

Scaling each feature apart would change the metric. The arithmetic is in float64 whatever the input's type, so
equal values give equal codes and a large offset costs no precision.
"""

from dataclasses import dataclass, replace

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans
from evohash.vectors.metric import Metric, kernel_rows, unit_rows

# Far beyond real data, and small enough that squared distances fit in float32.
LARGEST_SCALED = 1e15
SHARE_WITHIN_LONGEST = 0.999  # so that a few huge rows do not make all the others look alike


@dataclass(frozen=True)
class Scaling:
    """Under the inner product, a row gets one more coordinate that brings its length to `longest`.

    A query is scaled to `query_length` and gets `query_extra` there. If that is 0, the nearest rows are those of the
    largest product (Bachrach et al., RecSys 2014). A row longer than `longest` is shortened to it, and so counts as
    the longest row that points its way.
    """

    metric: Metric
    mean: np.ndarray
    deviation: float
    longest: float = 0.0
    query_length: float = 0.0
    query_extra: float = 0.0

    @staticmethod
    def fit(rows: np.ndarray, metric: Metric) -> "Scaling":
        """From finite rows."""
        blocks = spans(len(rows), max(1, 2**17 // rows.shape[1]))
        scaling, unit = Scaling(metric, np.empty(0), 1.0), 1.0  # a power of two that keeps sums of squares in range
        if not metric.ignores_length and rows.dtype.itemsize > 4:
            unit = 2.0 ** (int(np.frexp(max(float(rows.max()), -float(rows.min())))[1]) - 1)
        if metric.is_inner_product:
            lengths = np.concatenate([_directions_and_lengths(rows[block])[1] for block in blocks])
            longest = np.quantile(lengths[lengths > 0], SHARE_WITHIN_LONGEST, method="lower") if lengths.any() else 1
            scaling = replace(scaling, longest=float(longest), query_length=float(longest))

        def prepared(block: slice) -> np.ndarray:
            return np.divide(scaling._points(rows[block], False), unit, dtype=np.float64)

        origin = prepared(slice(1))[0]  # measured from a row, equal rows give exactly 0
        total, squares = np.zeros_like(origin), 0.0
        for block in blocks:
            offsets = prepared(block) - origin
            total += offsets.sum(axis=0)
            squares += float(np.einsum("ij,ij->", offsets, offsets))
        shift = total / len(rows)
        deviation = np.sqrt(max(squares / len(rows) - float(np.square(shift).sum()), 0) / len(origin))
        if deviation * unit < (1e-7 / np.sqrt(len(origin)) if metric.ignores_length else 1e-300):
            likeness = "point the same way" if metric.ignores_length else "are identical"
            raise ValueError(
                f"The data is constant: all training rows {likeness}, so there is nothing to learn. "
                "Fit on rows that differ."
            )
        return replace(scaling, mean=(origin + shift) * unit, deviation=float(deviation * unit))

    @property
    def dot_lengths(self) -> np.ndarray:
        """The last three fields, as a model keeps them."""
        return np.array([self.longest, self.query_length, self.query_extra])

    def apply(self, rows: np.ndarray, *, are_queries: bool = False) -> tuple[np.ndarray, bool]:
        """Scaled float32 rows, and whether they were all within range. NaN and infinity are not."""
        rows = self._points(rows, are_queries)
        if rows.shape[1:] != self.mean.shape:
            raise ValueError(f"Rows of shape {rows.shape} do not match a mean of shape {self.mean.shape}.")
        out = np.empty(rows.shape, np.float32)
        in_range = _scale(kernel_rows(rows), np.array(self.mean, np.float64), 1 / self.deviation, out)
        if not in_range:
            np.clip(out, -LARGEST_SCALED, LARGEST_SCALED, out=out)
        return out, in_range

    def _points(self, rows: np.ndarray, are_queries: bool) -> np.ndarray:
        """Rows whose Euclidean distances rank as the metric does."""
        if not self.metric.is_inner_product:
            return unit_rows(rows) if self.metric.ignores_length else rows
        directions, lengths = _directions_and_lengths(rows)
        if are_queries:
            return np.column_stack([directions * self.query_length, np.full(len(rows), self.query_extra)])
        shares = np.minimum(lengths, self.longest) / self.longest
        return self.longest * np.column_stack([directions * shares[:, None], np.sqrt(1 - shares * shares)])


def _directions_and_lengths(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    directions = unit_rows(rows)
    with np.errstate(all="ignore"):
        return directions, np.multiply(directions, rows, order="C").sum(axis=1)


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
