"""The ground truth, computed or given and checked, and every measure of a ranking against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.bench.cache import kept_array, write_array
from evohash.bench.experiment import Experiment, Split
from evohash.bench.rankers import Ranker
from evohash.metrics.neighbors import exact_neighbors, neighbor_blocks
from evohash.metrics.precision import rows_with_equal_label, rows_with_shared_label
from evohash.metrics.rankings import BLOCK_QUERIES, HammingRanking, TieGroups, groups_by_distance, word_columns
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_imap
from evohash.vectors.metric import METRICS, Metric
from evohash.vectors.rows import Rows, take_rows

_BLOCK_QUERIES = 1024
_BLOCK_IDS = 2**26
_ROOM_FOR_TIES = 100
_CHECKED_QUERIES = 32

# A block has one uint32 row per query: these three columns, then its nearest rows, nearest first.
N_NEARER, N_AS_NEAR, IS_IN_BASE, FIRST_ID = range(4)

RECALL_PERCENTS = np.arange(1, 101)

# For each query of a block: its relevant rows, those nearer than its k-th nearest, and those as near as that one.
Wanted = tuple[Sequence[np.ndarray], Sequence[np.ndarray], Sequence[np.ndarray]]


@dataclass(frozen=True)
class TruthBlock:
    """A task that can be repeated: find and keep the nearest rows of some queries."""

    experiment: Experiment
    queries: slice
    depth: int

    @property
    def path(self) -> Path:
        return self.experiment.folder / f"truth-{self.experiment.k}-{self.queries.start}-{self.queries.stop}.npy"

    def read(self) -> np.ndarray | None:
        return kept_array(self.path)

    def rows(self) -> np.ndarray:
        if (kept := self.read()) is None:
            raise FileNotFoundError(f"The ground truth {self.path} is gone. Run the benchmark again.")
        return kept

    def __call__(self) -> None:
        experiment, split = self.experiment, self.experiment.split()
        base, queries = split.base(experiment.rows()), split.queries[self.queries]
        block = np.empty((len(queries), FIRST_ID + self.depth), np.uint32)
        found = neighbor_blocks(base, queries, self.depth, metric=experiment.metric, n_jobs=experiment.n_jobs)
        for span, distances, ids in found:
            kth = distances[:, experiment.k - 1, None]
            block[span, N_NEARER], block[span, N_AS_NEAR] = (distances < kth).sum(1), (distances <= kth).sum(1)
            block[span, FIRST_ID:] = ids
        self._keep(block, base, queries)

    def keep_given(self, ground_truth: np.ndarray) -> None:
        """Given lists say nothing of ties, so exactly their first k rows count as the k nearest."""
        split = self.experiment.split()
        ids = ground_truth[self.queries, : self.depth]
        block = np.full((len(ids), FIRST_ID + ids.shape[1]), self.experiment.k, np.uint32)
        block[:, FIRST_ID:] = ids
        self._keep(block, split.base(self.experiment.rows()), split.queries[self.queries])

    def _keep(self, block: np.ndarray, base: Rows, queries: np.ndarray) -> None:
        nearest, metric = block[:, FIRST_ID], Metric.named(self.experiment.metric)
        if metric.for_copies != metric:  # then a query's own copy need not rank first
            found = exact_neighbors(base, queries, 1, metric=metric.for_copies.name, n_jobs=self.experiment.n_jobs)
            nearest = found[1][:, 0]
        block[:, IS_IN_BASE] = (take_rows(base, nearest) == queries).all(axis=1)
        write_array(self.path, block)


def truth_blocks(experiment: Experiment, n_base: int, n_queries: int) -> list[TruthBlock]:
    depth = min(n_base, max(experiment.n_relevant or 0, experiment.k + _ROOM_FOR_TIES))
    size = max(1, min(_BLOCK_QUERIES, _BLOCK_IDS // depth))
    return [TruthBlock(experiment, span, depth) for span in spans(n_queries, size)]


def check_given(truth: np.ndarray, base: Rows, queries: np.ndarray, needed: int, metric: str) -> np.ndarray:
    """The first `needed` columns as int64, once a sample of the queries has shown that they are the nearest rows."""
    if truth.ndim != 2 or len(truth) != len(queries):
        raise ValueError(
            f"There are {len(queries):,} queries, but the ground truth has the shape {truth.shape}. "
            "It needs one row of base row numbers for each query."
        )
    if truth.dtype.kind not in "iuf" or not (np.isfinite(truth) & (truth == np.round(truth))).all():
        raise ValueError("The ground truth must hold row numbers. Are these the distances?")
    if truth.shape[1] < needed:
        raise ValueError(
            f"The ground truth lists {truth.shape[1]:,} rows a query, but this protocol needs the nearest {needed:,}. "
            "Leave it out to have it computed."
        )
    ids = truth[:, :needed].astype(np.int64)
    if truth.max() > len(base) or ids.min() < 0:
        raise ValueError(
            f"The ground truth names rows from {int(truth.min()):,} to {int(truth.max()):,}, but the base has "
            f"{len(base):,} rows. It was made for another base."
        )
    if (repeats := (np.diff(np.sort(ids), axis=1) == 0).any(axis=1)).any():
        raise ValueError(f"The ground truth of query {np.argmax(repeats)} lists a row twice.")

    sample = np.unique(np.linspace(0, len(queries) - 1, _CHECKED_QUERIES).astype(int))
    share = _agreement(ids[sample], base, queries[sample], metric) if ids.max() < len(base) else 0.0
    if share >= 0.9:
        return ids
    if ids.min() >= 1 and _agreement(ids[sample] - 1, base, queries[sample], metric) >= 0.9:
        raise ValueError("The ground truth is 1-based, as MATLAB writes it. Rows count from 0: subtract 1 from it.")
    for other in METRICS:
        if other != metric and ids.max() < len(base) and _agreement(ids[sample], base, queries[sample], other) >= 0.9:
            raise ValueError(
                f"The ground truth fits the {other} metric, not the {metric} one. Set the metric to {other}."
            )
    raise ValueError(
        f"The ground truth was made for another base or other queries: only {share:.0%} of the rows that it lists "
        "are among the nearest. Leave it out to have it computed."
    )


def _agreement(ids: np.ndarray, base: Rows, queries: np.ndarray, metric: str) -> float:
    """The share of the listed rows that are as near as the true last one. Distances are compared, as ties differ."""
    last = exact_neighbors(base, queries, ids.shape[1], metric=metric)[0][:, -1:]
    measure = Metric.named(metric).distances
    listed = np.vstack([measure(query[None], take_rows(base, own)) for own, query in zip(ids, queries, strict=True)])
    return float(np.mean(listed <= last + 1e-4 * np.abs(last) + 1e-12))


def shortlist_lengths(n_base: int) -> np.ndarray:
    """Where recall is measured: at every length to 1,000, then at those of three significant digits."""
    longer = [np.arange(100, 1000) * 10**power for power in range(1, len(str(n_base)))]
    return np.unique(np.minimum(np.concatenate([np.arange(1, 1000), *longer]), n_base))


def precision_places(n_base: int, precision_at: int) -> np.ndarray:
    """The N on the curve of precision at N: 100 even steps to 1,000, or to `precision_at` if that is more."""
    steps = np.arange(1, 101) * min(max(1000, precision_at), n_base) // 100
    return np.unique(np.clip([1, 2, 5, precision_at, *steps], 1, n_base))


def score(ranker: Ranker, experiment: Experiment, split: Split, n_base: int) -> dict[str, Any]:
    lengths, pieces = shortlist_lengths(n_base), _pieces(experiment, split, n_base)
    by_label, places = _relevant_by_label(split), precision_places(n_base, experiment.precision_at)
    words = ranker.hamming_codes and [word_columns(codes) for codes in ranker.hamming_codes]

    def sums(relevant: TieGroups, nearer: TieGroups, as_near: TieGroups) -> dict[str, Any]:
        # Any of the rows that tie with the k-th nearest fills the places that the nearer ones leave.
        filled = np.minimum(as_near.hits_within(lengths), experiment.k - nearer.n_relevant[:, None])
        precisions = relevant.hits_within(places).sum(axis=0) / places
        return {
            "map": relevant.average_precision().sum(),
            "map_at_k": relevant.average_precision(experiment.map_at).sum(),
            "map_at_k_by_hits": relevant.average_precision_by_hits(experiment.map_at).sum(),
            "precision_at_n": precisions[np.searchsorted(places, experiment.precision_at)],
            "precision_at_n_curve": precisions,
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
