"""Mean average precision of the whole Hamming ranking, in expectation over the orders within ties."""

from collections.abc import Callable, Iterator, Sequence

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
    query_codes_of = query_codes_of or codes.__getitem__
    if labels is not None and np.ndim(labels) == 2:
        labelled, queries, relevant = _queries_by_shared_label(labels)
        query_words = word_columns(query_codes_of(labelled[queries]))
        return float(_average_precisions(word_columns(codes[labelled]), query_words, relevant, n_jobs, queries).mean())
    if labels is not None:
        return _map_by_label(codes, query_codes_of, np.asarray(labels), n_jobs)
    words, scores = word_columns(codes), []
    for queries, relevant in _nearest_others(as_rows(rows), metric, n_jobs):
        scores.append(_average_precisions(words, word_columns(query_codes_of(queries)), relevant, n_jobs, queries))
    return float(np.concatenate(scores).mean())


def map_by_distances(
    distances_from: Callable[[int], np.ndarray],
    rows: Rows,
    labels: np.ndarray | None,
    *,
    metric: str = "euclidean",
    n_jobs: int | None = -1,
) -> float:
    """As `map_among`, for any ranking. `distances_from` gives, by a row's number, its finite distances to all rows."""

    def score(query: int, relevant: np.ndarray) -> float:
        distances = distances_from(query)
        distances[query] = np.inf
        if labels is not None:
            distances[labels == -1 if labels.ndim == 1 else ~labels.any(axis=1)] = np.inf
        return groups_by_distance(distances, [relevant])[0].average_precision()[0]

    if labels is not None and labels.ndim == 2:
        labelled, queries, mates = _queries_by_shared_label(labels)
        return float(np.mean([score(labelled[own], labelled[same]) for own, same in zip(queries, mates, strict=True)]))
    if labels is not None:
        labelled, classes, queries = _queries_by_label(labels)
        pairs = zip(labelled[queries], rows_with_equal_label(classes, classes[queries]), strict=True)
        return float(np.mean([score(own, np.setdiff1d(labelled[same], own)) for own, same in pairs]))
    blocks = _nearest_others(rows, metric, n_jobs)
    return float(np.mean([score(*pair) for block in blocks for pair in zip(*block, strict=True)]))


def _nearest_others(rows: Rows, metric: str, n_jobs: int | None) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """In blocks: the numbers of the queries, and for each the nearest 2% of the other rows."""
    if len(rows) < 2:
        raise ValueError(f"Scoring needs at least 2 rows, not {len(rows)}.")
    queries, k = _sample(np.arange(len(rows))), nearest_two_percent(len(rows) - 1)
    for span, _, nearest in neighbor_blocks(rows, rows[queries], k + 1, metric=metric, n_jobs=n_jobs):
        yield queries[span], [ids[ids != own][:k] for ids, own in zip(nearest, queries[span], strict=True)]


def _queries_by_label(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled rows, their classes, and which of them are queries."""
    labelled = np.flatnonzero(labels != -1)
    _, classes, sizes = np.unique(labels[labelled], return_inverse=True, return_counts=True)
    queries = _sample(np.flatnonzero(sizes[classes] > 1))
    if not len(queries):
        raise ValueError("Scoring by label needs two rows with the same label.")
    return labelled, classes, queries


def _queries_by_shared_label(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The labelled rows, and by their places among those, the queries and the other rows that are relevant to each."""
    labelled = np.flatnonzero(table.any(axis=1))
    table = np.asfortranarray(table[labelled])
    queries = _sample(np.flatnonzero(table[:, table.sum(axis=0) > 1].any(axis=1)))
    found = (rows_with_shared_label(table, table[own, None])[0] for own in queries)
    return labelled, queries, [rows[rows != own].astype(np.uint32) for rows, own in zip(found, queries, strict=True)]


def _map_by_label(
    codes: np.ndarray, query_codes_of: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, n_jobs: int | None
) -> float:
    labelled, classes, queries = _queries_by_label(labels)
    words = word_columns(codes[labelled])
    relevant = rows_with_equal_label(classes, classes[queries])
    query_words = word_columns(query_codes_of(labelled[queries]))
    scores = _average_precisions(words, query_words, relevant, n_jobs, queries, own_is_relevant=True)
    return float(scores.mean())


def _sample(candidates: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(candidates, min(len(candidates), _MAX_QUERIES), replace=False))


def _average_precisions(
    base: np.ndarray,
    queries: np.ndarray,
    relevant: np.ndarray | Sequence[np.ndarray],
    n_jobs: int | None,
    own_rows: np.ndarray | None = None,
    *,
    own_is_relevant: bool = False,
) -> np.ndarray:
    """`own_rows` are the queries' own rows in the base. They do not count, even if they are among the relevant."""

    def score(span: slice) -> np.ndarray:
        ranking = HammingRanking(base, queries[:, span])
        hits = ranking.hits(relevant[span])
        if own_rows is not None:
            own = ranking.hits(own_rows[span, None])
            ranking.rows -= own
            hits -= own * own_is_relevant
        return ranking.groups(hits).average_precision()

    return np.concatenate(thread_map(score, spans(queries.shape[1], BLOCK_QUERIES), n_jobs))
