"""The recall of `Collection.search` against the recall that is asked for, on usual data and on awkward data.

    python benchmarks/vector_recall.py [NAME ...]

Each cell has k = 1, 10 and 100. The awkward data needs sift1m-20k.npy, and fetches WordNet with apt-get.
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


def tf_idf(n_rows: int) -> Job:
    with tempfile.TemporaryDirectory() as scratch:
        texts = nouns(Path(scratch), gloss_of, n_rows + N_QUERIES)
    return split(TfidfVectorizer(max_features=2000, dtype=np.float32).fit_transform(texts).toarray(), "cosine")


def later_rows(change: Callable[[np.ndarray], np.ndarray]) -> Job:
    """The model learns from the first rows. The others, and the queries, have changed since."""
    job = split(np.array(load("photo-sift")[:43_000], np.float32))
    return Job(np.vstack([job.rows[:20_000], change(job.rows[20_000:])]), change(job.queries), adds=2)


def few_rows_for_the_model(n_rows: int) -> Job:
    job = split(load("glosses")[: n_rows + N_QUERIES], "cosine")
    return Job(job.rows, job.queries, job.metric, model_rows=5)


JOBS: dict[str, Callable[[], Job]] = {
    **{name: partial(job_named, name, N_QUERIES) for name in SETS},
    "SIFT / 512, 100 values of -9999": missing_value_marks,
    "SIFT / 512, one row of -9999": one_missing_row,
    "SIFT, every other row / 512": two_scales,
    "15 normal features and epoch seconds": a_column_of_times,
    "200,000 places around 30 cities": places_in_cities,
    "TF-IDF, 10,000 x 2,000": partial(tf_idf, 10_000),
    "TF-IDF, 20,000 x 2,000": partial(tf_idf, 20_000),
    "Later rows moved by 150": partial(later_rows, lambda rows: rows + 150),
    "Later rows of length 1": partial(later_rows, lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)),
    "A model from 5 of 7,000 documents": partial(few_rows_for_the_model, 7000),
    "A model from 5 of 20,000 documents": partial(few_rows_for_the_model, 20_000),
}

if __name__ == "__main__":
    print("| Data |", " | ".join(f"Asked for {recall}" for recall in RECALLS), "|")
    for name in [name for name in JOBS if any(part in name for part in sys.argv[1:] or [""])]:
        job = JOBS[name]()
        with job.collection(n_jobs=-1) as db:
            found = [[job.recall(db.search(job.queries, k, recall=asked)[1]) for k in KS] for asked in RECALLS]
        print(f"| {name} |", " | ".join(", ".join(f"{each:.3f}" for each in cell) for cell in found), "|", flush=True)
