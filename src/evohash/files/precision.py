"""Text is stored as float32, unless that would lose what tells its rows apart."""

from collections.abc import Callable
from typing import Any

import numpy as np

FLOAT32_MAX = float(np.finfo(np.float32).max)
_SMALLEST = 1e-30
_NARROWEST_RANGE = 1e-4  # of a column's values, as a share of their size: about a thousand steps of a float32


class Narrowing:
    """Rounds float64 blocks to float32, and watches what that costs."""

    def __init__(self) -> None:
        self.low: Any = np.inf
        self.high: Any = -np.inf
        self.rounded: Any = False
        self.merged = False

    def narrowed(self, block: np.ndarray) -> np.ndarray:
        narrow = block.astype(np.float32)
        self.low, self.high = np.minimum(self.low, block.min(axis=0)), np.maximum(self.high, block.max(axis=0))
        self.rounded |= (narrow != block).any(axis=0)
        if self.rounded.any() and (distinct := _count_distinct(narrow)) < len(block):
            self.merged |= distinct < _count_distinct(block)
        return narrow

    def loses(self) -> bool:
        """Whether rows became equal, or a column lost whole units, all its size or most of its variation."""
        size, spread = np.maximum(np.abs(self.low), np.abs(self.high)), self.high - self.low
        at_risk = (size > 2**24) | (size < _SMALLEST) | ((spread > 0) & (spread < size * _NARROWEST_RANGE))
        return self.merged or bool(np.any(at_risk & self.rounded))


def _count_distinct(block: np.ndarray) -> int:
    return len(set(map(bytes, np.ascontiguousarray(block))))


def check_exact(block: np.ndarray, columns: list[Any], called: Callable[[int], str]) -> None:
    """Refuse whole numbers that differ in the file, but not as float64."""
    for place in np.flatnonzero(np.abs(block).max(axis=0) >= 2**53).tolist() if block.dtype == np.float64 else ():
        if len(set(block[:, place])) < len(set(columns[place])):
            raise ValueError(
                f"{called(place)} holds numbers that differ only past their 16th digit, which no float keeps. "
                "Subtract their smallest, or leave the column out with --key, or pass it as --id-column."
            )
