"""See `spelling`."""

from evohash.files.spelling import is_missing, to_float

__all__ = ["is_missing", "to_float"]
