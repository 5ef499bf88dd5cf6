"""Models of pictures: fitting one, and its limits for duplicates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from evohash.collection.storage.segment import Model
from evohash.hashers.base import Hasher
from evohash.hashers.registry import method_of
from evohash.pictures.recipes import Recipe
from evohash.pictures.synthetic import stand_in_rows
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

LEAST_TRAINING_ROWS = 300
LEAST_TUNING_ROWS = 5000

# Cosine distances; docs/measurements/pictures.md says how they were chosen.
DUPLICATE_THRESHOLDS = {"gist": 0.02, "dinov2": 0.03}


def recipe_of(hasher: Model) -> Recipe:
    if not hasher.feature_recipe_:
        raise ValueError(
            "The model was fitted on vectors, so it does not know how to describe a picture. "
            "Give it vectors, or fit or build on a folder of pictures."
        )
    return hasher.feature_recipe_


def fit_on_features(hasher: Hasher, rows: Rows, recipe: Recipe, y: Any = None, **options: Any) -> Hasher:
    """Fit, and store the recipe. Few rows are filled up with made-up ones, so that the code serves later pictures."""
    count = len(rows)
    if (missing := max(LEAST_TRAINING_ROWS, 2 * hasher.n_bits) - count) > 0:
        rows = np.vstack([rows[:], stand_in_rows(recipe, rows[:], missing)])
        y = None if y is None else [*y, *[-1] * missing]
    is_supervised = y is not None or options.get("pairs") is not None
    with _untuned(hasher) if count < LEAST_TUNING_ROWS and not is_supervised else nullcontext():
        hasher.fit(rows, y, **options)
    hasher.feature_recipe_, hasher.n_training_rows_ = recipe, count
    return hasher


@contextmanager
def _untuned(hasher: Hasher) -> Iterator[None]:
    """Hold rank-hash at its ITQ start, unless the user chose its steps. The parameter is put back for `refit`.

    Tuning on few pictures learns them by heart: their edited copies and later pictures then get worse codes.
    """
    steps = hasher.get_params().get("n_steps")
    if method_of(hasher) != "rank-hash" or steps != type(hasher)().get_params()["n_steps"]:
        yield
        return
    hasher.set_params(n_steps=0)
    try:
        yield
    finally:
        hasher.set_params(n_steps=steps)


def duplicate_limits(hasher: Hasher) -> tuple[int, float | None]:
    """The default radius in bits and threshold of `duplicates`. The thresholds hold for cosine distance alone."""
    is_cosine = Metric.named(hasher.metric).ignores_length
    threshold = DUPLICATE_THRESHOLDS.get(recipe_of(hasher)["name"]) if is_cosine else None
    return math.ceil(hasher.n_bits / 8), threshold
