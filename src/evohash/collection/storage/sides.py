"""Side files: derived from a segment's own rows to speed up its search. Losing one loses no row.

A new kind is one entry of `SIDE_KINDS`. Adding, merging, `compact`, `refit`, `verify` and workers follow from it, and
a search finds what `open` gave in `segment.sides[suffix]`, unless the file is absent or damaged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.layout import CellOrder, lay_out
from evohash.search.cell_codes.searching import SIDE as ORDERED
from evohash.search.cells.build import build_cells
from evohash.search.cells.index import CellIndex
from evohash.search.multi_index import build_tables
from evohash.vectors.metric import Metric

CELLS_FROM_ROWS = 2**14  # fewer are searched exactly in about the same time
ORDERED_FROM_ROWS = 2**17  # fewer are put in order in memory, by their first search
TABLES_FROM_ROWS = 2**17  # a scan of fewer codes takes microseconds
TABLES_UP_TO_BITS = 256


class Contents(NamedTuple):
    """What a side file may be derived from: all rows of one segment, the removed ones too."""

    codes: np.ndarray
    vectors: np.ndarray | None
    n_bits: int
    metric: str
    n_threads: int
    codebook: Codebook | None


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


def _open_cells(data: np.ndarray, rows: Contents) -> CellIndex:
    assert rows.vectors is not None
    return CellIndex(data, rows.vectors, Metric.named(rows.metric))


def _build_cells(rows: Contents) -> list[np.ndarray]:
    assert rows.vectors is not None
    return [build_cells(rows.vectors, Metric.named(rows.metric), rows.n_threads)]


def _open_ordered(data: np.ndarray, rows: Contents) -> list[CellOrder]:
    assert rows.codebook is not None
    return [CellOrder(data, rows.codebook, len(rows.codes))]


def _build_ordered(rows: Contents) -> list[np.ndarray]:
    assert rows.codebook is not None
    return [lay_out(rows.codebook, rows.codes, rows.n_threads)]


SIDE_KINDS = {
    "cells": SideKind(
        title="cell indexes",
        source="vectors",
        suits=lambda rows: len(rows.codes) >= CELLS_FROM_ROWS,
        is_default=lambda rows: True,
        build=_build_cells,
        open=_open_cells,
    ),
    ORDERED: SideKind(
        title="codes in cell order",
        source="codes",
        suits=lambda rows: rows.codebook is not None and len(rows.codes) >= ORDERED_FROM_ROWS,
        is_default=lambda rows: rows.vectors is None,
        build=_build_ordered,
        open=_open_ordered,
    ),
    "tables": SideKind(
        title="look-up tables",
        source="codes",
        suits=lambda rows: len(rows.codes) >= TABLES_FROM_ROWS and rows.n_bits <= TABLES_UP_TO_BITS,
        is_default=lambda rows: False,  # they outweigh the codes, and a search that gains from them makes its own
        build=lambda rows: [build_tables(rows.codes, rows.n_bits, n_jobs=rows.n_threads)],
        open=lambda data, rows: data.view("<u4"),
    ),
}
