"""RankECE's boosting: each tree is evolved on the pairs that the ranking loss most wants moved."""

import numpy as np

from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.evolution import Settings, evolve
from evohash.gp.expressions import Forest
from evohash.gp.fitness import ListedPairs
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.ranking_loss import Batch, agreement_scores, loss_gradient, sharpness
from evohash.runtime.jit import kernel
from evohash.runtime.threads import ThreadTeam

BATCH_ROWS = 512
PAIRS_PER_BATCH = 4096
DISTINCT_BATCHES = 600
SHARPNESS = 2.0


class RankBooster:
    """Holds a code of `n_bits` trees over `leaves`, and improves one tree at a time with the others fixed."""

    def __init__(self, leaves: np.ndarray, source: Neighborhoods, n_bits: int, n_pairs: int, seed: int) -> None:
        self.leaves, self.source, self.seed = leaves, source, seed
        self.blocks = to_blocks(leaves)
        self.n_batches = -(-n_pairs // PAIRS_PER_BATCH)
        self.sharpness = sharpness(n_bits, SHARPNESS)
        self.trees: dict[int, Forest] = {}
        self.signs = np.zeros((len(leaves), n_bits), np.int8)  # a missing bit is 0, the same for every pair
        self.batches: dict[int, Batch] = {}

    def put(self, bit: int, tree: Forest) -> None:
        words = Program.of(tree).signs(self.blocks)
        self.trees[bit], self.signs[:, bit] = tree, np.where(words[0, : len(self.signs)], 1, -1)

    def improve(self, bit: int, visit: int, settings: Settings, team: ThreadTeam) -> None:
        """Evolve the bit, starting from its tree if it has one. A new tree must also win on fresh pairs."""
        rng = np.random.default_rng([self.seed, visit + 1])
        numbers = rng.permutation(DISTINCT_BATCHES)[: 2 * self.n_batches].tolist()
        old = self.trees.get(bit)
        winner = evolve(*self._pairs(bit, visit, numbers[::2], team), settings, rng, team, old).tree
        if old is not None:
            blocks, fitness = self._pairs(bit, visit, numbers[1::2], team)
            errors = fitness(Program.of(Forest.join([old, winner])).signs(blocks, team), 2, team)
            winner = (old, winner)[errors.argmin()]
        self.put(bit, winner)

    def _pairs(self, bit: int, visit: int, numbers: list[int], team: ThreadTeam) -> tuple[np.ndarray, ListedPairs]:
        def sample(number: int) -> tuple[np.ndarray, np.ndarray]:
            if number not in self.batches:
                self.batches[number] = self.source.draw(BATCH_ROWS, np.random.default_rng([self.seed, 0, 2, number]))
            batch = self.batches[number]
            codes = self.signs[batch.rows].T.astype(np.float32)
            codes[bit] = 0
            gradient = loss_gradient(agreement_scores(codes, self.sharpness), batch, True)
            offset = np.random.default_rng([self.seed, visit + 1, number + 1]).random()
            return batch.rows, _sample_pairs(gradient, PAIRS_PER_BATCH, offset)

        rows, samples = zip(*team.map(sample, numbers), strict=True)
        pairs = np.concatenate(samples)
        pairs[:, :2] += np.repeat(np.cumsum([0, *map(len, rows[:-1])]), list(map(len, samples)))[:, None]
        distinct, places = np.unique(np.concatenate(rows), return_inverse=True)
        return to_blocks(self.leaves[distinct]), ListedPairs(places[pairs[:, 0]], places[pairs[:, 1]], pairs[:, 2])


@kernel
def _sample_pairs(gradient: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Rows (i, j, weight) in proportion to |gradient|, by systematic sampling. The weight is minus its sign."""
    total = 0.0
    for i in range(len(gradient)):
        for j in range(i):
            total += abs(gradient[i, j])
    pairs = np.zeros((count + 1, 3), np.int64)
    if total == 0:  # the loss is content: one pair of a row with itself, which every tree gets right
        pairs[0, 2] = 1
        return pairs[:1]
    found, step = 0, total / count
    reached = offset * step
    for i in range(len(gradient)):
        for j in range(i):
            reached += abs(gradient[i, j])
            if reached >= step and found <= count:
                times = int(reached / step)
                pairs[found, 0], pairs[found, 1], pairs[found, 2] = i, j, -times if gradient[i, j] > 0 else times
                found, reached = found + 1, reached - times * step
    return pairs[:found]
