"""Ground truth: computed in blocks of queries that are kept on disk, or given and checked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evohash.bench.cache import kept_array, write_array
from evohash.bench.experiment import Experiment
from evohash.metrics.neighbors import exact_neighbors, neighbor_blocks
from evohash.runtime.threads import spans
from evohash.vectors.metric import METRICS, Metric
from evohash.vectors.rows import Rows, take_rows

_BLOCK_QUERIES = 1024
_BLOCK_IDS = 2**26
_ROOM_FOR_TIES = 100
_CHECKED_QUERIES = 32

# A block has one uint32 row per query: these three columns, then its nearest rows, nearest first.
N_NEARER, N_AS_NEAR, IS_IN_BASE, FIRST_ID = range(4)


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
