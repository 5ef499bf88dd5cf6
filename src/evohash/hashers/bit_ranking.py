"""The usual ranking of a method's codes: sums of weights over the bits in which a code differs from the query's."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evohash.learning import calibration
from evohash.learning.inner_product import priors, sample_queries
from evohash.learning.projection import project
from evohash.learning.training import TrainingSet
from evohash.search.queries import Queries


@dataclass(frozen=True)
class BitRanking:
    """Keeps `bit_weights_`, of rank="weighted", and `vote_matrix_`, of rank="asymmetric", on the hasher.

    A method that learns one of them itself says so here. With its own votes it overrides `votes` too.
    """

    has_own_weights: bool = False

    def has_own_votes(self, hasher: BaseEstimator) -> bool:
        return False

    def calibrate(self, hasher: BaseEstimator, train: TrainingSet, rng: np.random.Generator) -> None:
        rows, scaling = calibration.sample_of(train.rows), hasher._scaling
        queries, textbook = sample_queries(train, scaling), sample_queries(train, scaling, textbook=True)
        values, query_values = hasher._values(rows), hasher._query_values(queries)
        hasher.balances_ = (values > 0).mean(axis=0)
        if train.is_supervised:
            first, second, targets = calibration.supervised_targets(train, rng)
            differs = (hasher._query_values(train.rows[first]) > 0) != (hasher._values(train.rows[second]) > 0)
        else:
            ranked = calibration.ranked_neighbors(rows, textbook)
            first, second, targets = calibration.distance_targets(rows, textbook, ranked, rng)
            differs = (query_values > 0)[first] != (values > 0)[second]
        if not self.has_own_weights:
            hasher.bit_weights_ = calibration.least_squares_weights(differs, targets)
        if self.has_own_votes(hasher):
            return
        hasher.value_spreads_ = calibration.value_spreads(values)
        hasher.vote_matrix_ = calibration.plain_votes(rows.shape[1], hasher.bit_weights_)
        if not train.is_supervised:  # with labels, nearness in space says little
            inputs = calibration.vote_inputs(queries, hasher._values(queries), hasher.value_spreads_)
            if (votes := calibration.fit_votes(rows, values > 0, inputs, ranked, rng, priors(scaling))).any():
                hasher.vote_matrix_ = votes

    def check_state(self, hasher: BaseEstimator) -> None:
        if hasher.bit_weights_.shape != (hasher.n_bits,):
            raise ValueError("its bit weights do not match its parameters.")

    def weighted(self, hasher: BaseEstimator, codes: np.ndarray) -> Queries:
        return Queries(codes, np.tile(hasher.bit_weights_.astype(np.float32), (len(codes), 1)))

    def asymmetric(self, hasher: BaseEstimator, X: Any) -> Queries:
        votes = hasher._apply(X, partial(self.votes, hasher), hasher.n_bits, np.float32, are_queries=True)
        return Queries(np.packbits(votes > 0, axis=1), np.abs(votes))

    def votes(self, hasher: BaseEstimator, queries: np.ndarray) -> np.ndarray:
        """For scaled queries, the bit that each wants (the sign) and how much it cares (the size)."""
        inputs = calibration.vote_inputs(queries, hasher._values(queries), hasher.value_spreads_)
        return project(inputs, hasher.vote_matrix_)
