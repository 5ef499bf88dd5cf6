"""The search of a cell index: one call for one query or for a batch.

A query takes cells nearest first, in rounds that grow. A round collects the rows whose low beats the k-th distance that
was known at its start, then measures them on their vectors. So the order within a round does not matter: a batch
reads each cell once for all the queries that want it, and every query still gets the answer that it gets alone.
"""

from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cells.centres import nearest_in
from evohash.search.cells.estimates import FAR, Cells, Probes, described, enter_cell, prepare
from evohash.search.cells.refining import aim, fetch_codes, refined_distance
from evohash.search.cells.space import stored_distance
from evohash.search.cells.stopping import Rule, effort_unit, errors_to_allow, is_foreign, strangeness
from evohash.search.quickselect import select
from evohash.simd.cell_blocks import BLOCK, block_lows
from evohash.simd.cell_panels import PANEL, least
from evohash.simd.distances import sort_key
from evohash.simd.words import lowest_bit, prefetch
from evohash.vectors.metric import COSINE, DOT

# A hit's tag is row << ROUND_BITS | the round that found it.
ROUND_BITS = 8
MAX_ROWS = 2 ** (32 - ROUND_BITS)

_GROWTH, _MAX_ROUNDS = 2, 32
_FIRST_ROWS = 64
_MEASURED_AT_ONCE = 16
_ROWS_AHEAD, _BLOCKS_AHEAD = 24, 4  # by which fetching leads reading
_CELLS_BEFORE_FETCHING = 4


class Batch(NamedTuple):
    """The state of some queries: each array has a row for each."""

    queries: np.ndarray
    hits: np.ndarray  # heaps of distances, with the worst first
    tags: np.ndarray
    probes: Probes  # a gap is infinite once its cell is taken
    bounds: np.ndarray  # the k-th distance, in the space of the points
    first_gaps: np.ndarray
    described: np.ndarray
    n_errors: np.ndarray
    scanned: np.ndarray
    found_at: np.ndarray  # for each round, the rows scanned by its middle
    measured: np.ndarray
    candidates: np.ndarray  # low << 32 | slot
    counts: np.ndarray
    n_near: np.ndarray  # the rows so far whose low beat the bound, and those of them that are allowed


class Scratch(NamedTuple):
    terms: np.ndarray
    tables: np.ndarray
    lows: np.ndarray
    row: np.ndarray


@callee
def _bound(opcode: int, batch: Batch, query: int) -> float:
    if batch.hits[query, 0] == np.inf:
        return np.float64(FAR)
    worst = batch.hits[query, 0]
    if opcode == DOT:
        return worst * batch.probes.factors[query] + 1e-6 * abs(worst * batch.probes.factors[query])
    gap = np.sqrt(2 * worst) if opcode == COSINE else worst
    return min((gap * batch.probes.factors[query] * (1 + 1e-5) + batch.probes.slack[query]) ** 2, np.float64(FAR))


@callee
def _take_stock(cells: Cells, batch: Batch, query: int, rule: Rule) -> tuple[float, float]:
    """Set the errors to allow in this round. Returns the unit of effort, and the rows to scan at any effort."""
    k, unit, strange = batch.hits.shape[1], np.inf, 0.0
    if batch.scanned[query] and batch.hits[query, 0] < np.inf:
        bound, lateness = batch.bounds[query], 0.0
        for tag in batch.tags[query]:
            lateness += batch.found_at[query, tag & (1 << ROUND_BITS) - 1]
        unit = effort_unit(cells.opcode, rule, bound, batch.first_gaps[query], lateness / k)
        strange = strangeness(cells.opcode, rule, bound)
    so_far = batch.measured[query], batch.scanned[query]
    batch.n_errors[query] = errors_to_allow(rule, batch.described[query], strange, k, *so_far)
    return unit, strange * strange * cells.starts[-1]


@callee
def _plan_round(
    cells: Cells,
    batch: Batch,
    query: int,
    rule: Rule,
    visits: np.ndarray,
    gaps: np.ndarray,
    end: int,
    trace: np.ndarray,
) -> tuple[int, bool]:
    """Append the round's visits, cell << 32 | query, and their gaps. Returns the new end, and whether to go on.

    With a `trace` (see `search`), the query goes on until it has reached all the cells that are named there.
    """
    own_gaps, least_gaps, scanned = batch.probes.gaps[query], batch.probes.least_gaps[query], batch.scanned[query]
    if scanned == 0:
        batch.bounds[query] = _bound(cells.opcode, batch, query)
        batch.first_gaps[query] = gap = least(least_gaps, 0, len(least_gaps))
        batch.described[query] = described(cells, batch.probes, query, nearest_in(own_gaps, least_gaps, gap))
    (unit, least_rows), limit = _take_stock(cells, batch, query, rule), np.exp(rule.log_effort)
    # Where the rows around a query are shut out, its neighbours are far, and spread over many more cells.
    limit *= max(1.0, rule.allowed_share * batch.n_near[query, 0] / max(batch.n_near[query, 1], 1)) ** 2
    if len(batch.queries) > 1 and scanned > _CELLS_BEFORE_FETCHING * cells.starts[-1] / len(own_gaps):
        for cell in range(0, len(own_gaps), 16):  # the other queries have pushed them out of the cache
            prefetch(own_gaps, cell)
    enough = max(_GROWTH * scanned, _FIRST_ROWS + 2 * batch.hits.shape[1])
    while scanned < enough:
        gap = least(least_gaps, 0, len(least_gaps))
        if not gap < np.inf:
            return end, False
        effort = (scanned >= least_rows) * scanned * ((gap - batch.first_gaps[query]) ** 2) ** 2 / (unit + 1e-200)
        if effort > limit:
            return end, False
        cell = nearest_in(own_gaps, least_gaps, gap)
        if len(trace) and not _record(trace[query], cell, effort, scanned):
            return end, False
        own_gaps[cell] = np.inf
        least_gaps[cell // PANEL] = least(own_gaps, cell // PANEL * PANEL, PANEL)
        visits[end], gaps[end] = cell << 32 | query, gap
        end, scanned = end + 1, scanned + cells.starts[cell + 1] - cells.starts[cell]
        batch.scanned[query] = scanned
    return end, True


@callee
def _record(trace: np.ndarray, cell: int, effort: float, scanned: int) -> bool:
    """Raise the effort of each named cell that is still ahead, and tick off this one. Returns whether any was ahead."""
    any_ahead = False
    for number in range(trace.shape[1]):
        if trace[0, number] >= 0:
            any_ahead, trace[1, number] = True, max(trace[1, number], effort)
            if trace[0, number] == cell:
                trace[0, number] = -1
    return any_ahead


@callee
def _fetch_query(batch: Batch, query: int) -> None:
    """What `_scan` will need of it."""
    tables = batch.probes.tables
    for byte in range(0, tables.shape[1], 64):
        prefetch(tables, query * tables.shape[1] + byte)
    prefetch(batch.candidates, query * batch.candidates.shape[1] + batch.counts[query])


@callee
def _scan(
    cells: Cells,
    batch: Batch,
    visit: int,
    next_visit: int,
    gap: float,
    allowed: np.ndarray,
    scratch: Scratch,
) -> None:
    """Collect a cell's candidates. If they do not fit, the query's count is left above the capacity."""
    cell, query = visit >> 32, visit & 0xFFFFFFFF
    start, stop = cells.starts[cell], cells.starts[cell + 1]
    candidates, count, bound = batch.candidates[query], batch.counts[query], np.float32(batch.bounds[query])
    tables = batch.probes.tables[query] if cells.is_central[cell] else scratch.tables
    enter_cell(cells, batch.probes, query, cell, gap, batch.n_errors[query], scratch.terms, scratch.tables)
    width, room = len(scratch.tables) // 32, len(candidates) - BLOCK
    end, next_start = (stop + BLOCK - 1) // BLOCK, cells.starts[next_visit >> 32] // BLOCK
    n_near = 0
    for block in range(start // BLOCK, end):
        coming = block + _BLOCKS_AHEAD + (next_start - end) * (block + _BLOCKS_AHEAD >= end)
        passed = block_lows(cells.blocks, block, coming, width, tables, scratch.terms, bound, scratch.lows)
        if passed == 0 or count > room:
            continue
        first = BLOCK * block
        passed &= -1 << max(start - first, 0)
        if stop - first < BLOCK:
            passed &= (1 << stop - first) - 1
        while passed:
            lane = lowest_bit(passed)
            passed, n_near = passed & passed - 1, n_near + 1
            candidates[np.uint64(count)] = sort_key(scratch.lows[np.uint64(lane)], first + lane)
            prefetch(cells.rows, first + lane)
            count += len(allowed) == 0 or allowed[min(int(cells.rows[first + lane]), len(allowed) - 1)] != 0
    batch.n_near[query, 0] += n_near
    batch.n_near[query, 1] += count - batch.counts[query]
    batch.counts[query] = count


@callee
def _is_worse(heap: np.ndarray, tags: np.ndarray, place: int, distance: float, tag: int) -> bool:
    own = heap[np.uint64(place)]
    return (own > distance) | (own == distance) & (tags[np.uint64(place)] > tag)


@callee
def _replace_worst(heap: np.ndarray, tags: np.ndarray, size: int, distance: float, tag: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _is_worse(heap, tags, child + 1, heap[np.uint64(child)], tags[np.uint64(child)])
        if not _is_worse(heap, tags, child, distance, tag):
            break
        heap[np.uint64(place)], tags[np.uint64(place)], place = heap[np.uint64(child)], tags[np.uint64(child)], child
    heap[np.uint64(place)], tags[np.uint64(place)] = distance, tag


@callee
def _measure(cells: Cells, batch: Batch, query: int, round: int, stored: tuple, aimed: Any, scratch: Scratch) -> None:
    """Measure the candidates with the least lows, drop those that the new k-th distance rules out, and so on."""
    candidates, count, hits, raw = batch.candidates[query], batch.counts[query], batch.hits[query], stored[0]
    at_once = _MEASURED_AT_ONCE + (len(hits) if hits[0] == np.inf else 0)
    while count:
        taken = count if count <= at_once + at_once // 2 else at_once
        if taken < count:
            select(candidates, count, taken)
        for number in range(taken):  # a damaged file must not lead outside the vectors
            slot = candidates[number] & 0xFFFFFFFF
            candidates[number] = min(int(cells.rows[slot]), len(raw) - 1) << 32 | slot
        for number in range(-_ROWS_AHEAD, taken):
            if number + _ROWS_AHEAD < taken:
                for byte in range(0, min(raw.shape[1], 2048) + 63, 64):
                    prefetch(raw, (candidates[number + _ROWS_AHEAD] >> 32) * raw.shape[1] + min(byte, raw.shape[1] - 1))
            if number >= 0:
                row, slot = candidates[number] >> 32, candidates[number] & 0xFFFFFFFF
                if aimed is None:
                    measured = stored_distance(cells.opcode, batch.queries[query], stored, row, scratch.row)
                else:
                    fetch_codes(cells, candidates[min(number + 1, taken - 1)] & 0xFFFFFFFF)
                    measured = refined_distance(cells, batch.probes, aimed, query, slot, raw[row])
                if _is_worse(hits, batch.tags[query], 0, measured, row << ROUND_BITS | round):
                    _replace_worst(hits, batch.tags[query], len(hits), measured, row << ROUND_BITS | round)
        batch.measured[query] += taken
        batch.bounds[query] = _bound(cells.opcode, batch, query)
        limit, left = sort_key(batch.bounds[query], 0xFFFFFFFF), 0
        for number in range(taken, count):
            candidates[np.uint64(left)] = candidates[np.uint64(number)]
            left += candidates[np.uint64(left)] <= limit
        count, at_once = left, 2 * at_once
    batch.counts[query] = 0


@callee
def _order_by_cell(visits: np.ndarray, count: int, places: np.ndarray, order: np.ndarray) -> None:
    places[:] = 0
    for number in range(count):
        places[(visits[number] >> 32) + 1] += 1
    for cell in range(1, len(places)):
        places[cell] += places[cell - 1]
    for number in range(count):
        order[places[visits[number] >> 32]] = number
        places[visits[number] >> 32] += 1


@kernel
def search(
    index: tuple,
    stored: tuple,
    second: tuple | None,
    queries: np.ndarray,
    limits: tuple,
    beyond: np.ndarray,
    may_defer: bool,
    allowed: np.ndarray,
    capacity: int,
    trace: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `distances` and `rows`, nearest first. Returns the rows scanned.

    `index` and `limits` are the fields of Cells and Rule. With the fields of a `second` layer, its bytes are `stored`.
    `allowed` has a byte for each row, at least k of them set,
    or is empty. `capacity` is the size of the largest cell or more. `trace` is empty, or float64 (queries, 2, n): the
    first line names cells, and the second receives the least limit under which each is reached.
    `beyond` is empty, or has for each query the distance that a row must be below. Places that none fills are left
    with that. If it `may_defer`, a foreign query stops, and all its distances are infinite.
    """
    cells, rule = Cells(*index), Rule(*limits)
    count, n_cells, n_bits = len(queries), len(cells.starts) - 1, cells.projected_centres.shape[1]
    batch = Batch(
        queries,
        np.full(rows.shape, np.inf),
        np.zeros(rows.shape, np.int64),
        prepare(cells, queries),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.zeros(count, np.int64),
        np.empty((count, _MAX_ROUNDS)),
        np.zeros(count, np.int64),
        np.empty((count, capacity + BLOCK), np.int64),
        np.zeros(count, np.int64),
        np.zeros((count, 2), np.int64),
    )
    for query in range(len(beyond)):
        batch.hits[query] = beyond[query]
    aimed = aim(cells, batch.probes, second)
    terms, tables = np.empty(PANEL + n_bits, np.float32), np.empty(4 * n_bits, np.uint8)
    scratch = Scratch(terms, tables, np.empty(BLOCK, np.float32), np.empty(queries.shape[1]))
    visits, gaps = np.empty(count * n_cells, np.int64), np.empty(count * n_cells, np.float32)
    order, places = np.empty(count * n_cells, np.int64), np.empty(n_cells + 1, np.int64)
    ends, goes_on = np.zeros(count + 1, np.int64), np.ones(count, np.bool_)

    for round in range(_MAX_ROUNDS):
        for query in range(count):
            end, before = ends[query], batch.scanned[query]
            if goes_on[query]:
                end, goes_on[query] = _plan_round(cells, batch, query, rule, visits, gaps, end, trace)
                if may_defer and is_foreign(rule, batch.n_errors[query]):
                    end, goes_on[query], batch.hits[query] = ends[query], False, np.inf
            ends[query + 1], batch.found_at[query, round] = end, (before + batch.scanned[query]) / 2
        if ends[count] == 0:
            break
        if count > 1:
            _order_by_cell(visits, ends[count], places, order)
        for number in range(ends[count]):
            visit, following = number, min(number + 1, ends[count] - 1)
            if count > 1:
                visit, following = order[visit], order[following]
                _fetch_query(batch, visits[following] & 0xFFFFFFFF)
            _scan(cells, batch, visits[visit], visits[following], gaps[visit], allowed, scratch)
        for query in range(count):
            if batch.counts[query] <= capacity:
                _measure(cells, batch, query, round, stored, aimed, scratch)
                continue
            batch.counts[query] = 0  # too many: again, measuring after each cell
            for visit in range(ends[query], ends[query + 1]):
                _scan(cells, batch, visits[visit], visits[visit], gaps[visit], allowed, scratch)
                _measure(cells, batch, query, round, stored, aimed, scratch)

    for query in range(count):
        hits, tags = batch.hits[query], batch.tags[query]
        for last in range(len(hits) - 1, -1, -1):
            distances[query, last], rows[query, last] = hits[0], tags[0] >> ROUND_BITS
            _replace_worst(hits, tags, last, hits[last], tags[last])
    return batch.scanned.sum()
