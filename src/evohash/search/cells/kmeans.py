"""K-means for cells: of about equal size, not moved by outliers, and the same on any number of threads."""

from collections.abc import Sequence

import numpy as np

from evohash.runtime.jit import bare_kernel
from evohash.runtime.threads import spans, thread_imap, thread_map
from evohash.search.cells.centres import Centres
from evohash.search.cells.space import block_rows
from evohash.vectors.rows import ComputedRows, Rows

# Points for each centre in each round. Early rounds move far, and need few.
ROUNDS = (12, 12, 12, 24, 24, 48, 48)
_OUTLIER_SQUARES = 9  # times the median of its cell
_STARVED_SHARE = 0.2
_ROUND_WITHIN, _MOST_MOVED = 0.15, 0.4  # of the points' mean length, and of a cell's radius


def learn_centres(
    shuffled: Rows,
    n_cells: int,
    rng: np.random.Generator,
    n_jobs: int | None = 1,
    rounds: Sequence[int] = ROUNDS,
    *,
    for_search: bool = False,
) -> np.ndarray:
    """float32 (n_cells, dimensions), from at least as many float32 points in random order."""
    centres, start = shuffled[:n_cells].copy(), n_cells
    sizes = np.linalg.norm(centres, axis=1)
    are_on_a_sphere = for_search and sizes.std() < _ROUND_WITHIN * sizes.mean()
    for number, per_centre in enumerate(rounds):
        size = min(per_centre * n_cells, len(shuffled))
        start = start if start + size <= len(shuffled) else 0  # fresh points while they last
        points = ComputedRows(shuffled.__getitem__, np.arange(start, start := start + size), centres.shape[1])
        cells, squares = _move_centres(points, centres, n_jobs)
        if are_on_a_sphere:
            _even_lengths(centres, spreads(cells, squares, n_cells))
        if number < len(rounds) - 2:
            _feed_the_starved(points, cells, squares, centres, rng)
    return centres


def spreads(cells: np.ndarray, squares: np.ndarray, n_cells: int) -> np.ndarray:
    """Each cell's mean squared distance from its centre, which no outlier inflates. 0 if it has no point."""
    counts = np.bincount(cells, minlength=n_cells)
    return (np.bincount(cells, squares * _weights(cells, squares, counts), n_cells) / counts.clip(1)).astype(np.float32)


def _even_lengths(centres: np.ndarray, spreads: np.ndarray) -> None:
    """In many dimensions a short centre is near every point, and its cell swallows rows that have nothing in common.

    With centres of one length, word tables need a tenth to a third fewer rows scanned. Tight cells hardly move.
    """
    lengths = np.linalg.norm(centres, axis=1) + np.float32(1e-18)
    if (usual := np.median(lengths)) ** 2 < np.median(spreads):
        most = _MOST_MOVED * np.sqrt(spreads)
        centres *= (1 + np.clip(usual - lengths, -most, most) / lengths)[:, None]


def _move_centres(points: Rows, centres: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each to the mean of its points. Returns their nearest centres and squared gaps before the move."""
    blocks, before = spans(len(points), block_rows(centres.shape[1])), Centres.of(centres)
    found = thread_map(lambda span: before.nearest(points[span]), blocks, n_jobs)
    cells, squares = map(np.concatenate, zip(*found, strict=True))
    weights, sums = _weights(cells, squares, np.bincount(cells)), np.zeros(centres.shape)
    for span, block in zip(blocks, thread_imap(points.__getitem__, blocks, n_jobs), strict=True):
        _add_points(block, cells[span], weights[span], sums)
    totals = np.bincount(cells, weights, len(centres))[:, None]
    np.divide(sums, totals, out=centres, where=totals > 0, casting="same_kind")
    return cells, squares


def _weights(cells: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """1, but for points so far out that they would drag their centre away."""
    middles = (counts.cumsum() - counts + counts // 2)[cells]
    limits = _OUTLIER_SQUARES * squares[np.lexsort((squares, cells))][middles].astype(np.float64)
    return np.divide(limits, squares, out=np.ones(len(cells)), where=squares > limits)


@bare_kernel
def _add_points(points: np.ndarray, cells: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(points)):
        cell, weight = cells[point], weights[point]
        for column in range(points.shape[1]):
            sums[cell, column] += weight * points[point, column]


def _feed_the_starved(
    points: Rows, cells: np.ndarray, squares: np.ndarray, centres: np.ndarray, rng: np.random.Generator
) -> None:
    """Move the centres of nearly empty cells to split crowded ones, which queries would visit most often."""
    counts = np.bincount(cells, minlength=len(centres))
    starved = np.flatnonzero(counts < _STARVED_SHARE * counts.mean())
    chances = (squares > 0) * counts[cells].astype(np.float64) ** 2
    starved = starved[: np.count_nonzero(chances)]
    if len(starved):
        chosen = rng.choice(len(points), len(starved), replace=False, p=chances / chances.sum())
        centres[starved] = 0.9 * centres[cells[chosen]] + 0.1 * points[chosen]
