"""Models of pictures: fitting one, and its limits for duplicates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.registry import method_of
from evohash.pictures.describing import Recipe
from evohash.pictures.gist import SIDE, gist
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

LEAST_TRAINING_ROWS = 300
LEAST_TUNING_ROWS, MOST_TUNING_ROWS = 5000, 8000

DUPLICATE_THRESHOLDS = {"gist": 0.02, "dinov2": 0.03}  # cosine distances

_SHAPES = 14


def fit_on_features(hasher: Hasher, rows: Rows, recipe: Recipe, y: Any = None, **options: Any) -> Hasher:
    """Fit, and store the recipe. Few rows are filled up with made-up ones, so that the code serves later pictures."""
    count = len(rows)
    if (missing := max(LEAST_TRAINING_ROWS, 2 * hasher.n_bits) - count) > 0:
        real, rng = rows[:], np.random.default_rng(0)
        if recipe["name"] == "gist":
            rows = np.vstack([real, *(gist(_dead_leaves(rng)) for _ in range(missing))])
        else:  # a network is too slow to describe made-up pictures, so it gets random directions
            rows = np.vstack([real, rng.standard_normal((missing, real.shape[1]), np.float32) * real.std()])
        y = None if y is None else [*y, *[-1] * missing]
    is_supervised = y is not None or options.get("pairs") is not None
    with nullcontext() if is_supervised else _suited_to_pictures(hasher, count):
        hasher.fit(rows, y, **options)
    hasher.feature_recipe_, hasher.n_training_rows_ = recipe, count
    return hasher


@contextmanager
def _suited_to_pictures(hasher: Hasher, count: int) -> Iterator[None]:
    """Change the parameters of rank-hash that the user has left alone. They are put back for `refit`.

    Tuning on few pictures learns them by heart: their edited copies and later pictures then get worse codes.
    A sample of many would be the only thing whose memory grows with the folder.
    """
    suited = {"n_steps": 0} if count < LEAST_TUNING_ROWS else {"n_rows": MOST_TUNING_ROWS}
    own = {name: hasher.get_params().get(name) for name in suited}
    if method_of(hasher) != "rank-hash" or not own.items() <= type(hasher)().get_params().items():
        yield
        return
    hasher.set_params(**suited)
    try:
        yield
    finally:
        hasher.set_params(**own)


def duplicate_limits(hasher: Hasher) -> tuple[int, float | None]:
    """The default radius in bits and threshold of `Collection.duplicates`. The thresholds are for cosine alone."""
    is_cosine = Metric.named(hasher.metric).ignores_length
    threshold = DUPLICATE_THRESHOLDS.get((hasher.feature_recipe_ or {}).get("name", "")) if is_cosine else None
    return math.ceil(hasher.n_bits / 8), threshold


def _dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """A made-up photo: overlapping boxes and ellipses, some textured (Lee, Mumford and Huang, 2001)."""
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
