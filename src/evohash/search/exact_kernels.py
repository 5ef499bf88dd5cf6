"""The loops of the exact search. Sums in float32 only rule rows out, with a margin that covers their rounding.

Every row that is left is measured by `distance`, and offered to its query as a key (see `sort_key`). A query has a
line of `keys`, the number of them in `counts`, and in `bounds` the key that a row must be below. The rows searched are
`rows[numbers]`, or all `rows` if there are no numbers; their places count from `first`.
"""

import numpy as np

from evohash.runtime.jit import callee, kernel, rare_callee
from evohash.simd.distances import (
    PANEL_QUERIES,
    TILE_ROWS,
    inner_products,
    key_distance,
    sort_key,
    squared_gap,
    tile_within,
)
from evohash.simd.words import lowest_bit
from evohash.vectors.metric import COSINE, DOT, EUCLIDEAN, distance

NO_KEY = 0x7F800000_FFFFFFFF  # an infinite distance, at a place that no row has
LAST_PLACE = 0xFFFFFFFF

_ROWS_IN_CACHE = 16 * TILE_ROWS
_SMALLEST_SQUARE, LARGEST_SQUARE = 1e-25, 1e36  # between these, sums in float32 neither vanish nor overflow


@rare_callee
def _offer(measured: float, place: int, k: int, line: np.ndarray, count: int, bound: int) -> tuple[int, int]:
    """The new count and bound. A full line keeps its k smallest keys, by quickselect; the others stay behind them."""
    key = sort_key(measured if measured == measured else np.inf, place)
    if key >= bound:
        return count, bound
    line[count] = key
    if count + 1 < len(line):
        return count + 1, bound
    low, high = 0, count
    while low < high:
        chosen = low + (place + 7919 * high) % (high - low + 1)
        pivot, below = line[chosen], low
        line[chosen] = line[high]
        for at in range(low, high):  # without a branch, which would be mispredicted half the time
            key = line[at]
            line[at], line[below] = line[below], key
            below += key < pivot
        line[high], line[below] = line[below], pivot
        low, high = (below + 1 if below <= k - 1 else low), (below - 1 if below >= k - 1 else high)
    return k, line[k - 1]


@callee
def rounding_margin(width: int) -> float:
    """Four times the most that a float32 sum of products can err by, as a share of the sum of their sizes."""
    return (width + 8) / 2**22


@callee
def _farthest(bound: int) -> float:
    """A distance beyond all that round to the bound's."""
    rounded = np.float64(key_distance(bound))
    return rounded + abs(rounded) * 2e-7 + 1e-44


@kernel
def scan_singly(
    opcode: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    first: int,
    queries: np.ndarray,
    k: int,
    keys: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """For a few queries: each reads the rows as they lie."""
    _scan_singly(opcode, rows, numbers, first, queries, k, keys, counts, bounds, np.empty(rows.shape[1], np.float32))


@callee
def _scan_singly(
    opcode: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    first: int,
    queries: np.ndarray,
    k: int,
    keys: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
    narrow: np.ndarray,
) -> None:
    n_rows, margin = len(numbers) or len(rows), rounding_margin(len(narrow))
    step = n_rows if len(queries) == 1 else 8 * _ROWS_IN_CACHE
    for start in range(0, n_rows, step):
        for number in range(len(queries)):
            query, count, bound = queries[number], counts[number], bounds[number]
            length = 1.0 if opcode == EUCLIDEAN else np.sqrt(inner_products(query, query)[0])
            for column in range(len(narrow)):
                narrow[column] = query[column] / length
            moved = np.sqrt(squared_gap(query, narrow))
            can_rule_out = rows.itemsize < 8 and 1e-140 < length < 1e140  # float32 must hold the rows' values
            limit = _single_limit(opcode, bound, length, moved, margin) if can_rule_out else np.inf
            for place in range(start, min(start + step, n_rows)):
                row = rows[numbers[place] if len(numbers) else place]
                if opcode == EUCLIDEAN:
                    if limit < squared_gap(narrow, row) < LARGEST_SQUARE:
                        continue
                else:
                    product, _, square = inner_products(narrow, row)
                    size = np.sqrt(square)
                    least = -product / size if opcode == COSINE else -product - margin * size
                    if limit < least and _SMALLEST_SQUARE < square < LARGEST_SQUARE:
                        continue
                count, bound = _offer(distance(opcode, query, row), first + place, k, keys[number], count, bound)
                if can_rule_out:
                    limit = _single_limit(opcode, bound, length, moved, margin)
            counts[number], bounds[number] = count, bound


@callee
def _single_limit(opcode: int, bound: int, length: float, moved: float, margin: float) -> float:
    """`moved` is how far rounding to float32 moved a Euclidean query. Other queries were divided by `length`."""
    farthest = _farthest(bound)
    if opcode == EUCLIDEAN:
        return (farthest + moved) * (farthest + moved) * (1 + margin) + _SMALLEST_SQUARE
    return farthest - 1 + margin if opcode == COSINE else farthest / length


@kernel
def scan_together(
    opcode: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    first: int,
    queries: np.ndarray,
    k: int,
    keys: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
    sketched: tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """For many queries: a matrix product of their sketches and the rows'. `sketched` is from `exact._sketch`."""
    tile, offsets = np.empty((_ROWS_IN_CACHE, rows.shape[1]), np.float32), np.empty(_ROWS_IN_CACHE, np.float32)
    scratch = tile, offsets, np.empty(PANEL_QUERIES, np.float32), np.empty(TILE_ROWS, np.int64)
    _scan_together(opcode, rows, numbers, first, queries, k, keys, counts, bounds, sketched, scratch)


@callee
def _scan_together(
    opcode: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    first: int,
    queries: np.ndarray,
    k: int,
    keys: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
    sketched: tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    (centre, scale, panels, gains, shifts), (tile, offsets, limits, masks) = sketched, scratch
    n_rows = len(numbers) or len(rows)
    for start in range(0, n_rows, _ROWS_IN_CACHE):
        size = min(_ROWS_IN_CACHE, n_rows - start)
        for at in range(-(-size // TILE_ROWS) * TILE_ROWS):
            place = start + min(at, size - 1)
            offsets[at] = _sketch_row(opcode, rows[numbers[place] if len(numbers) else place], centre, scale, tile[at])
        for panel in range(len(panels)):
            lead = panel * PANEL_QUERIES
            n_lanes = min(PANEL_QUERIES, len(queries) - lead)
            for lane in range(PANEL_QUERIES):
                query = lead + min(lane, n_lanes - 1)
                limits[lane] = gains[query] * _reach(opcode, bounds[query]) + shifts[query]
            for top in range(0, size, TILE_ROWS):
                if not tile_within(panels[panel], limits, tile[top], offsets[top:], len(centre), masks) << 64 - n_lanes:
                    continue
                for place in range(start + top, start + min(top + TILE_ROWS, size)):
                    mask = masks[place - start - top] & (1 << n_lanes) - 1
                    while mask:
                        query, mask = lead + lowest_bit(mask), mask & mask - 1
                        measured = distance(opcode, queries[query], rows[numbers[place] if len(numbers) else place])
                        count, bound = _offer(measured, first + place, k, keys[query], counts[query], bounds[query])
                        counts[query], bounds[query] = count, bound
                        limits[query - lead] = gains[query] * _reach(opcode, bound) + shifts[query]


@callee
def _sketch_row(opcode: int, row: np.ndarray, centre: np.ndarray, scale: float, sketch: np.ndarray) -> float:
    """Fill the sketch, and return the row's own term less its margin: NaN for a row that must always be measured."""
    own = inner_products(centre, row)[2] if opcode == COSINE else 1.0
    shrink = 1 / np.sqrt(own)
    for column in range(len(sketch)):
        sketch[column] = (row[column] * shrink - centre[column]) * scale
    square, margin = inner_products(sketch, sketch)[0], rounding_margin(len(sketch))
    if not (square < LARGEST_SQUARE and 1e-280 < own < 1e280):
        return np.nan
    return -margin * np.sqrt(square + _SMALLEST_SQUARE) if opcode == DOT else square * (1 - margin) - _SMALLEST_SQUARE


@callee
def _reach(opcode: int, bound: int) -> float:
    """The bound as a squared gap between points, or as minus a product. `distance` is good to 4 digits of a cosine."""
    farthest = _farthest(bound)
    gap = np.sqrt(2.0002 * farthest) + 1e-13 if opcode == COSINE else farthest
    return farthest if opcode == DOT else gap * gap


@kernel
def split_keys(keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and the places in the first k columns."""
    distances, places = np.empty((len(keys), k), np.float32), np.empty((len(keys), k), np.int64)
    for query in range(len(keys)):
        for at in range(k):
            distances[query, at], places[query, at] = key_distance(keys[query, at]), keys[query, at] & LAST_PLACE
    return distances, places
