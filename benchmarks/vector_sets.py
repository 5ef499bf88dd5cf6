"""The jobs on which the search by vectors is measured: rows, queries that are not among them, and the truth."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from common import load

import evohash
from evohash.metrics.neighbors import exact_neighbors
from evohash.vectors.metric import Metric

N_QUERIES = 1000

# The rows, the set that gives the queries, and the metric.
SETS = {
    "photo-sift": ("photo-sift", "photo-sift", "euclidean"),
    "words-cosine": ("words", "words", "cosine"),
    "words-dot": ("words", "words", "dot"),
    "glosses": ("glosses", "glosses", "cosine"),
    "terms": ("glosses", "terms", "cosine"),
    "tokens": ("tokens", "tokens", "cosine"),
    "wide": ("wide", "wide", "cosine"),
}


@dataclass
class Job:
    rows: np.ndarray
    queries: np.ndarray
    metric: str = "euclidean"
    adds: int = 1

    @cached_property
    def true_distances(self) -> np.ndarray:
        return exact_neighbors(self.rows, self.queries, 100, metric=self.metric)[0]

    def recall(self, ids: np.ndarray) -> float:
        """A row counts if it is as near as the true k-th, so that ties are no misses. For the first queries."""
        ids, kth = ids.astype(np.int64), self.true_distances[: len(ids), ids.shape[1] - 1, None]
        is_row = (ids >= 0) & (ids < len(self.rows))
        found = self.rows[np.where(is_row, ids, 0).ravel()]
        distances = Metric.named(self.metric).distances(self.queries[: len(ids)], found)
        return float(np.mean(is_row & (distances <= kth + 1e-7 * np.abs(kth))))

    @contextmanager
    def collection(self, n_jobs: int = 1) -> Iterator[evohash.Collection]:
        with (
            tempfile.TemporaryDirectory() as folder,
            evohash.Collection.create(folder, metric=self.metric, n_jobs=n_jobs) as db,
        ):
            for rows in np.array_split(self.rows, self.adds):
                db.add(rows)
            yield db


def job_named(name: str, n_queries: int = N_QUERIES) -> Job:
    """The first 10,000 rows are left out. The first 5,000 serve for tuning, and the queries follow them."""
    rows, queries, metric = SETS[name]
    return Job(load(rows)[10_000:], np.array(load(queries)[5000 : 5000 + n_queries], np.float32), metric)
