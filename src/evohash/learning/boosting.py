"""ECE's boosting: one tree per bit, each evolved on pair weights that the earlier ones shifted to their mistakes."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from evohash.gp.evaluator import Program, packed
from evohash.gp.evolution import Settings, evolve
from evohash.gp.expressions import Forest
from evohash.gp.fitness import Fitness, ListedPairs
from evohash.learning.supervision import Pairs
from evohash.runtime.threads import ThreadTeam


class WeightedPairs(Protocol):
    """Pairs of the rows in `blocks`. A weight has the sign of the pair's label y, and the sizes sum to 1."""

    blocks: np.ndarray

    def fitness(self) -> Fitness: ...

    def reweigh(self, bits: np.ndarray, step: float) -> None:
        """w = w exp(-step y F), renormalised, where F is 1 if the pair's bits agree and -1 if not."""

    def ensemble_losses(self, bits: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """After each of `bits`, (bits, rows), the weight of the pairs on which the sum of D F has the wrong sign."""


def vote_losses(agreements: Iterable[np.ndarray], coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`ensemble_losses`, from whether each pair agrees on each bit. A drawn vote says "no neighbours"."""
    votes, losses = np.zeros(weights.shape, np.float32), []
    for agree, coefficient in zip(agreements, coefficients.astype(np.float32), strict=True):
        votes += np.where(agree, coefficient, -coefficient)
        losses.append(np.sum(weights * (votes <= 0), dtype=np.float64))
    # That sum has the missed neighbours, less the strangers that were told apart.
    return np.array(losses) - np.minimum(weights, 0).sum(dtype=np.float64)


class PairList:
    def __init__(self, blocks: np.ndarray, pairs: Pairs, balanced: bool) -> None:
        self.blocks, self.pairs = blocks, pairs
        share = pairs.is_neighbor.mean()
        self.weights = np.where(pairs.is_neighbor, *((1 - share, -share) if balanced else (1.0, -1.0)))
        self.weights /= np.abs(self.weights).sum()

    def fitness(self) -> Fitness:
        return ListedPairs(self.pairs.first, self.pairs.second, self.weights)

    def reweigh(self, bits: np.ndarray, step: float) -> None:
        is_right = (bits[self.pairs.first] == bits[self.pairs.second]) == self.pairs.is_neighbor
        self.weights *= np.where(is_right, np.exp(-step), np.exp(step))
        self.weights /= np.abs(self.weights).sum()

    def ensemble_losses(self, bits: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return vote_losses(
            (bit[self.pairs.first] == bit[self.pairs.second] for bit in bits), coefficients, self.weights
        )


def bits_of(tree: Forest, blocks: np.ndarray) -> np.ndarray:
    """One tree's bit on every row of the blocks, their padding included."""
    words = Program.of(tree).signs(blocks)
    return packed(words, words.shape[1], 1)[:, 0] > 0


class Booster:
    """Learns the bits of one set of pairs in turn. Every random choice is seeded by `seed` and the bit's number."""

    def __init__(
        self, draw: Callable[[np.random.Generator], WeightedPairs], settings: Settings, rate: float, seed: list[int]
    ) -> None:
        self.draw, self.settings, self.rate, self.seed = draw, settings, rate, seed
        self.trees: list[Forest] = []
        self.errors: list[float] = []
        self.redrawn: list[bool] = []
        self.pairs = draw(np.random.default_rng(seed))

    def add_bit(self, team: ThreadTeam) -> None:
        rng = np.random.default_rng([*self.seed, len(self.trees), 1])
        outcome = evolve(self.pairs.blocks, self.pairs.fitness(), self.settings, rng, team)
        if useless := outcome.error >= 0.5 - 1e-6:  # the paper stops here, but the caller needs all its bits
            self._redraw()
            outcome = evolve(self.pairs.blocks, self.pairs.fitness(), self.settings, rng, team)
        self._accept(outcome.tree, outcome.error, useless)

    def _redraw(self) -> None:
        self.pairs = self.draw(np.random.default_rng([*self.seed, len(self.trees), 2]))

    def _accept(self, tree: Forest, error: float, redrawn: bool) -> None:
        self.pairs.reweigh(bits_of(tree, self.pairs.blocks), self.rate * max(1 - 2 * error, 0))
        self.trees.append(tree)
        self.errors.append(error)
        self.redrawn.append(redrawn)

    def state(self) -> dict[str, np.ndarray]:
        return vars(Forest.join(self.trees)) | {
            "errors": np.array(self.errors),
            "redrawn": np.array(self.redrawn, bool),
        }

    def ensemble_losses(self) -> np.ndarray:
        """The paper's equation 3 after each bit: on the first pairs, under the weights that they began with."""
        self.pairs = self.draw(np.random.default_rng(self.seed))
        bits = np.array([bits_of(tree, self.pairs.blocks) for tree in self.trees])
        return self.pairs.ensemble_losses(bits, 1 - 2 * np.array(self.errors))

    def replay(self, state: dict[str, np.ndarray]) -> None:
        """Take over the bits in `state`, and the weights that they led to."""
        trees = Forest(state["opcodes"], state["operands"]).trees()
        for tree, error, redrawn in zip(trees, state["errors"].tolist(), state["redrawn"].tolist(), strict=True):
            if redrawn:
                self._redraw()
            self._accept(tree, error, redrawn)
