from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.bit_ranking import BitRanking
from evohash.hashers.parameters import number, whole
from evohash.hashers.rank_hash_network import Network
from evohash.hashers.rank_hash_tuning import Budget, Tuner
from evohash.learning.projection import project
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.threads import ThreadTeam, thread_count


class _NetworkRanking(BitRanking):
    def has_own_votes(self, hasher: "RankHash") -> bool:
        """The network learns its votes on rows. Under the inner product, queries are too unlike them."""
        return not hasher._scaling.metric.is_inner_product

    def votes(self, hasher: "RankHash", queries: np.ndarray) -> np.ndarray:
        if not self.has_own_votes(hasher):
            return super().votes(hasher, queries)
        return hasher._network.votes_of(project(queries, hasher.axes_))


class RankHash(Hasher):
    """Bits that start as ITQ's and are tuned by gradient to rank true neighbours first.

    It learns from neighbours under the metric, from labels (also a few among many unlabelled rows), or from pairs.
    See docs/how-it-works/rank-hash.md.

    Parameters
    ----------
    neighborhood : the share of the rows that count as a row's neighbours. 0.02 suits wide retrieval and 0.001 the
        top 10. None serves both. Labels and pairs override it.
    n_terms : nonlinear terms shared by the bits. 0 leaves only the linear part and the feedback between bits.
    n_steps : steps of Adam, each on two batches of `batch_size` rows. A small training set takes fewer.
    learning_rate : Adam's first rate, which falls to 0.

    Attributes
    ----------
    start_map_, tuned_map_ : MAP on held-out rows of the ITQ start and of the tuned bits. The better is kept.
    """

    _uses_labels = True
    _ranking: ClassVar[_NetworkRanking] = _NetworkRanking()

    neighborhood: float | None = number(None, 0, 0.25, above=True)
    n_terms: int = whole(512, 0, 8192)
    n_steps: int = whole(2000, 0)
    batch_size: int = whole(512, 32, 4096)
    learning_rate: float = number(0.01, 0, 1, above=True)

    def _check_state(self) -> None:
        super()._check_state()
        parts = slice(None if self._ranking.has_own_votes(self) else -1)  # the votes are the last
        shapes = Network.shapes(self.axes_.shape[1], self.hidden_.shape[1], self.n_bits)
        if [part.shape for part in vars(self._network).values()][parts] != shapes[parts]:
            raise ValueError("the arrays of its network do not match each other.")

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        task = RankingTask(train, self.n_bits, self.neighborhood, self.n_jobs, rng)
        budget = Budget(self.n_terms, self.n_steps, self.batch_size, self.learning_rate)
        tuner = Tuner(task, budget, train.seed, rng)
        self.start_map_ = task.held_out_map(tuner.network.values_of)
        with ThreadTeam(min(2, thread_count(self.n_jobs))) as team:
            tuner.tune_bits(train.checkpoint, team)
            self.tuned_map_ = task.held_out_map(tuner.network.values_of)
            if self.start_map_ is None or self.tuned_map_ is None:
                self.is_tuned_ = train.is_supervised  # nothing to check by, and the start ignores what was given
            else:
                self.is_tuned_ = self.tuned_map_ > self.start_map_
            if not self.is_tuned_:
                tuner.state[0] = tuner.start
            if self._ranking.has_own_votes(self):
                tuner.tune_votes(team)
        self.axes_ = task.axes
        self.hidden_, self.output_, self.feedback_, self.vote_matrix_ = (a.copy() for a in vars(tuner.network).values())

    @property
    def _network(self) -> Network:
        return Network(self.hidden_, self.output_, self.feedback_, self.vote_matrix_)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._network.values_of(project(rows, self.axes_))
