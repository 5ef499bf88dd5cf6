"""Side files: derived from a segment's own rows to speed up its search. Losing one loses no row.

A new kind is one entry of `SIDE_KINDS`. Adding, merging, `compact`, `refit`, `verify` and workers follow from it, and
a search finds what `open` gave in `segment.sides[suffix]`, unless the file is absent or damaged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from evohash.search.multi_index import build_tables

TABLES_FROM_ROWS = 2**17  # a scan of fewer codes takes microseconds
TABLES_UP_TO_BITS = 256


class Contents(NamedTuple):
    """What a side file may be derived from: all rows of one segment, the removed ones too."""

    codes: np.ndarray
    vectors: np.ndarray | None
    n_bits: int
    metric: str
    n_threads: int


@dataclass(frozen=True)
class SideKind:
    """
    Attributes:
        title: its name in messages, in the plural.
        source: one from "vectors" outlasts a refit that keeps the metric.
        suits: whether a segment gains from it.
        is_default: whether a segment that it suits gets it unasked. One that was asked for stays through merges.
        build: the arrays that make up the file.
        open: from the file's read-only bytes, which are not yet checked against their checksum, to what a search
            uses. A ValueError counts as damage.
    """

    title: str
    source: Literal["codes", "vectors"]
    suits: Callable[[Contents], bool]
    is_default: Callable[[Contents], bool]
    build: Callable[[Contents], Sequence[np.ndarray]]
    open: Callable[[np.ndarray, Contents], Any]


SIDE_KINDS = {
    "tables": SideKind(
        title="look-up tables",
        source="codes",
        suits=lambda rows: len(rows.codes) >= TABLES_FROM_ROWS and rows.n_bits <= TABLES_UP_TO_BITS,
        is_default=lambda rows: rows.vectors is not None,  # they outweigh the codes
        build=lambda rows: [build_tables(rows.codes, rows.n_bits, n_jobs=rows.n_threads)],
        open=lambda data, rows: data.view("<u4"),
    ),
}
