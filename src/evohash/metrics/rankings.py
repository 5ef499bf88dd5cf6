"""Where the relevant rows stand when a few queries each rank a whole base of codes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from evohash.runtime.jit import callee, kernel
from evohash.search.codes import as_words
from evohash.simd.words import popcount

BLOCK_QUERIES = 64  # enough to share each stretch of codes while it is in the cache
_STRETCH = 2048


@dataclass(frozen=True)
class TieGroups:
    """The groups of equally distant rows that hold a relevant row, by query and then by distance.

    Every measure is taken over all orders within the ties, so row order cannot matter. It returns one value, or one
    row of values, for each query. A query with no relevant row scores 0.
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


def word_columns(codes: np.ndarray) -> np.ndarray:
    """Packed uint8 codes as 64-bit words, word by word: the shape is (words, rows)."""
    codes = np.asarray(codes)
    if codes.dtype != np.uint8 or codes.ndim != 2:
        raise ValueError(f"Codes must be rows of uint8, as numpy.packbits makes, not {codes.dtype} {codes.shape}.")
    return np.ascontiguousarray(as_words(codes).T)


class HammingRanking:
    """Counts of rows at each Hamming distance, which is all that the measures need: nothing is sorted.

    Codes come from `word_columns`. `relevant` holds an array of distinct row numbers for each query.
    """

    def __init__(self, base_words: np.ndarray, query_words: np.ndarray) -> None:
        self._base, self._queries = base_words, np.ascontiguousarray(query_words.T)
        self.rows = np.zeros((len(self._queries), 64 * len(base_words) + 1), np.int64)
        _count_all(self._base, self._queries, self.rows)

    def hits(self, relevant: Iterable[np.ndarray]) -> np.ndarray:
        """Like `rows`, of the relevant rows alone."""
        hits = np.zeros_like(self.rows)
        for query, numbers, counts in zip(self._queries, relevant, hits, strict=True):
            if len(numbers) and not 0 <= np.min(numbers) <= np.max(numbers) < self._base.shape[1]:
                raise ValueError(f"Relevant rows must be numbered from 0 to {self._base.shape[1] - 1}.")
            _count_listed(self._base, query, np.array(numbers, np.uint32), counts)
        return hits

    def groups(self, hits: np.ndarray) -> TieGroups:
        occupied = np.nonzero(hits)
        rows_before = np.cumsum(self.rows, axis=1) - self.rows
        return TieGroups(len(hits), occupied[0], rows_before[occupied], self.rows[occupied], hits[occupied])

    def radius_precision(self, hits: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
        """The share of relevant rows within `radius` bits, inclusive, 0 where there is no row; and where that is so."""
        found = self.rows[:, : radius + 1].sum(axis=1)
        return hits[:, : radius + 1].sum(axis=1) / np.maximum(found, 1), found == 0


def groups_by_distance(distances: np.ndarray, relevant_sets: Sequence[np.ndarray]) -> list[TieGroups]:
    """For one query with any kind of distance to every row, the tie groups of each set of relevant rows."""
    levels = [np.unique(distances[numbers], return_counts=True) for numbers in relevant_sets]
    farthest = max((values[-1] for values, _ in levels if len(values)), default=-np.inf)
    is_near = distances <= farthest
    ordered = np.sort(distances[is_near] if np.count_nonzero(is_near) < len(distances) // 8 else distances)
    groups = []
    for values, hits in levels:
        before, through = np.searchsorted(ordered, values, "left"), np.searchsorted(ordered, values, "right")
        groups.append(TieGroups(1, np.zeros(len(values), np.int64), before, through - before, hits))
    return groups


_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def weighted_distances(codes: np.ndarray, code: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of `weights` over the bits in which each of `codes` differs from `code`."""
    padded = np.zeros((len(code), 1, 8))
    padded.flat[: len(weights)] = weights
    return table_distances(codes, ((_BYTE_BITS ^ _BYTE_BITS[code, None]) * padded).sum(axis=2))


def spherical_distances(codes: np.ndarray, code: np.ndarray) -> np.ndarray:
    """Differing bits over (shared ones + 0.1)."""
    values = np.arange(256, dtype=np.uint8)
    differing = table_distances(codes, np.bitwise_count(values ^ code[:, None]))
    return differing / (table_distances(codes, np.bitwise_count(values & code[:, None])) + np.float32(0.1))


def table_distances(codes: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """For each code, the sum of tables[place, byte] over its bytes, as float32. `tables` is (bytes, 256)."""
    if tables.shape != (codes.shape[1], 256):
        raise ValueError(f"Codes of {codes.shape[1]} bytes cannot be scored with tables of the shape {tables.shape}.")
    distances = np.empty(len(codes), np.float32)
    _sum_tables(codes, np.ascontiguousarray(tables, np.float64), distances)
    return distances


@kernel
def _sum_tables(codes: np.ndarray, tables: np.ndarray, distances: np.ndarray) -> None:
    for row in range(len(codes)):
        total = 0.0  # in float64, so that sums which are equal on paper round to one float32 and stay tied
        for place in range(codes.shape[1]):
            total += tables[place, codes[row, place]]
        distances[row] = total


@callee
def _tally(distances: np.ndarray, lanes: np.ndarray) -> None:
    # Four counters a distance, so that an increment seldom waits for the one before it.
    whole = len(distances) // 4
    for quad in range(whole):
        lanes[0, distances[4 * quad]] += 1
        lanes[1, distances[4 * quad + 1]] += 1
        lanes[2, distances[4 * quad + 2]] += 1
        lanes[3, distances[4 * quad + 3]] += 1
    for row in range(4 * whole, len(distances)):
        lanes[0, distances[row]] += 1


@kernel
def _count_all(base: np.ndarray, queries: np.ndarray, counts: np.ndarray) -> None:
    lanes = np.zeros((len(queries), 4, counts.shape[1]), np.uint32)
    scratch = np.empty(_STRETCH, np.uint32)
    for start in range(0, base.shape[1], _STRETCH):
        distances = scratch[: min(_STRETCH, base.shape[1] - start)]
        for query in range(len(queries)):
            distances[:] = 0
            for word in range(len(base)):
                stretch, query_word = base[word, start : start + _STRETCH], queries[query, word]
                for row in range(len(distances)):
                    distances[row] += np.uint32(popcount(stretch[row] ^ query_word))
            _tally(distances, lanes[query])
    for query in range(len(queries)):
        for lane in range(4):
            for distance in range(counts.shape[1]):
                counts[query, distance] += lanes[query, lane, distance]


@kernel
def _count_listed(base: np.ndarray, query: np.ndarray, numbers: np.ndarray, counts: np.ndarray) -> None:
    distances = np.zeros(len(numbers), np.uint32)
    for word in range(len(base)):  # a bare loop of loads, so that many cache misses overlap
        words, query_word = base[word], query[word]
        for place in range(len(numbers)):
            distances[place] += np.uint32(popcount(words[numbers[place]] ^ query_word))
    for distance in distances:
        counts[distance] += 1
