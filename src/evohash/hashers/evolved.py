"""What the hashers with evolved trees share: the settings of evolution, and encoding by the trees."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from evohash.gp.evaluator import Program
from evohash.gp.evolution import Settings
from evohash.gp.expressions import MAX_NODES, Forest
from evohash.gp.simplification import simplified
from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, number, unchecked, whole
from evohash.learning.projection import project
from evohash.learning.scaling import LARGEST_SCALED
from evohash.runtime.parameters import check_integer

RATES = ("crossover_rate", "mutation_rate", "tuning_rate", "elitism_rate")
MAX_POPULATION_NODES = 2_000_000


@lru_cache(maxsize=8)
def _program(opcodes: bytes, operands: bytes) -> Program:
    return Program.of(Forest(np.frombuffer(opcodes, np.uint8), np.frombuffer(operands, np.float32)))


@lru_cache(maxsize=2)
def _simplified(opcodes: bytes, operands: bytes, largest: float) -> Forest:
    return simplified(Forest(np.frombuffer(opcodes, np.uint8), np.frombuffer(operands, np.float32)), largest)


class EvolvedHasher(Hasher):
    """Bit m is 1 where tree m is above 0."""

    _uses_labels = True

    population_size: int = unchecked(300)
    n_generations: int = whole(50, 0)
    crossover_rate: float = number(0.5, 0, 1)
    mutation_rate: float = number(0.2, 0, 1)
    tuning_rate: float = number(0.3, 0, 1)
    elitism_rate: float = number(0.0, 0, 1)
    selection: str = choice("lexictour", ("lexictour", "tournament"))
    survival: str = choice("distinct", ("totalelitism", "distinct", "keepbest"))
    stop_error: float = number(0.001, 0, 0.5)
    tournament_size: int = whole(7, 1, 10_000)
    max_start_depth: int = whole(6, 2, 20)
    max_nodes: int = whole(64, 3, MAX_NODES)

    opcodes_: np.ndarray
    operands_: np.ndarray
    query_opcodes_: np.ndarray  # only where queries have trees of their own
    query_operands_: np.ndarray

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("population_size", self.population_size, 2, MAX_POPULATION_NODES // self._evolved_nodes)
        if not any(getattr(self, name) for name in RATES):
            raise ValueError(f"One of {', '.join(RATES)} must be above 0.")

    @property
    def _evolved_nodes(self) -> int:
        """The most nodes of one member of a population."""
        return self.max_nodes

    def _settings(self) -> Settings:
        given = {name: type(usual)(getattr(self, name)) for name, usual in vars(Settings()).items()}
        return replace(Settings(**given), max_nodes=int(self._evolved_nodes))

    @property
    def _forest(self) -> Forest:
        return Forest(self.opcodes_, self.operands_)

    @property
    def _has_query_bits(self) -> bool:
        return hasattr(self, "query_opcodes_")

    @property
    def _query_forest(self) -> Forest:
        return Forest(self.query_opcodes_, self.query_operands_) if self._has_query_bits else self._forest

    def _leaf_axes(self) -> np.ndarray | None:
        """The directions whose projections are the leaves, or None if the leaves are the features."""
        return None

    def _leaves(self, rows: np.ndarray) -> np.ndarray:
        axes = self._leaf_axes()
        return rows if axes is None else project(rows, axes)

    def _check_state(self) -> None:
        super()._check_state()
        axes = self._leaf_axes()
        for forest in (self._forest, self._query_forest):
            forest.check(self.n_bits, len(self.mean_) if axes is None else axes.shape[-1])

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return _program(self.opcodes_.tobytes(), self.operands_.tobytes()).values(self._leaves(rows))

    def _query_values(self, queries: np.ndarray) -> np.ndarray:
        forest = self._query_forest
        return _program(forest.opcodes.tobytes(), forest.operands.tobytes()).values(self._leaves(queries))

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return _program(self.opcodes_.tobytes(), self.operands_.tobytes()).codes(self._leaves(rows))


def trees_and_axes(hasher: EvolvedHasher, *, are_queries: bool = False) -> tuple[Forest, np.ndarray | None]:
    """A fitted hasher's trees as they are shown and exported, and the directions of the leaves, if it has such."""
    hasher._check_fitted()
    forest, axes = hasher._query_forest if are_queries else hasher._forest, hasher._leaf_axes()
    reach = 1 if axes is None else 2 * float(np.abs(axes).sum(axis=0).max())  # twice, for rounding
    return _simplified(forest.opcodes.tobytes(), forest.operands.tobytes(), reach * LARGEST_SCALED), axes
