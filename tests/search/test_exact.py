"""The exact search and `Metric.distances`, beside plain NumPy."""

import numpy as np
import pytest

from evohash.search.exact import nearest, sketch_of
from evohash.vectors.metric import METRICS

every_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=list(METRICS))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_as_measuring_all(rows, queries, k, metric, allowed=None, n_jobs=1):
    numbers = np.arange(len(rows)) if allowed is None else np.flatnonzero(allowed)
    every = np.vstack([metric.distances(query[None], rows[numbers]) for query in queries])
    order = np.argsort(every, axis=1, kind="stable")[:, :k]
    expected = np.take_along_axis(every, order, 1), numbers[order]
    for sketch in (None, sketch_of(rows, metric)):
        for batch in (slice(None), slice(0, 1), slice(20, 22), slice(21, 25)):
            found = nearest(rows, queries[batch], k, metric, allowed=allowed, sketch=sketch, n_jobs=n_jobs)
            for ours, wanted in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, wanted[batch], strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "f2", "f4", ">f4", "f8", "i8"])
def test_distances_are_the_textbook_ones_at_every_width(dtype):
    for width in [*range(1, 36), 128, 300]:
        rows, query = np.clip(40 * normal(5, width), 1 if dtype == "u1" else -127, 127).astype(dtype), normal(1, width)
        rows[rows == 0] = 1
        wide = rows.astype(float)
        products, lengths = wide @ query[0], np.linalg.norm(wide, axis=1) * np.linalg.norm(query)
        plain = {"euclidean": np.linalg.norm(wide - query, axis=1), "cosine": 1 - products / lengths, "dot": -products}
        for name, metric in METRICS.items():
            np.testing.assert_allclose(metric.distances(query, rows)[0], plain[name], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("size", [1, 1e-200, 1e200])
def test_cosine_tells_tiny_angles_apart_at_any_length(size):
    rows = size * np.array([[1, 0], [3, 3e-12], [0, 2], [-1, 0], [0, 0]])
    np.testing.assert_allclose(METRICS["cosine"].distances(rows[:1], rows)[0], [0, 0.5e-24, 1, 2, 1], rtol=1e-6)


def with_odd_rows(rows):
    rows[::7], rows[3::50], rows[5::60] = 0, 1e30 * rows[3::50], 1e-30 * rows[5::60]
    return rows


HARD_ROWS = {
    "bytes with many ties": lambda: (normal(900, 9) > 0).astype(np.uint8),
    "plain": lambda: normal(900, 45).astype(np.float32),
    "halves": lambda: normal(2200, 5).astype(np.float16),
    "zeros and outliers": lambda: with_odd_rows(normal(900, 33)).astype(np.float32),
    "epoch seconds": lambda: normal(900, 6) + 1.7e9 * (np.arange(6) % 3 == 0),
    "far clusters": lambda: (normal(900, 40) + 1e5 * np.sign(normal(900, 1))).astype(np.float32),
    "near copies": lambda: (normal(1, 70) + 3e-7 * normal(900, 70)).astype(np.float32),
    "tiny": lambda: (1e-24 * normal(900, 8)).astype(np.float32),
    "squares that overflow": lambda: (1e19 * normal(900, 3)).astype(np.float32),
    "beyond float32": lambda: 1e60 * normal(900, 3),
}


@every_metric
@pytest.mark.parametrize("name", HARD_ROWS)
def test_no_near_row_is_ruled_out(name, metric):
    rows = HARD_ROWS[name]()
    queries = np.vstack([rows[-20:], rows[:21] * (1 + 3e-8 * normal(21, rows.shape[1]))])
    for k in (1, 10, 200):
        assert_as_measuring_all(rows[21:], queries, k, metric)


@every_metric
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6])
def test_only_allowed_rows_are_found(share, dtype, metric, tmp_path):
    np.save(tmp_path / "rows.npy", (9 * normal(2500, 7)).astype(dtype))
    allowed = np.random.default_rng(0).random(2500) < share
    assert_as_measuring_all(np.load(tmp_path / "rows.npy", "r"), normal(40, 7), 100, metric, allowed)


@pytest.mark.parametrize("n_queries", [40, 130])
def test_threads_change_nothing(n_queries, monkeypatch):
    monkeypatch.setattr("evohash.search.exact._WORK_WORTH_A_THREAD", 1)
    rows, allowed = np.round(normal(300, 4)).astype(np.float32), np.arange(300) % 5 > 0
    assert_as_measuring_all(rows, rows[:n_queries], 70, METRICS["dot"], allowed, n_jobs=4)


@every_metric
def test_rows_are_ranked_by_more_digits_than_float32_has(metric):
    rows, queries = normal(2000, 8), normal(30, 8)
    if metric.is_inner_product:
        expected, rows = -queries @ rows.T, rows + 1e7
    elif metric.ignores_length:
        rows = np.column_stack([1e-9 * rows, np.ones(2000)])
        queries, expected = np.column_stack([queries, np.ones(30)]), -queries @ rows[:, :8].T
    else:
        queries += 1e7
        expected = np.square(rows).sum(axis=1) - 2 * queries @ rows.T
    found = nearest(rows, queries, 10, metric)[1]
    assert np.mean(found == expected.argsort(axis=1)[:, :10]) > 0.98  # float64 has its last digit too


def test_queries_of_another_width_are_refused():
    with pytest.raises(ValueError, match="do not match"):
        nearest(normal(5, 3), normal(1, 4), 1, METRICS["dot"])
