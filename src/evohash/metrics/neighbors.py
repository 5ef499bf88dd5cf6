"""Exact nearest neighbours of a base that is streamed, never loaded whole.

A float32 matrix product only rules rows out, with a margin that covers its rounding. Every row that is left is measured
from its differences to the query. So the result depends neither on BLAS, the blocks or the threads, nor on how far the
data lie from the origin.
"""

from collections.abc import Iterator
from math import ceil, sqrt
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from evohash.runtime.jit import kernel
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_count, thread_imap
from evohash.vectors.rows import Rows, as_rows, check_finite

METRICS = ("euclidean", "cosine")
MAX_ROWS = 2**32 - 1  # a candidate is one sortable word: the bits of its float32 distance, then its row number

_TILE_ROWS = 1024
_MAX_BLOCK_QUERIES = 1024
_CANDIDATE_BYTES = 2**29  # for all threads together
_SAMPLE_ROWS = 16_384
_BYTES_TO_BITS = np.uint64(0x0102040810204080)  # a product with it gathers eight 0/1 bytes in its top byte


def exact_neighbors(
    base: Rows, queries: Any, k: int, *, metric: str = "euclidean", n_jobs: int | None = -1
) -> tuple[np.ndarray, np.ndarray]:
    """Float32 distances and int64 row numbers of each query's min(k, len(base)) nearest rows.

    Nearest first, ties by row number. The distance is Euclidean, or 1 - cosine with a zero vector at 1 from everything.
    """
    base, queries = as_rows(base, "The base"), as_rows(queries, "The query set")
    shape = (len(queries), min(max(k, 0), len(base)))
    distances, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
    for span, block_distances, block_ids in neighbor_blocks(base, queries, k, metric=metric, n_jobs=n_jobs):
        distances[span], ids[span] = block_distances, block_ids
    return distances, ids


def neighbor_blocks(
    base: Rows, queries: Rows, k: int, *, metric: str = "euclidean", n_jobs: int | None = -1
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """`exact_neighbors` as (span of queries, distances, uint32 row numbers), for results too large to hold."""
    _check(base, queries, k, metric)
    k, threads = min(k, len(base)), thread_count(n_jobs)
    space = _Space(base, queries.dtype, metric)
    affordable = _CANDIDATE_BYTES // (threads * 8 * (_capacity(k) + base.shape[1]))
    block_size = max(1, min(_MAX_BLOCK_QUERIES, affordable, ceil(len(queries) / threads)))
    sample_numbers = _sample_numbers(len(base), k)
    sample = np.asarray(base[sample_numbers]) if len(sample_numbers) else None
    if sample is not None:
        check_finite(sample, sample_numbers, "The base")

    def search(span: slice) -> tuple[slice, np.ndarray, np.ndarray]:
        points = space.points(queries, span, are_queries=True)
        unbounded = np.full(len(points), np.inf, np.float32)
        bounds = unbounded
        if sample is not None:
            # A guess from the sample, four standard deviations too wide, spares measuring most of the early rows.
            expected = k * len(sample) / len(base)
            depth = min(len(sample), ceil(expected + 4 * sqrt(expected) + 2))
            bounds = _distances_of(_nearest_keys(space, sample, points, depth, unbounded)[0][:, -1])
        keys, is_short = _nearest_keys(space, base, points, k, bounds)
        if is_short.any():
            keys[is_short] = _nearest_keys(space, base, points[is_short], k, unbounded[is_short])[0]
        return span, _distances_of(keys), keys.astype(np.uint32)

    with serial_blas(), task("Finding exact neighbours", len(queries)) as advance:
        for found in thread_imap(search, spans(len(queries), block_size), threads):
            advance(len(found[1]))
            yield found


def _check(base: Rows, queries: Rows, k: int, metric: str) -> None:
    if metric not in METRICS:
        raise ValueError(f"metric must be 'euclidean' or 'cosine', not {metric!r}.")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}.")
    if not 1 <= len(base) <= MAX_ROWS:
        raise ValueError(f"The base must have from 1 to {MAX_ROWS:,} rows, not {len(base):,}.")
    if queries.shape[1] != base.shape[1]:
        raise ValueError(f"The queries have {queries.shape[1]} dimensions, but the base has {base.shape[1]}.")


def _sample_numbers(n_rows: int, k: int) -> np.ndarray:
    """Rows from which to guess the k-th distance; none where k is too small for a guess to pay."""
    size = min(n_rows // 16, _SAMPLE_ROWS)
    return np.sort(np.random.default_rng(0).choice(n_rows, size if k * size >= 4 * n_rows else 0, replace=False))


def _crowded(k: int) -> int:
    """The number of candidates past which a query keeps only its k best and tightens its bound."""
    return k + k // 2 + 32


def _capacity(k: int) -> int:
    return _crowded(k) + _TILE_ROWS


def _distances_of(keys: np.ndarray) -> np.ndarray:
    return keys[..., None].view(np.float32)[..., 1].copy()  # the high half, on the little-endian processors of Numba


class _Space:
    """Makes points, whose Euclidean distances are the ones wanted, and their sketches for the matrix product."""

    def __init__(self, base: Rows, query_dtype: np.dtype, metric: str) -> None:
        self.is_cosine = metric == "cosine"
        fits_float32 = all(np.can_cast(dtype, np.float32) for dtype in (base.dtype, query_dtype))
        self.dtype: Any = np.float32 if fits_float32 and not self.is_cosine else np.float64
        # The centre and scale decide only how many rows the sketches rule out.
        first = self.points(base, slice(0, min(len(base), 256)))
        self.centre = np.sort(first, axis=0)[len(first) // 2]
        self.scale = 1 / (float(np.abs(first - self.centre).max()) or 1.0)

    def points(self, rows: Rows, span: slice, *, are_queries: bool = False) -> np.ndarray:
        points = np.array(rows[span], self.dtype, order="C")
        check_finite(points, range(span.start, span.stop), "The query set" if are_queries else "The base")
        if not self.is_cosine:
            return points
        lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
        # Zero vectors get an axis of their own, one for the base and one for the queries: at right angles to all.
        units = np.zeros((len(points), points.shape[1] + 2))
        np.divide(points, np.where(lengths > 0, lengths, 1)[:, None], out=units[:, :-2])
        units[:, -2 if are_queries else -1] = lengths == 0
        return units

    def sketch(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centred float32 rows, and their squared lengths less all that rounding could add to a squared distance."""
        with np.errstate(over="ignore"):
            sketches = points - self.centre
            sketches *= self.scale
            sketches = sketches.astype(np.float32, copy=False)
            return sketches, np.einsum("ij,ij->i", sketches, sketches) * np.float32(1 - (points.shape[1] + 8) / 2**22)

    def sketch_bounds(self, bounds: np.ndarray) -> np.ndarray:
        """Distances as squared distances between sketches, rounded up."""
        wide = bounds.astype(np.float64) * (1 + 1e-6) + 1e-44
        with np.errstate(over="ignore"):
            return ((2 * wide if self.is_cosine else wide**2) * self.scale**2 + 1e-30).astype(np.float32)


def _nearest_keys(
    space: _Space, base: Rows, points: np.ndarray, k: int, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the k nearest rows, and which queries have fewer than k rows within their bound."""
    keys, counts = np.empty((len(points), _capacity(k)), np.uint64), np.zeros(len(points), np.int64)
    sketches, lengths = space.sketch(points)
    sketches *= -2
    limits = space.sketch_bounds(bounds)
    for span in spans(len(base), _TILE_ROWS):
        tile = space.points(base, span)
        tile_sketches, tile_lengths = space.sketch(tile)
        with np.errstate(over="ignore", invalid="ignore"):
            products, slack = sketches @ tile_sketches.T, limits - lengths
        _collect(products, tile_lengths, slack, points, tile, span.start, space.is_cosine, keys, counts)
        if len(full := np.flatnonzero(counts > _crowded(k))):
            for query in full:
                keys[query, : counts[query]].partition(k - 1)
            counts[full] = k
            limits[full] = np.minimum(limits[full], space.sketch_bounds(_distances_of(keys[full, k - 1])))
    for row, count in zip(keys, counts, strict=True):
        row[:count].sort()
    # Rows just past a bound are kept or not by rounding, so they prove nothing.
    return keys[:, :k], (counts < k) | (_distances_of(keys[:, k - 1]) > bounds)


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def _squared_distances(point: np.ndarray, tile: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> None:
    # Summed in any order so that it vectorises; in float64 the order is lost in rounding the result to float32.
    for place in range(len(rows)):
        row, total = rows[place], 0.0
        for column in range(len(point)):
            difference = np.float64(point[column] - tile[row, column])
            total += difference * difference
        squares[place] = total


@kernel
def _collect(
    products: np.ndarray,
    tile_lengths: np.ndarray,
    slack: np.ndarray,
    points: np.ndarray,
    tile: np.ndarray,
    first_row: int,
    is_cosine: bool,
    keys: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Measure the rows of a tile that the sketches do not rule out, and append their keys."""
    is_open, chosen = np.zeros(_TILE_ROWS, np.uint8), np.empty(_TILE_ROWS, np.uint32)
    squares, distances = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.float32)
    eights, distance_bits = is_open.view(np.uint64), distances.view(np.uint32)
    for query in range(len(points)):
        query_products, limit, found = products[query], slack[query], 0
        for row in range(len(tile)):
            is_open[row] = not query_products[row] + tile_lengths[row] > limit  # NaN from an overflow stays open
        for word in range(_TILE_ROWS // 64):
            mask = np.uint64(0)
            for byte in range(8):
                mask |= (eights[8 * word + byte] * _BYTES_TO_BITS) >> np.uint64(56) << np.uint64(8 * byte)
            while mask:
                chosen[found] = 64 * word + np.int64(trailing_zeros(mask))  # type: ignore[call-arg]
                found += 1
                mask &= mask - np.uint64(1)
        _squared_distances(points[query], tile, chosen[:found], squares)
        for place in range(found):
            distances[place] = squares[place] / 2 if is_cosine else np.sqrt(squares[place])
        free = keys[query, counts[query] :]
        for place in range(found):
            free[place] = np.uint64(distance_bits[place]) << np.uint64(32) | np.uint64(first_row + chosen[place])
        counts[query] += found
