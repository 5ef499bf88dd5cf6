"""A `Sheet` is a table in any format (text, JSON or Arrow), seen as columns that come in batches."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_low
from typing import Any, Literal, NamedTuple

import numpy as np

from evohash.files.column_values import whole
from evohash.files.spelling import hidden_numbers, is_missing, is_number, to_float, vector_length

BATCH_VALUES = 1 << 16
SAMPLE_VALUES = 300_000
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w+/-]{22,}={0,2}|(0x)?[0-9a-fA-F]{130,}")

Batch = tuple[Sequence[int], list[Any]]  # where each row stands in the file, and the cells of each column


class OtherValues(NamedTuple):
    """Some values of one column. `rows` count from 0; `lines` are what the sheet's `unit` calls those rows."""

    name: str
    rows: Sequence[int]
    values: Sequence[Any]
    lines: Sequence[int]


@dataclass
class Column:
    """What a sample shows of a column. `name` is "" if it has none."""

    name: str
    kind: Literal["number", "vector", "text", "other"]
    sample: Any = ()  # floats for a number column, with NaN where one is missing
    size: int = 0  # the numbers that one cell holds, if they are several, whether or not we can read them
    could_be_ids: bool = False
    is_nested: bool = False  # it lies within a list or a struct, and comes after those that do not
    is_typed: bool = False  # its batches are arrays in the file's own number type


class Sheet:
    names: list[str]
    unit = "line {:,}"
    decimal_mark: str | None = "."
    path_in_file = ""  # of a table that lies within a JSON document
    pads_cells = False  # spaces around a cell are not part of it
    spells_values = False  # every cell is text, whatever it stands for
    lists_words = False  # the first column may be the vocabulary of word2vec or GloVe

    def sample(self) -> tuple[list[Column], np.ndarray, int]:
        """The columns, the numbers of the rows that they were judged on, and the count of all rows."""
        raise NotImplementedError

    def batches(self, places: list[int]) -> Iterator[Batch]:
        raise NotImplementedError

    def other_cells(self, *arguments: Any) -> Iterator[Any]:
        return (found[:3] for found in self.other_values(*arguments))

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """The wanted columns that are not `used`, under their `names`, in batches."""
        places, start = [place for place, name in enumerate(names) if place not in used and is_wanted(name)], 0
        for numbers, columns in self.plain_batches(places) if places else ():
            rows = range(start, start := start + len(numbers))
            yield from (OtherValues(names[p], rows, own, numbers) for p, own in zip(places, columns, strict=True))

    def plain_batches(self, places: list[int]) -> Iterator[Batch]:
        """Batches of Python's own values."""
        return self.batches(places)

    def load(self, place: int) -> np.ndarray:
        return np.fromiter(chain.from_iterable(as_list(cells) for _, (cells,) in self.batches([place])), object)


def as_list(cells: Any) -> Any:
    return cells.tolist() if isinstance(cells, np.ndarray) else cells


def in_batches(rows: Iterator[Any], row_size: int) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(rows, min(BATCH_VALUES // row_size + 1, 8192))), [])


def sample_size(row_size: int) -> int:
    return min(max(SAMPLE_VALUES // max(row_size, 1), 8), 1000)


def reservoir(items: Iterable[Any], size: int) -> tuple[list[Any], np.ndarray, int]:
    """A seeded sample in file order, its row numbers, and the count of all. A prefix would miss sorted labels."""
    draw, number = random.Random(0).random, -1
    kept: list[tuple[int, Any]] = []
    for number, item in enumerate(items):
        if number < size:
            kept.append((number, item))
        elif (place := int(draw() * (number + 1))) < size:
            kept[place] = number, item
    kept.sort(key=lambda pair: pair[0])
    return [item for _, item in kept], np.array([row for row, _ in kept], np.int64), number + 1


def to_floats(rows: Sequence[Any], mark: str | None) -> np.ndarray | None:
    """All cells at once, or None if one of them needs `to_float`."""
    if mark == ",":
        rows = [[cell.replace(".", "!").replace(",", ".") for cell in cells] for cells in rows]
    with suppress(ValueError, TypeError, OverflowError):
        block = np.array(rows, np.float64)
        return block if block.ndim == 2 and np.isfinite(block).all() else None
    return None


def list_length(cell: Any) -> int:
    """How many values the cell holds if it is a vector: a list, or the text of one. Else 0."""
    if not isinstance(cell, list):
        return vector_length(cell) if isinstance(cell, str) else 0
    quoted = len(cell) > 1 and all(isinstance(part, str) and is_number(part) for part in cell)
    starts_with_number = bool(cell) and type(cell[0]) in (int, float)
    return len(cell) if quoted or (starts_with_number and not any(type(part) in (list, dict) for part in cell)) else 0


def column_of(name: str, cells: Sequence[Any], *, spells_numbers: bool = False, mark: str | None = ".") -> Column:
    """A column is what most of its cells are. Only a format that `spells_numbers` has them in text cells."""
    values = to_floats([cells], mark) if spells_numbers or {int, float} >= set(map(type, cells)) else None
    if values is not None and cells:
        return _number_column(name, cells, values[0])
    filled = [cell for cell in cells if cell is not None and not (isinstance(cell, str) and is_missing(cell))]
    if not filled and (name or not any(cell and cell.strip() for cell in cells)):
        return Column(name, "other")
    if filled and (length := median_low(map(list_length, filled[:20]))):
        return Column(name, "vector", size=length)
    numbers = sum(is_number(cell) if spells_numbers else type(cell) in (int, float) for cell in filled)
    if numbers > len(filled) / 2 or not filled:
        return _number_column(name, cells, np.array([_float_or_nan(cell, mark) for cell in cells]))
    size = _unreadable_size(filled[:20])
    if not any(isinstance(cell, str) for cell in filled):
        return Column(name, "other", size=size)
    texts = [cell.strip(" \t") if isinstance(cell, str) else "" for cell in cells]
    return Column(name, "text", texts, size, all(texts) and len(set(texts)) == len(texts))


def _number_column(name: str, cells: Sequence[Any], values: np.ndarray) -> Column:
    # The cells are compared, not their floats, in which large ids fall together.
    could_be_ids = bool(whole(values)) and not np.isnan(values).any() and len(set(cells)) == len(cells)
    return Column(name, "number", values, could_be_ids=could_be_ids)


def _float_or_nan(cell: Any, mark: str | None) -> float:
    with suppress(ValueError):
        return to_float(str(cell), mark)
    return np.nan


def _unreadable_size(cells: list[Any]) -> int:
    """Packed vectors are bytes, or base64, of one length."""
    packed = [cell for cell in cells if isinstance(cell, bytes) or (isinstance(cell, str) and _BASE64.fullmatch(cell))]
    if len(packed) == len(cells) and len(set(map(len, packed))) == 1 and len(packed[0]) > 16:
        is_plain_text = isinstance(packed[0], str) and len(packed[0]) < 100 and not set("+=") & set(str(packed))
        return 0 if is_plain_text else len(packed[0]) // 5
    if any(isinstance(cell, bytes) for cell in cells):
        return 0
    return max(
        median_low(hidden_numbers(str(cell)) for cell in cells), sorted(map(list_length, cells))[-len(cells) // 4]
    )
