"""Rows rounded to bytes and queries to 16 bits. Their integer products prove most rows too far to be worth measuring.

A row's point x (see `Metric.points`) and a query's q are centred and scaled first, so that a large offset costs no
precision. With u = q / |q|, each row has a `step` and a `slack` such that x . u <= step * product + slack, whatever was
rounded. So |x - q|^2 >= |x|^2 - 2 |q| (step * product + slack) + |q|^2, and the inner product is bounded likewise.
A term that is NaN rules nothing out: it stands for zero vectors under cosine, and for values beyond float32.
"""

from dataclasses import dataclass

import numpy as np

from evohash.runtime.jit import bare_kernel, callee
from evohash.simd.distances import GROUP_QUERIES, PANEL_ROWS, inner_products, key_distance, squared_gap
from evohash.simd.memory import aligned
from evohash.vectors.metric import COSINE, DOT, Metric, kernel_rows

ROWS_FOR_A_FRAME = 33

_QUERY_LENGTH = 32_000  # with it, no product of 65,536 dimensions overflows int32
_LARGEST_SQUARE = 1e36


@dataclass(frozen=True)
class Frame:
    """The centre and scale of sketches. They decide only how many rows are ruled out."""

    metric: Metric
    centre: np.ndarray
    scale: float

    @staticmethod
    @np.errstate(all="ignore")
    def around(sample: np.ndarray, metric: Metric) -> "Frame":
        points = metric.points(sample)
        centre = np.sort(points, axis=0)[len(points) // 2].copy()
        spread = np.sort(np.abs(points - centre).max(axis=1))[len(points) // 2]
        return Frame(metric, centre, float(1 / spread) if 1e-100 < spread < 1e100 else 1.0)

    def sketch_queries(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For float64 queries, filled up to whole groups: codes, weights, and the gain and shift of `limit_of`."""
        count, width = -(-len(queries) // GROUP_QUERIES) * GROUP_QUERIES, len(self.centre)
        sketched = np.zeros((count, width + width % 2), np.int16), np.zeros(count, np.float32), np.empty((count, 2))
        _sketch_queries(self.metric.opcode, queries, self.centre, self.scale, *sketched, np.empty(width))
        return sketched


@dataclass(frozen=True)
class Sketch:
    """About a byte for each value of some rows, in panels as `open_rows_of_one` takes them."""

    frame: Frame
    n_rows: int
    panels: np.ndarray
    terms: np.ndarray

    @staticmethod
    def of(rows: np.ndarray, frame: Frame) -> "Sketch":
        n_panels, width = -(-len(rows) // PANEL_ROWS), rows.shape[1]
        panels = aligned((n_panels, (width + 1) // 2, PANEL_ROWS), np.int16)
        terms = np.zeros((n_panels, 3, PANEL_ROWS), np.float32)
        point, code = np.empty(width, np.float32), np.zeros(width + width % 2, np.int8)
        scratch = point, point.view(np.int32), code, code.view(np.int16)
        _sketch_rows(frame.metric.opcode, kernel_rows(rows), frame.centre, frame.scale, panels, terms, *scratch)
        return Sketch(frame, len(rows), panels, terms)


@callee
def _margin(width: int) -> float:
    """A share that covers all rounding in float32."""
    return 2e-6 + 1e-8 * width


@callee
def _shrink(square: float) -> float:
    """What brings a vector of this squared length to length 1."""
    return 1 / np.sqrt(square) if 1e-280 < square < 1e280 else np.nan


@bare_kernel
def _sketch_rows(
    opcode: int,
    rows: np.ndarray,
    centre: np.ndarray,
    scale: float,
    panels: np.ndarray,
    terms: np.ndarray,
    point: np.ndarray,
    point_bits: np.ndarray,
    code: np.ndarray,
    code_pairs: np.ndarray,
) -> None:
    width = len(point)
    margin, query_error = _margin(width), 0.501 * np.sqrt(width) / _QUERY_LENGTH
    for number in range(len(rows)):
        row, panel, lane = rows[number], number // PANEL_ROWS, number % PANEL_ROWS
        shrink = _shrink(inner_products(centre, row)[2]) if opcode == COSINE else 1.0
        for column in range(width):
            point[column] = (row[column] * shrink - centre[column]) * scale
        square = inner_products(point, point)[0]
        if not square < _LARGEST_SQUARE:
            terms[panel, 0, lane] = np.nan
            continue
        largest = np.int32(0)
        for column in range(width):  # floats without a sign sort as their bits do, and this vectorises
            largest = max(largest, np.int32(point_bits[column] & 0x7FFFFFFF))
        per_step = np.float32(127 / max(key_distance(np.int64(largest) << 32), 1e-15))
        for column in range(width):
            point[column] *= per_step
            code[column] = np.int32(np.rint(point[column]))
        for pair in range(len(code_pairs)):
            panels[panel, pair, lane] = code_pairs[pair]
        length, error = np.sqrt(square) + 1e-18, np.sqrt(squared_gap(point, code)) / per_step
        terms[panel, 0, lane] = 0 if opcode == DOT else square * (1 - margin)
        terms[panel, 1, lane] = 1 / (np.float64(per_step) * _QUERY_LENGTH)
        terms[panel, 2, lane] = error + (query_error + margin) * (length + error)


@bare_kernel
def _sketch_queries(
    opcode: int,
    queries: np.ndarray,
    centre: np.ndarray,
    scale: float,
    codes: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
    point: np.ndarray,
) -> None:
    for number in range(len(queries)):
        query = queries[number]
        along_centre, own, centre_square = inner_products(query, centre)
        shrink = _shrink(own) if opcode == COSINE else 1.0
        for column in range(len(point)):
            point[column] = query[column] if opcode == DOT else (query[column] * shrink - centre[column]) * scale
        square = inner_products(point, point)[0]
        to_unit = _shrink(square)
        if opcode == DOT:
            weight, gain = 1.0, scale * to_unit
            shift = scale * (along_centre * to_unit + 1e-11 * np.sqrt(centre_square))
        else:
            weight, gain, shift = 2 * np.sqrt(square), scale * scale, -square * (1 - _margin(len(point)))
        if to_unit == to_unit and weight * weight < _LARGEST_SQUARE:
            for column in range(len(point)):
                codes[number, column] = np.int32(np.rint(point[column] * (to_unit * _QUERY_LENGTH)))
        elif opcode == DOT or not square < 1:  # but a query at the very centre needs no direction
            shift = np.nan
        weights[number], lines[number, 0], lines[number, 1] = weight, gain, shift


@callee
def limit_of(opcode: int, bound: float, line: np.ndarray) -> float:
    """What a row's estimate must exceed for its distance to be more than `bound`."""
    gain, shift, farthest = line[0], line[1], bound + abs(bound) * 2e-7 + 1e-44
    if opcode == DOT:
        return gain * farthest + shift + 1e-30
    gap = np.sqrt(2.0002 * farthest) + 1e-13 if opcode == COSINE else farthest  # `distance` has 4 digits at worst
    return gain * gap * gap + shift + 1e-30
