"""The model file: one safetensors file, described in docs/reference/stored-formats.md."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from evohash.hashers.parameters import defaults
from evohash.runtime.atomic import as_path, atomic_path
from evohash.runtime.json_text import to_json

FORMAT = "evohash-model"
# Version 1 has the same layout. A file of either may lack parameters, which then have their defaults.
FORMAT_VERSION = 2

_DIGITS = 16
_NO_PART_OF_THE_CODES = ("n_jobs", "random_state", "packed")


@dataclass(frozen=True)
class StoredModel:
    method: str
    params: dict[str, Any]
    state: dict[str, Any]  # arrays, and values that JSON can hold


def checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(to_json(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(to_json([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def write_model(path: str | os.PathLike[str], model: StoredModel) -> None:
    arrays = {name: np.array(value, order="C") for name, value in _arrays_of(model.state).items()}
    others = {name: value for name, value in model.state.items() if name not in arrays}
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "method": model.method,
        "params": to_json(model.params, sort_keys=True),
        "attributes": to_json(others, sort_keys=True),
    }
    content = safetensors.numpy.save(arrays, metadata | {"checksum": checksum(metadata, arrays)})
    with atomic_path(path) as scratch:
        scratch.write_bytes(_with_sorted_header(content))


def _with_sorted_header(content: bytes) -> bytes:
    """The library writes metadata in a random order, and one model should always give the same bytes."""
    size = int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8 : 8 + size]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + content[8 + size :]


def read_model(path: str | os.PathLike[str]) -> StoredModel:
    if not (path := as_path(path)).exists():
        raise FileNotFoundError(f"There is no model file {path}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a model file.")
    damaged = f"{path} is damaged or is not an evohash model"
    try:
        with safe_open(path, "numpy") as file:
            metadata = dict(file.metadata() or {})
        if metadata.get("format") != FORMAT or not metadata.get("format_version", "").isdecimal():
            raise ValueError(f"{damaged}: its metadata does not name the format.")
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"{path} has model format version {metadata['format_version']}, newer than version "
                f"{FORMAT_VERSION}, which this evohash reads. Upgrade evohash."
            )
        arrays = safetensors.numpy.load_file(path)
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two: a type that NumPy lacks
        raise ValueError(f"{damaged}: {error}. Restore it or fit again.") from error
    if metadata.pop("checksum", None) != checksum(metadata, arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match. Restore it or fit again.")
    state = json.loads(metadata["attributes"]) | arrays
    return StoredModel(metadata["method"], json.loads(metadata["params"]), state)


def fingerprint(hasher: Any, learned: dict[str, Any]) -> str:
    """A model's short name. Exported tables keep it, so a later release must give a stored model the same one.

    Parameters at their defaults are left out, since a later release may bring more of them. A class that has changed
    a default keeps the first one in `_first_defaults`.
    """
    first_defaults = defaults(type(hasher)) | getattr(hasher, "_first_defaults", {})
    usual = {name: _text(value) for name, value in first_defaults.items()}
    params = {
        name: text
        for name, value in hasher.get_params(deep=False).items()
        if name not in _NO_PART_OF_THE_CODES and (text := _text(value)) != usual.get(name)
    }
    arrays = _arrays_of(learned)
    others = {name: _text(value) for name, value in learned.items() if name not in arrays}
    return checksum({"class": type(hasher).__name__} | params | others, arrays)[:_DIGITS]


def _arrays_of(state: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: value for name, value in state.items() if isinstance(value, np.ndarray) and value.dtype != object}


def _text(value: Any) -> str:
    try:
        return to_json(value, sort_keys=True)
    except (TypeError, ValueError):  # a user's own method may hold any object
        return joblib.hash(value)
