"""The loops of the exact search. Rows are measured by `distance`, and offered to their query as keys.

A key is a distance and a row's place (see `sort_key`). A query has a line of `keys`, and two numbers in `tallies`: how
many keys it has, and its bound, the key that a row must be below. The places of `rows` count from `first`.
"""

import numpy as np

from evohash.runtime.jit import bare_kernel, callee, kernel
from evohash.search.exact_sketch import limit_of
from evohash.search.quickselect import select
from evohash.simd.distances import (
    GROUP_QUERIES,
    PANEL_ROWS,
    key_distance,
    open_rows_of_group,
    open_rows_of_one,
    sort_key,
)
from evohash.simd.words import lowest_bit
from evohash.vectors.metric import distance

NO_KEY = 0x7F800000_FFFFFFFF  # an infinite distance, at a place that no row has
LAST_PLACE = 0xFFFFFFFF
COUNT, BOUND = range(2)

_SKETCH_BYTES_IN_CACHE = 2**17


@bare_kernel
def measure_all(
    opcode: int, rows: np.ndarray, first: int, queries: np.ndarray, k: int, keys: np.ndarray, tallies: np.ndarray
) -> None:
    for query in range(len(queries)):
        for row in range(len(rows)):
            _offer(distance(opcode, queries[query], rows[row]), first + row, k, keys[query], tallies[query])


@bare_kernel
def measure_open(
    opcode: int,
    rows: np.ndarray,
    first: int,
    queries: np.ndarray,
    k: int,
    keys: np.ndarray,
    tallies: np.ndarray,
    allowed: np.ndarray,
    panels: np.ndarray,
    terms: np.ndarray,
    query_codes: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
    limits: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Measure the rows that the sketches do not rule out.

    `allowed` has a bit for each row, or is empty. `limits` and `masks` are scratch.
    """
    for query in range(len(queries)):
        limits[query] = limit_of(opcode, key_distance(tallies[query, BOUND]), lines[query])
    group = GROUP_QUERIES if len(queries) > 2 else 1
    stretch = 1 + _SKETCH_BYTES_IN_CACHE // (PANEL_ROWS * rows.shape[1])
    for start in range(0, len(panels), stretch):
        for lead in range(0, len(queries), group):
            codes, own_weights, own_limits = query_codes[lead], weights[lead:], limits[lead:]
            for panel in range(start, min(start + stretch, len(panels))):
                if group == 1:
                    is_open = open_rows_of_one(panels[panel], terms[panel], codes, own_weights, own_limits, masks)
                else:
                    is_open = open_rows_of_group(panels[panel], terms[panel], codes, own_weights, own_limits, masks)
                top = panel * PANEL_ROWS
                wanted = allowed[panel] if len(allowed) else -1
                wanted &= -1 if top + PANEL_ROWS <= len(rows) else (1 << len(rows) - top) - 1
                if not is_open & wanted:
                    continue
                for query in range(lead, min(lead + group, len(queries))):
                    mask = masks[query - lead] & wanted
                    while mask:
                        row, mask = top + lowest_bit(mask), mask & mask - 1
                        _offer(distance(opcode, queries[query], rows[row]), first + row, k, keys[query], tallies[query])
                        limits[query] = limit_of(opcode, key_distance(tallies[query, BOUND]), lines[query])


@callee
def _offer(measured: float, place: int, k: int, line: np.ndarray, tally: np.ndarray) -> None:
    key = sort_key(measured if measured == measured else np.inf, place)
    if key < tally[BOUND]:
        line[tally[COUNT]] = key
        tally[COUNT] += 1
        if tally[COUNT] == len(line):
            tally[COUNT], tally[BOUND] = k, select(line, len(line), k)


@kernel
def split_keys(keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and the places in the first k columns."""
    distances, places = np.empty((len(keys), k), np.float32), np.empty((len(keys), k), np.int64)
    for query in range(len(keys)):
        for at in range(k):
            distances[query, at], places[query, at] = key_distance(keys[query, at]), keys[query, at] & LAST_PLACE
    return distances, places
