"""Serials: the numbers under which the catalog files rows' ids and fields.

A row's serial is its position when it was added, plus the rows that compactions had dropped by then. It never changes,
so a compaction rewrites nothing in the catalog, and holds up no other change.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evohash.collection.storage.ids import IntegerIds, write_ids
from evohash.collection.storage.manifest import SerialsEntry
from evohash.collection.storage.parts import OpenPart, fresh_stem


class Serials:
    def __init__(self, folder: Path, entry: SerialsEntry) -> None:
        self.entry, self._file = entry, OpenPart(folder, entry.part) if entry.part else None
        self._kept = IntegerIds(entry.n_kept, entry.first, self._file)

    def check_still_whole(self) -> None:
        if self._file:
            self._file.check_still_whole()

    def at(self, positions: np.ndarray) -> np.ndarray:
        serials = positions + self.entry.n_dropped
        if (is_kept := positions < self.entry.n_kept).any():
            serials[is_kept] = self._kept[positions[is_kept]]
        return serials

    def positions(self, serials: np.ndarray) -> np.ndarray:
        """-1 for a serial that was dropped, and for -1."""
        if not self.entry.n_dropped:
            return serials
        positions = serials - self.entry.n_dropped
        is_old = positions < self.entry.n_kept
        positions[is_old] = -1
        if self.entry.n_kept and (is_old := is_old & (serials >= 0)).any():
            positions[is_old] = self._kept.counted_rows(serials[is_old])
        return positions

    def without(self, folder: Path, n_positions: int, dropped: np.ndarray) -> SerialsEntry:
        """The entry for a compaction of the first `n_positions` that leaves out the positions `dropped`."""
        if not len(dropped):
            return self.entry
        kept = np.delete(self.at(np.arange(n_positions)), dropped)
        part, first = write_ids(folder, fresh_stem(), kept) if len(kept) else (None, None)
        return replace(
            self.entry, n_kept=len(kept), n_dropped=self.entry.n_dropped + len(dropped), part=part, first=first
        )
