"""How RankHash measures a network on the rows, or the real queries, that it held out from tuning."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evohash.hashers.rank_hash_network import Network
from evohash.learning import calibration
from evohash.learning.neighborhoods import CHECK_ROWS, N_NEAREST
from evohash.learning.projection import by_blocks, project
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import map_among, mean_average_precision

SHORTLIST = 20  # so short that even long codes miss some of the nearest
FEWEST_ROWS = 300  # among fewer, any code finds them
RECALL_NOISE = 0.002


class Quality(NamedTuple):
    """MAP, and recall by Hamming distance and by asymmetric ranking. None where it is not measured."""

    map: float | None
    recall: float | None = None
    asymmetric: float | None = None

    def falls_short_of(self, other: "Quality") -> bool:
        """No gain in one measure makes up for a loss in another."""
        return any(
            ours is not None and theirs is not None and ours < theirs - noise
            for ours, theirs, noise in zip(self, other, (0, RECALL_NOISE, RECALL_NOISE), strict=True)
        )

    def __str__(self) -> str:
        named = zip(("MAP", "recall", "asymmetric recall"), self, strict=True)
        return ", ".join(f"{name} {value:.3f}" for name, value in named if value is not None)


class Judge:
    """`nearest` holds each query's nearest rows by their places in `base`, or is None if recall cannot be measured."""

    def __init__(self, task: RankingTask, train: TrainingSet) -> None:
        if task.queries is None:  # any that were given are too few, or like the rows
            train = replace(train, queries=None)
        self.task, self.train, self.held_out = task, train, slice(task.n_held_out)
        self.is_small = task.is_small and task.queries is None
        self.base, self.relevant, self.nearest = np.arange(task.n_held_out, task.n_rows)[:CHECK_ROWS], [], None
        if task.n_held_out and not self.is_small:
            self.base, relevant = task.sources[0].held_out_neighbors()
            self.relevant = list(relevant)
        if not train.is_supervised and len(self.base) > FEWEST_ROWS:
            queries = task.query_points[self.held_out]
            self.nearest = exact_neighbors(task.points[self.base], queries, N_NEAREST, n_jobs=task.n_jobs)[1]
            self.sample = calibration.sample_of(train.rows)
            textbook = calibration.sample_queries(train, task.scaling, textbook=True)
            self.ranked = calibration.ranked_neighbors(self.sample, textbook)

    def bits_of(self, network: Network) -> np.ndarray:
        """Those of the rows that are searched."""
        return by_blocks(lambda part: network.values_of(self.task.inputs[part]) > 0, self.base, self.task.n_jobs)

    def hamming_quality(self, network: Network) -> Quality:
        task, bits = self.task, self.bits_of(network)
        query_bits = network.for_queries.values_of(task.query_inputs[self.held_out]) > 0
        query_codes, found = np.packbits(query_bits, axis=1), None
        if self.is_small and task.n_held_out > 2:  # training rows may be known by heart, so none takes part
            codes = np.packbits(network.values_of(task.inputs[self.held_out]) > 0, axis=1)
            rows = task.points[self.held_out]
            found = map_among(codes, rows=rows, query_codes_of=query_codes.__getitem__, n_jobs=task.n_jobs)
        elif asking := [query for query, places in enumerate(self.relevant) if len(places)]:
            wanted = [self.relevant[query] for query in asking]
            found = mean_average_precision(np.packbits(bits, axis=1), query_codes[asking], wanted, n_jobs=task.n_jobs)
        if self.nearest is None:
            return Quality(found)
        return Quality(found, calibration.shortlist_recall(bits, query_bits, self.nearest, SHORTLIST))

    def best_votes(self, network: Network, *, is_tuned: bool) -> tuple[float | None, dict[str, np.ndarray]]:
        """The asymmetric recall, and the arrays of least-squares votes unless the network's tuned ones find more.

        Least squares, as for any method, is best where the bits are nearly linear, as those of long codes are.
        """
        if self.nearest is None:
            return None, {}
        task, bits = self.task, self.bits_of(network)
        values = network.values_of(project(self.sample, task.axes))
        spreads, rng = calibration.value_spreads(values), np.random.default_rng([self.train.seed, 0, 6])

        def inputs_of(queries: np.ndarray) -> np.ndarray:
            return calibration.vote_inputs(queries, network.values_of(project(queries, task.axes)), spreads)

        inputs = inputs_of(calibration.sample_queries(self.train, task.scaling))
        matrix = calibration.fit_votes(self.sample, values > 0, inputs, self.ranked, rng, task.scaling)
        queries = (self.train.rows if task.queries is None else task.queries)[self.held_out]
        fitted, tuned = (
            calibration.recall_by_votes(bits, votes, self.nearest, SHORTLIST)
            for votes in (inputs_of(queries) @ matrix, network.votes_of(task.query_inputs[self.held_out]))
        )
        if is_tuned and tuned > fitted:
            return tuned, {}
        return fitted, {"value_spreads_": spreads, "vote_matrix_": matrix}
