"""Plain NumPy versions of the evaluator and the fitness."""

import numpy as np

from evohash.gp.evolution import ramped_half_and_half
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, SUBTRACT
from evohash.gp.nodes import NodeTable

OPERATORS = {
    ADD: np.add,
    SUBTRACT: np.subtract,
    MULTIPLY: np.multiply,
    QUOTIENT: lambda a, b: a / np.sqrt(1 + b * b),
    IF: lambda a, b, c: np.where(a < 0, b, c),
}


@np.errstate(all="ignore")
def plain_values(forest, rows):
    def combine(opcode, operand, children):
        if opcode == FEATURE:
            return rows[:, int(operand)]
        return np.full(len(rows), operand) if opcode == CONSTANT else OPERATORS[opcode](*children)

    return np.column_stack(forest.fold(combine))


def plain_errors(bits, first, second, weights):
    is_wrong = (bits[first] == bits[second]) != (weights > 0)[:, None]
    return np.abs(weights) @ is_wrong / np.abs(weights).sum()


def random_forest(count, n_features, seed=0, max_depth=6, max_nodes=64):
    table, rng = NodeTable(count * max_nodes), np.random.default_rng(seed)
    return table.forest(ramped_half_and_half(table.nodes, table.lookup, count, max_depth, max_nodes, n_features, rng))
