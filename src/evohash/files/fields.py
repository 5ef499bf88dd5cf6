"""Fields: the named values that rows carry beside their vectors, and the shapes in which callers give them."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable
from uuid import UUID

import numpy as np

MAX_FIELDS = 1000
MAX_NAME_CHARACTERS = 1000
MAX_TEXT_CHARACTERS = 10_000_000

Kind = Literal["boolean", "number", "text"]
Value = str | int | float | bool | None
KINDS: dict[type, Kind] = {bool: "boolean", int: "number", float: "number", str: "text"}


class Cells(NamedTuple):
    """Checked values of one field, and the ascending numbers of the rows that have them."""

    name: str
    rows: np.ndarray
    values: list[Value]


@runtime_checkable
class CheckedFields(Protocol):
    """Fields that are too many to hold, as those of a file."""

    def checked_cells(self) -> Iterable[Cells]: ...


def check_field_name(name: Any) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARACTERS or name.startswith("$"):
        raise ValueError(
            f"A field's name must be text of 1 to {MAX_NAME_CHARACTERS:,} characters that does not start with '$', "
            f"not {_shown(name)}."
        )
    return str.__str__(name)


def plain_value(value: Any) -> Value:
    """The value in one of Python's own types. NaN is missing. An error's text goes on from "The field 'year' "."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"holds a text of {len(value):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError(f"holds {_shown(value)}, which is not valid Unicode.") from None
        return str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError("holds an integer that does not fit in 64 signed bits. Give it as text.")
        return int(value)
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else float(value)
    if isinstance(value, UUID):
        return str(value)
    if value is None or type(value).__name__ == "NAType":
        return None
    is_date = hasattr(value, "isoformat") or isinstance(value, np.datetime64)
    remedy = "Give a date as ISO text or as a number" if is_date else "Convert it, or leave it out"
    raise ValueError(
        f"holds a value of the type {type(value).__name__}, which is not text, a number, a boolean or None. {remedy}."
    )


def _shown(value: Any) -> str:
    return ascii(value[:60]) if isinstance(value, str) else f"{value!r:.60}"


def checked(name: Any, rows: np.ndarray, column: Any) -> Cells:
    name = check_field_name(name)
    # Through NumPy, dates would become integers, and pandas' integers with gaps floats.
    is_opaque = getattr(getattr(column, "dtype", None), "kind", "") in ("M", "m")
    lister = next((getattr(column, way) for way in ("to_pylist", "to_list", "tolist") if hasattr(column, way)), None)
    values = lister() if lister and not is_opaque else list(column)
    types = set(map(type, values))
    if types == {bool} or (types == {int} and min(values) >= -(2**63) and max(values) < 2**63):
        return Cells(name, rows, values)
    plain: list[Value] = []
    try:
        plain.extend(map(plain_value, values))
    except ValueError as error:
        raise ValueError(f"In row {rows[len(plain)]:,} (counting from 0), the field {name!r} {error}") from None
    return Cells(name, rows, plain)


def as_cells(fields: Any, n_rows: int) -> Iterable[Cells]:
    """From a DataFrame, an Arrow table, a dict of columns or of single values, or a list of dicts."""
    if fields is None:
        return []
    if isinstance(fields, CheckedFields):
        return fields.checked_cells()
    if isinstance(fields, np.ndarray) and fields.dtype.names:
        fields = {name: fields[name] for name in fields.dtype.names}
    names = getattr(fields, "column_names", getattr(fields, "columns", None))
    if isinstance(fields, Mapping) or names is not None:
        return _of_columns(fields, list(fields if names is None else names), n_rows)
    if isinstance(fields, str | bytes | Set) or not isinstance(fields, Iterable):
        raise ValueError(f"fields must be a table, a dict of columns or a list of dicts, not {_shown(fields)}.")
    return _of_records(fields.to_pylist() if hasattr(fields, "to_pylist") else list(fields), n_rows)


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise ValueError(f"A collection holds at most {MAX_FIELDS:,} different fields, and these would make {count:,}.")


def _of_columns(table: Any, names: list[Any], n_rows: int) -> list[Cells]:
    check_field_count(len(names))
    if len(set(names)) < len(names):
        raise ValueError(f"fields has two columns called {max(names, key=names.count)!r}. Rename one.")
    cells, rows = [], np.arange(n_rows)
    for name in names:
        column = table[name]
        is_one_value = isinstance(column, str | bytes | Mapping | Set) or not isinstance(column, Iterable)
        if is_one_value or getattr(column, "ndim", 1) == 0:
            column = [column[()] if isinstance(column, np.ndarray) else column] * n_rows
        elif not hasattr(column, "__len__"):
            column = list(column)
        if len(column) != n_rows:
            raise ValueError(
                f"The field {name!r} has {len(column):,} values for {n_rows:,} rows. Give one for each row, or "
                "a single one for all. A value cannot itself be a list."
            )
        cells.append(checked(name, rows, column))
    return cells


def _of_records(records: Sequence[Any], n_rows: int) -> list[Cells]:
    if len(records) != n_rows:
        raise ValueError(f"fields has {len(records):,} entries for {n_rows:,} rows. Give a dict for each row.")
    return [checked(name, np.array(rows), values) for name, (rows, values) in by_name(records).items()]


def by_name(records: Iterable[Any]) -> dict[Any, tuple[list[int], list[Any]]]:
    """For each name, the numbers of the records that have it, and their values."""
    columns: dict[Any, tuple[list[int], list[Any]]] = {}
    for row, record in enumerate(records):
        if record is not None and not isinstance(record, Mapping):
            raise ValueError(f"Entry {row:,} of fields (counting from 0) must be a dict, not {_shown(record)}.")
        for name, value in (record or {}).items():
            if name not in columns:
                check_field_count(len(columns) + 1)
                columns[name] = [], []
            columns[name][0].append(row)
            columns[name][1].append(value)
    return columns


def headings(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """What fields are called in an output that has the columns `taken` already. SQL ignores letter case."""
    used, called = {name.lower() for name in taken}, []
    for name in names:
        while name.lower() in used:
            name = f"field.{name}"
        used.add(name.lower())
        called.append(name)
    return called
