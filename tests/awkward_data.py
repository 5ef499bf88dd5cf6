"""Plausible data on which a search by codes finds few neighbours. Each function gives rows, then queries."""

import numpy as np
from scipy.spatial.distance import cdist

N_QUERIES = 400


def clustered(n_rows, n_dimensions=24, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(40, n_dimensions))
    return (centres[rng.integers(40, size=n_rows)] + rng.normal(size=(n_rows, n_dimensions))).astype(np.float32)


def _split(rows):
    return rows[N_QUERIES:], rows[:N_QUERIES]


def missing_value_marks(n_rows):
    rows, rng = clustered(n_rows), np.random.default_rng(1)
    rows[rng.integers(n_rows, size=100), rng.integers(24, size=100)] = -9999
    return _split(rows)


def two_scales(n_rows):
    rows = clustered(n_rows)
    rows[::2] /= 512
    return _split(rows)


def a_column_of_times(n_rows):
    rng = np.random.default_rng(0)
    return _split(np.column_stack([rng.normal(size=(n_rows, 15)), 1.7e9 + rng.uniform(0, 3.2e7, n_rows)]))


def places_in_cities(n_rows):
    rng = np.random.default_rng(0)
    return _split(rng.uniform(-80, 80, (30, 2))[rng.integers(30, size=n_rows)] + rng.normal(0, 0.05, (n_rows, 2)))


def word_counts(n_rows):
    rng = np.random.default_rng(0)
    return _split(rng.poisson(4 / np.arange(2, 98), (n_rows, 96)) * np.log(np.arange(2, 98), dtype=np.float32))


def every_row_thrice(n_rows):
    rows, queries = _split(clustered(n_rows // 3 + N_QUERIES))
    return np.tile(rows, (3, 1)), queries


def mostly_zeros(n_rows):
    rows = clustered(n_rows)
    rows[np.random.default_rng(1).random(n_rows) < 0.8] = 0
    return _split(rows)


def queries_from_elsewhere(n_rows):
    return clustered(n_rows), clustered(N_QUERIES, seed=1) + 2


def nearly_all_zeros(n_rows):
    rows = clustered(n_rows)
    rows[N_QUERIES:][np.random.default_rng(1).random(n_rows - N_QUERIES) < 0.97] = 0
    return _split(rows)


def placeholders_among_many(n_rows):
    rows, queries = _split(clustered(n_rows))
    return np.vstack([rows, np.zeros((9 * n_rows, 24), np.float32)]), queries


def boilerplate(n_rows, noise=0.0):
    (rows, queries), rng = _split(clustered(n_rows)), np.random.default_rng(1)
    picked = rows[rng.zipf(1.3, 2 * n_rows) % len(rows)]
    return picked + rng.normal(0, noise, picked.shape), queries


def nearly_equal_boilerplate(n_rows):
    return boilerplate(n_rows, 1e-3)


ALL = [
    missing_value_marks,
    two_scales,
    a_column_of_times,
    places_in_cities,
    word_counts,
    every_row_thrice,
    mostly_zeros,
    queries_from_elsewhere,
    nearly_all_zeros,
    placeholders_among_many,
    boilerplate,
    nearly_equal_boilerplate,
]


def true_distances(queries, rows, metric="euclidean"):
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    return -queries @ rows.T if metric == "dot" else np.nan_to_num(cdist(queries, rows, metric), nan=1.0)


def recall_of(found, true):
    """A row counts if it is as near as the k-th. Each must carry its own distance, once."""
    (distances, ids), k = found, found[1].shape[1]
    own = np.take_along_axis(true, ids, 1)
    np.testing.assert_allclose(distances, own, rtol=1e-5, atol=1e-6)
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(ids)) > 0).all()
    kth = np.partition(true, k - 1, axis=1)[:, k - 1 : k]
    return (own <= kth + 1e-6 * np.abs(kth)).mean()
