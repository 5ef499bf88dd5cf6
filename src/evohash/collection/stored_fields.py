"""Reading and updating the fields of rows that are known by their ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evohash.collection.changes import ordered_ids, require_found
from evohash.collection.filters import field_number
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import note_mixed_kinds, put_fields, read_fields
from evohash.collection.storage.ids import as_ids, of_kind
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.files.fields import Value, as_fields
from evohash.runtime.threads import spans

_IDS_AT_ONCE = 4096


def check_shown(state: Snapshot, names: Sequence[str], argument: str = "show") -> None:
    for name in names:
        field_number(state.manifest.fields, name, argument)


def fields_of(store: Store, ids: Any, names: Sequence[str] | None = None, *, missing_ok: bool = False) -> list[Any]:
    """A dict for each id, of the named fields or of all. With `missing_ok`, None for an id that is unknown."""
    ids = as_ids(ids)

    def read(state: Snapshot, catalog: Catalog) -> list[Any]:
        check_shown(state, names or ())
        positions = state.find(catalog, of_kind(ids, state.id_kind))
        if not missing_ok:
            require_found(ids, positions)
        records = iter(read_fields(catalog, state.manifest.fields, state.serials.at(positions[positions >= 0]), names))
        return [next(records) if is_found else None for is_found in positions >= 0]

    return store.read(read)


def field_columns(store: Store, ids: Any, names: Sequence[str]) -> Iterator[list[Value]]:
    """For each name a value for each id: None where the row lacks it, or has been removed since it was found."""
    records = [
        record or {}
        for span in spans(len(ids), _IDS_AT_ONCE)
        for record in fields_of(store, ids[span], names, missing_ok=True)
    ]
    return ([record.get(name) for record in records] for name in names)


@change
def update_fields(store: Store, ids: Any, fields: Any) -> None:
    if fields is None:
        raise ValueError("fields must be a table, a dict of columns or a list of dicts, not None.")
    ids = ordered_ids(ids)
    given = as_fields(fields, len(ids))

    def put(state: Snapshot, catalog: Catalog) -> Manifest:
        serials = state.serials.at(require_found(ids, state.find(catalog, of_kind(ids, state.id_kind))))
        return replace(
            state.manifest, fields=put_fields(catalog, state.manifest.fields, given, serials, is_update=True)
        )

    before, after = store.commit(put)
    note_mixed_kinds(before.manifest.fields, after.manifest.fields)
