"""Files of a few columns, in any format: lists of ids, of pairs and of training rows."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.column_names import is_id_name, is_index_name, names_rows
from evohash.files.delimited import TextSheet
from evohash.files.formats import open_file
from evohash.files.opening import format_suffix, reading
from evohash.files.sheet import Sheet, as_list
from evohash.files.spelling import plain_text
from evohash.files.spreadsheet import from_text
from evohash.files.table import Choices, id_array
from evohash.runtime.wording import listed, note

_PAIR_COLUMNS = ["first", "second", "is_neighbor"]
_VERDICT = re.compile(r"(is[ _-]?)?(neighbou?r|similar|same|match|duplicate|positive)s?|label|y", re.I)
_VERDICTS = dict.fromkeys(("1", "true", "yes", "y", "t"), True)
_VERDICTS |= dict.fromkeys(("0", "-1", "false", "no", "n", "f"), False)
_TRAIN = re.compile(r"(train(ing)?|is[ _]train)([ _.-]?(rows?|ids?|idx|index|indices|mask))?|rows|indices", re.I)
_ID = re.compile(r"ids?", re.I)


@dataclass
class Lists:
    """Columns or arrays, of which only those that are asked for are read. A name is "" if there is none."""

    names: list[str]
    load: Callable[[int], np.ndarray]
    sheet: Sheet | None = None

    def named(self, test: Callable[[str], Any]) -> list[int]:
        return [place for place, name in enumerate(self.names) if name and test(name)]

    def refuse(self, values: Iterable[Any], is_wrong: Callable[[Any], Any], problem: str) -> None:
        """Name the first row whose value is wrong, if there is one. `problem` may show the value as {}."""
        for row, value in enumerate(values):
            if is_wrong(value):
                where = self.sheet.where(row) if self.sheet else f"row {row:,} (counting from 0)"
                raise ValueError(f"{where} {problem.format(repr(str(value)[:40]))}")

    def owners(self, besides: list[int]) -> int | None:
        """The column of ids beside some others, or else the index."""
        places = [place for place in self.named(names_rows) if place not in besides]
        return min(places, key=lambda place: is_index_name(self.names[place]), default=None)


def read_lists(
    path: Path, is_known: Callable[[str], Any], prefers: Callable[[str], Any] = bool, separators: str = "\n\t;|, "
) -> Lists:
    """`is_known` knows the names by which a header is recognised, and `prefers` those of the matrix to take."""
    opened = open_file(path, Choices(), lambda: TextSheet(path, is_known, separators))
    if isinstance(opened, Sheet):
        lists = lists_of_sheet(opened)
        is_bare_json = opened.names == [""] and not opened.spells_values
        return _columns_of(np.array(lists.load(0).tolist(), object)) if is_bare_json else lists
    wanted = list(opened) if len(opened) == 1 else list(filter(prefers, opened))
    if len(wanted) == 1 and (opened[wanted[0]].length is None or not wanted[0]):
        array = opened[wanted[0]].load()
        return _columns_of(array if isinstance(array, np.ndarray) else array.toarray())
    names = [name for name in opened if opened[name].length is not None]
    return Lists(names, lambda place: np.asarray(opened[names[place]].load()).ravel())


def _columns_of(array: np.ndarray) -> Lists:
    """A single row, as MATLAB stores a list, is one column."""
    if array.ndim not in (1, 2):
        raise ValueError(f"it holds an array of the shape {array.shape}, not a list.")
    array = array.reshape(-1, 1) if array.ndim == 1 or len(array) == 1 else array
    return Lists([""] * array.shape[1], lambda place: array[:, place])


def lists_of_sheet(sheet: Sheet) -> Lists:
    names, used = list(sheet.names), list(range(len(sheet.names)))

    def load(place: int) -> np.ndarray:
        values = chain.from_iterable(as_list(own) for _, (own,) in sheet.batches([used[place]]))
        texts = (from_text(text.strip() or text.strip(" \t")) for text in values)
        return np.fromiter(texts if sheet.spells_values else values, object)

    if sheet.spells_values:
        _, first = next(sheet.batches(used), ((), [()] * len(names)))
        used = [place for place in used if names[place] or any(map(str.strip, first[place]))]
        names[0] = names[0] or "index" * any(names)  # pandas gives its index no name
    return Lists([names[place] for place in used], load, sheet)


def rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    rows = {str(id): row for row, id in enumerate(ids.tolist())}
    try:
        return np.array([rows[str(id)] for id in wanted.tolist()], np.int64)
    except KeyError as error:
        raise ValueError(f"it names the id {error}, which none of the vectors has.") from error


def in_row_order(labels: np.ndarray, owners: np.ndarray, ids: np.ndarray | None, n_rows: int | None) -> np.ndarray:
    """The labels in the order of the vectors, where the ids beside them say anything about that order."""
    if len(set(owners.tolist())) < len(owners):
        raise ValueError("an id has two labels. Give each id one line.")
    are_numbers = owners.dtype != object
    if ids is None or (are_numbers and ids.dtype == object and not np.isin(owners.astype(str), ids).any()):
        if not are_numbers or n_rows is None or owners.min() < 0:
            return labels
        if len(owners) == n_rows:  # numbered from 0 or from 1
            return labels[np.argsort(owners)] if np.ptp(owners) == n_rows - 1 and owners.min() <= 1 else labels
        ids = np.arange(n_rows)
    ordered = np.full(len(ids), -1, np.int64) if labels.ndim == 1 else np.zeros((len(ids), labels.shape[1]), bool)
    ordered[rows_of(owners, ids)] = labels
    return ordered


def read_ids(path: str | os.PathLike[str], *, are_numbers: bool = False) -> list[str]:
    """One id a line, or the column "id" of a table. Only if the ids `are_numbers` can any word be their heading."""
    with reading(path := Path(path)):
        return id_list(path, lambda _: are_numbers)[0]


def id_list(path: Path, has_heading: Callable[[int], bool]) -> tuple[list[str], Lists, str]:
    """The ids, their file and their column's name. `has_heading` decides on a word above so many numbers."""
    is_table = format_suffix(path) in (".csv", ".tsv")  # in a plain list, a comma or a space is part of a file's name
    is_known = names_rows if is_table else _ID.fullmatch
    lists = read_lists(path, is_known, separators="\n\t;|," if is_table else "\n\t")
    places = lists.named(_ID.fullmatch) or lists.named(is_id_name) or range(len(lists.names))
    if len(places) != 1:
        raise ValueError(f'it has {len(lists.names)} columns. Give one id a line, or call their column "id".')
    ids, name = lists.load(places[0]).tolist(), lists.names[places[0]]
    lists.refuse(ids, ("", None).__contains__, "has no id. Fill it in or remove the row.")
    if isinstance(lists.sheet, TextSheet) and lists.names == [name] != [""] and not is_known(name):
        if not has_heading(len(ids)):
            return [*lists.sheet.header, *ids], lists, name
        note(f"{path}: took {name!r} for a heading.")
    return (ids if all(isinstance(id, str) for id in ids) else list(map(str, id_array(ids)))), lists, name


def read_pairs(
    path: str | os.PathLike[str], *, n_rows: int, ids: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(first rows, second rows, is_neighbor). The file names rows by their `ids`, or else by number from 0."""
    with reading(path := Path(path)):
        lists = read_lists(path, _heads_pairs, lambda name: "pairs" in name.lower())
        first, second, verdict = map(lists.load, _pair_places(lists))
        if not len(first) == len(second) == len(verdict) > 0:
            raise ValueError("it has no pairs, or its three lists differ in length.")
        words = list(map(cache(lambda value: plain_text(value).lower()), verdict.tolist()))
        lists.refuse(words, lambda word: word not in _VERDICTS, "has {} for is_neighbor. Give 1 or 0.")
        if {"0", "-1"} <= set(words):
            raise ValueError("is_neighbor holds both 0 and -1. Keep only the pairs that are known, as 1 or 0.")
        named = np.concatenate([first, second], dtype=None if first.dtype == second.dtype else object)
        for own in (first, second) if named.dtype == object else ():
            lists.refuse(own.tolist(), ("", None).__contains__, "lacks one of its two rows.")
        if named.dtype == object and (ids is None or ids.dtype != object or set(named).isdisjoint(ids)):
            named = np.array(list(map(plain_text, named)), object)
        rows = _pair_rows(path, id_array(named), n_rows, ids)
        return rows[: len(first)], rows[len(first) :], np.array([_VERDICTS[word] for word in words])


def _heads_pairs(name: str) -> bool:
    return name.lower() in _PAIR_COLUMNS or (len(name) > 1 and bool(_VERDICT.fullmatch(name)))


def _pair_places(lists: Lists) -> list[int]:
    """Three columns, of which the verdict is named so or stands last. Among more, all three must have our names."""
    places = [place for place, name in enumerate(lists.names) if not is_index_name(name)]
    places = places if len(places) == 3 else lists.named(lambda name: name.lower() in _PAIR_COLUMNS)
    if len(places) != 3:
        found = listed(lists.names) if any(lists.names) else len(lists.names)
        raise ValueError(f"pairs need three columns (first, second, is_neighbor), but it has {found}.")
    verdicts = lists.named(_VERDICT.fullmatch)[-1:]
    return sorted(places, key=lambda place: (place in verdicts, lists.names[place].lower() != "first"))


def _pair_rows(path: Path, named: np.ndarray, n_rows: int, ids: np.ndarray | None) -> np.ndarray:
    are_rows = named.dtype != object and named.min() >= 0 and named.max() < n_rows
    if ids is not None and (not are_rows or set(map(str, named.tolist())) <= set(map(str, ids.tolist()))):
        rows = rows_of(named, ids)
        if are_rows and not np.array_equal(rows, named):
            note(f"{path}: its numbers were taken for ids, not row numbers; --id-column none does the opposite.")
        return rows
    if named.dtype == object:
        word = next((value for value in named if not value.isdecimal()), named[0])
        raise ValueError(f"it holds {word!r}, but the vectors have no ids, so pairs must name rows by number.")
    if not are_rows:
        hint = " It seems to count from 1." if named.min() >= 1 and named.max() == n_rows else ""
        outside = named.min() if named.min() < 0 else named.max()
        raise ValueError(f"it names row {outside}, but the rows are numbered 0 to {n_rows - 1}.{hint}")
    return named


def read_row_numbers(
    path: str | os.PathLike[str], shape: tuple[int, ...], ids: np.ndarray | None = None
) -> np.ndarray | None:
    """The row numbers or the mask in a file's one column, for vectors of this shape and with these ids.

    None if the file is wide enough to hold vectors instead.
    """
    path, (n_rows, n_dimensions) = Path(path), shape
    with reading(path):
        lists = read_lists(path, lambda name: _TRAIN.fullmatch(name) or names_rows(name), _TRAIN.fullmatch)
        names = lists.names
        is_series = len(names) == 2 and is_index_name(names[0]) and (names[1] == "0" or names_rows(names[1]))  # pandas'
        places = lists.named(_TRAIN.fullmatch) or ([1] if is_series else list(range(len(names))))
        if not places:
            return None
        values = lists.load(places[0])
        if (len(places) >= max(n_dimensions, 2) and len(values) > 1) or (len(values) and np.ndim(values[0])):
            return None
        if len(places) > 1:
            raise ValueError(
                f"it has {len(places)} columns, but the vectors have {n_dimensions} dimensions. "
                'Give one column of row numbers, called "train" if there are others, or the training vectors.'
            )
        if values.dtype.kind in "biu" and not any(lists.names):
            return values
        texts = [{"true": "1", "false": "0"}.get(text.lower(), text) for text in map(plain_text, values.tolist())]
        if (owner := lists.owners(places)) is not None and texts and {*texts} <= {"0", "1", ""}:
            own_ids = None if is_index_name(lists.names[owner]) else ids
            return in_row_order(np.equal(texts, "1").astype(int), id_array(lists.load(owner)), own_ids, n_rows) == 1
        is_odd = re.compile(r"(?!-?[0-9]{1,18}$)").match
        if ids is not None and (any(map(is_odd, filter(None, texts))) or is_id_name(names[places[0]])):
            return rows_of(id_array(values if values.dtype == object and ids.dtype == object else texts), ids)
        lists.refuse(texts, is_odd, "holds {}. Give row numbers, counted from 0.")
        return np.array(texts, np.int64)
