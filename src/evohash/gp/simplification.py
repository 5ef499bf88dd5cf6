"""Trees without the branches that no row can take, and without idle arithmetic.

A simplified tree has the very same float32 values, NaN too, but for the sign of a zero. So nothing is reordered, and
x - x stays where x may overflow. What is known of a subtree is the range of its values. Rounding keeps the order of
numbers, so bounds that are computed in float32 are exact.
"""

import operator
from bisect import bisect_left
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, SUBTRACT, Forest

MOST_STEPS = 50_000  # of reasoning back from one tree's conditions; each IF within a condition doubles them

_ZERO, _ONE, _INFINITY = np.float32(0), np.float32(1), np.float32(np.inf)
_OPERATORS = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    QUOTIENT: lambda a, b: a / np.sqrt(_ONE + b * b),
}


class Range(NamedTuple):
    """The float32 numbers from `low` to `high`, which may be none, and perhaps NaN."""

    low: Any
    high: Any
    has_nan: bool = False

    def __and__(self, other: "Range") -> "Range":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Range(*((low, high) if low <= high else _NOTHING[:2]), self.has_nan and other.has_nan)

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high), self.has_nan or other.has_nan)

    def __bool__(self) -> bool:
        return bool(self.low <= self.high or self.has_nan)

    @property
    def corners(self) -> list[Any]:
        """Every operator is monotonic between these."""
        numbers = [self.low, self.high] if self.low <= self.high else []
        return numbers + [_ZERO] * bool(self.low < 0 < self.high) + [np.float32(np.nan)] * self.has_nan


_NOTHING, _ANYTHING = Range(_INFINITY, -_INFINITY), Range(-_INFINITY, _INFINITY, True)
_SIDES = Range(-_INFINITY, np.nextafter(_ZERO, -_ONE)), Range(_ZERO, _INFINITY, True)  # of IF's condition

Facts = dict[int, Range]  # by node
Path = tuple[tuple[int, Range], ...]  # the conditions above a node, each with the side that leads to it


def _result(opcode: int, first: Range, second: Range, are_one: bool) -> Range:
    """The range of an operator. `are_one` says that both operands are the same value."""
    is_paired = are_one and opcode != QUOTIENT
    pairs = zip(first.corners, first.corners, strict=True) if is_paired else product(first.corners, second.corners)
    values = [(_OPERATORS[opcode](a, b), a == a and b == b) for a, b in pairs]
    # Next to 0 * infinity and its like lies 0.
    numbers = [value if value == value else _ZERO for value, is_of_numbers in values if is_of_numbers]
    has_nan = any(value != value for value, _ in values)
    return Range(min(numbers, default=_INFINITY), max(numbers, default=-_INFINITY), has_nan)


def _place(number: Any) -> int:
    """Its place among all float32 numbers, in order."""
    return int(abs(number).view(np.int32)) * (-1 if number < 0 else 1)


def _number(place: int) -> Any:
    return np.int32(abs(place)).view(np.float32) * (-_ONE if place < 0 else _ONE)


def _operand(opcode: int, operands: list[Range], which: int, are_one: bool, result: Range) -> Range:
    """One operand's range, less the ends that cannot give a value in `result`."""

    def fits(low: Any, high: Any) -> bool:
        first, second = (Range(low, high) if are_one or place == which else operands[place] for place in (0, 1))
        return bool(_result(opcode, first, second, are_one) & result)

    low, high, has_nan = operands[which]
    if low > high or not fits(low, high):
        return Range(_INFINITY, -_INFINITY, has_nan and result.has_nan)
    places = range(_place(low), _place(high) + 1)
    below = 0 if fits(low, low) else bisect_left(places, True, key=lambda place: fits(low, _number(place)))
    above = 0 if fits(high, high) else bisect_left(places[::-1], True, key=lambda place: fits(_number(place), high))
    return Range(_number(places[below]), _number(places[-1 - above]), has_nan and result.has_nan)


class _Simplifier:
    """A node is a number, and equal subtrees have the same one. It stands for an opcode, an operand and children.

    Each method takes one frame for a level of the tree, so the deepest tree stays within Python's limit.
    """

    def __init__(self, leaves: Range) -> None:
        self.leaves, self.steps_left = leaves, MOST_STEPS
        self.nodes: list[tuple[int, float, list[int]]] = []
        self.numbers: dict[tuple, int] = {}

    def node(self, opcode: int, operand: Any, children: list[int]) -> int:
        key = opcode, float(operand), *(sorted(children) if opcode in (ADD, MULTIPLY) else children)
        if key not in self.numbers:
            self.numbers[key] = len(self.nodes)
            self.nodes.append((opcode, float(operand), children))
        return self.numbers[key]

    def constant(self, node: int) -> float | None:
        return self.nodes[node][1] if self.nodes[node][0] == CONSTANT else None

    def tree(self, root: int) -> Forest:
        order, pending = [], [root]
        while pending:
            order.append(self.nodes[pending.pop()])
            pending += order[-1][2]
        opcodes, operands, _ = zip(*order[::-1], strict=True)
        return Forest(np.array(opcodes, np.uint8), np.array(operands, np.float32))

    def measure(self, node: int, facts: Facts, anew: bool = True) -> Range:
        """The node's range, which joins the facts. Unless `anew`, those of its operands are taken as they stand."""
        opcode, operand, children = self.nodes[node]
        for child in children[: 1 if opcode == IF else 2]:
            if anew or child not in facts:
                self.measure(child, facts)
        if opcode == IF:
            found = _NOTHING
            for side, branch in zip(_SIDES, children[1:], strict=True):
                if self.narrow(children[0], side, inside := dict(facts)):
                    found |= self.measure(branch, inside)
        elif children:
            a, b = children
            found = _result(opcode, facts[a], facts[b], a == b)
            if opcode == SUBTRACT and (opposite := facts.get(self.numbers.get((SUBTRACT, 0.0, b, a), -1))):
                found &= Range(-opposite.high, -opposite.low, opposite.has_nan)
        else:
            found = self.leaves if opcode == FEATURE else Range(np.float32(operand), np.float32(operand))
        facts[node] = found & facts.get(node, _ANYTHING)
        return facts[node]

    def narrow(self, node: int, allowed: Range, facts: Facts) -> bool:
        """Add to the facts what follows if a measured node lies in `allowed`. False if it cannot."""
        allowed = facts[node] = facts[node] & allowed
        self.steps_left -= 1
        opcode, _, children = self.nodes[node]
        if not allowed or not children or self.steps_left < 0:
            return bool(allowed)
        if opcode == IF:
            ways = []
            for side, branch in zip(_SIDES, children[1:], strict=True):
                inside = dict(facts)
                is_open = self.narrow(children[0], side, inside) and self.measure(branch, inside)
                if is_open and self.narrow(branch, allowed, inside):
                    ways.append(inside)
            for known in facts if ways else ():
                facts[known] = reduce(operator.or_, (way[known] for way in ways))
            return bool(ways)
        for which, child in enumerate(children):
            left = _operand(opcode, [facts[each] for each in children], which, children[0] == children[1], allowed)
            if left != facts[child] and not self.narrow(child, left, facts):
                return False
        return True

    def follow(self, path: Path, facts: Facts) -> Facts | None:
        """The facts past the path's last condition, or None if no row gets there. It may settle earlier ones too."""
        facts = dict(facts)
        for condition, side in (path[-1], *path):
            if not (self.measure(condition, facts) and self.narrow(condition, side, facts)):
                return None
        return facts

    def simplify(self, node: int, facts: Facts, path: Path = ()) -> int:
        opcode, _, children = self.nodes[node]
        if opcode == IF:
            condition, branches = self.simplify(children[0], facts, path), []
            for side, branch in zip(_SIDES, children[1:], strict=True):
                if (inside := self.follow(longer := (*path, (condition, side)), facts)) is not None:
                    branches.append(self.simplify(branch, inside, longer))
            if len(set(branches)) == 2 and children[1] != children[2]:
                node = self.node(IF, 0, [condition, *branches])
            elif len(set(branches)) == 2:
                return self.simplify(children[1], facts, path)
            else:
                node = branches[0] if branches else condition  # without a branch, no row gets here
        elif children:
            node = self.reduced(
                opcode, self.simplify(children[0], facts, path), self.simplify(children[1], facts, path)
            )
        low, high, has_nan = self.measure(node, facts, anew=False)
        if low == high and not has_nan and abs(low) < _INFINITY:
            return self.node(CONSTANT, low + _ZERO, [])
        return node

    def reduced(self, opcode: int, a: int, b: int) -> int:
        """Without a neutral operand, and with a + -2 * x written as a - 2 * x."""
        neutral = int(opcode == MULTIPLY)
        if self.constant(b) == neutral:
            return a
        if self.constant(a) == neutral and opcode in (ADD, MULTIPLY):
            return b
        factor, *others = self.nodes[b][2] if self.nodes[b][0] == MULTIPLY else [b]
        if opcode in (ADD, SUBTRACT) and (value := self.constant(factor) or 0) < 0:
            opcode, b = ADD + SUBTRACT - opcode, self.node(CONSTANT, -value, [])
            b = self.reduced(MULTIPLY, b, others[0]) if others else b
        return self.node(opcode, 0, [a, b])


@np.errstate(all="ignore")
def simplified(forest: Forest, largest: float = np.inf) -> Forest:
    """For features of at most the size `largest`. If that is infinite, they may be NaN too."""
    limit, trees = np.float32(largest), []
    for tree in forest.trees():
        simplifier = _Simplifier(Range(-limit, limit, bool(limit == np.inf)))
        trees.append(simplifier.tree(simplifier.simplify(tree.fold(simplifier.node)[0], {})))
    return Forest.join(trees)
