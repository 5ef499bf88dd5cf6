"""The *gap* from a point to every centre: their squared distance, or -2 times their inner product.

Gaps come from 16-bit copies, at a third of the cost. Those near a point's least are then made exact, so the nearest
centre is the true one, and any other gap is off by at most a few hundredths of its distance from the least.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cells.panels import place_of
from evohash.simd.cell_panels import GROUP, PANEL, least, rough_gaps_of_group, rough_gaps_of_one
from evohash.simd.distances import inner_products, squared_gap
from evohash.simd.memory import aligned

_LENGTH = 32_000  # of a 16-bit copy: no product overflows int32
_EXACT_WITHIN = 2.0**-9  # times the squared size of the terms
_POINTS_AT_ONCE = 4 * GROUP


class Centres(NamedTuple):
    """Kernels take it as a plain tuple."""

    vectors: np.ndarray
    panels: np.ndarray  # int16 (panels, pairs of dimensions, 2 * PANEL)
    terms: np.ndarray  # (panels, 2, PANEL): what each adds to a gap by itself, and the worth of 1 in its copy
    by_product: bool
    longest: float

    @classmethod
    def of(cls, vectors: np.ndarray, by_product: bool = False) -> "Centres":
        (count, width), vectors = vectors.shape, np.array(vectors, np.float32, order="C")
        squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
        steps, n_panels, n_pairs = np.sqrt(squares + 1e-60) / _LENGTH, -(-count // PANEL), (width + 1) // 2
        copies, terms = np.zeros((n_panels * PANEL, 2 * n_pairs), np.int16), np.zeros((2, n_panels * PANEL), np.float32)
        copies[:count, :width] = np.rint(vectors / steps[:, None])
        terms[0, :count], terms[0, count:], terms[1, :count] = 0 if by_product else squares, np.inf, steps
        panels = aligned((n_panels, n_pairs, 2 * PANEL), np.int16)
        panels.view(np.int32)[:] = copies.view(np.int32).reshape(n_panels, PANEL, n_pairs).transpose(0, 2, 1)
        terms = terms.reshape(2, n_panels, PANEL).transpose(1, 0, 2).copy()
        return cls(vectors, panels, terms, by_product, float(np.sqrt(squares.max())))


@kernel
def measure_gaps(fields: tuple, points: np.ndarray, gaps: np.ndarray, least_gaps: np.ndarray) -> None:
    """Fill a line of `gaps` for each point, infinite beyond the centres, and of `least_gaps`, those of each panel."""
    centres = Centres(*fields)
    n_panels, n_pairs, _ = centres.panels.shape
    copies = np.zeros((min(len(points), _POINTS_AT_ONCE), 2 * n_pairs), np.int16)
    own_terms = np.empty((len(copies), 2), np.float32)
    for first in range(0, len(points), _POINTS_AT_ONCE):
        count = min(_POINTS_AT_ONCE, len(points) - first)
        for number in range(count):
            _copy(points[first + number], centres.by_product, copies[number], own_terms[number])
        for panel in range(n_panels):
            _fill_panel(centres, panel, copies[:count], own_terms, gaps[first:])
        for point in range(first, first + count):
            _make_exact(centres, points[point], own_terms[point - first, 0], gaps[point], least_gaps[point])


@callee
def _copy(point: np.ndarray, by_product: bool, copy: np.ndarray, terms: np.ndarray) -> None:
    square = inner_products(point, point)[0]
    step = np.sqrt(square + np.float32(1e-30)) / np.float32(_LENGTH)
    per_step = np.float32(1) / step
    for column in range(len(point)):
        copy[column] = np.int32(np.rint(point[column] * per_step))
    terms[0], terms[1] = 0 if by_product else square, -2 * step


@callee
def _fill_panel(centres: Centres, panel: int, copies: np.ndarray, own_terms: np.ndarray, gaps: np.ndarray) -> None:
    theirs, terms, point, at = centres.panels[panel], centres.terms[panel], 0, PANEL * panel
    while point + GROUP <= len(copies):
        rough_gaps_of_group(copies[point], own_terms[point], theirs, terms, gaps[point, at:], gaps.shape[1])
        point += GROUP
    while point < len(copies):
        rough_gaps_of_one(copies[point], own_terms[point], theirs, terms, gaps[point, at:], 0)
        point += 1


@callee
def _make_exact(centres: Centres, point: np.ndarray, square: float, gaps: np.ndarray, least_gaps: np.ndarray) -> None:
    lowest = np.float32(np.inf)
    for panel in range(len(centres.panels)):
        least_gaps[panel] = least(gaps, PANEL * panel, PANEL)
        lowest = min(lowest, least_gaps[panel])
    size = 2 * centres.longest if centres.by_product else (np.sqrt(square) + np.sqrt(abs(lowest))) ** 2
    limit = lowest + _EXACT_WITHIN * size
    for panel in range(len(centres.panels)):
        if least_gaps[panel] <= limit:
            for centre in range(PANEL * panel, min(PANEL * (panel + 1), len(centres.vectors))):
                if gaps[centre] <= limit:
                    theirs = centres.vectors[centre]
                    gaps[centre] = (
                        -2 * inner_products(point, theirs)[0] if centres.by_product else squared_gap(point, theirs)
                    )
            least_gaps[panel] = least(gaps, PANEL * panel, PANEL)


@callee
def nearest_in(gaps: np.ndarray, least_gaps: np.ndarray, gap: float) -> int:
    """The first centre at the least `gap`."""
    return place_of(gaps, PANEL * place_of(least_gaps, 0, len(least_gaps), gap), PANEL, gap)


@kernel
def blank_gaps(fields: tuple, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for what `measure_gaps` gives."""
    n_panels = len(fields[1])
    return np.empty((count, PANEL * n_panels), np.float32), np.full(
        (count, n_panels + -n_panels % PANEL), np.inf, np.float32
    )


@kernel
def find_nearest(fields: tuple, points: np.ndarray, numbers: np.ndarray, squares: np.ndarray) -> None:
    """For each point, the number of the nearest centre and their gap."""
    gaps, least_gaps = blank_gaps(fields, _POINTS_AT_ONCE)
    for first in range(0, len(points), _POINTS_AT_ONCE):
        some = points[first : first + _POINTS_AT_ONCE]
        measure_gaps(fields, some, gaps, least_gaps)
        for point in range(len(some)):
            squares[first + point] = least(least_gaps[point], 0, least_gaps.shape[1])
            numbers[first + point] = nearest_in(gaps[point], least_gaps[point], squares[first + point])
