"""What says which rows belong together: class labels, and ground truth."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evohash.files.column_names import is_label_name, names_rows
from evohash.files.delimited import TextSheet
from evohash.files.formats import open_file
from evohash.files.lists import Lists, in_row_order, lists_of_sheet, read_lists
from evohash.files.opening import reading
from evohash.files.read import Paths, shard_list
from evohash.files.sheet import Sheet
from evohash.files.spelling import is_missing, is_number, plain_text
from evohash.files.table import Choices, id_array
from evohash.runtime.wording import listed, note

MAX_COLUMNS = 10_000
_MARKS = {"1": True, "true": True, "0": False, "-1": False, "false": False, "": False}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_REMEDY = 'Give a single column of labels, or call that column "label", or give a column of 0 and 1 for each label.'
_QUERY_COLUMNS = ("query", "id", "index", "query_id")
_TRUTH = re.compile(r"neighbou?rs|ground_?truth|gt|gnd|knn|indices|ids", re.I)


def read_labels(paths: Paths, *, n_rows: int | None = None, ids: np.ndarray | None = None) -> np.ndarray:
    """A class per row as int64, with -1 for a row with no label. Names are numbered in sorted order, over all files.

    If some row has several labels, a boolean table of (rows, labels) instead.
    If a file has a column of ids and the vectors have `ids`, labels are matched to rows by id.
    """
    return read_labels_of_sets([(paths, n_rows, ids)])[0]


def read_labels_of_sets(sets: Sequence[tuple[Paths, int | None, np.ndarray | None]]) -> list[np.ndarray]:
    """For each (files, row count, ids), such as a base's and its queries', the labels, numbered alike in all."""
    shards = [shard_list(paths) for paths, _, _ in sets]
    parts: list[_Part] = []
    for files, (_, n_rows, _) in zip(shards, sets, strict=True):
        for path in files:
            with reading(path):
                parts.append(_read_part(path, n_rows if len(files) == 1 else None, parts[0] if parts else None))
    with reading(shards[0][0]):
        columns = [part.values for part in parts]
        labels = _of_values(np.concatenate(columns, dtype=object if len({own.dtype for own in columns}) > 1 else None))
    found = []
    for files, (_, n_rows, ids) in zip(shards, sets, strict=True):
        own, parts = parts[: len(files)], parts[len(files) :]
        piece, labels = np.split(labels, [sum(len(part.values) for part in own)])
        with reading(files[0]):
            if len(own) == 1 and own[0].owners is not None and len(own[0].owners) == len(piece):
                piece = in_row_order(piece, own[0].owners, ids, n_rows)
            if n_rows is not None and len(piece) != n_rows:
                raise ValueError(
                    f"it has {len(piece):,} labels, but there are {n_rows:,} vectors. Give one label for each, with -1 "
                    'for none. A header line should read "label".'
                )
        found.append(piece)
    return found


class _Part(NamedTuple):
    values: np.ndarray
    owners: np.ndarray | None = None  # the ids beside them
    headings: tuple[str, ...] = ()  # if there is a named column for each label


def _read_part(path: Path, n_rows: int | None, first: _Part | None) -> _Part:
    """With its columns in the order of the `first` file's."""
    lists = read_lists(path, lambda name: is_label_name(name) or names_rows(name), is_label_name)
    part = _label_column(lists)
    if part.values.ndim == 1 and isinstance(lists.sheet, TextSheet):
        lists.refuse(part.values, _SPREADSHEET_ERROR.fullmatch, "holds {}, a spreadsheet's error.")
    top = part.values[0] if len(part.values) - 1 == n_rows and part.owners is None else None
    if isinstance(top, str) and top.isidentifier() and top not in part.values[1:]:
        note(f"{path}: took {top!r} for a heading.")
        part = part._replace(values=part.values[1:])
    if first and part.values.shape[1:] != first.values.shape[1:]:
        raise ValueError("its labels are not in the same columns as those of the first file.")
    if first and any(part.headings) and any(first.headings):
        if odd := sorted({*part.headings} ^ {*first.headings}):
            raise ValueError(f"only it or only the first file has the labels {listed(odd)}.")
        return part._replace(values=part.values[:, list(map(part.headings.index, first.headings))])
    return part


def _label_column(lists: Lists) -> _Part:
    """The column that is named so, or the only one besides the ids. Several must each hold 0 and 1."""
    if len(lists.names) == 1 and lists.names[0].lower() != "id":
        return _Part(lists.load(0))
    named = lists.named(lambda name: name.lower() in ("label", "labels")) or lists.named(is_label_name)
    owner = lists.owners(named)
    if owner is None and not named and len(lists.names) == 2:  # the ids are the column that never repeats
        owner = next((place for place in (0, 1) if len(set(own := lists.load(place).tolist())) == len(own)), None)
    places = [place for place, name in enumerate(lists.names) if place != owner and not names_rows(name)]
    owners = None if owner is None else id_array(lists.load(owner))
    if len(named) == 1 or (len(lists.names) == 2 and len(places) == 1):
        return _Part(lists.load((named or places)[0]), owners)
    if not 1 < len(places) <= MAX_COLUMNS:
        raise ValueError(f"its columns are {listed(lists.names)}. {_REMEDY}")
    table = np.stack([_marks(lists, place) for place in places], axis=1)
    return _Part(table, owners, tuple(lists.names[place] for place in places))


def _marks(lists: Lists, place: int) -> np.ndarray:
    """A column that says only whether each row has a label."""
    values = lists.load(place).tolist()
    values = list(map(str, values)) if any(isinstance(value, list | dict) for value in values[:100]) else values
    meanings = {value: _MARKS.get(plain_text(value).lower()) for value in dict.fromkeys(values)}
    if odd := [plain_text(value) for value, meaning in meanings.items() if meaning is None]:
        raise ValueError(f"column {lists.names[place] or place + 1} holds {odd[0][:40]!r}. {_REMEDY}")
    return np.fromiter(map(meanings.__getitem__, values), bool, len(values))


def _classes_if_single(table: np.ndarray) -> np.ndarray:
    return table if table.sum(axis=1).max() > 1 else np.where(table.any(axis=1), table.argmax(axis=1), -1)


def _of_values(values: np.ndarray) -> np.ndarray:
    """Classes, or a table if rows have several labels."""
    if len(values) == 0:
        raise ValueError("it has no labels.")
    if values.ndim == 2:
        return _classes_if_single(values)
    if values.dtype.kind not in "OU" or (rows := _lists_in(values.tolist())) is None:
        return _numbered(values)
    flat = [label for row in rows for label in row]
    if len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and {*map(plain_text, flat)} <= {"0", "1", "True", "False"}:
        return _classes_if_single(np.isin(list(map(plain_text, flat)), ("1", "True")).reshape(len(rows), -1))
    numbers, owners = _numbered(np.fromiter(flat, object)), np.repeat(np.arange(len(rows)), list(map(len, rows)))
    names, columns = np.unique(numbers[numbers != -1], return_inverse=True)
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(f"its lists hold {len(names):,} different labels. There must be 1 to {MAX_COLUMNS:,}.")
    table = np.zeros((len(rows), len(names)), bool)
    table[owners[numbers != -1], columns] = True
    return _classes_if_single(table)


def _lists_in(values: list[Any]) -> list[list[Any]] | None:
    """Each row's labels, if any value is a list: a real one, or text such as "cat|dog" or "['cat', 'dog']"."""
    if any(isinstance(value, list | np.ndarray) for value in values):
        return [list(value) if isinstance(value, list | np.ndarray) else [value] for value in values]
    parts = {
        text: [part.strip(" '\"") for part in re.split("[|;,]", text.removeprefix("[").removesuffix("]"))]
        for text in {value for value in values if isinstance(value, str)}
    }
    # "Paris, Texas" is one class, unless "Paris" and "Texas" are classes too.
    alone = {own[0] for own in parts.values() if len(own) == 1}
    is_bracketed = all(text[0] + text[-1] == "[]" for text in parts if text)
    lists = [text for text, own in parts.items() if len(own) > 1 and (is_bracketed or "|" in text or {*own} <= alone)]
    if not (lists := [text for text in lists if plain_text(text) == text]):  # "1,0" may be the number 1
        return None
    note(f"Labels such as {min(lists)!r} count as lists of several labels.")
    return [parts.get(value, [value]) for value in values]


def _numbered(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "biu":
        return labels.astype(np.int64)
    if any(isinstance(value, list | dict) for value in labels[:100]):
        raise ValueError("its labels are nested. Give each row a whole number or a name, or one list of them.")
    spellings = {value: plain_text(value) for value in set(labels.tolist())}
    known = {text for text in spellings.values() if not is_missing(text) and text != "-1"}
    if fractions := sorted(text for text in known if is_number(text) and not re.fullmatch(r"-?[0-9]+", text)):
        raise ValueError(f"it holds {fractions[0]}. Labels are classes: whole numbers or names.")
    if all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in known):
        numbers = {text: int(text) for text in known}
    else:
        places = {name: place for place, name in enumerate(sorted(set(map(_class_name, known))))}
        numbers = {text: places[_class_name(text)] for text in known}
        if len(places) < len(known):
            note("Labels that differ only in letter case, accents' encoding or a final full stop count as one class.")
    return np.array([numbers.get(spellings.get(value, ""), -1) for value in labels.tolist()], np.int64)


def _class_name(text: str) -> str:
    """Makes "Cat." into "cat". Single letters keep their case: "a" and "A" are two classes of handwriting."""
    text = unicodedata.normalize("NFKC", text)
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def read_ground_truth(path: str | os.PathLike[str]) -> np.ndarray:
    """Each query's nearest base rows as int64, of shape (queries, k), numbered as the file numbers them."""
    with reading(path := Path(path)):
        opened = open_file(path, Choices(), lambda: TextSheet(path, names_rows, "\n\t;|, "))
        if isinstance(opened, Sheet):
            lists = lists_of_sheet(opened)
            others = [place for place, name in enumerate(lists.names) if name.lower() not in _QUERY_COLUMNS]
            columns = [lists.load(place).tolist() for place in lists.named(_TRUTH.fullmatch)[:1] or others]
            for column in columns:
                lists.refuse(column, lambda own: not (type(own) is list or is_number(str(own))), "holds {}.")
            truth = np.column_stack([np.array(column, np.float64) for column in columns])
        else:
            names = [name for name in opened if _TRUTH.fullmatch(name) and opened[name].is_numeric] or list(opened)
            if len(names) != 1:
                raise ValueError(f'it holds {listed(list(opened))}. Call the array of ground truth "neighbors".')
            truth = np.asarray(opened[names[0]].load())
        if truth.ndim not in (1, 2) or truth.size == 0 or truth.dtype.kind not in "iuf" or (truth % 1 != 0).any():
            raise ValueError("ground truth must hold whole numbers: for each query, its nearest rows of the base.")
        return truth.reshape(len(truth), -1).astype(np.int64)
