"""Exact search by reading every code."""

from collections.abc import Sequence
from functools import cache
from math import ceil, sqrt

import numpy as np

from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search import hits
from evohash.search.hits import NO_HIT
from evohash.search.queries import Queries
from evohash.search.scan_kernel import HAMMING, INFINITY, SPHERICAL, WEIGHTED, capacity, new_batch, new_block, scan
from evohash.search.segments import Stretch, divide, sample

_BATCH_QUERIES = 256
_BATCH_KEYS = 1 << 22
_SAMPLE_ONE_IN = 32
_THREAD_NANOSECONDS = 300_000
_NO_CEILING = np.array([INFINITY + 1])


def nanoseconds(n_rows: int, n_bits: int, n_queries: int) -> float:
    """About what a scan costs for each query. A batch shares the laying out of the codes."""
    return n_rows * max(n_bits, 32) * (0.0015 + 0.004 / min(max(n_queries, 1), _BATCH_QUERIES))


@cache
def _unit_weights(n_bits: int) -> np.ndarray:
    return np.ones((1, n_bits), np.float32)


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
    weights = _unit_weights(n_bits)

    def search(job: tuple[slice, list[Stretch]]) -> list[np.ndarray]:
        span, part = job
        numbers = np.arange(span.start, span.stop) << hits.QUERY_SHIFT
        batch = new_batch(HAMMING, 0, codes[span], np.full(len(numbers), min(radius, n_bits) + 1))
        block, found = new_block(batch, n_bits), []
        for stretch in part:
            row = 0
            while row < len(stretch):
                row = scan(*stretch.for_kernel, row, stretch.offset, weights, batch, block)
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
    kind = SPHERICAL if queries.spherical else HAMMING if queries.weights is None else WEIGHTED

    def search(job: tuple[slice, list[Stretch]]) -> np.ndarray:
        span, part = job
        weights = _unit_weights(n_bits) if queries.weights is None else queries.weights[span]
        batch = new_batch(kind, k, queries.codes[span], ceilings[span])
        block = new_block(batch, n_bits)
        for stretch in part:
            scan(*stretch.for_kernel, 0, stretch.offset, weights, batch, block)
        counts = batch.counts.tolist()
        keys = batch.keys[:, : max(k, *counts)]
        if min(counts) < keys.shape[1]:
            keys[np.arange(keys.shape[1]) >= batch.counts[:, None]] = NO_HIT
        keys.sort(axis=1)
        return keys[:, :k].copy()

    batches, parts, threads = _plan(stretches, n_bits, len(queries), k, n_jobs)
    if len(batches) == len(parts) == 1:
        return search((batches[0], parts[0]))
    found = thread_map(search, [(span, part) for span in batches for part in parts], threads)
    if len(parts) > 1:
        found = [hits.best(found[start : start + len(parts)], k) for start in range(0, len(found), len(parts))]
    return found[0] if len(found) == 1 else np.concatenate(found)


def _plan(
    stretches: Sequence[Stretch], n_bits: int, n_queries: int, k: int, n_jobs: int
) -> tuple[list[slice], list[list[Stretch]], int]:
    """Batches of queries, runs of rows, and threads. A few queries share the rows out; many share themselves out."""
    n_rows = sum(map(len, stretches))
    work = n_queries * (nanoseconds(n_rows, n_bits, n_queries) + 50 * k)
    threads = max(1, min(thread_count(n_jobs), int(work / _THREAD_NANOSECONDS)))
    if n_queries == 1:
        return [slice(0, 1)], divide(stretches, threads), threads
    parts = threads if n_queries < 16 * threads else 1
    across = threads // parts
    rounds = ceil(n_queries / (across * max(1, min(_BATCH_QUERIES, _BATCH_KEYS // capacity(k)))))
    return spans(n_queries, max(1, ceil(n_queries / max(1, rounds * across)))), divide(stretches, parts), threads
