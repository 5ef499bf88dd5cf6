"""JSON records, one on each line or all in one document. Each path to a value within them is a column."""

import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.json_documents import records_of
from evohash.files.opening import lines
from evohash.files.sheet import (
    Batch,
    Column,
    OtherValues,
    Sheet,
    column_of,
    in_batches,
    list_length,
    reservoir,
    sample_size,
)
from evohash.files.table import Choices

MAX_DOCUMENT_CHARACTERS = 1 << 28
MAX_SAMPLED_FIELDS = 3_000_000
_DEEPEST = 12
_LISTED_ITEMS = 8
_ONLY = -1  # the step into a list that had one item wherever it was sampled

Steps = tuple[str | int, ...]


class JsonSheet(Sheet):
    def __init__(self, path: Path, choices: Choices) -> None:
        self.path, self.loaded = path, None
        if text := _one_document(path):
            self.path_in_file, self.loaded = records_of(path, _parse(text, 1), choices)
            self.unit = "record {:,}"
        first = next(self._records(), (0, None))[1]
        self.row_size = len(str(first)) // 10 + 1
        drawn, self.row_numbers, self.n_rows = reservoir(self._items(), sample_size(self.row_size))
        self.drawn = [self._record(*item) for item in drawn]  # only the lines that are drawn are parsed
        steps: dict[str, Steps] = {}
        for record in self.drawn:
            for name, own in _paths(record, "", ()):
                steps[name] = own if name not in steps or _ONLY in steps[name] else steps[name]
        if len(steps) * len(drawn) > MAX_SAMPLED_FIELDS:
            raise ValueError(f"its records have {len(steps):,} different fields. Give each record the same ones.")
        self.names, self.steps = list(steps), list(steps.values())
        if all(len(own) == 1 and isinstance(own[0], int) for own in self.steps):  # rows such as ["a", 1, 2]
            self.names = [""] * len(steps)

    def _items(self) -> Iterator[tuple[int, Any]]:
        return _filled_lines(self.path) if self.loaded is None else enumerate(self.loaded)

    def _record(self, number: int, item: Any) -> Any:
        return _parse(item, number) if self.loaded is None else item

    def _records(self) -> Iterator[tuple[int, Any]]:
        return ((number, self._record(number, item)) for number, item in self._items())

    def sample(self) -> tuple[list[Column], np.ndarray, int]:
        columns = [column_of(name, _follow(self.drawn, own)) for name, own in zip(self.names, self.steps, strict=True)]
        self.drawn = []
        for column in columns:
            column.is_nested = "[" in column.name
        return columns, self.row_numbers, self.n_rows

    def batches(self, places: list[int]) -> Iterator[Batch]:
        for batch in in_batches(self._records(), self.row_size):
            numbers, records = zip(*batch, strict=True)
            yield numbers, [_follow(records, self.steps[place]) for place in places]

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """All records are looked through, since the sample may have missed a rare key."""
        if not any(self.names):
            yield from super().other_values(used, names, is_wanted)
            return
        skipped, start = {self.names[place] for place in used}, 0
        for batch in in_batches(self._records(), self.row_size):
            columns: dict[str, tuple[list[int], list[Any]]] = {}
            for row, (_, record) in enumerate(batch, start):
                for name, value in _leaves(record, "", skipped):
                    rows, values = columns.setdefault(name, ([], []))
                    rows.append(row)
                    values.append(value)
            for name, (rows, values) in columns.items():
                if is_wanted(name):
                    yield OtherValues(name, rows, values, [batch[row - start][0] for row in rows])
            start += len(batch)


def _leaves(value: Any, name: str, skipped: set[str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The values that are not `skipped`, under the names that `_paths` gives them."""
    if name in skipped:
        return
    if isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            yield from _leaves(item, f"{name}.{key}" if name else key, skipped, depth + 1)
    elif isinstance(value, list) and any(other.startswith(f"{name}[") for other in skipped):
        for place, item in enumerate(value):
            yield from _leaves(item, f"{name}[{place}]", skipped, depth + 1)
    else:
        yield name, value


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"line {line:,} is not JSON: {error.msg} at character {error.colno}.") from error
    except RecursionError as error:
        raise ValueError(f"line {first_line:,} is nested too deeply.") from error


def _filled_lines(path: Path, longest: int | None = None) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in lines(path, longest) if not line.isspace())


def _one_document(path: Path) -> str | None:
    """The file's text, unless it has several lines and the first is complete."""
    start = [line.strip() for _, line in islice(_filled_lines(path, MAX_DOCUMENT_CHARACTERS), 2)]
    if len(start) == 2 and start[0].count("[") + start[0].count("{") <= start[0].count("]") + start[0].count("}"):
        return None
    if len(start) == 2 and start[0][-1] in "]}" and start[1][0] in "[{":  # a bracket within a string
        return None
    if len(start) < 2:
        return start[0] if start else "[]"
    text, size = io.StringIO(), 0
    for _, line in lines(path, MAX_DOCUMENT_CHARACTERS):
        if (size := size + text.write(line)) > MAX_DOCUMENT_CHARACTERS:
            raise ValueError(f"it is one JSON document of over {size:,} characters. Save one record per line.")
    return text.getvalue()


def _paths(value: Any, name: str, steps: Steps) -> Iterator[tuple[str, Steps]]:
    """The name of each value, such as data[0].embedding, and the way to it."""
    is_row = isinstance(value, list) and not steps and len(value) > 1 and any(isinstance(item, str) for item in value)
    if len(steps) == _DEEPEST or not value or list_length(value) * (not is_row or isinstance(value[0], str)):
        yield name, steps
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(item, f"{name}.{key}" if name else key, (*steps, key))
    elif isinstance(value, list) and (is_row or any(isinstance(item, list | dict) for item in value)):
        for place, item in enumerate(value if is_row else value[:_LISTED_ITEMS]):
            yield from _paths(item, f"{name}[{place}]", (*steps, _ONLY if len(value) == 1 else place))
    else:
        yield name, steps


def _follow(values: Any, steps: Steps) -> list[Any]:
    """What lies at the end of the steps in each record, or None."""
    for step in steps:
        if isinstance(step, str):
            values = [value.get(step) if isinstance(value, dict) else None for value in values]
        else:
            fits = (lambda size: size == 1) if step == _ONLY else step.__lt__
            values = [value[step] if isinstance(value, list) and fits(len(value)) else None for value in values]
    return list(values)
