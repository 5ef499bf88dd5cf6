"""Measures of rankings with ties. Each is taken over all orders within the ties, so row order cannot matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln


@dataclass(frozen=True)
class TieGroups:
    """The groups of equally distant rows that hold a relevant row, by query and then by distance.

    Every measure returns one value, or one row of values, for each query. A query with no relevant row scores 0.
    """

    n_queries: int
    query: np.ndarray
    rows_before: np.ndarray
    rows: np.ndarray
    hits: np.ndarray

    @property
    def n_relevant(self) -> np.ndarray:
        return self._per_query(self.hits)

    def average_precision(self, k: int | None = None) -> np.ndarray:
        """The expected sum of the precisions at the relevant rows, over their number (McSherry & Najork 2008).

        With `k`, only the first k places count, and the sum is divided by min(k, relevant rows).
        """
        places = self.rows if k is None else np.clip(k - self.rows_before, 0, self.rows)
        sums = _precision_sums(self.rows_before, self._hits_before, self.rows, self.hits, places)
        return self._per_query(sums) / np.clip(self.n_relevant, 1, k)

    def average_precision_by_hits(self, k: int) -> np.ndarray:
        """As `average_precision`, but the sum is divided by the hits among the first k places. With none it is 0."""
        is_whole, hits_before = self.rows_before + self.rows <= k, self._hits_before
        sums = self._per_query(
            is_whole * _precision_sums(self.rows_before, hits_before, self.rows, self.hits, self.rows)
        )
        scores = sums / np.maximum(self._per_query(is_whole * self.hits), 1)
        # Where place k cuts a tie, the divisor depends on the order too. So take each count of hits that may get in.
        for cut in np.flatnonzero(~is_whole & (self.rows_before < k)):
            query, before, places = self.query[cut], self.rows_before[cut], k - self.rows_before[cut]
            counts, chances = _hits_drawn(self.rows[cut], self.hits[cut], places)
            totals = sums[query] + _precision_sums(before, hits_before[cut], places, counts, places)
            scores[query] = chances @ (totals / np.maximum(hits_before[cut] + counts, 1))
        return scores

    def hits_within(self, lengths: np.ndarray) -> np.ndarray:
        """The expected number of relevant rows in a shortlist of each length."""
        found = np.zeros((self.n_queries, len(lengths)))
        edges = np.searchsorted(self.query, np.arange(self.n_queries + 1))
        for query in np.flatnonzero(np.diff(edges)):
            own = slice(edges[query], edges[query + 1])
            hits, starts = np.cumsum(self.hits[own]), self.rows_before[own]
            corners = np.column_stack([starts, starts + self.rows[own]]).ravel()
            found[query] = np.interp(lengths, corners, np.column_stack([hits - self.hits[own], hits]).ravel())
        return found

    def precision_at_recall(self, percents: np.ndarray) -> np.ndarray:
        """For the hit that brings recall to each whole percentage: its number over its expected rank."""
        n_relevant = self.n_relevant.astype(np.int64)
        precision = np.zeros((self.n_queries, len(percents)))
        answered = n_relevant > 0
        wanted = -(-n_relevant[answered, None] * percents // 100)
        # Counting hits through all queries lets one search find every group.
        running, counted = np.cumsum(self.hits), wanted + (np.cumsum(n_relevant) - n_relevant)[answered, None]
        group = np.searchsorted(running, counted)
        place_among_hits = counted - running[group] + self.hits[group]
        rank = self.rows_before[group] + place_among_hits * (self.rows[group] + 1) / (self.hits[group] + 1)
        precision[answered] = wanted / rank
        return precision

    @property
    def _hits_before(self) -> np.ndarray:
        n_relevant = self.n_relevant
        return np.cumsum(self.hits) - self.hits - (np.cumsum(n_relevant) - n_relevant)[self.query]

    def _per_query(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.query, values, self.n_queries)


def _precision_sums(rows_before: Any, hits_before: Any, rows: Any, hits: Any, places: Any) -> np.ndarray:
    """The expected sum of the precisions at the hits among the first `places` of a tie."""
    # A hit at place t of its group expects (hits_before + 1 + t * slope) hits among (rows_before + 1 + t) rows.
    slope, first = (hits - 1) / np.maximum(rows - 1, 1), rows_before + 1.0
    precisions = slope * places + (hits_before + 1 - slope * first) * (digamma(first + places) - digamma(first))
    return precisions * hits / rows


def _hits_drawn(rows: int, hits: int, places: int) -> tuple[np.ndarray, np.ndarray]:
    """The hypergeometric law: how many hits `places` of the rows may hold, and how likely each count is."""
    counts = np.arange(max(0, places - (rows - hits)), min(hits, places) + 1)
    logs = -gammaln(np.stack([counts, hits - counts, places - counts, rows - hits - places + counts]) + 1).sum(axis=0)
    chances = np.exp(logs - logs.max())
    return counts, chances / chances.sum()
