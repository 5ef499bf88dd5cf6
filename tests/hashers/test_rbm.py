from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from evohash import LSH, RBM
from evohash.hashers.rbm import contrastive_step, new_machine

PATTERNS = np.float32([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])


def log_likelihood(machine, visible, gaussian):
    """Exact, by summing over every hidden state."""
    weights, visible_bias, hidden_bias = machine[0, :-1, :-1], machine[0, :-1, -1], machine[0, -1, :-1]
    hidden = np.array(list(product([0, 1], repeat=weights.shape[1])))
    drives = hidden @ weights.T + visible_bias
    partition = logsumexp(hidden @ hidden_bias + (drives**2 / 2 if gaussian else np.logaddexp(0, drives)).sum(axis=1))
    own = (visible**2).sum(axis=1) / 2 if gaussian else 0
    return np.mean(logsumexp(visible @ drives.T + hidden @ hidden_bias, axis=1) - own - partition)


@pytest.mark.parametrize(("gaussian", "rate"), [(False, 0.1), (True, 0.01)])
def test_training_raises_the_exact_likelihood(gaussian, rate):
    rng = np.random.default_rng(0)
    visible = np.tile(PATTERNS, (200, 1))
    if gaussian:
        visible = 2 * visible - 1 + rng.standard_normal(visible.shape, np.float32)
    machine = new_machine(6, 4, rng)
    before = log_likelihood(machine, visible, gaussian)
    for _ in range(300):
        contrastive_step(machine, visible, gaussian, rate, 0.9, rng)
    assert log_likelihood(machine, visible, gaussian) > before + 1.5


def test_a_trained_stack_has_balanced_bits_and_beats_random_hyperplanes(digits):
    rows = digits[0][:1000]
    hasher = RBM(16, n_hidden_units=40, n_steps=600, random_state=0).fit(rows)
    assert ((hasher.decision_function(rows) > 0).sum(axis=0) == 500).all()
    assert hasher.score(rows) > 1.1 * LSH(16, random_state=0).fit(rows).score(rows)


def test_divergence_is_reported(digits):
    with pytest.raises(ValueError, match="Lower learning_rate"):
        RBM(8, n_hidden_units=1000, n_steps=30, learning_rate=10, random_state=0).fit(digits[0][:100])
