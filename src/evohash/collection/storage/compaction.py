"""Joining segments: a little after each add, so that they stay few, and all of them to drop their removed rows.

Other changes go on meanwhile. All but `compact` are called within a change that has been committed, which must not seem
to have failed.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.ids import write_ids
from evohash.collection.storage.manifest import Manifest, SegmentEntry, SerialsEntry
from evohash.collection.storage.old_formats import mend_index
from evohash.collection.storage.parts import DamageError, fresh_stem, part_problem
from evohash.collection.storage.replacing import DERIVED_NAMES
from evohash.collection.storage.segment import Block, Layout, StoredSegment, block_rows, fits_one_segment, index_names
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.search import vector_search

FAN_IN = 8
# An add may copy this much, or 64 times what it brought: its cost does not grow with the collection.
CHEAP_BYTES = 2**27
BYTES_WORTH_FREEING = 2**16
ROW_NOTE = "picture:"  # the rest of such a note's key is the id of a row, which it does not outlast


def merge_tail(store: Store, n_new: int) -> None:
    """Join the last segments if they hold FAN_IN times the rows of their largest, so a row is copied log(n) times.

    Removed rows are kept, which keeps all positions.
    """
    with suppress(OSError, DamageError), store.claiming() as claim:

        def others() -> set[SegmentEntry]:
            return set().union(*(other for other in list(store.claims.values()) if other is not claim))

        def put(state: Snapshot, _: Catalog) -> Manifest | None:
            entries = state.manifest.segments
            if not claim <= set(entries) - others():  # a refit or a compaction that has begun meanwhile comes first
                return None
            start = entries.index(old[0])
            return replace(state.manifest, segments=(*entries[:start], joined, *entries[start + len(old) :]))

        with store.turn:
            state, claimed = store.snapshot(), others()
            free = tuple(takewhile(lambda entry: entry not in claimed, reversed(state.manifest.segments)))[::-1]
            if (first := _first_to_join(free, n_new, state.keeps_vectors)) is None:
                return
            claim.update(old := free[first:])
        joined = join(state.layout, state.segments[-len(old) :], [None] * len(old))
        joined = state.layout.with_indexes(fresh_stem(), joined, index_names(old))
        store.commit(put)


def _size(entries: Sequence[SegmentEntry]) -> int:
    return sum(entry.size for entry in entries)


def _first_to_join(entries: Sequence[SegmentEntry], n_new: int, keeps_vectors: bool) -> int | None:
    first, affordable = None, max(CHEAP_BYTES, FAN_IN**2 * _size(entries[-n_new:]))
    # Small segments have no cell index. Once the last ones hold ample rows for one, they are joined at any size.
    small = list(takewhile(lambda entry: entry.n_rows < vector_search.CELLS_FROM_ROWS, reversed(entries)))
    if not _can_join(small, 0):
        small = list(takewhile(lambda entry: entry.dtype == entries[-1].dtype, small))
    n_small = sum(entry.n_rows for entry in small)
    if keeps_vectors and n_small >= 2 * vector_search.CELLS_FROM_ROWS and fits_one_segment(n_small):
        first, affordable = len(entries) - len(small), max(affordable, 2 * FAN_IN * _size(small))
    n_rows = largest = size = 0
    for index in reversed(range(len(entries))):
        entry = entries[index]
        n_rows, largest, size = n_rows + entry.n_rows, max(largest, entry.n_rows), size + entry.size
        if size > affordable:
            break
        if n_rows >= FAN_IN * largest and _can_join(entries[index:], n_rows):
            first = index if first is None else min(first, index)
    return first


def _can_join(entries: Sequence[SegmentEntry], n_rows: int) -> bool:
    """A few float64 rows must not widen all others. But small adds whose type keeps changing must not pile up."""
    n_changes = sum(first.dtype != second.dtype for first, second in pairwise(entries))
    return fits_one_segment(n_rows) and (not n_changes or (n_changes >= FAN_IN and _size(entries) <= CHEAP_BYTES))


def join(layout: Layout, sources: Sequence[StoredSegment], masks: Sequence[np.ndarray | None]) -> SegmentEntry:
    """One segment, without indexes, of the rows that the masks keep."""
    ids = []

    def blocks() -> Iterator[Block]:
        for source, mask in zip(sources, masks, strict=True):
            source.check_content()
            for span in spans(len(source), block_rows(layout.schema.n_dimensions)):
                kept = slice(None) if mask is None else mask[span]
                ids.append(source.ids[np.arange(span.start, span.stop)[kept]])
                yield source.codes[span][kept], None if source.vectors is None else source.vectors[span][kept]

    dtypes = {source.entry.dtype for source in sources if source.entry.dtype}
    entry = layout.write_rows(fresh_stem(), blocks(), np.result_type(*dtypes) if dtypes else None)
    kept, counted = np.concatenate(ids), [source.entry.counted for source in sources if source.entry.counted]
    inside = kept[(counted[0][0] <= kept) & (kept <= counted[-1][1])] if counted else kept[:0]  # names no removed id
    return layout.with_ids(entry, kept, (int(inside.min()), int(inside.max())) if len(inside) else None)


@change
def compact(store: Store, tables: bool | None) -> None:
    with store.one_rewrite:
        _compact(store, tables)
        store.write(lambda _, catalog: catalog.vacuum())


def free_space(store: Store) -> None:
    """Compact once most rows are removed ones, which costs no more than adding those did."""
    with suppress(OSError, DamageError):
        state = store.snapshot()
        is_worth_it = state.n_removed > len(state) and _size(state.manifest.segments) >= BYTES_WORTH_FREEING
        if is_worth_it and not store.one_rewrite.locked():
            with store.one_rewrite:
                _compact(store, None)


def _compact(store: Store, tables: bool | None) -> None:
    with store.claiming() as claim:
        with store.turn:
            claim.update((old := store.snapshot()).manifest.segments)
        asked_for = index_names(claim) if tables is None else {"tables"} if tables else set()
        entries, masks = [], old.live_masks
        with task("Compacting", len(old.segments)) as advance:
            for group in _groups(old.manifest.segments, masks):
                entry, opened = old.manifest.segments[group[0]], old.segments[group[0]].indexes
                if len(group) > 1 or masks[group[0]] is not None:
                    entry = join(old.layout, [old.segments[i] for i in group], [masks[i] for i in group])
                current = (part for part in entry.indexes if not getattr(opened.get(part.suffix), "is_outdated", False))
                sound = tuple(part for part in current if not part_problem(old.folder, part))
                entries.append(old.layout.with_indexes(fresh_stem(), replace(entry, indexes=sound), asked_for))
                advance(len(group))
        for name in DERIVED_NAMES if old.n_removed else ():
            (old.folder / name).unlink(missing_ok=True)
        store.commit(partial(compacted, old, entries, kept_serials(old, old.layout)))


def kept_serials(state: Snapshot, layout: Layout) -> SerialsEntry:
    """The entry for the live rows alone."""
    if not state.n_removed:
        return state.manifest.serials
    kept = state.serials.at(state.live.positions)
    part, first = write_ids(layout.folder, fresh_stem(), kept) if len(kept) else (None, None)
    return SerialsEntry(len(kept), state.manifest.serials.n_dropped + state.n_removed, first, part)


def compacted(
    old: Snapshot, entries: Sequence[SegmentEntry], serials: SerialsEntry, latest: Snapshot, catalog: Catalog
) -> Manifest:
    """The commit in which `entries` stand for the live rows of `old`. Rows may have been added or removed since."""
    dropped = old.removed_positions()
    removed = np.setdiff1d(latest.removed_positions(), dropped, assume_unique=True)
    mend_index(latest, catalog)
    noted = np.array([id for id, _ in catalog.notes(ROW_NOTE)] if latest.id_kind == "str" else [], object)
    orphans = dict.fromkeys(ROW_NOTE + id for id in noted[latest.find(catalog, noted) < 0])
    catalog.clear_removals()
    return replace(
        latest.manifest,
        segments=(*entries, *latest.manifest.segments[len(old.segments) :]),
        serials=serials if catalog.lists_ids() or latest.manifest.fields.kinds else SerialsEntry(),  # or none is in use
        removed_checksum=catalog.mark_removed(removed - np.searchsorted(dropped, removed), 0),
        notes_checksum=catalog.put_notes(orphans, latest.manifest.notes_checksum),
        has_exact_index=True,
    )


def _groups(entries: Sequence[SegmentEntry], masks: Sequence[np.ndarray | None]) -> list[list[int]]:
    """Runs of segments that become one. Segments without a live row are in none."""
    groups: list[list[int]] = []
    total = 0
    for index, (entry, mask) in enumerate(zip(entries, masks, strict=True)):
        if n_live := entry.n_rows if mask is None else int(mask.sum()):
            if not groups or not _can_join([*(entries[i] for i in groups[-1]), entry], total + n_live):
                groups.append([])
                total = 0
            groups[-1].append(index)
            total += n_live
    return groups
