"""Where the relevant rows stand when a few queries each rank a whole base of codes."""

from collections.abc import Iterable, Sequence

import numpy as np

from evohash.metrics.ties import TieGroups
from evohash.runtime.jit import callee, kernel
from evohash.search.codes import as_words
from evohash.simd.words import popcount

BLOCK_QUERIES = 64  # enough to share each stretch of codes while it is in the cache
_STRETCH = 2048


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
