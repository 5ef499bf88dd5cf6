"""`read_vectors`, and what else a vector file says of itself."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from evohash.files import binary
from evohash.files.arrays import ANN_BENCHMARKS_ARRAYS, table_of_arrays
from evohash.files.containers import attribute_text, is_hdf5, open_hdf5
from evohash.files.delimited import TextSheet
from evohash.files.features import read_sheet
from evohash.files.formats import files_below, open_file, shards_in
from evohash.files.lists import id_list
from evohash.files.opening import first_bytes, format_suffix, reading
from evohash.files.other_columns import OtherColumns
from evohash.files.sheet import Sheet
from evohash.files.stacked import stack_tables
from evohash.files.table import Choices, VectorTable, id_array
from evohash.runtime.parameters import check_flag
from evohash.runtime.wording import listed, note
from evohash.vectors.rows import as_rows

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_METRIC_NAMES = {"l2": "euclidean", "angular": "cosine", "cos": "cosine", "cosinesimil": "cosine"}
_METRIC_NAMES |= dict.fromkeys(("ip", "dotproduct", "innerproduct", "mips", "maxinnerproduct"), "dot")


def path_list(paths: Paths) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = list(paths)
    if not files or not all(isinstance(path, str | os.PathLike) for path in files):
        raise ValueError("Give the path of a file, or a list of paths.")
    return [Path(os.path.expanduser(path)) for path in files]


def shard_list(paths: Paths) -> list[Path]:
    return [shard for path in path_list(paths) for shard in (shards_in(path) if path.is_dir() else [path])]


def read_vectors(
    paths: Paths, *, key: str | None = None, id_column: str | int | None = None, transpose: bool = False
) -> VectorTable:
    """Read a vector file, or several as one table, without holding the vectors in memory.

    A file that can be read in two ways raises a ValueError that lists the choices, and a column that is left out
    gives a warning.

    Args:
        paths: a path, the paths of shards in order, or a folder of shards.
        key: the array or the list column that holds the vectors, or its path in nested records, such as
            "data[0].embedding"; or the feature columns of a table, such as "a,b,c" or "1:129".
        id_column: the column or array of ids: a name or path, a place counted from 0 (-1 is the last), or "none".
        transpose: each vector is a column of the file.

    Returns:
        A table with `vectors` of shape (n, d), and `ids` and `columns`, which are None if the file has none.
    """
    transpose = check_flag("transpose", transpose)
    choices = Choices(None if key is None else str(key), None if id_column is None else str(id_column), transpose)
    return read_table(shard_list(paths), choices)


def read_table(
    files: list[Path], choices: Choices, others: OtherColumns | None = None, ids: Path | None = None
) -> VectorTable:
    """`others` collects the columns that are neither features nor ids, also those of the file of `ids`."""

    def read(path: Path) -> VectorTable:
        with reading(path):
            table = _read_file(path, choices, others)
            as_rows(table.vectors, "its array")
            if len(files) == 1 and len(table.vectors) == 0:
                raise ValueError("it has no rows.")
        if others:
            others.end_file(len(table.vectors))
        return table

    table = read(files[0]) if len(files) == 1 else stack_tables(map(read, files), files)
    if ids is not None:
        with reading(ids):
            table = replace(table, ids=_ids_beside(ids, table, others))
    if others:
        others.finish()
    return table


def _ids_beside(path: Path, table: VectorTable, others: OtherColumns | None) -> np.ndarray:
    n_rows = len(table.vectors)
    ids, lists, name = id_list(path, lambda count: count == n_rows)
    if len(ids) != n_rows:
        raise ValueError(
            f'it has {len(ids):,} ids, but there are {n_rows:,} vectors. Give one id a line. A header should read "id".'
        )
    if others and (sheet := lists.sheet) and len(lists.names) > 1:
        if twice := sorted(set(sheet.names) & set(others.names)):
            note(f"{path}: left out {listed(twice)}, which the vectors' own file has.")
        known = {*twice, *(table.columns or ())}
        known |= {column.name for column in sheet.sample()[0] if column.size == table.vectors.shape[1]}
        used = [place for place, own in enumerate(sheet.names) if own in known]
        others.take(path, sheet, used, sheet.names.index(name), first_row=0)
    return id_array(ids)


def _read_file(path: Path, choices: Choices, others: OtherColumns | None) -> VectorTable:
    if format_suffix(path) == ".bin" and binary.WORD2VEC_HEADER.match(first_bytes(path)):
        table = binary.read_word2vec(path)
        return VectorTable(table.vectors) if choices.no_ids else table
    opened = open_file(path, choices, lambda: TextSheet(path))
    if not isinstance(opened, Sheet):
        return table_of_arrays(path, opened, choices)
    table = read_sheet(path, opened, choices, others)
    if not choices.transpose:
        return table
    # The header then holds the ids, and the column of ids names the features.
    names = None if table.ids is None or table.ids.dtype != object else list(table.ids)
    return VectorTable(np.transpose(table.vectors), id_array(table.columns) if table.columns else None, names)


def is_ann_benchmarks(path: str | os.PathLike[str]) -> bool:
    """Whether the file has the base under "train" and the queries under "test"."""
    path = Path(path)
    if format_suffix(path) not in (".hdf5", ".h5"):
        return False
    with reading(path), open_hdf5(path) as file:
        return set(file) >= ANN_BENCHMARKS_ARRAYS


def stored_metric(paths: Paths, *, check: bool = True) -> str | None:
    """The metric that HDF5 files say they were made for. One that we lack is refused, if we are to `check`."""
    from evohash.vectors.metric import METRICS

    found = {}
    for path in (file for given in path_list(paths) for file in (files_below(given) if given.is_dir() else [given])):
        if path.is_file() and format_suffix(path) == path.suffix.lower() and is_hdf5(path):
            with reading(path), open_hdf5(path) as file:
                if stated := attribute_text(file, "distance") or attribute_text(file, "metric"):
                    spelled = "".join(filter(str.isalnum, stated.lower()))
                    name = _METRIC_NAMES.get(spelled, spelled)
                    if check and name not in METRICS:
                        called = repr(stated) if name == spelled else f"{stated!r} ({name})"
                        usable = " or ".join(METRICS)
                        raise ValueError(f"its metric is {called}, which evohash lacks. --metric chooses {usable}.")
                    found[name] = path
    if check and len(found) > 1:
        both = " and ".join(f"{path} for {name}" for name, path in found.items())
        raise ValueError(f"The files were made for different metrics: {both}. Choose one with --metric.")
    return next(iter(found), None)
