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
LEAST_TUNING_ROWS, MOST_TUNING_ROWS = 5000, 8000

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
    """The default radius in bits and threshold of `duplicates`. The thresholds hold for cosine distance alone."""
    is_cosine = Metric.named(hasher.metric).ignores_length
    threshold = DUPLICATE_THRESHOLDS.get(recipe_of(hasher)["name"]) if is_cosine else None
    return math.ceil(hasher.n_bits / 8), threshold
