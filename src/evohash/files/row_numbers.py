"""Files that choose some of the rows: by number, by id or by a mask."""

import os
import re
from pathlib import Path

import numpy as np

from evohash.files.column_names import is_id_name, is_index_name, names_rows
from evohash.files.labels import in_row_order
from evohash.files.lists import Lists, plain_text, read_lists, rows_of
from evohash.files.opening import reading
from evohash.files.table import id_array

_HEADING = re.compile(r"(train(ing)?|is[ _]train)([ _.-]?(rows?|ids?|idx|index|indices|mask))?|rows|indices", re.I)
_TRUTHS = {"true": "1", "false": "0"}


def read_row_numbers(
    path: str | os.PathLike[str], shape: tuple[int, ...], ids: np.ndarray | None = None
) -> np.ndarray | None:
    """The row numbers or the mask in a file's one column or line, for vectors of this shape and with these ids.

    None if the file is wide enough to hold vectors instead.
    """
    path, (n_rows, n_dimensions) = Path(path), shape
    with reading(path):
        lists = read_lists(path, lambda name: _HEADING.fullmatch(name) or names_rows(name), prefers=_HEADING.fullmatch)
        places = lists.named(_HEADING.fullmatch) or ([1] if _is_series(lists) else list(range(len(lists.names))))
        if not places:
            return None
        cells = lists.load(places[0])
        if len(places) > 1 and len(cells) == 1:
            cells = np.concatenate([lists.load(place) for place in places])
        elif (len(places) > 1 and len(places) >= n_dimensions) or (len(cells) and np.ndim(cells[0])):
            return None
        elif len(places) > 1:
            raise ValueError(
                f"it has {len(places)} columns, but the vectors have {n_dimensions} dimensions. "
                'Give one column of row numbers, called "train" if there are others, or the training vectors.'
            )
        if cells.dtype.kind in "biu" and not any(lists.names):
            return cells
        texts = [_TRUTHS.get(text.lower(), text) for text in map(plain_text, cells.tolist())]
        owners = [place for place in lists.named(names_rows) if place not in places]
        if owners and texts and {*texts} <= {"0", "1", ""}:
            owner = min(owners, key=lambda place: is_index_name(lists.names[place]))
            own_ids = None if is_index_name(lists.names[owner]) else ids
            return in_row_order(np.equal(texts, "1").astype(int), id_array(lists.load(owner)), own_ids, n_rows) == 1
        texts = list(filter(None, texts))
        odd = [text for text in texts if not re.fullmatch(r"-?[0-9]{1,18}", text)]
        if ids is not None and (odd or is_id_name(lists.names[places[0]])):
            return rows_of(id_array(np.array(texts, object)), ids)
        if odd:
            raise ValueError(f"it holds {odd[0]!r}. Give row numbers, counted from 0.")
        return np.array(list(map(int, texts)), np.int64)


def _is_series(lists: Lists) -> bool:
    """Whether the columns are pandas' index and the values beside it."""
    names = lists.names
    return len(names) == 2 and is_index_name(names[0]) and (names[1] == "0" or names_rows(names[1]))
