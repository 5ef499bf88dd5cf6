"""A table's columns that are neither its features nor its ids, kept as fields."""

import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.cells import is_missing, to_float
from evohash.files.column_names import as_path, is_index_name
from evohash.files.fields import MAX_FIELDS, FieldValues, Kind, Value, check_field_name, plain_value
from evohash.files.sheet import Sheet
from evohash.files.spreadsheet import from_text
from evohash.runtime.parameters import did_you_mean
from evohash.runtime.wording import listed, note
from evohash.vectors.rows import spelled_as

_FLAGS = {"true": True, "false": False}
_WHOLE = re.compile(r"[-\u2212]?[0-9]+")
# As a number, "007" would lose its zeros, "+41" its sign, and a long code its last digits.
_CODE = re.compile(r"\+[0-9 ]+|-?0[0-9].*|-?[0-9]{20,}|[0-9]+e[0-9]+|-?inf.*", re.IGNORECASE)
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


@dataclass
class _Column:
    """What all of a column's cells have shown so far. Those of a text file may be numbers or booleans."""

    may_be: set[Kind] = field(default_factory=lambda: {"boolean", "number"})
    has_numbers: bool = False
    odd_cell: str | None = None
    problem: str | None = None


class OtherColumns:
    """Collects the fields of one file after another. They wait in a nameless temporary file, not in memory.

    `wanted` names the columns to keep; None keeps all that can be. `held` has the kinds of a collection's fields,
    and `features` the names of its vectors' columns.
    """

    def __init__(self, wanted: Sequence[str] | None, held: dict[str, Sequence[Kind]], features: Iterable[str]) -> None:
        self._wanted, self._held, self._features = wanted, held, set(features)
        self._spill, self._n_rows = tempfile.TemporaryFile(), 0  # noqa: SIM115 (see `close`)
        self._columns: dict[str, _Column] = {}
        self._seen: dict[str, None] = {}

    def close(self) -> None:
        self._spill.close()

    @property
    def names(self) -> list[str]:
        return [name for name, column in self._columns.items() if column.problem is None]

    def _spellings(self, names: Sequence[str]) -> dict[str, str]:
        """What the collection or an earlier file calls each column."""
        return dict(zip(names, spelled_as({*self._features, *self._held, *self._columns}, names), strict=True))

    def fields_among(self, names: Sequence[str]) -> set[str]:
        """Those that the user or the collection has called fields."""
        return {name for name, spelled in self._spellings(names).items() if self._is_field(spelled)}

    def _is_field(self, name: str) -> bool:
        is_asked_for = any(_names(wanted, name) for wanted in self._wanted or ())
        return name not in self._features and (is_asked_for or name in self._held)

    def take(self, path: Path, sheet: Sheet, features: Sequence[int], ids: int | None) -> None:
        """Read the rest of a sheet. Its ids are a field too only if they are asked for."""
        used = {*features} if ids is None or self._wanted is not None else {*features, ids}
        names = [name or f"column_{place}" for place, name in enumerate(sheet.names)]
        for place, name in enumerate(sheet.names):
            is_index = is_index_name(name) and name.lower().startswith(("unnamed", "__"))
            if is_index or (not name and any(sheet.names) and self._wanted is None):
                used.add(place)
        others = [name for place, name in enumerate(names) if place not in used]
        twice = {name for name in others if others.count(name) > 1} if len(set(others)) < len(others) else set()
        mark = sheet.decimal_mark if sheet.spells_values else False
        spellings = self._spellings(names)
        for own_name, rows, cells in sheet.other_cells(used, names, self._is_wanted):
            name = spellings.get(own_name, own_name)
            column = self._columns.setdefault(name, _Column())
            try:
                if name in twice:
                    raise ValueError("is the name of two columns.")
                if len(self._columns.keys() | self._held.keys()) > MAX_FIELDS and name not in self._held:
                    raise ValueError(f"is beyond the limit of {MAX_FIELDS:,} fields.")
                if column.problem is None:
                    values = _checked(name, cells, column, mark)
                    pickle.dump((name, self._n_rows + np.asarray(rows), values, mark), self._spill)
            except ValueError as error:
                if self._wanted is not None:
                    raise ValueError(f"the column {name!r} {error}") from None
                column.problem = column.problem or f"{path}: left out {name!r}, which {error}"

    def _is_wanted(self, name: str) -> bool:
        self._seen[name] = None
        return self._wanted is None or any(_names(wanted, name) for wanted in self._wanted)

    def end_file(self, n_rows: int) -> None:
        self._n_rows += n_rows

    def finish(self) -> None:
        """Refuse a wanted column that no file had, and tell of those that are not kept as one might expect."""
        for wanted in self._wanted or ():
            if not any(_names(wanted, name) for name in self._columns):
                choices = did_you_mean(wanted, list(self._seen)) if self._seen else "The input has no other columns."
                raise ValueError(f"--fields {wanted} is not a column beside the vectors. {choices}")
        if problems := [column.problem for column in self._columns.values() if column.problem]:
            note(listed(problems, 6).replace(".,", "."))
        for name in self.names:
            column = self._columns[name]
            if column.has_numbers and column.odd_cell is not None and "text" not in self._held.get(name, ()):
                note(f"The field {name!r} is stored as text, not as numbers, since it holds {column.odd_cell[:40]!r}.")

    def checked_values(self) -> Iterator[FieldValues]:
        end = self._spill.seek(0, 2)
        self._spill.seek(0)
        while self._spill.tell() < end:
            name, rows, values, mark = pickle.load(self._spill)
            if (column := self._columns[name]).problem is None:
                if mark is not False:
                    kind = next(iter(sorted(column.may_be)), "text")
                    if list(self._held.get(name, ())) == ["text"]:  # a file whose postcodes all happen to be digits
                        kind = "text"
                    values = [_spelled(cell, kind, mark) for cell in values]
                yield FieldValues(name, rows, values)


def _names(wanted: str, name: str) -> bool:
    """A column in any letter case, by its path or the end of it, or an object that holds it."""
    return wanted == name or f".{as_path(wanted)}." in f".{as_path(name)}."


def _checked(name: str, cells: Sequence[Any], column: _Column, mark: Any) -> list[Any]:
    try:
        check_field_name(name)
    except ValueError as error:
        raise ValueError(f"cannot be a field. {error}") from None
    values = [plain_value(_storable(cell)) for cell in cells]
    for cell in set(values) if mark is not False else ():
        if isinstance(cell, str) and not is_missing(cell):
            kinds = {"boolean"} if cell.strip().lower() in _FLAGS else {"number"} if _is_number(cell, mark) else set()
            column.may_be &= kinds
            column.has_numbers |= "number" in kinds
            column.odd_cell = column.odd_cell if kinds else min(cell, column.odd_cell or cell)
    return values


def _storable(cell: Any) -> Any:
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    return cell


def _number(cell: str, mark: str | None) -> int | float:
    text = cell.strip()
    if _WHOLE.fullmatch(text):
        return int(text.replace("\u2212", "-"))
    number = to_float(text, "." if _PLAIN_FRACTION.fullmatch(text) and mark is None else mark)
    return number if re.search(rf"[eE{mark or '.'}]", text) or abs(number) >= 2**53 else int(number)


def _is_number(cell: str, mark: str | None) -> bool:
    try:
        return not _CODE.fullmatch(cell.strip()) and plain_value(_number(cell, mark)) is not None
    except ValueError:
        return False


def _spelled(cell: str, kind: str, mark: str | None) -> Value:
    """In a column of text, only an empty cell is missing: "NA" may be Namibia."""
    if kind == "text":
        return from_text(cell.strip(" \t")) or None
    if is_missing(cell):
        return None
    return _FLAGS[cell.strip().lower()] if kind == "boolean" else _number(cell, mark)
