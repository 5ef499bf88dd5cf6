"""The fields that an export adds: as they were at one moment, and each with one type for its column."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.field_table import field_values, read_fields
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.collection.stored_fields import check_shown
from evohash.files.fields import Value, without_dates

_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "float", str: "text", date: "date"}


class Column(NamedTuple):
    """The one type that a field has in a table."""

    type: str  # one of _TYPES, "stamp" or, with nanoseconds, "fine stamp"
    is_list: bool = False
    zone: str | None = None  # of time stamps

    def typed(self, value: Value) -> Value:
        if isinstance(value, list) and self.is_list:
            return list(map(self.typed, value))
        if value is None or isinstance(value, str) or self.type not in ("float", "text"):
            return value
        if self.type == "float":
            return float(cast(float, value))
        return str(spelled(value)) if isinstance(value, date | list) else str(value).lower()


def spelled(value: Value) -> Any:
    """For a target that has no dates and no lists: ISO text, and JSON."""
    return json.dumps(without_dates(value), ensure_ascii=False) if isinstance(value, list) else without_dates(value)


def _column_for(value: Any) -> Column:
    if not isinstance(value, datetime):
        return Column(_TYPES[type(value)])
    zone = value.tzinfo and (getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None))
    if value.tzinfo and not zone:
        zone = value.isoformat()[-6:] if value.utcoffset() and len(value.strftime("%z")) == 5 else "UTC"
    return Column("fine stamp" if getattr(value, "nanosecond", 0) else "stamp", zone=zone)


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

    def column(self, name: str) -> Column:
        """Text, unless another type holds every value unchanged. Time stamps of several zones are in UTC."""
        fields, are_lists, found, are_floats_exact = self._state.manifest.fields, set(), set(), True
        ever_held = dict(fields.kinds)[name]
        if ever_held == ("text",):
            return Column("text")
        with self._catalog.reading():
            for _, values in field_values(self._catalog, fields.numbers[name]):
                are_lists |= {isinstance(value, list) for value in values if value is not None}
                items = [item for each in values for item in (each if isinstance(each, list) else [each])]
                found |= {_column_for(item) for item in items if item is not None}
                are_floats_exact &= all(item == float(item) for item in items if type(item) is int)
        types, zones = {column.type for column in found}, {column.zone for column in found}
        if types == {"stamp", "fine stamp"}:
            types = {"fine stamp"}
        elif types == {"integer", "float"} and are_floats_exact:
            types = {"float"}
        if len(types) != 1 or len(are_lists) != 1 or (len(zones) > 1 and None in zones):
            return Column("text", are_lists == {True})
        return Column(types.pop(), are_lists.pop(), zones.pop() if len(zones) == 1 else "UTC")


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
