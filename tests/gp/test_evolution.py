from dataclasses import replace
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from gp.twins import plain_errors, plain_values, random_forest

from evohash.gp import evolution
from evohash.gp.evaluator import to_blocks
from evohash.gp.evolution import Settings, breed, evolve, tournament
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, Forest
from evohash.gp.fitness import ListedPairs
from evohash.gp.nodes import NodeTable
from evohash.runtime.threads import ThreadTeam

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((600, 6), np.float32)
FIRST, SECOND = RNG.integers(600, size=(2, 4000))
SMALL = Settings(population_size=60, n_generations=12, max_nodes=25)


def weights_for(bit):
    return np.where(bit[FIRST] == bit[SECOND], 1.0, -1.0)


HARD = weights_for(ROWS[:, 0] * ROWS[:, 1] + np.sin(3 * ROWS[:, 2]) + ROWS[:, 3] > 0)


def run(weights=HARD, threads=1, random_state=1, **changes):
    with ThreadTeam(threads) as team:
        fitness, rng = ListedPairs(FIRST, SECOND, weights), np.random.default_rng(random_state)
        tree, error = evolve(to_blocks(ROWS), fitness, replace(SMALL, **changes), rng, team)
    return SimpleNamespace(tree=tree, error=error)


def depths(forest):
    return np.array(forest.fold(lambda opcode, operand, children: 1 + max(children, default=0)))


def test_the_first_generation_is_ramped_half_and_half():
    forest = random_forest(200, 5, max_depth=4, max_nodes=64)
    np.testing.assert_array_equal(depths(forest)[::2], np.resize([2, 3, 4], 100))
    shallowest = np.array(forest.fold(lambda opcode, operand, children: 1 + min(children, default=0)))
    np.testing.assert_array_equal(shallowest[::2], depths(forest)[::2])
    assert (depths(forest)[1::2] <= depths(forest)[::2]).all() and (shallowest[1::2] < depths(forest)[1::2]).any()
    assert set(forest.opcodes) == set(range(IF + 1))
    constants = forest.operands[forest.opcodes == CONSTANT]
    assert constants.min() >= 0 and constants.max() <= 1


def test_a_tournament_is_won_by_the_best_of_its_draws():
    rng, twin = np.random.default_rng(3), np.random.default_rng(3)
    winners = numba.njit(lambda ranked, rng: [tournament(ranked, 7, rng) for _ in range(50)])(np.arange(100, 150), rng)
    np.testing.assert_array_equal(winners, 100 + (twin.random((50, 7)) * 50).astype(int).min(axis=1))


@pytest.mark.parametrize("rates", [(1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (0.0, 0.0, 0.0)])
def test_children_are_whole_trees_within_the_size_limit(rates):
    parents, table = random_forest(30, 50, max_nodes=21), NodeTable(10_000)
    roots = table.add(parents)
    children = breed(table.nodes, table.lookup, roots, 200, rates, 2, 21, 50, np.random.default_rng(0))
    forest = table.forest(children)
    forest.check(200, 50)
    assert max(len(tree.opcodes) for tree in forest.trees()) <= 21
    assert np.isin(children, roots).mean() < 0.5 if any(rates) else np.isin(children, roots).all()
    new_constants = set(forest.operands[forest.opcodes == CONSTANT]) - set(parents.operands)
    assert bool(new_constants) == bool(rates[1] or rates[2])  # crossover only moves what is there


@pytest.mark.parametrize("changes", [{}, {"survival": "distinct", "tuning_rate": 0.05}, {"survival": "keepbest"}])
def test_the_best_error_is_true_and_never_rises(changes):
    outcomes = [run(n_generations=count, **changes) for count in (0, 3, 6, 12)]
    errors = [outcome.error for outcome in outcomes]
    assert errors == sorted(errors, reverse=True)
    first, last = ([run(random_state=n, n_generations=count, **changes).error for n in range(10)] for count in (0, 12))
    assert np.mean(last) < np.mean(first)  # a single run may be stuck from the start
    bits = plain_values(outcomes[-1].tree, ROWS) > 0
    assert errors[-1] == pytest.approx(plain_errors(bits, FIRST, SECOND, HARD)[0], abs=1e-6)


def test_evolution_stops_early_and_equal_errors_go_to_the_smaller_tree(monkeypatch):
    padded = Forest(np.array([FEATURE, FEATURE, ADD], np.uint8), np.array([2, 2, 0], np.float32))
    monkeypatch.delattr(evolution, "breed")
    seeds, rng = Forest.join([padded, Forest.of_features([2])]), np.random.default_rng(0)
    table, roots, _ = evolution.evolve_population(lambda _, roots: np.zeros(len(roots)), 4, SMALL, rng, seeds)
    assert table.forest(roots[:1]).operands.tolist() == [2]


def test_threads_and_a_full_node_table_change_nothing(monkeypatch):
    expected = vars(run(n_generations=40).tree)
    np.testing.assert_equal(vars(run(n_generations=40, threads=3).tree), expected)
    monkeypatch.setattr(evolution, "TABLE_GENERATIONS", 2)
    np.testing.assert_equal(vars(run(n_generations=40).tree), expected)
