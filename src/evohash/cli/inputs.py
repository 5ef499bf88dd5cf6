"""Moved to options.py."""

from evohash.cli.options import dask_client, expand, vector_paths

__all__ = ["dask_client", "expand", "vector_paths"]
