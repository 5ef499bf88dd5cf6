"""From a file of arrays to a table: which array holds the vectors, and which the ids."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import find_column, is_id_name, is_label_name, is_row_name, is_vector_name, names_rows
from evohash.files.containers import Stored
from evohash.files.opening import format_suffix
from evohash.files.sheet import whole
from evohash.files.table import Choices, VectorTable, id_array
from evohash.runtime.wording import listed, note
from evohash.vectors.rows import as_rows

ANN_BENCHMARKS_ARRAYS = {"train", "test"}
_FEATURE_ARRAYS = ("x", "fea", "feats", "features", "data", "descriptors")
_PLACE = re.compile(r"-?\d+|first|last|none", re.IGNORECASE)


def _choices_text(arrays: dict[str, Stored]) -> str:
    shapes = [f"{name} ({' x '.join(map(str, stored.shape))})" for name, stored in arrays.items()]
    return listed(shapes, 30) or "none"


def _find_array(arrays: dict[str, Stored], wanted: str, option: str) -> str:
    for spell in (str, str.lower):
        if len(names := [name for name in arrays if spell(name) == spell(wanted.lstrip("/"))]) == 1:
            return names[0]
    raise ValueError(f"{option} {wanted} is not one of its arrays. Choose from: {_choices_text(arrays)}.")


def _vectors_name(arrays: dict[str, Stored], path: Path) -> str:
    """The one array that may be the vectors. Numbers are never taken while something else may be the real ones."""
    if set(arrays) >= ANN_BENCHMARKS_ARRAYS and format_suffix(path) in (".hdf5", ".h5"):
        return "train"
    unnamed = {name: stored for name, stored in arrays.items() if stored.shape and not _names_a_list(name)}
    usable = {name: stored for name, stored in arrays.items() if stored.is_matrix}
    usable = usable or {name: stored for name, stored in unnamed.items() if stored.is_numeric}
    if not any(is_vector_name(name) or name.lower() in _FEATURE_ARRAYS for name in usable):
        usable |= {name: stored for name, stored in unnamed.items() if stored.kind in "OV" or len(stored.shape) > 2}
    usable |= {name: stored for name, stored in unnamed.items() if is_vector_name(name)}
    if len(usable) != 1:
        problem = "several arrays" if usable else "no array of vectors"
        raise ValueError(f"it holds {problem}. Choose one with --key: {_choices_text(usable or arrays)}.")
    return next(iter(usable))


def _names_a_list(name: str) -> bool:
    last = name.rpartition("/")[2]
    return names_rows(last) or names_rows(last.removesuffix("s")) or is_label_name(last)


def table_of_arrays(path: Path, arrays: dict[str, Stored], choices: Choices) -> VectorTable:
    if "" in arrays:
        if choices.key is not None:
            raise ValueError("it holds a single array, so there is nothing for --key to choose.")
        return _table_of_array(path, arrays[""].load(), choices)
    name = _vectors_name(arrays, path) if choices.key is None else _find_array(arrays, choices.key, "--key")
    if _PLACE.fullmatch(choices.id_column or ""):
        return _table_of_array(path, arrays[name].load(), choices)
    vectors = _table_of_array(path, arrays[name].load(), Choices(transpose=choices.transpose)).vectors
    lists = {other: stored for other, stored in arrays.items() if other != name and stored.length is not None}
    fitting = [other for other, stored in lists.items() if stored.length == vectors.shape[0]]
    named = [other for other in fitting if is_id_name(other.rpartition("/")[2])]
    named = named or [other for other in fitting if is_row_name(other.removesuffix("s"))]
    if choices.id_column is not None:
        named = [_find_array(lists, choices.id_column, "--id-column")]
    try:
        ids = id_array(np.asarray(lists[named[0]].load()).ravel()) if len(named) == 1 else None
    except ValueError as error:
        raise ValueError(f"its ids in {named[0]!r} cannot be read (--id-column none skips them): {error}") from error
    if ids is not None and len(ids) != vectors.shape[0]:
        raise ValueError(f"{named[0]!r} has {len(ids):,} ids, but {name!r} has {vectors.shape[0]:,} rows.")
    return VectorTable(vectors, ids)


def _table_of_array(path: Path, array: Any, choices: Choices) -> VectorTable:
    """One vector is one row. Arrays have no header, so ids come out of them only on request."""
    if array.ndim == 1 and not array.dtype.names:
        array = array[None]
    elif choices.transpose:
        array = array.T
    if array.ndim != 2:
        remedy = "Save its numbers as a plain array." if array.dtype.names else "Reshape it to (rows, dimensions)."
        raise ValueError(f"it holds an array of the shape {array.shape}, not rows of vectors. {remedy}")
    if not isinstance(array, np.ndarray):  # a sparse matrix
        return VectorTable(as_rows(array, "its matrix"))
    if choices.id_column is not None and not choices.no_ids:
        place = find_column([""] * array.shape[1], choices.id_column, "--id-column")
        if place not in (0, array.shape[1] - 1):
            raise ValueError("--id-column takes only the first or the last column of an array.")
        return VectorTable(array[:, :-1] if place else array[:, 1:], id_array(array[:, place]))
    if array.dtype.kind == "f" and len(array) >= 20 and array.shape[1] > 4:
        sample = array[np.linspace(0, len(array) - 1, 64).astype(np.int64)]
        for side, values in (("first", sample[:, 0]), ("last", sample[:, -1])):
            if whole(values) and len(set(values)) > 1 and not whole(sample[:, 1:-1]).any():
                note(
                    f"{path}: its {side} column alone holds whole numbers, and is taken for a feature. "
                    f"If they are ids, pass --id-column {side}; if they are labels, save them apart."
                )
    if format_suffix(path) == ".mat" and not choices.transpose and array.shape[1] > len(array) > 1:
        note(f"{path}: read as {len(array):,} vectors of {array.shape[1]:,} dimensions; --transpose turns that round.")
    return VectorTable(array)
