"""Ground truth: the exact nearest neighbours in a base that is streamed, never loaded whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evohash.runtime.parameters import check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_count
from evohash.search import exact
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows, as_rows, check_finite

_CHECKED_ROWS = 1024


def exact_neighbors(
    base: Rows, queries: Any, k: int, *, metric: str = "euclidean", n_jobs: int | None = -1
) -> tuple[np.ndarray, np.ndarray]:
    """Float32 distances and int64 row numbers of each query's min(k, len(base)) nearest rows.

    Nearest first, ties by row number. The distances are those of `Metric`.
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
    """`exact_neighbors` as (span of queries, distances, row numbers), for results too large to hold."""
    chosen, threads = Metric.named(metric), thread_count(n_jobs)
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}.")
    check_integer("The number of rows in the base", len(base), 1, exact.MAX_ROWS)
    if queries.shape[1] != base.shape[1]:
        raise ValueError(f"The queries have {queries.shape[1]} dimensions, but the base has {base.shape[1]}.")
    for span in spans(len(base) if base.dtype.kind == "f" else 0, _CHECKED_ROWS):
        check_finite(base[span], range(span.start, span.stop), "The base")

    with task("Finding exact neighbours", len(queries)) as advance:
        for span in spans(len(queries), threads * exact.queries_at_once(min(k, len(base)), 2 * threads)):
            check_finite(block := queries[span], range(span.start, span.stop), "The query set")
            found = exact.nearest(base, block, k, chosen, n_jobs=threads)
            advance(len(block))
            yield span, *found
