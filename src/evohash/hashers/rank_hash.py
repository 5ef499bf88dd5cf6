from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.bit_ranking import BitRanking
from evohash.hashers.parameters import choice, number, whole
from evohash.hashers.rank_hash_network import Network
from evohash.hashers.rank_hash_tuning import Budget, Tuner
from evohash.learning.held_out import judge_of
from evohash.learning.projection import project
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.threads import ThreadTeam, thread_count

# The fields of a `Network`, as a model keeps them.
_ARRAYS = ("hidden_", "output_", "feedback_", "vote_matrix_", "query_output_", "query_feedback_")


class _NetworkRanking(BitRanking):
    def has_own_votes(self, hasher: "RankHash") -> bool:
        """Votes that were learned on rows do not serve the queries of the inner product, which are too unlike them."""
        return hasher._has_query_bits or not hasher._scaling.metric.is_inner_product

    def votes(self, hasher: "RankHash", queries: np.ndarray) -> np.ndarray:
        if not self.has_own_votes(hasher):
            return super().votes(hasher, queries)
        return hasher._network.votes_of(project(queries, hasher.axes_))


class RankHash(Hasher):
    """Bits that start as ITQ's and are tuned by gradient to rank true neighbours first.

    It learns from neighbours under the metric, from labels (also a few among many unlabelled rows), from pairs, or
    from real queries. See docs/how-it-works/rank-hash.md.

    Parameters
    ----------
    neighborhood : the share of the rows that count as a row's neighbours. 0.02 suits wide retrieval and 0.001 the
        top 10. None serves both, or the top 10 if there are real queries. Labels and pairs override it.
    separate_queries : give queries bits of their own, which rank better. Store `transform`, and search with
        `transform_queries`. Under the metric "dot" queries always have their own.
    n_terms : nonlinear terms shared by the bits. 0 leaves only the linear part and the feedback between bits.
    n_steps : steps of Adam, each on two batches of `batch_size` rows. A small training set takes fewer.
    learning_rate : Adam's first rate, which falls to 0. Codes of over 96 bits take a share of it.

    Attributes
    ----------
    start_map_, tuned_map_ : MAP on held-out rows of the ITQ start and of the tuned bits. The better is kept.
    start_recall_, tuned_recall_ : the same for the 10 nearest in a short list, or None where those are no goal.
    """

    _uses_labels = True
    _ranking: ClassVar[_NetworkRanking] = _NetworkRanking()

    neighborhood: float | None = number(None, 0, 0.25, above=True)
    separate_queries: bool = choice(False)
    n_terms: int = whole(512, 0, 8192)
    n_steps: int = whole(2000, 0)
    batch_size: int = whole(512, 32, 4096)
    learning_rate: float = number(0.01, 0, 1, above=True)

    def _check_state(self) -> None:
        super()._check_state()
        shapes = Network.shapes(self.axes_.shape[1], self.hidden_.shape[1], self.n_bits, self._has_query_bits)
        expected = dict(zip(_ARRAYS, shapes, strict=False))
        if not self._ranking.has_own_votes(self):
            del expected["vote_matrix_"]
        if any(getattr(self, name).shape != shape for name, shape in expected.items()):
            raise ValueError("the arrays of its network do not match each other.")

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        scaling = self._scaling
        task = RankingTask(train, scaling, self.n_bits, self.neighborhood, self.n_jobs, rng, learns_product=True)
        has_query_bits = self.separate_queries or train.query_scaling is not None
        budget = Budget(self.n_terms, self.n_steps, self.batch_size, self.learning_rate, has_query_bits)
        tuner, judge = Tuner(task, budget, train.seed, rng), judge_of(task)
        functions = tuner.network.values_of, tuner.network.for_queries.values_of
        self.start_map_, self.start_recall_ = start = judge(*functions)
        with ThreadTeam(min(2, thread_count(self.n_jobs))) as team:
            tuner.tune_bits(train.checkpoint, team)
            self.tuned_map_, self.tuned_recall_ = tuned = judge(*functions)
            is_better = tuned.beats(start)
            # With nothing to check by, labels are trusted, since the start ignores them.
            self.is_tuned_ = train.is_supervised if is_better is None else is_better
            if not self.is_tuned_:
                tuner.state[0] = tuner.start
            if has_query_bits or not scaling.metric.is_inner_product:
                tuner.tune_votes(team)
        self.axes_ = task.axes
        for name, array in zip(_ARRAYS, vars(tuner.network).values(), strict=True):
            if array is not None:
                setattr(self, name, array.copy())

    @property
    def _has_query_bits(self) -> bool:
        return hasattr(self, "query_output_")

    @property
    def _network(self) -> Network:
        return Network(*(getattr(self, name) for name in _ARRAYS if hasattr(self, name)))

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._network.values_of(project(rows, self.axes_))

    def _query_values(self, queries: np.ndarray) -> np.ndarray:
        return self._network.for_queries.values_of(project(queries, self.axes_))
