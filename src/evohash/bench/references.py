"""Faiss's ITQ, PQ and OPQ, with Faiss's defaults, as references beside the hashers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.cache import row_blocks
from evohash.bench.rankers import BitRanker, EncodedBase, timed
from evohash.bench.split import Split
from evohash.learning.calibration import sample_of
from evohash.learning.inner_product import place_queries
from evohash.learning.scaling import Scaling
from evohash.learning.training import TrainingSet
from evohash.metrics.rankings import table_distances
from evohash.runtime.extras import require
from evohash.runtime.threads import thread_count
from evohash.search.queries import Queries
from evohash.vectors.metric import COSINE, DOT, EUCLIDEAN, Metric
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
    by_product: bool
    hamming_codes = None

    def distances(self, query: int) -> np.ndarray:
        parts = self.queries[query].reshape(len(self.centroids), 1, -1)
        if self.by_product:
            return table_distances(self.codes, -(self.centroids * parts).sum(axis=2))
        differences = self.centroids - parts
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
    method: str, n_bits: int, seed: int, metric: Metric, rows: Rows, split: Split, n_jobs: int | None
) -> EncodedBase:
    faiss, base, training, n_bytes = import_faiss(), split.base(rows), split.training(rows), n_bits // 8
    numbers = np.sort(
        np.random.default_rng(seed).choice(len(training), min(len(training), _TRAINING_ROWS), replace=False)
    )
    faiss_metric = {EUCLIDEAN: faiss.METRIC_L2, COSINE: faiss.METRIC_L2, DOT: faiss.METRIC_INNER_PRODUCT}[metric.opcode]
    # Faiss has no ITQ for the inner product, so it gets the hashers' extra coordinate.
    scaling = Scaling.fit(training[numbers], metric) if metric.is_inner_product and method == "faiss-itq" else None
    width = rows.shape[1] if scaling is None else len(scaling.mean)
    if method == "faiss-itq" and n_bits > min(width, len(training)):
        raise ValueError(f"faiss-itq gives at most {min(width, len(training))} bits on these vectors.")
    if method != "faiss-itq":
        if n_bits % 8 or n_bytes > width or len(training) < _CENTROIDS:
            raise ValueError(f"{method} needs whole bytes, at most one a dimension, and {_CENTROIDS} training rows.")
        width += -width % n_bytes  # each byte takes an equal share of the dimensions

    def floats(block: np.ndarray, are_queries: bool = False) -> np.ndarray:
        if scaling is not None:
            return scaling.apply(block, are_queries=are_queries)[0]
        padded = np.zeros((len(block), width), np.float32)
        padded[:, : block.shape[1]] = block
        if metric.ignores_length:
            faiss.normalize_L2(padded)
        return padded

    def encode(encode_block: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.concatenate([encode_block(floats(base[span])) for span in row_blocks(base)])

    if method == "faiss-itq":
        itq = faiss.ITQTransform(width, n_bits, True)
        itq.itq.seed = seed

        def signs(block: np.ndarray) -> np.ndarray:
            return np.packbits(itq.apply(block) > 0, axis=1)

        _, train_seconds = _on_threads(n_jobs, lambda: timed(lambda: itq.train(floats(training[numbers]))))
        codes, seconds = _on_threads(n_jobs, lambda: timed(lambda: encode(signs)))
        if scaling is not None:
            sample = floats(sample_of(np.random.default_rng(seed).permutation(training[numbers])))
            scaling = place_queries(TrainingSet(sample), scaling, itq.apply, itq.apply)
        queries = Queries(signs(floats(split.queries, are_queries=True)))
        return EncodedBase(
            lambda rank: BitRanker(codes, n_bits, queries),
            train_seconds,
            seconds / len(base),
            training_rows=len(numbers),
        )

    index, rotation = faiss.IndexPQ(width, n_bytes, 8, faiss_metric), faiss.OPQMatrix(width, n_bytes)
    rotation.pq = rotation_quantizer = faiss.ProductQuantizer(width, n_bytes, 8)
    for quantizer in (index.pq, rotation_quantizer):
        quantizer.cp.seed, quantizer.cp.min_points_per_centroid = seed, 1  # the second only silences a warning
    rotate = rotation.apply if method == "faiss-opq" else lambda block: block

    def train() -> None:
        sample = floats(training[numbers])
        if method == "faiss-opq":
            rotation.train(sample)
        index.train(rotate(sample))

    _, train_seconds = _on_threads(n_jobs, lambda: timed(train))
    codes, seconds = _on_threads(n_jobs, lambda: timed(lambda: encode(lambda block: index.sa_encode(rotate(block)))))
    index.add_sa_codes(codes)
    centroids = faiss.vector_to_array(index.pq.centroids).reshape(n_bytes, _CENTROIDS, -1)
    ranker = _ProductRanker(index, codes, centroids, rotate(floats(split.queries)), metric.is_inner_product)
    return EncodedBase(lambda rank: ranker, train_seconds, seconds / len(base), training_rows=len(numbers))
