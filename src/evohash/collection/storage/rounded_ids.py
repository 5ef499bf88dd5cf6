"""What release 0.1 left wrong by removing ids beyond 2 ** 53 from the catalog's index as floats.

The id that was meant stayed listed, and after a `compact` named another row or none. The id that it was rounded to
left the index though its row was live, and could then be added a second time. The segments' own ids were never wrong.
So a listed integer id counts only if its row bears it, and ids that others round to are found here, without the index.
"""

from collections.abc import Sequence

import numpy as np

from evohash.collection.storage.ids import IntegerIds
from evohash.collection.storage.segment import StoredSegment


class RoundedIds:
    """Each such id with its last position. Its earlier rows are `superseded`, as if they had been replaced."""

    def __init__(self, segments: Sequence[StoredSegment], starts: np.ndarray) -> None:
        found = [np.empty((2, 0), np.int64)]
        for segment, start in zip(segments, starts, strict=False):
            if isinstance(segment.ids, IntegerIds) and len(rows := segment.ids.rounded_rows):
                found.append(np.stack([segment.ids[rows], rows + start]))
        ids, positions = np.hstack(found)[:, ::-1]
        self._ids, last = np.unique(ids, return_index=True)
        self._positions, self.superseded = positions[last], np.delete(positions, last)

    def correct(self, ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if not len(self._ids):
            return positions
        places = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return np.where(self._ids[places] == ids, self._positions[places], positions)
