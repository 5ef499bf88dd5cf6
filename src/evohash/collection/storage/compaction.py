"""Joining segments: a little after each add, so that they stay few, and all of them to drop their removed rows.

Other changes go on meanwhile. All but `compact` are called within a change that has been committed, which must not seem
to have failed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

import numpy as np

from evohash.collection.storage import layered
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.following import following, indexed_in_order, n_to_index, n_under_suspicion
from evohash.collection.storage.ids import write_ids
from evohash.collection.storage.manifest import Manifest, SegmentEntry, SerialsEntry
from evohash.collection.storage.old_formats import mend_index
from evohash.collection.storage.parts import MAPPED_FROM_BYTES, DamageError, fresh_stem, part_problem
from evohash.collection.storage.replacing import DERIVED_NAMES
from evohash.collection.storage.segment import Block, Layout, StoredSegment, block_rows, fits_one_segment, index_names
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.collection.storage.text_index import rebuild_words
from evohash.collection.storage.writers import claim_on
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.search.layers.rows import LayeredRows
from evohash.search.segments import Masks

FAN_IN = 8
FOLLOWERS_FAN_IN = 4  # each mapped file costs a query a system call
# An add may copy this much, or 64 times what it brought: its cost does not grow with the collection.
CHEAP_BYTES = 2**27
BYTES_WORTH_FREEING = 2**16
ROW_NOTE = "picture:"  # the rest of such a note's key is the id of a row, which it does not outlast


def merge_tail(store: Store, n_new: int) -> None:
    """Join the last segments if they hold FAN_IN times the rows of their largest, so a row is copied log(n) times.

    In a compressed collection, floats are coded first once there are enough of them.
    """
    with suppress(OSError, DamageError):
        _code_floats(store, is_last_chance=False)
        state = store.snapshot()
        count, is_apart = _tail_to_join(state, _are_free(store, state), n_new)
        old = state.segments[len(state.segments) - count :]
        _replace_run(store, state, old, partial(_joined_tail, state, old, is_apart))


def _are_free(store: Store, state: Snapshot) -> list[bool]:
    """Of each segment, whether no other job has claimed it. A transaction keeps to its own, since others wait."""
    transaction = store.own_transaction
    claimed = {*map(claim_on, transaction.base.manifest.segments)} if transaction else store.job.others_claims()
    return [claim_on(entry) not in claimed for entry in state.manifest.segments]


def _tail_to_join(state: Snapshot, is_free: list[bool], n_new: int) -> tuple[int, bool]:
    """How many of the last segments, and whether they are to stand apart, and not to follow another."""
    entries = state.manifest.segments
    free = entries[len(entries) - len(list(takewhile(bool, reversed(is_free)))) :]
    alike = list(takewhile(lambda entry: entry.codebook == entries[-1].codebook, reversed(free)))[::-1]
    if alike and alike[-1].vectors:
        one_type = list(takewhile(lambda entry: entry.dtype == entries[-1].dtype, reversed(alike)))
        n_joinable = len(alike if _can_join(alike, 0) else one_type)
        if n_apart := n_to_index(state.segments, n_joinable) or min(n_under_suspicion(state.segments), n_joinable):
            return n_apart, True
    return _n_to_join(alike, n_new), False


def _joined_tail(state: Snapshot, old: Sequence[StoredSegment], is_apart: bool) -> SegmentEntry:
    entry, asked_for = join(state.layout, old, [None] * len(old)), index_names(each.entry for each in old)
    if not is_apart and "cells" not in asked_for:
        entry = following(state.layout, entry, state.segments[: -len(old)], old)
    return state.layout.with_indexes(fresh_stem(), entry, asked_for)


def _replace_run(
    store: Store, state: Snapshot, old: Sequence[StoredSegment], write: Callable[[], SegmentEntry | None]
) -> None:
    """Put one segment in the place of some that no other job has claimed. It keeps removed rows, so no row moves."""
    run = tuple(segment.entry for segment in old)

    def start_in(latest: Snapshot) -> int | None:
        """None if another job has come first, or if a refit or a compaction has begun meanwhile."""
        entries = latest.manifest.segments
        own = slice(start := [*entries, run[0]].index(run[0]), start + len(run))
        is_due = entries[own] == run and all(_are_free(store, latest)[own]) and not has_lost_codebook(state, latest)
        return start if is_due else None

    def put(latest: Snapshot, _: Catalog) -> Manifest | None:
        if new is None or (start := start_in(latest)) is None:
            return None
        entries = latest.manifest.segments
        return replace(latest.manifest, segments=(*entries[:start], new, *entries[start + len(run) :]))

    if run:
        with store.job.claiming():
            with store.turn():
                if start_in(store.snapshot()) is None:
                    return
                store.job.claim(run)
            if new := write():
                store.commit(put)


def has_lost_codebook(earlier: Snapshot, latest: Snapshot) -> bool:
    """Whether the codebook that was the latest has gone with its last rows, so that nothing new may rest on it."""
    return earlier.manifest.codebook not in {None, *(entry.codebook for entry in latest.manifest.segments)}


def _code_floats(store: Store, *, is_last_chance: bool) -> None:
    """Each run of floats of a compressed collection. The last waits for more rows, if there is a later chance."""
    passed: set[SegmentEntry] = set()
    while (state := store.snapshot()).schema.bits_per_dimension:
        pairs = zip(state.manifest.segments, _are_free(store, state), strict=True)
        waits = [is_free and not entry.layers and entry not in passed for entry, is_free in pairs]
        first = [*waits, True].index(True)
        if not (old := state.segments[first : first + len(list(takewhile(bool, waits[first:])))]):
            return
        passed.update(segment.entry for segment in old)
        is_due = is_last_chance or old[-1] is not state.segments[-1]
        n_rows, codebook = sum(map(len, old)), state.manifest.codebook
        can_learn = n_rows >= (layered.LEAST_ROWS_TO_LEARN_FROM if is_due else layered.ROWS_TO_LEARN_FROM)
        if (is_due and (can_learn or codebook)) or n_rows >= (layered.rows_awaited(state) or layered.ROWS_TO_CODE):
            _replace_run(store, state, old, partial(_coded, state, old, can_learn))


def _coded(state: Snapshot, old: Sequence[StoredSegment], can_learn: bool) -> SegmentEntry | None:
    for segment in old:
        segment.check_content()
    rows, layout = np.concatenate([segment.vectors for segment in old]), state.layout
    if (codebook := state.manifest.codebook) and layered.serves(layout, codebook, rows):
        return with_kept_ids(layout, layered.coded_segment(layout, fresh_stem(), rows, codebook), old)
    return with_kept_ids(layout, layered.learnt_segment(layout, fresh_stem(), rows), old) if can_learn else None


def _size(entries: Sequence[SegmentEntry]) -> int:
    return sum(entry.size for entry in entries)


def _n_to_join(entries: Sequence[SegmentEntry], n_new: int) -> int:
    affordable = max(CHEAP_BYTES, FAN_IN**2 * _size(entries[-n_new:]))
    most = n_rows = largest = size = 0
    for count, entry in enumerate(reversed(entries), 1):
        n_rows, largest, size = n_rows + entry.n_rows, max(largest, entry.n_rows), size + entry.size
        if size > affordable:
            break
        is_mapped_follower = entry.size >= MAPPED_FROM_BYTES and "later" in index_names([entry])
        if n_rows >= (FOLLOWERS_FAN_IN if is_mapped_follower else FAN_IN) * largest and _can_join(
            entries[-count:], n_rows
        ):
            most = count
    return most


def _can_join(entries: Sequence[SegmentEntry], n_rows: int) -> bool:
    """A few float64 rows must not widen all others. But small adds whose type keeps changing must not pile up."""
    n_changes = sum(first.dtype != second.dtype for first, second in pairwise(entries))
    if len({entry.codebook for entry in entries}) > 1:
        return False
    return fits_one_segment(n_rows) and (not n_changes or (n_changes >= FAN_IN and _size(entries) <= CHEAP_BYTES))


def join(layout: Layout, sources: Sequence[StoredSegment], masks: Sequence[np.ndarray | None]) -> SegmentEntry:
    """One segment, without indexes, of the rows that the masks keep."""

    def blocks() -> Iterator[Block]:
        for source, mask in zip(sources, masks, strict=True):
            for span in spans(len(source), block_rows(layout.schema.n_dimensions)):
                kept = slice(None) if mask is None else mask[span]
                yield source.codes[span][kept], None if source.vectors is None else source.vectors[span][kept]

    for source in sources:
        source.check_content()
    if codebook := sources[0].entry.codebook:
        coded = LayeredRows.joined(
            [source.vectors for source in sources], masks, partial(layered.room_in, layout.folder)
        )
        return with_kept_ids(layout, layered.write_layers(layout, fresh_stem(), coded, codebook), sources, masks)
    dtypes = {source.entry.dtype for source in sources if source.entry.dtype}
    entry = layout.write_rows(fresh_stem(), blocks(), np.result_type(*dtypes) if dtypes else None)
    return with_kept_ids(layout, entry, sources, masks)


def with_kept_ids(
    layout: Layout, entry: SegmentEntry, sources: Sequence[StoredSegment], masks: Masks = None
) -> SegmentEntry:
    """The entry for the rows of the `sources` that the masks keep, with their ids."""
    pairs = zip(sources, masks or [None] * len(sources), strict=True)
    kept = np.concatenate([a.ids[np.arange(len(a)) if b is None else np.flatnonzero(b)] for a, b in pairs])
    counted = [source.entry.counted for source in sources if source.entry.counted]
    inside = kept[(counted[0][0] <= kept) & (kept <= counted[-1][1])] if counted else kept[:0]  # names no removed id
    return layout.with_ids(entry, kept, (int(inside.min()), int(inside.max())) if len(inside) else None)


@change
def compact(store: Store, tables: bool | None) -> None:
    with store.rewriting("compact"):
        _code_floats(store, is_last_chance=True)
        _compact(store, tables)
        store.write(lambda _, catalog: catalog.vacuum())


def free_space(store: Store) -> None:
    """Compact once most rows are removed ones, which costs no more than adding those did."""
    with suppress(OSError, DamageError):
        if _is_mostly_removed(store.snapshot()):
            with store.rewriting("Freeing space", waits=False) as is_alone:
                if is_alone and _is_mostly_removed(store.snapshot()):
                    _compact(store, None)


def _is_mostly_removed(state: Snapshot) -> bool:
    return state.n_removed > len(state) and _size(state.manifest.segments) >= BYTES_WORTH_FREEING


def claim_all(store: Store) -> Snapshot:
    """Within the job's `claiming`: the latest state, whose segments no other job will join."""
    with store.turn():
        store.job.claim((state := store.snapshot()).manifest.segments)
    return state


def _compact(store: Store, tables: bool | None) -> None:
    with store.job.claiming():
        old = claim_all(store)
        asked_for = index_names(old.manifest.segments) if tables is None else {"tables"} if tables else set()
        entries, masks = [], old.live_masks
        with task("Compacting", len(old.segments)) as advance:
            for group in old.groups(_can_join):
                entry, opened = old.manifest.segments[group[0]], old.segments[group[0]].indexes
                if len(group) > 1 or masks[group[0]] is not None:
                    entry = join(old.layout, [old.segments[i] for i in group], [masks[i] for i in group])
                current = (part for part in entry.indexes if not getattr(opened.get(part.suffix), "is_outdated", False))
                sound = tuple(part for part in current if part.suffix != "later" and not part_problem(old.folder, part))
                entries.append(old.layout.with_indexes(fresh_stem(), replace(entry, indexes=sound), asked_for))
                advance(len(group))
        entries = indexed_in_order(old.layout, entries, asked_for)
        for name in DERIVED_NAMES if old.n_removed else ():
            (old.folder / name).unlink(missing_ok=True)
        store.commit(partial(compacted, old, entries, kept_serials(old, old.layout)), ends_past=True)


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
    if latest.manifest.segments[: len(old.segments)] != old.manifest.segments:  # a share may show a claim late
        raise OSError(f"Another writer has joined segments of {old.folder} while it was compacted. Try again.")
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
        fields=rebuild_words(catalog, latest, latest.manifest.fields),
        has_exact_index=True,
        n_compactions=latest.manifest.n_compactions + 1,
    )
