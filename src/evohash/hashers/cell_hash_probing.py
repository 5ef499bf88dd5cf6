"""Measuring, on training rows, how far beyond a cell's border its rows lie from the queries that should find them."""

import numpy as np

from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.searching import Probing, distances_to_cells, find
from evohash.search.hits import POSITION_MASK
from evohash.search.segments import Selection

MISSES = np.array([0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25])

_K = 10
_LEAST_ROWS = 2000
_LARGEST_FACTOR = 1e6


def measure_probing(book: Codebook, codes: np.ndarray, points: np.ndarray, n_jobs: int | None) -> Probing:
    """The `points` are the first rows as queries. They search the codes of the others."""
    if len(codes := codes[len(points) :]) < _LEAST_ROWS:
        return Probing(0.0, MISSES, np.zeros(len(MISSES)))
    keys, scores = find(Selection.of([codes], book.n_bits), book, np.array(points), _K, 0.0, n_jobs or 1)
    cells = book.cells_of(codes)[keys & POSITION_MASK]
    borders = np.take_along_axis(distances_to_cells(book, np.array(points))[1], cells, axis=1).astype(np.float64)
    losing = np.minimum(scores.max(axis=1, keepdims=True) / (borders + 1e-300), _LARGEST_FACTOR)
    return Probing(len(codes) / _K, MISSES, np.quantile(np.where(borders > 0, losing, _LARGEST_FACTOR), MISSES))
