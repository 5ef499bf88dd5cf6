"""From a file of arrays to a table: which array holds the vectors, and which the ids."""

from pathlib import Path
from typing import Any

import numpy as np

from evohash.files import binary, suspects
from evohash.files.columns import find_column, sample_size
from evohash.files.containers import Stored
from evohash.files.opening import format_suffix
from evohash.files.table import Choices, VectorTable, id_array, listed, note
from evohash.vectors.rows import as_rows

ANN_BENCHMARKS_ARRAYS = {"train", "test"}
_PLACES = ("first", "last", "none")


def read_single_array(path: Path, start: bytes, *, bin_suffix: str = ".bin") -> np.ndarray | None:
    """The array of a format that holds just one, or None. `bin_suffix` gives the type of a plain .bin."""
    suffix = bin_suffix if format_suffix(path) == ".bin" else format_suffix(path)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return binary.read_npy(binary.file_bytes(path))
    if suffix in binary.VECS_TYPES:
        return binary.read_vecs(path)
    if suffix in binary.BIN_TYPES:
        return binary.read_bin(path, suffix)
    return binary.read_idx(path) if binary.is_idx(start) and suffix != ".bin" else None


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
    if choices.key is not None:
        return find_array(arrays, choices.key, "--key")
    if set(arrays) >= ANN_BENCHMARKS_ARRAYS and format_suffix(path) in (".hdf5", ".h5"):
        return "train"
    usable = {name: stored for name, stored in arrays.items() if stored.is_matrix}
    usable = usable or {name: stored for name, stored in arrays.items() if stored.is_numeric and stored.shape}
    if len(usable) > 1:
        raise ValueError(f"it holds several arrays. Choose one with --key: {_choices_text(usable)}.")
    if not usable:
        raise ValueError(f"it holds no array of numbers. Its arrays: {_choices_text(arrays)}.")
    return next(iter(usable))


def table_of_arrays(path: Path, arrays: dict[str, Stored], choices: Choices) -> VectorTable:
    name = _vectors_name(arrays, choices, path)
    lists = {other: stored for other, stored in arrays.items() if other != name and stored.length is not None}
    if choices.id_column is None or choices.id_column.lstrip("-").isdigit() or choices.id_column.lower() in _PLACES:
        table = table_of_array(path, arrays[name].load(), choices)
        fitting = [other for other, stored in lists.items() if stored.length == table.vectors.shape[0]]
        named = [other for other in fitting if suspects.is_id_name(other.rpartition("/")[2])]
        named = named or [other for other in fitting if suspects.is_row_name(other.removesuffix("s"))]
        if choices.id_column is not None or len(named) != 1:
            return table
        id_name = named[0]
    else:
        id_name = find_array(lists, choices.id_column, "--id-column")
        table = table_of_array(path, arrays[name].load(), Choices(transpose=choices.transpose))
    try:
        ids = id_array(np.asarray(lists[id_name].load()).ravel())
    except ValueError as error:
        raise ValueError(f"its ids in {id_name!r} cannot be read (--id-column none skips them): {error}") from error
    if len(ids) != table.vectors.shape[0]:
        raise ValueError(f"{id_name!r} has {len(ids):,} ids, but {name!r} has {table.vectors.shape[0]:,} rows.")
    return VectorTable(table.vectors, ids)


def table_of_array(path: Path, array: Any, choices: Choices) -> VectorTable:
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
    count = min(len(array), sample_size(array.shape[1]), 64)
    sample = array[np.linspace(0, len(array) - 1, count).astype(np.int64)]
    whole = suspects.whole(sample)
    for side, place in (("first", 0), ("last", -1)):
        if whole[place] and not whole[1:-1].any() and len(np.unique(sample[:, place])) > 1:
            note(
                f"{path}: its {side} column alone holds whole numbers, and is taken for a feature. "
                f"If they are ids, pass --id-column {side}; if they are labels, save them apart."
            )
