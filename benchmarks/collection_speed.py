"""What a collection costs beyond its codes, on photo-sift with 64-bit itq codes and one thread.

    python benchmarks/collection_speed.py [open] [search]

open        opening and adding one row, and bytes a row, at 100,000 and 10 million rows
search      a batch ranked by Hamming distance against HammingIndex, before and after 1,000 small adds
"""

import sys
import tempfile
from functools import partial

import numpy as np
from common import load, seconds

import evohash
from evohash import Collection
from evohash.files.stacked import StackedRows

MILLION = 1_000_000
BASE, QUERIES = load("photo-sift")[:MILLION], np.array(load("photo-sift")[MILLION:])
HASHER = evohash.make_hasher("itq", n_bits=64, random_state=0, n_jobs=1).fit(BASE[:20_000])


def open_and_add(folder: str) -> None:
    with Collection.open(folder, writable=True, n_jobs=1) as db:
        db.add(QUERIES[:1])


def opening() -> None:
    for keep_vectors in (False, True):
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            for folder, rows in ((small, BASE[:100_000]), (large, StackedRows([BASE] * 10))):
                with Collection.create(folder, HASHER, keep_vectors=keep_vectors) as db:
                    db.add(rows)
                    extra = sum(file.stat().st_size for file in db.path.iterdir()) / len(db) - 8 - 128 * keep_vectors
                print(f"{len(rows):,} rows, {keep_vectors=}: {extra:.3f} bytes a row beyond codes and vectors")
            times = [[seconds(partial(open_and_add, folder)) for folder in (small, large)] for _ in range(30)]
            few, many = np.median(times, axis=0) * 1000
            print(f"open and add one row: {few:.1f} ms and {many:.1f} ms, ratio {many / few:.2f}", flush=True)


def compare(db: Collection, index: evohash.HammingIndex, label: str) -> None:
    batch = QUERIES[:1000]
    for k in (10, 100):
        ours = partial(db.search, batch, k, rank="hamming")

        def plain(k: int = k) -> tuple:
            return index.search(HASHER.transform(batch), k)

        assert np.array_equal(ours()[0], plain()[0])
        ours_time, plain_time = np.min([[seconds(ours), seconds(plain)] for _ in range(3)], axis=0)
        print(f"{label}, {k=}: {ours_time * 1000:.0f} ms, {ours_time / plain_time:.2f} of HammingIndex", flush=True)


def searching() -> None:
    codes, small_adds = HASHER.transform(BASE), np.split(QUERIES[-5000:], 1000)
    for label, keep_vectors, names in (
        ("codes only", False, None),
        ("vectors", True, None),
        ("string ids", False, (f"row {number}" for number in range(2 * MILLION))),
    ):

        def add(db: Collection, rows: np.ndarray, names: object = names) -> None:
            db.add(rows, ids=names and [next(names) for _ in range(len(rows))])

        index = evohash.HammingIndex(n_bits=64, n_jobs=1)
        index.add(codes)
        with (
            tempfile.TemporaryDirectory() as folder,
            Collection.create(folder, HASHER, keep_vectors=keep_vectors, n_jobs=1) as db,
        ):
            add(db, BASE)
            compare(db, index, label)
            for rows in small_adds:
                add(db, rows)
            index.add(HASHER.transform(np.vstack(small_adds)))
            compare(db, index, f"{label}, after 1,000 adds")


if __name__ == "__main__":
    steps = {"open": opening, "search": searching}
    for name in sys.argv[1:] or steps:
        steps[name]()
