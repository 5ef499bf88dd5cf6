"""Reading and updating the fields of rows that are known by their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from evohash.collection.changes import ordered_ids, require_found
from evohash.collection.filters import field_number
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import note_mixed_kinds, read_fields
from evohash.collection.storage.ids import as_ids, of_kind
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.collection.storage.text_index import put_fields_and_words
from evohash.files.fields import Kind, as_fields, leaves


def check_shown(state: Snapshot, names: Sequence[str], argument: str = "show") -> None:
    for name in names:
        field_number(state.manifest.fields, name, argument)


def fields_at(positions: np.ndarray, names: Sequence[str] | None, state: Snapshot, catalog: Catalog) -> list[dict]:
    return read_fields(catalog, state.manifest.fields, state.serials.at(positions), names)


def fields_of(store: Store, ids: Any, names: Sequence[str] | None = None, *, missing_ok: bool = False) -> list[Any]:
    """A dict for each id, of the named fields or of all. With `missing_ok`, None for an id that is unknown."""
    ids = as_ids(ids)

    def read(state: Snapshot, catalog: Catalog) -> list[Any]:
        check_shown(state, names or ())
        positions = state.find(catalog, of_kind(ids, state.id_kind))
        if not missing_ok:
            require_found(ids, positions)
        records = iter(fields_at(positions[positions >= 0], names, state, catalog))
        return [next(records) if is_found else None for is_found in positions >= 0]

    return store.read(read)


def _as_column(value: Any, kinds: Sequence[Kind]) -> Any:
    """For a single id a list is the value, but one of a single item is a column, unless the field holds lists."""
    if not isinstance(value, list | tuple):
        return value
    is_column = len(value) == 1 and ("list" not in kinds or isinstance(value[0], list | tuple))
    return value if is_column else [value]


@change
def update_fields(store: Store, ids: Any, fields: Any) -> None:
    if fields is None:
        raise ValueError("fields must be a table, a dict of columns or a list of dicts, not None.")
    if isinstance(ids, str | Integral) and isinstance(fields, Mapping):
        kinds = dict(store.snapshot().manifest.fields.kinds)
        fields = {name: _as_column(value, kinds.get(name, ())) for name, value in leaves(fields)}
    ids = ordered_ids(ids)
    given = as_fields(fields, len(ids))

    def put(state: Snapshot, catalog: Catalog) -> Manifest:
        serials = state.serials.at(require_found(ids, state.find(catalog, of_kind(ids, state.id_kind))))
        return replace(
            state.manifest, fields=put_fields_and_words(catalog, state.manifest.fields, given, serials, is_update=True)
        )

    before, after = store.commit(put)
    note_mixed_kinds(before.manifest.fields, after.manifest.fields)
