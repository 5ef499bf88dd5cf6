"""The kernels of rank-hash, each beside a plain NumPy twin."""

import numpy as np
import pytest
from learning.loss_twin import batch_with_queries, normal, plain_loss, slope_along, some_batch

from evohash.hashers import rank_hash as tuning
from evohash.hashers.rank_hash_network import FEEDBACK_BITS, Network, Objective, _back_through_bits, add_gradient


@pytest.mark.parametrize("has_query_bits", [False, True])
@pytest.mark.parametrize("has_queries", [False, True])
def test_the_networks_gradient_matches_finite_differences(has_query_bits, has_queries):
    batch, is_neighbor = batch_with_queries(25, 40) if has_queries else some_batch(40)
    z, query_z, shapes = normal(40, 6), normal(25, 6) if has_queries else None, Network.shapes(6, 9, 5, has_query_bits)
    flat = normal(sum(rows * columns for rows, columns in shapes)) / 2
    for network in (Network.over(flat, shapes), Network.over(flat, shapes).for_queries):
        network.feedback[:] = 0  # with feedback the gradient is an estimate, by design

    def features_and_codes(network, z):
        linear = np.column_stack([np.ones(len(z)), z])
        features = np.hstack([linear, np.maximum(linear @ network.hidden, 0)])
        values = features @ network.output
        values += np.sign(values) @ np.triu(network.feedback[:, :5], 1)
        return features, np.tanh(1.5 * values / np.sqrt(np.square(values).mean(axis=0)))

    def loss(flat):
        network = Network.over(flat, shapes)
        codes = features_and_codes(network, z)[1]
        features, query_codes = features_and_codes(network.for_queries, query_z if has_queries else z)
        total = plain_loss(0.5 * query_codes @ codes.T, is_neighbor)
        if has_query_bits and not has_queries:
            total += 0.3 * plain_loss(0.5 * codes @ codes.T, is_neighbor)
        return total + plain_loss(0.25 * features @ network.votes @ codes.T, is_neighbor)

    gradient = np.zeros_like(flat)
    objective = Objective(np.float32(0.5), np.float32(0.25), 1.5, own_share=0.3)
    add_gradient(Network.over(flat, shapes), z, batch, objective, Network.over(gradient, shapes), query_z)
    for part in ["hidden", "output", "feedback", "votes"] + ["query_output", "query_feedback"] * has_query_bits:
        direction = np.zeros(len(flat))
        weights = getattr(Network.over(direction, shapes), part)
        weights[:] = normal(*weights.shape, seed=4)
        assert gradient @ direction == pytest.approx(slope_along(loss, flat, direction), rel=5e-3, abs=1e-3), part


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
        tuning.adam(state, gradients, 0.1, step)
        means, squares = 0.9 * means + 0.1 * gradients.sum(0), 0.99 * squares + 0.01 * gradients.sum(0) ** 2
        weights -= 0.1 * means / (1 - 0.9**step) / np.sqrt(squares / (1 - 0.99**step))
    np.testing.assert_allclose(state[0], weights, atol=1e-3)
