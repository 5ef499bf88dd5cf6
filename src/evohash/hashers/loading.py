"""From a model file back to a fitted hasher."""

import os

import numpy as np

from evohash.hashers.base import Hasher, is_learned_attribute
from evohash.hashers.model_file import read_model
from evohash.hashers.names import defined_class, is_own_method
from evohash.hashers.registry import hasher_of, make_hasher


def load_hasher(path: str | os.PathLike[str]) -> Hasher:
    """The hasher that `save` wrote to `path`. No code in the file is run.

    The model of your own subclass of `Hasher` loads once you have imported that class.
    """
    model = read_model(path)
    own_class = defined_class(model.method) if is_own_method(model.method) else None
    try:
        params = {name: tuple(value) if isinstance(value, list) else value for name, value in model.params.items()}
        hasher = hasher_of(own_class, model.method, params) if own_class else make_hasher(model.method, **params)
        hasher.__dict__.update({name: value for name, value in model.state.items() if is_learned_attribute(name)})
        if "feature_names_in_" in model.state:
            hasher.feature_names_in_ = np.array(model.state["feature_names_in_"], object)
        hasher._check_state()
    except (ValueError, AttributeError, TypeError) as error:
        cause = (
            f"does not fit {model.method} as it is now" if own_class else "is damaged or was written by a newer evohash"
        )
        raise ValueError(f"{path} {cause}: {error}") from error
    return hasher
