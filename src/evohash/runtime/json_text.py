"""JSON of parameters and results, which may hold NumPy's numbers and arrays."""

import json
from typing import Any

import numpy as np


def to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, default=_plain, **options)


def _plain(item: Any) -> Any:
    if isinstance(item, np.random.Generator | np.random.RandomState):
        return None  # a generator is spent once it has been used
    return np.asarray(item).tolist() if np.ndim(item) or isinstance(item, np.generic | np.ndarray) else float(item)
