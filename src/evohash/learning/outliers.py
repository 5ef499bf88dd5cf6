"""Rows that lie so far out that a fit would spend its bits on them, such as those with -9999 for a missing value."""

import numpy as np

from evohash.runtime.threads import spans
from evohash.vectors.metric import Metric

FEWEST_ROWS = 20
CENTRE_ROWS = 1001
# A row is an outlier at so many times the distance from the centre that this share of the rows stays within.
LIMITS = {0.9: 6, 0.7: 100}


def find_outliers(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """A mask over finite rows in random order. Copies of the central row do not make the others outliers."""
    if len(rows) < FEWEST_ROWS:
        return np.zeros(len(rows), bool)
    centre = np.quantile(metric.points(rows[: min(CENTRE_ROWS, 2**22 // rows.shape[1])]), 0.5, axis=0, method="lower")
    with np.errstate(over="ignore"):
        blocks = spans(len(rows), max(1, 2**17 // rows.shape[1]))
        distances = np.concatenate([_lengths(metric.points(rows[block]) - centre) for block in blocks])
        if len(apart := distances[distances > 0]) < FEWEST_ROWS:
            return np.zeros(len(rows), bool)
        return distances > min(times * np.quantile(apart, share, method="higher") for share, times in LIMITS.items())


def pull_in(scaled: np.ndarray, is_outlier: np.ndarray) -> None:
    """Shorten these centred rows to a typical length. They keep their places, and so their labels and pairs."""
    for block in spans(len(far := np.flatnonzero(is_outlier)), 1024):
        rows = scaled[far[block]].astype(np.float64)
        scaled[far[block]] = rows / np.maximum(_lengths(rows) / np.sqrt(scaled.shape[1]), 1)[:, None]


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    extreme = ~((lengths > 1e-140) & (lengths < 1e140))  # their squares overflow or vanish
    lengths[extreme] = np.hypot.reduce(np.abs(rows[extreme]), axis=1)
    return lengths
