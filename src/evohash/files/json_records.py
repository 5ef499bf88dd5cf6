"""JSON records, one on each line or all in one document. Each path to a value within them is a column."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import as_path, is_feature_name, is_heading, is_vector_name
from evohash.files.opening import lines
from evohash.files.sheet import Batch, Column, OtherValues, Sheet, column_of, in_batches, list_length, reservoir
from evohash.files.spelling import is_number
from evohash.files.table import Choices
from evohash.runtime.wording import listed, note

MAX_DOCUMENT_CHARACTERS = 1 << 28
MAX_SAMPLED_FIELDS = 3_000_000
_DEEPEST = 12
_EITHER_WAY = (
    "its outer keys ({}) may name columns or rows. Pass --key : if they name columns, as in pandas' to_json(), "
    'and also --transpose if they name rows; or save it with orient="records".'
)


class JsonSheet(Sheet):
    def __init__(self, path: Path, choices: Choices) -> None:
        self.path, self.loaded = path, None
        if not _has_a_record_a_line(path):
            self.path_in_file, self.loaded = _table_in(path, _document(path), choices)
            self.unit = "record {:,} (counting from 0)"
        self.row_size = len(str(next(self._records(), ""))) // 10 + 1
        drawn, self.row_numbers, self.n_rows = reservoir(self._items(), self.row_size)
        self.drawn = [self._record(*item) for item in drawn]  # only the lines that are drawn are parsed
        self.keys = list(dict.fromkeys(key for record in self.drawn for key in record))
        if len(self.keys) * len(drawn) > MAX_SAMPLED_FIELDS:
            raise ValueError(f"its records have {len(self.keys):,} different fields. Give each record the same ones.")
        are_places = all(key[1:-1].isdecimal() and key[0] == "[" for key in self.keys)  # rows such as ["a", 1, 2]
        self.names = [""] * len(self.keys) if are_places else self.keys

    def _items(self) -> Iterator[tuple[int, Any]]:
        if self.loaded is not None:
            return enumerate(self.loaded)
        return ((number, line) for number, line in enumerate(lines(self.path), 1) if not line.isspace())

    def _record(self, number: int, item: Any) -> dict[str, Any]:
        return _flattened(_parse(item, number) if self.loaded is None else item)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((number, self._record(number, item)) for number, item in self._items())

    def sample(self) -> tuple[list[Column], np.ndarray, int]:
        columns = []
        for name, key in zip(self.names, self.keys, strict=True):
            columns.append(column_of(name, [record.get(key) for record in self.drawn], self))
            columns[-1].is_nested = "[" in name
        self.drawn = []
        return columns, self.row_numbers, self.n_rows

    def batches(self, places: list[int]) -> Iterator[Batch]:
        known = set(self.keys)
        for numbers, records in in_batches(self._records(), self.row_size):
            if rare := min((key for key in set().union(*records) - known if "[" in key), default=None):
                number = next(number for number, own in zip(numbers, records, strict=True) if rare in own)
                raise ValueError(f"{self.unit.format(number)} has {rare}, which the other records lack.")
            yield numbers, [[record.get(key) for record in records] for key in map(self.keys.__getitem__, places)]

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """All records are looked through, since the sample may have missed a rare key."""
        called, skipped, start = dict(zip(self.keys, names, strict=True)), {self.keys[place] for place in used}, 0
        for numbers, records in in_batches(self._records(), self.row_size):
            for key in dict.fromkeys(key for record in records for key in record if key not in skipped):
                if is_wanted(name := called.get(key, key)):
                    found = [(start + n, own[key], numbers[n]) for n, own in enumerate(records) if key in own]
                    yield OtherValues(name, *zip(*found, strict=True))
            start += len(records)


def _parse(text: str, first_line: int, **options: Any) -> Any:
    try:
        return json.loads(text.rstrip(), **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"line {line:,} is not JSON: {error.msg} at character {error.colno}.") from error
    except RecursionError as error:
        raise ValueError(f"line {first_line:,} is nested too deeply.") from error


def _has_a_record_a_line(path: Path) -> bool:
    start = list(islice((line for line in lines(path, MAX_DOCUMENT_CHARACTERS) if not line.isspace()), 2))
    with suppress(ValueError):
        if len(start) == 2:
            _parse(start[0], 1)  # the first line of a document is not complete
            return True
    return not start


def _document(path: Path) -> Any:
    texts, size = [], 0
    for line in lines(path, MAX_DOCUMENT_CHARACTERS):
        texts.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            raise ValueError(f"it is one JSON document of over {size:,} characters. Save one record per line.")
    return _parse("".join(texts), 1, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):  # json would keep the last, and so lose a row
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice.")
    return found


def _flattened(value: Any, name: str = "", depth: int = 0) -> dict[str, Any]:
    """Each value under its path, such as data[0].embedding. A list is one value, unless vectors lie within it."""
    if type(value) is dict and depth < _DEEPEST:
        kinds = set(map(type, value.values()))
        has_short_lists = list in kinds and any(type(item) is list and len(item) <= 8 for item in value.values())
        if not (name or dict in kinds or has_short_lists):  # most records are flat already
            return value
        inner = [(f"{name}.{key}" if name else key, item) for key, item in value.items()]
    elif type(value) is list and depth < _DEEPEST and _is_taken_apart(value, depth):
        inner = [(f"{name}[{place}]", item) for place, item in enumerate(value)]
    else:
        return {name: value}
    return {path: leaf for key, item in inner for path, leaf in _flattened(item, key, depth + 1).items()}


def _is_taken_apart(items: list[Any], depth: int) -> bool:
    if len(items) <= 8 and any(type(item) in (list, dict) and _holds_vector(item) for item in items):
        return True
    return (
        not depth
        and len(items) > 1
        and str in (type(items[0]), type(items[-1]))
        and not all(map(is_number, map(str, items)))
    )


def _holds_vector(value: Any, depth: int = 0) -> bool:
    inner = value.values() if isinstance(value, dict) else value[:8] if isinstance(value, list) else ()
    return list_length(value) > 0 or (depth < _DEEPEST and any(_holds_vector(item, depth + 1) for item in inner))


def _table_in(path: Path, document: Any, choices: Choices) -> tuple[str, list[Any]]:
    """The path to the table within a document, and its records. A document that holds no table is one record."""
    if not isinstance(document, dict):
        return "", document if isinstance(document, list) and not list_length(document) else [document]
    found = dict(_tables(path, document, "", choices))
    found = {name: records for name, records in found.items() if _holds_vector(records)} or found
    # A list that holds one vector is rather a part of a record.
    tables = [name for name, records in found.items() if not name or len(records) > 1 or not _holds_vector(records)]
    for name in tables if choices.key else ():
        if f"{as_path(choices.key or '')}.".startswith(f"{as_path(name)}."):
            return name, found[name]
    rivals = [name for name in found if name in tables or is_vector_name(name)]
    if len(rivals) > 1 and choices.key is None:
        raise ValueError(f"it holds vectors in several places. Choose one with --key: {listed(rivals)}.")
    if not found and choices.key is None and any(isinstance(item, dict) for item in document.values()):
        raise ValueError("it holds objects that do not form a table. Save a list of records.")
    return (tables[0], found[tables[0]]) if len(tables) == len(rivals) == 1 else ("", [document])


def _tables(path: Path, value: Any, name: str, choices: Choices) -> Iterator[tuple[str, list[Any]]]:
    """Whatever may be the vectors, by its path. A lone vector is a table of one record."""
    if isinstance(value, dict) and (records := _object_as_records(path, value, choices)):
        yield name, records
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _tables(path, item, f"{name}.{key}" if name else key, choices)
    elif list_length(value):
        yield name, [value]
    elif isinstance(value, list) and (_holds_vector(value) or any(map(_holds_numbers, value[:1]))):
        yield name, value


def _holds_numbers(record: Any) -> bool:
    return isinstance(record, dict) and any(type(value) in (int, float) for value in _flattened(record).values())


def _object_as_records(path: Path, table: dict[str, Any], choices: Choices) -> list[Any]:
    """The rows of an object of columns, of rows by their ids, or of pandas' "split". Empty for any other object."""
    names, rows, first = table.get("columns", 0), table.get("data", 0), next(iter(table.values()), None)
    if type(names) is type(rows) is list and all(type(row) is list and len(row) == len(names) for row in rows):
        by_name = dict(zip(map(str, names), zip(*rows, strict=True), strict=False))
        return _zipped(by_name, table.get("index") or table.get("ids"))
    if isinstance(first, dict) and all(isinstance(it, dict) and it.keys() == first.keys() for it in table.values()):
        by_outer = {key: [item[inner] for inner in first] for key, item in table.items()}
        by_inner = {inner: [item[inner] for item in table.values()] for inner in first}
        outer, inner = _are_columns(by_outer), len(table) > 1 and _are_columns(by_inner)
        if choices.key == ":" or outer != inner:
            return _zipped(by_outer, list(first)) if choices.key == ":" or outer else _zipped(by_inner, list(table))
        if min(len(table), len(first)) > 1 and {int, float} >= set(map(type, first.values())):
            raise ValueError(_EITHER_WAY.format(listed(list(table), 5)))
    lists = {key: item for key, item in table.items() if isinstance(item, list) and item}
    if len(matrices := {len(item) for item in lists.values() if _is_matrix(item)}) == 1:
        if "ids" in lists and len(lists["ids"]) not in matrices:
            raise ValueError(f"it has {len(lists['ids']):,} ids, but {min(matrices):,} vectors.")
        columns = {key: item for key, item in lists.items() if len(item) in matrices}
        others = [(key, item) for key, item in table.items() if key not in columns and _holds_vector(item)]
        return [] if any(is_vector_name(key) or not list_length(item) for key, item in others) else _zipped(columns)
    are_even = len(lists) == len(table) and len(set(map(len, lists.values()))) == 1
    if are_even and (choices.key == ":" or (_are_columns(lists) and not choices.transpose)):
        return _zipped(lists)
    if len(table) > 2 and sum(map(bool, map(list_length, lists.values()))) > max(len(table) / 2, 2):
        if choices == Choices() and all(re.fullmatch(r"(d|e|v|emb|embedding)_?\d+", key) for key in table):
            raise ValueError(_EITHER_WAY.format(listed(list(table), 5)))
        if not choices.transpose:
            note(f"{path}: took its keys for ids; if they name columns, pass --key : instead.")
        return [{"id": key, "vector": item} for key, item in table.items()]
    return []


def _is_matrix(rows: list[Any]) -> bool:
    return any(type(row) is list and _holds_vector(row) for row in rows[:8])


def _are_columns(lists: dict[str, list[Any]]) -> bool:
    """Whether the names or the types show that each list is a column. The rows of a table would all be alike."""
    kinds = [{type(value) for value in values if value is not None} for values in lists.values()]
    if any(len(kind) > 1 and kind != {int, float} for kind in kinds):
        return False
    for (name, values), kind in zip(lists.items(), kinds, strict=True):
        if is_vector_name(name):
            return _holds_vector(values[0])
        if is_heading(name) and float not in kind and (len(lists) < 3 or kind != kinds[-1]):
            return True
    are_unlike = len({frozenset(kind - {int, float}) for kind in kinds}) > 1
    return are_unlike or sum(map(is_feature_name, lists)) > max(len(lists) / 2, 1)


def _zipped(columns: dict[str, Any], index: list[Any] | None = None) -> list[Any]:
    """An `index` gets the name that pandas gives it in Parquet."""
    columns = columns if index is None else {"__index_level_0__": index, **columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
