"""The cells of cell-hash and their decoders.

A cell has too few rows to fit a decoder of its own, but enough for its principal axes. So one *pattern* is learned, on
Gaussian rows with the cells' mean variances, and each cell's decoder is that pattern laid on the cell's own axes.
"""

import numpy as np

from evohash.learning.axes import principal_axes
from evohash.learning.projection import by_blocks
from evohash.runtime.threads import thread_map
from evohash.search.cell_codes.encoding import nearest_cells
from evohash.search.cells.kmeans import ROUNDS, learn_centres
from evohash.search.cells.panels import as_panels
from evohash.search.cells.residual_code import CodeLearner, ResidualCode

KMEANS_ROUNDS = (*ROUNDS, 100, 100, 200, 400)
# A cell's axes come from its own rows, from those to which it is next nearest, and from some rows' worth of all cells.
NEAREST_CELLS, NEIGHBOUR_WEIGHT, POOLED_ROWS = 4, 0.3, 30

_MOST_ROWS = 1000
_OUTLIER_SQUARES = 9  # times the median
_SPARE_AXES, _AXIS_ROUNDS = 16, 3
_PATTERN_ROUNDS, _PATTERN_ROWS_PER_BIT, _PATTERN_UPHILL_FLIPS = 3, 128, 16


def learn_cells(
    rows: np.ndarray, n_cells: int, n_bits: int, rng: np.random.Generator, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """float32 centres (cells, dimensions) and decoders (cells, n_bits, dimensions), from rows in random order."""
    centres = learn_centres(rows, n_cells, rng, n_jobs, KMEANS_ROUNDS)
    decoders = np.zeros((n_cells, n_bits, rows.shape[1]), np.float32)
    if n_bits == 0:
        return centres, decoders
    panels, n_axes = as_panels(centres), min(n_bits, rows.shape[1])
    nearest = by_blocks(lambda block: nearest_cells(block, panels, n_cells, NEAREST_CELLS)[0], rows, n_jobs, 4096)
    pooled = _pooled_axes(rows, centres, nearest[:, 0], n_axes + _SPARE_AXES)
    own, beside = _members(nearest[:, :1], n_cells), _members(nearest[:, 1:], n_cells)

    def find_axes(cell: int) -> np.ndarray:
        sample = _weighted_sample(rows[own[cell]] - centres[cell], rows[beside[cell]], pooled)
        axes = _scaled_axes(sample, pooled[: n_axes + _SPARE_AXES])[:n_axes]
        decoders[cell, : len(axes)] = axes
        variances = np.square(decoders[cell, :n_axes], dtype=np.float64).sum(axis=1)
        return variances / max(variances.sum(), 1e-300) * len(own[cell])

    variances = np.sum(thread_map(find_axes, range(n_cells), n_jobs), axis=0)
    pattern = _learn_pattern(np.sqrt(variances / variances.sum() + 1e-12), n_bits, len(rows), rng)
    for decoder in decoders:
        decoder[:] = pattern @ decoder[:n_axes]
    return centres, decoders


def _members(cells: np.ndarray, n_cells: int) -> list[np.ndarray]:
    """For each cell, the first rows that name it."""
    order = np.argsort(cells.ravel(), kind="stable") // max(cells.shape[1], 1)
    ends = np.bincount(cells.ravel(), minlength=n_cells).cumsum()
    return [members[:_MOST_ROWS] for members in np.split(order, ends[:-1])]


def _without_outliers(residuals: np.ndarray) -> np.ndarray:
    """The rows, with those that would decide the axes alone cut to a length that does not."""
    squares = np.einsum("ij,ij->i", residuals, residuals)
    if not squares.any():
        return residuals
    limit = _OUTLIER_SQUARES * np.median(squares[squares > 0])
    return residuals * np.sqrt(limit / np.maximum(squares, limit))[:, None]


def _pooled_axes(rows: np.ndarray, centres: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    """As rows, the principal axes of all residuals, each as long as the deviation along it."""
    size = min(20_000, 2**24 // rows.shape[1])
    residuals = _without_outliers(rows[:size] - centres[cells[:size]])
    variances, axes = principal_axes(residuals if residuals.any() else rows[:size], 2 * count)
    return (axes * np.sqrt(variances)).T.astype(np.float32)


def _weighted_sample(residuals: np.ndarray, neighbours: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Rows M for which MᵀM estimates the cell's covariance. The others lend it their shape, but not their size."""
    residuals = _without_outliers(residuals)
    if not residuals.any():
        return pooled
    parts = [(residuals, float(len(residuals))), (pooled, POOLED_ROWS)]
    if len(neighbours) and (centred := _without_outliers(neighbours - neighbours.mean(axis=0))).any():
        parts.append((centred, NEIGHBOUR_WEIGHT * len(centred)))
    sizes = [np.square(part, dtype=np.float64).sum() for part, _ in parts]
    per_weight = sizes[0] / len(residuals) / sum(weight for _, weight in parts)
    return np.vstack(
        [
            part * np.float32(np.sqrt(per_weight * weight / size))
            for (part, weight), size in zip(parts, sizes, strict=True)
        ]
    )


def _scaled_axes(sample: np.ndarray, start: np.ndarray) -> np.ndarray:
    """As rows, about the first principal axes of MᵀM, each as long as the deviation along it."""
    basis = start.T / np.linalg.norm(start, axis=1)
    for _ in range(_AXIS_ROUNDS if len(start) < sample.shape[1] else 0):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    projected = (sample @ basis).astype(np.float64)
    variances, axes = np.linalg.eigh(projected.T @ projected)
    return (basis @ axes * np.sqrt(np.maximum(variances, 0))).T[::-1]


def _learn_pattern(deviations: np.ndarray, n_bits: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """(n_bits, axes): a decoder for Gaussian rows with these deviations, in units of them."""
    size = min(_PATTERN_ROWS_PER_BIT * n_bits, max(n_rows, 4 * n_bits), 2**15)

    def draw(count: int) -> np.ndarray:
        return rng.standard_normal((count, len(deviations)), np.float32) * deviations.astype(np.float32)

    code = CodeLearner(draw(max(size // 4, 4 * n_bits)), n_bits, rng).code()
    for number in range(_PATTERN_ROUNDS):
        rows = draw(size if number == _PATTERN_ROUNDS - 1 else max(size // 2, 4 * n_bits))
        code = ResidualCode(_regression(code.signs(rows, _PATTERN_UPHILL_FLIPS).signs, rows))
    return (code.decoder / deviations).astype(np.float32)


def _regression(signs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ridge = 1e-3 * len(signs) * np.eye(signs.shape[1])
    return np.linalg.solve(signs.T @ signs + ridge, signs.T @ rows).astype(np.float32)
