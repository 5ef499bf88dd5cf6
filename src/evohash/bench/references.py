"""Faiss's ITQ, PQ and OPQ, with Faiss's defaults, as references beside the hashers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.coders import BitRanker, Coded, timed
from evohash.bench.split import Split
from evohash.bench.store import row_blocks
from evohash.metrics.rankings import table_distances
from evohash.runtime.extras import require
from evohash.runtime.threads import thread_count
from evohash.search.queries import Queries
from evohash.vectors.rows import Rows

REFERENCE_RANKS = {"faiss-itq": "hamming", "faiss-pq": "asymmetric", "faiss-opq": "asymmetric"}

_CENTROIDS = 256
_TRAINING_ROWS = 256 * _CENTROIDS  # Faiss itself samples down to this


def import_faiss() -> Any:
    return require("faiss", "faiss", "A Faiss reference")


@dataclass(frozen=True)
class _ProductRanker:
    """Each byte of a code names a centroid, and a real query is compared with the centroids."""

    index: Any
    codes: np.ndarray
    centroids: np.ndarray  # (bytes, 256, dimensions per byte)
    queries: np.ndarray
    hamming_codes = None

    def distances(self, query: int) -> np.ndarray:
        differences = self.centroids - self.queries[query].reshape(len(self.centroids), 1, -1)
        return table_distances(self.codes, np.einsum("ijk,ijk->ij", differences, differences))

    def search(self, n_queries: int, k: int, n_jobs: int | None) -> None:
        _on_threads(n_jobs, lambda: self.index.search(self.queries[:n_queries], k))


def _on_threads(n_jobs: int | None, work: Callable[[], Any]) -> Any:
    faiss = import_faiss()
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(thread_count(n_jobs))
    try:
        return work()
    finally:
        faiss.omp_set_num_threads(before)


def code_with_faiss(
    method: str, n_bits: int, seed: int, metric: str, rows: Rows, split: Split, n_jobs: int | None
) -> Coded:
    faiss, base, n_bytes = import_faiss(), split.base(rows), n_bits // 8
    width = rows.shape[1]
    if method == "faiss-itq" and n_bits > min(width, len(base)):
        raise ValueError(f"faiss-itq gives at most {min(width, len(base))} bits on these vectors.")
    if method != "faiss-itq":
        if n_bits % 8 or n_bytes > width or len(base) < _CENTROIDS:
            raise ValueError(f"{method} needs whole bytes, at most one a dimension, and {_CENTROIDS} base rows.")
        width += -width % n_bytes  # each byte takes an equal share of the dimensions

    def floats(block: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(block), width), np.float32)
        padded[:, : block.shape[1]] = block
        if metric == "cosine":
            faiss.normalize_L2(padded)
        return padded

    def encode(encode_block: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.concatenate([encode_block(floats(base[span])) for span in row_blocks(base)])

    numbers = np.sort(np.random.default_rng(seed).choice(len(base), min(len(base), _TRAINING_ROWS), replace=False))
    if method == "faiss-itq":
        itq = faiss.ITQTransform(width, n_bits, True)
        itq.itq.seed = seed

        def signs(block: np.ndarray) -> np.ndarray:
            return np.packbits(itq.apply(block) > 0, axis=1)

        _, train_seconds = _on_threads(n_jobs, lambda: timed(lambda: itq.train(floats(base[numbers]))))
        codes, seconds = _on_threads(n_jobs, lambda: timed(lambda: encode(signs)))
        queries = Queries(signs(floats(split.queries)))
        return Coded(lambda rank: BitRanker(codes, n_bits, queries), train_seconds, seconds / len(base))

    index, rotation = faiss.IndexPQ(width, n_bytes, 8), faiss.OPQMatrix(width, n_bytes)
    rotation.pq = rotation_quantizer = faiss.ProductQuantizer(width, n_bytes, 8)
    for quantizer in (index.pq, rotation_quantizer):
        quantizer.cp.seed, quantizer.cp.min_points_per_centroid = seed, 1  # the second only silences a warning
    rotate = rotation.apply if method == "faiss-opq" else lambda block: block

    def train() -> None:
        sample = floats(base[numbers])
        if method == "faiss-opq":
            rotation.train(sample)
        index.train(rotate(sample))

    _, train_seconds = _on_threads(n_jobs, lambda: timed(train))
    codes, seconds = _on_threads(n_jobs, lambda: timed(lambda: encode(lambda block: index.sa_encode(rotate(block)))))
    index.add_sa_codes(codes)
    centroids = faiss.vector_to_array(index.pq.centroids).reshape(n_bytes, _CENTROIDS, -1)
    ranker = _ProductRanker(index, codes, centroids, rotate(floats(split.queries)))
    return Coded(lambda rank: ranker, train_seconds, seconds / len(base))
