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
from evohash.simd.words import either, prefetch, prefetch_far
from evohash.vectors.metric import COSINE, DOT


@callee
def find_cell(query: Query, part: Part, slot: int) -> int:
    """The slot's cell. It starts to fetch what `refined_distance` reads first."""
    starts, cell, size = part.starts, 0, len(part.starts) - 1
    while size > 1:
        half = size // 2
        cell, size = cell + either(starts[np.uint64(cell + half)] <= slot, half, 0), size - half
    factors = (slot // BLOCK + 1) * part.blocks.shape[1] - FACTOR_BYTES * BLOCK + 4 * (slot % BLOCK)
    prefetch(query.exact_gaps, cell)
    prefetch(part.blocks, factors)
    prefetch(part.blocks, factors + 4 * BLOCK)
    return cell


@callee
def fetch_first_layer(part: Part, slot: int) -> None:
    start = slot // BLOCK * part.blocks.shape[1]
    for byte in range(start, start + part.blocks.shape[1] - FACTOR_BYTES * BLOCK, BLOCK):
        prefetch_far(part.blocks, byte)


@callee
def refined_distance(book: Book, query: Query, part: Part, slot: int, cell: int, code: np.ndarray) -> float:
    second, blocks = book.second, part.blocks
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
    squared = max(estimate + offset, 0.0) * (1 / query.factor) ** 2.0
    if book.opcode == COSINE:
        return 1.0 if query.is_zero else min(squared / 2, 2.0)
    return np.sqrt(squared)
