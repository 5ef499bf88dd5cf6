"""Fields: the named values that rows carry beside their vectors, and the shapes in which callers give them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from importlib import import_module
from numbers import Integral
from pathlib import PurePath
from types import NoneType
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable
from uuid import UUID

import numpy as np

from evohash.files.arrow import python_values

MAX_FIELDS = 1000
MAX_NAME_CHARACTERS = 1000
MAX_TEXT_CHARACTERS = 10_000_000
MAX_LIST_ITEMS = 100_000
MAX_NESTING = 32

# A date may have a time of day, and that a zone. A field of lists has the kinds of their items too.
Kind = Literal["boolean", "date", "list", "number", "text"]
Value = str | int | float | bool | date | list[Any] | None
_KINDS: dict[type, Kind] = {bool: "boolean", int: "number", float: "number", str: "text", list: "list"}
_NANOSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")


class FieldValues(NamedTuple):
    """Checked values of one field, and the ascending numbers of the rows that have them."""

    name: str
    rows: np.ndarray
    values: list[Value]


@runtime_checkable
class CheckedFields(Protocol):
    """Fields that are too many to hold, as those of a file."""

    def checked_values(self) -> Iterable[FieldValues]: ...


def kind_of(value: Value) -> Kind:
    return _KINDS.get(type(value), "date")


def kinds_of(values: Sequence[Value]) -> set[Kind]:
    kinds = {_KINDS.get(each, "date") for each in set(map(type, values)) - {NoneType}}
    if "list" in kinds:
        kinds |= kinds_of([item for value in values if isinstance(value, list) for item in value])
    return kinds


def described(kinds: Sequence[Kind]) -> str:
    """A field's kinds for people, as "number or text" or "list of text"."""
    items = " or ".join(kind for kind in kinds if kind != "list")
    return f"list of {items}".removesuffix(" of ") if "list" in kinds else items or "missing"


def without_dates(value: Value) -> Any:
    """In JSON's types: a date is its ISO text."""
    if isinstance(value, list):
        return list(map(without_dates, value))
    return value.isoformat() if isinstance(value, date) else value


def from_iso(text: str) -> date:
    """Python's time stamps end at microseconds, so a finer one is pandas' where that is installed."""
    if len(text) <= 10:
        return date.fromisoformat(text)
    stamp = datetime.fromisoformat(text)
    if len(text) > 26 and _NANOSECONDS.search(text):
        with suppress(ImportError, ValueError):
            return import_module("pandas").Timestamp(text)
    return stamp


def loses_digits(text: str, value: Any) -> bool:
    """Whether the time stamp that was read from the text lacks its nanoseconds, as it does without pandas."""
    return len(text) > 26 and not hasattr(value, "nanosecond") and _NANOSECONDS.search(text) is not None


def check_field_name(name: Any) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARACTERS or name.startswith("$"):
        raise ValueError(
            f"A field's name must be text of 1 to {MAX_NAME_CHARACTERS:,} characters that does not start with '$', "
            f"not {_shown(name)}."
        )
    return str.__str__(name)


def plain_value(value: Any) -> Value:
    """The value in one of Python's own types. NaN is missing. An error's text goes on from "The field 'year' "."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if len(value) > MAX_LIST_ITEMS:
            raise ValueError(f"holds a list of {len(value):,} items; the limit is {MAX_LIST_ITEMS:,}.")
        return [_plain_item(item, "a list with ") for item in value]
    return _plain_item(value)


def _plain_item(value: Any, within: str = "") -> Value:
    if isinstance(value, str):
        if len(value) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"holds a text of {len(value):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError(f"holds {_shown(value)}, which is not valid Unicode.") from None
        return str.__str__(value)
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, date | np.datetime64):
        return _plain_date(value)
    is_whole = isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value()
    if is_whole or (isinstance(value, Integral) and not isinstance(value, np.timedelta64)):
        if not -(2**63) <= value < 2**63:
            raise ValueError("holds an integer that does not fit in 64 signed bits. Give it as text.")
        return int(value)
    if isinstance(value, np.floating | Decimal):  # by its digits, so that a float32's 4.7 stays 4.7
        return _plain_item(float(np.format_float_scientific(value) if isinstance(value, np.floating) else value))
    if isinstance(value, UUID | PurePath):
        return _plain_item(str(value))
    raise ValueError(
        f"holds {within}a value of the type {type(value).__name__}, which is not text, a number, a boolean or a date. "
        "Convert it, or leave it out."
    )


def _plain_date(value: Any) -> date | str | None:
    if isinstance(value, np.datetime64):
        if np.isnat(value):
            return None
        try:
            stamp = from_iso(text := str(value + np.timedelta64(0, "D")))
            return text if loses_digits(text, stamp) else stamp
        except ValueError:
            raise ValueError(f"holds the date {value}, which is not within the years 1 to 9999.") from None
    return value.to_pydatetime() if getattr(value, "nanosecond", None) == 0 else value


def _shown(value: Any) -> str:
    return ascii(value[:60]) if isinstance(value, str) else f"{value!r:.60}"


def items_of(column: Any) -> list[Any]:
    """The values of a list, or of an array of NumPy, pandas or Arrow, with no digit added and no date made a number."""
    if hasattr(column, "to_pylist"):
        return python_values(column)
    number_type = str(getattr(column, "dtype", "")).lower().removesuffix("[pyarrow]")
    if narrow := re.fullmatch("(float|float32)|float16|halffloat", number_type):
        return list(np.asarray(column, np.float32 if narrow[1] else np.float16))
    if isinstance(column, np.ndarray) and column.dtype.kind in "Mm":
        return list(column)
    lister = next((getattr(column, way) for way in ("to_list", "tolist") if hasattr(column, way)), None)
    return lister() if lister else list(column)


def leaves(record: Mapping[Any, Any], above: str = "", depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """The names and values of a dict, with {"info": {"lang": "en"}} as "info.lang"."""
    if depth > MAX_NESTING:
        raise ValueError(f"The field {_shown(above)} is nested more than {MAX_NESTING} deep.")
    for key, value in record.items():
        name = above + key if isinstance(key, str) else key
        if isinstance(value, Mapping):
            yield from leaves(value, f"{check_field_name(name)}.", depth + 1)
        else:
            yield name, value


def _checked(name: Any, rows: np.ndarray, values: list[Any]) -> list[FieldValues]:
    name, types = check_field_name(name), set(map(type, values))
    if types == {bool} or (types == {int} and min(values) >= -(2**63) and max(values) < 2**63):
        return [FieldValues(name, rows, values)]
    if any(issubclass(each, Mapping) for each in types):
        return _of_records([value if value is None else {name: value} for value in values])
    plain: list[Value] = []
    try:
        plain.extend(map(plain_value, values))
    except ValueError as error:
        raise ValueError(f"In row {rows[len(plain)]:,} (counting from 0), the field {name!r} {error}") from None
    return [FieldValues(name, rows, plain)]


def as_fields(fields: Any, n_rows: int) -> Iterable[FieldValues]:
    """From a DataFrame, an Arrow table, a dict of columns or of single values, or a list of dicts."""
    if fields is None:
        return []
    if isinstance(fields, CheckedFields):
        return fields.checked_values()
    if isinstance(fields, np.ndarray) and fields.dtype.names:
        fields = {name: fields[name] for name in fields.dtype.names}
    if isinstance(fields, Mapping):
        return _of_columns(list(leaves(fields)), n_rows)
    if (names := getattr(fields, "column_names", getattr(fields, "columns", None))) is not None:
        _check_names(list(names))
        return _of_columns([(name, fields[name]) for name in names], n_rows)
    if isinstance(fields, str | bytes | Set) or not isinstance(fields, Iterable):
        raise ValueError(f"fields must be a table, a dict of columns or a list of dicts, not {_shown(fields)}.")
    if len(records := items_of(fields)) != n_rows:
        raise ValueError(f"fields has {len(records):,} entries for {n_rows:,} rows. Give a dict for each row.")
    return _of_records(records)


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise ValueError(f"A collection holds at most {MAX_FIELDS:,} different fields, and these would make {count:,}.")


def _check_names(names: list[Any]) -> None:
    check_field_count(len(names))
    if len(set(names)) < len(names):
        raise ValueError(f"fields has two columns called {max(names, key=names.count)!r}. Rename one.")


def _of_columns(columns: list[tuple[Any, Any]], n_rows: int) -> list[FieldValues]:
    fields, rows = [], np.arange(n_rows)
    for name, column in columns:
        is_one_value = isinstance(column, str | bytes | Set) or not isinstance(column, Iterable)
        if is_one_value or getattr(column, "ndim", 1) == 0:
            column = [column[()] if isinstance(column, np.ndarray) else column] * n_rows
        if len(values := items_of(column)) != n_rows:
            raise ValueError(
                f"The field {name!r} has {len(values):,} values for {n_rows:,} rows. Give one for each row, or "
                "a single one for all. A row's own list goes inside that of the rows, as in [['a', 'b']]."
            )
        fields += _checked(name, rows, values)
    _check_names([field.name for field in fields])
    return fields


def _of_records(records: Sequence[Any]) -> list[FieldValues]:
    columns: dict[Any, dict[int, Any]] = {}
    for row, record in enumerate(records):
        if record is not None and not isinstance(record, Mapping):
            raise ValueError(f"Entry {row:,} of fields (counting from 0) must be a dict, not {_shown(record)}.")
        for name, value in leaves(record or {}):
            if name not in columns:
                check_field_count(len(columns) + 1)
                columns[name] = {}
            if row in columns[name]:
                raise ValueError(f"Entry {row:,} of fields (counting from 0) has {name!r} twice. Rename one.")
            columns[name][row] = value
    return [field for name, own in columns.items() for field in _checked(name, np.array([*own]), [*own.values()])]


def headings(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """What fields are called in an output that has the columns `taken` already. SQL ignores letter case."""
    used, called = {name.lower() for name in taken}, []
    for name in names:
        while name.lower() in used:
            name = f"field.{name}"
        used.add(name.lower())
        called.append(name)
    return called
