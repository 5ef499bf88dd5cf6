"""A model's short name. Exported tables keep it, so a later release must give a stored model the same one."""

import inspect
from typing import Any

import joblib
import numpy as np

from evohash.hashers.model_file import checksum
from evohash.runtime.json_text import to_json

_DIGITS = 16
_NO_PART_OF_THE_CODES = ("n_jobs", "random_state", "packed")


def fingerprint(hasher: Any, learned: dict[str, Any]) -> str:
    """Parameters at their defaults are left out, since a later release may bring more of them."""
    defaults = inspect.signature(type(hasher)).parameters
    params = {
        name: text
        for name, value in hasher.get_params(deep=False).items()
        if name not in _NO_PART_OF_THE_CODES and (text := _text(value)) != _text(defaults[name].default)
    }
    arrays = {name: value for name, value in learned.items() if isinstance(value, np.ndarray) and value.dtype != object}
    others = {name: _text(value) for name, value in learned.items() if name not in arrays}
    return checksum({"class": type(hasher).__name__} | params | others, arrays)[:_DIGITS]


def _text(value: Any) -> str:
    try:
        return to_json(value, sort_keys=True)
    except (TypeError, ValueError):  # a user's own method may hold any object
        return joblib.hash(value)
