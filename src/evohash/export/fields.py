"""The fields that an export adds: as they were at one moment, and each with one type for its column."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.field_table import read_fields, scan_field
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.collection.stored_fields import check_shown
from evohash.files.fields import Value

ColumnType = Literal["boolean", "integer", "float", "text"]


class ShownFields:
    def __init__(self, state: Snapshot, names: Sequence[str], catalog: Catalog) -> None:
        self.names, self._state, self._catalog = list(names), state, catalog

    def columns(self, positions: np.ndarray) -> list[list[Value]]:
        """For each name, a value for each position, or None."""
        if not self.names:
            return []
        with self._catalog.reading():
            serials = self._state.serials.at(positions)
            records = read_fields(self._catalog, self._state.manifest.fields, serials, self.names)
        return [[record.get(name) for record in records] for name in self.names]

    def column_type(self, name: str) -> ColumnType:
        """Text, unless another type holds every value unchanged."""
        fields, types, are_floats_exact = self._state.manifest.fields, set[type](), True
        ever_held = dict(fields.kinds)[name]
        if ever_held == ("text",):
            return "text"
        with self._catalog.reading():
            for kind in ever_held:
                for _, values in scan_field(self._catalog, fields.numbers[name], kind, 0, None):
                    types.update(map(type, values))
                    are_floats_exact &= kind == "number" and all(value == float(value or 0) for value in values)
        if types == {bool} or types == {int}:
            return "boolean" if bool in types else "integer"
        return "float" if types and are_floats_exact else "text"


def typed(values: list[Value], column_type: ColumnType) -> list[Value]:
    if column_type == "float":
        return [value if value is None else float(value) for value in values]
    if column_type == "text":
        return [value if value is None or isinstance(value, str) else str(value).lower() for value in values]
    return values


def shown_names(state: Snapshot, show: Any) -> list[str]:
    known = state.manifest.fields.numbers
    if isinstance(show, str):
        names: list[Any] = list(known) if show == "all" and show not in known else [show]
    elif show is None or isinstance(show, Iterable):
        names = [] if show is None else list(show)
    else:
        raise ValueError(f"show must be a field's name, a list of names or 'all', not {show!r:.60}.")
    check_shown(state, names)
    return list(dict.fromkeys(names))


@contextmanager
def state_with_fields(store: Store, names: list[str], folder: Path) -> Iterator[tuple[Snapshot, ShownFields]]:
    """Fields change in place, so they are read from a copy of the catalog in `folder`. Writers wait only for that."""
    if not names:
        yield (state := store.snapshot()), ShownFields(state, [], store.catalog)
        return
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder.absolute()) as scratch:
        with store.reading() as state:
            store.catalog.copy_to(Path(scratch, FILE_NAME))
        with closing(Catalog(Path(scratch))) as copy:
            yield state, ShownFields(state, names, copy)
