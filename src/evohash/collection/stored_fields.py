"""Reading and updating the fields of rows that are known by their ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evohash.collection.changes import ordered_ids, require_found
from evohash.collection.filters import field_number
from evohash.collection.storage.field_table import note_mixed_kinds, put_fields, read_fields
from evohash.collection.storage.ids import as_ids, of_kind
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.files.fields import Value, as_fields
from evohash.runtime.threads import spans

_IDS_AT_ONCE = 4096


def check_shown(state: Snapshot, names: Sequence[str], argument: str = "show") -> None:
    for name in names:
        field_number(state.manifest.fields, name, argument)


def fields_of(store: Store, ids: Any, names: Sequence[str] | None = None, *, missing_ok: bool = False) -> list[Any]:
    """A dict for each id, of the named fields or of all. With `missing_ok`, None for an id that is unknown."""
    ids = as_ids(ids)
    with store.reading() as state:
        check_shown(state, names or ())
        positions = state.find(store.catalog, ids := of_kind(ids, state.id_kind))
        if not missing_ok:
            require_found(ids, positions)
        serials = state.serials.at(positions[positions >= 0])
        records = iter(read_fields(store.catalog, state.manifest.fields, serials, names))
    return [next(records) if is_found else None for is_found in positions >= 0]


def field_columns(store: Store, ids: Any, names: Sequence[str]) -> Iterator[list[Value]]:
    """For each name a value for each id: None where the row lacks it, or has been removed since it was found."""
    records = [
        record or {}
        for span in spans(len(ids), _IDS_AT_ONCE)
        for record in fields_of(store, ids[span], names, missing_ok=True)
    ]
    return ([record.get(name) for record in records] for name in names)


def update_fields(store: Store, ids: Any, fields: Any) -> None:
    if fields is None:
        raise ValueError("fields must be a table, a dict of columns or a list of dicts, not None.")
    with store.working():
        ids = ordered_ids(ids)
        given = as_fields(fields, len(ids))
        with store.changing() as state:
            with store.reading():
                positions = require_found(ids, state.find(store.catalog, of_kind(ids, state.id_kind)))
            with store.catalog.writing():
                old = state.manifest.fields
                new = put_fields(store.catalog, old, given, state.serials.at(positions), is_update=True)
                store.catalog.put_manifest(replace(state.manifest, fields=new))
    note_mixed_kinds(old, new)
