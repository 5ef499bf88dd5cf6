"""Files that list rows by number."""

import os
import re
from pathlib import Path

import numpy as np

from evohash.files.column_names import is_index_name, names_rows
from evohash.files.lists import plain_text, read_lists
from evohash.files.opening import reading

_HEADING = re.compile(r"(train(ing)?|is[ _]train)([ _.-]?(rows?|ids?|idx|index|indices|mask))?|rows|indices", re.I)
_TRUTHS = {"true": "1", "false": "0"}


def read_row_numbers(path: str | os.PathLike[str], n_dimensions: int) -> np.ndarray | None:
    """The whole numbers of a file's one column or line. None if it is wide enough to hold vectors instead."""
    path = Path(path)
    with reading(path):
        lists = read_lists(path, lambda name: _HEADING.fullmatch(name) or names_rows(name), prefers=_HEADING.fullmatch)
        places = lists.named(_HEADING.fullmatch) or list(range(len(lists.names)))
        if len(places) == 2 and is_index_name(lists.names[0]):  # as pandas writes a Series
            places = places[1:]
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
        if cells.dtype.kind in "biu":
            return cells
        texts = [_TRUTHS.get(text.lower(), text) for text in map(plain_text, cells.tolist()) if text]
        if odd := [text for text in texts if not re.fullmatch(r"-?[0-9]{1,18}", text)]:
            raise ValueError(f"it holds {odd[0]!r}. Give row numbers, counted from 0.")
        return np.array(list(map(int, texts)), np.int64)
