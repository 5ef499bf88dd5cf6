"""The exact search over vectors. Its answers depend neither on the batch nor on the threads."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search.exact_kernels import (
    LARGEST_SQUARE,
    LAST_PLACE,
    NO_KEY,
    rounding_margin,
    scan_singly,
    scan_together,
    split_keys,
)
from evohash.simd.distances import PANEL_QUERIES
from evohash.vectors.metric import Metric, is_kernel_array, kernel_rows, unit_rows
from evohash.vectors.rows import Rows, as_slice

MAX_ROWS = LAST_PLACE

_FEW_QUERIES = 6  # up to here, one by one is quicker than a panel
_MAX_BLOCK_QUERIES = 1024
_KEYS_AT_ONCE = 2**26  # for all threads together
_CONVERTED_ROWS = 1024
_VALUES_A_CALL = 2**25  # so that Ctrl-C is heard soon
_VALUES_WORTH_A_THREAD = 2**23
_ROWS_FOR_A_CENTRE = 33
_ROWS_FOR_A_GUESS = 16_384
_ALL = np.empty(0, np.int64)


def nearest(
    rows: Rows,
    queries: np.ndarray,
    k: int,
    metric: Metric,
    *,
    allowed: np.ndarray | None = None,
    n_jobs: int | None = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """float32 distances and int64 row numbers of each query's k nearest rows, or of all if there are fewer.

    Nearest first, ties by row. `allowed` has a bool for each row. The values must be finite, which is not checked.
    """
    if queries.shape[1:] != rows.shape[1:] or (allowed is not None and allowed.shape != (len(rows),)):
        raise ValueError(f"The queries or the allowed rows do not match rows of the shape {rows.shape}.")
    if len(rows) > MAX_ROWS:
        raise ValueError(f"An exact search takes at most {MAX_ROWS:,} rows, not {len(rows):,}. Search them in parts.")
    numbers = None if allowed is None else np.flatnonzero(allowed)
    n_rows, n_queries = len(rows if numbers is None else numbers), len(queries)
    k, queries = min(k, n_rows), np.array(queries, np.float64, order="C")
    if k < 1 or not n_queries:
        return np.empty((n_queries, max(k, 0)), np.float32), np.empty((n_queries, max(k, 0)), np.int64)

    passes = n_queries if n_queries <= _FEW_QUERIES else _FEW_QUERIES * ceil(n_queries / PANEL_QUERIES)
    threads = min(thread_count(n_jobs), 1 + passes * n_rows * rows.shape[1] // _VALUES_WORTH_A_THREAD)
    if threads == 1 and n_queries <= _FEW_QUERIES:
        keys = _scan(rows, numbers, slice(0, n_rows), queries, k, metric)
    else:
        keys = _shared_out(rows, numbers, n_rows, queries, k, metric, threads)
    distances, places = split_keys(keys, k)
    return distances, places if numbers is None else numbers[places]


def queries_at_once(k: int, threads: int) -> int:
    """How many queries one thread searches for together."""
    return max(1, min(_MAX_BLOCK_QUERIES, _KEYS_AT_ONCE // (threads * _capacity(k))))


def _capacity(k: int) -> int:
    """With this many candidates, a query keeps its k best and tightens its bound."""
    return k + k // 2 + 4


def _shared_out(
    rows: Rows, numbers: np.ndarray | None, n_rows: int, queries: np.ndarray, k: int, metric: Metric, threads: int
) -> np.ndarray:
    """Threads take blocks of queries or, if those are too few, parts of the rows."""
    even_share = PANEL_QUERIES * ceil(len(queries) / (PANEL_QUERIES * threads))
    blocks = spans(len(queries), min(even_share, queries_at_once(k, threads)))
    parts = spans(n_rows, ceil(n_rows / max(1, threads // len(blocks))))

    def search(piece: tuple[slice, slice]) -> np.ndarray:
        own, part = queries[piece[0]], piece[1]
        guess = _guess_bounds(rows, numbers, n_rows, own, k, metric) if len(parts) == 1 else None
        keys = _scan(rows, numbers, part, own, k, metric, guess)
        if guess is not None and (is_short := keys[:, k - 1] == NO_KEY).any():
            keys[is_short] = _scan(rows, numbers, part, own[is_short], k, metric)
        return keys[:, :k].copy()

    found = thread_map(search, [(block, part) for block in blocks for part in parts], threads)
    keys = np.vstack([np.hstack(found[span]) for span in spans(len(found), len(parts))])
    return keys if len(parts) == 1 else np.sort(keys)


def _guess_bounds(
    rows: Rows, numbers: np.ndarray | None, n_rows: int, queries: np.ndarray, k: int, metric: Metric
) -> np.ndarray | None:
    """For a large k, bounds from a sample, four standard deviations too wide. They spare measuring the early rows."""
    size = min(n_rows // 16, _ROWS_FOR_A_GUESS)
    if (expected := k * size / n_rows) < 4:
        return None
    sample, depth = _spread(numbers, n_rows, size), min(size, ceil(expected + 4 * sqrt(expected) + 2))
    return _scan(rows, sample, slice(0, size), queries, depth, metric)[:, depth - 1] | LAST_PLACE


def _spread(numbers: np.ndarray | None, n_rows: int, count: int) -> np.ndarray:
    """The numbers of `count` evenly spaced rows among those searched."""
    places = np.arange(count) * n_rows // count
    return places if numbers is None else numbers[places]


def _scan(
    rows: Rows,
    numbers: np.ndarray | None,
    part: slice,
    queries: np.ndarray,
    k: int,
    metric: Metric,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """For each query a sorted line that starts with the k smallest keys below its bound, filled up with NO_KEY."""
    keys, counts = np.full((len(queries), _capacity(k)), NO_KEY), np.zeros(len(queries), np.int64)
    state: tuple[Any, ...] = (queries, k, keys, counts, keys[:, 0].copy() if bounds is None else bounds)
    scan = scan_singly
    if len(queries) > _FEW_QUERIES:
        sample = rows[_spread(numbers, part.stop, min(part.stop, _ROWS_FOR_A_CENTRE))]
        scan, state = scan_together, (*state, _sketch(queries, sample, metric))
    is_in_place = is_kernel_array(rows)
    step = max(_CONVERTED_ROWS, _VALUES_A_CALL // rows.shape[1] * is_in_place)
    for start in range(part.start, part.stop, step):
        span = slice(start, min(start + step, part.stop))
        if numbers is not None and is_in_place:
            scan(metric.opcode, kernel_rows(rows[:]), numbers[span], start, *state)
        else:
            scan(
                metric.opcode,
                kernel_rows(rows[span if numbers is None else as_slice(numbers[span])]),
                _ALL,
                start,
                *state,
            )
    keys.sort()
    return keys


@np.errstate(all="ignore")
def _sketch(queries: np.ndarray, sample: np.ndarray, metric: Metric) -> tuple[Any, ...]:
    """The centre and scale of the rows' sketches, the queries' sketches in panels, and each query's gain and shift.

    A row is ruled out if its own term plus the product of the sketches is above gain * reach + shift. Sketches are
    centred, so that a large offset costs no precision. The centre and scale decide only how many rows are ruled out.
    """
    sample = metric.points(sample)
    centre = np.sort(sample, axis=0)[len(sample) // 2]
    spread = np.sort(np.abs(sample - centre).max(axis=1))[len(sample) // 2]
    scale = 1 / spread if 1e-100 < spread < 1e100 else 1.0
    if metric.is_inner_product:
        directions = unit_rows(queries)
        sketches, lengths = -directions, np.einsum("ij,ij->i", directions, queries)
        gains, shifts = (
            scale / lengths,
            scale * (np.einsum("ij,j->i", directions, centre) + 1e-11 * np.abs(centre).sum()),
        )
        is_usable = (lengths > 1e-140) & (lengths < 1e140)
    else:
        sketches = (metric.points(queries) - centre) * (-2 * scale)
        squares = np.einsum("ij,ij->i", sketches, sketches) / 4
        gains, shifts = np.full(len(queries), scale**2), -squares * (1 - rounding_margin(queries.shape[1]))
        is_usable = (squares < LARGEST_SQUARE) & (queries.any(axis=1) | (not metric.ignores_length))
    padded = np.zeros((-(-len(queries) // PANEL_QUERIES), PANEL_QUERIES, queries.shape[1]), np.float32)
    padded.reshape(-1, queries.shape[1])[: len(queries)] = sketches
    return centre, scale, padded.transpose(0, 2, 1).copy(), gains, np.where(is_usable, shifts, np.nan)
