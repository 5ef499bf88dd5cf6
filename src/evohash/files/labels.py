"""What says which rows belong together: class labels, and ground truth."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from evohash.files.cells import is_missing, is_number
from evohash.files.column_names import is_index_name, is_label_name, names_rows
from evohash.files.delimited import TextSheet
from evohash.files.formats import open_file
from evohash.files.lists import Lists, lists_of_sheet, plain_text, read_lists, rows_of
from evohash.files.opening import reading
from evohash.files.read import Paths, shard_list
from evohash.files.sheet import Sheet
from evohash.files.table import Choices, id_array, listed, note

_TRUTH = re.compile(r"neighbou?rs|ground_?truth|gt|gnd|knn|indices|ids", re.I)


def read_labels(paths: Paths, *, n_rows: int | None = None, ids: np.ndarray | None = None) -> np.ndarray:
    """A class per row as int64, with -1 for a row with no label. Names are numbered in sorted order, over all files.

    If a file has a column of ids and the vectors have `ids`, labels are matched to rows by id.
    """
    files, parts, owners = shard_list(paths), [], []
    for path in files:
        with reading(path):
            lists = read_lists(path, lambda name: is_label_name(name) or names_rows(name), prefers=is_label_name)
            labels, own_ids = _label_column(lists)
            parts.append(labels)
            owners.append(own_ids)
    with reading(files[0]):
        cells = np.concatenate(parts, dtype=object if len({part.dtype for part in parts}) > 1 else None)
        if len(cells) == 0:
            raise ValueError("it has no labels.")
        is_word = isinstance(cells[0], str) and cells[0].isidentifier()
        if len(cells) - 1 == n_rows and is_word and cells[0] not in cells[1:]:
            note(f"{files[0]}: took {cells[0]!r} for a heading.")
            cells = cells[1:]
        labels = _numbered(cells)
        if len(files) == 1 and owners[0] is not None and len(owners[0]) == len(labels):
            labels = _matched(labels, owners[0], ids, n_rows)
        if n_rows is not None and len(labels) != n_rows:
            raise ValueError(
                f"it has {len(labels):,} labels, but there are {n_rows:,} vectors. Give one label for each, with -1 "
                'for none. A header line should read "label".'
            )
    return labels


def _label_column(lists: Lists) -> tuple[np.ndarray, np.ndarray | None]:
    """The labels, and the ids beside them."""
    width, named = len(lists.names), lists.named(is_label_name)
    named = [place for place in named if lists.names[place].lower() in ("label", "labels")] or named
    id_places = [place for place in lists.named(names_rows) if place not in named]
    id_places.sort(key=lambda place: is_index_name(lists.names[place]))
    if width == 1:
        return lists.load(0), None
    if not named and width == 2:
        distinct = [place for place in (0, 1) if len(set(column := lists.load(place).tolist())) == len(column)]
        id_places = id_places or distinct[:1]
        named = [1 - id_places[0]] if len(id_places) == 1 else []
    if len(named) == 1:
        return lists.load(named[0]), id_array(lists.load(id_places[0])) if id_places else None
    if not any(lists.names) and 1 < width <= 10_000 and (classes := _from_one_row_or_one_hot(lists)) is not None:
        return classes, None
    found = f"its columns are {listed(lists.names)}" if any(lists.names) else f"it has {width} columns"
    raise ValueError(f'{found}. Give a single column of labels, or call that column "label".')


def _from_one_row_or_one_hot(lists: Lists) -> np.ndarray | None:
    first = lists.load(0)
    if len(first) > 1 and not set(map(plain_text, set(first.tolist()))) <= {"0", "1"}:
        return None
    table = np.stack([lists.load(place) for place in range(len(lists.names))], axis=1)
    if len(table) == 1:
        return table[0]
    marks = table.astype(np.float32)
    if not np.isin(marks, (0, 1)).all():
        return None
    if marks.sum(axis=1).max() > 1:
        raise ValueError(f"row {np.argmax(marks.sum(axis=1) > 1):,} has several classes. Give each row one.")
    return np.where(marks.any(axis=1), marks.argmax(axis=1), -1)


def _numbered(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "biu":
        return labels.astype(np.int64)
    if any(isinstance(cell, list | dict) for cell in labels[:100]):
        raise ValueError("its labels are lists. Give each row one class: a whole number or a name.")
    spellings = {cell: plain_text(cell) for cell in set(labels.tolist())}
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
    return np.array([numbers.get(spellings.get(cell, ""), -1) for cell in labels.tolist()], np.int64)


def _class_name(text: str) -> str:
    """Makes "Cat." into "cat". Single letters keep their case: "a" and "A" are two classes of handwriting."""
    text = unicodedata.normalize("NFKC", text)
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def _matched(labels: np.ndarray, owners: np.ndarray, ids: np.ndarray | None, n_rows: int | None) -> np.ndarray:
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
    ordered = np.full(len(ids), -1, np.int64)
    ordered[rows_of(owners, ids)] = labels
    return ordered


def read_ground_truth(path: str | os.PathLike[str]) -> np.ndarray:
    """Each query's nearest base rows as int64, of shape (queries, k), numbered as the file numbers them."""
    path = Path(path)
    with reading(path):
        opened = open_file(path, Choices(), lambda: TextSheet(path, names_rows), holds_ids=True)
        if isinstance(opened, Sheet):
            truth = _truth_of_lists(lists_of_sheet(path, opened, names_rows))
        else:
            names = [name for name in opened if _TRUTH.fullmatch(name) and opened[name].is_numeric] or list(opened)
            if len(names) != 1:
                raise ValueError(f'it holds {listed(list(opened))}. Call the array of ground truth "neighbors".')
            truth = np.asarray(opened[names[0]].load())
        if truth.ndim not in (1, 2) or truth.size == 0 or truth.dtype.kind not in "iuf" or (truth % 1 != 0).any():
            raise ValueError("ground truth must hold whole numbers: for each query, its nearest rows of the base.")
        return truth.reshape(len(truth), -1).astype(np.int64)


def _truth_of_lists(lists: Lists) -> np.ndarray:
    if named := lists.named(_TRUTH.fullmatch):
        return np.array(lists.load(named[0]).tolist(), np.float64)
    places = [p for p, name in enumerate(lists.names) if name.lower() not in ("query", "id", "index", "query_id")]
    return np.stack([lists.load(place) for place in places], axis=1).astype(np.float64)
