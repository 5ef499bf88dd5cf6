"""Made-up pictures with the statistics of photographs, for a hasher that has too few real ones to learn from."""

import numpy as np

from evohash.pictures.gist import SIDE, gist
from evohash.pictures.recipes import Recipe

_SHAPES = 14


def stand_in_rows(recipe: Recipe, real: np.ndarray, count: int) -> np.ndarray:
    """Always the same ones. A network is too slow to describe made-up pictures, so it gets random directions."""
    rng = np.random.default_rng(0)
    if recipe["name"] == "gist":
        return np.array([gist(_dead_leaves(rng)) for _ in range(count)])
    return rng.standard_normal((count, real.shape[1]), np.float32) * real.std()


def _dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Overlapping boxes and ellipses of all sizes, some textured (Lee, Mumford and Huang, 2001)."""
    side = 2 * SIDE

    def uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (_SHAPES, 1, 1)).astype(np.float32)

    places = np.linspace(0, 1, side, dtype=np.float32)
    x, y = places - uniform(0, 1), places[:, None] - uniform(0, 1)
    angle = uniform(0, np.pi) * (uniform(0, 1) > rng.uniform())  # scenes favour upright and level edges
    size, stretch = np.exp(-np.sort(uniform(0, 3), axis=0)), np.exp(uniform(-1, 1))
    along = np.abs(x * np.cos(angle) + y * np.sin(angle)) / (size * stretch)
    across = np.abs(y * np.cos(angle) - x * np.sin(angle)) * (stretch / size)
    covers = np.where(uniform(0, 1) > 0.5, np.maximum(along, across), along**2 + across**2) < 1
    top = (covers * np.arange(_SHAPES, dtype=np.uint8)[:, None, None]).max(axis=0)
    colours = rng.normal(0, 1, (_SHAPES, 1)) + rng.normal(0, 0.5 * rng.uniform() ** 2, (_SHAPES, 3))
    texture = (rng.exponential(0.3, _SHAPES) * rng.uniform())[top] * rng.standard_normal((side, side))
    pixels = np.minimum(100 * np.exp(rng.uniform(0.2, 0.9) * (colours[top] + texture[..., None])), 255)
    return (pixels[::2, ::2] + pixels[1::2, ::2] + pixels[::2, 1::2] + pixels[1::2, 1::2]) / 4
