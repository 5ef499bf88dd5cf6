from dataclasses import replace

import numpy as np
import pytest
from gp.twins import plain_values

from evohash.gp.evaluator import to_blocks
from evohash.gp.evolution import Settings
from evohash.gp.expressions import Forest
from evohash.gp.nodes import NodeTable
from evohash.gp.sums import TERM_NODES, Remainder, Sum, constant

ROWS = np.random.default_rng(0).standard_normal((1024, 30), np.float32)
ROWS[:, 1] += ROWS[:, 0]
BLOCKS = to_blocks(ROWS)


def sum_of(features, weights):
    return Sum([constant(1), *Forest.of_features(features).trees()], np.float32(weights))


def unexplained(columns, wanted):
    return np.linalg.lstsq(np.column_stack([np.ones(len(ROWS)), ROWS[:, columns]]), wanted)[:2]


def test_a_fit_finds_the_leaves_of_a_sparse_sum_and_its_tree_computes_it():
    wanted = 2 * ROWS[:, 3] - 0.5 * ROWS[:, 17] + 1
    total = Sum.fitting(wanted, BLOCKS, 10)
    assert [term.operands[0] for term in total.terms[1:]] == [3, 17]
    np.testing.assert_allclose(plain_values(total.tree(), ROWS)[:, 0], wanted / 2, atol=1e-5)


def test_pruning_is_least_squares():
    total = sum_of([0, 1, 2], [0.2, 0.4, 1, 0.35])  # 0 has the larger weight, but 1 holds half of it
    values = total.term_values(BLOCKS)
    pruned = total.pruned(values, 2)
    assert [term.operands[0] for term in pruned.terms[1:]] == [1, 2]
    np.testing.assert_allclose(pruned.weights, unexplained([1, 2], total.weights @ values)[0], atol=1e-3)
    assert [len(total.pruned(values, 3, most).tree().opcodes) for most in (13, 12, 3)] == [13, 9, 5]


def test_a_terms_error_is_what_least_squares_would_gain_by_it():
    wanted, table = ROWS[:, 1] + ROWS[:, 5] / 2, NodeTable(10)
    errors = Remainder(sum_of([0], [0, 1]), wanted, BLOCKS).errors(table, table.add(Forest.of_features([0, 1, 5, 9])))
    gains = [unexplained([0], wanted)[1][0] - unexplained([0, more], wanted)[1][0] for more in (1, 5, 9)]
    np.testing.assert_allclose(1 - errors, np.array([0, *gains]) / (wanted @ wanted), atol=1e-3)


@pytest.mark.parametrize("n_generations, least, most", [(30, 7, 10), (0, 0, 3)])
def test_evolution_finds_a_term_that_chance_does_not(n_generations, least, most):
    wanted = np.where(ROWS[:, 4] < 0, ROWS[:, 9], ROWS[:, 20])
    rest, settings = Remainder(sum_of([9], [0, 1]), wanted, BLOCKS), Settings(100, max_nodes=TERM_NODES)
    settings = replace(
        settings, n_generations=n_generations, crossover_rate=0.3, mutation_rate=0.7, survival="distinct"
    )
    found = [rest.best_among(rest.evolved_terms(settings, np.random.default_rng(seed)), 1)[0] for seed in range(10)]
    assert least <= sum(term.operands.tolist() == [4, 9, 20, 0] for term in found) <= most
