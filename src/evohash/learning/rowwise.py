"""Row-wise functions over a whole training sample, on all threads and with small temporaries."""

from collections.abc import Callable

import numpy as np

from evohash.runtime.threads import spans, thread_map

BLOCK_ROWS = 1024
MEDIAN_ROWS = 30_000

RowFunction = Callable[[np.ndarray], np.ndarray]


def by_blocks(function: RowFunction, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    return np.concatenate(thread_map(lambda span: function(rows[span]), spans(len(rows), BLOCK_ROWS), n_jobs))


def medians(function: RowFunction, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """For each column of `function(rows)`, the threshold that parts it most evenly.

    It lies halfway between two values and never on one, so copies of a row cannot make a bit constant.
    """
    columns = np.sort(by_blocks(function, rows[:MEDIAN_ROWS], n_jobs).T.copy())
    imbalance = np.abs(np.arange(1, columns.shape[1], dtype=np.float32) - columns.shape[1] / 2)
    below = np.where(columns[:, :-1] < columns[:, 1:], imbalance, np.inf).argmin(axis=1)
    return np.take_along_axis(columns, below[:, None] + [0, 1], 1).mean(axis=1)
