"""Every measure of one ranking, as a mean over the queries."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evohash.bench.experiment import Experiment
from evohash.bench.rankers import Ranker
from evohash.bench.split import Split
from evohash.bench.truth import FIRST_ID, N_AS_NEAR, N_NEARER, truth_blocks
from evohash.metrics.precision import rows_with_equal_label, rows_with_shared_label
from evohash.metrics.rankings import BLOCK_QUERIES, HammingRanking, groups_by_distance, word_columns
from evohash.metrics.ties import TieGroups
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_imap

RECALL_PERCENTS = np.arange(1, 101)

# For each query of a block: its relevant rows, those nearer than its k-th nearest, and those as near as that one.
Wanted = tuple[Sequence[np.ndarray], Sequence[np.ndarray], Sequence[np.ndarray]]


def shortlist_lengths(n_base: int) -> np.ndarray:
    """Where recall is measured: at every length to 1,000, then at those of three significant digits."""
    longer = [np.arange(100, 1000) * 10**power for power in range(1, len(str(n_base)))]
    return np.unique(np.minimum(np.concatenate([np.arange(1, 1000), *longer]), n_base))


def score(ranker: Ranker, experiment: Experiment, split: Split, n_base: int) -> dict[str, Any]:
    lengths, pieces = shortlist_lengths(n_base), _pieces(experiment, split, n_base)
    by_label = _relevant_by_label(split)
    words = ranker.hamming_codes and [word_columns(codes) for codes in ranker.hamming_codes]

    def sums(relevant: TieGroups, nearer: TieGroups, as_near: TieGroups) -> dict[str, Any]:
        # Any of the rows that tie with the k-th nearest fills the places that the nearer ones leave.
        filled = np.minimum(as_near.hits_within(lengths), experiment.k - nearer.n_relevant[:, None])
        return {
            "map": relevant.average_precision().sum(),
            "map_at_k": relevant.average_precision(experiment.map_at).sum(),
            "map_at_k_by_hits": relevant.average_precision_by_hits(experiment.map_at).sum(),
            "precision_at_n": relevant.hits_within(np.array([experiment.precision_at])).sum() / experiment.precision_at,
            "precision_curve": relevant.precision_at_recall(RECALL_PERCENTS).sum(axis=0),
            "recall_curve": (nearer.hits_within(lengths) + filled).sum(axis=0) / experiment.k,
        }

    def score_piece(piece: tuple[slice, Wanted]) -> dict[str, Any]:
        span, wanted = piece
        if not experiment.n_relevant:
            wanted = (by_label(span), *wanted[1:])
        if not words:
            each = zip(range(span.start, span.stop), *wanted, strict=True)
            return _added([sums(*groups_by_distance(ranker.distances(query), sets)) for query, *sets in each])
        ranking = HammingRanking(words[0], words[1][:, span])
        hits = [ranking.hits(rows) for rows in wanted]
        precision, is_empty = ranking.radius_precision(hits[0], experiment.radius)
        return sums(*map(ranking.groups, hits)) | {"radius_precision": precision.sum(), "empty_share": is_empty.sum()}

    totals = []
    with task("Scoring", len(split.queries)) as advance:
        for (span, _), total in zip(pieces, thread_imap(score_piece, pieces, experiment.n_jobs), strict=True):
            totals.append(total)
            advance(span.stop - span.start)
    return {name: (total / len(split.queries)).tolist() for name, total in _added(totals).items()}


def _added(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}


def _relevant_by_label(split: Split) -> Callable[[slice], Sequence[np.ndarray]]:
    """For a block of queries. With several labels a row, the lists of all queries would not fit in memory."""
    if split.base_labels.ndim == 1:
        return rows_with_equal_label(split.base_labels, split.query_labels).__getitem__
    by_column = np.asfortranarray(split.base_labels)
    return lambda span: rows_with_shared_label(by_column, split.query_labels[span])


def _pieces(experiment: Experiment, split: Split, n_base: int) -> list[tuple[slice, Wanted]]:
    """Blocks of queries with views of their ground truth, which stays mapped."""
    pieces: list[tuple[slice, Wanted]] = []
    for block in truth_blocks(experiment, n_base, len(split.queries)):
        kept = block.rows()
        for part in spans(len(kept), BLOCK_QUERIES):
            span, rows = slice(block.queries.start + part.start, block.queries.start + part.stop), kept[part]
            relevant = [row[FIRST_ID:][: experiment.n_relevant] for row in rows]
            nearer = [row[FIRST_ID:][: row[N_NEARER]] for row in rows]
            as_near = [row[FIRST_ID:][row[N_NEARER] : row[N_AS_NEAR]] for row in rows]
            pieces.append((span, (relevant, nearer, as_near)))
    return pieces
