from collections.abc import Sequence

import numpy as np

from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.evolution import Settings, evolve
from evohash.gp.expressions import Forest
from evohash.gp.fitness import Fitness, ListedPairs, WantedSigns
from evohash.hashers.evolved import EvolvedHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.learning.neighborhoods import WIDE_SHARE, Neighborhoods
from evohash.learning.ranking_loss import Batch, agreement_scores, loss_gradient, query_gradient, sharpness
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.jit import kernel
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam

PRINCIPAL_LEAVES = 32

BATCH_ROWS = 512
PAIRS_PER_BATCH = 4096
DISTINCT_BATCHES = 600
SHARPNESS = 2.0
TWO_TREE_SHARPNESS = 1.7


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

    @property
    def _usual_rows(self) -> int:  # type: ignore[override]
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


class RankBooster:
    """Improves one of a code's trees at a time, on the pairs that the ranking loss most wants moved.

    `leaves` are those of `n_rows` rows, and then of the real queries if there are any. Trees are numbered by their
    bits. Those from `n_bits` on, if there are any, are the queries' own.
    """

    def __init__(
        self, leaves: np.ndarray, n_rows: int, sources: Sequence[Neighborhoods], n_bits: int, n_pairs: int, seed: int
    ) -> None:
        self.leaves, self.n_rows, self.sources, self.n_bits, self.seed = leaves, n_rows, sources, n_bits, seed
        self.blocks = to_blocks(leaves)
        self.n_batches = -(-n_pairs // PAIRS_PER_BATCH)
        self.trees: dict[int, Forest] = {}
        self.signs = np.zeros((2, len(leaves), n_bits), np.int8)  # a missing bit is 0, the same for every pair
        self.batches: dict[int, Batch] = {}

    def put(self, number: int, tree: Forest) -> None:
        """A tree for rows serves queries too, until they get their own."""
        words, (side, bit) = Program.of(tree).signs(self.blocks), divmod(number, self.n_bits)
        sides = side if number + self.n_bits in self.trees else slice(side, None)
        self.trees[number], self.signs[sides, :, bit] = tree, np.where(words[0, : len(self.leaves)], 1, -1)

    def improve(self, number: int, visit: int, settings: Settings, team: ThreadTeam) -> None:
        """Evolve the tree, starting from the old one if there is one."""
        rng = np.random.default_rng([self.seed, visit + 1])
        batches, old = rng.permutation(DISTINCT_BATCHES)[: 2 * self.n_batches].tolist(), self.trees.get(number)
        if number % self.n_bits + self.n_bits in self.trees:
            self.put(number, evolve(*self._wanted_signs(number, batches, team), settings, rng, team, old)[0])
            return
        winner = evolve(*self._pairs(number, visit, batches[::2], team), settings, rng, team, old)[0]
        if old is not None:  # sampled pairs are noisy, so a new tree must also win on fresh ones
            blocks, fitness = self._pairs(number, visit, batches[1::2], team)
            errors = fitness(Program.of(Forest.join([old, winner])).signs(blocks, team), 2, team)
            winner = (old, winner)[errors.argmin()]
        self.put(number, winner)

    def _batch(self, number: int) -> tuple[Batch, np.ndarray]:
        """With the places of its queries among the leaves."""
        if number not in self.batches:
            rng = np.random.default_rng([self.seed, 0, 2, number])
            self.batches[number] = self.sources[number % len(self.sources)].draw(BATCH_ROWS, rng)
        batch = self.batches[number]
        return batch, batch.rows if batch.queries is None else self.n_rows + batch.queries

    def _codes_without(self, bit: int, side: int, places: np.ndarray) -> np.ndarray:
        codes = self.signs[side, places].T.astype(np.float32)
        codes[bit] = 0
        return codes

    def _query_gradient(self, bit: int, batch: Batch, queries: np.ndarray, factor: float) -> np.ndarray:
        asking = self._codes_without(bit, 1, queries) * sharpness(self.n_bits, factor)
        return query_gradient(asking, self._codes_without(bit, 0, batch.rows), batch)

    def _pairs(self, bit: int, visit: int, batches: list[int], team: ThreadTeam) -> tuple[np.ndarray, Fitness]:
        """For a tree that serves both ends of a pair."""

        def sample(number: int) -> tuple[np.ndarray, np.ndarray]:
            batch, queries = self._batch(number)
            if batch.queries is None:
                scores = agreement_scores(self._codes_without(bit, 0, batch.rows), sharpness(self.n_bits, SHARPNESS))
                gradient = loss_gradient(scores, batch, True)
            else:
                gradient = self._query_gradient(bit, batch, queries, SHARPNESS)
            offset = np.random.default_rng([self.seed, visit + 1, number + 1]).random()
            pairs = _sample_pairs(gradient, PAIRS_PER_BATCH, offset, batch.queries is None)
            return np.column_stack([queries[pairs[:, 0]], batch.rows[pairs[:, 1]]]), pairs[:, 2]

        ends, weights = map(np.concatenate, zip(*team.map(sample, batches), strict=True))
        is_used = np.bincount(ends.ravel()) > 0
        places = (is_used.cumsum() - 1)[ends]
        return to_blocks(self.leaves[np.flatnonzero(is_used)]), ListedPairs(places[:, 0], places[:, 1], weights)

    def _wanted_signs(self, tree: int, batches: list[int], team: ThreadTeam) -> tuple[np.ndarray, Fitness]:
        """For a tree that serves one end. The other end's bits are known, so all of a row's pairs sum to one weight."""
        side, bit = divmod(tree, self.n_bits)

        def pulls(number: int) -> tuple[np.ndarray, np.ndarray]:
            batch, queries = self._batch(number)
            gradient = self._query_gradient(bit, batch, queries, TWO_TREE_SHARPNESS)
            if side:
                return queries, -(gradient @ self.signs[0, batch.rows, bit])
            return batch.rows, -(self.signs[1, queries, bit] @ gradient)

        places, weights = map(np.concatenate, zip(*team.map(pulls, batches), strict=True))
        distinct, places = np.unique(places, return_inverse=True)
        return to_blocks(self.leaves[distinct]), WantedSigns(np.bincount(places, weights) + 1e-30)


@kernel
def _sample_pairs(gradient: np.ndarray, count: int, offset: float, is_symmetric: bool) -> np.ndarray:
    """Rows (i, j, weight) in proportion to |gradient|, by systematic sampling. The weight is minus its sign."""
    total = 0.0
    for i in range(len(gradient)):
        for j in range(i if is_symmetric else gradient.shape[1]):
            total += abs(gradient[i, j])
    pairs = np.zeros((count + 1, 3), np.int64)
    if total == 0:  # the loss is content: any one pair will do
        pairs[0, 2] = 1
        return pairs[:1]
    found, step = 0, total / count
    reached = offset * step
    for i in range(len(gradient)):
        for j in range(i if is_symmetric else gradient.shape[1]):
            reached += abs(gradient[i, j])
            if reached >= step and found <= count:
                times = int(reached / step)
                pairs[found, 0], pairs[found, 1], pairs[found, 2] = i, j, -times if gradient[i, j] > 0 else times
                found, reached = found + 1, reached - times * step
    return pairs[:found]
