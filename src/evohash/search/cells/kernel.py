"""The search of a cell index: one call for one query or for a batch.

A query takes cells nearest first, in rounds that grow. A round collects the rows whose low beats the k-th distance that
was known at its start, then measures them on their vectors. So the order within a round does not matter: a batch
reads each cell once for all the queries that want it, and every query still gets the answer that it gets alone.
"""

import numpy as np

from evohash.runtime.jit import bare_kernel, callee, rare_callee
from evohash.search.cells.estimates import FAR, enter_cell, prepare
from evohash.search.cells.measuring import ROUND_BITS, choose, first_choice, measure, replace_worst, set_bound
from evohash.search.cells.prepared import MAX_ROUNDS, Batch, Fetching, Index, Part, Query
from evohash.search.cells.space import widen
from evohash.search.cells.stopping import Rule, effort_unit, errors_to_allow, is_foreign, strangeness
from evohash.simd.cell_blocks import BLOCK, block_lows
from evohash.simd.cell_panels import PANEL, drop_least, least
from evohash.simd.distances import sort_key
from evohash.simd.records import record_at
from evohash.simd.words import last_bits, lowest_bit, prefetch, prefetch_far

# The lines of a trace. It names cells, and receives the least limit of effort under which each is reached. Or it has
# four lines and names slots of the first part too, and receives only their estimates, and those less one error.
CELLS, EFFORTS, ESTIMATES, LOWS, SLOTS = 0, 1, 1, 2, 3

_GROWTH = 3
_FIRST_ROWS = 64
_VISITS_AHEAD = 8
_LEAST_LEAD, _MOST_LEAD, _TABLE_BYTES_AHEAD, _QUERIES_AHEAD = 2**14, 2**18, 3072, 2  # of fetching over reading
_CELLS_BEFORE_FETCHING = 4


@callee
def _take_stock(index: Index, query: Query, k: int, rule: Rule) -> tuple[float, float]:
    """Set the errors to allow in this round. Returns the unit of effort, and the rows to scan at any effort."""
    opcode, unit, strange = index.book.opcode, np.inf, 0.0
    if query.scanned and query.hits[0] < np.inf:
        lateness = 0.0
        for number in range(k):
            lateness += query.found_at[query.tags[number] & (1 << ROUND_BITS) - 1]
        gap = query.first_gap if query.n_near else min(query.first_gap, query.bound)  # the bound may be from elsewhere
        unit = effort_unit(opcode, rule, query.bound, gap, lateness / k)
        strange = strangeness(opcode, rule, query.bound)
    query.strange = strange
    query.n_errors = errors_to_allow(rule, query.described, strange, k, query.measured)
    return unit, strange * strange * index.n_slots


@callee
def _plan_round(index: Index, batch: Batch, number: int, rule: Rule, trace: np.ndarray) -> bool:
    """Append the round's visits from the query's `end_visit` on. Returns whether to go on.

    With a `trace`, the query goes on until it has reached all the cells that are named there.
    """
    query = batch.queries[number]
    keys, least_keys = query.keys, query.least_gaps
    (unit, least_rows), limit = _take_stock(index, query, batch.k, rule), np.exp(rule.log_effort)
    # Where the rows around a query are shut out, its neighbours are far, and spread over many more cells.
    limit *= max(1.0, rule.allowed_share * query.n_near / max(query.n_near_allowed, 1)) ** 2.0
    if number and query.scanned * len(keys) > _CELLS_BEFORE_FETCHING * index.n_slots:
        for cell in range(0, len(keys), 16):  # the other queries have pushed them out of the cache
            prefetch(keys, cell)
            prefetch(query.gaps, cell)
    scanned, end, per_unit = query.scanned, query.end_visit, 1 / (unit + 1e-200)
    enough, goes_on = max(_GROWTH * scanned, _FIRST_ROWS + 2 * batch.k), True
    while scanned < enough:
        key = least(least_keys, 0, len(least_keys))
        effort = (scanned >= least_rows) * scanned * (np.float64(key) ** 2.0) ** 2.0 * per_unit
        cell = last_bits(key, index.book.cell_mask)
        if not key < np.inf or effort > limit or (len(trace) and not _record(trace[number], cell, effort)):
            goes_on = False
            break
        batch.visits[end], batch.visit_gaps[end] = cell << 32 | number, query.gaps[np.uint64(cell)]
        least_keys[np.uint64(cell // PANEL)] = drop_least(keys, cell // PANEL * PANEL, key)
        end, scanned = end + 1, scanned + index.sizes[np.uint64(cell)]
    query.scanned, query.end_visit = scanned, end
    return goes_on


@callee
def _record(trace: np.ndarray, cell: int, effort: float) -> bool:
    """Raise the effort of each named cell that is still ahead, and tick off this one. Returns whether any was ahead."""
    any_ahead = False
    for number in range(trace.shape[1]):
        if trace[CELLS, number] >= 0:
            any_ahead, trace[EFFORTS, number] = True, max(trace[EFFORTS, number], effort)
            if trace[CELLS, number] == cell:
                trace[CELLS, number] = -1
    return any_ahead


@callee
def _next_to_fetch(fetching: Fetching, part: Part, block: int) -> int:
    """`block` itself if fetching leads far enough, or has come to the end."""
    if fetching.lead >= _MOST_LEAD:
        return block
    if fetching.block + 1 >= fetching.end:
        if fetching.next_cell == fetching.n_cells:
            return block
        cell = fetching.cells[fetching.next_cell]
        fetching.block, fetching.end = part.starts[cell] // BLOCK - 1, (part.starts[cell + 1] + BLOCK - 1) // BLOCK
        fetching.next_cell += 1
    fetching.block += 1
    fetching.lead += part.blocks.shape[1]
    return fetching.block


@rare_callee
def _scan(index: Index, batch: Batch, visit: int, is_fresh: bool, allowed: np.ndarray, only_slot: int) -> None:
    """Collect a cell's candidates. If they do not fit, the query's count is left above the capacity."""
    cell, query, fetching = batch.visits[visit] >> 32, batch.queries[batch.visits[visit] & 0xFFFFFFFF], batch.fetching
    enter_cell(index.book, batch, query, cell, batch.visit_gaps[visit])
    tables, terms, lows = query.tables if index.book.is_central[cell] else batch.tables, batch.terms, batch.lows
    candidates, count, bound = query.candidates, query.count, np.float32(query.bound)
    width, room, n_near = len(tables) // 32, len(candidates) - BLOCK, 0
    for number in range(index.n_parts):
        part = index.parts[number]
        blocks, rows, first_slot = part.blocks, part.rows, part.first_slot
        start, stop = (part.starts[cell], part.starts[cell + 1]) if only_slot < 0 else (only_slot, only_slot + 1)
        for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK * (start < stop)):
            coming = block + 1
            if number == 0:
                fetching.lead -= is_fresh * blocks.shape[1]
                coming = _next_to_fetch(fetching, part, block)
            passed = block_lows(blocks, block, coming, width, tables, terms, bound, lows)
            if passed == 0 or count > room:
                continue
            first = BLOCK * block
            passed &= -1 << max(start - first, 0)
            if stop - first < BLOCK:
                passed &= (1 << stop - first) - 1
            while passed:
                lane = lowest_bit(passed)
                passed, n_near = passed & passed - 1, n_near + 1
                candidates[np.uint64(count)] = sort_key(lows[np.uint64(lane)], first_slot + first + lane)
                prefetch(rows, first + lane)
                count += len(allowed) == 0 or allowed[min(part.first_row + rows[first + lane], len(allowed) - 1)] != 0
    query.n_near += n_near
    query.n_near_allowed += count - query.count
    query.count = count


@callee
def _order_visits(index: Index, batch: Batch, n_visits: int, is_batch: bool) -> None:
    """Fill `order`: by stretches of cells that stay in the cache, and within those by query, whose tables then do."""
    visits, places, order, shift = batch.visits, batch.places, batch.order, 32 + index.stretch_bits
    n_stretches = (len(index.sizes) >> index.stretch_bits) + 1 if is_batch else 0
    for stretch in range(n_stretches + 1):
        places[stretch] = 0
    for number in range(n_visits * is_batch):
        places[(visits[number] >> shift) + 1] += 1
    for stretch in range(n_stretches):
        places[stretch + 1] += places[stretch]
    for number in range(n_visits):
        stretch = (visits[number] >> shift) * is_batch
        order[places[stretch]] = number
        places[stretch] += 1


@callee
def _start_fetching(fetching: Fetching, batch: Batch, n_visits: int, part: Part) -> None:
    """Tell it of each cell at its first visit, and give it a lead."""
    fetching.round += 1
    fetching.n_cells = fetching.next_cell = fetching.block = fetching.end = fetching.lead = 0
    for number in range(n_visits):
        cell = batch.visits[batch.order[number]] >> 32
        fetching.cells[fetching.n_cells] = cell
        fetching.n_cells += fetching.rounds[cell] != fetching.round
        fetching.rounds[cell] = fetching.round
    while fetching.lead < _LEAST_LEAD:
        block = _next_to_fetch(fetching, part, -1)
        if block < 0:
            break
        for byte in range(block * part.blocks.shape[1], (block + 1) * part.blocks.shape[1], 64):
            prefetch_far(part.blocks, byte)


@callee
def _scan_round(index: Index, batch: Batch, count: int, allowed: np.ndarray) -> None:
    n_visits, n_fresh, fetching = batch.queries[count - 1].end_visit, 0, batch.fetching
    _order_visits(index, batch, n_visits, count > 1)
    _start_fetching(fetching, batch, n_visits, index.parts)
    for number in range(n_visits):
        visit, next_visit = batch.visits[batch.order[number]], batch.visits[batch.order[min(number + 1, n_visits - 1)]]
        if (visit ^ next_visit) & 0xFFFFFFFF:
            prefetch(batch.visits, batch.order[min(number + _VISITS_AHEAD, n_visits - 1)])
            prefetch(batch.visit_gaps, batch.order[min(number + _VISITS_AHEAD, n_visits - 1)])
            following = batch.queries[next_visit & 0xFFFFFFFF]
            for byte in range(0, min(len(following.tables), _TABLE_BYTES_AHEAD), 64):
                prefetch_far(following.tables, byte)
        is_fresh = n_fresh < fetching.n_cells and fetching.cells[n_fresh] == visit >> 32
        _scan(index, batch, batch.order[number], is_fresh, allowed, -1)
        n_fresh += is_fresh


@callee
def _begin(query: Query, k: int, opcode: int, beyond: float, is_range: bool) -> None:
    query.count = query.scanned = query.measured = 0
    query.n_near = query.n_near_allowed = is_range  # a row within it may be near, though none has been seen
    query.goes_on = True
    for place in range(k):
        query.hits[place], query.tags[place] = beyond, 0
    set_bound(opcode, query)


@callee
def _trace_estimates(index: Index, batch: Batch, number: int, allowed: np.ndarray, trace: np.ndarray) -> None:
    query = batch.queries[number]
    query.bound, query.goes_on, batch.fetching.lead = FAR, False, _MOST_LEAD
    for place in range(trace.shape[1]):
        cell, slot = int(trace[CELLS, place]), int(trace[SLOTS, place])
        batch.visits[0], batch.visit_gaps[0] = cell << 32 | number, query.gaps[cell]
        for n_errors in range(2):
            query.n_errors = n_errors
            _scan(index, batch, 0, False, allowed, slot)
            query.count, trace[ESTIMATES + n_errors, place] = 0, batch.lows[slot % BLOCK]


@callee
def _measure_round(index: Index, batch: Batch, count: int, round: int, allowed: np.ndarray) -> None:
    for number in range(count + _QUERIES_AHEAD):
        if number < count:
            query = batch.queries[number]
            if query.count > len(query.candidates) - BLOCK:  # too many: again, measuring after each cell
                query.count = 0
                for visit in range(batch.queries[number - 1].end_visit if number else 0, query.end_visit):
                    _scan(index, batch, visit, False, allowed, -1)
                    choose(index, query, first_choice(index, batch, query))
                    measure(index, batch, query, round)
            choose(index, query, first_choice(index, batch, query))
        if number >= _QUERIES_AHEAD:
            measure(index, batch, batch.queries[number - _QUERIES_AHEAD], round)


@bare_kernel
def search(
    index_address: int,
    batch_address: int,
    vectors: np.ndarray,
    row_type: int,
    limits: tuple,
    beyond: np.ndarray,
    may_defer: bool,
    is_range: bool,
    allowed: np.ndarray,
    trace: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `distances` and `rows`, nearest first, for the bytes of some `vectors`. Returns the rows scanned.

    The batch's candidates have room for the largest cell. `limits` are the
    fields of a Rule. `allowed` has a byte for each row, at least k of them set, or is empty. `trace` is empty, or
    float64 (queries, lines, n). `beyond` is empty, or has for each query the distance that a row must be below. Places
    that none fills are left with that. If it `may_defer`, a foreign query stops, and all its distances are infinite.
    """
    index, batch, rule = record_at(Index, index_address), record_at(Batch, batch_address), Rule(*limits)
    count, batch.k = rows.shape
    for number in range(count):
        vector = batch.queries[number].vector
        widen(vectors[number * (len(vectors) // count) :], row_type, vector)
    prepare(index.book, batch, count, is_range)
    for number in range(count):
        _begin(batch.queries[number], batch.k, index.book.opcode, beyond[number] if len(beyond) else np.inf, is_range)
        if trace.shape[1] > SLOTS:
            _trace_estimates(index, batch, number, allowed, trace[number])

    for round in range(MAX_ROUNDS):
        end = 0
        for number in range(count):
            query = batch.queries[number]
            query.end_visit, before = end, query.scanned
            if query.goes_on:
                query.goes_on = _plan_round(index, batch, number, rule, trace)
                if may_defer and is_foreign(query.described, query.strange):
                    query.end_visit, query.goes_on = end, False
                    for place in range(batch.k):
                        query.hits[place] = np.inf
            end, query.found_at[round] = query.end_visit, (before + query.scanned) / 2
        if end == 0:
            break
        _scan_round(index, batch, count, allowed)
        _measure_round(index, batch, count, round, allowed)

    scanned = 0
    for number in range(count):
        hits, tags = batch.queries[number].hits, batch.queries[number].tags
        for last in range(batch.k - 1, -1, -1):
            distances[number, last], rows[number, last] = hits[0], tags[0] >> ROUND_BITS
            replace_worst(hits, tags, last, hits[last], tags[last])
        scanned += batch.queries[number].scanned
    return scanned
