"""Small real data that comes with scikit-learn, in place of the papers' downloads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits, load_sample_images

_SQUARE, _SQUARES_ACROSS, _N_DIRECTIONS = 4, 4, 8


class StandIn(NamedTuple):
    name: str
    description: str
    load: Callable[[], tuple[np.ndarray, np.ndarray | None]]  # rows and labels


def patch_descriptors(grey: np.ndarray) -> np.ndarray:
    """For each patch of 16 x 16 pixels, a histogram of gradient directions in each of its 16 squares, as in SIFT."""
    down, across = np.gradient(grey)
    turns = np.arctan2(down, across)[..., None] / (2 * np.pi) * _N_DIRECTIONS - np.arange(_N_DIRECTIONS)
    shares = np.maximum(1 - np.abs((turns + _N_DIRECTIONS / 2) % _N_DIRECTIONS - _N_DIRECTIONS / 2), 0)
    squares = _tiles(shares * np.hypot(down, across)[..., None], _SQUARE).sum(axis=(-2, -1))
    rows = _tiles(squares, _SQUARES_ACROSS).reshape(-1, _N_DIRECTIONS * _SQUARES_ACROSS**2)
    rows = rows[rows.any(axis=1)]
    rows = np.minimum(rows / np.linalg.norm(rows, axis=1, keepdims=True), 0.2)
    return np.minimum(512 * rows / np.linalg.norm(rows, axis=1, keepdims=True), 255).astype(np.uint8)


def _tiles(picture: np.ndarray, side: int) -> np.ndarray:
    return sliding_window_view(picture, (side, side), axis=(0, 1))[::side, ::side]


def _photo_patches() -> tuple[np.ndarray, None]:
    rows = np.vstack([patch_descriptors(photo.mean(axis=2)) for photo in load_sample_images().images])
    return np.unique(rows, axis=0), None


PATCHES = StandIn("photo-patches", "SIFT-like descriptors of patches of scikit-learn's two photos", _photo_patches)
DIGITS = StandIn("digits", "scikit-learn's handwritten digits of 8 x 8 pixels", lambda: load_digits(return_X_y=True))
