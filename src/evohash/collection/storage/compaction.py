"""Writing all segments again as few, without their removed rows. Other changes go on meanwhile."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from evohash.collection.storage.manifest import SegmentEntry, SerialsEntry
from evohash.collection.storage.merging import can_join, join
from evohash.collection.storage.parts import DamageError, fresh_stem, part_problem
from evohash.collection.storage.segment import kinds_present, with_sides
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.runtime.progress import task

BYTES_WORTH_FREEING = 2**16


def compact(store: Store, chosen: Mapping[str, bool]) -> None:
    """`chosen` says, by suffix, which side files to have or to drop."""
    with store.working(), store.one_rewrite:
        _compact(store, chosen)


def free_space(store: Store) -> None:
    """Compact once most rows are removed ones, which costs no more than adding those did. Call it in `working`."""
    with suppress(OSError, DamageError):  # the caller's change is committed, and must not seem to have failed
        state = store.snapshot()
        size = sum(entry.size for entry in state.manifest.segments)
        if state.n_removed > len(state) and size >= BYTES_WORTH_FREEING and store.one_rewrite.acquire(blocking=False):
            try:
                _compact(store, {})
            finally:
                store.one_rewrite.release()


def _compact(store: Store, chosen: Mapping[str, bool]) -> None:
    with store.claiming() as claim:
        with store.changing() as old:
            claim.update(old.manifest.segments)
        entries, dropped = _rewritten(old, chosen), old.removed_positions()
        serials = old.serials.without(store.folder, old.n_positions, dropped)
        with store.changing() as state:
            _commit(store, state, (*entries, *state.manifest.segments[len(old.segments) :]), serials, dropped)


def _rewritten(state: Snapshot, chosen: Mapping[str, bool]) -> list[SegmentEntry]:
    manifest, masks, folder, entries = state.manifest, state.live_masks, state.folder, []
    chosen = {**kinds_present(manifest.segments), **chosen}
    with task("Compacting", len(manifest.segments)) as advance:
        for group in _groups(manifest.segments, masks):
            entry = manifest.segments[group[0]]
            if len(group) > 1 or masks[group[0]] is not None:
                entry = join(folder, [state.segments[i] for i in group], [masks[i] for i in group], state.model)
            entry = replace(entry, sides=tuple(part for part in entry.sides if not part_problem(folder, part)))
            entries.append(with_sides(folder, fresh_stem(), entry, state.model, chosen))
            advance(len(group))
    return entries


def _commit(
    store: Store, state: Snapshot, entries: tuple[SegmentEntry, ...], serials: SerialsEntry, dropped: np.ndarray
) -> None:
    """`state` is the latest. It has the positions `dropped` still, and may have later removals."""
    catalog, manifest = store.catalog, replace(state.manifest, segments=entries, serials=serials, has_exact_index=True)
    removed = np.setdiff1d(state.removed_positions(), dropped, assume_unique=True)
    removed -= np.searchsorted(dropped, removed)
    is_suspect = manifest.id_kind == "int" and not state.manifest.has_exact_index
    listed = _ids_to_list(store.load(manifest, None), removed) if is_suspect else None
    with catalog.writing():
        if listed is not None:
            catalog.unlist_all()
            catalog.list_ids(*listed)
        if not (catalog.lists_ids() or manifest.fields.kinds):  # nothing is filed under a serial
            manifest = replace(manifest, serials=SerialsEntry())
        catalog.clear_removals()
        catalog.put_manifest(replace(manifest, removed_checksum=catalog.mark_removed(removed, 0)))


def _ids_to_list(state: Snapshot, removed: np.ndarray) -> np.ndarray:
    """The integer ids that are not found without the catalog, above their serials."""
    found = [np.empty((2, 0), np.int64)]
    for segment, rows, start in state.live_rows():
        ids, positions = segment.ids[rows], rows + start
        is_needed = (state.with_counted(ids, np.full(len(ids), -1)) != positions) & ~np.isin(positions, removed)
        found.append(np.stack([ids, state.serials.at(positions)])[:, is_needed])
    return np.hstack(found)


def _groups(entries: Sequence[SegmentEntry], masks: Sequence[np.ndarray | None]) -> list[list[int]]:
    """Runs of segments that become one. Segments without a live row are in none."""
    groups: list[list[int]] = []
    total = 0
    for index, (entry, mask) in enumerate(zip(entries, masks, strict=True)):
        if n_live := entry.n_rows if mask is None else int(mask.sum()):
            if not groups or not can_join([*(entries[i] for i in groups[-1]), entry], total + n_live):
                groups.append([])
                total = 0
            groups[-1].append(index)
            total += n_live
    return groups
