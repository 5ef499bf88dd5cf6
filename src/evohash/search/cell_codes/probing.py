"""The search of codes in cell order: one call for one query or for a batch, which reads each cell once in a round.

Within a cell all bounds are safe. Whole cells are left out by their *floor*, a score that their rows very seldom
beat: a measured factor times the squared distance from the query to the cell's *border*.
Rows compete by their *standing*, which is the score unless that lies below the floor. So the answer is the exact
k best by standing, and does not depend on the order of the visits, the batch, or how the rows are cut into segments.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel, rare_callee
from evohash.search.cell_codes.codebook import Cells
from evohash.search.cell_codes.scores import enter_cell, least_product, query_share, score_of, size_of
from evohash.search.cells.panels import compare, place_of
from evohash.search.hits import NO_HIT
from evohash.simd.cell_blocks import BLOCK, fill_tables
from evohash.simd.cell_panels import least
from evohash.simd.code_blocks import dot, spread_signs, sums_reaching
from evohash.simd.words import lowest_bit

_FAR = 3e38
_FARTHEST_BORDER = np.float32(1e30)  # so that a floor stays below _FAR
_BELOW_FLOOR = np.float32(2.0**-10)  # how much the score still counts there
# In an early round, a query visits the cells whose border is within this share of its k-th standing so far.
_ROUNDS = (0.0, 0.01, 1.0)
_SPARE_CANDIDATES = 256
_FIRST_STRIDE = 16


class Order(NamedTuple):
    """See `CellOrder`."""

    n_rows: int
    counts: np.ndarray
    firsts: np.ndarray
    ranges: np.ndarray
    blocks: np.ndarray
    rows: np.ndarray


class Query(NamedTuple):
    """Heaps have the worst first. A key is the bits of a standing << 32 | position."""

    point: np.ndarray
    share: float
    hits: np.ndarray
    scores: np.ndarray  # of the hits
    highs: np.ndarray  # keys that k rows are sure to match


class Scratch(NamedTuple):
    residual: np.ndarray
    weights: np.ndarray
    signs: np.ndarray
    spare: np.ndarray
    tables: np.ndarray
    candidates: np.ndarray  # the least standing that a row may have << 32 | slot
    no_scores: np.ndarray


@kernel
def measure_borders(
    fields: tuple, separations: np.ndarray, points: np.ndarray, gaps: np.ndarray, borders: np.ndarray
) -> None:
    """Squared distances from each point to each centre, and to the plane halfway between it and the nearest centre."""
    compare(points, Cells(*fields).centre_panels, False, gaps)
    for query in range(len(points)):
        own, out = gaps[query], borders[query]
        own[len(separations) :] = np.inf
        first = least(own, 0, len(own))
        apart = separations[min(place_of(own, 0, len(own), first), len(separations) - 1)]
        for cell in range(len(separations)):
            beyond = own[cell] - first
            out[cell] = min(
                beyond / (np.float32(4) * apart[cell] + np.float32(1e-30)) * beyond, own[cell], _FARTHEST_BORDER
            )


@callee
def _key(score: float, floor: float, place: int) -> np.int64:
    raised = floor + _BELOW_FLOOR * score
    return np.int64(np.float32(score if score > raised else raised).view(np.int32)) << 32 | place


@callee
def _bound(key: int) -> float:
    return _FAR if key == NO_HIT else np.float64(np.int32(key >> 32).view(np.float32))


@callee
def _replace_worst(heap: np.ndarray, key: int, scores: np.ndarray, score: float) -> None:
    """`scores` move with their keys, unless there are none."""
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        child += child + 1 < len(heap) and heap[np.uint64(child + 1)] > heap[np.uint64(child)]
        if heap[np.uint64(child)] <= key:
            break
        if len(scores):
            scores[place] = scores[child]
        heap[np.uint64(place)], place = heap[np.uint64(child)], child
    heap[np.uint64(place)] = key
    if len(scores):
        scores[place] = score


@callee
def _row_of(order: Order, slot: int) -> int:
    """A damaged file must not lead outside the segment."""
    number = order.rows[np.uint64(slot)]
    return min(int(np.int64(number[0]) | np.int64(number[1]) << 8 | np.int64(number[2]) << 16), order.n_rows - 1)


@callee
def _read(cells: Cells, order: Order, slot: int, scratch: Scratch) -> tuple[float, int]:
    """Set the slot's signs. Returns their product with the weights, and the level of its size."""
    n_bytes, lane = (cells.sign_bits + 7) // 8, slot & BLOCK - 1
    at = (slot - lane) * (n_bytes + 1) + 4 * (lane & 15) + (lane >> 4)
    spread_signs(order.blocks, at, n_bytes, BLOCK, scratch.signs)
    return dot(scratch.weights, scratch.signs, len(scratch.signs)), order.blocks[np.uint64(at + BLOCK * n_bytes)]


@rare_callee
def _measure(
    cells: Cells,
    order: Order,
    cell: int,
    base: float,
    floor: float,
    offset: int,
    count: int,
    query: Query,
    scratch: Scratch,
) -> None:
    """Work out the sizes of the candidates that may still be among the best."""
    for candidate in scratch.candidates[:count]:
        if candidate >> 32 <= query.highs[0] >> 32:
            slot = candidate & 0xFFFFFFFF
            product = _read(cells, order, slot, scratch)[0]
            score = score_of(cells.radius, base, product, size_of(cells, cell, scratch.signs, scratch.spare))
            key = _key(score, floor, offset + _row_of(order, slot))
            if key < query.hits[0]:
                _replace_worst(query.hits, key, query.scores, score)


@callee
def _visit(
    cells: Cells,
    order: Order,
    allowed: np.ndarray,
    offset: int,
    cell: int,
    gap: float,
    floor: float,
    query: Query,
    scratch: Scratch,
) -> None:
    radius, weights, highs = cells.radius, scratch.weights, query.highs
    base = query.share + enter_cell(cells, cell, query.point, gap, scratch.residual, weights)
    per_step = 1 / np.float64(fill_tables(weights, weights, 0.0, len(weights), scratch.spare, scratch.tables))
    # An entry is 16 plus its nibble's share of the product in steps, rounded down.
    at_zero = 16 * (len(weights) // 4) - (cells.sign_bits + 3) // 4 - 0.1
    intercept, slope = least_product(radius, base, _bound(highs[0]))
    first, stop, pitch = order.firsts[cell], order.firsts[cell + 1], ((cells.sign_bits + 7) // 8 + 1) * BLOCK
    end, count = BLOCK * first + order.counts[cell], 0
    # With no bound yet, rows in ascending size would each displace the last. So blocks are first taken far apart.
    stride = _FIRST_STRIDE if highs[0] == NO_HIT else 1
    for turn in range(stride):
        for block in range(first + (7 * turn + stride // 2) % stride, stop, stride):
            lowest, step = order.ranges[np.uint64(block), 0], order.ranges[np.uint64(block), 1]
            needed = (intercept + min(slope * lowest, slope * (lowest + 255 * step))) * per_step + at_zero
            needed = np.int64(min(max(needed, 0.0), 65536.0))
            passed = sums_reaching(order.blocks, block * pitch, len(weights) // 8, scratch.tables, needed)
            while passed:
                slot = BLOCK * block + lowest_bit(passed)
                passed &= passed - 1
                if slot >= end or (len(allowed) and not allowed[_row_of(order, slot)]):
                    continue
                product, level = _read(cells, order, slot, scratch)
                one = score_of(radius, base, product, lowest + max(level - 0.501, 0.0) * step)
                other = score_of(radius, base, product, lowest + (level + 0.501) * step)
                low, high = _key(min(one, other), floor, slot), _key(max(one, other), floor, 0)
                if low >> 32 > highs[0] >> 32:
                    continue
                scratch.candidates[count], count = low, count + 1
                if high < highs[0]:
                    _replace_worst(highs, high, scratch.no_scores, np.float32(0))
                    intercept, slope = least_product(radius, base, _bound(highs[0]))
                if count == len(scratch.candidates):
                    _measure(cells, order, cell, base, floor, offset, count, query, scratch)
                    count = 0
    if count:
        _measure(cells, order, cell, base, floor, offset, count, query, scratch)


@kernel
def probe(
    fields: tuple,
    ordered: tuple,
    allowed: np.ndarray,
    offset: int,
    points: np.ndarray,
    gaps: np.ndarray,
    borders: np.ndarray,
    factor: float,
    hits: np.ndarray,
    scores: np.ndarray,
    highs: np.ndarray,
) -> None:
    """Improve each query's heaps by the rows of one segment, whose first has the position `offset`.

    `allowed` has a byte for each row, or is empty. `borders` is (cells, queries), and a floor is `factor` times one.
    """
    cells, order, n_queries = Cells(*fields), Order(*ordered), len(points)
    vectors = np.zeros((3, cells.grams.shape[1]), np.float32)
    weights, signs, spare = vectors[0], vectors[1], vectors[2]
    tables, candidates = np.empty(4 * len(weights), np.uint8), np.empty(8 * hits.shape[1] + _SPARE_CANDIDATES, np.int64)
    scratch = Scratch(np.empty(points.shape[1], np.float32), weights, signs, spare, tables, candidates, weights[:0])
    shares, done, limits = np.empty(n_queries), np.empty(n_queries, np.float32), np.empty(n_queries, np.float32)
    for number in range(n_queries):
        shares[number], limits[number] = query_share(cells, points[number]), -1
    for share in _ROUNDS:
        for number in range(n_queries):
            bound = _bound(highs[number, 0])
            limit = share * bound if share < 1 else min((bound * (1 + 1e-6) + 1e-30) / factor, _FAR)
            done[number], limits[number] = limits[number], max(limits[number], limit)
        for cell in range(len(borders)):
            own = borders[cell]
            for number in range(n_queries if order.counts[cell] else 0):
                if (own[number] <= limits[number]) & (own[number] > done[number]):
                    floor = np.float32(factor * own[number])
                    if floor <= _bound(highs[number, 0]):
                        query = Query(points[number], shares[number], hits[number], scores[number], highs[number])
                        _visit(cells, order, allowed, offset, cell, gaps[number, cell], floor, query, scratch)
