"""Files of a few columns, in any format: what labels, pairs, ground truth and lists of ids are read from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.containers import Stored
from evohash.files.delimited import TextSheet
from evohash.files.formats import open_file
from evohash.files.sheet import Sheet
from evohash.files.spreadsheet import from_text
from evohash.files.table import Choices
from evohash.runtime.wording import note


@dataclass
class Lists:
    """Columns or arrays, of which only those that are asked for are read. A name is "" if there is none."""

    names: list[str]
    load: Callable[[int], np.ndarray]

    def named(self, test: Callable[[str], Any]) -> list[int]:
        return [place for place, name in enumerate(self.names) if name and test(name)]


def plain_text(cell: Any) -> str:
    """A cell as text, with 3.0, "3,0" and "3e+00" as "3"."""
    text = "" if cell is None else (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()
    spelled = re.sub(r",(00?)$", r".\1", text.replace("\u2212", "-"))
    is_short = re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]{0,20})?([eE][-+]?[01]?[0-9])?", spelled)
    return str(int(float(spelled))) if is_short and float(spelled) % 1 == 0 and abs(float(spelled)) < 2**53 else text


def rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    rows = {str(id): row for row, id in enumerate(ids.tolist())}
    try:
        return np.array([rows[str(id)] for id in wanted.tolist()], np.int64)
    except KeyError as error:
        raise ValueError(f"it names the id {error}, which none of the vectors has.") from error


def read_lists(
    path: Path, is_heading: Callable[[str], Any], separators: str = "\n\t;|, ", prefers: Callable[[str], Any] = bool
) -> Lists:
    """`is_heading` knows the names by which a header is recognised, and `prefers` those of the matrix to take."""
    opened = open_file(path, Choices(), lambda: TextSheet(path, is_heading, separators))
    return lists_of_sheet(path, opened, is_heading) if isinstance(opened, Sheet) else _lists_of_arrays(opened, prefers)


def _columns_of(array: np.ndarray) -> Lists:
    if array.ndim not in (1, 2):
        raise ValueError(f"it holds an array of the shape {array.shape}, not a list.")
    array = array[:, None] if array.ndim == 1 else array
    return Lists([""] * array.shape[1], lambda place: array[:, place])


def _lists_of_arrays(arrays: dict[str, Stored], prefers: Callable[[str], Any]) -> Lists:
    wanted = list(arrays) if len(arrays) == 1 else list(filter(prefers, arrays))
    if len(wanted) == 1 and (arrays[wanted[0]].length is None or not wanted[0]):
        array = arrays[wanted[0]].load()
        return _columns_of(array if isinstance(array, np.ndarray) else array.toarray())
    names = [name for name in arrays if arrays[name].length is not None]
    return Lists(names, lambda place: np.asarray(arrays[names[place]].load()).ravel())


def lists_of_sheet(path: Path, sheet: Sheet, is_heading: Callable[[str], Any]) -> Lists:
    if not isinstance(sheet, TextSheet):
        is_bare = sheet.names == [""]  # JSON's bare values, or bare lists of them
        return _columns_of(np.array(sheet.load(0).tolist(), object)) if is_bare else Lists(sheet.names, sheet.load)
    names = list(sheet.names)
    if len(names) == 1 and names[0] and not is_heading(names[0]):
        note(f"{path}: took {names[0]!r} for a heading.")
    first = next(sheet.batches(list(range(len(names)))), ((), [()] * len(names)))[1]
    used = [place for place, name in enumerate(names) if name or any(map(str.strip, first[place]))]
    if any(names) and not names[0]:  # pandas gives its index no name
        names[0] = "index"

    def load(place: int) -> np.ndarray:
        return np.fromiter((from_text(cell.strip() or cell.strip(" \t")) for cell in sheet.load(used[place])), object)

    return Lists([names[place] for place in used], load)
