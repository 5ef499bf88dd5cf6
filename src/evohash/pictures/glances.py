"""A glance at a picture: enough to propose its copies and to align them roughly, without decoding it again."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from evohash.pictures import gist
from evohash.pictures.loading import Image, pillow

SIDE = 64
TURNS = range(8)  # bit 0 of a turn swaps the axes, then bit 1 flips x and bit 2 flips y
LAYOUT_DIMENSIONS = gist.DIMENSIONS // 3
VIEWS = INSIDE, MIDDLE, FRAME = range(3)

_MIDDLE_SHARE = 0.72  # of the width and height: the view that resembles a crop
_BORDER_SPREAD = 14  # grey levels, which leaves room for a JPEG's ringing
_LEAST_INSIDE = 0.3
_RECORD = np.dtype([("box", "<f4", 4), ("pixels", "u1", (SIDE, SIDE)), ("frame", "u1", (gist.SIDE, gist.SIDE))])


@dataclass(frozen=True)
class Glance:
    """Grey `pixels` of the `box` inside any plain border: its left, top, right and bottom as shares of the picture.

    `frame` is all of the picture, since two copies of a page or a screenshot seldom agree on where its border ends.
    """

    box: np.ndarray
    pixels: np.ndarray
    frame: np.ndarray

    @classmethod
    def at(cls, image: Image) -> "Glance":
        grey = image.convert("L")
        box = inside_borders(np.asarray(grey))
        shares = np.divide(box, image.size * 2, dtype=np.float32)
        return cls(shares, _squeezed(grey, SIDE, box), _squeezed(grey, gist.SIDE))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Glance":
        return cls(*np.frombuffer(content, _RECORD)[0])

    @property
    def has_border(self) -> bool:
        return self.box.tolist() != [0, 0, 1, 1]

    def to_bytes(self) -> bytes:
        return np.array((self.box, self.pixels, self.frame), _RECORD).tobytes()

    def layouts(self) -> np.ndarray:
        """Unit vectors from the grey GIST of each of the `VIEWS`."""
        image, margin = pillow().fromarray(self.pixels), SIDE * (1 - _MIDDLE_SHARE) / 2
        middle = _squeezed(image, gist.SIDE, (margin, margin, SIDE - margin, SIDE - margin))
        views = [_squeezed(image, gist.SIDE), middle, self.frame] if self.has_border else [self.frame, middle]
        roots = np.sqrt([gist.gist_of_channels(view[None]) for view in views])
        roots = roots if self.has_border else roots[[0, 1, 0]]
        roots -= roots.mean(axis=1, keepdims=True)
        return roots / np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1e-9)


def _squeezed(grey: Image, side: int, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    return np.asarray(grey.resize((side, side), pillow().Resampling.BILINEAR, box))


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    """A view of an array whose first axes are y and x."""
    pixels = pixels.swapaxes(0, 1) if turn & 1 else pixels
    return pixels[:: -1 if turn & 4 else 1, :: -1 if turn & 2 else 1]


def turn_matrix(turn: int) -> np.ndarray:
    """Where a point (x, y, 1) of the unit square goes."""
    matrix = np.eye(3)[[1, 0, 2] if turn & 1 else [0, 1, 2]]
    for axis in (0, 1):
        if turn & 2 << axis:
            matrix[axis] = matrix[2] - matrix[axis]
    return matrix


@cache
def layout_turns() -> np.ndarray:
    """For each turn, the order of a layout's values that gives the layout of the turned picture."""
    orders, areas = [], np.arange(gist.GRID**2).reshape(gist.GRID, gist.GRID)
    for turn in TURNS:
        filters: list[int] = []
        for count in gist.ORIENTATIONS:
            angles = np.arange(count) * (-1 if turn >> 1 in (1, 2) else 1)
            filters.extend(len(filters) + (count // 2 - angles if turn & 1 else angles) % count)
        orders.append((np.array(filters)[:, None] * areas.size + turned(areas, turn).ravel()).ravel())
    return np.array(orders)


def inside_borders(grey: np.ndarray) -> tuple[int, int, int, int]:
    """Twice, since a picture with a margin of its own may have been given a frame."""
    left, top, (bottom, right) = 0, 0, grey.shape
    for _ in range(2):
        rows = _inside(grey[top:bottom, left:right])
        if rows[1] - rows[0] >= _LEAST_INSIDE * grey.shape[0]:
            top, bottom = top + rows[0], top + rows[1]
        columns = _inside(grey[top:bottom, left:right].T)
        if columns[1] - columns[0] >= _LEAST_INSIDE * grey.shape[1]:
            left, right = left + columns[0], left + columns[1]
    return left, top, right, bottom


def _inside(lines: np.ndarray) -> tuple[int, int]:
    """The span that is left without the plain lines at either end, and the line that blends each with the picture."""
    if min(np.ptp(lines[0]), np.ptp(lines[-1])) > _BORDER_SPREAD // 3:
        return 0, len(lines)
    lows, highs = lines.min(axis=1), lines.max(axis=1)

    def border(step: int) -> int:
        spreads = np.maximum.accumulate(highs[::step]) - np.minimum.accumulate(lows[::step])
        width = int(np.count_nonzero(spreads <= _BORDER_SPREAD))
        return width + 1 if width and spreads[0] <= _BORDER_SPREAD // 3 else 0

    return border(1), len(lines) - border(-1)
