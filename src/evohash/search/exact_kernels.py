"""The loops of the exact search. Rows are measured by `distance`, and offered to their query in order.

The places of `rows` count from `first`.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import bare_kernel, callee, rare_callee
from evohash.search.exact_sketch import limit_of
from evohash.search.quickselect import select
from evohash.simd.distances import GROUP_QUERIES, PANEL_ROWS, open_rows_of_group, open_rows_of_one
from evohash.simd.words import lowest_bit
from evohash.vectors.metric import distance

_SKETCH_BYTES_IN_CACHE = 2**17
_FARTHEST = np.finfo(np.float64).max


class Candidates(NamedTuple):
    """A line for each query, in the order of offering. Kernels take it as a plain tuple."""

    distances: np.ndarray  # infinite beyond the count
    places: np.ndarray
    counts: np.ndarray
    bounds: np.ndarray  # what a row's distance must be below
    scratch: np.ndarray
    k: int


@bare_kernel
def measure_all(opcode: int, rows: np.ndarray, first: int, queries: np.ndarray, fields: tuple) -> None:
    found = Candidates(*fields)
    for query in range(len(queries)):
        for row in range(len(rows)):
            _offer(found, query, distance(opcode, queries[query], rows[row]), first + row)


@bare_kernel
def measure_open(
    opcode: int,
    rows: np.ndarray,
    first: int,
    queries: np.ndarray,
    fields: tuple,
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
    found = Candidates(*fields)
    for query in range(len(queries)):
        limits[query] = limit_of(opcode, found.bounds[query], lines[query])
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
                        _offer(found, query, distance(opcode, queries[query], rows[row]), first + row)
                        limits[query] = limit_of(opcode, found.bounds[query], lines[query])


@callee
def _offer(found: Candidates, query: int, measured: float, place: int) -> None:
    measured = measured if measured < _FARTHEST else _FARTHEST  # also for NaN
    if measured < found.bounds[query]:
        count = found.counts[query]
        found.distances[query, count], found.places[query, count], found.counts[query] = measured, place, count + 1
        if count + 1 == len(found.scratch):
            found.bounds[query] = _keep_nearest(found.distances[query], found.places[query], found.k, found.scratch)
            found.counts[query] = found.k


@rare_callee
def _keep_nearest(distances: np.ndarray, places: np.ndarray, k: int, scratch: np.ndarray) -> float:
    """Keep k in their order, and of equals the first. Returns the greatest distance among them."""
    for at in range(len(scratch)):
        scratch[at] = distances[at]
    bound, n_equal, kept = select(scratch, len(scratch), k), 0, 0
    for at in range(k):
        n_equal += scratch[at] == bound
    for at in range(len(scratch)):
        own = distances[at]
        distances[np.uint64(kept)], places[np.uint64(kept)] = own, places[at]
        n_equal -= own == bound
        kept += (own < bound) | (own == bound) & (n_equal >= 0)
    for at in range(k, len(scratch)):
        distances[at] = np.inf
    return bound
