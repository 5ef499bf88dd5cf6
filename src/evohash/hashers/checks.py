"""Checks of a fitted model: that its codes tell rows apart, and that a user's own subclass keeps the rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evohash.learning.calibration import supervised_targets
from evohash.learning.training import TrainingSet
from evohash.runtime.wording import note

N_PAIRS = 1000
FEWEST_ROWS = 50
MOST_ALIKE = 0.1  # of the pairs that should differ; twice what chance gives a short code is allowed besides


def warn_if_collapsed(train: TrainingSet, codes_of: Callable[[np.ndarray], np.ndarray], n_bits: int, name: str) -> None:
    if len(train.rows) < FEWEST_ROWS:
        return
    rng, count = np.random.default_rng([train.seed, 0, 3]), min(N_PAIRS, 2**22 // train.rows.shape[1])
    first, second = rng.integers(len(train.rows), size=(2, count))
    if train.is_supervised:
        *ends, are_strangers = supervised_targets(train, rng)
        first, second = (end[are_strangers > 0][:count] for end in ends)
    ones, others = train.rows[first], train.rows[second]
    differ = (ones != others).any(axis=1)
    if differ.sum() < FEWEST_ROWS:
        return
    alike = float((codes_of(ones) == codes_of(others)).all(axis=1)[differ].mean())
    if alike > MOST_ALIKE + 2.0 ** (1 - n_bits):
        kind = "unrelated" if train.is_supervised else "different"
        note(
            f"The {n_bits}-bit codes of {name} hardly tell the training rows apart: two {kind} rows have the same code "
            f"{alike:.0%} of the time. One feature may dwarf the others, as a date or an id does: then scale the "
            "features. Or the rows form a few tight groups: then try another method."
        )


def check_learned(hasher: Any, names_before: set[str], rows: np.ndarray) -> None:
    """Names the mistakes that a user's own `_learn` and `_values` can make."""
    kind = type(hasher).__name__
    if lost := sorted(name for name in vars(hasher).keys() - names_before if name[0] == "_" or name[-1] != "_"):
        raise ValueError(
            f"{kind}._learn sets self.{lost[0]}, which would be lost. Call it self.{lost[0].strip('_')}_: "
            "a model keeps the attributes that end in an underscore."
        )
    values = hasher._values(rows)
    is_array = isinstance(values, np.ndarray)
    if not is_array or values.shape != (len(rows), hasher.n_bits) or values.dtype.kind not in "if":
        found = f"{values.dtype} of the shape {values.shape}" if is_array else type(values).__name__
        raise ValueError(
            f"{kind}._values must return signed numbers in a NumPy array of the shape (rows, n_bits), "
            f"here {(len(rows), hasher.n_bits)}, not {found}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{kind}._values returns NaN or infinity for some training rows.")


def check_storable(hasher: Any, params: dict[str, Any], learned: dict[str, Any]) -> None:
    for name, value in [*params.items(), *learned.items()]:
        is_tensor = name in learned and isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if not (is_tensor or name in ("random_state", "feature_names_in_") or _survives_json(value)):
            raise ValueError(
                f"{type(hasher).__name__}.{name} holds a {type(value).__name__} that a model file cannot keep. "
                "It keeps numbers, text, lists and dicts of those, and a learned attribute that is one array."
            )


def _survives_json(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_survives_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _survives_json(item) for key, item in value.items())
    return value is None or isinstance(value, str | int | float | np.integer | np.floating | np.bool_)
