"""Batches for the ranking loss in which the queries are not among the rows."""

from collections.abc import Sequence

import numpy as np

from evohash.learning.neighborhoods import CHECK_ROWS, first_distinct, nearest_columns
from evohash.learning.ranking_loss import Batch
from evohash.learning.scaling import Scaling
from evohash.metrics.neighbors import exact_neighbors
from evohash.vectors.metric import EUCLIDEAN, unit_rows

N_NEAREST = 10
BATCH_NEIGHBORS = 4
FEWEST_QUERIES = 50  # fewer say too little about the others
ENOUGH_QUERIES = 20_000
LEAST_DIFFERENCE = 0.01
MOST_BLUR = 0.8


def are_unlike(queries: np.ndarray, rows: np.ndarray) -> bool:
    """By the Fréchet distance between their means and spreads on each axis, beyond what chance gives."""
    if len(queries) < FEWEST_QUERIES:
        return False
    gaps = [measure(queries, axis=0) - measure(rows, axis=0) for measure in (np.mean, np.std)]
    chance = 6 / len(queries) + 6 / len(rows)
    return bool(np.square(gaps).sum() > (LEAST_DIFFERENCE + chance) * rows.var(axis=0).sum())


def with_made_up_queries(
    queries: np.ndarray, n_held_out: int, rows: np.ndarray, scaling: Scaling, rng: np.random.Generator
) -> np.ndarray:
    """A few queries would be learnt by heart. So they are followed by mixtures of one of them and a scaled row."""
    count = min(ENOUGH_QUERIES, 4 * len(rows), 2**24 // rows.shape[1]) - len(queries)
    if count <= 0:
        return queries
    points = unit_rows(queries) if scaling.metric.opcode != EUCLIDEAN else queries.astype(np.float64)
    centre = points[n_held_out:].mean(axis=0)
    offsets, noise = points[n_held_out:] - centre, rows[rng.integers(len(rows), size=count), : len(centre)]
    size = np.sqrt(np.square(offsets / scaling.deviation).mean() / np.square(noise).mean()) * scaling.deviation
    blur = MOST_BLUR * min(1, len(centre) / len(offsets)) ** 0.25
    made_up = centre + (1 - blur**2) ** 0.5 * offsets[rng.integers(len(offsets), size=count)] + blur * size * noise
    return np.vstack([points, made_up])


class WideQueries:
    """Random queries and random rows. A query's neighbours are the nearest `share` of those rows.

    The first `n_held_out` queries are never drawn.
    """

    is_near = False

    def __init__(self, points: np.ndarray, queries: np.ndarray, n_held_out: int, share: float, n_jobs: int | None):
        self.points, self.queries, self.n_held_out, self.share, self.n_jobs = points, queries, n_held_out, share, n_jobs

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        rows = rng.choice(len(self.points), min(size, len(self.points)), replace=False)
        return self._with_nearest(self._some_queries(size, rng), rows, round(self.share * len(rows)))

    def _some_queries(self, size: int, rng: np.random.Generator) -> np.ndarray:
        n_queries = len(self.queries) - self.n_held_out
        return self.n_held_out + rng.choice(n_queries, min(size, n_queries), replace=False)

    def _with_nearest(self, queries: np.ndarray, rows: np.ndarray, count: int) -> Batch:
        points, count = self.points[rows], max(1, min(count, len(rows) - 1))
        halves = np.einsum("ij,ij->i", points, points) / 2
        nearest = nearest_columns(self.queries[queries] @ points.T, halves, count, False)
        return Batch(rows, np.arange(len(queries) + 1) * count, nearest.ravel(), queries=queries)

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        base = self.points[:CHECK_ROWS]
        count = max(1, round(self.share * len(base)))
        nearest = exact_neighbors(base, self.queries[: self.n_held_out], count, n_jobs=self.n_jobs)[1]
        return np.arange(len(base)), list(nearest)


class NearQueries(WideQueries):
    """Queries, each with one of its nearest rows. Those of the other queries are the rows to rank behind them."""

    is_near = True

    def __init__(self, points: np.ndarray, queries: np.ndarray, n_held_out: int, share: float, n_jobs: int | None):
        super().__init__(points, queries, n_held_out, share, n_jobs)
        self.nearest = exact_neighbors(points, queries, N_NEAREST, n_jobs=n_jobs)[1].astype(np.int32)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        queries = self._some_queries(size, rng)
        wanted = self.nearest[queries, rng.integers(N_NEAREST, size=len(queries))]
        rows = first_distinct(np.concatenate([wanted, rng.integers(len(self.points), size=size)]), size)
        return self._with_nearest(queries, rows, BATCH_NEIGHBORS)
