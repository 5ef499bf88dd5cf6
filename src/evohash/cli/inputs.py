"""From arguments to paths and to a Dask client."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def expand(sources: Sequence[str | Path]) -> list[Path]:
    """Paths, with the patterns that no shell has expanded (quoted ones, and all on Windows) in sorted order."""
    paths: list[Path] = []
    for source in map(os.path.expanduser, sources):
        paths += map(Path, [source] if os.path.lexists(source) else sorted(glob.glob(source)) or [source])
    return paths


def vector_paths(sources: Sequence[str | Path], *, queries: bool = False) -> list[Path]:
    """The files behind the arguments. A known data set stands for its base, or for its queries."""
    from evohash.files.datasets import dataset_name, load_dataset
    from evohash.files.read import shard_list

    paths = []
    for path in expand(sources):
        if name := dataset_name(path):
            dataset = load_dataset(name)
            path = dataset.query_path if queries else dataset.base_path
        paths.append(path)
    return shard_list(paths)


@contextmanager
def dask_client(scheduler: str | None) -> Iterator[Any]:
    """The client behind --scheduler, or None."""
    if scheduler is None:
        yield None
        return
    from evohash.cluster.connection import connect

    with connect(scheduler) as client:
        yield client
