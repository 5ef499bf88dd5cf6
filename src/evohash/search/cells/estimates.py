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

import numpy as np

from evohash.runtime.jit import callee, rare_callee
from evohash.search.cells.byte_matrix import add_products
from evohash.search.cells.centres import exact_gap, measure_gaps, nearest_in
from evohash.search.cells.prepared import Batch, Book, Query
from evohash.search.cells.space import inverse_length, place
from evohash.simd.cell_blocks import LARGEST_ENTRY, fill_tables
from evohash.simd.cell_panels import PANEL, least
from evohash.simd.distances import inner_products, squared_gap
from evohash.simd.words import with_last_bits
from evohash.vectors.metric import DOT, EUCLIDEAN

FAR = 3e38  # still finite in float32

_SHARED_NOISE = 0.03  # the squared error of rounded tables, relative to that of the code
_LEAST_KEY = np.float32(1e-36)
_CLOSE = 1 / 64  # |q - s c|² over |q|², below which 16 bits of the query are too few


@callee
def prepare(book: Book, batch: Batch, count: int, is_range: bool) -> None:
    """From the queries' vectors, all that is known of them before any cell is entered."""
    for number in range(count):
        query = batch.queries[number]
        factor = 1.0 if book.opcode == EUCLIDEAN else inverse_length(query.vector)
        place(query.vector, factor, book.origin, 1.0 if book.opcode == DOT else book.scale, query.point)
        query.factor = 2 * factor * book.scale if book.opcode == DOT else book.scale
        query.is_zero = factor == 0
        _fill(query.projected, 0.0)
        _fill(query.second_projected, 0.0)
        if book.is_layered:
            _fill(query.exact_gaps, np.nan)
    measure_gaps(book.centres, batch.room, batch.points[:count], batch.gaps, batch.least_gaps)
    _project(book, batch, 0, count, False)
    for number in range(count):
        query = batch.queries[number]
        least_gaps, square = query.least_gaps, inner_products(query.point, query.point)[0]
        query.slack, query.first_gap = 3e-7 * np.sqrt(square) + 1e-18, least(least_gaps, 0, len(least_gaps))
        query.first_cell = nearest_in(query.gaps, least_gaps, query.first_gap)
        share, squared = beyond_centre(book, query.first_cell, query.first_gap)
        if squared < _CLOSE * square:
            _project(book, batch, number, number + 1, True)
        query.described = _described(book, query, share, squared)
        query.worth = _fill_tables(query, query.projected, 0.0, batch.terms, query.tables)
        _set_keys(book, query, is_range)


@callee
def _set_keys(book: Book, query: Query, is_range: bool) -> None:
    """Cells are taken in the order of their *keys*: gap + bias, less the least of those. The nearest comes first.

    A key's last bits are its cell's number, so that finding the least finds the cell.
    In a search for all rows within a range no bias holds a cell back: a near copy may lie just across the border.
    """
    gaps, biases, keys, mask = query.gaps, book.biases, query.keys, book.cell_mask
    for cell in range(len(keys)):
        keys[cell] = gaps[cell] + biases[cell]
    lowest = least(keys, 0, len(keys))
    if is_range and book.opcode != DOT:
        for cell in range(len(keys)):
            keys[cell] = min(keys[cell], lowest + max(gaps[cell] - np.float32(query.first_gap), np.float32(0)))
    for cell in range(len(keys)):
        keys[cell] = with_last_bits(keys[cell] - lowest + _LEAST_KEY, mask, cell)
    keys[query.first_cell] = with_last_bits(_LEAST_KEY / np.float32(4), mask, query.first_cell)
    for cell in range(len(book.is_central), len(keys)):
        keys[cell] = np.inf
    for panel in range(len(keys) // PANEL):
        query.least_gaps[panel] = least(keys, PANEL * panel, PANEL)


@callee
def _fill(values: np.ndarray, value: float) -> None:
    for number in range(len(values)):
        values[number] = value


@callee
def _project(book: Book, batch: Batch, first: int, end: int, of_rest: bool) -> None:
    add_products(book.decoder, batch.room, batch.points[first:end], batch.projected[first:], of_rest)
    if book.n_axes:
        add_products(book.second.decoder, batch.room, batch.points[first:end], batch.second_projected[first:], of_rest)


@rare_callee
def _fill_tables(query: Query, theirs: np.ndarray, share: float, terms: np.ndarray, tables: np.ndarray) -> float:
    return fill_tables(query.projected, theirs, share, len(theirs), terms[PANEL:], tables)


@callee
def beyond_centre(book: Book, cell: int, gap: float) -> tuple[float, float]:
    """s, and |q - s c|²."""
    if book.opcode != DOT:
        return 1.0, max(float(gap), 0.0)
    share = -0.5 * gap / book.centre_squares[cell] if book.centre_squares[cell] > 1e-20 else 0.0
    return share, max(1 + 0.5 * gap * share, 1e-6)


@callee
def _described(book: Book, query: Query, share: float, squared: float) -> float:
    """How much of the query's offset from its nearest cell the decoder sees: 1 or more for a query like the rows."""
    own, theirs = query.projected, book.projected_centres[query.first_cell]
    seen = np.float64(squared_gap(own, theirs))
    if book.opcode == DOT:
        seen = share * seen + (1 - share) * (inner_products(own, own)[0] - share * inner_products(theirs, theirs)[0])
    return seen / (squared * book.least_gain) if squared * book.least_gain > 0 else 1.0


@callee
def enter_cell(book: Book, batch: Batch, query: Query, cell: int, rough_gap: float) -> None:
    """Set the batch's `terms` for `block_lows` and, unless the cell is central, its `tables`."""
    is_central, terms = book.is_central[cell], batch.terms
    gap = rough_gap if is_central else exact_gap(book.centres, query.point, cell)
    (share, squared), worth = beyond_centre(book, cell, gap), query.worth
    if is_central:
        squared += _SHARED_NOISE * share * share * book.centre_squares[cell]
    else:
        worth = _fill_tables(query, book.projected_centres[cell], share, terms, batch.tables)
    terms[0], terms[1] = gap, -2 * share if book.opcode == DOT else 1.0
    terms[2], terms[3] = worth * LARGEST_ENTRY * (len(query.projected) // 4), -2 * worth
    terms[4] = -2 * query.n_errors * np.sqrt(squared)
