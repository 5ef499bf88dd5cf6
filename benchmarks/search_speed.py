"""Top-100 search of a million photo-sift codes, beside Faiss with as many threads, and beside the processor's limit.

python benchmarks/search_speed.py [hamming] [asymmetric]
"""

import sys
from functools import partial

import faiss
import numba
import numpy as np
from common import load, seconds

import evohash
from evohash.hashers.ranking import prepare_queries
from evohash.search import lookup
from evohash.search.segments import Selection

N_ROWS, N_QUERIES, N_SINGLE, K = 1_000_000, 256, 16, 100
# AVX2 on Zen 3: two byte shuffles a cycle, each looking up one nibble of 32 codes.
NIBBLES_PER_CYCLE = 64

ROWS = load("photo-sift")
BASE, QUERIES = ROWS[-N_ROWS:], ROWS[:N_QUERIES].astype(np.float32)


@numba.njit
def _chain(steps):
    value = 3
    for _ in range(steps):
        value = value * value + 1  # four cycles, each step waiting for the last
    return value


def cycles_per_second() -> float:
    return 4 * 10**7 / seconds(lambda: _chain(10**7), 6)


def hasher_of(n_bits: int):
    method = "itq" if n_bits <= BASE.shape[1] else "lsh"
    return evohash.make_hasher(method, n_bits=n_bits, random_state=0).fit(BASE[:: N_ROWS // 10_000])


def milliseconds(searches: list, batched: bool) -> list[float]:
    """For each search(rows), the best time a query. They take turns, so that a slow spell hits them alike."""
    calls = [slice(None)] if batched else [slice(number, number + 1) for number in range(N_SINGLE)]
    rounds = [[seconds(lambda run=run: list(map(run, calls))) for run in searches] for _ in range(3)]
    return (1000 * np.min(rounds, axis=0) / (N_QUERIES if batched else N_SINGLE)).tolist()


def compare_hamming(n_bits: int) -> None:
    hasher = hasher_of(n_bits)
    codes, queries = hasher.transform(BASE), hasher.transform(QUERIES)
    ours, heap, counting = evohash.HammingIndex(n_bits), faiss.IndexBinaryFlat(n_bits), faiss.IndexBinaryFlat(n_bits)
    counting.use_heap = False
    for index in (ours, heap, counting):
        index.add(codes)
    assert np.array_equal(ours.search(queries, K)[0], heap.search(queries, K)[0])
    searches = [lambda rows, index=index: index.search(queries[rows], K) for index in (ours, heap, counting)]
    cells, times = [], {}
    for threads, batched in [(1, True), (2, True), (1, False), (2, False)]:
        ours.n_jobs = threads
        faiss.omp_set_num_threads(threads)
        times[threads, batched], *theirs = milliseconds(searches, batched)
        cells.append(f"{times[threads, batched]:.2f} ms, {min(theirs) / times[threads, batched]:.1f}x")
    shuffling = 1000 * N_ROWS * n_bits / 4 / NIBBLES_PER_CYCLE / cycles_per_second()
    reading = 1000 * seconds(codes.reshape(-1).view(np.int32).max, 10)
    cells += [f"{shuffling / times[1, True]:.0%}", f"{reading / times[1, False]:.0%}"]
    print(f"| {n_bits} | {' | '.join(cells)} |", flush=True)


def hamming() -> None:
    print(f"Time a query, and our speed over IndexBinaryFlat's better mode; {cycles_per_second() / 1e9:.1f} GHz")
    print("| bits | batch, 1 thread | batch, 2 | one query, 1 | one query, 2 | of shuffle limit | of read limit |")
    for n_bits in (32, 48, 64, 96, 128, 256):
        compare_hamming(n_bits)


def asymmetric() -> None:
    hasher = hasher_of(64)
    codes, rows = hasher.transform(BASE), BASE.astype(np.float32)
    plain, fast = faiss.IndexPQ(BASE.shape[1], 8, 8), faiss.IndexPQFastScan(BASE.shape[1], 16, 4)
    for index in (plain, fast):
        index.train(rows[::100])
        index.add(rows)

    def ours(rows: slice, k: int, threads: int) -> tuple:
        return lookup.nearest(
            Selection.of([codes], 64), prepare_queries(hasher, QUERIES[rows], "asymmetric"), k, n_jobs=threads
        )

    print("Time a query at 8 bytes a row, preparing the query included, and our speed as a multiple")
    print("| k | queries | threads | asymmetric | IndexPQ 8x8 | IndexPQFastScan 16x4 |")
    for k, batched, threads in [(K, True, 1), (K, True, 2), (K, False, 1), (2000, True, 1), (2000, False, 1)]:
        faiss.omp_set_num_threads(threads)
        peers = [lambda rows, index=index, k=k: index.search(QUERIES[rows], k) for index in (plain, fast)]
        own, *theirs = milliseconds([partial(ours, k=k, threads=threads), *peers], batched)
        cells = " | ".join(f"{time:.2f} ms, {time / own:.1f}x" for time in theirs)
        print(f"| {k:,} | {'batch' if batched else 'one'} | {threads} | {own:.2f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["hamming", "asymmetric"]:
        {"hamming": hamming, "asymmetric": asymmetric}[part]()
