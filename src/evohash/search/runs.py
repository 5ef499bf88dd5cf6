"""Consecutive segments that one call searches, so that a query does not pay for each of them.

A run is rows under one codebook, or else small segments without an index.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.search.cells.index import CellScan
from evohash.search.cells.slots import Slots
from evohash.search.segments import Segment

_OWN_PART_ROWS_PER_CELL = 64  # a part costs a block for each cell that a query visits, however few rows it has there
_NEWEST_ROWS, _NEWEST_SHARE = 256, 1 / 64  # so many are laid out at each commit, and apart from those before
_COPIED_VALUES = 2**24
_VALUES_WORTH_A_CALL = 2**14  # copying and sketching them takes as long as one more exact search of few rows


class LaidOut(NamedTuple):
    """Slots in memory of the rows that begin at `first` in a run."""

    codebook: Any
    first: int
    slots: Slots


class Run(Segment):
    def __init__(self, members: Sequence[Segment], kept: list[LaidOut]) -> None:
        """The run of the last commit at the same positions may have left its work in `kept`."""
        self.members, self.starts, self._kept = members, [0, *accumulate(map(len, members))], kept
        super().__init__(np.empty((self.starts[-1], 0), np.uint8))
        self.metric, self.has_floats = members[0].metric, members[0].has_floats
        self.searched_files = [file for each in members for file in each.searched_files]
        self._copy: Segment | None = None
        self._n_values, self._n_calls = sum(prod(each.vectors.shape) for each in members), 0

    @cached
    def scan(self) -> CellScan | None:
        if self.has_floats:
            founder = self.members[0].scan
            stored = [each.scattered for each in self.members]
            return founder and CellScan(founder.book, self._parts(founder.slots), stored, *founder.measured)
        layers = [each.vectors for each in self.members]
        return layers[0].scan_with(layers[1:], self._parts(layers[0].slots))

    def _parts(self, first_slots: Slots) -> list[tuple[Slots, int]]:
        """The members' own slots as long as they are large, then all later rows in one part, or two."""
        parts, n_cells, codebook = [(first_slots, 0)], len(first_slots.starts) - 1, self.members[0].codebook_key
        for member, start in zip(self.members[1:], self.starts[1:], strict=False):
            if self.has_floats or len(member) < _OWN_PART_ROWS_PER_CELL * n_cells:
                break
            parts.append((member.vectors.slots, start))
        first = self.starts[len(parts)]
        n_later = len(self) - first
        for kept in self._kept[:]:
            n_newest = n_later - len(kept.slots.rows)
            if kept[:2] == (codebook, first) and 0 <= n_newest <= max(_NEWEST_ROWS, _NEWEST_SHARE * n_later):
                newest = [(self._laid_out(len(self) - n_newest, first_slots), len(self) - n_newest)] if n_newest else []
                return [*parts, (kept.slots, first), *newest]
        if n_later:
            parts.append((self._laid_out(first, first_slots), first))
            self._kept[:] = [LaidOut(codebook, first, parts[-1][0])]
        return parts

    def _laid_out(self, first: int, like: Slots) -> Slots:
        """Of the rows from `first` on."""
        pieces = [
            (member.indexes["later"] if self.has_floats else member.vectors).records(max(first - start, 0))
            for member, start in zip(self.members, self.starts, strict=False)
            if start + len(member) > first
        ]
        return Slots.of(pieces, like)

    def copied(self, n_queries: int) -> Segment | None:
        """All vectors in one piece, once exact searches of the members have lost as much time as that takes."""
        if self._copy is None and self._n_values <= _COPIED_VALUES:
            self._n_calls += n_queries * (len(self.members) - 1)
            if self._n_calls * _VALUES_WORTH_A_CALL > self._n_values:
                copy = Segment(self.codes, vectors := np.concatenate([each.vectors for each in self.members]))
                copy.metric, vectors.flags.writeable = self.metric, False
                self._copy = copy
        return self._copy


def _continues(run: list[Segment], segment: Segment) -> bool:
    if run[0].codebook_key is not None or "cells" in segment.indexes or not segment.has_floats:
        return segment.codebook_key == run[0].codebook_key and "cells" not in segment.indexes
    is_small = sum(each.vectors.size for each in (*run, segment)) <= _COPIED_VALUES
    return is_small and segment.vectors.dtype == run[0].vectors.dtype


def grouped(segments: Sequence[Segment]) -> list[list[Segment]]:
    groups: list[list[Segment]] = []
    for segment in segments:
        if groups and segment.vectors is not None and _continues(groups[-1], segment):
            groups[-1].append(segment)
        else:
            groups.append([segment])
    return groups


def runs_of(segments: Sequence[Segment], kept: dict[int, list[LaidOut]]) -> list[Segment]:
    """All rows in order; a segment may stand for itself. Keep `kept` for as long as positions hold."""
    runs, start, used = [], 0, dict[int, list[LaidOut]]()
    for group in grouped(segments):
        runs.append(Run(group, used.setdefault(start, kept.get(start, []))) if len(group) > 1 else group[0])
        start += len(runs[-1])
    kept.clear()
    kept.update(used)
    return runs
