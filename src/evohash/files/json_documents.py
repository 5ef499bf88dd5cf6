"""The table within one JSON document, as pandas, `json.dump` and the web's services lay it out."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evohash.files.column_names import as_path, is_feature_name, is_label_name, is_vector_name, names_rows
from evohash.files.sheet import list_length
from evohash.files.table import Choices
from evohash.runtime.wording import listed, note

_EITHER_WAY = (
    "its outer keys ({}) may name columns or rows. Pass --key : if they name columns, as in pandas' to_json(), "
    'and also --transpose if they name rows; or save it with orient="records".'
)


def records_of(path: Path, document: Any, choices: Choices) -> tuple[str, list[Any]]:
    """The path to the table, and its records. A document that holds no table is one record."""
    if not isinstance(document, dict):
        return "", document if isinstance(document, list) and not list_length(document) else [document]
    found = dict(_tables(path, document, "", choices))
    tables = {name: records for name, records in found.items() if _holds_vector(records[0])} or found
    # A list that holds one vector is rather a part of a record.
    several = {name: records for name, records in tables.items() if len(records) > 1 or not _holds_vector(records[0])}
    for name in several if choices.key else ():
        if re.match(rf"{re.escape(as_path(name))}($|\.\D)", as_path(choices.key or "")):
            return name, several[name]
    rivals = [name for name in tables if name in several or is_vector_name(name) or not name]
    if len(rivals) > 1 and choices.key is None:
        raise ValueError(f"it holds vectors in several places. Choose one with --key: {listed(rivals)}.")
    if rivals == [""] or (rivals == list(several) and len(rivals) == 1 and not re.search(r"\[\d", choices.key or "")):
        return rivals[0], tables[rivals[0]]
    if choices.key is None and not _holds_vector(document) and _objects_of_numbers(document) > 2:
        raise ValueError("it holds objects of numbers that do not form a table. Save a list of records.")
    return "", [document]


def _tables(path: Path, value: Any, name: str, choices: Choices) -> Iterator[tuple[str, list[Any]]]:
    """Whatever may be the vectors, by its path. A lone vector is a table of one record."""
    if isinstance(value, dict) and (records := _object_as_records(path, value, choices)):
        yield name, records
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _tables(path, item, f"{name}.{key}" if name else key, choices)
    elif list_length(value):
        yield name, [value]
    elif isinstance(value, list) and value and (_holds_vector(value[0]) or _objects_of_numbers(value[0])):
        yield name, value


def _holds_vector(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value[:8] if isinstance(value, list) else ()
    return list_length(value) > 0 or any(map(_holds_vector, inner))


def _objects_of_numbers(value: Any) -> int:
    inner = list(value.values()) if isinstance(value, dict) else []
    return any(type(item) in (int, float) for item in inner) + sum(map(_objects_of_numbers, inner))


def _object_as_records(path: Path, table: dict[str, Any], choices: Choices) -> list[Any]:
    """The rows of an object of columns, of rows by their ids, or of pandas' "split". Empty for any other object."""
    names, rows = table.get("columns", 0), table.get("data", 0)
    if type(names) is type(rows) is list and all(type(row) is list and len(row) == len(names) for row in rows):
        records = [dict(zip(map(str, names), row, strict=True)) for row in rows]
        return _with_index(table.get("index") or table.get("ids"), records)
    inner = next(iter(table.values()), None)
    if isinstance(inner, dict) and all(isinstance(it, dict) and it.keys() == inner.keys() for it in table.values()):
        return _nested_records(table, list(inner), choices)
    lists = {key: item for key, item in table.items() if isinstance(item, list) and item}
    matrices = {len(item) for item in lists.values() if isinstance(item[0], list) and _holds_vector(item[0])}
    if len(matrices) == 1:
        if "ids" in lists and len(lists["ids"]) not in matrices:
            raise ValueError(f"it has {len(lists['ids']):,} ids, but {min(matrices):,} vectors.")
        columns = {key: item for key, item in lists.items() if len(item) in matrices}
        others = [(key, item) for key, item in table.items() if key not in columns and _holds_vector(item)]
        return [] if any(is_vector_name(key) or not list_length(item) for key, item in others) else _zipped(columns)
    if len(lists) < len(table) or len({len(item) for item in lists.values()}) != 1:
        return []
    if choices.key == ":" or (_are_columns(lists) and not choices.transpose):
        return _zipped(lists)
    if len(lists) > 2 and all(map(list_length, lists.values())):
        if choices == Choices() and all(re.fullmatch(r"(d|e|v|emb|embedding)_?\d+", key) for key in lists):
            raise ValueError(_EITHER_WAY.format(listed(list(lists), 5)))
        if not choices.transpose:
            note(f"{path}: took its keys for ids; if they name columns, pass --transpose.")
        return [{"id": key, "vector": item} for key, item in lists.items()]
    return []


def _nested_records(table: dict[str, Any], inner: list[str], choices: Choices) -> list[Any]:
    by_outer = {key: [item[other] for other in inner] for key, item in table.items()}
    by_inner = {other: [item[other] for item in table.values()] for other in inner}
    outer_are_columns, inner_are_columns = _are_columns(by_outer), len(table) > 1 and _are_columns(by_inner)
    if choices.key == ":" or (outer_are_columns and not inner_are_columns):
        return _with_index(inner, _zipped(by_outer))
    if inner_are_columns and not outer_are_columns:
        return _with_index(list(table), list(table.values()))
    if min(len(table), len(inner)) > 1 and all(type(cell) in (int, float) for cell in by_outer[next(iter(table))]):
        raise ValueError(_EITHER_WAY.format(listed(list(table), 5)))
    return []


def _are_columns(lists: dict[str, list[Any]]) -> bool:
    """Whether the names or the types show that each list is a column. The rows of a table would all be alike."""
    if len(lists) == 1 and all(names_rows(name) or is_label_name(name) for name in lists):
        return True
    kinds = [{type(cell) for cell in cells if cell is not None} for cells in lists.values()]
    are_numbers = [kind <= {int, float} for kind in kinds]
    if any(len(kind) > 1 and not numbers for kind, numbers in zip(kinds, are_numbers, strict=True)):
        return False
    for (name, cells), kind in zip(lists.items(), kinds, strict=True):
        if is_vector_name(name):
            return _holds_vector(cells[0])
        if (
            (names_rows(name) or is_label_name(name, True))
            and float not in kind
            and (len(lists) < 3 or kind != kinds[-1])
        ):
            return True
    series = sum(map(is_feature_name, lists))
    return series > max(len(lists) / 2, 1) or (
        len(lists) > 1 and len({frozenset(kind - {int, float}) for kind in kinds}) > 1
    )


def _zipped(columns: dict[str, list[Any]]) -> list[Any]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _with_index(index: list[Any] | None, records: list[Any]) -> list[Any]:
    """Under the name that pandas gives to its index in Parquet."""
    if index is None:
        return records
    return [{"__index_level_0__": key} | record for key, record in zip(index, records, strict=True)]
