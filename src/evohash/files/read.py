"""`read_vectors`: choose the reader for a file, and check what it returns."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evohash.files import binary
from evohash.files.arrays import ANN_BENCHMARKS_ARRAYS, read_single_array, table_of_array, table_of_arrays
from evohash.files.arrow import is_arrow, read_arrow
from evohash.files.containers import attribute_text, list_arrays, open_hdf5
from evohash.files.delimited import read_delimited
from evohash.files.json_lines import read_json
from evohash.files.opening import first_bytes, format_suffix, reading
from evohash.files.stacked import stack_tables
from evohash.files.table import Choices, VectorTable, id_array
from evohash.runtime.parameters import check_flag
from evohash.vectors.rows import as_rows

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
START_BYTES = 520
_MARKED_FORMATS = (".npy", ".npz", ".h5", ".hdf5", ".mat", ".parquet", ".arrow", ".feather")
_FORMATS = (
    "npy, npz, fvecs, bvecs, ivecs, fbin, u8bin, i8bin, IDX, HDF5, MATLAB, Parquet, Arrow, safetensors, "
    "word2vec, GloVe, JSON Lines, CSV and TSV"
)


def path_list(paths: Paths) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = list(paths)
    if not files or not all(isinstance(path, str | os.PathLike) for path in files):
        raise ValueError("Give the path of a file, or a list of paths.")
    return [Path(os.path.expanduser(path)) for path in files]


def read_vectors(
    paths: Paths, *, key: str | None = None, id_column: str | int | None = None, transpose: bool = False
) -> VectorTable:
    """Read a vector file, or several as one table, without holding the vectors in memory.

    docs/files.md lists the formats. A file that can be read in two ways raises a ValueError that lists the choices,
    and a column that is left out gives a warning.

    Args:
        paths: a path, or the paths of shards in order.
        key: the array or the list column that holds the vectors; or the feature columns of a table, such as
            "a,b,c" or "1:129".
        id_column: the column or array of ids: a name, a place counted from 0 (-1 is the last), or "none".
        transpose: each vector is a column of the file.

    Returns:
        A table with `vectors` of shape (n, d), and `ids` and `columns`, which are None if the file has none.
    """
    transpose = check_flag("transpose", transpose)
    choices = Choices(None if key is None else str(key), None if id_column is None else str(id_column), transpose)
    files, tables = path_list(paths), []
    for path in files:
        with reading(path):
            table = _read_file(path, choices)
            as_rows(table.vectors, "its array")
            if len(files) == 1 and len(table.vectors) == 0:
                raise ValueError("it has no rows.")
            tables.append(table)
    return tables[0] if len(tables) == 1 else stack_tables(tables, files)


def _read_file(path: Path, choices: Choices) -> VectorTable:
    """A format's own mark counts for more than the file's name."""
    start, suffix = first_bytes(path, START_BYTES), format_suffix(path)
    if (arrays := list_arrays(path, start)) is not None:
        return table_of_arrays(path, arrays, choices)
    if (array := read_single_array(path, start)) is not None:
        if choices.key is not None:
            raise ValueError("it holds a single array, so there is nothing for --key to choose.")
        return table_of_array(path, array, choices)
    if suffix == ".bin":
        table = binary.read_word2vec(path) if binary.WORD2VEC_HEADER.match(start) else binary.refuse_untyped_bin(path)
        return VectorTable(table.vectors) if choices.no_ids else table
    if is_arrow(start):
        table = read_arrow(path, choices)
    else:
        check_text(path, start)
        is_json = suffix in JSON_SUFFIXES or start.removeprefix(b"\xef\xbb\xbf").startswith(b'{"')
        table = (read_json if is_json else read_delimited)(path, choices)
    return _transposed(table) if choices.transpose else table


def check_text(path: Path, start: bytes) -> None:
    """Refuse a file that no binary reader has claimed, unless it may be text."""
    suffix = format_suffix(path)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, not the data. Fetch the data with: git lfs pull")
    if suffix in _MARKED_FORMATS:
        raise ValueError(f"it does not begin as a {suffix} file does. It is damaged, or has the wrong suffix.")
    if b"\0" in start and suffix not in (".csv", ".tsv", ".txt", *JSON_SUFFIXES):
        raise ValueError(f"its format is not known. These are read: {_FORMATS}.")


def _transposed(table: VectorTable) -> VectorTable:
    """The header then holds the ids, and the column of ids names the features."""
    names = None if table.ids is None or table.ids.dtype != object else list(table.ids)
    return VectorTable(np.transpose(table.vectors), id_array(table.columns) if table.columns else None, names)


def is_ann_benchmarks(path: str | os.PathLike[str]) -> bool:
    """Whether the file has the base under "train" and the queries under "test"."""
    path = Path(path)
    if format_suffix(path) not in (".hdf5", ".h5"):
        return False
    with reading(path), open_hdf5(path) as file:
        return set(file) >= ANN_BENCHMARKS_ARRAYS


def stored_metric(path: str | os.PathLike[str]) -> str | None:
    """The metric that an ann-benchmarks file was made for, if it is one of ours."""
    if not is_ann_benchmarks(path):
        return None
    with open_hdf5(Path(path)) as file:
        return {"euclidean": "euclidean", "angular": "cosine", "cosine": "cosine"}.get(attribute_text(file, "distance"))
