"""Mean average precision of the whole Hamming ranking, in expectation over the orders within ties."""

from collections.abc import Sequence

import numpy as np

from evohash.metrics.neighbors import neighbor_blocks
from evohash.metrics.rankings import BLOCK_QUERIES, HammingRanking, as_words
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


def mean_average_precision(
    base_codes: np.ndarray,
    query_codes: np.ndarray,
    relevant_ids: np.ndarray | Sequence[np.ndarray],
    *,
    n_jobs: int | None = -1,
) -> float:
    """MAP, where `relevant_ids` holds the distinct numbers of each query's relevant base rows."""
    base, queries = as_words(base_codes), as_words(query_codes)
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
    metric: str = "euclidean",
    n_jobs: int | None = -1,
) -> float:
    """MAP when a fixed sample of at most 1,000 rows each search all the others.

    With `labels`, rows of an equal label are relevant; rows labelled -1 are left out, and a row that is alone in its
    class is no query. Otherwise the nearest 2% of the other `rows` are relevant.
    """
    described = labels if labels is not None else rows
    if described is None or len(described) != len(codes):
        raise ValueError(f"Scoring {len(codes):,} codes needs as many rows or labels.")
    if labels is not None:
        return _map_by_label(codes, np.asarray(labels), n_jobs)
    if len(codes) < 2:
        raise ValueError(f"Scoring needs at least 2 rows, not {len(codes)}.")
    base, words, queries = as_rows(rows), as_words(codes), _sample(np.arange(len(codes)))
    k = nearest_two_percent(len(codes) - 1)
    scores = []
    for span, _, nearest in neighbor_blocks(base, base[queries], k + 1, metric=metric, n_jobs=n_jobs):
        relevant = [ids[ids != own][:k] for ids, own in zip(nearest, queries[span], strict=True)]
        scores.append(_average_precisions(words, words[:, queries[span]], relevant, n_jobs, queries_in_base=True))
    return float(np.concatenate(scores).mean())


def _map_by_label(codes: np.ndarray, labels: np.ndarray, n_jobs: int | None) -> float:
    words, labels = as_words(codes[labels != -1]), labels[labels != -1]
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    queries = _sample(np.flatnonzero(sizes[classes] > 1))
    if not len(queries):
        raise ValueError("Scoring by label needs two rows with the same label.")
    relevant = rows_with_equal_label(classes, classes[queries])
    scores = _average_precisions(words, words[:, queries], relevant, n_jobs, queries_in_base=True, in_relevant=True)
    return float(scores.mean())


def _sample(candidates: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(candidates, min(len(candidates), _MAX_QUERIES), replace=False))


def _average_precisions(
    base: np.ndarray,
    queries: np.ndarray,
    relevant: np.ndarray | Sequence[np.ndarray],
    n_jobs: int | None,
    *,
    queries_in_base: bool = False,
    in_relevant: bool = False,
) -> np.ndarray:
    """The flags say that each query's own row is in the base, and among its relevant rows, and must not count."""

    def score(span: slice) -> np.ndarray:
        ranking = HammingRanking(base, queries[:, span], queries_in_base=queries_in_base)
        hits = ranking.hits(relevant[span])
        hits[:, 0] -= in_relevant
        return ranking.groups(hits).average_precision()

    return np.concatenate(thread_map(score, spans(queries.shape[1], BLOCK_QUERIES), n_jobs))
