"""The flat scan of a million photo-sift codes on one thread, beside Faiss and beside the time to read them once.

    python benchmarks/search_speed.py [hamming] [asymmetric] [--avx2]

With --avx2, both libraries leave AVX-512 unused.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial

if "--avx2" in sys.argv:  # both read these when they are imported
    os.environ |= {"FAISS_OPT_LEVEL": "avx2", "FAISS_SIMD_LEVEL": "AVX2", "NUMBA_CPU_NAME": "znver3"}
    os.environ["NUMBA_CPU_FEATURES"] = "+avx2,+bmi,+bmi2,+fma,+popcnt"

import faiss
import numpy as np
from common import load

import evohash
from evohash.hashers.traits import prepare_queries
from evohash.search import lookup
from evohash.search.segments import Selection

N_ROWS, K = 1_000_000, 10
BATCH, SINGLES = [slice(0, 64)], [slice(number, number + 1) for number in range(12)]

ROWS = load("photo-sift")
BASE, QUERIES = ROWS[-N_ROWS:], ROWS[: BATCH[0].stop].astype(np.float32)


def hasher_of(n_bits: int):
    method = "itq" if n_bits <= BASE.shape[1] else "lsh"
    return evohash.make_hasher(method, n_bits=n_bits, random_state=0).fit(BASE[:: N_ROWS // 10_000])


def milliseconds(searches: list[Callable], calls: list[slice], rounds: int) -> list[float]:
    """For each search(rows), the processor time a query in its best round. They take turns, to share any slow spell."""

    def timed(search: Callable) -> float:
        search(calls[0] if len(calls) > 1 else slice(2))  # brings its own copy of the codes into the cache
        start = time.thread_time()
        for rows in calls:
            search(rows)
        return 1000 * (time.thread_time() - start) / calls[-1].stop

    return np.min([list(map(timed, searches)) for _ in range(rounds)], axis=0).tolist()


def compare_hamming(n_bits: int) -> None:
    hasher = hasher_of(n_bits)
    codes, queries = hasher.transform(BASE), hasher.transform(QUERIES)
    index, peer = evohash.HammingIndex(n_bits, n_jobs=1), faiss.IndexBinaryFlat(n_bits)
    index.add(codes)
    peer.add(codes)

    def ours(rows: slice) -> tuple:
        return index.search(queries[rows], K)

    def theirs(use_heap: bool, query_batch_size: int, rows: slice) -> tuple:
        peer.use_heap, peer.query_batch_size = use_heap, query_batch_size
        return peer.search(queries[rows], K)

    def read(_: slice) -> None:
        codes.reshape(-1).view(np.int32).max()

    assert np.array_equal(ours(BATCH[0])[0], theirs(True, 32, BATCH[0])[0])
    modes = [partial(theirs, use_heap, size) for size in (64, 16) for use_heap in (True, False)]
    reading, alone, *peers_alone = milliseconds([read, ours, *modes[:2]], SINGLES, 7)
    batched, *peers_batched = milliseconds([ours, *modes], BATCH, 2)
    assert not index._rows.segments[0].indexes, "The index built look-up tables, so this was not a scan."
    print(
        f"| {n_bits} | {alone:.2f} ms, {min(peers_alone) / alone:.1f}x | {reading / alone:.0%} "
        f"| {batched:.3f} ms, {min(peers_batched) / batched:.1f}x |",
        flush=True,
    )


def hamming() -> None:
    print(f"Time a query at k = {K}, and our speed as a multiple of IndexBinaryFlat's at its best settings")
    print("| Bits | One query | Its share of the read limit | In a batch |")
    for n_bits in (32, 48, 64, 96, 128, 256):
        compare_hamming(n_bits)


def asymmetric() -> None:
    hasher = hasher_of(64)
    selection, vectors = Selection.of([hasher.transform(BASE)], 64), BASE.astype(np.float32)
    peer = faiss.IndexPQFastScan(BASE.shape[1], 16, 4)
    peer.train(vectors[::100])
    peer.add(vectors)

    def ours(k: int, rows: slice) -> tuple:
        return lookup.nearest(selection, prepare_queries(hasher, QUERIES[rows], "asymmetric"), k)

    def theirs(k: int, rows: slice) -> tuple:
        return peer.search(QUERIES[rows], k)

    print("Time a query at 8 bytes a row, preparing it included, and our speed as a multiple of IndexPQFastScan's")
    print("| k | One query | In a batch |")
    for k in (K, 100, 2000):
        times = [milliseconds([partial(ours, k), partial(theirs, k)], calls, 5) for calls in (SINGLES, BATCH)]
        print(f"| {k:,} |", " | ".join(f"{own:.2f} ms, {other / own:.1f}x" for own, other in times), "|", flush=True)


if __name__ == "__main__":
    faiss.omp_set_num_threads(1)
    print("Faiss's instruction sets:", faiss.get_compile_options())
    for part in [name for name in sys.argv[1:] if name != "--avx2"] or ["hamming", "asymmetric"]:
        {"hamming": hamming, "asymmetric": asymmetric}[part]()
