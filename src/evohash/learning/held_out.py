"""Judging a code by queries that a ranking learner has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evohash.learning.calibration import shortlist_recall
from evohash.learning.ranking_task import RankingTask
from evohash.learning.rowwise import RowFunction, by_blocks
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import map_among, mean_average_precision

N_NEAREST, SHORTLIST = 10, 30
RECALL_NOISE = 0.01


class Quality(NamedTuple):
    """None where it cannot be measured. Recall is measured only where the very nearest rows are a goal."""

    map: float | None
    recall: float | None

    def beats(self, other: "Quality") -> bool | None:
        """A gain in one may make up for a loss in the other, but not for a clear loss of recall."""
        if self.map is None or other.map is None:
            return None
        recall_gain = (self.recall or 0) - (other.recall or 0)
        return self.map - other.map + recall_gain > 0 and recall_gain > -RECALL_NOISE


def judge_of(task: RankingTask) -> Callable[[RowFunction, RowFunction], Quality]:
    """A function of the rows' and the queries' values, each from the task's inputs."""
    n_jobs, own = task.n_jobs, slice(task.n_held_out)
    if task.queries is None and task.is_small and task.n_held_out > 2:

        def among_held_out(values_of: RowFunction, query_values_of: RowFunction) -> Quality:
            """Training rows may be known by heart, so none takes part."""
            codes, query_codes = (_packed(each(task.inputs[own])) for each in (values_of, query_values_of))
            found = map_among(codes, rows=task.points[own], query_codes_of=query_codes.__getitem__, n_jobs=n_jobs)
            return Quality(found, None)

        return among_held_out
    if task.queries is None and (task.is_small or not task.n_held_out):
        return lambda *_: Quality(None, None)

    base, relevant = task.sources[0].held_out_neighbors()
    asking = np.flatnonzero([len(places) for places in relevant])
    if not len(asking):
        return lambda *_: Quality(None, None)
    nearest = None
    if any(source.is_near for source in task.sources) and len(base) > 10 * SHORTLIST:
        nearest = exact_neighbors(task.points[base], task.query_points[asking], N_NEAREST, n_jobs=n_jobs)[1]

    def against_training_rows(values_of: RowFunction, query_values_of: RowFunction) -> Quality:
        bits = by_blocks(lambda part: values_of(task.inputs[part]) > 0, base, n_jobs)
        query_bits = query_values_of(task.query_inputs[asking]) > 0
        wanted = [relevant[query] for query in asking.tolist()]
        return Quality(
            mean_average_precision(_packed(bits), _packed(query_bits), wanted, n_jobs=n_jobs),
            None if nearest is None else shortlist_recall(bits, query_bits, nearest, SHORTLIST),
        )

    return against_training_rows


def _packed(values: np.ndarray) -> np.ndarray:
    return np.packbits(values > 0, axis=1)
