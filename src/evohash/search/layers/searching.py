"""The search of a compressed collection, whose newest rows may still be floats."""

from evohash.search.segments import Segment
from evohash.search.vector_search import CellSearch


class LayerSearch(CellSearch):
    """The layers are the rows themselves, so it derives no file. `recall` is what it asks of the cells."""

    name = "layers"

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        return False
