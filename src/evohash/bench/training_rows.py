"""The training set that a user names: row numbers, a mask, or the vectors themselves."""

import hashlib
from collections import Counter

import numpy as np

from evohash.bench.cache import row_blocks
from evohash.vectors.rows import Rows, check_finite

_FORMS = "Give row numbers from 0, a True or False for each row, or the training vectors."


def check_row_numbers(given: np.ndarray, n_rows: int) -> np.ndarray:
    """Ascending int64."""
    if given.ndim != 1 or given.dtype.kind not in "biuf" or not (given == np.round(given.astype(float))).all():
        raise ValueError(f"The training rows are {given.dtype} of the shape {given.shape}. {_FORMS}")
    if given.dtype == bool or (len(given) == n_rows and np.isin(given, (0, 1)).all()):
        if len(given) != n_rows:
            raise ValueError(f"The mask of training rows has {len(given):,} entries, but there are {n_rows:,} rows.")
        given = np.flatnonzero(given)
    if len(given) < 2:
        raise ValueError(f"At least 2 training rows are needed, not {len(given)}.")
    if given.min() < 0 or given.max() >= n_rows:
        hint = " If they count from 1, as MATLAB's do, subtract 1." * bool(given.min() >= 1 and given.max() == n_rows)
        raise ValueError(
            f"The training rows go from {given.min():,.0f} to {given.max():,.0f}, "
            f"but the rows are numbered 0 to {n_rows - 1:,}.{hint}"
        )
    numbers, counts = np.unique(given.astype(np.int64), return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"The training rows list row {numbers[counts.argmax()]:,} twice. {_FORMS}")
    return numbers


def find_among(vectors: np.ndarray, rows: Rows) -> tuple[np.ndarray, bool]:
    """The ascending numbers of the rows that are among the training `vectors`, and whether all of those were found."""
    check_finite(vectors, range(len(vectors)), "The training set")
    if len(vectors) < 2:
        raise ValueError(f"At least 2 training rows are needed, not {len(vectors)}.")
    wanted = Counter(_keys(vectors))
    found = []
    for span in row_blocks(rows):
        for number, key in enumerate(_keys(rows[span]), span.start):
            if wanted.get(key):
                wanted[key] -= 1
                found.append(number)
    return np.array(found, np.int64), len(found) == len(vectors)


def _keys(block: np.ndarray) -> list[bytes]:
    """Equal for equal rows of any number type."""
    return [hashlib.blake2b(row.data, digest_size=12).digest() for row in np.ascontiguousarray(block, np.float64) + 0.0]
