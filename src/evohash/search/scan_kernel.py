"""The scan's inner loop, one for every distance.

A block of codes is laid out as nibble planes once, and stays in the first-level cache while each query of a batch sums
its 16-entry tables over them. For Hamming distance those sums are the distances. For the others they are lower bounds,
scaled to the query's ceiling, and the few rows that pass are scored exactly.

A hit is one int64 key, score << 32 | position, so that sorting keys breaks ties by position. The score is the Hamming
distance or the bits of the float32 distance, which sort alike. A query's ceiling is the lowest score that it rejects.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.simd.tiles import (
    COUNTED_WIDTHS,
    LOAD_BYTES,
    QUERY_REPEATS,
    TILE,
    at_most,
    count_differences,
    sum_tables,
    transpose,
    widen,
)
from evohash.simd.words import lowest_bit, popcount

HAMMING, WEIGHTED, SPHERICAL = range(3)
INFINITY = 0x7F800000

_BLOCK_BYTES, _BLOCK_ROWS = 16_384, 8 * TILE
# Up to 128 bits, bounds are summed in one byte. Longer codes would lose too much to rounding, so each 64 bits have a
# byte's range to themselves, with room above the ceiling's share of it.
_NARROW_WIDTH, _NARROW_LIMIT = 16, 254
_GROUP_WIDTH, _GROUP_LIMIT = 8, 200


class Batch(NamedTuple):
    """Queries and their hits so far; every array has a row for each query."""

    kind: int
    k: int
    codes: np.ndarray
    costs: np.ndarray
    tables: np.ndarray
    limits: np.ndarray
    ceilings: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


class Block(NamedTuple):
    """Scratch for the tiles in the cache: their planes and first rows, and one tile's sums."""

    planes: np.ndarray
    firsts: np.ndarray
    order: np.ndarray
    repeated: np.ndarray
    padded: np.ndarray
    narrow: np.ndarray
    sums: np.ndarray


def new_batch(kind: int, k: int, codes: np.ndarray, ceilings: np.ndarray) -> Batch:
    """With k > 0, a query that holds 2k hits keeps the best k and lowers its ceiling. With k = 0 it keeps all."""
    count, entries = len(codes), 32 * codes.shape[1]
    costs, tables = np.empty((count, entries)), np.empty((count, entries), np.uint8)
    keys, counts = np.empty((count, capacity(k)), np.int64), np.zeros(count, np.int64)
    return Batch(kind, k, codes, costs, tables, np.empty(count, np.int64), ceilings.astype(np.int64), keys, counts)


def capacity(k: int) -> int:
    return 2 * k + TILE if k else 2 * _BLOCK_ROWS


def new_block(batch: Batch, n_bits: int) -> Block:
    n_queries, width = batch.codes.shape
    columns = 4 if width <= 4 else 8 if width <= 8 else 16
    tile_bytes, per_load = 2 * TILE * (width + -width % columns), LOAD_BYTES // columns
    tiles = max(1, _BLOCK_BYTES // tile_bytes) if n_queries > 1 else 1
    # Laying out pays from the second query on. One Hamming query counts bits in the rows as they lie.
    counted = n_queries == 1 and batch.kind == HAMMING and n_bits / 8 in COUNTED_WIDTHS
    memory = np.empty(tiles * tile_bytes + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: tiles * tile_bytes]
    return Block(
        planes=aligned.reshape(tiles, tile_bytes),
        firsts=np.empty(tiles, np.int64),
        order=_column_order(width, per_load),
        repeated=batch.codes.repeat(QUERY_REPEATS * counted, axis=0).ravel(),
        padded=np.zeros(TILE * width + LOAD_BYTES, np.uint8),
        narrow=np.empty(TILE, np.uint8),
        sums=np.empty(TILE, np.uint16),
    )


@cache
def _column_order(width: int, per_load: int) -> np.ndarray:
    return np.array([place % per_load * width + place // per_load for place in range(LOAD_BYTES)], np.uint8)


@callee
def _nibble(code: np.ndarray, number: int) -> np.int64:
    return np.int64(code[number >> 1]) >> (4 - 4 * (number & 1)) & 15


@callee
def _fill_costs(code: np.ndarray, weights: np.ndarray, costs: np.ndarray) -> None:
    """costs[16 * nibble + value] is the weight of the bits in which that stored value differs from the query."""
    for nibble in range(2 * len(code)):
        own = 16 * nibble + _nibble(code, nibble)
        costs[own] = 0.0
        for place in range(4):
            bit = 4 * nibble + 3 - place
            weight = weights[bit] if bit < len(weights) else 0.0
            for lower in range(1 << place):
                costs[own ^ lower ^ 1 << place] = costs[own ^ lower] + weight


@callee
def _fill_tables(kind: int, code: np.ndarray, costs: np.ndarray, ceiling: int, tables: np.ndarray) -> int:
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
        scale = (limit + 0.99) / bound
    for nibble in range(2 * width):
        own = _nibble(code, nibble)
        for value in range(16):
            cost = costs[np.uint64(16 * nibble + value)] + surcharge * popcount(own & ~value)
            tables[np.uint64(16 * nibble + value)] = np.int32(min(cost * scale, 127.0))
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
def _select(keys: np.ndarray, count: int, k: int) -> int:
    """Move the k lowest of `count` distinct keys to the front, and return the highest of them."""
    low, high, seed = 0, count, count
    while True:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        chosen = low + (seed * (high - low) >> 31)
        pivot = keys[chosen]
        keys[chosen] = keys[high - 1]
        split = low
        for place in range(low, high - 1):  # no branch to mispredict
            key = keys[np.uint64(place)]
            keys[np.uint64(place)] = keys[np.uint64(split)]
            keys[np.uint64(split)] = key
            split += key < pivot
        keys[high - 1] = keys[split]
        keys[split] = pivot
        if split == k - 1:
            return pivot
        if split < k:
            low = split + 1
        else:
            high = split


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
        padded[byte] = codes[at + byte]
    return np.int64(padded.ctypes.data)


@callee
def _sum_long(planes: np.ndarray, tile: int, batch: Batch, query: int, narrow: np.ndarray, sums: np.ndarray) -> None:
    """Sums that pass 255, a group of planes at a time."""
    width = batch.codes.shape[1]
    plane, table = tile * planes.shape[1], query * batch.tables.shape[1]
    byte, step = 0, 16 if batch.kind == HAMMING else _GROUP_WIDTH
    while byte < width:
        group = step if byte + step < width else width - byte
        sum_tables(planes, plane + 2 * TILE * byte, batch.tables, table + 32 * byte, group, narrow, 0)
        widen(narrow, sums, byte > 0)
        byte += step


@kernel
def scan(
    codes: np.ndarray, allowed: np.ndarray, row: int, offset: int, weights: np.ndarray, batch: Batch, block: Block
) -> int:
    """Append the hits among the flat `codes`, from `row` on, to the batch. Returns the row reached.

    `allowed` has a byte for each row, or is empty. `offset` is the position of row 0. With k = 0 the scan stops early
    when a query may lack the room for another block's hits.
    """
    kind, k, queries, costs, tables, limits, ceilings, keys, counts = batch
    n_queries, width = queries.shape
    for query in range(n_queries):
        _fill_costs(queries[query], weights[query if kind == WEIGHTED else 0], costs[query])
        limits[query] = _fill_tables(kind, queries[query], costs[query], ceilings[query], tables[query])

    planes, firsts, order, repeated, padded, narrow, sums = block
    n_rows, full = len(codes) // width, False
    while row < n_rows and not full:
        laid, limit = 0, limits[0]
        direct = len(repeated) > 0 and 0 <= limit <= _NARROW_LIMIT
        while laid < len(planes) and row < n_rows:
            if _any_live(allowed, row):
                address, firsts[laid] = _tile_address(codes, row * width, padded), row
                if direct:
                    laid += count_differences(address, width, repeated, narrow, limit)
                else:
                    transpose(address, width, order, planes, laid * planes.shape[1])
                    laid += 1
            row += TILE

        for query in range(n_queries):
            for tile in range(laid):
                limit = limits[query]
                if limit < 0:
                    break
                if limit > _NARROW_LIMIT:
                    _sum_long(planes, tile, batch, query, narrow, sums)
                else:
                    plane, table = tile * planes.shape[1], query * tables.shape[1]
                    if not (direct or sum_tables(planes, plane, tables, table, width, narrow, limit)):
                        continue
                    widen(narrow, sums, False)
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
                if k == 0:
                    full |= count > _BLOCK_ROWS
                elif count >= 2 * k:
                    # Rows come in order, so one that only ties with the k-th has lost.
                    ceilings[query], count = _select(keys[query], count, k) >> 32, k
                    if kind == HAMMING:  # its tables are not scaled
                        limits[query] = ceilings[query] - 1
                    else:
                        limits[query] = _fill_tables(kind, queries[query], costs[query], ceilings[query], tables[query])
                counts[query] = count
    return row
