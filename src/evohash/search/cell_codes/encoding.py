"""Finding a row's code: bits in each of its nearest cells, then a longer search in the cell that left the least error.

Every sum runs in a fixed order, so a row gets the same code in any batch.
"""

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cells.panels import compare, place_of
from evohash.search.cells.residual_code import flip_signs
from evohash.simd.cell_panels import PANEL, least
from evohash.simd.code_blocks import dot, times_square
from evohash.simd.memory import aligned

TRIED_CELLS = 3
UPHILL_FLIPS_PER_BIT = 0.4
# A row that is coded in another cell than its nearest is charged this many times its squared distance to that cell's
# border. Where the errors are tiny, rows would otherwise stray into cells that their neighbours never probe.
BORDER_CHARGE = 2.0

_ROWS_AT_ONCE = 32


def code_bits(book: Codebook, rows: np.ndarray) -> np.ndarray:
    """bool (rows, n_bits), for float32 rows."""
    cells, rows = book.cells, np.ascontiguousarray(rows, np.float32)
    tried, gaps = nearest_cells(rows, cells.centre_panels, book.n_cells, TRIED_CELLS)
    borders = np.square(gaps - gaps[:, :1]) / (4 * book.separations[tried[:, :1], tried] + 1e-30)
    charges, width = BORDER_CHARGE * np.minimum(borders, gaps), cells.grams.shape[1]
    order = np.argsort(tried.ravel().astype(np.uint16), kind="stable")  # so that each cell's matrices are read once
    signs, projected = aligned((2, len(rows), width), np.float32)
    chosen, scratch = np.empty(len(rows), np.int64), aligned((3, width), np.float32)
    matrices = cells.centres, cells.decoders, cells.grams, book.guessers
    visits = tried.ravel()[order], order // tried.shape[1], charges.ravel()[order]
    _try_cells(rows, *visits, cells.sign_bits, *matrices, chosen, signs, projected, scratch)
    order, flips = np.argsort(chosen.astype(np.uint16), kind="stable"), int(UPHILL_FLIPS_PER_BIT * cells.sign_bits)
    _search_on(order, chosen, cells.grams, flips, signs, projected, scratch)
    numbers = chosen[:, None] >> np.arange(book.cell_bits)[::-1] & 1
    return np.hstack([numbers > 0, signs[:, : cells.sign_bits] > 0])


def nearest_cells(
    rows: np.ndarray, centre_panels: np.ndarray, n_cells: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The cells and the squared distances to their centres, (rows, min(count, n_cells)), nearest first."""
    shape = len(rows), min(count, n_cells)
    nearest, squares = np.empty(shape, np.int64), np.empty(shape)
    _find_nearest(rows, centre_panels, n_cells, nearest, squares)
    return nearest, squares


@kernel
def _find_nearest(rows: np.ndarray, panels: np.ndarray, n_cells: int, nearest: np.ndarray, squares: np.ndarray) -> None:
    width = PANEL * len(panels)
    gaps = np.empty((_ROWS_AT_ONCE, width), np.float32)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[first : first + _ROWS_AT_ONCE]
        compare(some, panels, False, gaps)
        for row in range(len(some)):
            own = gaps[row]
            own[n_cells:] = np.inf
            for number in range(nearest.shape[1]):
                cell = min(place_of(own, 0, width, least(own, 0, width)), n_cells - 1)
                nearest[first + row, number], squares[first + row, number], own[cell] = cell, own[cell], np.inf


@kernel
def _try_cells(
    rows: np.ndarray,
    cells: np.ndarray,
    owners: np.ndarray,
    charges: np.ndarray,
    n_bits: int,
    centres: np.ndarray,
    decoders: np.ndarray,
    grams: np.ndarray,
    guessers: np.ndarray,
    chosen: np.ndarray,
    best_signs: np.ndarray,
    best_projected: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Code each row `owners[i]` in `cells[i]`, and keep each row's best cell, its bits b and Wᵀr."""
    width, n_dimensions = grams.shape[1], rows.shape[1]
    residuals = np.empty((_ROWS_AT_ONCE, n_dimensions), np.float32)
    projected, signs = np.empty((_ROWS_AT_ONCE, width), np.float32), np.empty((_ROWS_AT_ONCE, width), np.float32)
    pulls, errors = np.empty((_ROWS_AT_ONCE, width), np.float32), np.empty(len(rows))
    chosen[:], first = -1, 0
    while first < len(cells):
        cell, count = cells[first], 0
        centre, gram, guesser = centres[cell], grams[cell], guessers[cell]
        while count < _ROWS_AT_ONCE and first + count < len(cells) and cells[first + count] == cell:
            row = rows[owners[first + count]]
            for column in range(n_dimensions):
                residuals[count, column] = row[column] - centre[column]
            count += 1
        compare(residuals[:count], decoders[cell], True, projected)
        for number in range(count):
            times_square(projected[number], guesser, width, signs[number])
            for bit in range(width):
                signs[number, bit] = np.copysign(np.float32(bit < n_bits), signs[number, bit])
        for number in range(count):
            _set_pulls(signs[number], gram, projected[number], pulls[number])
        flip_signs(signs[:count], pulls[:count], gram, 0, scratch)
        for number in range(count):
            owner, own, residual = owners[first + number], signs[number], residuals[number]
            _set_pulls(own, gram, projected[number], pulls[number])
            error = charges[first + number] + dot(residual, residual, n_dimensions // 8 * 8)
            for column in range(n_dimensions // 8 * 8, n_dimensions):
                error += residual[column] * residual[column]
            error -= dot(own, projected[number], width) + dot(own, pulls[number], width)
            if chosen[owner] < 0 or error < errors[owner]:
                chosen[owner], errors[owner] = cell, error
                for bit in range(width):
                    best_signs[owner, bit], best_projected[owner, bit] = own[bit], projected[number, bit]
        first += count


@callee
def _set_pulls(signs: np.ndarray, gram: np.ndarray, projected: np.ndarray, pulls: np.ndarray) -> None:
    """pulls = Wᵀ(r - W b)."""
    times_square(signs, gram, len(gram), pulls)
    for bit in range(len(gram)):
        pulls[bit] = projected[bit] - pulls[bit]


@kernel
def _search_on(
    order: np.ndarray,
    chosen: np.ndarray,
    grams: np.ndarray,
    uphill_flips: int,
    signs: np.ndarray,
    projected: np.ndarray,
    scratch: np.ndarray,
) -> None:
    pulls = np.empty((1, grams.shape[1]), np.float32)
    for row in order:
        _set_pulls(signs[row], grams[chosen[row]], projected[row], pulls[0])
        flip_signs(signs[row : row + 1], pulls, grams[chosen[row]], uphill_flips, scratch)
