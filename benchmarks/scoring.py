"""Ground truth and scoring against Faiss, and the memory of the ECE paper's whole protocol.

python benchmarks/scoring.py speed|memory [--queries 10000]

Give at least 1,000 queries: with fewer, IndexFlatL2 does not use BLAS and is several times slower.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from common import DATA, cpu_seconds, load, peak_memory
from threadpoolctl import threadpool_limits

import evohash
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import mean_average_precision, nearest_two_percent


def binary_flat_seconds(base_codes: np.ndarray, query_codes: np.ndarray) -> Iterator[float]:
    """Both modes, at the codes' width and padded with zeros to whole words, for which Faiss has faster loops."""
    import faiss

    width = base_codes.shape[1]
    for padding in {0, -width % 4, -width % 8}:
        base, queries = (np.pad(codes, [(0, 0), (0, padding)]) for codes in (base_codes, query_codes))
        index = faiss.IndexBinaryFlat(8 * (width + padding))
        index.add(base)
        for use_heap in (True, False):
            index.use_heap = use_heap
            yield cpu_seconds(partial(index.search, queries, 100))


def speed(n_queries: int) -> None:
    """CPU time on one thread."""
    import faiss

    threadpool_limits(1)
    rows = load("photo-sift")
    queries, base = rows[:n_queries], rows[10_000:]
    k = nearest_two_percent(len(base))
    flat = faiss.IndexFlatL2(base.shape[1])
    flat.add(base.astype(np.float32))
    exact_neighbors(base[:1000], queries[:2], 10)  # compiles
    found = []
    ours = cpu_seconds(lambda: found.extend(exact_neighbors(base, queries, k, n_jobs=1)))
    theirs = cpu_seconds(lambda: found.extend(flat.search(queries.astype(np.float32), 100)))
    np.testing.assert_allclose(found[0][:, :100] ** 2, found[2], rtol=1e-4, atol=1)
    print(f"{len(base):,} rows, {n_queries:,} queries, CPU time on one thread")
    print(f"nearest {k:,}: {ours:.2f} s; IndexFlatL2 top 100: {theirs:.2f} s; ratio {ours / theirs:.2f}")

    for n_bits in (16, 32, 64, 96):
        hasher = evohash.make_hasher("itq", n_bits=n_bits, random_state=0).fit(base[:10_000])
        base_codes, query_codes = hasher.transform(base), hasher.transform(queries)
        mean_average_precision(base_codes, query_codes[:2], found[1][:2])
        ours = cpu_seconds(partial(mean_average_precision, base_codes, query_codes, found[1], n_jobs=1))
        theirs = min(binary_flat_seconds(base_codes, query_codes))
        print(
            f"{n_bits} bits, MAP: {ours:.2f} s; IndexBinaryFlat top 100 at its fastest: {theirs:.2f} s; "
            f"ratio {ours / theirs:.2f}"
        )


def memory(n_queries: int) -> None:
    vectors = DATA / "photo-sift.npy"
    with tempfile.TemporaryDirectory() as folder, peak_memory() as peak:
        results = evohash.benchmark(vectors, methods=["itq"], n_bits=[64], n_queries=n_queries, output=folder)
    print(f"{results}\npeak memory beyond mapped files: {peak.gb:.2f} GB (under 4)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("--queries", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.queries)
    else:
        memory(arguments.queries)
