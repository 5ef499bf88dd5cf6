"""cell-hash against Faiss's quantisers at equal bytes, and its search of 10 million codes against the flat scan.

    python benchmarks/cell_hash.py quality [--sets photo-sift glosses] [--bytes 8 16 32] [--peers pq opq ...]
    python benchmarks/cell_hash.py speed [--set photo-sift-10m]

Everything runs on one thread and is timed in CPU seconds. `--keep FOLDER` keeps the peers' results, the ground truth
and the collections, so that a second run measures cell-hash alone.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from common import cpu_seconds, load
from quantizers import quantizer
from threadpoolctl import threadpool_limits

import evohash
from evohash.metrics.neighbors import exact_neighbors

K, N_QUERIES, N_SPEED_QUERIES, N_SINGLE_QUERIES = 10, 1000, 500, 100
RABITQ_FACTOR_BYTES = 8  # two floats for each row
PRODUCT_QUANTISERS = ("pq", "opq", "opq-eye")
PEERS = (*PRODUCT_QUANTISERS, "ivf-pq", "rq", "rabitq")
# The metric, the base and the training rows. The first rows are the queries; the next thousand served for tuning.
SETS = {
    "photo-sift": ("euclidean", slice(10_000, 110_000), slice(110_000, 210_000)),
    "glosses": ("cosine", slice(2000, 27_000), slice(27_000, 60_000)),
}


@dataclass(frozen=True)
class Task:
    metric: str
    queries: np.ndarray
    base: np.ndarray
    training: np.ndarray
    truth: np.ndarray


def task_of(name: str) -> Task:
    metric, *parts = SETS[name]
    queries, base, training = (load(name)[part].astype(np.float32) for part in (slice(N_QUERIES), *parts))
    return Task(metric, queries, base, training, exact_neighbors(base, queries, K, metric=metric)[1])


def share_found(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def peer_index(peer: str, n_dimensions: int, n_bytes: int) -> Any:
    if peer in PRODUCT_QUANTISERS:
        index = quantizer(n_dimensions, n_bytes, peer != "pq")
        if peer == "opq-eye":  # starts from no rotation instead of a random one, which suits SIFT's order of columns
            rotation = faiss.downcast_VectorTransform(index.chain.at(0))
            faiss.copy_array_to_vector(np.eye(n_dimensions, dtype=np.float32).ravel(), rotation.A)
        return index
    if peer == "rq":
        return faiss.index_factory(n_dimensions, f"RQ{n_bytes}x8")
    if peer == "ivf-pq":  # one byte names the cell; zeros, spread evenly, let the others share the dimensions
        width = n_dimensions + -n_dimensions % (n_bytes - 1)
        spread = faiss.RemapDimensionsTransform(n_dimensions, width, True)
        return faiss.IndexPreTransform(spread, faiss.index_factory(width, f"IVF256,PQ{n_bytes - 1}np"))
    width = 8 * (n_bytes - RABITQ_FACTOR_BYTES)
    return faiss.index_factory(n_dimensions, f"{'PCAR' if width < n_dimensions else 'RR'}{width},RaBitQ")


def measure_peer(peer: str, task: Task, n_bytes: int) -> dict[str, float]:
    """Under cosine, a peer's reconstructions are scaled to length 1, as ours are."""
    index = peer_index(peer, task.base.shape[1], n_bytes)
    fit = cpu_seconds(lambda: index.train(task.training))
    assert index.sa_code_size() == n_bytes
    size, start = len(faiss.serialize_index(index)), time.process_time()
    codes = index.add(task.base) if peer == "rabitq" else index.sa_encode(task.base)
    encode = (time.process_time() - start) / len(task.base)
    if peer == "rabitq":  # it has an estimator of its own
        faiss.downcast_index(index.index).qb = 0
        found = index.search(task.queries, K)[1]
    else:
        found = exact_neighbors(index.sa_decode(codes), task.queries, K, metric=task.metric)[1]
    return {"recall": share_found(found, task.truth), "fit": fit, "encode": encode, "size": size}


def measure_own(task: Task, n_bytes: int, folder: Path) -> dict[str, float]:
    hasher = evohash.CellHash(8 * n_bytes, metric=task.metric, random_state=0, n_jobs=1)
    fit = cpu_seconds(lambda: hasher.fit(task.training))
    with evohash.Collection.create(folder / "db", hasher, keep_vectors=False, n_jobs=1) as db:
        encode = cpu_seconds(lambda: db.add(task.base)) / len(task.base)
        found, size = db.search(task.queries, K)[1], next(db.path.glob("*.safetensors")).stat().st_size
    return {"recall": share_found(found, task.truth), "fit": fit, "encode": encode, "size": size}


def quality(sets: list[str], lengths: list[int], peers: list[str], folder: Path) -> None:
    evohash.CellHash(n_jobs=1).fit(load(sets[0])[:5000])  # loads the kernels
    for name in sets:
        task = task_of(name)
        for n_bytes in lengths:
            results = {
                peer: kept(folder / f"{name}-{n_bytes}-{peer}.json", partial(measure_peer, peer, task, n_bytes))
                for peer in peers
                if peer != "rabitq" or n_bytes > RABITQ_FACTOR_BYTES
            }
            with tempfile.TemporaryDirectory() as scratch:
                own = results["cell-hash"] = measure_own(task, n_bytes, Path(scratch))
            print(f"\n{name}, {n_bytes} bytes: recall, seconds to fit, µs to encode a row, MB of model")
            for method, one in results.items():
                figures = f"{one['recall']:7.3f}{one['fit']:7.1f}{one['encode'] * 1e6:7.1f}{one['size'] / 1e6:7.2f}"
                print(f"  {method:<10}{figures}")
            if {"pq", "opq"} <= results.keys():
                ratio = own["recall"] / max(results[peer]["recall"] for peer in PRODUCT_QUANTISERS if peer in results)
                print(f"  recall over the best of PQ and OPQ: {ratio:.2f} (target {1.1 if n_bytes == 8 else 1:.2f})")
                print(f"  OPQ's training over our fit: {results['opq']['fit'] / own['fit']:.1f} (target 1)", flush=True)


def codes_only(folder: Path, hasher: Any, base: np.ndarray) -> evohash.Collection:
    if not folder.exists():
        fit = cpu_seconds(lambda: hasher.fit(base))
        with evohash.Collection.create(folder, hasher, keep_vectors=False, n_jobs=1) as db:
            print(f"{folder.name}: {fit:.0f} s to fit, {cpu_seconds(lambda: db.add(base)):.0f} s to add")
    print(f"{folder.name}: {sum(file.stat().st_size for file in folder.iterdir()) / len(base):.1f} bytes a row")
    return evohash.Collection.open(folder, n_jobs=1)


def timed_search(db: evohash.Collection, queries: np.ndarray, **options: Any) -> tuple[np.ndarray, float, float]:
    """The ids, and the milliseconds of a query in a batch and alone."""
    found, few = db.search(queries, K, **options)[1], queries[:N_SINGLE_QUERIES]
    batch = cpu_seconds(lambda: db.search(queries, K, **options), 2) / len(queries)
    alone = cpu_seconds(lambda: [db.search(query[None], K, **options) for query in few], 2) / len(few)
    return found, 1e3 * batch, 1e3 * alone


def speed(name: str, flat_method: str, folder: Path) -> None:
    """64 bits for both. The flat scan is the asymmetric rank of any other method, and takes as long for each."""
    queries, base = np.array(load(name)[:N_SPEED_QUERIES]), load(name)[10_000:]
    truth = np.array(kept(folder / f"{name}-truth.json", lambda: exact_neighbors(base, queries, K)[1].tolist()))
    flat, own = (
        codes_only(folder / f"{name}-{method}", evohash.make_hasher(method, random_state=0, n_jobs=1), base)
        for method in (flat_method, "cell-hash")
    )
    found, flat_batch, flat_alone = timed_search(flat, queries)
    print("search: share of the true nearest, share of the whole scan's, ms in a batch, ms alone")
    print(f"  {flat_method:<16}{share_found(found, truth):7.3f}{1:7.3f}{flat_batch:7.3f}{flat_alone:7.3f}")
    whole = own.search(queries, K, recall=1)[1]
    for recall in (1, 0.99, 0.9, 0.7, 0.5):
        found, batch, alone = timed_search(own, queries, recall=recall)
        figures = f"{share_found(found, truth):7.3f}{share_found(found, whole):7.3f}{batch:7.3f}{alone:7.3f}"
        ratios = f"{flat_batch / batch:.1f} and {flat_alone / alone:.1f} times the flat scan (target 10)"
        print(f"  cell-hash, {recall:<5}{figures}  {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--bytes", nargs="+", type=int, default=[8, 16, 32])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--set", default="photo-sift-10m")
    parser.add_argument("--flat", default="rank-hash", help="the method whose codes are scanned")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        if arguments.part == "quality":
            quality(arguments.sets, arguments.bytes, arguments.peers, folder)
        else:
            speed(arguments.set, arguments.flat, folder)


if __name__ == "__main__":
    main()
