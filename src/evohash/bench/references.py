"""Faiss's ITQ, PQ and OPQ, with Faiss's defaults, as references beside the hashers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from evohash.bench.cache import row_blocks
from evohash.bench.experiment import Split
from evohash.bench.rankers import EncodedBase, Ranker, code_ranker, timed
from evohash.learning.calibration import place_queries, sample_of
from evohash.learning.scaling import Scaling
from evohash.learning.training import TrainingSet
from evohash.metrics.rankings import table_distances
from evohash.runtime.extras import require
from evohash.runtime.threads import thread_count
from evohash.search.queries import Queries
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

REFERENCE_RANKS = {"faiss-itq": "hamming", "faiss-pq": "asymmetric", "faiss-opq": "asymmetric"}

_CENTROIDS = 256
_TRAINING_ROWS = 256 * _CENTROIDS  # Faiss itself samples down to this


def import_faiss() -> Any:
    return require("faiss", "faiss", "A Faiss reference")


@contextmanager
def _threads(n_jobs: int | None) -> Iterator[None]:
    faiss = import_faiss()
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(thread_count(n_jobs))
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _product_ranker(index: Any, codes: np.ndarray, queries: np.ndarray, metric: Metric) -> Ranker:
    """Each byte of a code names a centroid, and a real query is compared with the centroids."""
    index.add_sa_codes(codes)
    centroids = import_faiss().vector_to_array(index.pq.centroids).reshape(codes.shape[1], _CENTROIDS, -1)

    def distances(query: int) -> np.ndarray:
        parts = queries[query].reshape(len(centroids), 1, -1)
        if metric.is_inner_product:
            return table_distances(codes, -(centroids * parts).sum(axis=2))
        differences = centroids - parts
        return table_distances(codes, np.einsum("ijk,ijk->ij", differences, differences))

    def search(n_queries: int, k: int, n_jobs: int | None) -> object:
        with _threads(n_jobs):
            return index.search(queries[:n_queries], k)

    return Ranker(distances, search)


def code_with_faiss(
    method: str, n_bits: int, seed: int, metric: Metric, rows: Rows, split: Split, n_jobs: int | None
) -> EncodedBase:
    faiss, base, training, n_bytes = import_faiss(), split.base(rows), split.training(rows), n_bits // 8
    numbers = np.sort(
        np.random.default_rng(seed).choice(len(training), min(len(training), _TRAINING_ROWS), replace=False)
    )
    faiss_metric = faiss.METRIC_INNER_PRODUCT if metric.is_inner_product else faiss.METRIC_L2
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

    def trained() -> tuple[Any, ...]:
        """The whole encoder, then its parts, which must outlive it."""
        if method == "faiss-itq":
            itq = faiss.ITQTransform(width, n_bits, True)
            itq.itq.seed = seed
            itq.train(floats(training[numbers]))
            return itq, None, None, None
        index, rotation = faiss.IndexPQ(width, n_bytes, 8, faiss_metric), faiss.OPQMatrix(width, n_bytes)
        rotation.pq = rotation_quantizer = faiss.ProductQuantizer(width, n_bytes, 8)
        for quantizer in (index.pq, rotation_quantizer):
            quantizer.cp.seed, quantizer.cp.min_points_per_centroid = seed, 1  # the second only silences a warning
        whole = faiss.IndexPreTransform(rotation, index) if method == "faiss-opq" else index
        whole.train(floats(training[numbers]))
        return whole, index, rotation, rotation_quantizer

    def encode(block: np.ndarray) -> np.ndarray:
        return np.packbits(whole.apply(block) > 0, axis=1) if method == "faiss-itq" else whole.sa_encode(block)

    with _threads(n_jobs):
        (whole, index, rotation, _), train_seconds = timed(trained)
        codes, seconds = timed(lambda: np.concatenate([encode(floats(base[span])) for span in row_blocks(base)]))
    if scaling is not None:
        sample = floats(sample_of(np.random.default_rng(seed).permutation(training[numbers])))
        scaling = place_queries(TrainingSet(sample), scaling, whole.apply, whole.apply)
    queries = floats(split.queries, are_queries=True)
    if method == "faiss-itq":
        ranker = code_ranker(codes, n_bits, Queries(encode(queries)))
    else:
        ranker = _product_ranker(index, codes, rotation.apply(queries) if method == "faiss-opq" else queries, metric)
    return EncodedBase(lambda rank: ranker, train_seconds, seconds / len(base), training_rows=len(numbers))
