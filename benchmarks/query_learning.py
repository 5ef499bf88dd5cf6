"""Separate query bits, real queries, steadiness over seeds and planes, as ratios to ITQ. Prints Markdown rows.

python benchmarks/query_learning.py [separate] [real] [product] [seeds] [planes]
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from common import Split, fitted, load, seconds, split_of
from quality import row

import evohash
from evohash.hashers.traits import prepare_queries
from evohash.metrics.neighbors import exact_neighbors
from evohash.search.indexes import nearest
from evohash.search.queries import Queries
from evohash.search.segments import Selection

N_TEST_TERMS = 1000


def recall(split: Split, codes: np.ndarray, queries: Queries, shortlist: int) -> float:
    return split.recall(nearest(Selection.of([codes], 8 * codes.shape[1]), queries, shortlist)[1])


def scores(split: Split, codes: np.ndarray, query_codes: np.ndarray) -> np.ndarray:
    return np.array([split.map(codes, query_codes), recall(split, codes, Queries(query_codes), 100)])


def scores_of(split: Split, hasher: Any) -> np.ndarray:
    return scores(split, hasher.transform(split.base), hasher.transform_queries(split.queries))


def timed_fit(hasher: Any, rows: np.ndarray, **given: Any) -> float:
    return seconds(lambda: hasher.fit(rows, **given))


def separate() -> None:
    row("set", "method", "parameters", "MAP", "recall", "MAP of transform", "seconds", "times one function's")
    for name in ("photo-sift", "fashion", "glosses"):
        split = split_of(name)
        itq = scores(split, *split.yardstick(32))
        for method, params in (("rank-hash", {"neighborhood": 0.02}), ("rank-hash", {}), ("rank-ece", {})):
            one = evohash.make_hasher(method, n_bits=32, random_state=0, **params)
            two = evohash.make_hasher(method, n_bits=32, random_state=0, separate_queries=True, **params)
            evohash.make_hasher(method, n_bits=1, separate_queries=True).fit(split.base[:300])  # loads the kernels
            times = [timed_fit(hasher, split.base) for hasher in (one, two)]
            row(name, method, params or "", *scores_of(split, one) / itq, "", round(times[0]), "")
            plain = split.map(two.transform(split.base), two.transform(split.queries)) / itq[0]
            figures = *scores_of(split, two) / itq, plain, round(times[1]), times[1] / times[0]
            row(name, method, params | {"separate_queries": True}, *figures)


def real() -> None:
    queries, others = np.split(np.array(load("terms")), [N_TEST_TERMS])
    base = split_of("glosses").base
    split = Split(base, queries, exact_neighbors(base, queries, len(base) // 50)[1])
    itq = scores(split, *split.yardstick(128))
    row("method", "terms learned from", "MAP", "recall", "asymmetric recall, not a ratio", "seconds")
    row("the yardstick, not as ratios", 0, *itq, "", "")
    counts = {"rank-hash": (0, 300, 3000, len(others)), "rank-ece": (0, 300, len(others)), "itq": (0, 300)}
    for method in counts:
        for count in counts[method]:
            hasher = evohash.make_hasher(method, n_bits=128, metric="cosine", random_state=0)
            time = timed_fit(hasher, base, queries=others[:count] if count else None)
            asymmetric = recall(split, hasher.transform(base), prepare_queries(hasher, queries, "asymmetric"), 100)
            row(method, count, *scores_of(split, hasher) / itq, asymmetric, round(time))


def product() -> None:
    split = split_of("words")
    split = replace(split, relevant=exact_neighbors(split.base, split.queries, len(split.base) // 50, metric="dot")[1])
    itq, ours = (method(64, metric="dot", random_state=0) for method in (evohash.ITQ, evohash.RankHash))
    itq, ours = (scores_of(split, fitted(hasher, "words")) for hasher in (itq, ours))
    row("words, dot, 64 bits", "MAP", "recall")
    row("our itq, not as ratios", *itq)
    row("rank-hash", *ours / itq)


def seeds() -> None:
    """A case in which rounding errors in the gradient ruined two fits of seven. A fit takes two minutes of CPU time."""
    base, terms = load("glosses")[:30_000], load("terms")[::-1][500:]
    row("seed", "held-out MAP at the start", "tuned", "ratio, which a collapse takes below 1", "share kept")
    for seed in range(20):
        hasher = evohash.RankHash(128, metric="cosine", random_state=seed).fit(base, queries=terms)
        row(seed, hasher.start_map_, hasher.tuned_map_, hasher.tuned_map_ / hasher.start_map_, hasher.tuned_share_)


def planes() -> None:
    row("set", "method", "bits", "Hamming", "2 planes", "3", "4", "asymmetric", "4 planes / asymmetric")
    for name, n_bits in (("photo-sift", 64), ("photo-sift", 128), ("glosses", 64), ("glosses", 256)):
        split = split_of(name)
        for method in ("itq", "rank-hash"):
            hasher = fitted(evohash.make_hasher(method, n_bits=n_bits, random_state=0), name)
            codes = hasher.transform(split.base)
            words, by_planes = codes.view(np.uint64), []
            for n_planes in (2, 3, 4):
                found = []
                for query in hasher.query_planes(split.queries, n_planes).view(np.uint64):
                    distances = sum(2**j * np.bitwise_count(words ^ plane).sum(axis=1) for j, plane in enumerate(query))
                    found.append(np.argpartition(distances, 50)[:50])
                by_planes.append(split.recall(np.array(found)))
            plain, asymmetric = (
                recall(split, codes, prepare_queries(hasher, split.queries, rank), 50)
                for rank in ("hamming", "asymmetric")
            )
            row(name, method, n_bits, plain, *by_planes, asymmetric, by_planes[-1] / asymmetric)


PARTS = {part.__name__: part for part in (separate, real, product, seeds, planes)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
