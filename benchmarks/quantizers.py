"""Faiss's product quantisers and its ITQ, on the quality split."""

from typing import Any

import faiss
import numpy as np
from common import Split

TRAINING_ROWS = 50_000


def quantizer(n_dimensions: int, n_bytes: int, rotated: bool) -> Any:
    """PQ, or OPQ if `rotated`. Without "np", training also reorders the codebooks, which changes no distance."""
    return faiss.index_factory(n_dimensions, f"OPQ{n_bytes}," * rotated + f"PQ{n_bytes}np")


def trained_quantizer(split: Split, n_bytes: int, rotated: bool, seed: int = 0) -> Any:
    """The seed picks the training rows."""
    index = quantizer(split.base.shape[1], n_bytes, rotated)
    index.train(np.random.default_rng(seed).permutation(split.base)[:TRAINING_ROWS])
    index.add(split.base)
    return index


def map_of_index(split: Split, index: Any) -> float:
    """MAP of the index's whole ranking, by its asymmetric distance."""
    decoded = index.sa_decode(index.sa_encode(split.base))
    norms, scores = np.einsum("ij,ij->i", decoded, decoded), []
    for query, relevant in zip(split.queries, split.relevant, strict=True):
        is_relevant = np.zeros(len(decoded), bool)
        is_relevant[relevant] = True
        ranks = 1 + np.flatnonzero(is_relevant[np.argsort(norms - 2 * (decoded @ query))])
        scores.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return float(np.mean(scores))


def faiss_itq_codes(split: Split, n_bits: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    transform = faiss.ITQTransform(split.base.shape[1], n_bits, True)
    transform.itq.seed = seed
    transform.train(split.base)
    return np.packbits(transform.apply(split.base) > 0, axis=1), np.packbits(transform.apply(split.queries) > 0, axis=1)
