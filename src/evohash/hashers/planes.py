"""An asymmetric query as a few codes, so that an engine which knows only Hamming distance can rank by it."""

import numpy as np

from evohash.runtime.threads import spans
from evohash.search.queries import Queries

MAX_PLANES = 8
# The steps that are tried, as shares of the one at which a query's largest weight just fits.
STEP_SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


def planes_of(queries: Queries, n_planes: int) -> np.ndarray:
    """Each weight is rounded to an odd number below 2 ** n_planes. That is one sum of ±2 ** j, and j is the plane."""
    assert queries.weights is not None
    planes = np.empty((len(queries), n_planes, queries.codes.shape[1]), np.uint8)
    for block in spans(len(queries), 1024):
        weights = queries.weights[block].astype(np.float64)
        wants_one = np.unpackbits(queries.codes[block], axis=1, count=weights.shape[1]) > 0
        odd = _odd_numbers(weights, 2**n_planes - 1)
        levels = (2**n_planes - 1 + np.where(wants_one, odd, -odd)) // 2
        planes[block] = np.packbits(levels[:, None] >> np.arange(n_planes)[:, None] & 1, axis=2)
    return planes


def _odd_numbers(weights: np.ndarray, largest: int) -> np.ndarray:
    """For each query, the rounding that is most nearly parallel to its weights."""
    relative = weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    trials = np.stack([np.minimum(relative * (largest + 1) / share // 2 * 2 + 1, largest) for share in STEP_SHARES])
    best = ((trials * relative).sum(axis=2) / np.sqrt(np.square(trials).sum(axis=2))).argmax(axis=0)
    return trials[best, np.arange(len(weights))].astype(np.int16)
