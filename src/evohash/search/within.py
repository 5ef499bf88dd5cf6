"""All rows within a distance: a search for a few of the nearest, and for more wherever all of those were within."""

import sys
from typing import NamedTuple

import numpy as np

from evohash.runtime.threads import spans
from evohash.search.segments import Selection
from evohash.search.vector_search import CellSearch

_FIRST_HITS, _GROWTH = 16, 8
_HITS_AT_ONCE = 2**21


class Pairs(NamedTuple):
    """In the order of the queries' numbers, and then nearest first."""

    queries: np.ndarray
    distances: np.ndarray
    positions: np.ndarray


def pairs_within(
    rows: Selection, queries: np.ndarray, limits: np.ndarray, recall: float | None, n_jobs: int, most: int = sys.maxsize
) -> Pairs:
    """Of each query, the allowed rows that are no further than its limit, or the `most` nearest of them."""
    found, most = [Pairs(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))], min(most, rows.n_allowed)
    waiting, k, beyond = np.arange(len(queries)), min(_FIRST_HITS, most), np.nextafter(limits, np.inf)
    while k and len(waiting):
        has_more = np.zeros(len(waiting), bool)
        for span in spans(len(waiting), max(1, _HITS_AT_ONCE // k)):
            own = waiting[span]
            distances, positions = CellSearch().search(rows, queries[own], k, recall, n_jobs, beyond[own])
            is_near = distances < beyond[own, None]
            has_more[span] = is_near[:, -1] & (k < most)
            is_near[has_more[span]] = False
            found.append(Pairs(own.repeat(is_near.sum(axis=1)), distances[is_near], positions[is_near]))
        waiting, k = waiting[has_more], min(_GROWTH * k, most)
    pairs = Pairs(*map(np.concatenate, zip(*found, strict=True)))
    order = pairs.queries.argsort(kind="stable")
    return Pairs(*(each[order] for each in pairs))
