"""Exact search by reading every code."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np

from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search import hits
from evohash.search.hits import NO_HIT
from evohash.search.queries import Queries
from evohash.search.scan_kernel import INFINITY, capacity, counts_bits, new_batch, scan
from evohash.search.segments import Stretch, divide, sample

_BATCH_QUERIES = 256
_BATCH_KEYS = 1 << 22
_SAMPLE_ONE_IN = 32
_THREAD_NANOSECONDS = 300_000
_NO_CEILING = np.array([INFINITY + 1])


def nanoseconds(n_rows: int, n_bits: int, n_queries: int) -> float:
    """About what a Hamming scan costs for each query."""
    if counts_bits(n_bits, n_queries):
        return n_rows * n_bits * 0.003
    return _laid_out_nanoseconds(n_rows, n_bits, n_queries)


def _laid_out_nanoseconds(n_rows: int, n_bits: int, n_queries: int) -> float:
    """A batch shares the laying out of the codes."""
    return n_rows * max(n_bits, 32) * (0.0015 + 0.004 / min(max(n_queries, 1), _BATCH_QUERIES))


def nearest_keys(stretches: Sequence[Stretch], n_bits: int, queries: Queries, k: int, n_jobs: int) -> np.ndarray:
    n_allowed = sum(stretch.n_allowed for stretch in stretches)
    k = min(k, n_allowed)
    if k == 0 or len(queries) == 0:
        return np.empty((len(queries), k), np.int64)
    ceilings = _NO_CEILING.repeat(len(queries))
    # Hits that are later displaced cost more than the scan when k is large. A sample gives a ceiling that k rows very
    # probably lie under; the rare query that finds fewer is run again without one.
    if len(queries) * k >= 1000 and max(16 * k, 16_384) <= n_allowed <= 50_000 * k:
        rank = ceil(k / _SAMPLE_ONE_IN + 3 * sqrt(k / _SAMPLE_ONE_IN) + 2)
        guess = _nearest_under(sample(stretches, _SAMPLE_ONE_IN), n_bits, queries, rank, ceilings, n_jobs)[:, -1]
        keys = _nearest_under(stretches, n_bits, queries, k, np.minimum((guess >> 32) + 1, ceilings), n_jobs)
        if len(short := np.flatnonzero(keys[:, -1] == NO_HIT)):
            keys[short] = _nearest_under(stretches, n_bits, queries[short], k, ceilings[short], n_jobs)
        return keys
    return _nearest_under(stretches, n_bits, queries, k, ceilings, n_jobs)


def within_keys(
    stretches: Sequence[Stretch], n_bits: int, codes: np.ndarray, radius: int, n_jobs: int
) -> list[np.ndarray]:
    """Radius keys, in pieces and in no order."""

    def search(job: tuple[slice, list[Stretch]]) -> list[np.ndarray]:
        span, part = job
        numbers = np.arange(span.start, span.stop) << hits.QUERY_SHIFT
        batch, found = new_batch(Queries(codes[span]), n_bits, 0, np.full(len(numbers), min(radius, n_bits) + 1)), []
        for stretch in part:
            row = 0
            while row < len(stretch):
                row = scan(*stretch.for_kernel, row, stretch.offset, batch)
                filled = np.arange(batch.counts.max()) < batch.counts[:, None]
                found.append(batch.keys[:, : filled.shape[1]][filled] | np.repeat(numbers, batch.counts))
                batch.counts[:] = 0
        return found

    batches, parts, threads = _plan(stretches, n_bits, len(codes), 0, n_jobs)
    jobs = [(span, part) for span in batches for part in parts]
    return [piece for pieces in thread_map(search, jobs, threads) for piece in pieces]


def _nearest_under(
    stretches: Sequence[Stretch], n_bits: int, queries: Queries, k: int, ceilings: np.ndarray, n_jobs: int
) -> np.ndarray:
    """Each query's k best keys with a score below its ceiling, filled up with NO_HIT."""

    def search(queries: Queries, ceilings: np.ndarray, part: Sequence[Stretch]) -> np.ndarray:
        batch = new_batch(queries, n_bits, k, ceilings)
        for stretch in part:
            scan(*stretch.for_kernel, 0, stretch.offset, batch)
        keys = batch.keys[:, : 2 * k]
        keys.sort()
        return keys[:, :k].copy()

    if len(ceilings) == 1 and _threads(stretches, n_bits, 1, k, n_jobs) == 1:
        return search(queries, ceilings, stretches)
    batches, parts, threads = _plan(stretches, n_bits, len(queries), k, n_jobs)
    jobs = [(queries[span], ceilings[span], part) for span in batches for part in parts]
    found = thread_map(lambda job: search(*job), jobs, threads)
    if len(parts) > 1:
        found = [hits.best(found[start : start + len(parts)], k) for start in range(0, len(found), len(parts))]
    return found[0] if len(found) == 1 else np.concatenate(found)


def _threads(stretches: Sequence[Stretch], n_bits: int, n_queries: int, k: int, n_jobs: int) -> int:
    work = n_queries * (_laid_out_nanoseconds(sum(map(len, stretches)), n_bits, n_queries) + 50 * k)
    return max(1, min(thread_count(n_jobs), int(work / _THREAD_NANOSECONDS)))


def _plan(
    stretches: Sequence[Stretch], n_bits: int, n_queries: int, k: int, n_jobs: int
) -> tuple[list[slice], list[list[Stretch]], int]:
    """Batches of queries, runs of rows, and threads. A few queries share the rows out; many share themselves out."""
    threads = _threads(stretches, n_bits, n_queries, k, n_jobs)
    parts = threads if n_queries < 16 * threads else 1
    across = threads // parts
    rounds = ceil(n_queries / (across * max(1, min(_BATCH_QUERIES, _BATCH_KEYS // capacity(k)))))
    return spans(n_queries, max(1, ceil(n_queries / max(1, rounds * across)))), divide(stretches, parts), threads
