"""Multi-index look-up among ten million 64-bit codes, beside our scan and an exact Faiss IndexBinaryMultiHash.

python benchmarks/lookup_speed.py [ROWS]
"""

import sys
from functools import partial

import faiss
import numpy as np
from common import cpu_seconds, load

import evohash
from evohash.search import lookup
from evohash.search.queries import Queries
from evohash.search.segments import Selection

N_ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
N_QUERIES, N_SCANNED, RADIUS = 2000, 256, 2


def flips(rng: np.random.Generator, n_rows: int, count: int) -> np.ndarray:
    words = np.zeros(n_rows, np.uint64)
    for _ in range(count):
        words |= np.uint64(1) << rng.integers(64, size=n_rows, dtype=np.uint64)
    return words.view(np.uint8).reshape(n_rows, 8)


def uniform(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random codes. Each query is two flips from one of them."""
    codes = rng.integers(256, size=(N_ROWS, 8), dtype=np.uint8)
    return codes, codes[rng.integers(N_ROWS, size=N_QUERIES)] ^ flips(rng, N_QUERIES, 2)


def photo_sift(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """ITQ codes of a million rows, then copies of them with three flips. The queries are other rows."""
    rows = load("photo-sift")
    real = evohash.make_hasher("itq", n_bits=64, random_state=0).fit(rows[N_QUERIES::100]).transform(rows)
    codes = np.resize(real[-1_000_000:], (N_ROWS, 8))
    codes[1_000_000:] ^= flips(rng, len(codes[1_000_000:]), 3)
    return codes, real[:N_QUERIES]


def faiss_microseconds(codes: np.ndarray, queries: np.ndarray, hits: int) -> float:
    """The faster of two settings that miss nothing within two bits. Long keys suit crowded codes."""
    times = []
    for n_tables, n_flips in ((3, 0), (2, 1)):
        index = faiss.IndexBinaryMultiHash(64, n_tables, 64 // n_tables)
        index.nflip = n_flips
        index.add(codes)
        search = partial(index.range_search, queries, RADIUS + 1)  # its radius is exclusive
        assert len(search()[2]) == hits
        times.append(1e6 * cpu_seconds(search, 5) / len(queries))
        print(f"  Faiss with {n_tables} tables and {n_flips} flip(s): {times[-1]:.1f} us")
    return min(times)


def compare(name: str, codes: np.ndarray, queries: np.ndarray) -> None:
    index, few = evohash.HammingIndex(64, n_jobs=1), queries[:N_SCANNED]
    index.add(codes)
    building = cpu_seconds(lambda: index.range_search(queries[:1], RADIUS))
    found = index.range_search(queries, RADIUS)
    hits = sum(len(ids) for _, ids in found)
    assert all(map(np.array_equal, found, lookup.within(Selection.of([codes], 64), few, RADIUS)))
    print(f"{name}: first look-up, with the tables' building, {building:.1f} s; {hits / len(queries):.1f} hits a query")

    ours = 1e6 * cpu_seconds(lambda: index.range_search(queries, RADIUS), 5) / len(queries)
    scanned = 1e6 * cpu_seconds(lambda: lookup.within(Selection.of([codes], 64), few, RADIUS), 2) / len(few)
    peer = faiss_microseconds(codes, queries, hits)
    print(f"  radius {RADIUS}: {ours:.1f} us; scan {scanned:.0f} us, {scanned / ours:.0f}x; ", end="")
    print(f"Faiss {peer:.1f} us, {peer / ours:.1f}x")
    ours = 1e6 * cpu_seconds(lambda: [index.range_search(code[None], RADIUS) for code in few], 2) / len(few)
    scanned = 1e6 * cpu_seconds(lambda: lookup.within(Selection.of([codes], 64), few[:1], RADIUS), 5)
    print(f"  radius {RADIUS}, one query a call: {ours:.0f} us; scan {scanned:.0f} us, {scanned / ours:.0f}x")
    for k in (1, 10):
        ours = 1e6 * cpu_seconds(lambda k=k: index.search(few, k), 2) / len(few)
        scanned = (
            1e6 * cpu_seconds(lambda k=k: lookup.nearest(Selection.of([codes], 64), Queries(few), k), 2) / len(few)
        )
        print(f"  k = {k}: {ours:.1f} us; scan {scanned:.0f} us, {scanned / ours:.1f}x", flush=True)


if __name__ == "__main__":
    faiss.omp_set_num_threads(1)
    for make in (uniform, photo_sift):
        compare(make.__name__, *make(np.random.default_rng(0)))
