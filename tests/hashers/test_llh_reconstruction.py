import numpy as np
import pytest
from scipy.optimize import minimize

from evohash.hashers.llh import anchor_weights, sparse_weights

ROWS = np.random.default_rng(0).normal(size=(12, 10)).astype(np.float32)


@pytest.mark.parametrize(("sparsity", "ridge"), [(1, 0.03), (5, 0), (0, 0.001)])
def test_sparse_weights_reach_the_minimum_that_a_general_solver_finds(sparsity, ridge):
    offsets = (ROWS[1:9] - ROWS[0]).astype(np.float64)
    lengths = np.linalg.norm(offsets, axis=1)
    prices = sparsity * np.mean(lengths**2) * lengths / lengths.sum()

    def loss(weights, sizes):
        return (np.sum((weights @ offsets) ** 2) + ridge * np.sum(lengths**2) * weights @ weights) / 2 + prices @ sizes

    best = minimize(
        lambda parts: loss(parts[:8] - parts[8:], parts[:8] + parts[8:]),
        np.full(16, 0.1),
        bounds=[(0, None)] * 16,
        constraints={"type": "eq", "fun": lambda parts: parts[:8].sum() - parts[8:].sum() - 1},
    )
    weights = sparse_weights(ROWS[:1], ROWS, np.arange(1, 9)[None], sparsity, ridge, 1)[0]
    assert weights.sum() == pytest.approx(1)
    assert loss(weights, np.abs(weights)) == pytest.approx(best.fun, rel=4e-3)  # both solvers stop a little short


def test_anchor_weights_are_barycentric_coordinates():
    anchors = np.array([[9, 9], [0, 0], [1, 0], [0, 1]], np.float32)
    weights = anchor_weights(np.array([[0.2, 0.3]], np.float32), anchors, 3, 1e-4)
    np.testing.assert_allclose(weights.toarray(), [[0, 0.5, 0.2, 0.3]], atol=1e-3)
