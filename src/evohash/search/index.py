"""An index of codes in memory."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from evohash.runtime.locks import fork_safe_lock, holding
from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import thread_count
from evohash.search import lookup
from evohash.search.codes import MAX_BITS, as_codes
from evohash.search.queries import Queries
from evohash.search.segments import MAX_ROWS, Segment, Selection, TablePolicy

_TABLES = TablePolicy(MAX_ROWS, at_first_radius=True)
_Part = SimpleNamespace  # the name under which pickles of release 0.1 hold an array of codes


class HammingIndex:
    """Exact search among binary codes by Hamming distance. A code's id is its position: 0 for the first one added.

    Codes are uint8 arrays of shape (rows, ceil(n_bits / 8)), as `transform` and `numpy.packbits` give them; padding
    bits never count. Results do not depend on `n_jobs` (-1: every core). Threads may add and search at once.

    A large index builds look-up tables, of up to 48 bytes a row, at its first search of a small radius, and once top-k
    searches have lost as much time for the lack of them as they take to build.

    >>> index = HammingIndex(n_bits=8)
    >>> index.add(np.uint8([[0b1111], [0b0001], [0b0011]]))
    >>> index.search(np.uint8([[0]]), k=2)
    (array([[1, 2]], dtype=int32), array([[1, 2]]))
    """

    def __init__(self, n_bits: int, *, n_jobs: int = -1) -> None:
        thread_count(n_jobs)
        self.n_jobs, self._adding = n_jobs, fork_safe_lock()
        self._rows = Selection([], check_integer("n_bits", n_bits, 1, MAX_BITS))

    @property
    def n_bits(self) -> int:
        """The length of a code, in bits."""
        return self._rows.n_bits

    def __len__(self) -> int:
        return self._rows.n_rows

    def __repr__(self) -> str:
        return f"<HammingIndex of {len(self):,} {self.n_bits}-bit codes>"

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("_adding", "_rows")}
        return own | {"_n_bits": self.n_bits, "_parts": [_Part(codes=each.codes) for each in self._rows.segments]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        segments = [Segment(part.codes) for part in state.pop("_parts")]
        self._rows, self._adding = Selection(segments, state.pop("_n_bits"), None, _TABLES), fork_safe_lock()
        vars(self).update(state)

    def add(self, codes: np.ndarray) -> None:
        """Append a copy of the codes."""
        tail = [as_codes(codes, self.n_bits)]

        def append() -> None:
            segments = list(self._rows.segments)
            # Each segment is over twice the size of the next, so there are few, and a row is copied only a few times.
            while segments and len(segments[-1]) <= 2 * sum(map(len, tail)):
                tail.insert(0, segments.pop().codes)
            segments.append(Segment(np.concatenate(tail) if len(tail) > 1 else tail[0]))
            self._rows = Selection(segments, self.n_bits, None, _TABLES)

        holding(self._adding, append)

    def search(self, query_codes: np.ndarray, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Distances (int32) and ids (int64) of shape (queries, min(k, len(index))): nearest first, ties by id."""
        return lookup.nearest(self._rows, Queries(query_codes), k, self.n_jobs)

    def range_search(self, query_codes: np.ndarray, radius: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each query, the distances and ids of all codes at most `radius` bits away: nearest first, ties by id."""
        return lookup.within(self._rows, query_codes, radius, self.n_jobs)
