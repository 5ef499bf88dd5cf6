"""What other packages may ask of any hasher. These are functions, so that a hasher's public methods stay few."""

import numpy as np

from evohash.hashers.base import Hasher


def check_params(hasher: Hasher) -> None:
    """Refuse bad parameters now, as `fit` would later."""
    hasher._check_params()


def check_fitted(hasher: Hasher) -> None:
    hasher._check_fitted()


def uses_labels(hasher: Hasher) -> bool:
    """Whether the method learns from labels and pairs."""
    return hasher._uses_labels


def scaled_rows(hasher: Hasher, rows: np.ndarray) -> np.ndarray:
    """The rows as the method sees them. The training rows' mean is 0 there, and their mean square 1."""
    return hasher._scaling.apply(rows)[0]


def has_query_bits(hasher: Hasher) -> bool:
    """Whether a fitted hasher gives queries a function of their own."""
    return hasher._has_query_bits


def sample_size(hasher: Hasher) -> int:
    """The most rows that a fit learns from."""
    return hasher._sample_size()
