"""Search results as int64 keys, which merge by one sort.

A top-k key is score << 32 | position, where the score is a Hamming distance or the bits of a float32. A radius key also
has the query's number above a 13-bit distance.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

NO_HIT = np.iinfo(np.int64).max
POSITION_MASK = 0xFFFFFFFF
QUERY_SHIFT = 45
_BELOW_QUERY = (1 << QUERY_SHIFT) - 1
MAX_QUERIES = 1 << 63 - QUERY_SHIFT
_LONG_LINE = 256

Hits = tuple[np.ndarray, np.ndarray]


def best(parts: Sequence[np.ndarray], k: int) -> np.ndarray:
    """Each query's k lowest keys, in order, out of arrays with one row for each query."""
    keys = np.concatenate(parts, axis=1)
    if keys.shape[1] > 2 * k:
        keys.partition(k - 1, axis=1)
        keys = keys[:, :k]
    keys.sort(axis=1)
    return keys[:, :k]


def merged(parts: Sequence[Hits], k: int) -> Hits:
    """The k nearest of several searches' distances and positions. Of equals, an earlier part's come first."""
    if len(parts) == 1:
        return parts[0]
    distances, positions = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    return nearest_first(distances, positions, k)


def nearest_first(distances: np.ndarray, positions: np.ndarray, k: int) -> Hits:
    """The k nearest of each line. Equals keep their order."""
    lines = np.arange(len(distances))[:, None]
    if distances.shape[1] < _LONG_LINE:
        order = distances.argsort(axis=1, kind="stable")
    else:  # several times as quick: sort by the distances' ranks, with the column in the lower bits
        order = distances.argsort(axis=1)
        places = order[:, : k + 1] + lines * distances.shape[1]
        if ((first := distances.take(places))[:, 1:] != first[:, :-1]).all():  # no ties to settle
            return first[:, :k].copy(), positions.take(places[:, :k])
        ordered = np.take_along_axis(distances, order, 1)
        order[:, 1:] |= np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1) << 32
        order.sort(axis=1)
        order &= POSITION_MASK
    return distances[lines, order[:, :k]], positions[lines, order[:, :k]]


def renumbered(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Radius keys found for some queries of a batch, with those queries' `numbers` in it."""
    return numbers[keys >> QUERY_SHIFT] << QUERY_SHIFT | keys & _BELOW_QUERY


def first_of_each(keys: np.ndarray, numbers: np.ndarray, k: int) -> np.ndarray:
    """Top-k keys for the queries with these numbers, each of which has k or more of the radius `keys`."""
    keys = np.sort(keys)
    return keys[np.searchsorted(keys, numbers << QUERY_SHIFT)[:, None] + np.arange(k)] & _BELOW_QUERY


def unpack_nearest(keys: np.ndarray, is_hamming: bool) -> Hits:
    scores = (keys >> 32).astype(np.int32)
    return scores if is_hamming else scores.view(np.float32), keys & POSITION_MASK


def unpack_within(parts: Sequence[np.ndarray], n_queries: int) -> list[Hits]:
    keys = np.concatenate([np.empty(0, np.int64), *parts])
    keys.sort()
    ends = [*np.searchsorted(keys, np.arange(n_queries) << QUERY_SHIFT).tolist(), len(keys)]
    distances = (keys >> 32).astype(np.int32)
    distances &= _BELOW_QUERY >> 32
    keys &= POSITION_MASK
    return [(distances[start:stop], keys[start:stop]) for start, stop in pairwise(ends)]
