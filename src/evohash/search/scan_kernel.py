"""The scan's inner loop, one for every distance.

A block of codes is laid out as planes of digits once, and stays in the first-level cache while each query of a batch
sums its tables over them. For Hamming distance those sums are the distances. For the others they are lower bounds,
scaled to the query's ceiling, and the few rows that pass are scored exactly.

A hit is one int64 key, score << 32 | position, so that sorting keys breaks ties by position. The score is the Hamming
distance or the bits of the float32 distance, which sort alike. A query's ceiling is the lowest score that it rejects.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.hits import NO_HIT
from evohash.search.queries import Queries
from evohash.search.quickselect import select
from evohash.simd.counting import COUNTED_WIDTHS, QUERY_REPEATS, count_differences, count_long_differences
from evohash.simd.memory import aligned_bytes
from evohash.simd.tiles import (
    MOST_TABLE_BYTES,
    SPARE_BYTES,
    SPARE_PLANES,
    TILE,
    at_most,
    planes_for,
    sum_tables,
    transpose,
    widen,
    write_tables,
)
from evohash.simd.words import lowest_bit, popcount

HAMMING, WEIGHTED, SPHERICAL = range(3)
INFINITY = 0x7F800000

_BLOCK_BYTES, _BLOCK_ROWS = 24_576, 8 * TILE
# Up to 128 bits, bounds are summed in one byte. Longer codes would lose too much to rounding, so each 64 bits have a
# byte's range to themselves, with room above the ceiling's share of it.
_NARROW_WIDTH, _NARROW_LIMIT = 16, 254
_GROUP_WIDTH, _GROUP_LIMIT = 8, 200
_LONG_WIDTH = max(COUNTED_WIDTHS)
_STALE = -2  # in place of a limit: the query's tables are to be made for its ceiling
_NO_WEIGHTS = np.empty((0, 0), np.float32)


class Batch(NamedTuple):
    """Queries and their hits so far. Every array has a row for each query; only WEIGHTED has `weights`."""

    kind: int
    k: int
    n_bits: int
    counted: bool
    codes: np.ndarray
    weights: np.ndarray
    ceilings: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


def new_batch(queries: Queries, n_bits: int, k: int, ceilings: np.ndarray) -> Batch:
    """With k = 0 a query keeps all its hits, as its first `counts` keys.

    Otherwise one that holds 2k keeps the best k and lowers its ceiling. They are the lowest of its first 2k keys.
    """
    kind = SPHERICAL if queries.spherical else HAMMING if queries.weights is None else WEIGHTED
    weights = _NO_WEIGHTS if queries.weights is None else queries.weights
    keys, counts = np.empty((len(ceilings), capacity(k)), np.int64), np.zeros(len(ceilings), np.int64)
    keys[:, : 2 * k] = NO_HIT
    counted = kind == HAMMING and counts_bits(n_bits, len(ceilings))
    return Batch(kind, k, n_bits, counted, queries.codes, weights, ceilings.astype(np.int64), keys, counts)


def counts_bits(n_bits: int, n_queries: int) -> bool:
    """Whether a Hamming scan counts bits in the rows as they lie. Laying them out pays from the second query on."""
    return n_queries == 1 and n_bits % 8 == 0 and (n_bits // 8 in COUNTED_WIDTHS or n_bits // 8 > _LONG_WIDTH)


def capacity(k: int) -> int:
    return 2 * k + TILE if k else 2 * _BLOCK_ROWS + 1


@callee
def _fill_costs(code: np.ndarray, weights: np.ndarray, costs: np.ndarray) -> None:
    """costs[16 * nibble + value] is the weight of the bits in which that stored value differs from the query."""
    for nibble in range(2 * len(code)):
        own = 16 * nibble + (np.int64(code[nibble >> 1]) >> (4 - 4 * (nibble & 1)) & 15)
        costs[own] = 0.0
        for place in range(4):
            weight = weights[4 * nibble + 3 - place]
            for lower in range(1 << place):
                costs[own ^ lower ^ 1 << place] = costs[own ^ lower] + weight


@callee
def _fill_tables(kind: int, code: np.ndarray, weights: np.ndarray, ceiling: int, tables: np.ndarray) -> int:
    """Round costs down to bytes. Returns a limit that the sum of no row under the ceiling exceeds."""
    width = len(code)
    scale, surcharge = 1.0, 0.0
    limit = min(ceiling - 1, 8 * width)
    if kind != HAMMING and ceiling > 0:
        limit = _NARROW_LIMIT if width <= _NARROW_WIDTH else _GROUP_LIMIT * width // _GROUP_WIDTH
        bound = np.float64(np.int32(min(ceiling, INFINITY)).view(np.float32))
        if kind == SPHERICAL and ceiling < INFINITY:
            # differing / (shared + 0.1) < t  is  differing + t * (query's 1s that the row lacks) < t * (its 1s + 0.1)
            ones = 0.1
            for byte in code:
                ones += popcount(byte)
            surcharge, bound = bound, bound * ones
        scale = (limit + 0.99) / bound  # the last 0.01 is room for rounding in float32
    write_tables(code, width, weights, surcharge, scale, tables)
    return limit


@callee
def _exact_score(kind: int, codes: np.ndarray, at: int, queries: np.ndarray, query: int, costs: np.ndarray) -> np.int64:
    total = 0.0
    for byte in range(queries.shape[1]):
        value = np.int64(codes[np.uint64(at + byte)])
        high, low = np.uint64(32 * byte + (value >> 4)), np.uint64(32 * byte + 16 + (value & 15))
        total += costs[query, high] + costs[query, low]
    if kind == SPHERICAL:
        shared = 0
        for byte in range(queries.shape[1]):
            shared += popcount(codes[np.uint64(at + byte)] & queries[query, byte])
        total /= shared + 0.1
    return np.int64(np.float32(total).view(np.int32))


@callee
def _live_rows(allowed: np.ndarray, first: int, n_rows: int) -> int:
    """One bit for each of the 64 rows from `first` that exists and is allowed."""
    if first + 64 <= n_rows:
        return ~at_most(allowed, first, 0) if len(allowed) else -1
    bits = 0
    for row in range(first, n_rows):
        if len(allowed) == 0 or allowed[row]:
            bits |= 1 << (row - first)
    return bits


@callee
def _any_live(allowed: np.ndarray, first: int) -> bool:
    """False if the tile from `first` surely has no allowed row."""
    if first + TILE > len(allowed):
        return True
    barred = -1
    for word in range(TILE // 64):
        barred &= at_most(allowed, first + 64 * word, 0)
    return barred != -1


@callee
def _tile_address(codes: np.ndarray, at: int, padded: np.ndarray) -> np.int64:
    """Where the tile at byte `at` can be read whole: at the end of the codes, from a copy."""
    if at + len(padded) <= len(codes):
        return np.int64(codes.ctypes.data) + at
    for byte in range(len(codes) - at):
        padded[np.uint64(byte)] = codes[np.uint64(at + byte)]
    return np.int64(padded.ctypes.data)


@kernel
def scan(codes: np.ndarray, allowed: np.ndarray, row: int, offset: int, batch: Batch) -> int:
    """Append the hits among the flat `codes`, from `row` on, to the batch. Returns the row reached.

    `allowed` has a byte for each row, or is empty. `offset` is the position of row 0. With k = 0 the scan stops early
    when a query may lack the room for another block's hits.
    """
    kind, k, n_bits, counted, queries, given_weights, ceilings, keys, counts = batch
    n_queries, width = queries.shape
    weights, costs = np.empty((n_queries, 8 * width), np.float32), np.empty((n_queries, 32 * width))
    table_bytes, limits = MOST_TABLE_BYTES * width, np.empty(n_queries, np.int64)
    tables = aligned_bytes(table_bytes * n_queries)
    for query in range(n_queries):
        limits[query] = _STALE
        for bit in range(8 * width):
            weights[query, bit] = 0 if bit >= n_bits else given_weights[query, bit] if kind == WEIGHTED else 1
        if kind != HAMMING:
            _fill_costs(queries[query], weights[query], costs[query])

    n_planes, group = planes_for(width), planes_for(2 * _GROUP_WIDTH if kind == HAMMING else _GROUP_WIDTH)
    n_tiles = max(1, min(_BLOCK_BYTES // n_planes, _BLOCK_ROWS) // TILE) if n_queries > 1 else 1
    planes, firsts = aligned_bytes((n_tiles * n_planes + SPARE_PLANES) * TILE), np.empty(n_tiles, np.int64)
    padded, narrow, sums = aligned_bytes(TILE * width + SPARE_BYTES), aligned_bytes(TILE), np.empty(TILE, np.uint16)
    repeated = aligned_bytes(QUERY_REPEATS * width * counted)
    for byte in range(len(repeated)):
        repeated[byte] = queries[0, byte % width]

    n_rows, full = len(codes) // width, False
    while row < n_rows and not full:
        laid, limit = 0, min(ceilings[0] - 1, n_bits)
        if limit < 0 and n_queries == 1:  # it has k rows at distance 0
            return n_rows
        while laid < n_tiles and row < n_rows:
            if _any_live(allowed, row):
                address, firsts[laid] = _tile_address(codes, row * width, padded), row
                if not counted:
                    transpose(address, width, planes, laid * n_planes * TILE)
                    laid += 1
                elif width > _LONG_WIDTH or limit > _NARROW_LIMIT:
                    laid += count_long_differences(address, width, repeated, sums, limit)
                elif count_differences(address, width, repeated, narrow, limit):
                    widen(narrow, sums, False)
                    laid += 1
            row += TILE

        for query in range(n_queries):
            for tile in range(laid):
                limit, at, start = limits[query], tile * n_planes * TILE, query * table_bytes
                if limit == _STALE:
                    limit = _fill_tables(kind, queries[query], weights[query], ceilings[query], tables[start:])
                    limits[query] = limit
                if limit < 0:
                    break
                if counted:
                    pass  # the one tile's sums are made
                elif limit > _NARROW_LIMIT:  # sums that pass 255 are made a group of planes at a time
                    for first in range(0, n_planes, group):
                        sum_tables(planes, at, tables, start, first, min(group, n_planes - first), narrow, 0)
                        widen(narrow, sums, first > 0)
                elif sum_tables(planes, at, tables, start, 0, n_planes, narrow, limit):
                    widen(narrow, sums, False)
                else:
                    continue
                count, ceiling = counts[query], ceilings[query]
                for word in range(TILE // 64):
                    passed = at_most(sums, 64 * word, limit) & _live_rows(allowed, firsts[tile] + 64 * word, n_rows)
                    while passed:
                        lane = 64 * word + lowest_bit(passed)
                        passed &= passed - 1
                        hit, score = firsts[tile] + lane, np.int64(sums[lane])
                        if kind != HAMMING:
                            score = _exact_score(kind, codes, hit * width, queries, query, costs)
                        keys[query, count] = score << 32 | offset + hit
                        count += score < ceiling
                keys[query, count] = NO_HIT
                if k == 0:
                    full |= count > _BLOCK_ROWS
                elif count >= 2 * k:
                    # Rows come in order, so one that only ties with the k-th has lost.
                    ceilings[query], count = select(keys[query], count, k) >> 32, k
                    limits[query] = ceilings[query] - 1 if kind == HAMMING else _STALE  # Hamming's are not scaled
                counts[query] = count
    return row
