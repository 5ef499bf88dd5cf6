"""The weighted share of pairs that a tree's sign gets wrong, for a whole generation at once.

A pair with a positive weight wants equal signs on its two rows, and one with a negative weight wants different
signs. A tree is evaluated once per row, never per pair.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from evohash.gp.evaluator import WORD_BITS, packed
from evohash.runtime.jit import claim, kernel
from evohash.runtime.threads import ThreadTeam, spans

# (sign words, number of trees, threads) -> each tree's error
Fitness = Callable[[np.ndarray, int, ThreadTeam], np.ndarray]

WEIGHT_UNITS = 2**30  # whole units make sums exact, so equal splits get equal errors
BAND_ROWS = 256


class ListedPairs:
    def __init__(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> None:
        units = np.rint(weights * (WEIGHT_UNITS / np.abs(weights).sum())).astype(np.int32)
        order = np.argsort(first, kind="stable")  # one of the two rows is then read in sequence
        self.pairs = np.column_stack([first, second, units]).astype(np.uint32)[order]
        self.n_rows = int(self.pairs[:, :2].max()) + 1
        self.total, self.negative = int(np.abs(units).sum()), -int(units[units < 0].sum())

    def __call__(self, words: np.ndarray, n_trees: int, team: ThreadTeam) -> np.ndarray:
        if words.shape[1] < self.n_rows:
            raise ValueError(f"The pairs name {self.n_rows} rows, but only {words.shape[1]} were evaluated.")
        split = np.zeros(len(words) * WORD_BITS, np.int64)
        team.together(partial(_split_weights, words, self.pairs, np.zeros(1, np.int64), split))
        return (self.negative + split[:n_trees]) / self.total


@kernel
def _split_weights(words: np.ndarray, pairs: np.ndarray, next_group: np.ndarray, split: np.ndarray) -> None:
    """Add to each tree's `split` the signed weight of the pairs whose rows get different signs.

    One XOR serves 32 trees. Its bytes are tallied, and the tallies are shared out among their bits at the end.
    """
    while True:
        group = claim(next_group)
        if group >= len(words):
            return
        tallies = np.zeros((4, 256), np.int32)
        for pair in range(len(pairs)):
            differs = np.uint64(words[group, pairs[pair, 0]] ^ words[group, pairs[pair, 1]])
            weight = np.int32(pairs[pair, 2])
            for byte in range(4):
                tallies[byte, differs >> np.uint64(8 * byte) & np.uint64(255)] += weight
        for byte in range(4):
            for bit in range(8):  # fold the table in half for each bit, highest first
                half = 128 >> bit
                for low in range(half):
                    split[group * WORD_BITS + byte * 8 + bit] += tallies[byte, half + low]
                    tallies[byte, low] += tallies[byte, half + low]


class AllPairs:
    """Every pair of n rows. With signs s, the error is (1 - s'Ws) / 2, so one product scores a generation.

    `weights` is float32 (n, n), filled only below the diagonal, and its absolute values sum to 1.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    def __call__(self, words: np.ndarray, n_trees: int, team: ThreadTeam) -> np.ndarray:
        signs = np.unpackbits(packed(words, len(self.weights), n_trees), axis=1, count=n_trees).astype(np.float32)
        signs *= 2
        signs -= 1

        def agreement(band: slice) -> np.ndarray:
            pulls = self.weights[band, : band.stop] @ signs[: band.stop]
            return np.einsum("it,it->t", pulls, signs[band], dtype=np.float64)

        return (1 - np.sum(team.map(agreement, spans(len(signs), BAND_ROWS)[::-1]), axis=0)) / 2
