import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evohash.metrics.neighbors import exact_neighbors
from evohash.vectors.rows import LazyRows


def assert_exact(base, queries, k, metric="euclidean"):
    distances, ids = exact_neighbors(base, queries, k, metric=metric)
    every = cdist(queries, base, metric)
    tolerance = {"rtol": 1e-6, "atol": 1e-15 if metric == "cosine" else 0}
    np.testing.assert_allclose(distances, np.sort(every)[:, :k], **tolerance)
    np.testing.assert_allclose(distances, np.take_along_axis(every, ids, axis=1), **tolerance)
    assert all(len(set(row)) == len(row) for row in ids)


@pytest.mark.parametrize("k", [1, 10, 300, 5000, 6000])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_agrees_with_all_distances(k, metric):
    rows = np.random.default_rng(0).normal(size=(5020, 19)).astype(np.float32)
    assert_exact(rows[20:], rows[:20], k, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1e10), (np.int64, 2**40)])
def test_clusters_far_from_the_origin_and_from_each_other(dtype, offset, metric):
    rng = np.random.default_rng(0)
    rows = (10 * rng.normal(size=(3020, 16)) + offset * rng.choice([-1, 1, 3], size=(3020, 1))).astype(dtype)
    assert_exact(rows[20:], rows[:20], 100, metric)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_any_scale_and_an_outlier(scale):
    rows = (np.random.default_rng(0).normal(size=(3020, 8)) * scale).astype(np.float32)
    rows[[3, 2500]] = 1e36
    assert_exact(rows[20:], rows[:20], 5)


def test_ties_go_by_row_number_for_any_threads():
    rows = np.random.default_rng(0).integers(0, 2, (4000, 6), dtype=np.uint8)
    expected = np.argsort(cdist(rows[:30], rows), kind="stable")[:, :200]
    for n_jobs in (1, 3):
        np.testing.assert_array_equal(exact_neighbors(rows, rows[:30], 200, n_jobs=n_jobs)[1], expected)


def test_a_sample_that_misleads_costs_only_time():
    base = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32) + 50
    base[::16] -= 50  # the sample
    assert_exact(base, np.array([[0, 0, 0, 0], [50, 50, 50, 50]] * 4, np.float32), 400)


def test_zero_vectors_are_at_cosine_distance_one():
    rows = np.array([[0, 0], [3, 0], [-1, 0]])
    distances, ids = exact_neighbors(rows, rows[:2], 3, metric="cosine")
    assert distances.tolist() == [[1, 1, 1], [0, 1, 2]]
    assert ids.tolist() == [[0, 1, 2], [1, 0, 2]]


def test_a_lazy_base_is_read_in_small_blocks():
    rows, sizes = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32), []

    class Lazy(LazyRows):
        shape, dtype = rows.shape, rows.dtype

        def __getitem__(self, wanted):
            sizes.append(len(rows[wanted]))
            return rows[wanted]

    np.testing.assert_array_equal(exact_neighbors(Lazy(), rows[:5], 400)[1], exact_neighbors(rows, rows[:5], 400)[1])
    assert max(sizes) <= len(rows) // 10


def test_siftsmall_ground_truth(real_data):
    def read(name, dtype, width):
        return np.fromfile(real_data / "siftsmall" / f"siftsmall_{name}", dtype).reshape(-1, width + 1)[:, 1:]

    base, queries = read("base.fvecs", np.float32, 128), read("query.fvecs", np.float32, 128)
    shipped = np.linalg.norm(base[read("groundtruth.ivecs", np.int32, 100)] - queries[:, None], axis=2)
    np.testing.assert_allclose(exact_neighbors(base, queries, 100)[0], shipped, rtol=1e-6)


def test_bad_input_is_named():
    rows = np.ones((3000, 4), np.float32)
    with pytest.raises(ValueError, match="3 dimensions, but the base has 4"):
        exact_neighbors(rows, rows[:2, :3], 1)
    with pytest.raises(ValueError, match="k must be at least 1"):
        exact_neighbors(rows, rows[:2], 0)
    rows[2077, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in row 2077"):
        exact_neighbors(rows, rows[:2], 1)
