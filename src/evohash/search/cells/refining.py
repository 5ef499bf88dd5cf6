"""A row's distance from both its layers of bits, for a search that has no vectors. See estimates.py for the terms.

The second layer's levels y and its decoder V give back what the first leaves of the residual:

    r  ≈  shrink * gain * W b  +  error bar * V y
"""

import numpy as np

from evohash.runtime.jit import callee
from evohash.search.cells.centres import exact_gap
from evohash.search.cells.estimates import beyond_centre
from evohash.search.cells.prepared import Book, Part, Query
from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES
from evohash.simd.layers import factor_at, first_product, second_product
from evohash.vectors.metric import COSINE, DOT


@callee
def _cell_at(starts: np.ndarray, slot: int) -> int:
    cell, size = 0, len(starts) - 1
    while size > 1:
        half = size // 2
        cell, size = cell + half * (starts[np.uint64(cell + half)] <= slot), size - half
    return cell


@callee
def refined_distance(book: Book, query: Query, part: Part, slot: int, code: np.ndarray) -> float:
    second, blocks, cell = book.second, part.blocks, _cell_at(part.starts, slot)
    if np.isnan(query.exact_gaps[cell]):
        query.exact_gaps[cell] = exact_gap(book.centres, query.point, cell)
    gap, width = query.exact_gaps[cell], blocks.shape[1] // BLOCK - FACTOR_BYTES
    share, block, lane = beyond_centre(book, cell, gap)[0], slot // BLOCK * blocks.shape[1], slot % BLOCK
    at = block + BLOCK * width + 4 * lane
    offset, halves = factor_at(blocks, at, 0, -1), at + 4 * BLOCK
    gain, bar = factor_at(blocks, halves, 0, -0x10000), factor_at(blocks, halves, 16, -1)
    # A central cell's offsets hold the whole term with Wᵀc, of which only the shrunk part is due.
    due, start = 1 - book.is_central[cell] / second.shrink, block + 4 * (lane % 16) + lane // 16
    first = first_product(blocks, start, 8 * width, query.projected, book.projected_centres[cell], share * due)
    theirs = second.projected_centres[cell]
    rest = second_product(code, second.runs, second.curves, query.second_projected, theirs, share)
    estimate = gap - 2 * (second.shrink * gain * first + bar * np.float64(rest))
    if book.opcode == DOT:
        return (estimate - 2 * share * offset) / query.factor if query.factor > 0 else 0.0
    squared = max(estimate + offset, 0.0) / query.factor / query.factor
    return min(squared / 2, 2.0) if book.opcode == COSINE else np.sqrt(squared)
