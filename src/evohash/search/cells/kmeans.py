"""K-means for cells: of about equal size, not moved by outliers, and the same on any number of threads."""

from collections.abc import Sequence

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans, thread_map
from evohash.search.cells.centres import Centres, find_nearest

# Points for each centre in each round. Early rounds move far, and need few.
ROUNDS = (12, 12, 12, 24, 24, 48, 48)
_OUTLIER_SQUARES = 9  # times the median of its cell
_STARVED_SHARE = 0.2


def nearest_centres(points: np.ndarray, centres: Centres, n_jobs: int | None = 1) -> tuple[np.ndarray, np.ndarray]:
    """For float32 points, the int32 number of the nearest centre and the squared distance to it."""
    fields, points = tuple(centres), np.require(points, np.float32, ["C", "W", "E"])
    cells, squares = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    thread_map(
        lambda span: find_nearest(fields, points[span], cells[span], squares[span]), spans(len(points), 2048), n_jobs
    )
    return cells, squares


def learn_centres(
    shuffled: np.ndarray, n_cells: int, rng: np.random.Generator, n_jobs: int | None = 1, rounds: Sequence[int] = ROUNDS
) -> np.ndarray:
    """float32 (n_cells, dimensions), from at least as many float32 points in random order."""
    centres, start = shuffled[:n_cells].copy(), n_cells
    for number, per_centre in enumerate(rounds):
        size = min(per_centre * n_cells, len(shuffled))
        start = start if start + size <= len(shuffled) else 0  # fresh points while they last
        points, start = shuffled[start : start + size], start + size
        cells, squares = nearest_centres(points, Centres.of(centres), n_jobs)
        counts = np.bincount(cells, minlength=n_cells)
        _move_to_means(points, cells, _weights(cells, squares, counts), centres)
        if number < len(rounds) - 2:
            _feed_the_starved(points, cells, squares, counts, centres, rng)
    return centres


def _weights(cells: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """1, but for points so far out that they would drag their centre away."""
    middles = (counts.cumsum() - counts + counts // 2)[cells]
    limits = _OUTLIER_SQUARES * squares[np.lexsort((squares, cells))][middles].astype(np.float64)
    return np.divide(limits, squares, out=np.ones(len(cells)), where=squares > limits)


@kernel
def _move_to_means(points: np.ndarray, cells: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> None:
    sums, totals = np.zeros(centres.shape), np.zeros(len(centres))
    for point in range(len(points)):
        cell, weight = cells[point], weights[point]
        totals[cell] += weight
        for column in range(points.shape[1]):
            sums[cell, column] += weight * points[point, column]
    for cell in range(len(centres)):
        for column in range(points.shape[1] if totals[cell] else 0):
            centres[cell, column] = sums[cell, column] / totals[cell]


def _feed_the_starved(
    points: np.ndarray,
    cells: np.ndarray,
    squares: np.ndarray,
    counts: np.ndarray,
    centres: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Move the centres of nearly empty cells to split crowded ones, which queries would visit most often."""
    starved = np.flatnonzero(counts < _STARVED_SHARE * counts.mean())
    chances = (squares > 0) * counts[cells].astype(np.float64) ** 2
    starved = starved[: np.count_nonzero(chances)]
    if len(starved):
        chosen = rng.choice(len(points), len(starved), replace=False, p=chances / chances.sum())
        centres[starved] = 0.9 * centres[cells[chosen]] + 0.1 * points[chosen]
