"""The recall of `Collection.search` against the recall that is asked for, on usual data and on awkward data.

    python benchmarks/vector_recall.py [NAME ...]

Each entry has k = 1, 10 and 100. The awkward data needs sift1m-20k.npy, and fetches WordNet with apt-get.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import load
from make_data import gloss_of, nouns
from sklearn.feature_extraction.text import TfidfVectorizer
from vector_sets import SETS, Job, job_named

from evohash.vectors.metric import unit_rows

RECALLS, KS = (0.9, 0.95, 0.99), (1, 10, 100)
N_QUERIES = 3000


def split(rows: np.ndarray, metric: str = "euclidean") -> Job:
    return Job(rows[N_QUERIES:], rows[:N_QUERIES], metric)


def sift() -> np.ndarray:
    return load("sift1m-20k").astype(np.float32)


def missing_value_marks() -> Job:
    rows = sift() / 512
    rows.flat[np.random.default_rng(0).choice(rows.size, 100, replace=False)] = -9999
    return split(rows)


def one_missing_row() -> Job:
    rows = sift() / 512
    rows[N_QUERIES + 7] = -9999
    return split(rows)


def two_scales() -> Job:
    rows = sift()
    rows[::2] /= 512
    return split(rows)


def a_column_of_times() -> Job:
    rng = np.random.default_rng(0)
    return split(np.column_stack([rng.normal(size=(23_000, 15)), 1.7e9 + rng.uniform(0, 3.15e7, 23_000)]))


def places_in_cities() -> Job:
    rng = np.random.default_rng(0)
    cities = rng.uniform([-60, -180], [60, 180], (30, 2))
    return split(cities[rng.integers(30, size=203_000)] + rng.normal(0, 0.05, (203_000, 2)))


def tf_idf() -> Job:
    with tempfile.TemporaryDirectory() as scratch:
        texts = nouns(Path(scratch), gloss_of, 20_000 + N_QUERIES)
    return split(TfidfVectorizer(max_features=2000, dtype=np.float32).fit_transform(texts).toarray(), "cosine")


def later_rows(change: Callable[[np.ndarray], np.ndarray]) -> Job:
    """The rows of a second add, and the queries, are unlike those of the first."""
    job = split(np.array(load("photo-sift")[:43_000], np.float32))
    return Job(np.vstack([job.rows[:20_000], change(job.rows[20_000:])]), change(job.queries), adds=2)


def other_queries(change: Callable[[np.ndarray], np.ndarray], metric: str = "euclidean") -> Job:
    job = split(np.array(load("photo-sift")[:103_000], np.float32), metric)
    return Job(job.rows, change(job.queries[:1000]), metric)


def sparse(rows: np.ndarray) -> np.ndarray:
    return rows * (np.random.default_rng(0).random(rows.shape) < 0.1)


def one_hot(rows: np.ndarray) -> np.ndarray:
    return np.eye(rows.shape[1])


def means_of_eight(rows: np.ndarray) -> np.ndarray:
    return sum(np.roll(rows, shift, axis=0) for shift in range(8)) / 8


def large_where_rows_are_small(metric: str) -> Job:
    rng, sizes = np.random.default_rng(0), np.r_[np.ones(8), np.full(56, 0.05)]
    return Job(rng.normal(size=(20_000, 64)) * sizes, rng.normal(size=(1000, 64)) / sizes, metric)


def placeholders(share: float) -> Job:
    job = split(np.array(load("photo-sift")[:103_000], np.float32))
    job.rows[np.random.default_rng(0).random(len(job.rows)) < share] = 0
    return job


def skewed_copies() -> Job:
    job = split(np.array(load("photo-sift")[:23_000], np.float32))
    return Job(job.rows[np.random.default_rng(0).zipf(1.3, 200_000) % len(job.rows)], job.queries)


def between_clusters(change: Callable[[np.ndarray], np.ndarray]) -> Job:
    rng = np.random.default_rng(0)
    job = split(rng.normal(size=(20, 96))[rng.integers(20, size=33_000)] + rng.normal(size=(33_000, 96)))
    return Job(job.rows, change(job.queries[:1000]))


JOBS: dict[str, Callable[[], Job]] = {
    **{name: partial(job_named, name, N_QUERIES) for name in SETS},
    "SIFT / 512, 100 values of -9999": missing_value_marks,
    "SIFT / 512, one row of -9999": one_missing_row,
    "SIFT, every other row / 512": two_scales,
    "15 normal features and epoch seconds": a_column_of_times,
    "200,000 places around 30 cities": places_in_cities,
    "TF-IDF, 20,000 x 2,000": tf_idf,
    "Later rows moved by 150": partial(later_rows, lambda rows: rows + 150),
    "SIFT, sparse queries": partial(other_queries, sparse),
    "SIFT, queries of length 1": partial(other_queries, unit_rows),
    "SIFT, one-hot queries, dot": partial(other_queries, one_hot, "dot"),
    "SIFT, means of eight rows as queries": partial(other_queries, means_of_eight),
    "Gaussian clusters, means of eight rows as queries": partial(between_clusters, means_of_eight),
    "Gaussian clusters, sparse queries": partial(between_clusters, sparse),
    "Queries large where the rows are small, dot": partial(large_where_rows_are_small, "dot"),
    "Queries large where the rows are small, cosine": partial(large_where_rows_are_small, "cosine"),
    "SIFT, 90% of the rows zeros": partial(placeholders, 0.9),
    "SIFT, 98% of the rows zeros": partial(placeholders, 0.98),
    "SIFT, some rows repeated very often": skewed_copies,
}

if __name__ == "__main__":
    print("| Data |", " | ".join(f"Asked for {recall}" for recall in RECALLS), "|")
    for name in [name for name in JOBS if any(part in name for part in sys.argv[1:] or [""])]:
        job = JOBS[name]()
        with job.collection(n_jobs=-1) as db:
            found = [[job.recall(db.search(job.queries, k, recall=asked)[1]) for k in KS] for asked in RECALLS]
        print(f"| {name} |", " | ".join(", ".join(f"{each:.3f}" for each in cell) for cell in found), "|", flush=True)
