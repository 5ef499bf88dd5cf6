"""Estimating a query's distance to the rows of a cell, in the space of the points.

With r = x - c, and a *gain* that makes gain * W b unbiased along r:

    |q - x|²  ≈  |q - c|²  +  |r|²         -  2 gain (Wᵀq - Wᵀc) · b
     -2 q·x   ≈  -2 q·c    -  2 s (c · r)  -  2 gain (Wᵀq - s Wᵀc) · b,   s = q·c / |c|², for |q| = 1

The first term is the cell's *gap*, and |r|² or c · r the row's *offset*. The error is about 2 |q - s c| times the row's
*error bar*, with s = 1 in the first line. A row's *low* is its estimate less some number of such errors.

The products with b are looked up in tables of bytes. All *central* cells, whose centres are not much longer than their
residuals, share a query's tables of Wᵀq: their rows' offsets include the term with Wᵀc. In any other cell, rounding
Wᵀq would lose the difference, so it gets tables of its own.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cells.centres import blank_gaps, measure_gaps
from evohash.search.cells.panels import compare
from evohash.search.cells.space import inverse_length, place
from evohash.simd.cell_blocks import BLOCK, LARGEST_ENTRY, block_lows, fill_tables
from evohash.simd.cell_panels import PANEL
from evohash.simd.distances import inner_products, squared_gap
from evohash.vectors.metric import DOT, EUCLIDEAN

FAR = np.float32(3e38)

_SHARED_NOISE = 0.03  # the squared error of rounded tables, relative to that of the code


class Cells(NamedTuple):
    """The index as kernels read it. The last three fields are its `Slots`."""

    opcode: int
    origin: np.ndarray
    scale: float
    centres: tuple
    decoder: np.ndarray  # in panels
    least_gain: float  # |Wᵀv|² / |v|² that nearly all queries like the rows reach, for their offset v from a cell
    is_central: np.ndarray
    projected_centres: np.ndarray
    centre_squares: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    blocks: np.ndarray


@callee
def _place_query(cells: Cells, query: np.ndarray, point: np.ndarray) -> float:
    """Returns the factor from the query's distances to the space's: squared, unless they are inner products."""
    factor = 1.0 if cells.opcode == EUCLIDEAN else inverse_length(query)
    place(query, factor, cells.origin, 1.0 if cells.opcode == DOT else cells.scale, point)
    return 2 * factor * cells.scale if cells.opcode == DOT else cells.scale


class Probes(NamedTuple):
    """What is known of some queries before any cell is entered. Each array has a line for each."""

    points: np.ndarray
    factors: np.ndarray
    slack: np.ndarray  # how far rounding may have moved the point
    gaps: np.ndarray
    least_gaps: np.ndarray  # of each panel
    projected: np.ndarray  # Wᵀq
    tables: np.ndarray  # for central cells
    worths: np.ndarray  # of 1 in those tables


@kernel
def prepare(cells: Cells, queries: np.ndarray) -> Probes:
    count, n_bits = len(queries), cells.projected_centres.shape[1]
    points, factors, slack = np.empty(queries.shape, np.float32), np.empty(count), np.empty(count)
    for query in range(count):
        factors[query] = _place_query(cells, queries[query], points[query])
        slack[query] = 3e-7 * np.sqrt(inner_products(points[query], points[query])[0]) + 1e-18
    gaps, least_gaps = blank_gaps(cells.centres, count)
    measure_gaps(cells.centres, points, gaps, least_gaps)
    projected, tables = np.empty((count, n_bits), np.float32), np.empty((count, 4 * n_bits), np.uint8)
    compare(points, cells.decoder, cells.opcode >= 0, projected)
    worths, scratch = np.empty(count, np.float32), np.empty(n_bits, np.float32)
    for query in range(count):
        worths[query] = fill_tables(projected[query], projected[query], 0.0, n_bits, scratch, tables[query])
    return Probes(points, factors, slack, gaps, least_gaps, projected, tables, worths)


@callee
def beyond_centre(cells: Cells, cell: int, gap: float) -> tuple[float, float]:
    """s, and |q - s c|²."""
    if cells.opcode != DOT:
        return 1.0, float(gap)
    share = -0.5 * gap / cells.centre_squares[cell] if cells.centre_squares[cell] > 1e-20 else 0.0
    return share, max(1 + 0.5 * gap * share, 1e-6)


@callee
def described(cells: Cells, probes: Probes, query: int, cell: int) -> float:
    """How much of the query's offset from this cell the decoder sees: 1 or more for a query like the rows."""
    share, squared = beyond_centre(cells, cell, probes.gaps[query, cell])
    own, theirs = probes.projected[query], cells.projected_centres[cell]
    seen = np.float64(squared_gap(own, theirs))
    if cells.opcode == DOT:
        seen = share * seen + (1 - share) * (inner_products(own, own)[0] - share * inner_products(theirs, theirs)[0])
    return seen / (squared * cells.least_gain) if squared * cells.least_gain > 0 else 1.0


@callee
def enter_cell(
    cells: Cells,
    probes: Probes,
    query: int,
    cell: int,
    gap: float,
    n_errors: float,
    terms: np.ndarray,
    room: np.ndarray,
) -> None:
    """Set the `terms` of `block_lows` for this cell and, unless it is central, its tables in `room`.

    `terms` has PANEL + bits values, and `room` 4 * bits.
    """
    share, squared = beyond_centre(cells, cell, gap)
    per_offset = -2 * share if cells.opcode == DOT else 1.0
    n_bits, worth = len(room) // 4, probes.worths[query]
    if cells.is_central[cell]:
        squared += _SHARED_NOISE * share**2 * cells.centre_squares[cell]
    else:
        worth = fill_tables(probes.projected[query], cells.projected_centres[cell], share, n_bits, terms[PANEL:], room)
    terms[0], terms[1], terms[2] = gap, per_offset, worth * LARGEST_ENTRY * (n_bits // 4)
    terms[3], terms[4] = -2 * worth, -2 * n_errors * np.sqrt(squared)


@kernel
def lows_of(index: tuple, queries: np.ndarray, slots: np.ndarray, owners: np.ndarray, lows: np.ndarray) -> None:
    """For each query's `slots`, in the cells `owners`: lows[0] is the estimate, lows[1] that less one error."""
    cells = Cells(*index)
    probes, n_bits = prepare(cells, queries), cells.projected_centres.shape[1]
    terms, room, block = (
        np.empty(PANEL + n_bits, np.float32),
        np.empty(4 * n_bits, np.uint8),
        np.empty(BLOCK, np.float32),
    )
    for query in range(len(queries)):
        for number in range(slots.shape[1]):
            slot, cell = slots[query, number], owners[query, number]
            tables = probes.tables[query] if cells.is_central[cell] else room
            for n_errors in range(2):
                enter_cell(cells, probes, query, cell, probes.gaps[query, cell], n_errors, terms, room)
                block_lows(cells.blocks, slot // BLOCK, 0, n_bits // 8, tables, terms, FAR, block)
                lows[n_errors, query, number] = block[slot % BLOCK]
