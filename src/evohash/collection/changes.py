"""Adding, replacing and removing rows, as one commit."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evohash.collection.distributing import encode_on_workers
from evohash.collection.inputs import rows_for, with_first_rows
from evohash.collection.selecting import filter_for, matching
from evohash.collection.storage.compaction import free_space
from evohash.collection.storage.field_table import drop_fields, put_fields
from evohash.collection.storage.ids import (
    LARGEST_ID,
    Ids,
    UnknownIdError,
    as_ids,
    check_distinct,
    is_ascending,
    kind_of,
    of_kind,
)
from evohash.collection.storage.manifest import FieldsEntry, Manifest, NoModel, SegmentEntry
from evohash.collection.storage.merging import merge_tail
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import Model, encode_segment, segment_spans, with_ids
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.files.fields import Cells, as_cells
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.runtime.executor import Executor
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.progress import task
from evohash.runtime.wording import note
from evohash.vectors.rows import Rows

ROWS_WORTH_A_PROGRESS_BAR = 50_000


@dataclass
class _Addition:
    """Rows whose files are written. They get their ids, and are stored, in the commit."""

    model: Model | None = None
    ids: Ids = range(0)
    entries: list[SegmentEntry] = field(default_factory=list)
    cells: Iterable[Cells] = ()


def require_found(ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if len(missing := ids[positions < 0]):
        others = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
        raise UnknownIdError(f"The collection has no id {missing[:1].tolist()[0]!r}{others}.")
    return positions


def ordered_ids(given: Any) -> np.ndarray:
    """Ids that stand beside rows or fields, one for each."""
    if isinstance(given, Set):
        raise ValueError("ids must be in the order of the rows, and a set has no order. Give a list.")
    check_distinct(ids := as_ids(given))
    return ids


def add_rows(
    store: Store,
    X: Any,
    ids: Any = None,
    *,
    fields: Any = None,
    may_replace: bool = False,
    notes: Mapping[str, Any] | None = None,
    workers: Executor | None = None,
) -> Ids:
    """Add rows and write notes in one commit, and return the ids added. A note of None is deleted."""
    with store.working():
        if workers:
            files = SharedFiles.of(X, workers)
            table = files.read()
            X, ids = named_rows(table), table.ids if ids is None else ids
        given, cells = None if ids is None else ordered_ids(ids), None
        while True:  # again if a refit, or the very first rows, came between
            begun = store.snapshot()
            rows = rows_for(begun.model, X)
            new = _Addition(model := with_first_rows(begun.model, X, rows), _ids_for(begun, given, len(rows)))
            new.cells = cells = as_cells(fields, len(rows)) if cells is None else cells
            checked, replaced = _replaced(store, new.ids, may_replace)
            if not (len(rows) or notes):
                return new.ids
            new.entries = (
                encode_on_workers(workers, begun, files, len(rows)) if workers else _encode(begun, model, rows)
            )
            with store.changing() as state:
                if state.manifest.model != begun.manifest.model:
                    continue
                if state is not begun or state is not checked:
                    new.ids = _ids_for(state, given, len(rows))
                    _, replaced = _replaced(store, new.ids, may_replace)
                committed = _commit(store, state, new, replaced, notes)
                break
        if len(replaced):
            free_space(store)
        if new.entries and not workers:  # else one machine would copy all that the workers wrote
            merge_tail(store, len(new.entries))
    note_mixed_kinds(state.manifest.fields, committed.fields)
    return new.ids


def remove_rows(
    store: Store,
    ids: Any = None,
    where: Any = None,
    *,
    missing_ok: bool = False,
    notes: Mapping[str, Any] | None = None,
) -> int:
    """Remove the rows that both `ids` and `where` name, and write notes, in one commit. Returns how many went."""
    with store.working():
        ids = None if ids is None else as_ids(ids)
        with store.changing() as state:
            with store.reading():
                gone = _named(store, state, ids, where, missing_ok)
            if len(gone) or notes:
                _commit(store, state, _Addition(), gone, notes)
        if len(gone):
            free_space(store)
    return len(gone)


def note_mixed_kinds(before: FieldsEntry, after: FieldsEntry) -> None:
    for name, kinds in sorted(set(after.kinds) - set(before.kinds)):
        if len(kinds) > 1:
            note(f"The field {name!r} now mixes {' and '.join(kinds)} values. A filter matches only those of its kind.")


def _named(store: Store, state: Snapshot, ids: np.ndarray | None, where: Any, missing_ok: bool) -> np.ndarray:
    """The ascending positions of live rows."""
    positions = np.empty(0, np.int64)
    if ids is not None:
        positions = state.find(store.catalog, ids := of_kind(ids, state.id_kind))
        positions = np.unique(positions[positions >= 0] if missing_ok else require_found(ids, positions))
    if where is None:
        return positions
    mask = matching(store, state, filter_for(state, where, removes=True), keeps_columns=False)
    return np.flatnonzero(mask) if ids is None else positions[mask[positions]]


def _ids_for(state: Snapshot, given: np.ndarray | None, n_rows: int) -> Ids:
    if given is None:
        if n_rows and state.id_kind == "str":
            raise ValueError("This collection's ids are strings, so new rows need ids too.")
        if state.manifest.next_id + n_rows - 1 > LARGEST_ID:
            raise ValueError("No numbers are left above the collection's highest id, so new rows need ids.")
        return range(state.manifest.next_id, state.manifest.next_id + n_rows)
    ids = of_kind(given, state.id_kind)
    if len(ids) != n_rows:
        raise ValueError(f"There are {len(ids):,} ids for {n_rows:,} rows. Give one id for each row.")
    return ids


def _is_counted(state: Snapshot, ids: Ids) -> bool:
    """Whether the ids ascend above all earlier ones, so that the catalog need not list them."""
    return not len(ids) or (is_ascending(ids) and ids[0] >= state.manifest.next_id)


def _replaced(store: Store, ids: Ids, may_replace: bool) -> tuple[Snapshot, np.ndarray]:
    """The latest state, and in it the ascending positions of the rows that have these ids already."""
    if isinstance(ids, range):
        return store.snapshot(), np.empty(0, np.int64)
    with store.reading() as state:
        ids = of_kind(ids, state.id_kind)
        taken = np.full(len(ids), -1) if _is_counted(state, ids) else state.find(store.catalog, ids)
    if len(clashes := ids[taken >= 0]) and not may_replace:
        others = f" (and so do {len(clashes) - 1:,} more)" if len(clashes) > 1 else ""
        problem = f"The id {clashes[:1].tolist()[0]!r} exists already{others}."
        raise ArgumentError(f"{problem} To overwrite, pass ", "replace=True", ".")
    return state, np.sort(taken[taken >= 0])


def _encode(state: Snapshot, model: Model, rows: Rows) -> list[SegmentEntry]:
    with task("Adding rows", len(rows), is_shown=len(rows) >= ROWS_WORTH_A_PROGRESS_BAR) as advance:
        return [
            encode_segment(state.folder, fresh_stem(), model, rows, span, state.keeps_vectors, advance)
            for span in segment_spans(len(rows))
        ]


def _commit(
    store: Store, state: Snapshot, new: _Addition, gone: np.ndarray, notes: Mapping[str, Any] | None
) -> Manifest:
    """`gone` are the ascending positions of the rows that are removed or replaced."""
    manifest, catalog, is_counted = state.manifest, store.catalog, _is_counted(state, new.ids)
    if new.entries:
        manifest = _with_segments(store, manifest, new, is_counted)
    first_serial = state.n_positions + manifest.serials.n_dropped
    serials = first_serial + np.arange(len(new.ids) if new.cells or not is_counted else 0)
    with catalog.writing():
        fields = manifest.fields
        if len(gone):
            catalog.unlist_ids(state.ids_at(gone))
            fields = drop_fields(catalog, fields, state.serials.at(gone))
        if not is_counted:
            catalog.list_ids(np.asarray(new.ids), serials)
        manifest = replace(
            manifest,
            fields=put_fields(catalog, fields, new.cells, serials),
            removed_checksum=catalog.mark_removed(gone, manifest.removed_checksum),
            notes_checksum=catalog.put_notes(notes or {}, manifest.notes_checksum),
        )
        catalog.put_manifest(manifest)
    return manifest


def _with_segments(store: Store, manifest: Manifest, new: _Addition, is_counted: bool) -> Manifest:
    added, start = [], 0
    for entry in new.entries:
        own = new.ids[start : (start := start + entry.n_rows)]
        added.append(with_ids(store.folder, entry, own, (int(own[0]), int(own[-1])) if is_counted else None))
    manifest = replace(manifest, segments=(*manifest.segments, *added), id_kind=kind_of(new.ids))
    if isinstance(new.model, NoModel):
        manifest = replace(manifest, model=replace(new.model, n_jobs=None))
    if manifest.id_kind == "int":
        highest = new.ids[-1] if is_counted else np.max(new.ids)
        manifest = replace(manifest, next_id=max(manifest.next_id, int(highest) + 1))
    return manifest
