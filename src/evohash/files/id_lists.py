"""Files that list ids."""

import os
from pathlib import Path

from evohash.files.column_names import is_id_name, names_rows
from evohash.files.lists import read_lists
from evohash.files.opening import format_suffix, reading
from evohash.files.table import id_array


def _is_id(name: str) -> bool:
    return name.lower() in ("id", "ids")


def read_ids(path: str | os.PathLike[str]) -> list[str]:
    """One id a line, or the column "id" of a table. The collection knows whether they are numbers."""
    path = Path(path)
    with reading(path):
        if format_suffix(path) in (".csv", ".tsv"):
            lists = read_lists(path, names_rows, "\n\t;|,")
        else:  # in a plain list, a comma or a space is part of a file's name
            lists = read_lists(path, _is_id, "\n\t")
        places = range(len(lists.names))
        named = lists.named(_is_id) or lists.named(is_id_name)
        if len(named) == 1 or len(places) == 1:
            cells = lists.load(named[0] if named else 0).tolist()
        elif places and not any(lists.names) and len(lists.load(0)) == 1:  # all on one line
            cells = [lists.load(place)[0] for place in places]
        else:
            raise ValueError(f'it has {len(places)} columns. Give one id a line, or call their column "id".')
        cells = [cell for cell in cells if cell not in ("", None)]
        return cells if all(isinstance(cell, str) for cell in cells) else list(map(str, id_array(cells)))
