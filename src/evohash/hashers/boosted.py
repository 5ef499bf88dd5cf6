"""What `ece` and `rbpl-ece` share: a tree for each bit, evolved on pairs whose weights boosting shifts to mistakes."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Protocol

import numpy as np
from sklearn.base import clone

from evohash.gp.evaluator import Program, packed
from evohash.gp.evolution import Settings, evolve
from evohash.gp.expressions import Forest
from evohash.gp.fitness import Fitness, ListedPairs
from evohash.hashers.evolved import EvolvedHasher
from evohash.hashers.parameters import choice, unchecked, whole
from evohash.learning.anchors import k_means
from evohash.learning.supervision import Pairs
from evohash.learning.training import TrainingSet
from evohash.runtime.parameters import check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import ThreadTeam, thread_count, thread_map

SetState = dict[str, np.ndarray]
MIN_ROWS_PER_CLUSTER = 4
DEFAULT_CLUSTER_GRID = (25, 50, 100, 200, 400, 800, 1500)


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
        tree, error = evolve(self.pairs.blocks, self.pairs.fitness(), self.settings, rng, team)
        if useless := error >= 0.5 - 1e-6:  # the paper stops here, but the caller needs all its bits
            self._redraw()
            tree, error = evolve(self.pairs.blocks, self.pairs.fitness(), self.settings, rng, team)
        self._accept(tree, error, useless)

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


class BoostedHasher(EvolvedHasher):
    """After fitting, `coefficients_` holds each bit's 1 - 2E and `n_clusters_` the cluster count used.

    `ensemble_losses_` is the paper's equation 3 after each bit: the share of the training pairs that the weighted
    vote of the bits so far gets wrong. Each set of pairs votes with its own bits.
    """

    _has_own_weights = True
    _published: ClassVar = {
        "population_size": 300,
        "n_generations": 50,
        "crossover_rate": 0.75,
        "mutation_rate": 0.2,
        "elitism_rate": 0.05,
        "tuning_rate": 0.0,
        "selection": "lexictour",
        "survival": "totalelitism",
        "stop_error": 0.001,
        "learning_rate": 1.0,
        "balanced": False,
        "n_clusters": 1000,
        "cluster_grid": tuple(range(600, 1501, 100)),
        "n_folds": 10,
    }

    n_clusters: int | str
    learning_rate: float
    cluster_grid: Sequence[int] | None = unchecked(None)
    n_folds: int = whole(3, 2)
    balanced: bool = choice(True)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_clusters != "cv":
            check_integer('n_clusters, unless it is "cv",', self.n_clusters, 1)
        if self.cluster_grid is not None:
            if np.ndim(self.cluster_grid) != 1 or not len(self.cluster_grid):
                raise ValueError(f"cluster_grid must be a list of cluster counts, not {self.cluster_grid!r}.")
            for count in self.cluster_grid:
                check_integer("Each of cluster_grid", count, 2)

    def _bits_per_set(self) -> list[int]:
        return [self.n_bits]

    def _pair_source(self, train: TrainingSet, labels: np.ndarray | None) -> Callable[..., WeightedPairs]:
        """A function that draws a set of pairs with a generator. `labels` is None where pairs were given."""
        raise NotImplementedError

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_cluster_count(train)
        self._assemble(self._learn_sets(train, rng, range(len(self._bits_per_set()))))

    def _choose_cluster_count(self, train: TrainingSet) -> None:
        most = max(2, len(train.rows) // MIN_ROWS_PER_CLUSTER)
        if train.is_supervised:
            self.n_clusters_ = None
        elif self.n_clusters != "cv":
            self.n_clusters_ = int(np.clip(self.n_clusters, 2, most))
        else:
            self.n_clusters_ = self._cross_validate(train, most)

    def _cross_validate(self, train: TrainingSet, most: int) -> int:
        from sklearn.model_selection import GridSearchCV

        if len(train.rows) < 3 * self.n_folds:
            raise ValueError(f"{len(train.rows)} rows are too few for {self.n_folds} folds. Give n_clusters a number.")
        grid = np.array(DEFAULT_CLUSTER_GRID if self.cluster_grid is None else self.cluster_grid)
        counts = np.unique(np.maximum(2, grid * min(1, most / grid.max())).astype(int)).tolist()
        # The rows are scaled already, in a way that lets Euclidean distance stand for the metric.
        candidate = clone(self).set_params(metric="euclidean", random_state=train.seed)
        with task("Choosing the cluster count", len(counts) * self.n_folds) as advance:

            def score(fitted: BoostedHasher, rows: np.ndarray) -> float:
                advance(1)
                return fitted.score(rows)

            search = GridSearchCV(
                candidate, {"n_clusters": counts}, scoring=score, cv=self.n_folds, refit=False, error_score="raise"
            ).fit(train.rows)
        self.cluster_scores_ = np.column_stack([counts, search.cv_results_["mean_test_score"]])
        return search.best_params_["n_clusters"]

    def _learn_sets(self, train: TrainingSet, rng: np.random.Generator, numbers: Sequence[int]) -> list[SetState]:
        """Learn these sets side by side, a bit of each at a time, so that an interruption loses little."""
        labels = train.labels
        if self.n_clusters_:
            labels = k_means(train.rows, self.n_clusters_, rng, n_jobs=self.n_jobs)[1]
        draw, wanted = self._pair_source(train, labels), self._bits_per_set()
        boosters = {n: Booster(draw, self._settings(), self.learning_rate, [train.seed, n + 1]) for n in numbers}
        for number, booster in boosters.items():
            kept = train.checkpoint.state.items()
            if state := {name.split("/")[1]: array for name, array in kept if name.startswith(f"{number}/")}:
                booster.replay(state)

        def add_bit(booster: Booster) -> None:
            with ThreadTeam(max(1, thread_count(self.n_jobs) // len(unfinished))) as team:
                booster.add_bit(team)

        with task("Evolving bits", sum(wanted[number] for number in numbers)) as advance:
            advance(sum(len(booster.trees) for booster in boosters.values()))
            while unfinished := [booster for n, booster in boosters.items() if len(booster.trees) < wanted[n]]:
                thread_map(add_bit, unfinished, self.n_jobs)
                states = {number: booster.state() for number, booster in boosters.items()}
                train.checkpoint.keep({f"{n}/{name}": state[name] for n, state in states.items() for name in state})
                advance(len(unfinished))
        return [booster.state() | {"losses": booster.ensemble_losses()} for booster in boosters.values()]

    def _assemble(self, states: list[SetState]) -> None:
        forest = Forest.join([Forest(state["opcodes"], state["operands"]) for state in states])
        self.opcodes_, self.operands_ = forest.opcodes, forest.operands
        self.coefficients_ = 1 - 2 * np.concatenate([state["errors"] for state in states])
        self.ensemble_losses_ = np.concatenate([state["losses"] for state in states])
        self.bit_weights_ = np.maximum(self.coefficients_, 1e-6).astype(np.float32)
        if redrawn := sum(int(state["redrawn"].sum()) for state in states):
            warnings.warn(
                f"For {redrawn} of {self.n_bits} bits, evolution did no better than chance, so new pairs were drawn "
                "and their weights reset. More rows, fewer bits or a lower learning_rate may help.",
                stacklevel=5,
            )
