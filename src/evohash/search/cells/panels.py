"""Points against many vectors at once: the centres of cells, or the columns of a decoder."""

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.simd.cell_panels import GROUP, PANEL, compare_group, compare_one, equal_in_panel
from evohash.simd.memory import aligned
from evohash.simd.words import lowest_bit

_POINTS_AT_ONCE = 4 * GROUP


def as_panels(vectors: np.ndarray) -> np.ndarray:
    """Read-only float32 (panels, dimensions, PANEL), filled up with zero vectors."""
    panels = aligned((-(-len(vectors) // PANEL), vectors.shape[1], PANEL), np.float32)
    numbers = np.arange(len(vectors))
    panels[numbers // PANEL, :, numbers % PANEL] = vectors
    panels.flags.writeable = False
    return panels


def projected(points: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """The inner product of each float32 point with each vector."""
    out = aligned((len(points), PANEL * len(panels)), np.float32)
    compare(points, panels, True, out)
    return out


@kernel
def compare(points: np.ndarray, panels: np.ndarray, is_product: bool, out: np.ndarray) -> None:
    """out[i, j]: the inner product or the squared distance of point i and vector j, the same in any batch.

    Distances are summed from differences, so they stay right for small cells far from the origin.
    """
    n_points = len(points)
    for first in range(0, n_points, _POINTS_AT_ONCE):
        last = min(first + _POINTS_AT_ONCE, n_points)
        for panel in range(len(panels)):
            _compare_with_panel(points, first, last, panels[panel], is_product, out, PANEL * panel)


@callee
def _compare_with_panel(
    points: np.ndarray, point: int, last: int, panel: np.ndarray, is_product: bool, out: np.ndarray, column: int
) -> None:
    while point + GROUP <= last:
        compare_group(points[point], len(panel), panel, is_product, out[point, column:], out.shape[1])
        point += GROUP
    while point < last:
        compare_one(points[point], len(panel), panel, is_product, out[point, column:], 0)
        point += 1


@callee
def place_of(values: np.ndarray, at: int, count: int, value: float) -> int:
    """The first place of `value` among `count` values from `at`, a multiple of PANEL. `at` if it is not there."""
    for place in range(at, at + count, PANEL):
        equal = equal_in_panel(values, place, value)
        if equal != 0:
            return place + lowest_bit(equal)
    return at
