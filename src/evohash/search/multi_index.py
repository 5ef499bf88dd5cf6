"""Multi-index hashing (Norouzi, Punjani and Fleet, 2012): exact look-up in tables keyed by parts of the code.

Of m disjoint keys, a code within r bits of the query has one within r // m bits. Step s probes table s % m at every key
that differs in s // m bits, so steps 0 to r meet every such code. Beside its row number, an entry holds 32 more bits of
the code, which turn most rows away without a visit to the code itself.

Tables are one uint32 array: version, rows and bits; then for each table 2 ** key_bits + 1 bucket starts, and a
(signature, row) pair for each row.
"""

from functools import lru_cache
from math import comb, log2

import numpy as np

from evohash.runtime.threads import thread_map
from evohash.search.codes import as_words, code_bytes
from evohash.search.multi_index_kernels import ENTRIES_PER_NS, HEADER, PROBE_NS, VISIT_NS, fill, find
from evohash.search.segments import Stretch, read_only

MIN_ROWS = 1 << 16

_VERSION = 1
_MAX_TABLES = 4
_BUILD_NS = 30  # for each row of each table


@lru_cache
def layout(n_rows: int, n_bits: int) -> tuple[int, int]:
    """The number of tables and the bits of each key: about as many buckets as rows. Part of the stored format."""
    row_bits = log2(max(n_rows, 16))
    n_tables = min(_MAX_TABLES, max(1, round(n_bits / row_bits)))
    return n_tables, min(n_bits // n_tables, int(row_bits))


def _size(n_rows: int, n_bits: int) -> int:
    n_tables, key_bits = layout(n_rows, n_bits)
    return HEADER + n_tables * (2**key_bits + 1 + 2 * n_rows)


def fits(tables: np.ndarray, n_rows: int, n_bits: int) -> bool:
    """Whether these are whole tables, of this version, for so many codes of this length."""
    whole = tables.dtype == np.uint32 and tables.shape == (_size(n_rows, n_bits),)
    return whole and tables[:HEADER].tolist() == [_VERSION, n_rows, n_bits]


def build_tables(codes: np.ndarray, n_bits: int, *, n_jobs: int = 1) -> np.ndarray:
    n_tables, key_bits = layout(len(codes), n_bits)
    tables = np.zeros(_size(len(codes), n_bits), np.uint32)
    tables[:HEADER] = _VERSION, len(codes), n_bits
    flat, parts = read_only(codes.reshape(len(codes), code_bytes(n_bits))), np.split(tables[HEADER:], n_tables)
    thread_map(lambda number: fill(flat, n_bits, number * key_bits, key_bits, parts[number]), range(n_tables), n_jobs)
    return tables


def build_nanoseconds(n_rows: int, n_bits: int) -> float:
    return _BUILD_NS * n_rows * layout(n_rows, n_bits)[0]


@lru_cache
def reach(n_rows: int, n_bits: int, budget: float) -> int:
    """The largest radius whose look-up among evenly spread codes costs at most `budget` nanoseconds, or -1."""
    n_tables, key_bits = layout(n_rows, n_bits)
    for step in range(n_tables * key_bits + 1):
        budget -= comb(key_bits, step // n_tables) * (PROBE_NS + n_rows / 2**key_bits / ENTRIES_PER_NS)
        if budget < 0:
            return step - 1
    return n_bits


def look_up(
    stretch: Stretch, tables: np.ndarray, n_bits: int, query_codes: np.ndarray, k: int, radius: int, budget: float
) -> tuple[np.ndarray, np.ndarray]:
    """Radius keys in no order, and whether each query was answered. One that was not has no keys.

    With k = 0 the answer is every row within the radius. Otherwise it holds at least the k nearest, which must lie
    within the radius. A query is given up once it would cost more than `budget` nanoseconds.
    """
    most_hits = min(len(stretch), int(budget) // VISIT_NS)
    keys, answered, found = np.empty(most_hits + 65_536, np.int64), np.zeros(len(query_codes), bool), []
    n_tables, key_bits = layout(len(stretch), n_bits)
    rows = (
        *stretch.for_kernel,
        stretch.offset,
        read_only(tables),
        n_bits,
        key_bits,
        _masks(n_bits, n_tables, key_bits),
    )
    queries = read_only(query_codes), as_words(query_codes)
    done = 0
    while done < len(query_codes):
        done, count = find(*rows, *queries, done, k, radius, int(budget), most_hits, keys, answered)
        found.append(keys[:count].copy())
    return np.concatenate(found), answered


@lru_cache
def _masks(n_bits: int, n_tables: int, key_bits: int) -> np.ndarray:
    """As words: the bits of each table's key, then all bits."""
    owners = np.arange(n_bits) // key_bits
    return as_words(np.packbits([*(owners == table for table in range(n_tables)), owners >= 0], axis=1))
