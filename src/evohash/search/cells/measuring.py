"""Measuring a query's candidates, and keeping the nearest."""

import numpy as np

from evohash.runtime.jit import callee, rare_callee
from evohash.search.cells.estimates import FAR
from evohash.search.cells.prepared import Batch, Index, Part, Query, Stored
from evohash.search.cells.refining import refined_distance
from evohash.search.quickselect import select
from evohash.simd.cell_rows import widen_row
from evohash.simd.distances import sort_key
from evohash.simd.words import prefetch
from evohash.vectors.metric import COSINE, DOT, distance

ROUND_BITS = 8  # a hit's tag is row << ROUND_BITS | the round that found it

_MEASURED_AT_ONCE = 16
_ROWS_AHEAD, _BYTES_AHEAD = 24, 2048  # by which fetching leads reading, and of each row


@callee
def set_bound(opcode: int, query: Query) -> None:
    worst = query.hits[0]
    if worst == np.inf:
        query.bound = FAR
    elif opcode == DOT:
        query.bound = worst * query.factor + 1e-6 * abs(worst * query.factor)
    else:
        gap = np.sqrt(2 * worst) if opcode == COSINE else worst
        query.bound = min((gap * query.factor * (1 + 1e-5) + query.slack) ** 2, np.float64(FAR))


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
def _distance(index: Index, batch: Batch, query: Query, row: int, slot: int) -> float:
    book, (stored, number) = index.book, _stored_at(index, row)
    if book.is_layered:
        part = _part_of(index, slot)
        return refined_distance(book, query, part, slot - part.first_slot, stored.raw[number])
    if len(stored.floats):
        return distance(book.opcode, query.vector, stored.floats[number])
    widen_row(stored.raw[number], stored.row_type, len(batch.row), batch.row)
    return distance(book.opcode, query.vector, batch.row)


@rare_callee
def measure(index: Index, batch: Batch, query: Query, round: int) -> None:
    """Measure the candidates with the least lows, drop those that the new k-th distance rules out, and so on."""
    candidates, count, hits, tags = query.candidates, query.count, query.hits, query.tags
    at_once = _MEASURED_AT_ONCE + (batch.k if hits[0] == np.inf else 0)
    while count:
        taken = count if count <= at_once + at_once // 2 else at_once
        if taken < count:
            select(candidates, count, taken)
        for number in range(taken):  # a damaged file must not lead outside the vectors
            slot = candidates[number] & 0xFFFFFFFF
            part = _part_of(index, slot)
            candidates[number] = min(part.first_row + part.rows[slot - part.first_slot], index.n_rows - 1) << 32 | slot
        for number in range(-min(_ROWS_AHEAD, taken), taken):
            if number + min(_ROWS_AHEAD, taken) < taken:
                stored, coming = _stored_at(index, candidates[number + min(_ROWS_AHEAD, taken)] >> 32)
                size = stored.raw.shape[1]
                for byte in range(0, min(size, _BYTES_AHEAD) + 63, 64):
                    prefetch(stored.raw, coming * size + min(byte, size - 1))
            if number >= 0:
                row = candidates[number] >> 32
                measured = _distance(index, batch, query, row, candidates[number] & 0xFFFFFFFF)
                if _is_worse(hits, tags, 0, measured, row << ROUND_BITS | round):
                    replace_worst(hits, tags, batch.k, measured, row << ROUND_BITS | round)
        query.measured += taken
        set_bound(index.book.opcode, query)
        limit, left = sort_key(query.bound, 0xFFFFFFFF), 0
        for number in range(taken, count):
            candidates[np.uint64(left)] = candidates[np.uint64(number)]
            left += candidates[np.uint64(left)] <= limit
        count, at_once = left, 2 * at_once
    query.count = 0
