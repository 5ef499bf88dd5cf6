"""The learners' quality as a ratio to ITQ, and top-10 recall beside product quantisation. Prints Markdown rows.

python benchmarks/quality.py [rank-hash] [lengths] [large] [top-10]
"""

import sys
from functools import cache
from typing import Any

import numpy as np
from common import Split, fitted, split_of

import evohash
from evohash.hashers.base import LinearHasher
from evohash.hashers.traits import CODE_RANKS, prepare_queries
from evohash.learning.axes import principal_axes
from evohash.search.indexes import nearest
from evohash.search.queries import Queries
from evohash.search.segments import Selection

LARGE_BUDGET = {"neighborhood": 0.02, "n_terms": 2048, "n_steps": 15_000}
SHORTLIST = 100


def row(*values: Any) -> None:
    print(
        "| " + " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in values) + " |",
        flush=True,
    )


def recall(split: Split, codes: np.ndarray, n_bits: int, queries: Queries, shortlist: int = SHORTLIST) -> float:
    return split.recall(nearest(Selection.of([codes], n_bits), queries, shortlist)[1])


def compare(name: str, method: str, n_bits: int, **params: Any) -> None:
    split = split_of(name)
    hasher = fitted(evohash.make_hasher(method, n_bits=n_bits, random_state=0, **params), name)
    (base, queries), codes = split.yardstick(n_bits), hasher.transform(split.base)
    ours, itq = split.map(codes, hasher.transform_queries(split.queries)), split.map(base, queries)
    found = recall(split, codes, n_bits, prepare_queries(hasher, split.queries, "hamming"))
    itq_found = recall(split, base, n_bits, Queries(queries))
    row(method, params or "", name, n_bits, ours, itq, ours / itq, found, itq_found, found / itq_found)


def rank_hash() -> None:
    for n_bits in (16, 32, 48, 64, 96):
        compare("photo-sift", "rank-hash", n_bits)
    for name in ("fashion", "sift1m-20k", "glosses", "photo-gist"):
        compare(name, "rank-hash", 32)


@cache
def most_itq_bits(name: str) -> int:
    base = split_of(name).base
    return len(principal_axes(base - base.mean(axis=0), base.shape[1])[0])


@cache
def whole_itq(name: str, seed: int) -> np.ndarray:
    return evohash.ITQ(most_itq_bits(name), random_state=seed).fit(split_of(name).base).directions_


def itq_of(name: str, n_bits: int) -> Any:
    """ITQ has at most a bit for each principal axis. Beyond that, several of other seeds stand side by side."""
    base, most = split_of(name).base, most_itq_bits(name)
    if n_bits <= most:
        return evohash.ITQ(n_bits, random_state=0).fit(base)
    directions = np.hstack([whole_itq(name, seed) for seed in range(-(-n_bits // most))])[:, :n_bits]

    class StackedITQ(LinearHasher):
        def _learn(self, train: Any, rng: Any) -> None:
            self.directions_ = directions

    return StackedITQ(n_bits, random_state=0).fit(base)


def at_length(name: str, n_bits: int) -> None:
    split, figures = split_of(name), []
    ours = fitted(evohash.RankHash(n_bits, random_state=0), name)
    for hasher in (ours, itq_of(name, n_bits)):
        codes = hasher.transform(split.base)
        asked = (prepare_queries(hasher, split.queries, rank) for rank in ("hamming", "asymmetric"))
        found = [recall(split, codes, n_bits, queries, 50) for queries in asked]
        figures.append([split.map(codes, hasher.transform(split.queries)), *found])
    row(name, n_bits, *(f"{one:.3f} ({one / itq:.3f})" for one, itq in zip(*figures, strict=True)), ours.tuned_share_)


def lengths() -> None:
    row("set", "bits", "MAP (ratio to ITQ's)", "recall in 50 by Hamming distance", "asymmetric", "share of tuning kept")
    for name in ("photo-sift", "glosses"):
        for n_bits in (16, 32, 64, 128, 256, 512, 1024):
            at_length(name, n_bits)


def large() -> None:
    compare("photo-sift", "rank-hash", 32, **LARGE_BUDGET)


def top_10() -> None:
    from quantizers import trained_quantizer

    row("set", "64 bits", *CODE_RANKS, "asymmetric / the better quantiser")
    for name in ("photo-sift", "glosses"):
        split, peers = split_of(name), {}
        for peer in ("PQ", "OPQ"):
            peers[peer] = split.recall(trained_quantizer(split, 8, peer == "OPQ").search(split.queries, SHORTLIST)[1])
            row(name, peer, "", "", peers[peer], "")
        for hasher in (evohash.ITQ(64), evohash.RankHash(64), evohash.RankHash(64, neighborhood=0.001)):
            label = repr(hasher)
            hasher = fitted(hasher.set_params(random_state=0), name)
            codes = hasher.transform(split.base)
            found = [recall(split, codes, 64, prepare_queries(hasher, split.queries, rank)) for rank in CODE_RANKS]
            row(name, label, *found, found[-1] / max(peers.values()))


PARTS = {part.__name__.replace("_", "-"): part for part in (rank_hash, lengths, large, top_10)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    row("method", "parameters", "set", "bits", "MAP", "ITQ's", "ratio", "recall", "ITQ's", "ratio")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
