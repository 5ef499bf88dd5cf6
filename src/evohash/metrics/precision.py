"""Mean average precision of the whole Hamming ranking, in expectation over the orders within ties."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from evohash.metrics.neighbors import neighbor_blocks
from evohash.metrics.rankings import BLOCK_QUERIES, HammingRanking, groups_by_distance, word_columns
from evohash.runtime.threads import spans, thread_map
from evohash.vectors.rows import Rows, as_rows

_MAX_QUERIES = 1000


def nearest_two_percent(n_rows: int) -> int:
    return max(1, n_rows // 50)


def rows_with_equal_label(labels: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """For each of `wanted`, the numbers of the rows with that label. The arrays share their memory."""
    order = np.argsort(labels, kind="stable")
    starts, stops = (np.searchsorted(labels, wanted, side, order) for side in ("left", "right"))
    return [order[start:stop] for start, stop in zip(starts, stops, strict=True)]


def rows_with_shared_label(labels: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """For each of `wanted`, the numbers of the rows that have one of its labels. Both are boolean (rows, labels)."""
    return [np.flatnonzero(labels[:, marks].any(axis=1)) for marks in wanted]


def mean_average_precision(
    base_codes: np.ndarray,
    query_codes: np.ndarray,
    relevant_ids: np.ndarray | Sequence[np.ndarray],
    *,
    n_jobs: int | None = -1,
) -> float:
    """MAP, where `relevant_ids` holds the distinct numbers of each query's relevant base rows."""
    base, queries = word_columns(base_codes), word_columns(query_codes)
    if base_codes.shape[1] != query_codes.shape[1]:
        raise ValueError(f"Base codes have {base_codes.shape[1]} bytes, but query codes have {query_codes.shape[1]}.")
    if len(relevant_ids) != len(query_codes) or not len(query_codes):
        raise ValueError(f"There are {len(query_codes)} queries and relevant rows for {len(relevant_ids)}.")
    return float(_average_precisions(base, queries, relevant_ids, n_jobs).mean())


def map_among(
    codes: np.ndarray,
    *,
    rows: Rows | None = None,
    labels: np.ndarray | None = None,
    query_codes_of: Callable[[np.ndarray], np.ndarray] | None = None,
    metric: str = "euclidean",
    n_jobs: int | None = -1,
) -> float:
    """MAP when a fixed sample of at most 1,000 rows each search all the others.

    With `labels`, rows of an equal label are relevant; rows labelled -1 are left out, and a row that is alone in its
    class is no query. They may be a boolean table of (rows, labels), and then a shared label is enough.
    Otherwise the nearest 2% of the other `rows` are relevant.
    `query_codes_of` gives the codes that rows search with, by their ascending numbers. By default they use their own.
    """
    described = labels if labels is not None else rows
    if described is None or len(described) != len(codes):
        raise ValueError(f"Scoring {len(codes):,} codes needs as many rows or labels.")
    searched, blocks = _searches(rows, labels, metric, n_jobs)
    words, scores = word_columns(codes[searched]), []
    for queries, relevant in blocks:
        query_words = word_columns((query_codes_of or codes.__getitem__)(searched[queries]))
        scores.append(_average_precisions(words, query_words, relevant, n_jobs, queries))
    return float(np.concatenate(scores).mean())


def map_by_distances(
    distances_from: Callable[[int], np.ndarray], rows: Rows, labels: np.ndarray | None, metric: str, n_jobs: int | None
) -> float:
    """As `map_among`, for any ranking. `distances_from` gives, by a row's number, its finite distances to all rows."""
    searched, blocks = _searches(rows, labels, metric, n_jobs)

    def score(query: int, relevant: np.ndarray) -> float:
        distances = distances_from(searched[query])[searched]
        distances[query] = np.inf
        return groups_by_distance(distances, [relevant[relevant != query]])[0].average_precision()[0]

    return float(np.mean([score(*pair) for block in blocks for pair in zip(*block, strict=True)]))


def _searches(
    rows: Rows | None, labels: np.ndarray | None, metric: str, n_jobs: int | None
) -> tuple[np.ndarray, Iterable[tuple[np.ndarray, list[np.ndarray]]]]:
    """The rows that take part. Then in blocks, by their places among those: queries, and each one's relevant rows.

    A query is among its own relevant rows.
    """
    if labels is None:
        rows = as_rows(rows)
        return np.arange(len(rows)), _nearest_rows(rows, metric, n_jobs)
    if (labels := np.asarray(labels)).ndim == 2:
        labelled = np.flatnonzero(labels.any(axis=1))
        table = np.asfortranarray(labels[labelled])
        queries = _sample(np.flatnonzero(table[:, table.sum(axis=0) > 1].any(axis=1)))
        blocks = (queries[span] for span in spans(len(queries), 4 * BLOCK_QUERIES))
        return labelled, ((block, rows_with_shared_label(table, table[block])) for block in blocks)
    labelled = np.flatnonzero(labels != -1)
    _, classes, sizes = np.unique(labels[labelled], return_inverse=True, return_counts=True)
    if not len(queries := _sample(np.flatnonzero(sizes[classes] > 1))):
        raise ValueError("Scoring by label needs two rows with the same label.")
    return labelled, [(queries, rows_with_equal_label(classes, classes[queries]))]


def _nearest_rows(rows: Rows, metric: str, n_jobs: int | None) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    if len(rows) < 2:
        raise ValueError(f"Scoring needs at least 2 rows, not {len(rows)}.")
    queries, k = _sample(np.arange(len(rows))), nearest_two_percent(len(rows) - 1)
    for span, _, nearest in neighbor_blocks(rows, rows[queries], k + 1, metric=metric, n_jobs=n_jobs):
        pairs = zip(nearest, queries[span], strict=True)
        yield queries[span], [np.append(ids[ids != own][:k], own) for ids, own in pairs]


def _sample(candidates: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(candidates, min(len(candidates), _MAX_QUERIES), replace=False))


def _average_precisions(
    base: np.ndarray,
    queries: np.ndarray,
    relevant: np.ndarray | Sequence[np.ndarray],
    n_jobs: int | None,
    own_rows: np.ndarray | None = None,
) -> np.ndarray:
    """`own_rows` are the queries' own rows in the base. They are among the relevant, and do not count."""

    def score(span: slice) -> np.ndarray:
        ranking = HammingRanking(base, queries[:, span])
        hits = ranking.hits(relevant[span])
        if own_rows is not None:
            own = ranking.hits(own_rows[span, None])
            ranking.rows -= own
            hits -= own
        return ranking.groups(hits).average_precision()

    return np.concatenate(thread_map(score, spans(queries.shape[1], BLOCK_QUERIES), n_jobs))
