"""Batches for the ranking loss. What they call neighbours decides what a code is good at."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from evohash.learning.ranking_loss import Batch
from evohash.learning.scaling import Scaling
from evohash.learning.supervision import UNLABELLED, LabelMates, Pairs, is_labelled, share_a_label
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import rows_with_equal_label
from evohash.runtime.jit import kernel
from evohash.vectors.metric import EUCLIDEAN, unit_rows

WIDE_SHARE = 0.02
GROUP_ROWS, MOST_GROUP_ROWS = 16, 128
FEWEST_GROUP_NEIGHBORS = 3
N_CENTRES = 8000
CENTRE_DIMENSIONS = 96  # groups need only be near; neighbours within a batch are found on all axes
CHECK_ROWS = 20_000

N_NEAREST = 10
BATCH_NEIGHBORS = 4
FEWEST_QUERIES = 50  # fewer say too little about the others
ENOUGH_QUERIES = 20_000
LEAST_DIFFERENCE = 0.01
MOST_BLUR = 0.8


class Neighborhoods(Protocol):
    """Draws batches from the rows numbered `start` and up. Those before are held out."""

    is_near: bool  # whether a batch is made to hold the very nearest

    def draw(self, size: int, rng: np.random.Generator) -> Batch: ...

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        """Numbers of rows to search, and for each held-out row the places among them of its neighbours."""
        ...


def first_distinct(numbers: np.ndarray, size: int) -> np.ndarray:
    return numbers[np.sort(np.unique(numbers, return_index=True)[1])][:size]


class NearestShare:
    """Random rows. A row's neighbours are the nearest `share` of the batch."""

    is_near = False

    def __init__(self, points: np.ndarray, start: int, share: float, n_jobs: int | None) -> None:
        self.points, self.start, self.share, self.n_jobs = points, start, share, n_jobs

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        n_rows = len(self.points) - self.start
        rows = self.start + rng.choice(n_rows, min(size, n_rows), replace=False)
        return self._with_nearest(rows, round(self.share * len(rows)))

    def _with_nearest(self, rows: np.ndarray, count: int) -> Batch:
        points, count = self.points[rows], max(1, min(count, len(rows) - 2))
        closeness = points @ points.T.copy()
        nearest = nearest_columns(closeness, closeness.diagonal() / 2, count, True)
        return Batch(rows, np.arange(len(rows) + 1) * count, nearest.ravel())

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        base = self.points[self.start : self.start + CHECK_ROWS]
        count = max(1, round(self.share * len(base)))
        nearest = exact_neighbors(base, self.points[: self.start], count, n_jobs=self.n_jobs)[1]
        return self.start + np.arange(len(base)), list(nearest)


class NearGroups(NearestShare):
    """Groups of rows from around one centre each, so that a batch holds pairs as near as the nearest `share`.

    A long code never mistakes the rows of other groups for neighbours and learns nothing from them, so its groups grow.
    """

    is_near = True

    def __init__(self, points: np.ndarray, start: int, share: float, n_bits: int, n_jobs: int | None) -> None:
        super().__init__(points, start, share, n_jobs)
        self.group_rows = int(np.clip(GROUP_ROWS * (n_bits / 64) ** 1.5, GROUP_ROWS, MOST_GROUP_ROWS))
        leading = np.ascontiguousarray(points[start:, :CENTRE_DIMENSIONS])
        reach = int(np.clip(4 * share * len(leading), 4 * self.group_rows, 1000))
        self.around = start + exact_neighbors(leading, leading[:N_CENTRES], reach, n_jobs=n_jobs)[1].astype(np.int32)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        count = min(self.group_rows, size // 2)
        around = self.around[rng.integers(len(self.around), size=size // count * 5 // 4)]
        # The smallest of these keys are a sample without repeats whose ranks are log-uniform.
        keys = rng.standard_exponential(around.shape, np.float32) * np.arange(around.shape[1], dtype=np.float32)
        members = np.take_along_axis(around, np.argpartition(keys, count, axis=1)[:, :count], axis=1)
        return self._with_nearest(first_distinct(members.ravel(), size), max(FEWEST_GROUP_NEIGHBORS, count // 16))


@kernel
def nearest_columns(products: np.ndarray, halves: np.ndarray, count: int, skips_own: bool) -> np.ndarray:
    """From dot products, (queries, rows), and half the rows' squared lengths: each query's nearest rows, in order."""
    n_queries, n = products.shape
    nearest, gaps = np.zeros((n_queries, count), np.uint16), np.empty(count, np.float32)
    for i in range(n_queries):
        limit = np.float32(np.inf)
        for place in range(count):
            gaps[place] = limit
        for j in range(n):
            gap = halves[j] - products[i, j]
            if gap < limit and not (skips_own and j == i):
                place = count - 1
                while place and gaps[place - 1] > gap:
                    gaps[place], nearest[i, place] = gaps[place - 1], nearest[i, place - 1]
                    place -= 1
                gaps[place], nearest[i, place] = gap, j
                limit = gaps[count - 1]
    return nearest


class SameLabel:
    """Labelled rows, each drawn with a classmate so that small classes have neighbours in the batch too."""

    is_near = False

    def __init__(self, labels: np.ndarray, start: int) -> None:
        self.labels, self.start = labels, start
        usable = start + np.flatnonzero(labels[start:] != UNLABELLED)
        self.by_class = usable[np.argsort(labels[usable], kind="stable")]
        self.classes = labels[self.by_class]

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(self.by_class, size)
        low, high = (np.searchsorted(self.classes, self.labels[chosen], side) for side in ("left", "right"))
        rows = first_distinct(np.column_stack([chosen, self.by_class[rng.integers(low, high)]]).ravel(), size)
        return Batch.of_mask(rows, self.labels[rows, None] == self.labels[rows])

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        return self.by_class, rows_with_equal_label(self.classes, self.labels[: self.start])


class SharedLabel:
    """As `SameLabel`, for rows with several labels."""

    is_near = False

    def __init__(self, table: np.ndarray, start: int) -> None:
        self.table, self.start, self.mates = table, start, LabelMates(table[start:])
        self.usable = start + np.flatnonzero(is_labelled(table[start:]))

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(self.mates.rows, size if len(self.mates.rows) else 0)
        ends = self.start + np.column_stack([chosen, self.mates.of(chosen, rng)]).ravel()
        rows = first_distinct(np.concatenate([ends, rng.choice(self.usable, size)]), size)
        return Batch.of_mask(rows, share_a_label(self.table[rows], self.table[rows]))

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        base = self.usable[:CHECK_ROWS]
        return base, list(map(np.flatnonzero, share_a_label(self.table[: self.start], self.table[base])))


class GivenPairs:
    """Both ends of listed pairs. Pairs that are not listed count as non-neighbours, and listed ones more so."""

    is_near = False

    def __init__(self, pairs: Pairs, n_rows: int, start: int) -> None:
        self.start = start
        both_ways = np.concatenate([pairs.first, pairs.second]), np.concatenate([pairs.second, pairs.first])
        self.votes = csr_array((np.tile(np.where(pairs.is_neighbor, 1, -1), 2), both_ways), (n_rows, n_rows))
        usable = np.minimum(pairs.first, pairs.second) >= start
        self.near = np.column_stack([pairs.first, pairs.second])[usable & pairs.is_neighbor]
        self.n_rows = n_rows

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        ends = self.near[rng.integers(len(self.near), size=size)] if len(self.near) else np.empty((0, 2), np.int64)
        listed = self.votes[ends[: size // 2].ravel()]
        strangers = rng.permutation(listed.indices[(listed.data < 0) & (listed.indices >= self.start)])[: size // 4]
        others = rng.integers(self.start, self.n_rows, size)
        rows = first_distinct(np.concatenate([ends[: size * 3 // 8].ravel(), strangers, ends.ravel(), others]), size)
        votes = self.votes[rows][:, rows].toarray()
        return Batch.of_mask(rows, votes > 0, np.nonzero(votes < 0))

    def held_out_neighbors(self) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        near = self.votes[: self.start, self.start :] > 0
        return np.arange(self.start, self.n_rows), np.split(near.indices, near.indptr[1:-1])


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
