"""Outputs: a check before long work, and an npy file written block by block."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from evohash.runtime.atomic import atomic_path


def check_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {path.parent} is read-only.")


def stream_npy(path: Path, dtype: Any, shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    """Write blocks of rows that make up `shape`. A mapped file would crash on a full disk; this raises."""
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        )
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)


def write_npy(path: Path, n_rows: int, blocks: Iterable[np.ndarray]) -> None:
    """The whole file or none, of the type and width of the first block."""
    first = next(blocks := iter(blocks))
    with atomic_path(path) as scratch:
        stream_npy(scratch, first.dtype, (n_rows, first.shape[1]), chain([first], blocks))
