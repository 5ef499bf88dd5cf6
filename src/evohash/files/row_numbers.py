"""See `lists`."""

from evohash.files.lists import read_row_numbers

__all__ = ["read_row_numbers"]
