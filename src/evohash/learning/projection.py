"""A matrix product in which a row's result does not depend on the other rows.

BLAS sums in an order that depends on the batch, which would flip bits whose values lie near 0.
Here every result is one chain of multiply-adds in the order of the features.
"""

import numpy as np

from evohash.runtime.jit import kernel
from evohash.simd.floats import load, load_splat, multiply_add, store

PANEL = 16
TILE_ROWS = 6
BLOCK_ROWS = 16 * TILE_ROWS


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
