"""From a sheet to a table: the chosen columns are parsed in batches into a mapped array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import as_path
from evohash.files.columns import Roles
from evohash.files.other_columns import OtherColumns
from evohash.files.precision import FLOAT32_MAX, Narrowing, check_exact
from evohash.files.sheet import Sheet, as_list, to_floats
from evohash.files.spelling import to_float, vector_cells
from evohash.files.spill import spill_blocks
from evohash.files.table import Choices, VectorTable, id_array, without_repeats
from evohash.runtime.progress import task
from evohash.runtime.wording import note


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
        key, id_column = (_within(sheet, option) for option in (choices.key, choices.id_column))
        fields = others.fields_among([column.name for column in columns]) if others else set()
        roles = Roles(columns, row_numbers, replace(choices, key=key, id_column=id_column), fields)
    names = [roles.names[place] for place in roles.features]
    are_places = all(map(str.isdecimal, names)) and not choices.transpose  # pandas' default names say nothing more
    if are_places:
        roles.features.sort(key=lambda place: int(roles.names[place]))
    are_names = not (roles.in_one_cell or are_places) and all(names) and len(set(names)) == len(names)

    parser, narrowing = _Parser(path, sheet, roles, n_rows), Narrowing()
    vectors = spill_blocks(parser.blocks() if parser.is_typed else map(narrowing.narrowed, parser.blocks()))
    if narrowing.loses():
        vectors = spill_blocks(parser.blocks())
    ids, has_words = parser.ids, has_words and roles.ids == 0
    if (
        roles.ids is not None
        and roles.ids_are_guessed
        and not has_words
        and (len(set(ids)) < len(ids) or "" in ids or None in ids)
    ):
        roles.id_remark, ids = f"has no ids, as {roles.called(roles.ids)} has repeats or gaps", []
    table = VectorTable(vectors, id_array(ids) if ids else None, names if are_names else None)
    others = None if has_words or choices.transpose else others
    if others:
        others.take(path, sheet, roles.features, roles.ids if ids else None)
    for remark in roles.all_remarks(names_unused=not others):
        note(f"{path}: {remark}.")
    return without_repeats(path, table) if has_words else table


def _within(sheet: Sheet, option: str | None) -> str | None:
    """A path from the top of a JSON document, as one from the table within it."""
    table = as_path(sheet.path_in_file)
    if option is None or not table or option in sheet.names or not f"{as_path(option)}.".startswith(f"{table}."):
        return option
    return as_path(option)[len(table) + 1 :].removeprefix("*.") or None


class _Parser:
    """Turns batches of cells into blocks of numbers, or says which cell stands in the way."""

    def __init__(self, path: Path, sheet: Sheet, roles: Roles, n_rows: int) -> None:
        self.path, self.sheet, self.roles, self.n_rows, self.length = path, sheet, roles, n_rows, 0
        self.is_typed = all(roles.columns[place].is_typed for place in roles.features)
        self.mark = "." if roles.in_one_cell else sheet.decimal_mark

    def blocks(self) -> Iterator[np.ndarray]:
        features, id_places = self.roles.features, [] if self.roles.ids is None else [self.roles.ids]
        self.ids: list[Any] = []
        with task(f"Reading {self.path.name}", self.n_rows) as advance:
            for numbers, columns in self.sheet.batches(features + id_places):
                for cell in as_list(columns.pop()) if id_places else ():
                    self.ids.append(cell.strip(" \t") if self.sheet.pads_cells else cell)
                yield self._vectors(numbers, columns[0]) if self.roles.in_one_cell else self._rows(numbers, columns)
                advance(len(numbers))

    def _rows(self, numbers: Sequence[int], columns: list[Any]) -> np.ndarray:
        if all(isinstance(cells, np.ndarray) for cells in columns):
            block = np.stack(columns, axis=1)
        elif (parsed := self._at_once(columns)) is not None:
            block = parsed.T
        else:
            block = self._one_by_one(numbers, zip(*columns, strict=True))
        check_exact(block, columns, lambda index: self.roles.called(self.roles.features[index]))
        return block

    def _vectors(self, numbers: Sequence[int], cells: Any) -> np.ndarray:
        if isinstance(cells, np.ndarray) and cells.shape[1] == (self.length or cells.shape[1]):
            self.length = cells.shape[1]
            return cells
        rows = [self._values(number, cell) for number, cell in zip(numbers, as_list(cells), strict=True)]
        block = self._at_once(rows)
        return self._one_by_one(numbers, rows) if block is None else block

    def _values(self, number: int, cell: Any) -> list[Any]:
        if isinstance(cell, str):
            if cell.lstrip()[:1] in ("[", "{", "(") and cell.rstrip()[-1] not in "]})":
                raise ValueError(f"the vector in {self._where(number)} has no closing bracket. Is the file cut short?")
            cell = vector_cells(cell)
        if not isinstance(cell, list) or not cell:
            name = self.roles.names[self.roles.features[0]]
            raise ValueError(f"{self._where(number)} has no list of numbers{f' under {name!r}' if name else ''}.")
        if len(cell) == 1 and isinstance(cell[0], list):  # a batch of one
            return self._values(number, cell[0])
        self.length = self.length or len(cell)
        if len(cell) != self.length:
            raise ValueError(f"the vector in {self._where(number)} has {len(cell)} values, not {self.length}.")
        return cell

    def _where(self, number: int) -> str:
        return self.sheet.unit.format(number)

    def _at_once(self, cells: list[Any]) -> np.ndarray | None:
        block = to_floats(cells, self.mark)
        return block if block is not None and np.abs(block).max() <= FLOAT32_MAX else None

    def _one_by_one(self, numbers: Sequence[int], rows: Any) -> np.ndarray:
        values = []
        for number, row in zip(numbers, rows, strict=True):
            for index, cell in enumerate(row):
                try:
                    values.append(to_float("" if cell is None else str(cell), self.mark))
                    if abs(values[-1]) > FLOAT32_MAX:
                        raise ValueError(f"holds {values[-1]}, which is infinity as a float32. Scale it or remove it.")
                except ValueError as error:
                    place = self.roles.features[0 if self.roles.in_one_cell else index]
                    column = f"column {self.roles.names[place] or place}"
                    within = f", value {index}" if self.roles.in_one_cell else ""
                    raise ValueError(f"{self._where(number)}, {column}{within} {error}") from None
        return np.reshape(values, (len(numbers), -1))
