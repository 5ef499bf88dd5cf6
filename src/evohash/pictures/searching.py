"""Searching for a picture as it is, and as it would be if turned or mirrored."""

from collections.abc import Callable

import numpy as np

from evohash.collection.storage.manifest import Schema
from evohash.pictures.describing import recipe_of

COPY_DISTANCE = 0.04  # the cosine distance of gist within which a turned picture is taken for a copy

Hits = tuple[np.ndarray, np.ndarray]  # one query's distances and ids


def turned_limit(schema: Schema, turned: bool | None, is_exact: bool) -> float | None:
    """How near a picture must be to a turned query to be found by it, or None if queries are not turned."""
    if turned is not None:
        return np.inf if turned else None
    return COPY_DISTANCE if is_exact and (recipe_of(schema)["name"], schema.metric) == ("gist", "cosine") else None


def search_turns(
    queries: np.ndarray, find: Callable[[np.ndarray], list[Hits]], k: int | None, limit: float | None
) -> list[Hits]:
    """`queries` has the shape (pictures, turns, dimensions). What several turns find counts by the nearest."""
    found, turns = find(queries.reshape(-1, queries.shape[2])), queries.shape[1]
    if turns == 1:
        return found
    merged = []
    for start in range(0, len(found), turns):
        distances, ids = map(np.concatenate, zip(*found[start : start + turns], strict=True))
        places = np.flatnonzero((np.arange(len(ids)) < len(found[start][1])) | (distances <= limit))
        places = places[np.argsort(distances[places], kind="stable")]
        places = places[np.sort(np.unique(ids[places], return_index=True)[1])[:k]]
        merged.append((distances[places], ids[places]))
    return merged
