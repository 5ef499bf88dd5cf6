"""How each job speeds up with threads, beside Faiss: python benchmarks/thread_scaling.py [PART ...] [--threads N ...]

The data are made up, so that it runs on any machine with many cores; only `callers` needs the benchmark sets.
It stops if an answer depends on the threads.
"""

import argparse
import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np
from common import seconds
from picture_speed import made_up
from vector_sets import Job, job_named

import evohash

K, N_DIMENSIONS, N_QUERIES = 10, 128, 10_000
FAISS_FORMS = ("IVF1024,PQ64x4fs,RFlat", "IVF1024,PQ64x4fsr,RFlat", "IVF4096,PQ64x4fsr,RFlat")


@cache
def rows_and_queries() -> tuple[np.ndarray, np.ndarray]:
    """Points of a bent surface of 16 dimensions, with a little noise."""
    rng = np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    rows = np.tanh(normal((options.rows + N_QUERIES, 16)) @ normal((16, N_DIMENSIONS)) / 4)
    rows += 0.05 * normal(rows.shape)
    return rows[N_QUERIES:], rows[:N_QUERIES]


def report(name: str, work: Callable[[int], object], repeats: int = 1) -> None:
    """`work` takes the number of threads, and returns what must not depend on it."""
    times, answers = [], []
    for threads in options.threads:
        faiss.omp_set_num_threads(threads)
        times.append(seconds(lambda threads=threads: answers.append(work(threads)), repeats))
    np.testing.assert_equal(answers, answers[:1] * len(answers), name)
    print(
        f"| {name} | " + " | ".join(f"{each:.3g} s" for each in times) + f" | {times[0] / times[-1]:.1f} |", flush=True
    )


def one_by_one(search: Callable[[np.ndarray], object], queries: np.ndarray, callers: int) -> None:
    """As a server asks: each of its threads has one query at a time."""

    def ask(own: np.ndarray) -> None:
        faiss.omp_set_num_threads(1)
        for query in own:
            search(query)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(ask, np.array_split(queries[:, None], callers)))


def faiss_of(form: str, rows: np.ndarray) -> faiss.Index:
    index = faiss.index_factory(N_DIMENSIONS, form)
    index.train(rows[: 100 * faiss.extract_index_ivf(index).nlist])
    index.add(rows)
    return index


def faiss_search(index: faiss.Index, depth: int, breadth: int) -> Callable:
    cells = faiss.SearchParametersIVF(nprobe=breadth)
    return partial(
        index.search, k=K, params=faiss.IndexRefineSearchParameters(k_factor=depth / K, base_index_params=cells)
    )


def quickest_faiss(job: Job, recall: float) -> tuple[str, Callable]:
    """The name and the search of the form and setting that reach a recall soonest, on all threads."""
    reaching, breadths = [], np.geomspace(4, 512, 64).round().astype(int).tolist()
    for form in FAISS_FORMS:
        index = faiss_of(form, job.rows)
        for depth in (30, 50, 80, 120, 200, 400):
            searches = [faiss_search(index, depth, breadth) for breadth in breadths]
            place = bisect_left(searches, True, key=lambda search: job.recall(search(job.queries)[1]) >= recall)
            if place < len(searches):
                name, search = f"{form}, {breadths[place]} wide, {depth} deep", searches[place]
                reaching.append((seconds(partial(search, job.queries), 5), name, search))
    return min(reaching)[1:]


@contextmanager
def filled(rows: np.ndarray, threads: int) -> Iterator[evohash.Collection]:
    with tempfile.TemporaryDirectory() as folder, evohash.Collection.create(folder, n_jobs=threads) as db:
        db.add(rows)
        yield db


def indexing() -> None:
    rows, queries = rows_and_queries()

    def ours(threads: int, rows: np.ndarray = rows) -> tuple:
        with filled(rows, threads) as db:
            return db.search(queries[:10], K)

    ours(2, rows[:20_000])
    report("Store and index the rows", ours)
    report(f"Faiss: index them as {FAISS_FORMS[0]}", lambda _: faiss_of(FAISS_FORMS[0], rows).ntotal)


def vectors() -> None:
    rows, queries = rows_and_queries()
    job, flat = Job(rows, queries[:1000]), faiss.IndexFlatL2(N_DIMENSIONS)
    flat.add(rows)
    faiss.omp_set_num_threads(max(options.threads))
    with filled(rows, -1) as stored:
        dbs = {threads: evohash.Collection.open(stored.path, n_jobs=threads) for threads in {1, *options.threads}}
        setting, theirs = quickest_faiss(job, recall := job.recall(stored.search(job.queries, K)[1]))
        report(f"{N_QUERIES:,} queries in a batch, recall {recall:.3f}", lambda n: dbs[n].search(queries, K), 5)
        report(f"Faiss: {setting}", lambda _: theirs(queries)[1].shape, 5)
        report("The same, one by one", partial(one_by_one, partial(dbs[1].search, k=K), queries), 3)
        report("Faiss", partial(one_by_one, theirs, queries), 3)
        report("1,000 queries, exactly", lambda n: dbs[n].search(job.queries, K, recall=1), 2)
        report("Faiss: Flat", lambda _: flat.search(job.queries, K)[1].shape)


def callers() -> None:
    for name in ("photo-sift", "tokens", "glosses"):
        job = job_named(name, 5000)
        with job.collection(-1) as stored, evohash.Collection.open(stored.path, n_jobs=1) as db:
            for recall in (0.95, 0.99):
                search = partial(db.search, k=K, recall=recall)
                report(f"{name}, 5,000 queries one by one at {recall}", partial(one_by_one, search, job.queries), 7)


def codes() -> None:
    rows, queries = rows_and_queries()
    itq = evohash.make_hasher("itq", n_bits=64, random_state=0).fit(rows[:10_000])
    report("Encode the rows with `itq`", lambda n: itq.set_params(n_jobs=n).transform(rows), 3)
    stored, asked, peer = itq.transform(rows), itq.transform(queries), faiss.IndexBinaryFlat(64)
    indexes = {threads: evohash.HammingIndex(64, n_jobs=threads) for threads in options.threads}
    for index in (peer, *indexes.values()):
        index.add(stored)
    report(f"{N_QUERIES:,} queries by Hamming distance", lambda n: indexes[n].search(asked, K), 3)
    report("Faiss: BFlat", lambda _: peer.search(asked, K)[0])


def fitting() -> None:
    rows = rows_and_queries()[0][: options.rows // 10]

    def fit(method: str, n_bits: int, rows: np.ndarray, threads: int) -> str:
        return evohash.make_hasher(method, n_bits=n_bits, random_state=0, n_jobs=threads).fit(rows).fingerprint_

    for method, n_bits in (("rank-hash", 64), ("rbpl-ece", 16), ("cell-hash", 64)):
        fit(method, 32 if method == "cell-hash" else 2, rows[:1000], 2)
        report(f"Fit {n_bits} bits of `{method}` on {len(rows):,} rows", partial(fit, method, n_bits, rows))


def pictures() -> None:
    with tempfile.TemporaryDirectory() as place:

        def build(folder: Path, threads: int) -> None:
            evohash.PictureCollection.create(Path(place, str(threads)), folder, force=True, n_jobs=threads).close()

        def duplicates(threads: int) -> list:
            with evohash.PictureCollection.open(Path(place, str(threads)), n_jobs=threads) as db:
                return db.duplicates()

        build(made_up(20), 1)
        duplicates(1)
        count = options.rows // 1000
        report(f"Read {count:,} small pictures", partial(build, made_up(count)))
        report("Find their duplicates", duplicates)


PARTS = {part.__name__: part for part in (indexing, vectors, callers, codes, fitting, pictures)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, len(os.sched_getaffinity(0))], metavar="N")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| Threads | " + " | ".join(map(str, options.threads)) + " | Speed-up |")
    print("|---" + "|--:" * (len(options.threads) + 1) + "|")
    for part in options.parts:
        PARTS[part]()
