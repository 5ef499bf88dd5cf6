"""A fitted hasher's bits in words and formulas."""

import os
from collections.abc import Sequence

import numpy as np

from evohash.gp.rendering import draw_trees, formulas
from evohash.hashers.base import Hasher, LinearHasher
from evohash.hashers.evolved import EvolvedHasher, trees_and_axes
from evohash.hashers.names import is_own_method
from evohash.hashers.rank_hash import RankHash
from evohash.hashers.rank_hash_network import FEEDBACK_BITS, Network
from evohash.hashers.registry import method_of
from evohash.vectors.metric import COSINE, DOT, EUCLIDEAN

SHOWN_TERMS = 4
_PREPARATIONS = {
    EUCLIDEAN: ".",
    COSINE: ", after the row is scaled to length 1.",
    DOT: ", after the row is cut to a length of at most {:.9g} and given an extra feature that brings it to "
    "that length. A query is scaled to the length {:.9g}, and its extra feature is {:.9g}.",
}
_OPERATORS = "AQ(a, b) = a / sqrt(1 + b^2). IF(a, b, c) = b if a < 0, else c."


class Description:
    """`legend` says what the symbols mean, `definitions` gives the helper symbols, and `formulas` one per bit.

    `query_formulas` is empty unless queries have bits of their own.
    Sums are cut to their largest terms, and there are no definitions, unless `full` is set.
    """

    def __init__(self, hasher: Hasher, full: bool) -> None:
        self.hasher, self.full = hasher, full
        columns = getattr(hasher, "feature_names_in_", None)
        self.features = _numbered("x", hasher.n_features_in_) if columns is None else [f"x[{c!r}]" for c in columns]
        self.features += ["x_extra"] * (len(hasher.mean_) - hasher.n_features_in_)
        self.leaves, self.formulas = self.features, [""] * hasher.n_bits
        self.query_formulas: list[str] = []
        self.definitions: dict[str, str] = {}
        self.legend = [
            "A bit is 1 where its formula is above 0. Bits and features count from 0.",
            f"x = (feature - its training mean) / {hasher.scale_:.9g}"
            + _PREPARATIONS[hasher._scaling.metric.opcode].format(*hasher._scaling.dot_lengths),
        ]
        if is_own_method(method_of(hasher)):  # it may have replaced what its base class computes
            self.legend = [f"evohash knows no formulas for the bits of {method_of(hasher)}."]
        elif isinstance(hasher, EvolvedHasher):
            self._describe_trees(hasher)
        elif isinstance(hasher, RankHash):
            self._describe_network(hasher)
        elif isinstance(hasher, LinearHasher):
            self.formulas = self._sums(hasher.directions_, self.features)
        else:
            self.legend = [f"The bits of {method_of(hasher)} have no short formulas. See docs/how-it-works/methods.md."]
        if self.query_formulas:
            self.legend.append("A stored row's bit follows its formula, and a query's bit its query_formula.")

    def _sums(self, weights: np.ndarray, symbols: list[str]) -> list[str]:
        """For each column, the sum of weight * symbol. The symbol "" stands for 1."""
        sums = []
        for column in weights.T:
            order = np.argsort(-np.abs(column), kind="stable")[: np.count_nonzero(column)]
            shown = order if self.full else order[:SHOWN_TERMS]
            numbers = [str(column[i]) if self.full else f"{column[i]:.3g}" for i in shown]
            terms = [f"{number} * {symbols[i]}".removesuffix(" * ") for number, i in zip(numbers, shown, strict=True)]
            rest = [f"({len(order) - len(shown):,} smaller terms)"] * (len(shown) < len(order))
            sums.append(" + ".join(terms + rest).replace("+ -", "- ") or "0")
        return sums

    def _define(self, letter: str, weights: np.ndarray, symbols: list[str]) -> list[str]:
        names = _numbered(letter, weights.shape[1])
        if self.full:
            self.definitions |= dict(zip(names, self._sums(weights, symbols), strict=True))
        return names

    def _describe_trees(self, hasher: EvolvedHasher) -> None:
        trees, axes = trees_and_axes(hasher)
        if axes is not None:
            self.leaves = self._define("p", axes, self.features)
            self.legend.append(
                f"p0 to p{hasher.n_bits - 1} are x projected on learned directions, and the rest on principal axes."
            )
        self.legend.append(_OPERATORS)
        self.formulas = formulas(trees, self.leaves.__getitem__)
        if hasher._has_query_bits:
            self.query_formulas = formulas(trees_and_axes(hasher, are_queries=True)[0], self.leaves.__getitem__)

    def _describe_network(self, hasher: RankHash) -> None:
        linear = ["", *self._define("z", hasher.axes_, self.features)]
        inner = self._define("a", hasher.hidden_, linear)
        symbols = linear + [f"IF({a}, 0, {a})" for a in inner] + _numbered("b", hasher.n_bits)
        self.formulas = self._sums(_weights_of(hasher._network), symbols)
        if hasher._has_query_bits:
            self.query_formulas = self._sums(_weights_of(hasher._network.for_queries), symbols)
        self.legend += [
            "z are projections of x on its principal axes, and each a is a constant plus a weighted sum of z.",
            "b0, b1, ... are the earlier bits, as -1 or 1. IF(a, b, c) = b if a < 0, else c.",
        ]

    def draw(self, path: str | os.PathLike[str], bits: Sequence[int]) -> None:
        if not isinstance(self.hasher, EvolvedHasher):
            raise ValueError(
                f"Only ece, rbpl-ece and rank-ece have trees to draw, and this is {method_of(self.hasher)}."
            )
        trees = trees_and_axes(self.hasher)[0].trees()
        draw_trees(path, [trees[bit] for bit in bits], [f"bit {bit}" for bit in bits], self.leaves.__getitem__)


def _weights_of(network: Network) -> np.ndarray:
    """A column for each bit, over the constant, z, the terms and all the bits."""
    feedback = np.zeros((len(network.feedback),) * 2, np.float32)
    for start in range(0, len(feedback), FEEDBACK_BITS):
        block = feedback[start : start + FEEDBACK_BITS, start : start + FEEDBACK_BITS]
        block[:] = np.triu(network.feedback[start : start + len(block), : len(block)], 1)
    return np.vstack([network.output, feedback])


def _numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{number}" for number in range(count)]
