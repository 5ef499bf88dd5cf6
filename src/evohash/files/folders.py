"""See `formats`."""

from evohash.files.formats import SIDE_SUFFIXES, VECTOR_SUFFIXES, files_below

__all__ = ["SIDE_SUFFIXES", "VECTOR_SUFFIXES", "files_below"]
