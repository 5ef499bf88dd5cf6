"""What filters and fields cost, on a million rows of photo-sift and one thread.

    python benchmarks/filter_speed.py [filters] [among] [peers] [adding]

filters     one query with a new filter and with a repeated one, against one without
among       one query among half the ids, against Faiss with an id selector at our recall
peers       the same filters in LanceDB and Chroma
adding      adding one row with fields, at 100,000 and 10 million rows

Building takes minutes. If EVOHASH_BENCH_MODELS names a folder, what is built is kept there.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import load, seconds

from evohash import Collection
from evohash.files.stacked import StackedRows
from evohash.metrics.neighbors import exact_neighbors

K, N_QUERIES, MILLION = 10, 200, 1_000_000
ROWS, QUERIES = load("photo-sift")[10_000:], np.float32(load("photo-sift")[5000 : 5000 + N_QUERIES])
_RNG, _SCRATCH = np.random.default_rng(0), tempfile.TemporaryDirectory()
FIELDS = {"shop": _RNG.integers(1000, size=MILLION), "price": _RNG.random(MILLION)}
# A filter for each query, as a field, an operator and a value. No two are the same.
TESTS = {
    "none": [None] * N_QUERIES,
    "one of 1,000 values": [("shop", "$eq", number) for number in range(N_QUERIES)],
    "half of the rows": [("price", "$lt", 0.5 + number / MILLION) for number in range(N_QUERIES)],
}

Test = tuple[str, str, Any] | None
Search = Callable[[np.ndarray, Any], Any]


def built(name: str, build: Callable[[Path], Any]) -> Path:
    path = Path(os.environ.get("EVOHASH_BENCH_MODELS", _SCRATCH.name), f"filters-{name}")
    if not (record := path.with_name(f"{path.name}.seconds")).exists():
        record.write_text(f"{seconds(partial(build, path), clock=time.process_time):.0f}")
    print(f"{name}: built in {record.read_text()} s of processor time", flush=True)
    return path


def where_of(test: Test) -> dict | None:
    return test and {test[0]: {test[1]: test[2]}}


def kept_by(test: Test) -> np.ndarray | None:
    return test and (np.equal if test[1] == "$eq" else np.less)(FIELDS[test[0]], test[2])


def recall_of(found: list[np.ndarray], masks: Iterator[np.ndarray | None], kth: np.ndarray) -> float:
    """A row counts if it is allowed and as near as the true k-th."""
    hits = 0
    for query, ids, mask, bound in zip(QUERIES, found, masks, kth, strict=False):
        ids = ids[ids >= 0]
        is_near = np.linalg.norm(ROWS[ids] - query, axis=1) <= bound * (1 + 1e-6)
        hits += np.sum(is_near if mask is None else is_near & mask[ids])
    return hits / (K * len(found))


@cache
def true_kth(name: str) -> np.ndarray:
    """By brute force over the 2,000 nearest rows, or over all that are kept if those are few."""
    distances, nearest = exact_neighbors(ROWS, QUERIES, 2000)
    bounds = []
    for query, test, own, ids in zip(QUERIES, TESTS[name], distances, nearest, strict=True):
        if (mask := kept_by(test)) is not None:
            own = own[mask[ids]] if mask.mean() > 0.1 else np.sort(np.linalg.norm(ROWS[mask] - query, axis=1))
        bounds.append(own[K - 1])
    return np.array(bounds)


def timed(search: Search, limits: list) -> tuple[float, list[np.ndarray]]:
    """Mean milliseconds a query, and the ids."""
    start = time.perf_counter()
    found = [search(query, limit) for query, limit in zip(QUERIES, limits, strict=False)]
    return (time.perf_counter() - start) / len(found) * 1000, [np.array(ids, np.int64) for ids in found]


def report(label: str, search: Search, n_queries: int = N_QUERIES) -> None:
    cells = []
    for name, tests in TESTS.items():
        search(QUERIES[-1], tests[-1])
        milliseconds, found = timed(search, tests[:n_queries])
        cells.append(f"{name}: {milliseconds:.2f} ms, {recall_of(found, map(kept_by, tests), true_kth(name)):.3f}")
    print(f"{label:<34}", "   ".join(cells), flush=True)


@cache
def our_folder() -> Path:
    def build(path: Path) -> None:
        with Collection.create(path) as db:
            db.add(ROWS, fields=FIELDS)

    return built("evohash", build)


def ours(db: Collection, recall: float | None = None) -> Search:
    return lambda query, test: db.search(query, K, where=where_of(test), recall=recall)[1][0]


def filters() -> None:
    for recall in (0.99, 0.9):
        runs: dict[str, list[float]] = {}
        for _ in range(5):
            with Collection.open(our_folder(), n_jobs=1) as db:  # which has seen no filter
                search = ours(db, recall)
                timed(search, TESTS["none"])
                for name, tests in TESTS.items():
                    if tests[0]:
                        first = partial(search, QUERIES[0], (*tests[0][:2], 999))
                        runs.setdefault(f"{name}, the first use of its field", []).append(seconds(first) * 1000)
                    runs.setdefault(name, []).append(timed(search, tests)[0])
                    if tests[0]:
                        runs.setdefault(f"{name}, repeated", []).append(timed(search, tests[-1:] * N_QUERIES)[0])
        for name, times in runs.items():
            print(f"{recall=}, {name}: {np.median(times):.3f} ms, {np.median(times) / np.median(runs['none']):.2f}x")


def among() -> None:
    import faiss

    faiss.omp_set_num_threads(1)

    def build(path: Path) -> None:
        index = faiss.index_factory(ROWS.shape[1], "IVF2048,PQ64x4fsr,RFlat")
        index.train(np.float32(ROWS[:100_000]))
        index.add(np.float32(ROWS))
        faiss.write_index(index, str(path))

    index, mask = faiss.read_index(str(built("faiss", build))), kept_by(TESTS["half of the rows"][0])
    ids, kth = np.flatnonzero(mask), true_kth("half of the rows")

    def bitmap(ids: np.ndarray) -> Any:
        bits = np.zeros(MILLION, bool)
        bits[ids] = True
        return faiss.IDSelectorBitmap(np.packbits(bits, bitorder="little"))

    def theirs(query: np.ndarray, ids: np.ndarray, selector: Callable, n_probes: int, k_factor: int) -> np.ndarray:
        scan = faiss.SearchParametersIVF(sel=selector(ids), nprobe=n_probes)
        both = faiss.IndexRefineSearchParameters(base_index_params=scan, k_factor=k_factor)
        return index.search(query[None], K, params=both)[1][0]

    def measure(label: str, search: Search, given: np.ndarray, count: int = N_QUERIES) -> float:
        milliseconds, found = min((timed(search, [given] * count) for _ in range(3)), key=lambda run: run[0])
        recall = recall_of(found, iter([mask] * count), kth)
        print(f"{label}: {milliseconds:.2f} ms, recall {recall:.3f}", flush=True)
        return recall

    with Collection.open(our_folder(), n_jobs=1) as db:
        measure("evohash, a mask", lambda query, mask: db.search(query, K, among=mask)[1][0], mask)
        for order, given in (("ascending", ids), ("shuffled", _RNG.permutation(ids))):
            recall = measure(f"evohash, {order} ids", lambda query, ids: db.search(query, K, among=ids)[1][0], given)
            for n_probes, k_factor in product((16, 32, 64, 128, 256), (5, 20)):
                search = partial(theirs, selector=bitmap, n_probes=n_probes, k_factor=k_factor)
                if measure(f"  Faiss, IDSelectorBitmap, {n_probes=}, {k_factor=}", search, given) >= recall - 0.005:
                    break
            measure("  Faiss, IDSelectorBatch", partial(search, selector=faiss.IDSelectorBatch), given, 10)


def lance() -> None:
    import lancedb
    import pyarrow as pa

    def build(path: Path) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(np.float32(ROWS).ravel(), ROWS.shape[1])
        table = lancedb.connect(path).create_table("rows", pa.table({"id": range(MILLION), "vector": vectors} | FIELDS))
        table.create_index(metric="l2", num_partitions=1024, index_type="IVF_SQ")
        table.create_scalar_index("shop", index_type="BITMAP")
        table.create_scalar_index("price", index_type="BTREE")

    table = lancedb.connect(built("lancedb", build)).open_table("rows")

    def search(query: np.ndarray, test: Test, n_probes: int | None) -> np.ndarray:
        request = table.search(query).limit(K).select(["id", "_distance"])
        request = request.nprobes(n_probes) if n_probes else request.bypass_vector_index()
        if test:
            request = request.where(f"{test[0]} {'=' if test[1] == '$eq' else '<'} {test[2]}", prefilter=True)
        return request.to_arrow()["id"].to_numpy()

    for n_probes in (20, 40, 160, None):
        report(
            f"LanceDB {lancedb.__version__}, {n_probes=}", partial(search, n_probes=n_probes), 50 if n_probes else 20
        )


def chroma() -> None:
    import chromadb

    def client_at(path: Path) -> Any:
        return chromadb.PersistentClient(path, chromadb.Settings(anonymized_telemetry=False))

    def build(path: Path) -> None:
        settings = {"hnsw": {"batch_size": 5000, "sync_threshold": 100_000}}
        collection = client_at(path).create_collection("rows", configuration=settings, embedding_function=None)
        for rows in np.split(np.arange(MILLION), 200):
            records = [{name: column[row].item() for name, column in FIELDS.items()} for row in rows]
            collection.add(list(map(str, rows)), np.float32(ROWS[rows]), records)

    collection = client_at(built("chroma", build)).get_collection("rows", embedding_function=None)

    def search(query: np.ndarray, test: Test) -> list[str]:
        return collection.query(query, n_results=K, where=where_of(test), include=["distances"])["ids"][0]

    report(f"Chroma {chromadb.__version__}", search, 10)


def peers() -> None:
    with Collection.open(our_folder(), n_jobs=1) as db:
        timed(ours(db), TESTS["none"])
        report("evohash", ours(db))
    lance()
    chroma()


def adding() -> None:
    def build(path: Path, n_rows: int) -> None:
        with Collection.create(path) as db:
            rows = StackedRows([ROWS[:n_rows, :16]] * max(n_rows // MILLION, 1))
            db.add(rows, fields={name: np.resize(column, n_rows) for name, column in FIELDS.items()})

    small, large = (built(f"{n}-rows", partial(build, n_rows=n)) for n in (100_000, 10 * MILLION))
    with Collection.open(small, writable=True) as first, Collection.open(large, writable=True) as second:
        adds = [partial(db.add, ROWS[0, :16], fields={"shop": 7, "price": 0.5}) for db in (first, second)]
        few, many = np.mean([list(map(seconds, adds)) for _ in range(300)], axis=0) * 1000
    print(f"adding one row with two fields: {few:.2f} ms and {many:.2f} ms, ratio {many / few:.2f}")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (filters, among, peers, adding)}
    for name in sys.argv[1:] or steps:
        steps[name]()
