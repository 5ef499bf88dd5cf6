"""RankECE's boosting: each tree is evolved on the pairs that the ranking loss most wants moved."""

from collections.abc import Sequence

import numpy as np

from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.evolution import Settings, evolve
from evohash.gp.expressions import Forest
from evohash.gp.fitness import Fitness, ListedPairs, WantedSigns
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.ranking_loss import Batch, agreement_scores, loss_gradient, query_gradient, sharpness
from evohash.runtime.jit import kernel
from evohash.runtime.threads import ThreadTeam

BATCH_ROWS = 512
PAIRS_PER_BATCH = 4096
DISTINCT_BATCHES = 600
SHARPNESS = 2.0
TWO_TREE_SHARPNESS = 1.7


class RankBooster:
    """Holds a code's trees, and improves one at a time with the others fixed.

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
            self.put(number, evolve(*self._wanted_signs(number, batches, team), settings, rng, team, old).tree)
            return
        winner = evolve(*self._pairs(number, visit, batches[::2], team), settings, rng, team, old).tree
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
