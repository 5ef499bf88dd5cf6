"""What a collection costs beyond its codes, on one thread.

    python benchmarks/collection_speed.py [open] [search] [growing[:SET[:ROWS[:MOMENTS]]]] [cold]

open        opening and adding one row, and bytes a row, at 100,000 and 10 million rows
search      a batch ranked by Hamming distance against HammingIndex, before and after 1,000 small adds
growing     a query at many moments while adds of 1 to 100 rows fill a collection, over one in a compacted copy
cold        the bytes that a query on tokens reads from the disk, and the time of a batch and of streaming (Linux)

The first two are on photo-sift with 64-bit itq codes.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import cpu_seconds, load, seconds
from vector_sets import Job, job_named

import evohash
from evohash import Collection
from evohash.files.stacked import StackedRows

MILLION = 1_000_000
BASE, QUERIES = load("photo-sift")[:MILLION], np.array(load("photo-sift")[MILLION:])


@cache
def hasher() -> object:
    return evohash.make_hasher("itq", n_bits=64, random_state=0, n_jobs=1).fit(BASE[:20_000])


def open_and_add(folder: str) -> None:
    with Collection.open(folder, writable=True, n_jobs=1) as db:
        db.add(QUERIES[:1])


def opening() -> None:
    for keep_vectors in (False, True):
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            for folder, rows in ((small, BASE[:100_000]), (large, StackedRows([BASE] * 10))):
                with Collection.create(folder, hasher(), keep_vectors=keep_vectors) as db:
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
            return index.search(hasher().transform(batch), k)

        assert np.array_equal(ours()[0], plain()[0])
        ours_time, plain_time = np.min([[seconds(ours), seconds(plain)] for _ in range(3)], axis=0)
        print(f"{label}, {k=}: {ours_time * 1000:.0f} ms, {ours_time / plain_time:.2f} of HammingIndex", flush=True)


def searching() -> None:
    codes, small_adds = hasher().transform(BASE), np.split(QUERIES[-5000:], 1000)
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
            Collection.create(folder, hasher(), keep_vectors=keep_vectors, n_jobs=1) as db,
        ):
            add(db, BASE)
            compare(db, index, label)
            for rows in small_adds:
                add(db, rows)
            index.add(hasher().transform(np.vstack(small_adds)))
            compare(db, index, f"{label}, after 1,000 adds")


def ratios(grown: Collection, job: Job) -> str:
    def alone(db: Collection) -> None:
        for query in job.queries:
            db.search(query)

    with tempfile.TemporaryDirectory() as folder:
        grown.backup(folder)
        with Collection.open(folder, writable=True, n_jobs=1) as whole:
            whole.compact()
            works = [partial(work, db) for work in (alone, lambda db: db.search(job.queries)) for db in (grown, whole)]
            times = 1e6 * np.min([list(map(cpu_seconds, works)) for _ in range(7)], axis=0) / len(job.queries)
            recalls = [job.recall(db.search(job.queries)[1]) for db in (grown, whole)]
    alone_and_batch = (f"{ours:.0f} µs, {ours / theirs:.2f}" for ours, theirs in times.reshape(2, 2))
    return "alone {}; in a batch {}; recall {:.3f} for {:.3f}".format(*alone_and_batch, *recalls)


def growing(name: str = "photo-sift", n_rows: str = "300000", n_moments: str = "20") -> None:
    job, rng, times = job_named(name, 500), np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder, Collection.create(folder, metric=job.metric, n_jobs=1) as db:
        for moment in np.geomspace(5000, min(int(n_rows), len(job.rows) - 100), int(n_moments)):
            while (size := len(db)) < moment:
                times.append(cpu_seconds(partial(db.add, job.rows[size : size + rng.integers(1, 101)])))
                db.search(job.queries[0])
            said = ratios(db, Job(job.rows[:size], job.queries, job.metric))
            print(f"{size:,} rows in {db.info()['segments']} segments: {said}", flush=True)
    median, mean = 1e3 * np.median(times), 1e3 * np.mean(times)
    print(f"An add: median {median:.1f} ms, mean {mean:.1f} ms, longest {max(times):.1f} s")


def cold() -> None:
    def read_so_far() -> int:
        return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])

    def from_the_disk(work: Callable[[Collection], object]) -> tuple[float, float]:
        for file in folder.iterdir():
            with open(file, "rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = read_so_far()
        took = seconds(lambda: work(Collection.open(folder, n_jobs=1)))
        return (read_so_far() - before) / 1e6, took

    def one_by_one(db: Collection) -> None:
        for query in job.queries[:21]:
            before = read_so_far()
            costs.append([1e3 * seconds(partial(db.search, query)), (read_so_far() - before) / 1e6])

    job, costs = job_named("tokens"), []
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := Path(os.environ.get("EVOHASH_BENCH_MODELS", scratch), "cold-tokens")).exists():
            with Collection.create(folder, metric=job.metric) as db:
                db.add(job.rows, [f"row {number}" for number in range(len(job.rows))])
        with Collection.open(folder, n_jobs=1) as db:
            db.search(job.queries[0])
            print(f"Warm: {1e3 * cpu_seconds(lambda: list(map(db.search, job.queries)), 5):.0f} µs a query")
        total, later = from_the_disk(one_by_one)[0], np.array(costs[1:])
        print(f"Opening and the first query: {total - later[:, 1].sum():.1f} MB")
        print(
            "The next 20: {:.0f} ms and {:.2f} MB on average, at most {:.2f} MB".format(
                *later.mean(0), later[:, 1].max()
            )
        )
        for label, work in {
            "A batch of 1,000": lambda db: db.search(job.queries),
            "An exact search": lambda db: db.search(job.queries[0], recall=1),
            "Getting every row": lambda db: db.get(list(db)),
        }.items():
            print("{}: {:.0f} MB, {:.2f} s".format(label, *from_the_disk(work)), flush=True)


if __name__ == "__main__":
    steps = {"open": opening, "search": searching, "growing": growing, "cold": cold}
    for name, *arguments in (each.split(":") for each in sys.argv[1:] or steps):
        steps[name](*arguments)
