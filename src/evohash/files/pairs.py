"""See `lists`."""

from evohash.files.lists import read_pairs

__all__ = ["read_pairs"]
