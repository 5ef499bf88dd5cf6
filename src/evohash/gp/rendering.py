"""Expressions as text, and as pictures of trees."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, SUBTRACT, Forest
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require

_SUM, _PRODUCT, _ATOM = range(3)
_INFIX = {ADD: (" + ", _SUM), SUBTRACT: (" - ", _SUM), MULTIPLY: (" * ", _PRODUCT)}
_CALLS = {QUOTIENT: "AQ", IF: "IF"}

FORMATS = (".png", ".svg", ".pdf")
MAX_TREES = 64
_NAMES = {ADD: "plus", SUBTRACT: "minus", MULTIPLY: "times", QUOTIENT: "AQ", IF: "IF"}
_COLOURS = {FEATURE: "#d6e8f7", CONSTANT: "#fbeccb"}
_LETTER_INCHES, _LEVEL_INCHES, _LARGEST_PIXELS = 0.075, 0.36, 8000
_LONG_SUM, _LINE_LETTERS = 8, 90


def formulas(
    forest: Forest,
    feature: Callable[[int], str],
    constant: Callable[[np.float32], str] = str,
    shorten: Callable[[str], str] = str,
) -> list[str]:
    """Each tree in Python's syntax, with the parentheses that keep its order of operations.

    `shorten` sees every operator's formula, and may give a name to stand for it.
    """

    def combine(opcode: int, operand: np.float32, children: list[tuple[str, int]]) -> tuple[str, int]:
        if opcode in (FEATURE, CONSTANT):
            return feature(int(operand)) if opcode == FEATURE else constant(operand), _ATOM
        if opcode in _CALLS:
            return shorten(f"{_CALLS[opcode]}({', '.join(text for text, _ in children)})"), _ATOM
        (left, left_binding), (right, right_binding) = children
        symbol, binding = _INFIX[opcode]
        left = f"({left})" if left_binding < binding else left
        right = f"({right})" if right_binding <= binding else right
        return shorten(left + symbol + right), binding

    return [text for text, _ in forest.fold(combine)]


def _addends(tree: Forest) -> list[tuple[str, Forest]]:
    """The terms of a long sum, each with the sign before it. Any other tree stays whole."""
    rest, terms = tree, list[tuple[str, Forest]]()
    while (opcode := rest.opcodes[-1]) in (ADD, SUBTRACT):
        rest, term = Forest(rest.opcodes[:-1], rest.operands[:-1]).trees()
        terms.insert(0, ("+" if opcode == ADD else "\N{MINUS SIGN}", term))
    return [("", rest), *terms] if len(terms) >= _LONG_SUM else [("", tree)]


class _Layout:
    """Leaves stand side by side, and each operator above the middle of its children. Widths are in letters.

    The terms of a long sum are trees of their own, which fill lines as words do.
    """

    def __init__(self, tree: Forest, feature: Callable[[int], str]) -> None:
        self.feature, self.width, self.end = feature, 0.0, 0.0
        self.nodes: list[tuple[str, int, float, list[int]]] = []
        self.depths: list[int] = []
        self.signs: list[tuple[float, int, str]] = []
        top = 0
        for sign, term in _addends(tree):
            if self.end > _LINE_LETTERS:
                self.end, top = 0.0, max(self.depths) + 1
            if sign:
                self.signs.append((self.end + 1, top, sign))
                self.end += 2
            term.fold(self._place)
            first, self.width = len(self.depths), max(self.width, self.end)
            self.depths += [top] * len(term.opcodes)
            for node in reversed(range(first, len(self.nodes))):
                for child in self.nodes[node][3]:
                    self.depths[child] = self.depths[node] + 1

    def _place(self, opcode: int, operand: np.float32, children: list[int]) -> int:
        if children:
            label, x = _NAMES[opcode], (self.nodes[children[0]][2] + self.nodes[children[-1]][2]) / 2
        else:
            label = self.feature(int(operand))[:24] if opcode == FEATURE else f"{operand:.3g}"
            room = max(len(label), 4) + 1.5
            x, self.end = self.end + room / 2, self.end + room
        self.nodes.append((label, opcode, x, children))
        return len(self.nodes) - 1

    def draw(self, axes: Any, width: float) -> None:
        for (label, opcode, x, children), depth in zip(self.nodes, self.depths, strict=True):
            for child in children:
                axes.plot([x, self.nodes[child][2]], [depth, depth + 1], color="#777777", linewidth=0.8)
            box = {"boxstyle": "round,pad=0.2", "facecolor": _COLOURS.get(opcode, "white"), "linewidth": 0.5}
            axes.text(x, depth, label, ha="center", va="center", fontsize=8, bbox=box, parse_math=False)
        for place in self.signs:
            axes.text(*place, ha="center", va="center", fontsize=12)
        axes.set(xlim=((self.width - width) / 2, (self.width + width) / 2), ylim=(max(self.depths) + 0.6, -0.6))
        axes.axis("off")


def draw_trees(
    path: str | os.PathLike[str], trees: Sequence[Forest], titles: Sequence[str], feature: Callable[[int], str]
) -> None:
    """Write the trees, two to a row, in the format of the path's suffix."""
    if Path(path).suffix.lower() not in FORMATS:
        raise ValueError(f"Cannot draw to {path}: its name must end in {', '.join(FORMATS)}.")
    if len(trees) > MAX_TREES:
        raise ValueError(f"One picture holds at most {MAX_TREES} trees, not {len(trees)}.")
    figures = require("matplotlib.figure", "plot", "Drawing trees")
    layouts, n_columns = [_Layout(tree, feature) for tree in trees], min(2, len(trees))
    width = max(30, *(layout.width for layout in layouts))
    levels = [max(max(one.depths) for one in layouts[i : i + 2]) + 2 for i in range(0, len(layouts), 2)]
    size = (n_columns * width * _LETTER_INCHES, sum(levels) * _LEVEL_INCHES)
    figure = figures.Figure(size, layout="constrained")
    grid = figure.add_gridspec(len(levels), n_columns, height_ratios=levels)
    for place, (layout, title) in enumerate(zip(layouts, titles, strict=True)):
        layout.draw(figure.add_subplot(grid[place], title=title), width)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=min(110, _LARGEST_PIXELS / max(size)))
