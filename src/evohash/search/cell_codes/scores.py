"""The *score* of a code: the squared distance from a query q to its reconstruction x = c + W b.

Where all rows lie on a sphere, x is first moved onto it. With the sphere's middle as the origin, and its radius R:

    no sphere:  |q - c|² + size - 2 (Wᵀ(q - c)) · b                size = |W b|²
    a sphere:   2 R² - 2 R (q · c + (Wᵀq) · b) / size              size = |x|

So a query brings a *base* and *weights* for each cell, and a row its bits and its *size*.
"""

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cell_codes.codebook import Cells
from evohash.search.cells.panels import compare
from evohash.simd.cell_panels import PANEL, compare_one
from evohash.simd.code_blocks import dot, spread_signs, times_square

# A shorter reconstruction, such as that of a row of zeros, has no direction to be trusted.
SHORTEST_SHARE = 0.25


@callee
def enter_cell(
    cells: Cells, cell: int, point: np.ndarray, gap: float, residual: np.ndarray, weights: np.ndarray
) -> float:
    """Set the weights and return the base, given the query's squared distance to the centre."""
    centre, panels = cells.centres[cell], cells.decoders[cell]
    for column in range(len(point)):
        residual[column] = point[column] - centre[column]
    for panel in range(len(panels)):
        compare_one(residual, len(residual), panels[panel], True, weights[PANEL * panel :], 0)
    if cells.radius == 0:
        return np.float64(gap)
    for bit in range(len(weights)):
        weights[bit] += cells.projected_centres[cell, bit]
    return (cells.centre_squares[cell] - gap) / 2


@callee
def query_share(cells: Cells, point: np.ndarray) -> float:
    """What a query adds to the base of every cell."""
    squares = 0.0
    for column in range(len(point) if cells.radius else 0):
        squares += (point[column] - cells.origin[column]) ** 2
    return squares / 2


@callee
def score_of(radius: float, base: float, product: float, size: float) -> np.float32:
    """Not below 0."""
    score = base + size - 2 * np.float64(product) if radius == 0 else 2 * radius * (radius - (base + product) / size)
    return np.float32(score if score > 0 else 0.0)


@callee
def least_product(radius: float, base: float, bound: float) -> tuple[float, float]:
    """A row's score passes `bound` only if weights · b is at least the first plus the second times its size."""
    if radius == 0:
        return (base * (1 - 1e-12) - bound * (1 + 1e-6)) / 2, 0.5 - 1e-12
    return -base - 1e-12 * abs(base), radius * (1 - 1e-12) - bound * (1 + 1e-6) / (2 * radius)


@callee
def size_of(cells: Cells, cell: int, signs: np.ndarray, spare: np.ndarray) -> float:
    width = len(signs)
    for bit in range(cells.sign_bits, width):
        signs[bit] = 0
    times_square(signs, cells.grams[cell], width, spare)
    squares = np.float64(dot(signs, spare, width))
    if cells.radius == 0:
        return squares
    squares += cells.centre_squares[cell] + 2 * np.float64(dot(signs, cells.projected_centres[cell], width))
    return np.sqrt(max(squares, (SHORTEST_SHARE * cells.radius) ** 2))


@kernel
def measure_sizes(fields: tuple, cell: int, bits: np.ndarray, sizes: np.ndarray) -> None:
    """For rows of one cell, with a byte for each bit."""
    cells = Cells(*fields)
    signs, spare = np.empty(cells.grams.shape[1], np.float32), np.empty(cells.grams.shape[1], np.float32)
    for row in range(len(bits)):
        own = bits[row]
        for bit in range(len(own)):
            signs[bit] = np.float32(1) if own[bit] else np.float32(-1)
        sizes[row] = size_of(cells, cell, signs, spare)


@kernel
def score_all(
    fields: tuple, point: np.ndarray, ends: np.ndarray, packed: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    """The plain scan, of rows that are sorted by cell. `packed` holds each one's b."""
    cells = Cells(*fields)
    weights, signs = np.empty(cells.grams.shape[1], np.float32), np.zeros(cells.grams.shape[1], np.float32)
    residual, gaps = np.empty(len(point), np.float32), np.empty((1, PANEL * len(cells.centre_panels)), np.float32)
    compare(point.reshape(1, -1), cells.centre_panels, False, gaps)
    share, start, n_bytes = query_share(cells, point), 0, packed.shape[1]
    for cell in range(len(ends)):
        base = share + enter_cell(cells, cell, point, gaps[0, cell], residual, weights)
        for row in range(start, ends[cell]):
            spread_signs(packed, row * n_bytes, n_bytes, 1, signs)
            out[row] = score_of(cells.radius, base, dot(weights, signs, len(signs)), sizes[row])
        start = ends[cell]
