import numpy as np

from evohash.gp.expressions import Forest
from evohash.hashers.evolved import EvolvedHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.hashers.rank_ece_boosting import DISTINCT_BATCHES, PAIRS_PER_BATCH, RankBooster
from evohash.learning.neighborhoods import WIDE_SHARE
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam

PRINCIPAL_LEAVES = 32


class RankECE(EvolvedHasher):
    """ECE's evolved trees, boosted on the ranking loss in place of cluster labels.

    Parameters
    ----------
    leaves : "projections" on ITQ's and the principal directions, which rank better, or "features", which give
        short formulas over named features.
    start : "itq" starts each bit as one of ITQ's, and "empty" builds the code from nothing. Only projections can
        hold ITQ's bits, so feature leaves always start empty.
    separate_queries : evolve a second tree for each bit, for queries. Store `transform`, and search with
        `transform_queries`.
    n_passes : how often each bit is evolved, with the others fixed and its own tree in the first generation.
    n_pairs : pairs that each evolution is scored on.

    The other parameters are those of `ECE`.
    """

    leaves: str = choice("projections", ("projections", "features"))
    start: str = choice("itq", ("itq", "empty"))
    separate_queries: bool = choice(False)
    n_passes: int = whole(2, 1)
    n_pairs: int = whole(120_000, 1, DISTINCT_BATCHES // 2 * PAIRS_PER_BATCH)
    n_generations: int = whole(20, 0)
    crossover_rate: float = number(0.3, 0, 1)
    tuning_rate: float = number(0.5, 0, 1)
    max_start_depth: int = whole(4, 2, 20)

    def _sample_size(self) -> int:
        return min(100_000, 40_000_000 // self.n_bits)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        task = RankingTask(train, self._scaling, self.n_bits, WIDE_SHARE, self.n_jobs)
        if self.leaves == "projections":
            principal = task.axes[:, :PRINCIPAL_LEAVES] / np.float32(np.sqrt(task.variances[:PRINCIPAL_LEAVES].mean()))
            self.leaf_axes_ = np.hstack([task.axes @ task.itq_directions(rng), principal])
        leaves = self._leaves(train.rows)
        if task.queries is not None:
            leaves = np.vstack([leaves, self._leaves(task.queries)])
        booster = RankBooster(leaves, len(train.rows), task.sources, self.n_bits, self.n_pairs, train.seed)

        trees, done, kept = [], 0, train.checkpoint.state
        if kept:
            trees, done = Forest(kept["opcodes"], kept["operands"]).trees(), int(kept["visits"])
        elif self.leaves == "projections" and self.start == "itq":
            trees = Forest.of_features(range(self.n_bits)).trees()
        for place, tree in enumerate(trees):
            booster.put(place, tree)

        visits = self._visits()
        with ThreadTeam(self.n_jobs) as team, progress("Evolving bits", len(visits)) as advance:
            advance(done)
            for visit, place in list(enumerate(visits))[done:]:
                if place >= self.n_bits and place not in booster.trees:
                    booster.put(place, booster.trees[place - self.n_bits])
                booster.improve(place, visit, self._settings(), team)
                state = vars(Forest.join(list(booster.trees.values())))
                train.checkpoint.keep(state | {"visits": np.array(visit + 1)})
                advance(1)
        trees = list(booster.trees.values())
        self.opcodes_, self.operands_ = vars(Forest.join(trees[: self.n_bits])).values()
        if self.separate_queries:
            self.query_opcodes_, self.query_operands_ = vars(Forest.join(trees[self.n_bits :])).values()

    def _visits(self) -> list[int]:
        """The trees to evolve, in order, as `RankBooster` numbers them."""
        shared = list(range(self.n_bits))
        if not self.separate_queries:
            return shared * self.n_passes
        both = [place for bit in shared for place in (bit + self.n_bits, bit)]
        return shared + both * (self.n_passes - 1) + both[::2]

    def _leaf_axes(self) -> np.ndarray | None:
        return getattr(self, "leaf_axes_", None)
