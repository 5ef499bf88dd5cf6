"""Functions of rows whose result for a row depends neither on the other rows nor on the threads.

BLAS sums in an order that depends on the batch, which would flip bits whose values lie near 0.
In `project`, every result is one chain of multiply-adds in the order of the features.
"""

from collections.abc import Callable

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans, thread_map
from evohash.simd.floats import load, load_splat, multiply_add, store

PANEL = 16
TILE_ROWS = 6
BLOCK_ROWS = 16 * TILE_ROWS

MEDIAN_ROWS = 30_000

RowFunction = Callable[[np.ndarray], np.ndarray]


def project(rows: np.ndarray, weights: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """rows @ weights + bias, in float32."""
    rows = np.ascontiguousarray(rows, np.float32).view()
    rows.flags.writeable = False  # one compilation serves both kinds
    if rows.ndim != 2 or weights.ndim != 2 or rows.shape[1] != len(weights):
        raise ValueError(f"Cannot multiply rows of shape {rows.shape} by weights of shape {weights.shape}.")
    n_inputs, n_outputs = weights.shape
    n_panels = -(-n_outputs // PANEL)
    padded = np.zeros((n_inputs + 1, n_panels * PANEL), np.float32)
    padded[1:, :n_outputs] = weights
    if bias is not None:
        padded[0, :n_outputs] = bias
    panels = np.ascontiguousarray(padded.reshape(n_inputs + 1, n_panels, PANEL).transpose(1, 0, 2))
    out = np.empty((len(rows), n_panels * PANEL), np.float32)
    _multiply(rows, panels, out)
    return np.ascontiguousarray(out[:, :n_outputs])


@kernel
def _multiply(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """A 6 x 16 tile of `out` stays in registers. Past the last row, a tile repeats that row."""
    n, d = rows.shape
    width = out.shape[1]
    for block in range(0, n, BLOCK_ROWS):
        for panel in range(len(panels)):
            start = panel * (d + 1) * PANEL
            for r0 in range(block, min(block + BLOCK_ROWS, n), TILE_ROWS):
                r1, r2, r3 = min(r0 + 1, n - 1), min(r0 + 2, n - 1), min(r0 + 3, n - 1)
                r4, r5 = min(r0 + 4, n - 1), min(r0 + 5, n - 1)
                a0 = a1 = a2 = a3 = a4 = a5 = load(panels, start)
                b0 = b1 = b2 = b3 = b4 = b5 = load(panels, start + 8)
                for k in range(d):
                    left, right = load(panels, start + (k + 1) * PANEL), load(panels, start + (k + 1) * PANEL + 8)
                    x = load_splat(rows, r0 * d + k)
                    a0, b0 = multiply_add(x, left, a0), multiply_add(x, right, b0)
                    x = load_splat(rows, r1 * d + k)
                    a1, b1 = multiply_add(x, left, a1), multiply_add(x, right, b1)
                    x = load_splat(rows, r2 * d + k)
                    a2, b2 = multiply_add(x, left, a2), multiply_add(x, right, b2)
                    x = load_splat(rows, r3 * d + k)
                    a3, b3 = multiply_add(x, left, a3), multiply_add(x, right, b3)
                    x = load_splat(rows, r4 * d + k)
                    a4, b4 = multiply_add(x, left, a4), multiply_add(x, right, b4)
                    x = load_splat(rows, r5 * d + k)
                    a5, b5 = multiply_add(x, left, a5), multiply_add(x, right, b5)
                for row, a, b in ((r0, a0, b0), (r1, a1, b1), (r2, a2, b2), (r3, a3, b3), (r4, a4, b4), (r5, a5, b5)):
                    store(out, row * width + panel * PANEL, a)
                    store(out, row * width + panel * PANEL + 8, b)


def by_blocks(function: RowFunction, rows: np.ndarray, n_jobs: int | None, size: int = 1024) -> np.ndarray:
    return np.concatenate(thread_map(lambda span: function(rows[span]), spans(len(rows), size), n_jobs))


def medians(function: RowFunction, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """For each column of `function(rows)`, the threshold that parts it most evenly.

    It lies halfway between two values and never on one, so copies of a row cannot make a bit constant.
    """
    columns = np.sort(by_blocks(function, rows[:MEDIAN_ROWS], n_jobs).T.copy())
    imbalance = np.abs(np.arange(1, columns.shape[1], dtype=np.float32) - columns.shape[1] / 2)
    below = np.where(columns[:, :-1] < columns[:, 1:], imbalance, np.inf).argmin(axis=1)
    return np.take_along_axis(columns, below[:, None] + [0, 1], 1).mean(axis=1)
