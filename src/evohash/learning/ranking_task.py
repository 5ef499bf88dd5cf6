"""A training set as the ranking learners see it: coordinates, batches, and held-out rows to judge a code by."""

from collections.abc import Callable

import numpy as np

from evohash.learning.axes import itq_rotation, principal_axes
from evohash.learning.label_spreading import spread_labels
from evohash.learning.neighborhoods import WIDE_SHARE, GivenPairs, NearestShare, NearGroups, Neighborhoods, SameLabel
from evohash.learning.rowwise import by_blocks
from evohash.learning.training import TrainingSet
from evohash.metrics.precision import map_among, mean_average_precision
from evohash.runtime.locks import cached
from evohash.runtime.threads import spans, thread_map

AXES_ROWS = 20_000
DISTANCE_AXES = 384  # neighbours in a batch are found on this many principal axes
INPUT_AXES = 192
INPUT_LENGTH = 11.0  # of a typical row, so that one learning rate suits any data
INPUT_VARIANCE = 0.98
ITQ_ROWS = 20_000
HELD_OUT_ROWS = 500
NEAR_SHARE = 0.001
WIDEST_NEAR_SHARE = 0.005  # from here up, random batches hold enough neighbours
FEWEST_ROWS_FOR_GROUPS = 4000
FEW_ROWS = 10_000  # a network would learn fewer by heart
MOST_BLURRED_ROWS = 20_000


def _with_blurred_copies(points: np.ndarray, start: int, rng: np.random.Generator) -> np.ndarray:
    """The points, then copies of those from `start` on, mixed with Gaussian noise of the same covariance."""
    blur = min(0.8, 0.7 * (200 / len(points)) ** 0.25)
    copies = points[rng.integers(start, len(points), min(MOST_BLURRED_ROWS, 50 * len(points)))]
    noise = rng.standard_normal(copies.shape, np.float32) * points.std(axis=0)
    return np.vstack([points, (1 - blur**2) ** 0.5 * copies + blur * noise])


class RankingTask:
    """`inputs` are the rows' coordinates on `axes`.

    `sources` are the two kinds of batch to learn from. They leave out the first `n_held_out` rows.
    Given `blur_rng`, a small unlabelled set is followed by blurred copies of its rows.
    """

    def __init__(
        self,
        train: TrainingSet,
        n_bits: int,
        neighborhood: float | None,
        n_jobs: int | None,
        blur_rng: np.random.Generator | None = None,
    ) -> None:
        rows, self.n_jobs, self.n_bits = train.rows, n_jobs, n_bits
        variances, axes = principal_axes(rows[:AXES_ROWS], max(DISTANCE_AXES, n_bits), n_jobs)
        enough = 1 + int(np.searchsorted(np.cumsum(variances), INPUT_VARIANCE * variances.sum()))
        self.is_supervised = train.is_supervised  # then an axis of little variance may still tell the classes apart
        most = max(INPUT_AXES, 3 * n_bits // 2)
        n_inputs = most if self.is_supervised else max(min(enough, most), n_bits)
        self.variances = variances[:n_inputs] * INPUT_LENGTH**2 / variances.sum()
        axes = (axes * INPUT_LENGTH / np.sqrt(variances.sum())).astype(np.float32)
        points = np.vstack(thread_map(lambda span: rows[span] @ axes, spans(len(rows), 4096), n_jobs))
        self.n_rows, self.is_small = len(rows), len(rows) < FEW_ROWS and not self.is_supervised
        self.n_held_out = start = min(HELD_OUT_ROWS, len(rows) // (4 if self.is_small else 8))
        if self.is_small and blur_rng is not None:
            points = _with_blurred_copies(points, start, blur_rng)
        self.axes, self.points, self.inputs = axes[:, :n_inputs].copy(), points, points[:, :n_inputs]

        first: Neighborhoods
        second: Neighborhoods
        if train.labels is not None:
            first = second = SameLabel(spread_labels(points, train.labels, n_jobs), start)
        elif train.pairs is not None:
            first = second = GivenPairs(train.pairs, len(rows), start)
        else:
            first = second = NearestShare(points, start, neighborhood or WIDE_SHARE, n_jobs)
            if (neighborhood or 0) < WIDEST_NEAR_SHARE and len(rows) >= FEWEST_ROWS_FOR_GROUPS:
                second = NearGroups(points, start, neighborhood or NEAR_SHARE, n_jobs)
                first = second if neighborhood else first
        self.sources = (first, second)

    def itq_directions(self, rng: np.random.Generator) -> np.ndarray:
        """(inputs, bits) weights of ITQ. With more bits than axes, several rotations stand side by side."""
        leading = self.inputs[0 if self.is_small else self.n_held_out : self.n_rows][:ITQ_ROWS, : self.n_bits]
        count = leading.shape[1]
        rotations = [itq_rotation(leading, rng, 50, self.n_jobs) for _ in range(-(-self.n_bits // count))]
        directions = np.zeros((self.inputs.shape[1], self.n_bits), np.float32)
        directions[:count] = np.hstack(rotations)[:, : self.n_bits]
        return directions / np.float32(np.sqrt(self.variances[:count].mean()))

    @cached
    def _held_out_search(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        if self.is_small or not self.n_held_out:
            return np.empty(0, np.int64), np.empty(0, np.int64), []
        base, relevant = self.sources[0].held_out_neighbors()
        queries = np.flatnonzero([len(places) for places in relevant])
        return base, queries, [relevant[query] for query in queries.tolist()]

    def held_out_map(self, values_of: Callable[[np.ndarray], np.ndarray]) -> float | None:
        """MAP of the held-out rows under the code `values_of(inputs) > 0`, or None if none of them has neighbours."""
        if self.is_small and self.n_held_out > 2:  # training rows may be known by heart, so none takes part
            held_out = slice(self.n_held_out)
            signs = np.packbits(values_of(self.inputs[held_out]) > 0, axis=1)
            return map_among(signs, rows=self.points[held_out], n_jobs=self.n_jobs)
        base, queries, relevant = self._held_out_search
        if not len(queries):
            return None

        def codes(rows: np.ndarray) -> np.ndarray:
            return np.packbits(by_blocks(lambda part: values_of(self.inputs[part]) > 0, rows, self.n_jobs), axis=1)

        return mean_average_precision(codes(base), codes(queries), relevant, n_jobs=self.n_jobs)
