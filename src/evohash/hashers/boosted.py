"""What `ece` and `rbpl-ece` share: labels from k-means, and boosting on one or several sets of pairs."""

import warnings
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from sklearn.base import clone

from evohash.gp.expressions import Forest
from evohash.hashers.bit_ranking import BitRanking
from evohash.hashers.evolved import EvolvedHasher
from evohash.hashers.parameters import choice, unchecked, whole
from evohash.learning.boosting import Booster, WeightedPairs
from evohash.learning.clustering import k_means
from evohash.learning.training import TrainingSet
from evohash.runtime.parameters import check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import ThreadTeam, thread_count, thread_map

SetState = dict[str, np.ndarray]
MIN_ROWS_PER_CLUSTER = 4
DEFAULT_CLUSTER_GRID = (25, 50, 100, 200, 400, 800, 1500)


class BoostedHasher(EvolvedHasher):
    """After fitting, `coefficients_` holds each bit's 1 - 2E and `n_clusters_` the cluster count used.

    `ensemble_losses_` is the paper's equation 3 after each bit: the share of the training pairs that the weighted
    vote of the bits so far gets wrong. Each set of pairs votes with its own bits.
    """

    _ranking = BitRanking(has_own_weights=True)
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
