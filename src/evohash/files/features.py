"""From a sheet to a table: the chosen columns are parsed in batches into a mapped array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import is_total
from evohash.files.columns import Roles
from evohash.files.other_columns import OtherColumns
from evohash.files.sheet import Sheet, as_list, to_floats
from evohash.files.spelling import to_float, vector_parts
from evohash.files.spill import spill_blocks
from evohash.files.table import Choices, VectorTable, id_array, numbering_repeats
from evohash.runtime.progress import task
from evohash.runtime.wording import note

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NARROWEST_RANGE = 1e-4  # of a column's values, as a share of their size: about a thousand steps of a float32


def read_sheet(path: Path, sheet: Sheet, choices: Choices, others: OtherColumns | None = None) -> VectorTable:
    """Two passes: one samples the columns, the other parses them. A third gives the rest to `others`."""
    with task(f"Scanning {path.name}", 0), np.errstate(all="ignore"):  # NaN and infinity are reported later
        columns, row_numbers, n_rows = sheet.sample()
        if n_rows == 0:
            raise ValueError("it has no rows.")
        words = columns[0].sample if sheet.lists_words and columns[0].kind == "text" else ()
        # A vocabulary may repeat a word; classes repeat far more often.
        if has_words := bool(words) and (columns[0].name == "id" or len(set(words)) > len(words) * 2 / 3):
            columns[0] = replace(columns[0], could_be_ids=True)
        fields = others.fields_among([column.name for column in columns]) if others else set()
        roles = Roles(columns, row_numbers, choices, fields)
    names = [roles.names[place] for place in roles.features]
    are_places = all(map(str.isdecimal, names)) and not choices.transpose  # pandas' default names say nothing more
    if are_places:
        roles.features.sort(key=lambda place: int(roles.names[place]))
    are_names = not (roles.in_one_column or are_places) and all(names) and len(set(names)) == len(names)

    parser, narrowing = _Parser(path, sheet, roles, n_rows), _Narrowing()
    is_typed = all(columns[place].is_typed for place in roles.features)
    vectors = spill_blocks(parser.blocks() if is_typed else map(narrowing.narrowed, parser.blocks()))
    if narrowing.loses():
        vectors = spill_blocks(parser.blocks())
    if n_rows > 2 and any(map(is_total, sheet.last_row)) and _sums_up(vectors):
        raise ValueError(f"{sheet.where(n_rows - 1)} is the total of the rows above it. Remove it.")
    has_words = has_words and roles.ids == 0
    ids = numbering_repeats(path, parser.ids) if has_words else parser.ids
    gap = next((row for row, id in enumerate(ids) if id in ("", None)), None)
    if roles.ids is not None and roles.ids_are_guessed and (gap is not None or len(set(ids)) < len(ids)):
        roles.id_remark, ids = f"has no ids, as {roles.called(roles.ids)} has repeats or gaps", []
    elif gap is not None:
        raise ValueError(f"{sheet.where(gap)} has no id. Fill it in, or pass --id-column none.")
    if others and not (has_words or choices.transpose):
        others.take(path, sheet, roles.features, roles.ids if ids else None)
    elif choices.key is None and (lost := roles.left_out()):
        note(f"{path}: left out {lost}; --key chooses the features.")
    for remark in filter(None, [*roles.remarks, roles.id_remark]):
        note(f"{path}: {remark}.")
    return VectorTable(vectors, id_array(ids) if ids else None, names if are_names else None)


def _sums_up(vectors: np.ndarray) -> bool:
    return np.allclose(vectors[-1], vectors[:-1].sum(axis=0, dtype=float), atol=0.01 * np.abs(vectors[-1]).max())


class _Parser:
    """Turns batches of values into blocks of numbers, or says which value stands in the way."""

    def __init__(self, path: Path, sheet: Sheet, roles: Roles, n_rows: int) -> None:
        self.path, self.sheet, self.roles, self.n_rows = path, sheet, roles, n_rows
        column = roles.columns[roles.features[0]]
        self.length = column.size if column.kind == "vector" else 0  # most rows', so that the odd one is named
        self.mark, self.where = "." if roles.in_one_column else sheet.decimal_mark, sheet.unit.format

    def blocks(self) -> Iterator[np.ndarray]:
        features, id_places = self.roles.features, [] if self.roles.ids is None else [self.roles.ids]
        self.ids: list[Any] = []
        with task(f"Reading {self.path.name}", self.n_rows) as advance:
            for numbers, columns in self.sheet.batches(features + id_places):
                for value in as_list(columns.pop()) if id_places else ():
                    self.ids.append(value.strip(" \t") if self.sheet.spells_values else value)
                yield self._vectors(numbers, columns[0]) if self.roles.in_one_column else self._rows(numbers, columns)
                advance(len(numbers))

    def _rows(self, numbers: Sequence[int], columns: list[Any]) -> np.ndarray:
        if all(isinstance(values, np.ndarray) for values in columns):
            block = np.stack(columns, axis=1)
        elif (block := self._at_once(columns)) is not None:
            block = np.ascontiguousarray(block.T)
        else:
            block = self._one_by_one(numbers, zip(*columns, strict=True))
        for place in np.flatnonzero(np.abs(block).max(axis=0) >= 2**53).tolist() if block.dtype == np.float64 else ():
            if len(set(block[:, place])) < len(set(columns[place])):
                raise ValueError(
                    f"{self.roles.called(self.roles.features[place])} holds numbers that differ only past their 16th "
                    "digit, which no float keeps. Subtract their smallest, or leave the column out with --key, "
                    "or pass it as --id-column."
                )
        return block

    def _vectors(self, numbers: Sequence[int], values: Any) -> np.ndarray:
        if isinstance(values, np.ndarray) and values.shape[1] == (self.length or values.shape[1]):
            self.length = values.shape[1]
            return values
        block = self._at_once(rows := list(map(self._parts, numbers, as_list(values))))
        return self._one_by_one(numbers, rows) if block is None else block

    def _parts(self, number: int, value: Any) -> list[Any]:
        if isinstance(value, str):
            if value.lstrip()[:1] in ("[", "{", "(") and value.rstrip()[-1] not in "]})":
                raise ValueError(f"the vector in {self.where(number)} has no closing bracket. Is the file cut short?")
            value = vector_parts(value)
        if not isinstance(value, list) or not value:
            name = self.roles.names[self.roles.features[0]]
            raise ValueError(f"{self.where(number)} has no list of numbers{f' under {name!r}' if name else ''}.")
        self.length = self.length or len(value)
        if len(value) != self.length:
            raise ValueError(f"the vector in {self.where(number)} has {len(value)} values, not {self.length}.")
        return value

    def _at_once(self, values: list[Any]) -> Any:
        block = to_floats(values, self.mark)
        return block if block is not None and np.abs(block).max() <= _FLOAT32_MAX else None

    def _one_by_one(self, numbers: Sequence[int], rows: Any) -> np.ndarray:
        found = []
        for number, row in zip(numbers, rows, strict=True):
            for index, value in enumerate(row):
                try:
                    found.append(to_float("" if value is None else str(value), self.mark))
                    if abs(found[-1]) > _FLOAT32_MAX:
                        raise ValueError(f"holds {found[-1]}, which is infinity as a float32. Scale it or remove it.")
                except ValueError as error:
                    place = self.roles.features[0 if self.roles.in_one_column else index]
                    within = f", value {index}" if self.roles.in_one_column else ""
                    column = f"column {self.roles.names[place] or place}{within}"
                    raise ValueError(f"{self.where(number)}, {column} {error}") from None
        return np.reshape(found, (len(numbers), -1))


class _Narrowing:
    """Rounds text's float64 to float32, and watches whether that loses what tells the rows apart."""

    low: Any = np.inf
    high: Any = -np.inf
    rounded: Any = False
    merged = False

    def narrowed(self, block: np.ndarray) -> np.ndarray:
        narrow = block.astype(np.float32)
        self.low, self.high = np.minimum(self.low, block.min(axis=0)), np.maximum(self.high, block.max(axis=0))
        self.rounded |= (narrow != block).any(axis=0)
        if self.rounded.any() and (distinct := len(set(map(bytes, narrow)))) < len(block):
            self.merged |= distinct < len(set(map(bytes, block)))
        return narrow

    def loses(self) -> bool:
        """Whether rows became equal, or a column lost whole units, all its size or most of its variation."""
        size, spread = np.maximum(np.abs(self.low), np.abs(self.high)), self.high - self.low
        at_risk = (size > 2**24) | (size < 1e-30) | ((spread > 0) & (spread < size * _NARROWEST_RANGE))
        return self.merged or bool(np.any(at_risk & self.rounded))
