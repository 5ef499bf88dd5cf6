import ast
from pathlib import Path

import numpy as np
import pytest
from learning.loss_twin import batch_with_queries, normal, plain_loss, slope_along, some_batch

import evohash
from evohash.gp.expressions import Forest
from evohash.gp.sums import Sum, constant
from evohash.hashers.description import Description
from evohash.hashers.rank_ece_tuning import Tuner

SMALL = {"population_size": 60, "n_generations": 3, "n_pairs": 20_000, "n_passes": 3, "n_steps": 100, "n_jobs": 1}


def mean_score(hasher, n_seeds, train, test):
    return np.mean([hasher.set_params(random_state=seed).fit(train).score(test) for seed in range(n_seeds)])


def n_terms(formula):
    return 1 + sum(isinstance(node, ast.Add | ast.Sub) for node in ast.walk(ast.parse(formula)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*hardly tell")
@pytest.mark.parametrize("leaves", ["projections", "features"])
def test_it_beats_itq_on_rows_that_it_has_not_seen(leaves, digits):
    # On the plain digits the gain is little more than a seed's luck. Rows of many lengths leave more to gain.
    train, test = np.split(digits[0] * np.resize([0.5, 1, 2], (len(digits[0]), 1)), [1200])
    ours = mean_score(evohash.RankECE(8, leaves=leaves, **SMALL), 3, train, test)
    assert ours > 1.08 * mean_score(evohash.ITQ(8), 10, train, test)


@pytest.mark.parametrize("start", ["itq", "empty"])
def test_a_bit_keeps_within_n_terms_and_max_nodes(start, digits):
    hasher = evohash.RankECE(4, leaves="features", start=start, random_state=0, **SMALL | {"n_steps": 20})
    shown = Description(hasher.set_params(n_terms=5).fit(digits[0][:200]), False).formulas
    assert [n_terms(formula) for formula in shown] == [5 + 1] * 4  # and the constant
    trees = hasher.set_params(n_terms=32, max_nodes=30).fit(digits[0][:200])._forest.trees()
    assert all(23 < len(tree.opcodes) <= 30 for tree in trees)


@pytest.mark.parametrize("n_sides", [1, 2])
@pytest.mark.parametrize("has_queries", [False, True])
def test_the_weights_gradient_matches_finite_differences(n_sides, has_queries):
    batch, is_neighbor = batch_with_queries(25, 40) if has_queries else some_batch(40)
    leaves, terms = normal(65, 4), [constant(1), *Forest.of_features(range(4)).trees()]
    weights, tuner = normal(n_sides, 3, 5, seed=2), Tuner(leaves, 40, lambda _: batch, 3, n_sides, seed=0)

    def codes(weights, rows):
        values = rows @ weights[:, 1:].T + weights[:, 0]
        return np.tanh(1.5 * values / np.sqrt(np.square(values).mean(axis=0)))

    def loss(weights):
        asking = codes(weights[-1], leaves[40:] if has_queries else leaves[:40])
        return plain_loss(tuner.sharp * asking @ codes(weights[0], leaves[:40]).T, is_neighbor)

    gradient, direction = np.zeros_like(weights), np.float64(normal(*weights.shape, seed=4))
    for side, bits in tuner.soft_bits(tuner.stacks([Sum(terms, row) for row in weights.reshape(-1, 5)]), 1.5, 0):
        gradient[side] += bits.weight_gradient()
    assert (gradient * direction).sum() == pytest.approx(slope_along(loss, weights, direction), rel=5e-3, abs=1e-3)


def test_stored_models_keep_their_fingerprints_though_defaults_have_changed():
    folder = Path(__file__).parent / "fixtures"
    names = "v1/rank-ece.safetensors", "v2/separate-rank-ece.safetensors"
    assert [evohash.load_hasher(folder / name).fingerprint_ for name in names] == [
        "622d9ffb8e2d52d3",
        "c7e015b8b3685ac7",
    ]
