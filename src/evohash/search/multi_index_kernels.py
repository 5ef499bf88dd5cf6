"""The loops that fill and probe the tables of multi_index.py. No number read from a table is trusted."""

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.hits import QUERY_SHIFT
from evohash.simd.pairs import LANES, near_signatures
from evohash.simd.words import load_word, lowest_bit, popcount, prefetch

HEADER = 3
# Costs on the scale of scan.nanoseconds: finding a bucket, reading its entries, and visiting a code.
PROBE_NS, ENTRIES_PER_NS, VISIT_NS = 30, 2, 20

_CHUNK = 256


@callee
def _bits(codes: np.ndarray, at: int, start: int, count: int) -> np.int64:
    """`count` bits, at most 32, from bit `start` of the code at byte `at`."""
    value, byte, stop = np.int64(0), start >> 3, start + count
    while 8 * byte < stop:
        value = value << 8 | np.int64(codes[np.uint64(at + byte)])
        byte += 1
    return value >> (8 * byte - stop) & (1 << count) - 1


@callee
def _signature(codes: np.ndarray, at: int, n_bits: int, start: int, key_bits: int) -> np.int64:
    """The code's first 32 bits outside the key, from the highest bit down."""
    before = min(32, start)
    after = min(32 - before, n_bits - start - key_bits)
    return (_bits(codes, at, 0, before) << after | _bits(codes, at, start + key_bits, after)) << (32 - before - after)


@kernel
def fill(codes: np.ndarray, n_bits: int, start: int, key_bits: int, table: np.ndarray) -> None:
    """A counting sort of the rows by key, into a table of zeros."""
    width, entries = (n_bits + 7) // 8, (1 << key_bits) + 1
    n_rows = len(codes) // width
    places = np.empty(_CHUNK, np.int64)
    # Each pass over a chunk has few instructions between its random accesses, so that many are under way at once.
    for first in range(0, n_rows, _CHUNK):
        for item in range(min(_CHUNK, n_rows - first)):
            places[item] = _bits(codes, (first + item) * width, start, key_bits) + 1
            prefetch(table, places[item])
        for item in range(min(_CHUNK, n_rows - first)):
            table[places[item]] += 1
    total = np.int64(0)
    for bucket in range(1, entries):  # each bucket's start, one place late: filling it makes that the next one's start
        table[bucket], total = total, total + np.int64(table[bucket])
    for first in range(0, n_rows, _CHUNK):
        count = min(_CHUNK, n_rows - first)
        for item in range(count):
            places[item] = _bits(codes, (first + item) * width, start, key_bits) + 1
            prefetch(table, places[item])
        for item in range(count):
            bucket = places[item]
            places[item] = entries + 2 * np.int64(table[bucket])
            table[bucket] += 1
        for item in range(count):
            prefetch(table, places[min(item + 24, count - 1)])
            table[places[item]] = _signature(codes, (first + item) * width, n_bits, start, key_bits)
            table[places[item] + 1] = first + item


@callee
def _next_flips(flips: int) -> int:
    """The next number with as many 1s (Gosper's hack). After 0 comes a number above every key."""
    if flips == 0:
        return 1 << 40
    carried = flips + (flips & -flips)
    return carried | (flips ^ carried) >> (2 + lowest_bit(flips))


@callee
def _word(codes: np.ndarray, at: int) -> np.int64:
    if at + 8 <= len(codes):
        return load_word(codes, at)
    value = np.int64(0)
    for byte in range(len(codes) - at):
        value |= np.int64(codes[at + byte]) << 8 * byte
    return value


@callee
def _later_words(codes: np.ndarray, at: int, words: np.ndarray, query: int, masks: np.ndarray, mask: int) -> int:
    """The bits under one mask, past the first 64, in which the code at byte `at` differs from the query."""
    distance, word = 0, 1
    while word < words.shape[1]:
        distance += popcount((_word(codes, at + 8 * word) ^ words[query, word]) & masks[mask, word])
        word += 1
    return distance


@callee
def _new_distance(codes: np.ndarray, at: int, words: np.ndarray, query: int, masks: np.ndarray, step: int) -> int:
    """The distance of the code at byte `at` to the query, or more than any radius if an earlier step met it."""
    n_tables, is_long = len(masks) - 1, words.shape[1] > 1
    differing = _word(codes, at) ^ words[query, 0]
    distance, table = popcount(differing & masks[n_tables, 0]), 0
    if is_long:
        distance += _later_words(codes, at, words, query, masks, n_tables)
    while table < n_tables and table < step:
        flips = popcount(differing & masks[table, 0])
        if is_long:
            flips += _later_words(codes, at, words, query, masks, table)
        distance |= (flips * n_tables + table < step) << 13
        table += 1
    return distance


@kernel
def find(
    codes: np.ndarray,
    allowed: np.ndarray,
    offset: int,
    tables: np.ndarray,
    n_bits: int,
    key_bits: int,
    masks: np.ndarray,
    queries: np.ndarray,
    words: np.ndarray,
    query: int,
    k: int,
    radius: int,
    budget: int,
    most_hits: int,
    keys: np.ndarray,
    answered: np.ndarray,
) -> tuple[int, int]:
    """Answer queries from `query` on while `keys` has room. Returns the next query and the number of keys."""
    width, n_tables, buckets = (n_bits + 7) // 8, len(masks) - 1, 1 << key_bits
    n_rows, count = len(codes) // width, 0
    starts, stops, rows = np.empty(_CHUNK, np.int64), np.empty(_CHUNK, np.int64), np.empty(_CHUNK + LANES, np.int64)
    tally = np.empty(radius + 1, np.int64)
    while query < len(answered) and count + most_hits + len(rows) < len(keys):
        for distance in range(radius + 1):
            tally[distance] = 0
        limit, kept, left, first_key, step = radius, 0, budget, count, 0
        while step <= min(limit, n_tables * key_bits) and left >= 0:
            start, differing = step % n_tables * key_bits, step // n_tables
            table = HEADER + step % n_tables * (buckets + 1 + 2 * n_rows)
            entries = table + buckets + 1
            key = _bits(queries, query * width, start, key_bits)
            signature = _signature(queries, query * width, n_bits, start, key_bits)
            flips = (1 << differing) - 1
            while flips < buckets and left >= 0:
                probes = 0
                while flips < buckets and probes < _CHUNK:
                    starts[probes] = table + (key ^ flips)
                    prefetch(tables, starts[probes])
                    probes, flips = probes + 1, _next_flips(flips)
                for probe in range(probes):
                    stops[probe] = min(tables[starts[probe] + 1], n_rows)
                    starts[probe] = min(np.int64(tables[starts[probe]]), stops[probe])
                    prefetch(tables, entries + 2 * starts[probe])
                    left -= PROBE_NS + (stops[probe] - starts[probe]) // ENTRIES_PER_NS

                probe = 0
                while probe < probes and left >= 0:
                    passed, most = 0, limit - differing
                    while probe < probes and passed < _CHUNK:
                        entry, size = entries + 2 * starts[probe], min(LANES, stops[probe] - starts[probe])
                        near = 0
                        if size > 4 and most >= 0 and entry + 2 * LANES <= len(tables):
                            near = near_signatures(tables, entry, signature, most) & (1 << size) - 1
                        else:
                            for lane in range(size):
                                near |= (popcount(np.int64(tables[entry + 2 * lane]) ^ signature) <= most) << lane
                        while near:
                            place, near = entry + 2 * lowest_bit(near), near & near - 1
                            rows[passed] = tables[place + 1]
                            # Later tables' signatures start with the first key, and show whom its probes have met.
                            first_differs = popcount((np.int64(tables[place]) ^ signature) >> (32 - key_bits))
                            is_new = (start == 0) | (first_differs > differing)
                            prefetch(codes, rows[passed] * width * is_new)
                            passed += is_new
                        starts[probe] += size
                        probe += starts[probe] == stops[probe]
                    left -= VISIT_NS * passed
                    for item in range(passed if left >= 0 else 0):
                        row = rows[item]
                        if row >= n_rows or (len(allowed) and not allowed[row]):
                            continue
                        distance = _new_distance(codes, row * width, words, query, masks, step)
                        keys[np.uint64(count)] = query << QUERY_SHIFT | distance << 32 | offset + row
                        count += distance <= limit
                        if k and distance <= limit:
                            kept, tally[distance] = kept + 1, tally[distance] + 1
                            while kept - tally[limit] >= k:
                                kept, limit = kept - tally[limit], limit - 1
                    if count - first_key > most_hits:
                        left = -1
            step += 1
        answered[query] = left >= 0 and kept >= k
        if not answered[query]:
            count = first_key
        query += 1
    return query, count
