"""Estimating a query's distance to the rows of a cell, in the space of the points.

With r = x - c, and a *gain* that makes gain * W b unbiased along r:

    |q - x|²  ≈  |q - c|²  +  |r|²         -  2 gain (Wᵀq - Wᵀc) · b
     -2 q·x   ≈  -2 q·c    -  2 s (c · r)  -  2 gain (Wᵀq - s Wᵀc) · b,   s = q·c / |c|², for |q| = 1

The first term is the cell's *gap*, and |r|² or c · r the row's *offset*. The error is about 2 |q - s c| times the row's
*error bar*, with s = 1 in the first line. A row's *low* is its estimate less some number of such errors.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cells.panels import compare
from evohash.search.cells.space import inverse_length, place
from evohash.simd.cell_blocks import BLOCK, LARGEST_ENTRY, block_lows, fill_tables
from evohash.simd.cell_panels import PANEL
from evohash.vectors.metric import DOT, EUCLIDEAN

FAR = np.float32(3e38)


class Cells(NamedTuple):
    """The index as kernels read it. A *slot* counts the rows in the order of their cells."""

    opcode: int
    origin: np.ndarray
    scale: float
    centres: np.ndarray  # in panels, as is the decoder
    decoder: np.ndarray
    projected_centres: np.ndarray
    centre_squares: np.ndarray
    starts: np.ndarray  # each cell's first slot
    rows: np.ndarray  # each slot's row
    blocks: np.ndarray


@callee
def _place_query(cells: Cells, query: np.ndarray, point: np.ndarray) -> float:
    """Returns the factor from the query's distances to the space's: squared, unless they are inner products."""
    factor = 1.0 if cells.opcode == EUCLIDEAN else inverse_length(query)
    place(query, factor, cells.origin, 1.0 if cells.opcode == DOT else cells.scale, point)
    return 2 * factor * cells.scale if cells.opcode == DOT else cells.scale


@kernel
def prepare(
    cells: Cells, queries: np.ndarray, points: np.ndarray, factors: np.ndarray, gaps: np.ndarray, projected: np.ndarray
) -> None:
    """Each query's point, its factor, its gap to every cell, and Wᵀq."""
    for query in range(len(queries)):
        factors[query] = _place_query(cells, queries[query], points[query])
    compare(points, cells.centres, cells.opcode == DOT, gaps)
    compare(points, cells.decoder, cells.opcode >= 0, projected)
    for query in range(len(queries)):
        own = gaps[query]
        for cell in range(len(own) if cells.opcode == DOT else 0):
            own[cell] *= np.float32(-2)
        for cell in range(len(cells.starts) - 1, len(own)):
            own[cell] = np.inf


@callee
def enter_cell(
    cells: Cells, cell: int, gap: float, projected: np.ndarray, n_errors: float, scratch: np.ndarray, tables: np.ndarray
) -> None:
    """Set the tables, and the terms at the start of `scratch`, with which `block_lows` gives this cell's lows."""
    share, per_offset, squared = 1.0, 1.0, np.float64(gap)
    if cells.opcode == DOT:
        share = -0.5 * gap / cells.centre_squares[cell] if cells.centre_squares[cell] > 1e-20 else 0.0
        per_offset, squared = -2 * share, max(1 + 0.5 * gap * share, 1e-6)
    n_bits = len(projected)
    worth = fill_tables(projected, cells.projected_centres[cell], share, n_bits, scratch[PANEL:], tables)
    scratch[0], scratch[1], scratch[2] = gap, per_offset, worth * LARGEST_ENTRY * (n_bits // 4)
    scratch[3], scratch[4] = -2 * worth, -2 * n_errors * np.sqrt(squared)


@kernel
def lows_of(cells: Cells, queries: np.ndarray, slots: np.ndarray, owners: np.ndarray, lows: np.ndarray) -> None:
    """For each query's `slots`, in the cells `owners`: lows[0] is the estimate, lows[1] that less one error."""
    n_bits, count = cells.projected_centres.shape[1], len(queries)
    gaps, projected = np.empty((count, PANEL * len(cells.centres)), np.float32), np.empty((count, n_bits), np.float32)
    prepare(cells, queries, np.empty(queries.shape, np.float32), np.empty(count), gaps, projected)
    scratch, tables = np.empty(PANEL + n_bits, np.float32), np.empty(4 * n_bits, np.uint8)
    block = np.empty(BLOCK, np.float32)
    for query in range(count):
        for number in range(slots.shape[1]):
            slot, cell = slots[query, number], owners[query, number]
            for n_errors in range(2):
                enter_cell(cells, cell, gaps[query, cell], projected[query], np.float64(n_errors), scratch, tables)
                block_lows(cells.blocks, slot // BLOCK, n_bits // 8, tables, scratch, FAR, block)
                lows[n_errors, query, number] = block[slot % BLOCK]
