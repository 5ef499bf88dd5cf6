"""A training set as the ranking learners see it: coordinates, and the batches to learn from."""

import numpy as np

from evohash.learning.axes import itq_rotation, principal_axes
from evohash.learning.calibration import place_queries, scaled_queries, unscaled
from evohash.learning.label_spreading import spread_labels
from evohash.learning.neighborhoods import (
    FEWEST_QUERIES,
    WIDE_SHARE,
    GivenPairs,
    NearestShare,
    NearGroups,
    NearQueries,
    Neighborhoods,
    SameLabel,
    SharedLabel,
    WideQueries,
    are_unlike,
    with_made_up_queries,
)
from evohash.learning.projection import by_blocks
from evohash.learning.scaling import Scaling
from evohash.learning.training import MAX_QUERIES, TrainingSet
from evohash.runtime.threads import spans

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
COMPARED_ROWS = 4000


def _with_blurred_copies(points: np.ndarray, start: int, rng: np.random.Generator) -> np.ndarray:
    """The points, then copies of those from `start` on, mixed with Gaussian noise of the same covariance."""
    blur = min(0.8, 0.7 * (200 / len(points)) ** 0.25)
    sources = rng.integers(start, len(points), min(MOST_BLURRED_ROWS, 50 * len(points)))
    both, spread = points[np.concatenate([np.arange(len(points)), sources])], points.std(axis=0)
    for span in spans(len(sources), 1024):
        copies = both[len(points) :][span]
        noise = rng.standard_normal(copies.shape, np.float32) * spread
        copies[:] = (1 - blur**2) ** 0.5 * copies + blur * noise
    return both


def _unlike_queries(train: TrainingSet, scaling: Scaling, axes: np.ndarray) -> np.ndarray | None:
    """For queries that are like the rows, the rows themselves are the better sample."""
    if train.queries is None:
        return None
    rows = train.rows[:COMPARED_ROWS]
    if scaling.metric.is_inner_product:
        rows = scaled_queries(unscaled(rows, scaling), scaling)
    queries = scaled_queries(train.queries[:COMPARED_ROWS], scaling)
    return train.queries if are_unlike(queries @ axes, rows @ axes) else None


class RankingTask:
    """`inputs` are the rows' coordinates on `axes`.

    `sources` are the two kinds of batch to learn from. They leave out the first `n_held_out` rows.
    Given `blur_rng`, a small unlabelled set is followed by blurred copies of its rows.
    Real queries that are unlike the rows search the rows in the batches, and some of them are held out instead.
    With `learns_product`, rows stand in for them under the inner product, whose queries are always unlike its rows.
    `queries` are kept as `scaling` gives them, which under the inner product is not the scaling that was passed.
    """

    def __init__(
        self,
        train: TrainingSet,
        scaling: Scaling,
        n_bits: int,
        neighborhood: float | None,
        n_jobs: int | None,
        blur_rng: np.random.Generator | None = None,
        *,
        learns_product: bool = False,
    ) -> None:
        rows, self.n_jobs, self.n_bits = train.rows, n_jobs, n_bits
        variances, axes = principal_axes(rows[:AXES_ROWS], max(DISTANCE_AXES, n_bits), n_jobs)
        enough = 1 + int(np.searchsorted(np.cumsum(variances), INPUT_VARIANCE * variances.sum()))
        self.is_supervised = train.is_supervised  # then an axis of little variance may still tell the classes apart
        most = max(INPUT_AXES, 3 * n_bits // 2)
        n_inputs = most if self.is_supervised else max(min(enough, most), n_bits)
        self.variances = variances[:n_inputs] * INPUT_LENGTH**2 / variances.sum()
        axes = (axes * INPUT_LENGTH / np.sqrt(variances.sum())).astype(np.float32)
        points = self._projected(rows, axes)
        self.n_rows, self.is_small = len(rows), len(rows) < FEW_ROWS and not self.is_supervised
        self.n_held_out = start = min(HELD_OUT_ROWS, len(rows) // (4 if self.is_small else 8))
        if self.is_small and blur_rng is not None:
            points = _with_blurred_copies(points, start, blur_rng)
        self.axes, self.points, self.inputs = axes[:, :n_inputs].copy(), points, points[:, :n_inputs]

        self.scaling = scaling
        self.queries: np.ndarray | None = None
        self.query_points, self.query_inputs = self.points, self.inputs
        queries = _unlike_queries(train, scaling, axes)
        if queries is not None:
            neighborhood = neighborhood or NEAR_SHARE
        elif learns_product and scaling.metric.is_inner_product and len(rows) >= FEWEST_QUERIES:
            queries = unscaled(rows[: min(MAX_QUERIES, 2**24 // rows.shape[1])], scaling)
        is_near = (neighborhood or 0) < WIDEST_NEAR_SHARE and len(rows) >= FEWEST_ROWS_FOR_GROUPS

        wide: Neighborhoods
        near: Neighborhoods
        if train.labels is not None and train.labels.ndim == 2:
            wide = near = SharedLabel(train.labels, start)
        elif train.labels is not None:
            wide = near = SameLabel(spread_labels(points, train.labels, n_jobs), start)
        elif train.pairs is not None:
            wide = near = GivenPairs(train.pairs, len(rows), start)
        elif queries is not None:
            self._take_queries(train, queries, axes)
            given = points, self.query_points, self.n_held_out
            wide = near = WideQueries(*given, neighborhood or WIDE_SHARE, n_jobs)
            if is_near:
                near = NearQueries(*given, neighborhood or NEAR_SHARE, n_jobs)
        else:
            wide = near = NearestShare(points, start, neighborhood or WIDE_SHARE, n_jobs)
            if is_near:
                near = NearGroups(points, start, neighborhood or NEAR_SHARE, n_bits, n_jobs)
        self.sources = (near if neighborhood else wide, near)

    def _projected(self, rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
        return by_blocks(lambda block: block @ axes, rows, self.n_jobs, 4096)

    def _take_queries(self, train: TrainingSet, queries: np.ndarray, axes: np.ndarray) -> None:
        rng, n_held_out = np.random.default_rng([train.seed, 0, 5]), min(HELD_OUT_ROWS, len(queries) // 4)
        queries = with_made_up_queries(queries, n_held_out, train.rows, self.scaling, rng)
        self.query_points = self._projected(scaled_queries(queries, self.scaling, textbook=True), axes)
        if self.scaling.metric.is_inner_product:
            itq = self.axes @ self.itq_directions(rng)
            train.query_scaling = self.scaling = place_queries(train, self.scaling, itq.__rmatmul__, itq.__rmatmul__)
        self.queries, self.n_held_out = scaled_queries(queries, self.scaling), n_held_out
        self.query_inputs = self._projected(self.queries, self.axes)

    def itq_directions(self, rng: np.random.Generator) -> np.ndarray:
        """(inputs, bits) weights of ITQ. With more bits than axes, several rotations stand side by side."""
        leading = self.inputs[0 if self.is_small else self.n_held_out : self.n_rows][:ITQ_ROWS, : self.n_bits]
        count = leading.shape[1]
        rotations = [itq_rotation(leading, rng, 50, self.n_jobs) for _ in range(-(-self.n_bits // count))]
        directions = np.zeros((self.inputs.shape[1], self.n_bits), np.float32)
        directions[:count] = np.hstack(rotations)[:, : self.n_bits]
        return directions / np.float32(np.sqrt(self.variances[:count].mean()))
