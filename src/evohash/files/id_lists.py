"""See `lists`."""

from evohash.files.lists import read_ids

__all__ = ["read_ids"]
