"""The cache in an output folder. A file is named by a digest of all that decides it, and is whole or absent."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from evohash.runtime.atomic import atomic_path
from evohash.runtime.json_text import to_json
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.vectors.rows import Rows, check_finite


def row_blocks(rows: Rows) -> list[slice]:
    return spans(len(rows), max(1, 2**22 // rows.shape[1]))


def digest(*parts: Any) -> str:
    """A short name for arrays and plain values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode() + part.tobytes())
        else:
            total.update(to_json([part], sort_keys=True).encode())
    return total.hexdigest()[:20]


def fingerprint(rows: Rows) -> str:
    """The SHA-256 of the number type, the shape and every value, whatever file holds them. Refuses NaN on the way."""
    dtype = rows.dtype.newbyteorder("<")
    total = hashlib.sha256(f"{dtype.name} {len(rows)} {rows.shape[1]}".encode())
    with task("Checking the vectors", len(rows)) as advance:
        for span in row_blocks(rows):
            block = np.ascontiguousarray(rows[span], dtype)
            check_finite(block, range(span.start, span.stop))
            total.update(block.data)
            advance(len(block))
    return total.hexdigest()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_path(path) as scratch:
        np.save(scratch, array)


def kept_array(path: Path) -> np.ndarray | None:
    """The mapped array, or None if the file is missing or cut short, so that it is made again."""
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (FileNotFoundError, EOFError, ValueError):
        return None


def kept_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return record if isinstance(record, dict) else None
