"""The *gap* from a point to every centre: their squared distance, or -2 times their inner product.

Gaps come from copies of the centres in bytes. Those near a point's least are then made exact, so the nearest centre is
the true one, and any other gap is off by at most a small part of its distance from the least.
"""

import numpy as np

from evohash.runtime.jit import bare_kernel, callee
from evohash.search.cells.byte_matrix import COPY_LENGTH, ByteMatrix, Room, add_products
from evohash.search.cells.panels import place_of
from evohash.simd.cell_panels import PANEL, least
from evohash.simd.distances import inner_products, squared_gap
from evohash.simd.memory import aligned
from evohash.simd.records import Floats1, Floats2, Record, record_at

_EXACT_WITHIN = 12  # standard errors
_POINTS_AT_ONCE = 32


class Centres(Record):
    vectors: Floats2
    matrix: ByteMatrix  # times -2
    squares: Floats1  # what each adds to a gap by itself: infinite beyond the last
    widest_steps: Floats1  # of each panel
    by_product: int

    @classmethod
    def of(cls, vectors: np.ndarray, by_product: bool = False) -> "Centres":
        vectors = np.ascontiguousarray(vectors, np.float32)
        matrix = ByteMatrix.of(vectors, vectors.shape[1], factor=-2)
        squares = np.full(len(matrix.steps), np.inf, np.float32)
        squares[: len(vectors)] = 0 if by_product else np.einsum("ij,ij->i", vectors, vectors)
        widest = -matrix.steps.reshape(-1, PANEL).min(axis=1)
        return cls(vectors=vectors, matrix=matrix, squares=squares, widest_steps=widest, by_product=by_product)

    def blank_gaps(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For so many points, room for all gaps, and for the least of each panel."""
        n_panels = len(self.widest_steps)
        least_gaps = np.full((count, n_panels + -n_panels % PANEL), np.inf, np.float32)
        return aligned((count, PANEL * n_panels), np.float32), least_gaps

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For float32 points, the int32 number of the nearest centre and their gap."""
        numbers, gaps = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
        points, room = np.require(points, np.float32, ["C", "W", "E"]), Room.of(_POINTS_AT_ONCE, points.shape[1])
        _find_nearest(self.address, room.address, points, *self.blank_gaps(_POINTS_AT_ONCE), numbers, gaps)
        return numbers, gaps


@callee
def measure_gaps(centres: Centres, room: Room, points: np.ndarray, gaps: np.ndarray, least_gaps: np.ndarray) -> None:
    """Fill a line of both for each point."""
    squares = centres.squares
    for point in range(len(points)):
        line = gaps[point]
        own = np.float32(0) if centres.by_product else inner_products(points[point], points[point])[0]
        for centre in range(len(line)):
            line[centre] = own + squares[centre]
    add_products(centres.matrix, room, points, gaps, False)
    for point in range(len(points)):
        reach = room.steps[point] * np.float32(_EXACT_WITHIN * COPY_LENGTH / 12**0.5)
        _make_exact(centres, points[point], reach, gaps[point], least_gaps[point])


@callee
def exact_gap(centres: Centres, point: np.ndarray, centre: int) -> float:
    theirs = centres.vectors[centre]
    return np.float32(-2) * inner_products(point, theirs)[0] if centres.by_product else squared_gap(point, theirs)


@callee
def _make_exact(centres: Centres, point: np.ndarray, reach: float, gaps: np.ndarray, least_gaps: np.ndarray) -> None:
    """A gap may be off by `reach` times its centre's step."""
    widest, steps = centres.widest_steps, centres.matrix.steps
    for panel in range(len(widest)):
        least_gaps[panel] = least(gaps, PANEL * panel, PANEL)
    first = nearest_in(gaps, least_gaps, least(least_gaps, 0, len(least_gaps)))
    limit = gaps[first] - reach * steps[first] + np.float32(1e-6) * abs(gaps[first])
    for panel in range(len(widest)):
        if least_gaps[panel] - reach * widest[panel] <= limit:
            for centre in range(PANEL * panel, min(PANEL * (panel + 1), len(centres.vectors))):
                if gaps[centre] + reach * steps[centre] <= limit:
                    gaps[centre] = exact_gap(centres, point, centre)
            least_gaps[panel] = least(gaps, PANEL * panel, PANEL)


@callee
def nearest_in(gaps: np.ndarray, least_gaps: np.ndarray, gap: float) -> int:
    """The first centre at the least `gap`."""
    return place_of(gaps, PANEL * place_of(least_gaps, 0, len(least_gaps), gap), PANEL, gap)


@bare_kernel
def _find_nearest(
    centres: int,
    room: int,
    points: np.ndarray,
    gaps: np.ndarray,
    least_gaps: np.ndarray,
    numbers: np.ndarray,
    squares: np.ndarray,
) -> None:
    for first in range(0, len(points), len(gaps)):
        some = points[first : first + len(gaps)]
        measure_gaps(record_at(Centres, centres), record_at(Room, room), some, gaps, least_gaps)
        for point in range(len(some)):
            squares[first + point] = least(least_gaps[point], 0, least_gaps.shape[1])
            numbers[first + point] = nearest_in(gaps[point], least_gaps[point], squares[first + point])
