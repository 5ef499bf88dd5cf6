"""From a file of arrays to a table: which array holds the vectors, and which the ids."""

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
_PLACES = ("first", "last", "none")


def _choices_text(arrays: dict[str, Stored]) -> str:
    shapes = [f"{name} ({' x '.join(map(str, stored.shape))})" for name, stored in arrays.items()]
    return listed(shapes, 30) or "none"


def find_array(arrays: dict[str, Stored], wanted: str, option: str) -> str:
    for spell in (str, str.lower):
        names = [name for name in arrays if spell(name) == spell(wanted.lstrip("/"))]
        if len(names) == 1:
            return names[0]
    raise ValueError(f"{option} {wanted} is not one of its arrays. Choose from: {_choices_text(arrays)}.")


def _vectors_name(arrays: dict[str, Stored], choices: Choices, path: Path) -> str:
    if "" in arrays:
        if choices.key is not None:
            raise ValueError("it holds a single array, so there is nothing for --key to choose.")
        return ""
    if choices.key is not None:
        return find_array(arrays, choices.key, "--key")
    if set(arrays) >= ANN_BENCHMARKS_ARRAYS and format_suffix(path) in (".hdf5", ".h5"):
        return "train"
    unnamed = {name: stored for name, stored in arrays.items() if not _names_a_list(name)}
    usable = {name: stored for name, stored in arrays.items() if stored.is_matrix}
    usable = usable or {name: stored for name, stored in unnamed.items() if stored.is_numeric and stored.shape}
    # Never take some numbers while something else in the file may be its real vectors.
    is_sure = any(is_vector_name(name) or name.lower() in _FEATURE_ARRAYS for name in usable)
    for name, stored in unnamed.items():
        is_hidden = stored.shape and (stored.kind in "OV" or (stored.is_numeric and len(stored.shape) > 2))
        if (is_vector_name(name) and stored.shape) or (is_hidden and not is_sure):
            usable[name] = stored
    if len(usable) > 1:
        raise ValueError(f"it holds several arrays. Choose one with --key: {_choices_text(usable)}.")
    if not usable:
        raise ValueError(f"it holds no array of vectors. Its arrays: {_choices_text(arrays)}.")
    return next(iter(usable))


def _names_a_list(name: str) -> bool:
    last = name.rpartition("/")[2]
    return names_rows(last) or names_rows(last.removesuffix("s")) or is_label_name(last)


def table_of_arrays(path: Path, arrays: dict[str, Stored], choices: Choices) -> VectorTable:
    name = _vectors_name(arrays, choices, path)
    lists = {other: stored for other, stored in arrays.items() if other != name and stored.length is not None}
    is_place = choices.id_column and (choices.id_column.lstrip("-").isdigit() or choices.id_column.lower() in _PLACES)
    if choices.id_column is None or is_place or not name:
        table = _table_of_array(path, arrays[name].load(), choices)
        fitting = [other for other, stored in lists.items() if stored.length == table.vectors.shape[0]]
        named = [other for other in fitting if is_id_name(other.rpartition("/")[2])]
        named = named or [other for other in fitting if is_row_name(other.removesuffix("s"))]
        if choices.id_column is not None or len(named) != 1:
            return table
        id_name = named[0]
    else:
        id_name = find_array(lists, choices.id_column, "--id-column")
        table = _table_of_array(path, arrays[name].load(), Choices(transpose=choices.transpose))
    try:
        ids = id_array(np.asarray(lists[id_name].load()).ravel())
    except ValueError as error:
        raise ValueError(f"its ids in {id_name!r} cannot be read (--id-column none skips them): {error}") from error
    if len(ids) != table.vectors.shape[0]:
        raise ValueError(f"{id_name!r} has {len(ids):,} ids, but {name!r} has {table.vectors.shape[0]:,} rows.")
    return VectorTable(table.vectors, ids)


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
        _note_whole_edges(path, array)
    if format_suffix(path) == ".mat" and not choices.transpose and array.shape[1] > len(array) > 1:
        note(f"{path}: read as {len(array):,} vectors of {array.shape[1]:,} dimensions; --transpose turns that round.")
    return VectorTable(array)


def _note_whole_edges(path: Path, array: np.ndarray) -> None:
    sample = array[np.linspace(0, len(array) - 1, min(len(array), 64)).astype(np.int64)]
    is_whole = whole(sample)
    for side, place in (("first", 0), ("last", -1)):
        if is_whole[place] and not is_whole[1:-1].any() and len(np.unique(sample[:, place])) > 1:
            note(
                f"{path}: its {side} column alone holds whole numbers, and is taken for a feature. "
                f"If they are ids, pass --id-column {side}; if they are labels, save them apart."
            )
