"""A table's columns that are neither its features nor its ids, kept as fields."""

import ast
import json
import pickle
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import as_path, is_index_name
from evohash.files.fields import MAX_FIELDS, FieldValues, Kind, Value, check_field_name, loses_digits, plain_value
from evohash.files.sheet import Sheet
from evohash.files.spreadsheet import from_text
from evohash.files.written_values import Style, UnreadableError, is_first_way, names_codes, read, style_of
from evohash.runtime.parameters import did_you_mean
from evohash.runtime.wording import listed, note
from evohash.vectors.rows import spelled_as

_MOST_NUMBERS = 64  # in a list that is kept unasked: a longer one is another vector
_FLAGS = {"true": True, "false": False}
_WAYS: dict[Any, str] = {".": "first", ",": "second", None: ""}
_LIKE_A_VERSION = re.compile(r"[0-9]{1,2}\.[1-9]0?")
_ITEM = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[-+.\w]+)"""
_LIST = re.compile(rf"\[\s*(?:{_ITEM}\s*(?:,\s*{_ITEM}\s*)*)?]")

Mark = str | bool | None  # a file's decimal mark, or False if its values are no mere texts


class _Column:
    """What a column has shown so far. The texts of a text file may be booleans, lists, numbers or dates."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.readers: dict[Mark, Callable[[str], Value]] = {}
        self._counts: Counter[Any] = Counter()
        self._examples: dict[Mark, dict[Style, str]] = {}
        self._error: str | None = None
        self._versions: set[str] = set()
        self._is_too_fine = False

    def see(self, texts: Sequence[Any], lines: Sequence[int], mark: Mark, path: Path, unit: str) -> None:
        examples = self._examples.setdefault(mark, {})
        for text in dict.fromkeys(texts):
            style = style_of(text)
            kind = "boolean" if text.strip().lower() in _FLAGS else "list" if _list(text) is not None else style.kind
            self._counts[kind] += kind != "missing"
            if style.kind == "numeric":
                style = Style("numeric")  # these have countless shapes
            if style not in examples or (kind == "missing" and text.startswith("#") and not self._error):
                example = f"{text[:40]!r} ({path}, {unit.format(lines[texts.index(text)])})"
                examples.setdefault(style, example)
                self._error = example if kind == "missing" and text.startswith("#") else self._error
            if kind == "number" and _LIKE_A_VERSION.fullmatch(text):
                self._versions.add(text)
            if kind == "date" and loses_digits(text, None):
                self._is_too_fine |= loses_digits(text, read(text, "date", True))

    def settle(self, name: str) -> None:
        """Choose how the texts are read. With no `readers` they stay text."""
        kind, *others = [kind for kind, count in self._counts.most_common() if count] or ["boolean"]
        if kind in ("boolean", "list") and not others:
            self.readers = dict.fromkeys(self._examples, _list if kind == "list" else _flag)
        if kind not in ("number", "date"):
            return
        examples = {style: example for own in self._examples.values() for style, example in own.items()}
        try:
            if odd := [style for style in examples if style.kind not in (kind, "missing")]:
                raise UnreadableError(odd[0], f"is no {kind}")
            if self._keeps_spelling(name, examples):
                return
            is_first = is_first_way(examples, "date")
            for mark, own in self._examples.items():
                if kind == "number":
                    is_first = is_first_way(own, "number", _WAYS[mark])
                self.readers[mark] = partial(read, kind=kind, is_first_way=is_first)
        except UnreadableError as error:
            self.readers, problem = {}, f"holds {examples[error.style]}, which {error}."
            if error.style.way == "likely first" and kind == "number":  # as text, a filter would take it for decimals
                raise ValueError(f"The column {name!r} {problem}") from None
            note(f"The field {name!r} is stored as text, since it {problem}")
            return
        if kind == "number" and (units := {style.unit for style in examples} - {""}):
            note(f"The field {name!r} is stored as numbers, without their {' and '.join(sorted(units))}.")
        if self._error:
            note(f"In the field {name!r}, a spreadsheet's errors such as {self._error} are stored as missing.")

    def _keeps_spelling(self, name: str, styles: Iterable[Style]) -> bool:
        """Codes and versions. Also 15%, which may be 15 or 0.15, 1,2 among decimal points, and nanoseconds."""
        return (
            self._is_too_fine
            or any(style.shape == "code" or style.unit == "%" for style in styles)
            or (names_codes(name) and any(style.way or style == Style("date") for style in styles))
            or any(f"{text}0" in self._versions for text in self._versions)
            or Style("number", "second") in self._examples.get(".", ())
        )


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

    def take(
        self, path: Path, sheet: Sheet, features: Sequence[int], ids: int | None, first_row: int | None = None
    ) -> None:
        """Read the rest of a sheet. Its ids are a field too only if they are asked for."""
        start = self._n_rows if first_row is None else first_row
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
        for own_name, rows, given, lines in sheet.other_values(used, names, self._is_wanted):
            name = spellings.get(own_name, own_name)
            column = self._columns.setdefault(name, _Column())
            try:
                if name in twice:
                    raise ValueError("is the name of two columns.")
                if len(self._columns.keys() | self._held.keys()) > MAX_FIELDS and name not in self._held:
                    raise ValueError(f"is beyond the limit of {MAX_FIELDS:,} fields.")
                if column.problem is None:
                    values = _checked(name, given, is_asked_for=self._is_field(name))
                    if mark is not False:
                        column.see(values, lines, mark, path, sheet.unit)
                    pickle.dump((name, start + np.asarray(rows), values, mark), self._spill)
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
            if list(self._held.get(name, ())) != ["text"]:  # else a file whose postcodes all happen to be digits
                self._columns[name].settle(name)

    def checked_values(self) -> Iterator[FieldValues]:
        end = self._spill.seek(0, 2)
        self._spill.seek(0)
        while self._spill.tell() < end:
            name, rows, values, mark = pickle.load(self._spill)
            if (column := self._columns[name]).problem is None:
                if mark is not False:
                    reader = column.readers.get(mark, _text)
                    values = list(map({text: reader(text) for text in set(values)}.__getitem__, values))
                yield FieldValues(name, rows, values)


def _names(wanted: str, name: str) -> bool:
    """A column in any letter case, by its path or the end of it, or an object that holds it."""
    return wanted == name or f".{as_path(wanted)}." in f".{as_path(name)}."


def _checked(name: str, given: Sequence[Any], is_asked_for: bool) -> list[Any]:
    try:
        check_field_name(name)
    except ValueError as error:
        raise ValueError(f"cannot be a field. {error}") from None
    if not is_asked_for and any(map(_is_vector, given)):
        raise ValueError(f"holds lists of over {_MOST_NUMBERS} numbers. To keep it, name it in --fields.")
    return [plain_value(_storable(value)) for value in given]


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and len(value) > _MOST_NUMBERS and isinstance(value[0], int | float)


def _storable(value: Any) -> Any:
    """A time of day becomes its ISO text, and a duration its seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, time) else value


def _text(text: str) -> Value:
    """In a column of text, only an empty value is missing: "NA" may be Namibia."""
    return from_text(text.strip(" \t")) or None


def _flag(text: str) -> Value:
    return _FLAGS.get(text.strip().lower())


def _list(text: str) -> Value:
    """As JSON and Python print one."""
    if text.lstrip().startswith("[") and _LIST.fullmatch(text := text.strip()):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return None if _is_vector(items := parse(text)) else plain_value(items)
    return None
