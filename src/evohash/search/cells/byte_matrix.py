"""Products with a matrix that is held in bytes. One query's time goes into reading it, and this is a quarter to read.

Its entries are off by about 1%. The sums are whole numbers, so they are the same in any batch and on any processor.
"""

from typing import Annotated

import numpy as np
from numba import types

from evohash.runtime.jit import bare_kernel, callee, rare_callee
from evohash.simd.cell_panels import GROUP, PAIRS_AT_ONCE, PANEL, add_products_of_group, add_products_of_one
from evohash.simd.distances import inner_products
from evohash.simd.memory import aligned
from evohash.simd.records import Floats1, Ints1, Record, record_at

COPY_LENGTH = 32_000  # of a point's 16-bit copy: no sum overflows int32

_POINTS_AT_ONCE = 4 * GROUP
_LARGEST = 127


class ByteMatrix(Record):
    """An entry is its byte times its vector's step times its dimension's scale. A panel may cover only a band."""

    panels: Annotated[np.ndarray, types.int8[:, :, ::1]]  # (panels, pairs of dimensions, 2 * PANEL)
    steps: Floats1
    scales: Floats1
    firsts: Ints1  # each panel's first dimension

    @classmethod
    def of(cls, vectors: np.ndarray, width: int, firsts: np.ndarray | None = None, factor: float = 1) -> "ByteMatrix":
        """`factor` times the `vectors`, for points of so many dimensions."""
        (count, band), n_panels = vectors.shape, -(-len(vectors) // PANEL)
        firsts = np.zeros(n_panels, np.int64) if firsts is None else firsts.astype(np.int64)
        n_pairs = PAIRS_AT_ONCE * -(-band // (2 * PAIRS_AT_ONCE))
        entries, scales = np.zeros((PANEL * n_panels, 2 * n_pairs), np.int8), np.zeros(width + band, np.float32)
        steps = np.zeros(len(entries), np.float32)
        for first in set(firsts.tolist()):
            its_panels = np.flatnonzero(firsts == first)
            own = slice(PANEL * its_panels[0], min(PANEL * its_panels[-1] + PANEL, count))
            entries[own, :band], steps[own], scales[first : first + band] = _in_bytes(vectors[own])
        panels = aligned((n_panels, n_pairs, 2 * PANEL), np.int8)
        panels.view(np.int16)[:] = entries.view(np.int16).reshape(n_panels, PANEL, n_pairs).transpose(0, 2, 1)
        return cls(panels=panels, steps=steps * np.float32(factor), scales=scales[:width], firsts=firsts)

    def times(self, points: np.ndarray) -> np.ndarray:
        """float32 (points, vectors), as exact as the bytes allow."""
        out, room = aligned((len(points), len(self.steps)), np.float32), Room.of(len(points), len(self.scales))
        _multiply_twice(self.address, room.address, np.array(points, np.float32, order="C"), out)
        return out


def _in_bytes(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whole numbers, steps and scales. Neither a long vector nor a large dimension costs the others precision."""
    sizes = np.abs(vectors, dtype=np.float32)
    steps = np.maximum(sizes.max(axis=1), np.float32(1e-30)) / np.float32(_LARGEST)
    sizes /= steps[:, None]
    scales = np.maximum(sizes.max(axis=0) / np.float32(_LARGEST), np.float32(1e-12))
    sizes /= scales
    return np.copysign(np.rint(sizes, out=sizes), vectors, out=sizes), steps, scales


def rounded(vectors: np.ndarray) -> np.ndarray:
    """One band's vectors as a `ByteMatrix` holds them."""
    whole, steps, scales = _in_bytes(vectors)
    return whole * steps[:, None] * scales


class Room(Record):
    """For multiplying so many points."""

    scaled: Floats1
    copies: Annotated[np.ndarray, types.int16[:, ::1]]
    steps: Floats1  # the worth of 1 in each point's copy

    @classmethod
    def of(cls, count: int, width: int) -> "Room":
        copies = aligned((min(count, _POINTS_AT_ONCE), 2 * width + 2 * PAIRS_AT_ONCE), np.int16)
        return cls(scaled=aligned((width,), np.float32), copies=copies, steps=np.empty(count, np.float32))


@rare_callee
def add_products(matrix: ByteMatrix, room: Room, points: np.ndarray, out: np.ndarray, of_rest: bool) -> None:
    """Add to a line of `out` for each point. A second call `of_rest` adds what the points' 16 bits left out."""
    copies, length = room.copies, room.copies.shape[1]
    for first in range(0, len(points), _POINTS_AT_ONCE):
        count = min(_POINTS_AT_ONCE, len(points) - first)
        for number in range(count):
            room.steps[first + number] = _copy(
                points[first + number], matrix.scales, room.scaled, copies[number], of_rest
            )
        for panel in range(len(matrix.firsts)):
            theirs, steps, point = matrix.panels[panel], matrix.steps[PANEL * panel :], 0
            while point < count:
                own, own_steps = copies[point, matrix.firsts[panel] :], room.steps[first + point :]
                place = out[first + point, PANEL * panel :]
                if point + GROUP <= count:
                    add_products_of_group(own, length, own_steps, theirs, steps, place, out.shape[1])
                    point += GROUP
                else:
                    add_products_of_one(own, length, own_steps, theirs, steps, place, 0)
                    point += 1


@callee
def _copy(point: np.ndarray, scales: np.ndarray, scaled: np.ndarray, copy: np.ndarray, of_rest: bool) -> np.float32:
    for column in range(len(scaled)):
        scaled[column] = point[column] * scales[column]
    step = np.float32(0)
    for _ in range(1 + of_rest):
        step = np.sqrt(inner_products(scaled, scaled)[0] + np.float32(1e-30)) / np.float32(COPY_LENGTH)
        per_step = np.float32(1) / step
        for column in range(len(scaled)):
            whole = np.rint(scaled[column] * per_step)
            copy[column] = np.int32(whole)
            scaled[column] -= whole * step
    return step


@bare_kernel
def _multiply_twice(matrix: int, room: int, points: np.ndarray, out: np.ndarray) -> None:
    for turn in range(2):
        add_products(record_at(ByteMatrix, matrix), record_at(Room, room), points, out, turn > 0)
