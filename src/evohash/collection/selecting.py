"""The rows that `where` and `among` allow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evohash.collection.filters import Filter, parse_filter
from evohash.collection.matching import matching
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.id_sets import rows_among
from evohash.collection.storage.ids import as_ids, of_kind
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.search.segments import Selection, read_only

KEPT_FILTER_BYTES, MOST_KEPT_FILTERS = 2**26, 256
# Looking one id up in the catalog takes as long as testing this many rows' ids.
_ROWS_PER_LOOKUP = 256


def select(store: Store, where: Any = None, among: Any = None) -> tuple[Snapshot, Selection]:
    """The latest state, and its live rows that both allow. An empty `where` allows all."""
    state = store.snapshot()
    if where is None and among is None:
        return state, state.live
    has_filter = where is not None and not (isinstance(where, Mapping) and not where)
    tree = filter_for(state, where) if has_filter else None
    if among is not None:
        among = _ids_or_mask(among)
    elif tree is None:
        return state, state.live
    elif rows := state.filtered.get(tree):
        return state, rows

    def read(latest: Snapshot, catalog: Catalog) -> tuple[Snapshot, Selection]:
        own = tree if tree is None or latest is state else filter_for(latest, where)
        if own is None:
            return latest, latest.only(_among(catalog, latest, among))
        mask = matching(catalog, latest, own)
        if among is not None:
            return latest, latest.only(np.logical_and(mask, _among(catalog, latest, among), out=mask))
        most = max(2, min(MOST_KEPT_FILTERS, KEPT_FILTER_BYTES // max(latest.n_positions, 1)))
        if len(latest.filtered) >= most:
            for old in list(latest.filtered)[: 1 - most]:
                latest.filtered.pop(old, None)
        return latest, latest.filtered.setdefault(own, latest.only(mask))

    return store.read(read)


def filter_for(state: Snapshot, where: Any, *, removes: bool = False) -> Filter:
    """A collection that is still empty knows no field, and no answer of it can be wrong."""
    fields = state.manifest.fields
    return parse_filter(where, fields if len(state) or fields.kinds else None, removes=removes)


def _ids_or_mask(among: Any) -> np.ndarray:
    if np.iterable(among) and not isinstance(among, str | bytes | range | Mapping):
        among = np.asarray(among) if hasattr(among, "__array__") else list(among)
        if isinstance(among, np.ndarray) and among.dtype == bool and among.ndim == 1:
            return among
        if isinstance(among, np.ndarray) and among.dtype == np.int64 and among.ndim == 1:
            return np.require(among, requirements=["C", "A"])  # spares a copy
        if len(among) and isinstance(among[0], bool | np.bool_) and set(map(type, among)) <= {bool, np.bool_}:
            return np.array(among, bool)
    return as_ids(among, "among")


def _among(catalog: Catalog, state: Snapshot, among: np.ndarray) -> np.ndarray:
    mask = np.zeros(state.n_positions, bool)
    if among.dtype == bool:
        if len(among) != len(state):
            raise ValueError(
                f"among has {len(among):,} booleans for {len(state):,} rows. Give one for each id of list(db)."
            )
        mask[state.live.positions if state.n_removed else slice(None)] = among
        return mask
    ids = of_kind(among, state.id_kind, "among")
    if state.id_kind == "int" and len(ids) * _ROWS_PER_LOOKUP > state.n_positions > 0:
        return rows_among([segment.ids for segment in state.segments], read_only(ids))
    positions = state.find(catalog, ids)
    mask[positions[positions >= 0]] = True
    return mask
