"""Whether a collection's model still suits its rows, which may have outgrown it or drifted away from it."""

import math
import warnings

import numpy as np

from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.hashers.traits import sample_size, scaled_rows

OUTGROWN_FACTOR = 10
SAMPLE_ROWS, FEWEST_ROWS = 1000, 50
LEAST_NEW_SHARE = 0.05
GROWTH_PER_CHECK = 0.02
# The root mean square of the change in the bits' balances. It is 0.5 where all rows get one code.
SHIFT_OF_ALL, SHIFT_OF_NEW = 0.1, 0.2
FARTHEST = 2  # a typical row's distance from the training rows' mean, as a multiple of theirs


class StaleModelWarning(UserWarning):
    pass


def why_stale(state: Snapshot, *, checks_drift: bool = True) -> str | None:
    """A sentence for the user, or None if a new model would be no better."""
    if not state.has_model:
        return None
    trained_on = state.hasher.n_training_rows_
    # A model that had all the rows that its method samples would gain nothing from more.
    if state.keeps_vectors and trained_on < sample_size(state.hasher) and len(state) >= OUTGROWN_FACTOR * trained_on:
        return f"The model learned from only {trained_on:,} rows."
    if checks_drift and _has_drifted(state):
        return "The collection holds rows that are unlike those that its model learned from."
    return None


def warn_if_stale(state: Snapshot, n_added: int) -> None:
    """Small additions look for drift only now and then, so that they stay quick."""
    before, after = (int(math.log1p(max(state.n_positions - n, 0)) / GROWTH_PER_CHECK) for n in (n_added, 0))
    if n_added and (cause := why_stale(state, checks_drift=before != after)):
        remedy = "refit the collection" if state.keeps_vectors else "build a new collection from all the vectors"
        warnings.warn(f"{cause} For better codes, {remedy}.", StaleModelWarning, stacklevel=3)


def _has_drifted(state: Snapshot) -> bool:
    """Rows past the number that the model learned from are taken for new ones, and are also judged by themselves."""
    trained_on, n_rows = state.hasher.n_training_rows_, len(state)
    if state.hasher.feature_recipe_ and trained_on < 2 * max(1024, state.hasher.n_bits):
        # It may have learned from made-up pictures too.
        return False
    has_new_rows = n_rows - trained_on >= LEAST_NEW_SHARE * n_rows
    return _are_unlike(state, 0, SHIFT_OF_ALL) or (has_new_rows and _are_unlike(state, trained_on, SHIFT_OF_NEW))


def _are_unlike(state: Snapshot, start: int, most_shift: float) -> bool:
    """Of the live rows from `start` on."""
    hasher, count = state.hasher, min(len(state) - start, SAMPLE_ROWS)
    if count < FEWEST_ROWS:
        return False
    numbers = start + np.sort(np.random.default_rng(0).choice(len(state) - start, count, replace=False))
    positions = LiveVectors(state).positions(numbers)
    balances = np.unpackbits(state.codes_at(positions), axis=1, count=hasher.n_bits).mean(axis=0)
    chance = 0.25 / count + 0.25 / hasher.n_training_rows_
    if np.square(balances - hasher.balances_).mean() > most_shift**2 + 4 * chance:
        return True
    if not state.keeps_vectors:
        return False
    scaled = scaled_rows(hasher, state.vectors_at(positions[:: max(1, count // 100)]))
    return bool(np.median(np.square(scaled, dtype=np.float64).mean(axis=1)) > FARTHEST**2)
