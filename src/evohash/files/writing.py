"""Outputs: a check before long work, and an npy file written block by block."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evohash.runtime.atomic import atomic_path


def check_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {path.parent} is read-only.")


def write_npy(path: Path, n_rows: int, blocks: Iterable[np.ndarray]) -> None:
    """Write blocks of one type and width, `n_rows` in all. A mapped file would crash on a full disk; this raises."""
    with atomic_path(path) as scratch, open(scratch, "wb") as file:
        for block in blocks:
            if file.tell() == 0:
                header = {"descr": block.dtype.str, "fortran_order": False, "shape": (n_rows, block.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(block).data)
