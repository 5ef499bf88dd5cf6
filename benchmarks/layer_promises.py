"""Whether a compressed collection has the recall that it states: on awkward data, after many changes, and at scale.

python benchmarks/layer_promises.py awkward|steps|scale|cell-hash
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from common import cpu_seconds, load, peak_memory
from vector_recall import JOBS
from vector_sets import Job, job_named

import evohash

AWKWARD = [name for name in JOBS if name.startswith(("SIFT, ", "Queries"))]


@contextmanager
def compressed(metric: str, bits: float) -> Iterator[evohash.Collection]:
    with (
        tempfile.TemporaryDirectory() as folder,
        evohash.Collection.create(folder, metric=metric, bits_per_dimension=bits, n_jobs=1) as db,
    ):
        yield db


def awkward() -> None:
    """After compress(recall=0.95), without a sample of the queries and with one. Of 200 or more, it is another half."""
    warnings.simplefilter("ignore")
    for name in ["terms", *AWKWARD]:
        whole = job_named(name, 2000) if name == "terms" else JOBS[name]()
        sample, queries = np.split(whole.queries, 2) if len(whole.queries) >= 200 else [whole.queries] * 2
        job, found = Job(whole.rows, queries, whole.metric), []
        with job.collection() as floats:
            for given in (None, sample):
                try:
                    with (
                        tempfile.TemporaryDirectory() as folder,
                        floats.compress(folder, queries=given) as db,
                        warnings.catch_warnings(record=True, action="always") as said,
                    ):
                        recall = job.recall(db.search(queries)[1])
                        found.append(
                            f"{recall:.3f} from {db.info()['bits_per_dimension']} bits{', with a warning' * bool(said)}"
                        )
                except ValueError as error:
                    found.append(str(error))
        print(f"| {name} |", " | ".join(found), "|", flush=True)


def steps() -> None:
    """100 adds, of which the later half has moved. Each tenth is followed by removals, and each 25th by compact."""
    for name, bits in (("photo-sift", 3.75), ("glosses", 2.5)):
        job, rng = job_named(name), np.random.default_rng(0)
        rows, queries = np.array(job.rows[:200_000], np.float32), job.queries
        shift = 2 * rows.std() * rng.normal(size=rows.shape[1]).astype(np.float32)
        rows[len(rows) // 2 :] += shift
        queries[::2] += shift
        with compressed(job.metric, bits) as slow, compressed(job.metric, bits) as quick:
            for number, part in enumerate(np.split(rows, 100), 1):
                slow.add(part)
                if number % 10 == 0:
                    slow.remove(rng.choice(list(slow), len(part) // 2, replace=False))
                if number % 25 == 0:
                    slow.compact()
            quick.add(rows[live := np.array(list(slow))], live)
            job = Job(rows[live], queries, job.metric)
            for label, db in (("in steps", slow), ("at once", quick)):
                recall, info = job.recall(np.searchsorted(live, db.search(queries)[1])), db.info()
                speed = 1e6 * cpu_seconds(lambda db=db: db.search(queries), 3) / len(queries)  # noqa: B023
                print(
                    f"{name} {label}: recall {recall:.3f}, told {info['recall']}, {info['bytes']:,} B, {speed:.0f} µs"
                )


def scale() -> None:
    rows = load("photo-sift-10m")
    with compressed("euclidean", 4) as db:
        db.add(rows[:20_000])  # loads the kernels
    for n_rows in (1_000_000, 10_000_000):
        job = Job(rows[10_000:][:n_rows], np.array(rows[5000:6000], np.float32))
        with compressed(job.metric, 4) as db:
            with peak_memory() as peak:
                start = time.process_time()
                db.add(job.rows)
                seconds = time.process_time() - start
            recall, info = job.recall(db.search(job.queries)[1]), db.info()
            batch, alone = (
                1e3 * cpu_seconds(lambda own=own: list(map(db.search, own)), 3) for own in ([job.queries], job.queries)
            )
        print(f"{n_rows:,} rows: {info['bytes'] / 1e6:.0f} MB, built in {seconds:.0f} s and {peak.gb:.2f} GB;", end=" ")
        print(
            f"recall {recall:.3f}, told {info['best_recall']}; {batch:.0f} µs in a batch, {alone:.0f} alone", flush=True
        )


def cell_hash() -> None:
    """At equal bytes a row, of which layered codes need 10 beside their bits."""
    for name, n_bytes in (("photo-sift", 32), ("glosses", 64)):
        job = job_named(name)
        job = Job(job.rows[:100_000], job.queries, job.metric)
        hasher = evohash.CellHash(8 * n_bytes, metric=job.metric, random_state=0).fit(job.rows)
        with (
            tempfile.TemporaryDirectory() as folder,
            evohash.Collection.create(folder, hasher, keep_vectors=False) as hashed,
            compressed(job.metric, 8 * (n_bytes - 10) / job.rows.shape[1]) as layered,
        ):
            for label, db in (("cell-hash", hashed), ("layered codes", layered)):
                db.add(job.rows)
                print(f"{name}, {n_bytes} bytes, {label}: {job.recall(db.search(job.queries)[1]):.3f}", flush=True)


if __name__ == "__main__":
    {"awkward": awkward, "steps": steps, "scale": scale, "cell-hash": cell_hash}[sys.argv[1]]()
