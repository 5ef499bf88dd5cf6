"""A `Sheet` is a table in any format (text, JSON or Arrow), seen as columns that come in batches."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_high, median_low
from typing import Any, Literal, NamedTuple

import numpy as np

from evohash.files.spelling import is_missing, is_number, to_float, vector_length

BATCH_VALUES = 1 << 14  # larger batches leave the processor's cache when they are turned into columns
SAMPLE_VALUES = 300_000
_PACKED = re.compile(r"(?=.*[+=])[\w+/=-]{22,}|[\w/-]{100,}|(b['\"]|\\x).{16,}")
_LONE_NUMBER = re.compile(r"(?<![a-z\d.-])-?\d+(\.\d+)?(?:e[-+]?\d+)?(?![a-z\d.-])", re.IGNORECASE)

Batch = tuple[Sequence[int], list[Any]]  # where each row stands in the file, and the values of each column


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
    size: int = 0  # the numbers that one value holds, if they are several, whether or not we can read them
    could_be_ids: bool = False
    is_nested: bool = False  # it lies within a list or a struct, and comes after those that do not
    is_typed: bool = False  # its batches are arrays in the file's own number type


Sample = tuple[list[Column], np.ndarray, int]  # the columns, the rows that they were judged on, and the count of all


class Sheet:
    names: list[str]
    unit = "line {:,}"
    decimal_mark: str | None = "."
    spells_values = False  # every value is text, whatever it stands for
    lists_words = False  # the first column may be the vocabulary of word2vec or GloVe
    last_row: Sequence[str] = ()  # of text, once it has been read

    def sample(self) -> Sample:
        raise NotImplementedError

    def batches(self, places: list[int], *, plain: bool = False) -> Iterator[Batch]:
        """Numbers may come as arrays, unless Python's `plain` values are asked for."""
        raise NotImplementedError

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """The wanted columns that are not `used`, under their `names`, in batches."""
        places, start = [place for place, name in enumerate(names) if place not in used and is_wanted(name)], 0
        for numbers, columns in self.batches(places, plain=True) if places else ():
            rows = range(start, start := start + len(numbers))
            yield from (OtherValues(names[p], rows, own, numbers) for p, own in zip(places, columns, strict=True))

    def where(self, row: int) -> str:
        """What a message calls a row, counted from 0."""
        return self.unit.format(next(islice(chain.from_iterable(own for own, _ in self.batches([0])), row, None)))


def as_list(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


def in_batches(rows: Iterator[tuple[int, Any]], row_size: int) -> Iterator[tuple[Any, ...]]:
    """Some line numbers, and their rows."""
    while batch := list(islice(rows, min(BATCH_VALUES // row_size + 1, 8192))):
        yield tuple(zip(*batch, strict=True))


def sample_size(row_size: int) -> int:
    return min(max(SAMPLE_VALUES // max(row_size, 1), 8), 1000)


def reservoir(items: Iterable[Any], row_size: int) -> tuple[list[Any], np.ndarray, int]:
    """A seeded sample in file order, its row numbers, and the count of all. A prefix would miss sorted labels."""
    draw, number, size = random.Random(0).random, -1, sample_size(row_size)
    kept: list[tuple[int, Any]] = []
    for number, item in enumerate(items):
        if number < size:
            kept.append((number, item))
        elif (place := int(draw() * (number + 1))) < size:
            kept[place] = number, item
    kept.sort(key=lambda pair: pair[0])
    return [item for _, item in kept], np.array([row for row, _ in kept], np.int64), number + 1


def to_floats(rows: Sequence[Any], mark: str | None) -> np.ndarray | None:
    """All values at once, or None if one of them needs `to_float`."""
    if mark == ",":
        rows = [[value.replace(".", "!").replace(",", ".") for value in row] for row in rows]
    with suppress(ValueError, TypeError, OverflowError):
        block = np.array(rows, np.float64)
        return block if block.ndim == 2 and np.isfinite(block).all() else None
    return None


def whole(values: np.ndarray) -> np.ndarray:
    """Per column: whether all values that are there are whole numbers."""
    return ((values == np.round(values)) | np.isnan(values)).all(axis=0)


def list_length(value: Any) -> int:
    """How many numbers the value holds if it is a vector: a list, or the text of one. Else 0."""
    if not isinstance(value, list):
        return vector_length(value) if isinstance(value, str) else 0
    if value and type(value[0]) in (int, float):
        return len(value) * {list, dict}.isdisjoint(map(type, value))
    return len(value) * (len(value) > 1 and all(isinstance(part, str) and is_number(part) for part in value))


def column_of(name: str, values: Sequence[Any], sheet: Sheet) -> Column:
    """A column is what most of its values are."""
    may_be_numbers = values and (sheet.spells_values or {int, float} >= set(map(type, values)))
    if may_be_numbers and (numbers := to_floats([values], sheet.decimal_mark)) is not None:
        return Column(name, "number", numbers[0], could_be_ids=_all_differ(values, numbers[0]))
    filled = [value for value in values if value is not None and not (isinstance(value, str) and is_missing(value))]
    if not filled and (name or not any(value and value.strip() for value in values)):
        return Column(name, "other")
    if filled and (length := median_high(map(list_length, filled[:20]))):
        return Column(name, "vector", size=length)
    if filled and sum(_is_meant_as_number(value, sheet) for value in filled) <= len(filled) / 2:
        texts = [value.strip(" \t") if isinstance(value, str) else "" for value in values]
        all_differ = all(texts) and len(set(texts)) == len(texts)
        return Column(name, "text" if any(texts) else "other", texts, _unread_size(filled[:20]), all_differ)
    sample = np.full(len(values), np.nan)
    for row, value in enumerate(values):
        with suppress(ValueError):
            sample[row] = to_float(str(value), sheet.decimal_mark)
    return Column(name, "number", sample, could_be_ids=_all_differ(values, sample))


def _all_differ(values: Sequence[Any], numbers: np.ndarray) -> bool:
    """Whether they are whole and distinct. The values are compared, since large ids fall together as floats."""
    return bool((numbers % 1 == 0).all()) and len(set(values)) == len(values)


def _is_meant_as_number(value: Any, sheet: Sheet) -> bool:
    """An accountant's (0.5) or 0.5- is then refused with its line, and its column is not left out as text."""
    if not sheet.spells_values:
        return type(value) in (int, float)
    return is_number(value) or bool(re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", value.strip()))


def _unread_size(values: list[Any]) -> int:
    """How many numbers each value holds if it is a vector in a form that we do not read. A date has none."""
    if all(isinstance(value, bytes) for value in values):
        return len(values[0]) // 5 if len(set(map(len, values))) == 1 and len(values[0]) > 16 else 0
    sizes = []
    for text in (str(value)[:2000] for value in values):
        fractions = _LONE_NUMBER.findall(text)
        is_mostly_digits = sum(map(str.isalpha, text)) < 3 * sum(map(str.isdigit, text))
        are_several = is_mostly_digits and (len(fractions) >= 8 or sum(map(bool, fractions)) >= 2)
        sizes.append(len(text) // 5 if _PACKED.fullmatch(text) else len(fractions) * are_several)
    return max(median_low(sizes), sorted(map(list_length, values))[-len(values) // 4])
