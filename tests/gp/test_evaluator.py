import platform

import numba
import numpy as np
import pytest
from gp.twins import OPERATORS, QUOTIENT, plain_errors, plain_values, random_forest
from hypothesis import given
from hypothesis import strategies as st

from evohash.gp import evaluator
from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, SUBTRACT, Forest
from evohash.gp.fitness import AllPairs, ListedPairs
from evohash.gp.nodes import NodeTable
from evohash.gp.rendering import formulas
from evohash.runtime.threads import ThreadTeam


def forest_of(*nodes):
    opcodes, operands = zip(*(node if isinstance(node, tuple) else (node, 0) for node in nodes), strict=True)
    return Forest(np.array(opcodes, np.uint8), np.array(operands, np.float32))


def test_the_papers_example():
    tree = forest_of((FEATURE, 6), (FEATURE, 40), SUBTRACT, (FEATURE, 31), (FEATURE, 21), MULTIPLY, ADD)
    row = np.zeros((1, 128), np.float32)
    row[0, [6, 40, 31, 21]] = 0.231, 0.642, 0.937, 0.156
    assert Program.of(tree).values(row)[0, 0] == pytest.approx(-0.265, abs=5e-4)
    assert Program.of(tree).codes(row)[0, 0] == 0
    assert formulas(tree, "x{}".format) == ["x6 - x40 + x31 * x21"]


@given(st.integers(1, 70), st.integers(1, 600), st.integers(1, 20), st.sampled_from([0, 1, 1e15]), st.integers(0, 99))
def test_values_and_codes_equal_numpys_to_the_bit(n_trees, n_rows, n_features, scale, seed):
    forest = random_forest(n_trees, n_features, seed)
    rows = np.random.default_rng(seed).standard_normal((n_rows, n_features), np.float32) * np.float32(scale)
    expected = plain_values(forest, rows)
    np.testing.assert_array_equal(Program.of(forest).values(rows), np.nan_to_num(expected))
    np.testing.assert_array_equal(Program.of(forest).codes(rows), np.packbits(expected > 0, axis=1))


def test_products_with_a_constant_are_fused_without_a_change_of_value():
    term = [(CONSTANT, -0.3), (FEATURE, 1), MULTIPLY]
    forest = forest_of(*term, (FEATURE, 0), *term, ADD, (FEATURE, 1), *term, ADD, *term, ADD)
    rows, program = np.random.default_rng(0).standard_normal((300, 2), np.float32), Program.of(forest)
    assert set(program.instructions[:, 0]) == {FEATURE, evaluator.OUTPUT, evaluator.SCALE, evaluator.ADD_SCALED}
    np.testing.assert_array_equal(program.values(rows), plain_values(forest, rows))


def test_a_shared_subtree_is_computed_once_and_repeated_trees_all_get_their_bit():
    tree = random_forest(9, 5).trees()[-1]
    once, thrice = Program.of(tree), Program.of(Forest.join([tree] * 3))
    assert len(thrice.instructions) == len(once.instructions) + 2
    rows = np.random.default_rng(0).standard_normal((50, 5), np.float32)
    np.testing.assert_array_equal(thrice.values(rows), np.tile(once.values(rows), 3))


def test_the_deepest_tree_allowed():
    chain = forest_of(*[(CONSTANT, 1)] * 512, *[ADD] * 511)
    chain.check(1, 1)
    assert Program.of(chain).values(np.zeros((1, 1), np.float32))[0, 0] == 512


def test_the_table_gives_back_the_forest():
    forest = random_forest(40, 7)
    table = NodeTable(len(forest.opcodes))
    np.testing.assert_equal(vars(table.forest(table.add(forest))), vars(forest))
    assert len(forest.trees()) == 40


def test_formulas_compute_the_trees_values():
    forest, rows = random_forest(60, 6), np.random.default_rng(0).standard_normal((40, 6), np.float32)
    names = {"x": rows.T, "AQ": OPERATORS[QUOTIENT], "IF": OPERATORS[IF], "f": lambda c: np.full(40, c, np.float32)}
    values = [eval(text, names) for text in formulas(forest, "x[{}]".format, "f({})".format)]
    np.testing.assert_array_equal(np.column_stack(values), plain_values(forest, rows))


@pytest.mark.parametrize(
    "nodes",
    [
        [(FEATURE, 3)],
        [(FEATURE, -1)],
        [(FEATURE, 0.5)],
        [(CONSTANT, np.nan)],
        [(FEATURE, 0), ADD],
        [ADD, (FEATURE, 0), (FEATURE, 0)],
        [(FEATURE, 0), (FEATURE, 0)],
        [(FEATURE, 0), (FEATURE, 0), 7],
        [(CONSTANT, 1)] * 513 + [ADD] * 512,
    ],
)
def test_a_malformed_tree_is_refused(nodes):
    with pytest.raises(ValueError, match="expression"):
        forest_of(*nodes).check(1, 3)


@pytest.mark.parametrize("threads", [1, 3])
def test_both_fitnesses_equal_a_count_over_the_pairs(threads):
    rng = np.random.default_rng(0)
    forest, rows = random_forest(45, 8), rng.standard_normal((300, 8), np.float32)
    first, second = np.tril_indices(300, -1)
    weights = rng.standard_normal(len(first))
    matrix = np.zeros((300, 300), np.float32)
    matrix[first, second] = weights / np.abs(weights).sum()
    expected = plain_errors(plain_values(forest, rows) > 0, first, second, weights)
    with ThreadTeam(threads) as team:
        words = Program.of(forest).signs(to_blocks(rows), team)
        for fitness in (ListedPairs(first, second, weights), AllPairs(matrix)):
            np.testing.assert_allclose(fitness(words, 45, team), expected, atol=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_the_evaluator_is_vectorised():
    fresh = numba.njit(evaluator._run.py_func, error_model="numpy")  # a cached kernel hides its assembly
    Program.of(random_forest(1, 1)).codes(np.zeros((1, 1), np.float32))
    fresh.compile(signature := evaluator._run.signatures[0])
    assembly = fresh.inspect_asm(signature)
    assert all(name in assembly for name in ("addps", "subps", "mulps", "divps", "sqrtps"))
    assert not any(name in assembly for name in ("divss", "sqrtss", "fmadd"))
