"""Faiss, ScaNN and SymphonyQG behind one interface, each on one thread and in the forms that suit it best.

Building them takes minutes. If EVOHASH_BENCH_MODELS names a folder, they are kept there.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import log2, sqrt
from pathlib import Path

import faiss
import numpy as np
import rabitqlib
from scann import scann_ops_pybind

K = 10
DEPTHS = (20, 35, 60, 100, 200, 400, 1000)

faiss.omp_set_num_threads(1)
_SCRATCH = tempfile.TemporaryDirectory()

Search = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Peer:
    """`at(breadth, depth)` gives a search that visits so many cells or nodes, and re-ranks so many rows."""

    library: str
    form: str
    build_seconds: float
    at: Callable[[int, int], Search]
    breadths: range
    depths: tuple[int, ...] = DEPTHS


def _built(name: str, build: Callable[[Path], None]) -> tuple[str, float]:
    """Where the index lies, and the processor time that it took."""
    path = Path(os.environ.get("EVOHASH_BENCH_MODELS", _SCRATCH.name), name)
    if not (record := path.with_name(f"{name}.seconds")).exists():
        start = time.process_time()
        build(path)
        record.write_text(str(time.process_time() - start))
    return str(path), float(record.read_text())


def faiss_index(rows: np.ndarray, form: str, by_product: bool) -> faiss.Index:
    index = faiss.index_factory(rows.shape[1], form, faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2)
    index.train(rows[: 100 * faiss.extract_index_ivf(index).nlist])
    index.add(rows)
    return index


def within_tables(index: faiss.Index, breadth: int) -> Search:
    """Faiss's RaBitQ crashes once a batch's look-up tables pass 2 GB."""
    most = 2**30 // (4 * index.d * breadth)

    def search(queries: np.ndarray) -> np.ndarray:
        if len(queries) <= most:
            return index.search(queries, K)[1]
        return np.vstack([index.search(queries[start : start + most], K)[1] for start in range(0, len(queries), most)])

    return search


def _faiss(name: str, rows: np.ndarray, by_product: bool, form: str, flat: faiss.Index) -> Peer:
    path, seconds = _built(
        f"{name}-{form}", lambda path: faiss.write_index(faiss_index(rows, form, by_product), str(path))
    )
    inverted = faiss.read_index(path)
    index = faiss.IndexRefine(inverted, flat)

    def at(breadth: int, depth: int) -> Search:
        inverted.nprobe, index.k_factor = breadth, depth / K
        return within_tables(index, breadth) if "RaBitQ" in form else lambda queries: index.search(queries, K)[1]

    return Peer("Faiss", f"{form},RFlat", seconds, at, range(1, inverted.nlist + 1))


def _scann(name: str, rows: np.ndarray, metric: str, spills: bool) -> Peer:
    n_leaves = round(2 * sqrt(len(rows)))

    def build(path: Path) -> None:
        builder = scann_ops_pybind.builder(rows, K, "squared_l2" if metric == "euclidean" else "dot_product")
        builder.set_n_training_threads(1)
        builder.tree(
            n_leaves,
            100,
            training_sample_size=100 * n_leaves,
            spherical=metric == "cosine",
            quantize_centroids=True,
            soar_lambda=1.5 if spills else None,
        )
        threshold = 0.2 * float(np.median(np.linalg.norm(rows[:10_000], axis=1)))
        builder.score_ah(2, anisotropic_quantization_threshold=np.nan if metric == "euclidean" else threshold)
        path.mkdir(exist_ok=True)
        builder.reorder(100).build().serialize(str(path))

    form = f"{n_leaves} leaves" + ", SOAR" * spills
    path, seconds = _built(f"{name}-scann-{spills}", build)
    searcher = scann_ops_pybind.load_searcher(path)

    def at(breadth: int, depth: int) -> Search:
        def search(queries: np.ndarray) -> np.ndarray:
            if len(queries) == 1:
                return searcher.search(queries[0], K, depth, breadth)[0]
            return searcher.search_batched(queries, K, depth, breadth)[0]

        return search

    return Peer("ScaNN", form, seconds, at, range(1, n_leaves + 1))


def _symphony(name: str, rows: np.ndarray, metric: str) -> Peer:
    def build(path: Path) -> None:
        graph = rabitqlib.SymqgIndex(rows.shape[1], metric="ip" if metric == "dot" else "l2", seed=0)
        graph.add(rows, num_threads=1)
        graph.save(str(path))

    path, seconds = _built(f"{name}-symphony", build)
    graph = rabitqlib.SymqgIndex.load(path)

    def at(breadth: int, _: int) -> Search:
        return lambda queries: graph.search(queries, k=K, ef_search=breadth, num_threads=1)[0]

    return Peer("SymphonyQG", "32 edges", seconds, at, range(K, 3000), (K,))


def peers(name: str, rows: np.ndarray, metric: str) -> Iterator[Callable[[], Peer]]:
    """Makers of each form. `rows` are float32, and of length 1 under cosine."""
    by_product, usual = metric != "euclidean", 2 ** round(log2(sqrt(len(rows))))

    @cache
    def flat() -> faiss.Index:
        index = (faiss.IndexFlatIP if by_product else faiss.IndexFlatL2)(rows.shape[1])
        index.add(rows)
        return index

    width = rows.shape[1]
    codes = [f"PQ{width // 2}x4fs", f"PQ{width // 2}x4fsr"]
    if width > 512:  # shorter codes may do for wide rows
        codes[1:] = f"PQ{width // 4}x4fs", "RaBitQfs"
    for n_lists, code in product((usual, 4 * usual), codes):
        yield lambda form=f"IVF{n_lists},{code}": _faiss(name, rows, by_product, form, flat())
    for spills in (False, True)[: 1 + by_product]:  # ScaNN has SOAR only for inner products
        yield partial(_scann, name, rows, metric, spills)
    if width <= 1024:  # a graph of wider rows takes too long to build
        yield partial(_symphony, name, rows, metric)
