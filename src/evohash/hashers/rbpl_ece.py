import os
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.gp.evaluator import to_blocks
from evohash.hashers.boosted import BoostedHasher, PairList, SetState, WeightedPairs
from evohash.hashers.parameters import number, row_count, unchecked, whole
from evohash.learning.supervision import Pairs, balanced_pairs, with_negatives
from evohash.learning.training import TrainingSet
from evohash.runtime.executor import executor_of
from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import serial_blas

MAX_PAIRS = 10_000_000


class BatchECE(BoostedHasher):
    """ECE with random batch parallel learning, RBPL-ECE (Liu & Shao, IEEE TNNLS 2016).

    `n_sets` independent sets of `n_pairs` pairs, half of them neighbours, each learn their share of the bits.
    The pairs are drawn among `n_rows` rows, and `n_pairs=None` draws as many as there are rows.
    `BatchECE.as_published()` has the paper's settings. The other parameters are those of `ECE`.
    """

    _published: ClassVar = {**BoostedHasher._published, "n_sets": 4, "n_pairs": None}

    n_sets: int = whole(2, 1)
    n_pairs: int | None = unchecked(100_000)
    n_rows: int | str = row_count(20_000, 4)
    n_clusters: int | str = unchecked(1000)
    learning_rate: float = number(0.6, 0, 10)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        pairs: Any = None,
        queries: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        client: Any = None,
    ) -> Self:
        """As `Hasher.fit`. With a Dask `client`, `X` names files, and each set is a task; the model is the same."""
        if (workers := executor_of(client)) is None:
            return super().fit(X, y, pairs=pairs, queries=queries, checkpoint=checkpoint)
        files = SharedFiles.of(X, workers)

        def learn(fresh: BatchECE, train: TrainingSet, rng: np.random.Generator) -> None:
            fresh._choose_cluster_count(train)
            recipe = clone(fresh).set_params(random_state=train.seed, n_clusters=fresh.n_clusters_ or 2, n_jobs=1)
            work = partial(_learn_set, recipe, files, y, pairs)
            fresh._assemble(list(workers.map(work, range(len(fresh._bits_per_set())), "Evolving sets of bits")))

        return self._fit(named_rows(files.read()), y, pairs, queries, checkpoint, learn)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_pairs is not None:
            check_integer("n_pairs", self.n_pairs, 2, MAX_PAIRS)

    def _bits_per_set(self) -> list[int]:
        return [len(bits) for bits in np.array_split(range(self.n_bits), min(self.n_sets, self.n_bits))]

    def _pair_source(self, train: TrainingSet, labels: np.ndarray | None) -> Callable[..., WeightedPairs]:
        n_rows = len(train.rows)
        n_pairs = min(self.n_pairs or n_rows, n_rows**2)
        blocks = to_blocks(train.rows) if n_rows <= 2 * n_pairs else None

        def listed(pairs: Pairs) -> PairList:
            if blocks is not None:
                return PairList(blocks, pairs, self.balanced)
            # Most rows are in no pair, and trees need not be run on those.
            used, ends = np.unique(np.concatenate([pairs.first, pairs.second]), return_inverse=True)
            first, second = np.split(ends, 2)
            return PairList(to_blocks(train.rows[used]), Pairs(first, second, pairs.is_neighbor), self.balanced)

        def draw(rng: np.random.Generator) -> WeightedPairs:
            if labels is not None:
                return listed(balanced_pairs(labels, n_pairs, rng))
            assert train.pairs is not None
            given = with_negatives(train.pairs, n_rows, rng)
            halves = [rng.choice(np.flatnonzero(given.is_neighbor == near), n_pairs // 2) for near in (True, False)]
            return listed(Pairs(*(part[np.concatenate(halves)] for part in given)))

        return draw


def _learn_set(recipe: BatchECE, files: SharedFiles, y: Any, pairs: Any, number: int) -> SetState:
    """A worker's task. It draws the same sample and clusters as every other, from the files and the seed."""
    hasher = clone(recipe)
    train, rng = hasher._start_fit(named_rows(files.read()), y, pairs)
    with serial_blas():
        hasher._choose_cluster_count(train)
        return hasher._learn_sets(train, rng, [number])[0]
