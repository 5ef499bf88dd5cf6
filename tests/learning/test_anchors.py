import numpy as np
from scipy.spatial.distance import cdist

from evohash.learning import anchors
from evohash.learning.projection import medians

ROWS = np.random.default_rng(0).normal(size=(200, 7)).astype(np.float32)


def test_the_kernel_is_gaussian():
    expected = np.exp(-cdist(ROWS, ROWS[:9], "sqeuclidean") / 5)
    np.testing.assert_allclose(anchors.gaussian_kernel(ROWS, ROWS[:9], 5.0), expected, rtol=1e-5)


def test_a_sparse_code_is_the_normalised_kernel_on_the_nearest_anchors():
    squared = cdist(ROWS, ROWS[:20], "sqeuclidean")
    expected = np.exp(-squared / 3) * (squared.argsort().argsort() < 4)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(anchors.sparse_code(ROWS, ROWS[:20], 4, 3.0), expected, rtol=1e-4)


def test_a_row_far_from_all_anchors_still_has_a_sparse_code():
    np.testing.assert_allclose(anchors.sparse_code(ROWS * 1000, ROWS[:20], 4, 0.01).sum(axis=1), 1, rtol=1e-6)


def test_anchors_are_never_copies():
    repeated = np.repeat(ROWS[:30], 10, axis=0)
    np.testing.assert_array_equal(anchors.random_anchors(repeated, 50), ROWS[:30])
    for count in (20, 50):
        centres = anchors.central_anchors(repeated, count, np.random.default_rng(0), 1)
        assert 10 < len(centres) == len(np.unique(centres, axis=0)) <= min(count, 30)


def test_medians_lie_between_values_so_that_ties_cannot_make_a_bit_constant():
    columns = np.array([[4, 1, 3, 2, 6, 5], [7, 7, 7, 7, 7, 1], [0, 0, 0, 0, 2, 9], [3, 3, 3, 3, 3, 3]], np.float32)
    assert medians(lambda block: block, columns.T, 1).tolist() == [3.5, 4, 1, 3]
