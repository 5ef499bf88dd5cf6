"""Every `Index`, by name. A new one raises the collection's format version: older releases do not know its files."""

from evohash.search.cell_codes.searching import CellCodeSearch, CellQueries
from evohash.search.hits import Hits
from evohash.search.later_rows import LaterIndex
from evohash.search.layers.searching import LayerSearch
from evohash.search.lookup import BitSearch
from evohash.search.queries import Queries
from evohash.search.segments import Index, Selection
from evohash.search.vector_search import CellSearch, ExactSearch

INDEXES: dict[str, Index] = {
    each.name: each
    for each in (ExactSearch(), CellSearch(), LaterIndex(), LayerSearch(), CellCodeSearch(), BitSearch())
}


def nearest(rows: Selection, queries: Queries | CellQueries, k: int, n_jobs: int = 1) -> Hits:
    """The search of codes for the queries of any model."""
    return INDEXES[queries.index].search(rows, queries, k, None, n_jobs)
