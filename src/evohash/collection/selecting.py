"""The rows that `where` and `among` allow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evohash.collection.filters import Filter, parse_filter
from evohash.collection.matching import matching as evaluated
from evohash.collection.storage.id_sets import rows_among
from evohash.collection.storage.ids import as_ids, of_kind
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.search.segments import Selection

KEPT_FILTER_BYTES, MOST_KEPT_FILTERS = 2**26, 256
# Looking one id up in the catalog takes as long as testing this many rows' ids.
_ROWS_PER_LOOKUP = 256


def select(store: Store, where: Any = None, among: Any = None) -> tuple[Snapshot, Selection]:
    """The latest state, and its live rows that both allow. An empty `where` allows all."""
    has_filter = where is not None and not (isinstance(where, Mapping) and not where)
    if among is None:
        state = store.snapshot()
        if not has_filter:
            return state, state.live
        tree = filter_for(state, where)
        if rows := state.filtered.get(tree):
            return state, rows
    else:
        among = _ids_or_mask(among)
    with store.reading() as latest:
        if has_filter and (among is not None or latest is not state):
            tree = filter_for(latest, where)
        state = latest
        mask = matching(store, state, tree) if has_filter else None
        if among is not None:
            allowed = _among(store, state, among)
            return state, state.only(allowed if mask is None else np.logical_and(mask, allowed, out=mask))
        assert mask is not None
        if len(state.filtered) >= max(2, min(MOST_KEPT_FILTERS, KEPT_FILTER_BYTES // max(state.n_positions, 1))):
            del state.filtered[next(iter(state.filtered))]
        return state, state.filtered.setdefault(tree, state.only(mask))


def filter_for(state: Snapshot, where: Any, *, removes: bool = False) -> Filter:
    """A collection that is still empty knows no field, and no answer of it can be wrong."""
    fields = state.manifest.fields
    return parse_filter(where, fields if len(state) or fields.kinds else None, removes=removes)


def matching(store: Store, state: Snapshot, tree: Filter, **_: Any) -> np.ndarray:
    era = store.catalog.n_connections, state.serials.entry.n_dropped
    if era not in store.field_columns:
        store.field_columns = {era: {}}
    return evaluated(store.catalog, state, tree, store.field_columns[era])


def _ids_or_mask(among: Any) -> np.ndarray:
    if isinstance(among, Mapping):
        raise ValueError("among takes ids or booleans, not a dict. A filter goes in where.")
    if np.iterable(among) and not isinstance(among, str | bytes | range):
        among = np.asarray(among) if hasattr(among, "__array__") else list(among)
        if isinstance(among, np.ndarray) and among.dtype == bool and among.ndim == 1:
            return among
        if isinstance(among, np.ndarray) and among.dtype == np.int64 and among.ndim == 1:
            return np.require(among, requirements=["C", "A", "W"])  # spares a copy
        if len(among) and isinstance(among[0], bool | np.bool_) and set(map(type, among)) <= {bool, np.bool_}:
            return np.array(among, bool)
    return as_ids(among, "among")


def _among(store: Store, state: Snapshot, among: np.ndarray) -> np.ndarray:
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
        return rows_among([segment.ids for segment in state.segments], ids)
    positions = state.find(store.catalog, ids)
    mask[positions[positions >= 0]] = True
    return mask
