"""Groups of rows whose codes lie within a radius of each other, without comparing every pair.

Deal the bits out to radius + 1 parts: two such codes agree on one of them. So rows are sorted into buckets by each part
in turn, and compared only within a bucket. A bucket that is still large is split again on the other bits, for as long
as that halves its pairs. Groups grow in a union-find forest, and a pair that is already in one group is passed over.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from evohash.runtime.parameters import check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import thread_map
from evohash.search import join_kernels
from evohash.search.codes import as_codes, as_words
from evohash.simd.pairs import LANES

Confirm = Callable[[np.ndarray, np.ndarray], np.ndarray]

_CONFIRM_PAIRS = 65_536
_ROWS_PER_PART = 1024  # in a smaller bucket, comparing a row with all others costs less than sorting it once a part


def linked_groups(
    codes: np.ndarray,
    n_bits: int,
    radius: int,
    *,
    confirm: Confirm | None = None,
    sketches: np.ndarray | None = None,
    tolerance: float = 0.0,
    n_jobs: int = 1,
) -> np.ndarray:
    """For each row, the lowest row number of its group: the rows that it reaches through a chain of links.

    Two rows are linked if their codes differ in at most `radius` bits, their `sketches` (a few numbers for each row)
    lie within `tolerance` in Euclidean distance, give or take rounding, and `confirm(first, second)` is true for them.
    `confirm` takes arrays of row numbers. The first column of the sketches should be the most widely spread.
    """
    codes, radius = as_codes(codes, n_bits), min(check_integer("radius", radius, 0), n_bits)
    if len(codes) < 2:
        return np.arange(len(codes))
    if sketches is None:
        order, sketches = np.arange(len(codes)), np.zeros((len(codes), 1), np.float32)
    else:
        order = np.argsort(sketches[:, 0])
        codes, sketches = codes.take(order, axis=0), sketches.take(order, axis=0).astype(np.float32, copy=False)
        tolerance += 1e-5 * (tolerance + float(max(sketches.max(), -sketches.min())))
    words = as_words(codes)
    parents, scratch = np.arange(len(codes)), np.empty(len(codes), np.int32)
    join = _Join(words, sketches, radius, float(tolerance), confirm, order, parents, scratch)
    varying = np.bitwise_or.reduce(words ^ words[0])
    with task("Comparing codes", radius + 1) as advance:
        free = np.flatnonzero(np.unpackbits(varying.view(np.uint8)))
        # Threads may shorten paths in the forest at once, but not link: without `confirm`, the kernel does that itself.
        join.compare(np.arange(len(codes)), words[0] & 0, free, words[:0], advance, n_jobs if confirm else 1)
    lowest = np.arange(len(codes))
    roots = join_kernels.roots(join.parents, lowest)
    lowest[:] = len(codes)
    np.minimum.at(lowest, roots, order)
    labels = np.empty_like(lowest)
    labels[order] = lowest[roots]
    return labels


def _gathered(keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    columns = np.zeros((table.shape[1], len(keys) + LANES), table.dtype)
    join_kernels.gather(keys, table, columns)
    return columns


@dataclass(frozen=True)
class _Join:
    """Rows are numbered by their first sketch value; `order` gives the caller's numbers."""

    words: np.ndarray
    sketches: np.ndarray
    radius: int
    tolerance: float
    confirm: Confirm | None
    order: np.ndarray
    parents: np.ndarray
    scratch: np.ndarray
    linking: Lock = field(default_factory=Lock)

    def compare(
        self,
        keys: np.ndarray,
        agreed: np.ndarray,
        free: np.ndarray,
        settled: np.ndarray,
        advance: Callable[[int], None] = lambda amount: None,
        n_jobs: int = 1,
    ) -> None:
        """Link the rows within each bucket of the sorted `keys`, bucket << 32 | row.

        A bucket's codes share the bits of the mask `agreed`; the numbers of the other bits are `free`. A pair that
        agrees on any mask in `settled` was compared in an earlier bucket.
        """
        bits = np.zeros((self.radius + 1, 64 * self.words.shape[1]), bool)
        bits[np.arange(len(free)) % len(bits), free] = True
        parts = np.packbits(bits, axis=1).view(np.int64)
        whole, to_split = join_kernels.sort_out(keys, self.words, parts, _ROWS_PER_PART * len(parts))
        self._compare_all(whole, settled)
        if len(to_split) == 0:
            advance(len(parts))
            return

        def split(number: int) -> None:
            keys = join_kernels.bucket_keys(to_split, self.words, agreed | parts[number])
            keys.sort()
            others, earlier = free[~bits[number, free]], np.concatenate([settled, parts[:number]])
            self.compare(keys, agreed | parts[number], others, earlier)
            advance(1)

        thread_map(split, range(len(parts)), n_jobs)

    def _compare_all(self, keys: np.ndarray, settled: np.ndarray) -> None:
        buckets = keys, _gathered(keys, self.words), _gathered(keys, self.sketches), np.arange(1, len(keys) + 1)
        pairs, place = np.empty((_CONFIRM_PAIRS if self.confirm else 0, 2), np.int64), np.zeros(2, np.int64)
        while place[0] < len(keys):
            count = join_kernels.close_pairs(*buckets, self.radius, self.tolerance, settled, self.parents, place, pairs)
            if count:
                # One pair for each row usually joins a whole group of copies, and spares their other pairs.
                # Threads share the scratch, since a wrong pick only costs a confirmation.
                numbers = np.arange(count)
                self.scratch[pairs[:count, 1][::-1]] = numbers[::-1]
                leading = self.scratch[pairs[:count, 1]] == numbers
                self._link_confirmed(pairs[:count][leading])
                self._link_confirmed(pairs[:count][~leading])

    def _link_confirmed(self, pairs: np.ndarray) -> None:
        assert self.confirm is not None
        roots = join_kernels.roots(self.parents, pairs.ravel())
        pairs = pairs[roots[0::2] != roots[1::2]]
        if len(pairs):
            confirmed = pairs[self.confirm(self.order[pairs[:, 0]], self.order[pairs[:, 1]])]
            with self.linking:
                join_kernels.link(self.parents, confirmed)
