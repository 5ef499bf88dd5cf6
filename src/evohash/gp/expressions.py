"""Expressions as flat postfix arrays: the form in which they are stored and passed around."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

# These numbers are in model files, and compiled into cached kernels.
FEATURE, CONSTANT, ADD, SUBTRACT, MULTIPLY, QUOTIENT, IF = range(7)
ARITY = np.array([0, 0, 2, 2, 2, 2, 3])
MAX_NODES = 1024

Value = TypeVar("Value")


@dataclass(frozen=True)
class Forest:
    """Trees in postfix order, one after another.

    `opcodes` is uint8. `operands` is float32, and holds a leaf's feature number or constant.
    QUOTIENT is a / sqrt(1 + b * b), and IF is b if a < 0, else c.
    """

    opcodes: np.ndarray
    operands: np.ndarray

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> "Forest":
        opcodes = np.concatenate([np.empty(0, np.uint8), *(forest.opcodes for forest in forests)])
        return cls(opcodes, np.concatenate([np.empty(0, np.float32), *(forest.operands for forest in forests)]))

    @classmethod
    def of_features(cls, features: Sequence[int] | np.ndarray) -> "Forest":
        """A tree of one leaf for each feature."""
        return cls(np.full(len(features), FEATURE, np.uint8), np.array(features, np.float32))

    def _heights(self) -> np.ndarray:
        """The height of the evaluation stack after each node."""
        return np.cumsum(1 - ARITY[self.opcodes])

    def trees(self) -> list["Forest"]:
        # Tree t stays on the stack, so it ends at the last node after which the stack holds t + 1 values.
        heights = self._heights()
        ends = len(heights) - np.unique(heights[::-1], return_index=True)[1][: heights[-1] if len(heights) else 0]
        starts = [0, *ends]
        return [Forest(self.opcodes[a:b], self.operands[a:b]) for a, b in zip(starts, ends, strict=False)]

    def check(self, n_trees: int, n_features: int) -> None:
        """Kernels index without checks, so anything from a file passes through here first."""
        opcodes, operands = self.opcodes, self.operands
        is_flat = opcodes.ndim == 1 and opcodes.shape == operands.shape
        if not is_flat or (opcodes.dtype, operands.dtype) != (np.uint8, np.float32):
            raise ValueError("its expressions are not two flat arrays of one length.")
        if not 0 < len(opcodes) <= n_trees * MAX_NODES or opcodes.max() > IF:
            raise ValueError("its expressions are empty, too long, or hold an unknown operator.")
        heights = self._heights()
        if heights.min() < 1 or heights[-1] != n_trees or max(len(tree.opcodes) for tree in self.trees()) > MAX_NODES:
            raise ValueError(f"its expressions are not {n_trees} whole trees of at most {MAX_NODES} nodes.")
        if not np.isfinite(operands).all() or not np.isin(operands[opcodes == FEATURE], np.arange(n_features)).all():
            raise ValueError("an expression names a feature that does not exist, or a constant that is not finite.")

    def fold(self, combine: Callable[[int, np.float32, list[Value]], Value]) -> list[Value]:
        """For each tree, the result of `combine(opcode, operand, results of the children)` from the leaves up."""
        stack: list[Value] = []
        for opcode, operand in zip(self.opcodes.tolist(), self.operands, strict=True):
            start = len(stack) - ARITY[opcode]
            stack[start:] = [combine(opcode, operand, stack[start:])]
        return stack
