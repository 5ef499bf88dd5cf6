"""What the search by vectors costs, on one thread.

    python benchmarks/vector_costs.py [index] [build] [growth] [exact] [limit]

index   the cell index of photo-sift: bytes and memory
build   the time to build an index beside Faiss's with √n cells and 4 bits for two dimensions
growth  a query at a recall of 0.95, in a million and in ten million rows
exact   an exact search of 10,000 rows beside Faiss's flat index
limit   the share of a query's time, and of its fixed costs, that look-ups and reading would take at the machine's best
"""

import sys
from functools import partial

import faiss
import numpy as np
from common import cpu_seconds, load, peak_memory
from numba.core.registry import cpu_target
from vector_peers import K, faiss_index
from vector_sets import N_QUERIES, Job, job_named
from vector_speed import MODES, microseconds

from evohash.collection.collection import snapshot_of
from evohash.search.cells.build import build_cells
from evohash.search.cells.index import Limits
from evohash.simd.target import emitter_for
from evohash.vectors.metric import Metric

SHUFFLES_A_CYCLE, ROWS_A_SHUFFLE = 2, emitter_for(cpu_target.target_context, None).register_bytes


def in_turns(searches: list, queries: np.ndarray, mode: str, rounds: int = 5) -> list[float]:
    return np.min([[microseconds(each, queries, mode) for each in searches] for _ in range(rounds)], axis=0).tolist()


def index() -> None:
    rows, metric = job_named("photo-sift").rows, Metric.named("euclidean")
    build_cells(rows[:20_000], metric)  # loads the kernels
    with peak_memory() as peak:
        size = len(build_cells(rows, metric))
    print(f"{size / len(rows):.1f} bytes a row; the process peaks at {peak.gb:.2f} GB beyond mapped files")


def build() -> None:
    for name in ("photo-sift", "tokens", "wide"):
        job = job_named(name)
        rows, metric = np.array(job.rows), Metric.named(job.metric)
        build_cells(rows[:4000], metric)  # loads the kernels
        form = f"IVF{2 ** round(np.log2(len(rows)) / 2)},PQ{rows.shape[1] // 2}x4fs,RFlat"
        ours = cpu_seconds(partial(build_cells, rows, metric))
        points = metric.points(rows).astype(np.float32)
        theirs = cpu_seconds(partial(faiss_index, points, form, job.metric != "euclidean"))
        print(f"{name}: built in {ours:.1f} s, {ours / theirs:.2f} of the {theirs:.1f} s of Faiss's {form}", flush=True)


def growth() -> None:
    rows = load("photo-sift-10m")
    jobs = [Job(rows[10_000:][:size], np.array(rows[5000:][:N_QUERIES], np.float32)) for size in (10**6, 10**7)]
    with jobs[0].collection(-1) as small, jobs[1].collection(-1) as large:
        searches = [partial(type(db).open(db.path, n_jobs=1).search, k=K, recall=0.95) for db in (small, large)]
        for job, search in zip(jobs, searches, strict=True):
            print(f"{len(job.rows):,} rows: recall {job.recall(search(job.queries)[1]):.3f}")
        for mode in MODES:
            few, many = in_turns(searches, jobs[0].queries, mode)
            print(f"{mode}: {few:.0f} and {many:.0f} µs, {many / few:.2f} times")


def exact() -> None:
    for name in ("photo-sift", "glosses", "words-dot"):
        whole = job_named(name)
        job = Job(np.array(whole.rows[:10_000], np.float32), whole.queries, whole.metric)
        flat = (faiss.IndexFlatL2 if job.metric == "euclidean" else faiss.IndexFlatIP)(job.rows.shape[1])
        flat.add(job.rows)  # glosses have length 1
        with job.collection() as db:
            for mode in MODES:
                ours, theirs = in_turns(
                    [partial(db.search, k=K, recall=1), partial(flat.search, k=K)], job.queries, mode
                )
                print(f"{name}, {mode}: {ours:.0f} µs; Faiss {theirs:.0f} µs, {theirs / ours:.2f}x", flush=True)


def limit() -> None:
    def reading(*arrays: np.ndarray) -> float:
        return 1e6 * cpu_seconds(lambda: [each.reshape(-1).view(np.int32).max() for each in arrays], 20)

    with open("/proc/cpuinfo") as info:
        megahertz = float(next(line for line in info if "MHz" in line).split(":")[1])
    for name in ("photo-sift", "tokens"):
        with (job := job_named(name)).collection() as db:
            cells, search = snapshot_of(db).segments[0].indexes["cells"], partial(db.search, k=K, recall=0.95)
            rule, book = cells.rule(K, 0.95, len(db)), cells.book.for_kernel
            scanned = cells.run(job.queries, K, rule, None, 1)[2] / len(job.queries)
            looking_up = scanned * cells.sizes.n_bits / 4 / (SHUFFLES_A_CYCLE * ROWS_A_SHUFFLE * megahertz)
            bits = reading(cells.slots.blocks) * scanned / len(db)
            matrices = reading(book.centres.matrix.panels, book.decoder.panels)
            one_cell = partial(cells.one, K, (0.0, -700.0, *rule[2:]), None, Limits(np.full(1, 1e-9)))
            batched, (alone, fixed) = (
                in_turns([search], job.queries, MODES[0])[0],
                in_turns([search, one_cell], job.queries, MODES[1]),
            )
        print(f"{name}: a query scans {scanned / len(job.rows):.1%} of the rows")
        print(f"  in a batch {batched:.0f} µs; its look-ups take {looking_up:.1f} at best, {looking_up / batched:.0%}")
        print(f"  alone {alone:.0f} µs; reading those rows' bits takes {bits:.1f} at best, {bits / alone:.0%}")
        print(f"  fixed costs {fixed:.0f} µs; reading centres and decoder {matrices:.1f}, {matrices / fixed:.0%}")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (index, build, growth, exact, limit)}
    for wanted in sys.argv[1:] or steps:
        steps[wanted]()
