"""The main job in small: learn codes for scikit-learn's handwritten digits, store them, search them, and score that."""

import tempfile
import time
from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits

from evohash.collection.collection import BaseCollection
from evohash.hashers.registry import make_hasher
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import mean_average_precision

N_QUERIES = 200
K = 10
SHORTLIST = 50


@dataclass(frozen=True)
class DemoResult:
    """`recall` is the share of the true K nearest that a search finds; `found` holds its rows of the base."""

    map: float
    recall: float
    fit_seconds: float
    found: np.ndarray


class Demo:
    def __init__(self) -> None:
        rows = np.random.default_rng(0).permutation(load_digits().data.astype(np.float32))
        self.queries, self.base = rows[:N_QUERIES], rows[N_QUERIES:]
        self.distances, self.relevant = exact_neighbors(self.base, self.queries, len(self.base) // 50)

    def run(self, method: str, n_bits: int) -> DemoResult:
        start = time.perf_counter()
        hasher = make_hasher(method, n_bits=n_bits, random_state=0).fit(self.base)
        fit_seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder, BaseCollection.create(folder, hasher) as db:
            db.add(self.base)
            distances, found = db.search(self.queries, K, shortlist=SHORTLIST)
        # By distance, so that a tie with the true tenth is no miss.
        recall = float(np.mean(distances <= self.distances[:, K - 1 : K] * (1 + 1e-6)))
        score = mean_average_precision(hasher.transform(self.base), hasher.transform(self.queries), self.relevant)
        return DemoResult(score, recall, fit_seconds, found)
