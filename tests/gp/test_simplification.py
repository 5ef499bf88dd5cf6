import ast

import numpy as np
import pytest
from gp.twins import plain_values, random_forest

from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MAX_NODES, MULTIPLY, QUOTIENT, SUBTRACT, Forest
from evohash.gp.rendering import formulas
from evohash.gp.simplification import simplified

OPCODES = {ast.Add: ADD, ast.Sub: SUBTRACT, ast.Mult: MULTIPLY, "AQ": QUOTIENT, "IF": IF}
NAMES = "xyzabc"
CONSTANTS = np.float32([0, 0, 1, 1, -1, 0.3, -0.3, 0.7, 2, 1e-30, -1e-45, 1e25, -3e38])


def parsed(text):
    def nodes(node):
        if isinstance(node, ast.Name):
            return [(FEATURE, NAMES.index(node.id))]
        if isinstance(node, ast.BinOp):
            return [*nodes(node.left), *nodes(node.right), (OPCODES[type(node.op)], 0)]
        if isinstance(node, ast.Call):
            return [each for child in node.args for each in nodes(child)] + [(OPCODES[node.func.id], 0)]
        return [(CONSTANT, ast.literal_eval(node))]

    opcodes, operands = zip(*nodes(ast.parse(text, mode="eval").body), strict=True)
    return Forest(np.array(opcodes, np.uint8), np.array(operands, np.float32))


def simple_text(text, largest):
    return formulas(simplified(parsed(text), largest), NAMES.__getitem__, "{:g}".format)[0]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("IF(0.3, a, b)", "b"),
        ("IF(0.3 - 0.7, a, b)", "a"),
        ("IF(x - x, a, b)", "b"),
        ("IF(x * x + 0.2, a, b)", "b"),
        ("IF(AQ(0.5, x), a, b)", "b"),
        ("IF(x, a + y, y + a)", "a + y"),
        ("IF(x, IF(x, a, b), IF(x, y, c))", "IF(x, a, c)"),
        ("IF(x * y, IF(y * x, a, b), c)", "IF(x * y, a, c)"),
        ("IF(x - y, IF(y - x, a, b), c)", "IF(x - y, b, c)"),
        ("IF(x - 0.3, IF(x - 0.5, a, b), c)", "IF(x - 0.3, a, c)"),
        ("IF(x, IF(y, IF(x + y, a, b), c), c)", "IF(x, IF(y, a, c), c)"),
        ("IF(x * y, IF(x, IF(y, a, b), c), c)", "IF(x * y, IF(x, b, c), c)"),
        ("IF(AQ(x, y), IF(x, a, b), c)", "IF(AQ(x, y), a, c)"),
        ("IF(IF(x, 0.3, x), a, b)", "b"),
        ("IF(IF(x, y, 0.3), IF(y, a, b), c)", "IF(IF(x, y, 0.3), a, c)"),
        ("(x - x) * y + AQ(z, 0) * 1 + 0.5 * 0.5", "z + 0.25"),
        ("x + -2 * y + -1 * z + -0.5", "x - 2 * y - z - 0.5"),
    ],
)
def test_what_cannot_matter_goes(text, expected):
    assert simple_text(text, 1e15) == expected


@pytest.mark.parametrize(
    "text, largest",
    [
        ("x - x", np.inf),
        ("0 * (x * y * z)", 1e15),  # NaN, where the product overflows
        ("x + y - y", 1e15),  # rounds
        ("IF(x, IF(0.3 * x, a, b), c)", 1e15),  # the product may round to 0
        ("IF(x, a, IF(0 - x * x - 1, b, c))", np.inf),  # NaN is not below 0
    ],
)
def test_what_rounding_or_overflow_can_reach_stays(text, largest):
    assert simple_text(text, largest) == text


@pytest.mark.parametrize("largest", [np.inf, 1e15, 2])
def test_random_trees_keep_their_values_on_any_rows(largest):
    rng, forest = np.random.default_rng(0), random_forest(150, 2, max_depth=5, max_nodes=40)
    is_constant = (forest.opcodes == CONSTANT) | ((forest.opcodes == FEATURE) & (rng.random(len(forest.opcodes)) < 0.2))
    operands = np.where(is_constant, rng.choice(CONSTANTS, len(is_constant)), forest.operands)
    forest = Forest(np.where(is_constant, np.uint8(CONSTANT), forest.opcodes), operands)
    edges = np.concatenate([CONSTANTS, np.nextafter(CONSTANTS, np.inf), np.nextafter(CONSTANTS, -np.inf)])
    sizes = np.concatenate([edges, np.float32([np.inf, 1e-20, 1e15, *rng.random(8)])])
    numbers = np.unique(np.concatenate([sizes, -sizes]).clip(-largest, largest))
    numbers = np.append(numbers, np.float32([np.nan] * (largest == np.inf)))
    rows = np.stack(np.meshgrid(numbers, numbers), axis=-1).reshape(-1, 2)

    simple = simplified(forest, largest)
    simple.check(150, 2)
    np.testing.assert_array_equal(plain_values(simple, rows), plain_values(forest, rows))
    assert len(simple.opcodes) < 0.8 * len(forest.opcodes)


@pytest.mark.slow
@pytest.mark.parametrize("opcode, place", [(ADD, 0), (QUOTIENT, 1), (IF, 0), (IF, 1)])
def test_the_deepest_trees_are_simplified_too(opcode, place):
    tree, n_others = Forest.of_features([0]), 1 + (opcode == IF)
    while len(tree.opcodes) + n_others < MAX_NODES:
        parts = Forest.of_features(len(tree.opcodes) + np.arange(n_others)).trees()
        parts.insert(place, tree)
        tree = Forest.join([*parts, Forest(np.uint8([opcode]), np.float32([0]))])
    rows = np.random.default_rng(0).standard_normal((50, MAX_NODES), np.float32)
    np.testing.assert_array_equal(plain_values(simplified(tree, 1e15), rows), plain_values(tree, rows))
