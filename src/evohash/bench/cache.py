"""The cache in an output folder. A file is named by a digest of all that decides it, and is whole or absent."""

import hashlib
import inspect
import json
import secrets
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

import joblib
import numpy as np

from evohash.runtime.atomic import atomic_path
from evohash.runtime.json_text import to_json
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.vectors.rows import Rows, check_finite

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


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


def source_digest(kind: type, settings: Any) -> str:
    """Tells whether a user's method was edited: its settings, its class, or an imported Python file beside it.

    Where any of that cannot be known, as in a notebook, the result is new each time, and no run is reused.
    """
    with suppress(Exception):
        if "<locals>" not in kind.__qualname__:
            own = [base for base in kind.__mro__ if base.__module__.split(".")[0] not in ("evohash", "builtins")]
            functions = [value for base in own for value in vars(base).values() if inspect.isfunction(value)]
            texts = [Path(file).read_bytes().hex() for file in sorted(_files_beside(kind))]
            return digest(joblib.hash(settings), [_compiled(function.__code__) for function in functions], texts)
    return secrets.token_hex(10)


def _files_beside(kind: type) -> set[str]:
    package = sys.modules[kind.__module__.split(".")[0]]
    folder, found = Path(inspect.getfile(package)).parent, {inspect.getfile(kind)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and Path(file).is_relative_to(folder):
            is_library = file.startswith(_LIBRARIES) or name.split(".")[0] in ("evohash", "__main__", "__mp_main__")
            found |= {file} if name.split(".")[0] == package.__name__ or not is_library else set()
    return found


def _compiled(code: CodeType) -> list[Any]:
    """A file may have been edited since it was imported."""
    constants = [_compiled(one) if isinstance(one, CodeType) else repr(one) for one in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
