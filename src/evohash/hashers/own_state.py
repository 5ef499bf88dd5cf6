"""Mistakes that a user's own subclass of `Hasher` can make, named when it is fitted or saved."""

from typing import Any

import numpy as np


def check_learned(hasher: Any, names_before: set[str], rows: np.ndarray) -> None:
    """After `_learn`."""
    kind = type(hasher).__name__
    if lost := sorted(name for name in vars(hasher).keys() - names_before if name[0] == "_" or name[-1] != "_"):
        raise ValueError(
            f"{kind}._learn sets self.{lost[0]}, which would be lost. Call it self.{lost[0].strip('_')}_: "
            "a model keeps the attributes that end in an underscore."
        )
    values = hasher._values(rows)
    if (
        not isinstance(values, np.ndarray)
        or values.shape != (len(rows), hasher.n_bits)
        or values.dtype.kind not in "if"
    ):
        found = (
            f"{values.dtype} of the shape {values.shape}" if isinstance(values, np.ndarray) else type(values).__name__
        )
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
