"""The loops of the self-join in duplicates.py. Codes are rows of int64 words; a key is bucket << 32 | row."""

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.search.hits import POSITION_MASK
from evohash.simd.pairs import LANES, near_codes, near_points
from evohash.simd.words import lowest_bit, popcount, prefetch

_TRIAL_PAIRS = 64
_MIX = 0x2545F4914F6CDD1D
_PAIRS_PER_CALL = 1 << 30  # between calls, Ctrl-C is heard


@callee
def _root(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@callee
def _link(parents: np.ndarray, first: int, second: int) -> None:
    first, second = _root(parents, first), _root(parents, second)
    if first < second:
        parents[second] = first
    else:
        parents[first] = second


@callee
def _agreements(words: np.ndarray, first: int, second: int, masks: np.ndarray) -> int:
    """The number of masks under which two codes are equal."""
    count = 0
    for mask in range(len(masks)):
        differing = 0
        for word in range(words.shape[1]):
            differing |= (words[first, word] ^ words[second, word]) & masks[mask, word]
        count += differing == 0
    return count


@kernel
def roots(parents: np.ndarray, rows: np.ndarray) -> np.ndarray:
    found = np.empty(len(rows), np.int64)
    for place in range(len(rows)):
        found[place] = _root(parents, rows[place])
    return found


@kernel
def link(parents: np.ndarray, pairs: np.ndarray) -> None:
    for pair in range(len(pairs)):
        _link(parents, pairs[pair, 0], pairs[pair, 1])


@kernel
def bucket_keys(rows: np.ndarray, words: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Rows that are equal under the mask share a bucket. The few others that do are only compared in vain."""
    keys = np.empty(len(rows), np.int64)
    for place in range(len(rows)):
        mixed = 0
        for word in range(len(mask)):
            mixed = (mixed ^ words[rows[place], word] & mask[word]) * _MIX
            mixed = (mixed ^ mixed >> 32) * _MIX
        keys[place] = mixed & ~POSITION_MASK | rows[place]
    return keys


@kernel
def sort_out(keys: np.ndarray, words: np.ndarray, parts: np.ndarray, small: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the buckets to compare whole, and the rows of those to split. A row that is alone is dropped.

    A pair is compared again for each part on which it agrees, so a few pairs tell what a split would leave to do.
    """
    whole, to_split = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    n_whole = n_split = start = 0
    while start < len(keys):
        stop = start + 1
        while stop < len(keys) and keys[stop] >> 32 == keys[start] >> 32:
            stop += 1
        size, again, seed = stop - start, _TRIAL_PAIRS, 1
        if size > small:
            again = 0
            for trial in range(_TRIAL_PAIRS):
                seed = seed * _MIX + 1
                first, second = start + size * trial // _TRIAL_PAIRS, start + (seed >> 32 & POSITION_MASK) % size
                again += _agreements(words, keys[first] & POSITION_MASK, keys[second] & POSITION_MASK, parts)
        for place in range(start, stop):
            if 2 * again < _TRIAL_PAIRS:
                to_split[n_split] = keys[place] & POSITION_MASK
                n_split += 1
            else:
                whole[n_whole] = keys[place]
                n_whole += size > 1
        start = stop
    return whole[:n_whole], to_split[:n_split]


@kernel
def gather(keys: np.ndarray, table: np.ndarray, columns: np.ndarray) -> None:
    """Copy each key's row of the table to a column."""
    for place in range(len(keys)):
        if place + 16 < len(keys):
            prefetch(table, (keys[place + 16] & POSITION_MASK) * table.shape[1])
        for column in range(table.shape[1]):
            columns[column, place] = table[keys[place] & POSITION_MASK, column]


@callee
def _past_group(keys: np.ndarray, skips: np.ndarray, parents: np.ndarray, place: int, root: int) -> int:
    """The first place from `place` on whose row has another root. Rows from p to skips[p] are known to share one."""
    end = place
    while end < len(keys) and _root(parents, keys[end] & POSITION_MASK) == root:
        end = skips[end]
    while place < end:
        skips[place], place = end, skips[place]
    return end


@kernel
def close_pairs(
    keys: np.ndarray,
    bits: np.ndarray,
    points: np.ndarray,
    skips: np.ndarray,
    radius: int,
    tolerance: float,
    settled: np.ndarray,
    parents: np.ndarray,
    place: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """List close pairs of rows within each bucket, or link them at once if `pairs` is empty. Returns their number.

    `bits` and `points` are the gathered words and sketches, with LANES spare columns. `place` is the pair to start
    from, and is moved on.
    """
    first, second = place[0], place[1]
    words, count, stop, work = bits.T, 0, first, 0
    while first < len(keys) and work < _PAIRS_PER_CALL:
        farthest = points[0, first] + tolerance
        stop += stop == first
        while stop < len(keys) and keys[stop] >> 32 == keys[first] >> 32 and points[0, stop] <= farthest:
            stop += 1
        row, second = keys[first] & POSITION_MASK, max(second, first + 1)
        while second < stop:
            start, second, work = second, second + LANES, work + LANES
            near = near_codes(bits, first, start, radius) & (1 << min(LANES, stop - start)) - 1
            if near:
                near &= near_points(points, first, start, np.float32(tolerance * tolerance))
            crowded = popcount(near) > LANES // 4
            while near:
                found = start + lowest_bit(near)
                near &= near - 1
                is_new = _agreements(words, first, found, settled) == 0
                if not (is_new or crowded):  # in a crowd, a settled pair may show a whole group to jump over
                    continue
                other, root = keys[found] & POSITION_MASK, _root(parents, row)
                if _root(parents, other) == root:
                    second = _past_group(keys, skips, parents, found, root)
                    near &= -1 << min(LANES, second - start)
                    second = max(second, start + LANES)
                elif len(pairs) == 0:
                    _link(parents, row, other)
                elif is_new:
                    if count == len(pairs):
                        place[0], place[1] = first, found
                        return count
                    pairs[count, 0], pairs[count, 1] = row, other
                    count += 1
        first, second = first + 1, 0
    place[0], place[1] = first, 0
    return count
