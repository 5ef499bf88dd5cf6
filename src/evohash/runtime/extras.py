"""Optional dependencies, and modules that are imported on first use."""

import os
from importlib import import_module
from typing import Any

_imported: set[str] = set()
_importers: list[int] = []  # the process of each first import that is under way


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def import_late(module: str) -> Any:
    """A child that was forked during an import inherits Python's lock on that module, and would wait for ever."""
    if module not in _imported:
        if set(_importers) - {os.getpid()}:
            raise RuntimeError(
                f"Cannot import {module}: this process was forked while another thread was importing a part of "
                "evohash. Use evohash once before forking, or start processes with the method 'spawn'."
            )
        _importers.append(process := os.getpid())
        try:
            import_module(module)
            _imported.add(module)
        finally:
            _importers.remove(process)
    return import_module(module)


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or name the extra that brings it. `purpose` starts the sentence: "Reading Parquet"."""
    try:
        return import_late(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which comes with the {extra!r} extra. "
            f'In a clone of evohash, run: pip install ".[{extra}]"'
        ) from error
