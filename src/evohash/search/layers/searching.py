"""The search of a compressed collection, whose newest rows may still be floats."""

from typing import Any

import numpy as np

from evohash.runtime.wording import note
from evohash.search.cells.index import Limits
from evohash.search.hits import Hits
from evohash.search.layers.rows import LayeredRows
from evohash.search.segments import Segment, Selection, Stretch
from evohash.search.vector_search import CellSearch


class LayerSearch(CellSearch):
    """The layers are the rows themselves, so it derives no file. `recall` is what it asks of the cells."""

    name = "layers"

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        return False

    def search(
        self, rows: Selection, queries: np.ndarray, k: int, recall: float | None, n_jobs: int, beyond: float = np.inf
    ) -> Hits:
        distances, positions = super().search(rows, queries, k, recall, n_jobs, beyond)
        # A filter may put all rows far from any query.
        if 2 * rows.n_allowed > rows.n_rows and _are_unlike(rows, queries, distances[:, -1], k):
            note(
                "These queries are unlike the rows that the collection was compressed for, so they may find fewer "
                "of their neighbours than it states. Compress the vectors anew with a sample of such queries."
            )
        return distances, positions

    def search_part(self, rows: Selection, queries: Any, k: int, recall: float | None) -> tuple[np.ndarray, ...]:
        """With no note, since a query may well be unlike one part."""
        distances, positions = super().search(rows, queries, k, recall, 1)
        return distances, positions, distances

    def _nearest(
        self, segment: Segment, rows: Stretch, queries: np.ndarray, k: int, recall: float, jobs: int, limits: Limits
    ) -> Hits:
        if not isinstance(segment.vectors, LayeredRows):
            return super()._nearest(segment, rows, queries, k, recall, jobs, limits)
        k = min(k, rows.n_allowed)
        return segment.vectors.scan.nearest(queries, k, recall, rows.mask, rows.n_allowed, jobs, limits)


def _are_unlike(rows: Selection, queries: np.ndarray, farthest: np.ndarray, k: int) -> bool:
    """Whether most have their neighbours beyond the reach of every segment."""
    reach: Any = max(each.vectors.scan.reach(k) for each in rows.segments if isinstance(each.vectors, LayeredRows))
    if rows.segments[0].metric.is_inner_product and reach < np.inf:
        reach *= np.sqrt(np.einsum("ij,ij->i", queries, queries, dtype=np.float64))
    return 2 * int(np.count_nonzero(farthest > reach)) > len(queries)
