"""A row's distance from both its layers of bits, for a search that has no vectors. See estimates.py for the terms.

The second layer's levels y and its decoder V give back what the first leaves of the residual:

    r  ≈  shrink * gain * W b  +  error bar * V y
"""

from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.cells.estimates import Cells, Probes, beyond_centre
from evohash.search.cells.panels import compare
from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES
from evohash.simd.cell_panels import PANEL
from evohash.simd.distances import inner_products, squared_gap
from evohash.simd.layers import factor_at, first_product, second_product
from evohash.simd.words import prefetch
from evohash.vectors.metric import COSINE, DOT


class Second(NamedTuple):
    """V has a part for each of some equal bands of the dimensions, so that its size grows only as they do."""

    shrink: float
    runs: np.ndarray
    curves: np.ndarray
    decoder: np.ndarray  # (panels, dimensions of a band, PANEL)
    bands: np.ndarray  # each band's first panel, and the end
    projected_centres: np.ndarray


@kernel
def project(points: np.ndarray, decoder: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Vᵀ times each point."""
    out, width = np.empty((len(points), PANEL * len(decoder)), np.float32), decoder.shape[1]
    for band in range(len(bands) - 1):
        own = np.zeros((len(points), width), np.float32)
        part = np.empty((len(points), PANEL * (bands[band + 1] - bands[band])), np.float32)
        for point in range(len(points)):
            for column in range(min(width, points.shape[1] - band * width)):
                own[point, column] = points[point, band * width + column]
        compare(own, decoder[bands[band] : bands[band + 1]], band >= 0, part)
        for point in range(len(points)):
            for column in range(part.shape[1]):
                out[point, PANEL * bands[band] + column] = part[point, column]
    return out


@kernel
def aim(cells: Cells, probes: Probes, fields: tuple | None) -> Any:
    """What `refined_distance` needs of some queries: the second layer, Vᵀq, and room for each cell's exact gap."""
    if fields is None:
        return None
    second = Second(*fields)
    gaps = np.full((len(probes.points), len(cells.starts)), np.nan, np.float32)
    return second, project(probes.points, second.decoder, second.bands), gaps


@callee
def _code_start(cells: Cells, slot: int) -> int:
    return slot // BLOCK * cells.blocks.shape[1] + 4 * (slot % 16) + slot % BLOCK // 16


@callee
def fetch_codes(cells: Cells, slot: int) -> None:
    start = _code_start(cells, slot)
    for byte in range(start, start + cells.blocks.shape[1], BLOCK):
        prefetch(cells.blocks, byte)


@callee
def _cell_at(starts: np.ndarray, slot: int) -> int:
    cell, size = 0, len(starts) - 1
    while size > 1:
        half = size // 2
        cell, size = cell + half * (starts[np.uint64(cell + half)] <= slot), size - half
    return cell


@callee
def refined_distance(cells: Cells, probes: Probes, aimed: tuple, query: int, slot: int, code: np.ndarray) -> float:
    (second, projected, gaps), cell = aimed, _cell_at(cells.starts, slot)
    if np.isnan(gaps[query, cell]):
        point, centre = probes.points[query], cells.centres[0][cell]
        gaps[query, cell] = -2 * inner_products(point, centre)[0] if cells.opcode == DOT else squared_gap(point, centre)
    share, width = beyond_centre(cells, cell, gaps[query, cell])[0], cells.blocks.shape[1] // BLOCK - FACTOR_BYTES
    at = slot // BLOCK * cells.blocks.shape[1] + BLOCK * width + 4 * (slot % BLOCK)
    offset, halves = factor_at(cells.blocks, at, 0, -1), at + 4 * BLOCK
    gain, bar = factor_at(cells.blocks, halves, 0, -0x10000), factor_at(cells.blocks, halves, 16, -1)
    # A central cell's offsets hold the whole term with Wᵀc, of which only the shrunk part is due.
    own, theirs, due = (
        probes.projected[query],
        cells.projected_centres[cell],
        1 - cells.is_central[cell] / second.shrink,
    )
    first = first_product(cells.blocks, _code_start(cells, slot), 8 * width, own, theirs, share * due)
    rest = second_product(code, second.runs, second.curves, projected[query], second.projected_centres[cell], share)
    estimate = gaps[query, cell] - 2 * (second.shrink * gain * first + bar * np.float64(rest))
    factor = probes.factors[query]
    if cells.opcode == DOT:
        return (estimate - 2 * share * offset) / factor if factor > 0 else 0.0
    squared = max(estimate + offset, 0.0) / factor / factor
    return min(squared / 2, 2.0) if cells.opcode == COSINE else np.sqrt(squared)
