"""Measuring a query's candidates, and keeping the nearest."""

import numpy as np

from evohash.runtime.jit import callee, rare_callee
from evohash.search.cells.estimates import FAR
from evohash.search.cells.prepared import Batch, Index, Part, Query, Stored
from evohash.search.cells.refining import fetch_first_layer, find_cell, refined_distance
from evohash.search.cells.space import widen
from evohash.search.quickselect import select
from evohash.simd.distances import sort_key
from evohash.simd.words import prefetch_far
from evohash.vectors.metric import COSINE, DOT, distance

ROUND_BITS = 8  # a hit's tag is row << ROUND_BITS | the round that found it

_BYTES_AT_ONCE = 8192
_PAGES_AHEAD, _BYTES_AHEAD = 24, 8192  # by which fetching leads reading


@callee
def set_bound(opcode: int, query: Query) -> None:
    worst = query.hits[0]
    if worst == np.inf:
        query.bound = FAR
    elif opcode == DOT:
        query.bound = worst * query.factor + 1e-6 * abs(worst * query.factor)
    else:
        gap = np.sqrt(2 * worst) if opcode == COSINE else worst
        query.bound = min((gap * query.factor * (1 + 1e-5) + query.slack) ** 2.0, FAR)


@callee
def _is_worse(heap: np.ndarray, tags: np.ndarray, place: int, distance: float, tag: int) -> bool:
    own = heap[np.uint64(place)]
    return (own > distance) | (own == distance) & (tags[np.uint64(place)] > tag)


@rare_callee
def replace_worst(heap: np.ndarray, tags: np.ndarray, size: int, distance: float, tag: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _is_worse(heap, tags, child + 1, heap[np.uint64(child)], tags[np.uint64(child)])
        if not _is_worse(heap, tags, child, distance, tag):
            break
        heap[np.uint64(place)], tags[np.uint64(place)], place = heap[np.uint64(child)], tags[np.uint64(child)], child
    heap[np.uint64(place)], tags[np.uint64(place)] = distance, tag


@callee
def _part_of(index: Index, slot: int) -> Part:
    part = index.parts
    while slot >= part.end_slot:
        part = part[1]
    return part


@callee
def _stored_at(index: Index, row: int) -> tuple[Stored, int]:
    stored = index.stored
    while row >= stored.end_row:
        stored = stored[1]
    return stored, row - stored.end_row + len(stored.raw)


@callee
def _fetch(index: Index, candidate: int) -> None:
    stored, number = _stored_at(index, candidate >> 32)
    for byte in range(number * stored.raw.shape[1] + 63, (number + 1) * stored.raw.shape[1], 64):
        prefetch_far(stored.raw, byte)
    if index.book.is_layered:
        part = _part_of(index, candidate & 0xFFFFFFFF)
        fetch_first_layer(part, (candidate & 0xFFFFFFFF) - part.first_slot)


@callee
def _distance(index: Index, batch: Batch, query: Query, place: int) -> float:
    book, slot = index.book, query.candidates[place] & 0xFFFFFFFF
    stored, number = _stored_at(index, query.candidates[place] >> 32)
    if book.is_layered:
        part, cell = _part_of(index, slot), np.int64(query.chosen_cells[place])
        return refined_distance(book, query, part, slot - part.first_slot, cell, stored.raw[number])
    if len(stored.floats):
        return distance(book.opcode, query.vector, stored.floats[number])
    widen(stored.raw[number], stored.row_type, batch.row)
    return distance(book.opcode, query.vector, batch.row)


@rare_callee
def choose(index: Index, query: Query, most: int) -> None:
    """Move the candidates with the least lows to the front, as row << 32 | slot, and start to fetch them."""
    candidates, count = query.candidates, query.count
    query.n_chosen = count if count <= most + most // 2 else most
    if query.n_chosen < count:
        select(candidates, count, query.n_chosen)
    for number in range(query.n_chosen):  # a damaged file must not lead outside the vectors
        slot = candidates[number] & 0xFFFFFFFF
        part = _part_of(index, slot)
        candidates[number] = min(part.first_row + part.rows[slot - part.first_slot], index.n_rows - 1) << 32 | slot
        if index.book.is_layered:
            query.chosen_cells[number] = find_cell(query, part, slot - part.first_slot)
    for number in range(min(query.n_chosen, _PAGES_AHEAD)):
        _touch(index, candidates[number] >> 32)


@callee
def _touch(index: Index, row: int) -> None:
    """Finding a row's pages takes longer than reading it, and several can be looked for at once."""
    stored, number = _stored_at(index, row)
    size = stored.raw.shape[1]
    prefetch_far(stored.raw, number * size)
    prefetch_far(stored.raw, number * size + size - 1)


@callee
def first_choice(index: Index, batch: Batch, query: Query) -> int:
    """Few of wide rows, since each may rule out the next."""
    return max(_BYTES_AT_ONCE // max(index.stored.raw.shape[1], 512), 4) + (batch.k if query.hits[0] == np.inf else 0)


@rare_callee
def measure(index: Index, batch: Batch, query: Query, round: int) -> None:
    """Measure the chosen candidates, drop those that the new k-th distance rules out, choose more, and so on."""
    candidates, hits, tags, most = query.candidates, query.hits, query.tags, first_choice(index, batch, query)
    ahead = 1 + (1 if index.book.is_layered else _BYTES_AHEAD // max(index.stored.raw.shape[1], 256))
    while query.count:
        taken = query.n_chosen
        for number in range(-ahead, taken):
            if number >= 0 and number + _PAGES_AHEAD < taken:
                _touch(index, candidates[number + _PAGES_AHEAD] >> 32)
            if number + ahead < taken:
                _fetch(index, candidates[number + ahead])
            if number >= 0:
                row, measured = candidates[number] >> 32, _distance(index, batch, query, number)
                if _is_worse(hits, tags, 0, measured, row << ROUND_BITS | round):
                    replace_worst(hits, tags, batch.k, measured, row << ROUND_BITS | round)
        query.measured += taken
        set_bound(index.book.opcode, query)
        limit, left = sort_key(query.bound, 0xFFFFFFFF), 0
        for number in range(taken, query.count):
            candidates[np.uint64(left)] = candidates[np.uint64(number)]
            left += candidates[np.uint64(left)] <= limit
        query.count, most = left, most + most // 2
        choose(index, query, most)
