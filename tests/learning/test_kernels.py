"""The kernels of learning, each beside a plain NumPy twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evohash.hashers import rank_hash_tuning as tuning
from evohash.hashers.rank_ece_boosting import _sample_pairs
from evohash.hashers.rank_hash_network import FEEDBACK_BITS, Network, Objective, _back_through_bits, add_gradient
from evohash.learning.neighborhoods import _nearest_in_batch
from evohash.learning.projection import project
from evohash.learning.ranking_loss import LISTED_STRANGER_WEIGHT, PRESSURE, Batch, loss_gradient
from evohash.learning.scaling import fit_scaling, scale_rows


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@given(st.integers(0, 210), st.integers(0, 40), st.integers(0, 40))
def test_project_is_a_matrix_product(n_rows, n_inputs, n_outputs):
    rows, weights, bias = normal(n_rows, n_inputs), normal(n_inputs, n_outputs), normal(n_outputs)
    np.testing.assert_allclose(project(rows, weights, bias), rows @ weights + bias, atol=1e-4)


@pytest.mark.parametrize("dtype, offset", [("u1", 100), ("f4", -1e4), ("f8", 1e12), ("i8", 10**12)])
def test_scaling_centres_and_divides_by_one_deviation(dtype, offset):
    rows = (np.float64(normal(500, 9)) * np.arange(1, 10) + offset).astype(dtype)
    centred = np.float64(rows) - offset - (np.float64(rows) - offset).mean(axis=0)
    scaled, in_range = scale_rows(rows, *fit_scaling(rows, False), False)
    assert in_range
    np.testing.assert_allclose(scaled, centred / centred.std(), atol=1e-4)


def test_nearest_in_batch():
    points = normal(70, 5)
    distances = np.square(points[:, None] - points).sum(axis=2)
    np.testing.assert_array_equal(_nearest_in_batch(points @ points.T, 6), distances.argsort(axis=1)[:, 1:7])


def plain_loss(scores, is_neighbor, emphasis=1):
    e = np.exp(scores) * emphasis
    counts = np.maximum(is_neighbor.sum(axis=1, keepdims=True), 1)
    wrong = (e * (~is_neighbor & ~np.eye(len(e), dtype=bool))).sum(axis=1, keepdims=True)
    return (np.log1p(PRESSURE / counts * wrong / e) * is_neighbor / counts).sum()


def slope_along(loss, point, direction):
    return (loss(point + 1e-6 * direction) - loss(point - 1e-6 * direction)) / 2e-6


def some_batch(n):
    is_neighbor = normal(n, n, seed=1) > 1
    is_neighbor[3] = False  # a row with no neighbour adds nothing
    return Batch.of_mask(np.arange(n), is_neighbor), is_neighbor


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_loss_gradient_matches_finite_differences(symmetric):
    batch, is_neighbor = some_batch(29)
    scores, direction, listed = normal(29, 29), np.float64(normal(29, 29, seed=2)), normal(29, 29, seed=3) > 2
    listed = (listed | listed.T) & ~is_neighbor & ~is_neighbor.T
    if symmetric:
        scores, direction = scores + scores.T, direction + direction.T
    batch = Batch(batch.rows, batch.starts, batch.neighbors, np.nonzero(listed))
    gradient = loss_gradient(scores.copy(), batch, symmetric)
    emphasis = np.where(listed, LISTED_STRANGER_WEIGHT, 1)
    expected = slope_along(lambda s: plain_loss(s, is_neighbor, emphasis), scores, direction)
    assert (gradient * direction).sum() / (1 + symmetric) == pytest.approx(expected, rel=1e-3)


def test_the_networks_gradient_matches_finite_differences():
    (batch, is_neighbor), z, shapes = some_batch(40), normal(40, 6), Network.shapes(6, 9, 5)
    flat = normal(sum(rows * columns for rows, columns in shapes)) / 2
    Network.over(flat, shapes).feedback[:] = 0  # with feedback the gradient is an estimate, by design

    def loss(flat):
        network, linear = Network.over(flat, shapes), np.column_stack([np.ones(40), z])
        features = np.hstack([linear, np.maximum(linear @ network.hidden, 0)])
        values = features @ network.output
        values += np.sign(values) @ np.triu(network.feedback[:, :5], 1)
        codes = np.tanh(1.5 * values / np.sqrt(np.square(values).mean(axis=0)))
        asymmetric = 0.25 * features @ network.votes @ codes.T
        return plain_loss(0.5 * codes @ codes.T, is_neighbor) + plain_loss(asymmetric, is_neighbor)

    gradient = np.zeros_like(flat)
    objective = Objective(np.float32(0.5), np.float32(0.25), 1.5)
    add_gradient(Network.over(flat, shapes), z, batch, objective, Network.over(gradient, shapes))
    for part in ("hidden", "output", "feedback", "votes"):
        direction = np.zeros(len(flat))
        weights = getattr(Network.over(direction, shapes), part)
        weights[:] = normal(*weights.shape, seed=4)
        assert gradient @ direction == pytest.approx(slope_along(loss, flat, direction), rel=5e-3), part


def test_feedback_runs_forwards_and_backwards_within_each_stretch():
    n_bits, z = FEEDBACK_BITS + 6, normal(30, 4)
    network = Network(*(normal(*shape) / 4 for shape in Network.shapes(4, 0, n_bits)))
    matrix = np.zeros((n_bits, n_bits), np.float32)
    matrix[:-6, :-6], matrix[-6:, -6:] = np.triu(network.feedback[:-6], 1), np.triu(network.feedback[-6:, :6], 1)
    values = z @ network.output[1:] + network.output[0]
    for bit in range(n_bits):
        values += np.outer(np.where(values[:, bit] > 0, 1, -1), matrix[bit])
    np.testing.assert_allclose(network.values_of(z), values, atol=1e-4)

    values, spreads, gradient = values.T.copy() / 3, np.full(n_bits, 3, np.float32), normal(n_bits, 30, seed=5)
    expected = np.zeros_like(gradient)
    for bit in reversed(range(n_bits)):
        own = (gradient[bit] + matrix[bit] @ expected) * 2 * (1 - np.tanh(2 * values[bit]) ** 2)
        expected[bit] = (own - values[bit] * (own * values[bit]).mean()) / 3
    _back_through_bits(gradient, values, np.tanh(2 * values), spreads, network.feedback, np.float32(2))
    np.testing.assert_allclose(gradient, expected, atol=1e-3)


def test_adam():
    state, weights, means, squares = np.zeros((3, 20), np.float32), 0, 0, 0
    for step in range(1, 5):
        gradients = normal(2, 20, seed=step)
        tuning._adam(state, gradients, 0.1, step)
        means, squares = 0.9 * means + 0.1 * gradients.sum(0), 0.99 * squares + 0.01 * gradients.sum(0) ** 2
        weights -= 0.1 * means / (1 - 0.9**step) / np.sqrt(squares / (1 - 0.99**step))
    np.testing.assert_allclose(state[0], weights, atol=1e-3)


def test_pairs_are_sampled_in_proportion_to_the_gradient():
    gradient = normal(12, 12) ** 3
    pairs, counts = _sample_pairs(gradient, 500, 0.3), np.zeros((12, 12))
    counts[pairs[:, 0], pairs[:, 1]] = pairs[:, 2]
    lower = np.tril(gradient, -1)
    assert np.abs(counts + 500 * lower / np.abs(lower).sum()).max() < 1
