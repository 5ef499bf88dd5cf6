"""Joining segments: a little after each add, so that they stay few, and all at once in `compact`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from evohash.collection.storage import sides
from evohash.collection.storage.manifest import Manifest, SegmentEntry
from evohash.collection.storage.parts import DamageError, fresh_stem, part_problem
from evohash.collection.storage.segment import (
    Block,
    StoredSegment,
    block_rows,
    fits_one_segment,
    kinds_present,
    with_ids,
    with_sides,
    write_rows,
)
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.hashers.base import Hasher
from evohash.runtime.progress import task
from evohash.runtime.threads import spans

FAN_IN = 8
# An add may copy this much, or 64 times what it brought: its cost does not grow with the collection.
CHEAP_BYTES = 2**27
BYTES_WORTH_FREEING = 2**16


def merge_tail(folder: Path, manifest: Manifest, hasher: Hasher, n_new: int) -> Manifest:
    """Join the last segments if they hold FAN_IN times the rows of their largest, so a row is copied log(n) times.

    Removed rows are kept, which keeps all positions. The `n_new` last segments get their side files only now, so that
    none is built to be thrown away.
    """
    entries, first = manifest.segments, _first_to_join(manifest, n_new)
    old, new, chosen = entries[:-n_new], entries[-n_new:], {}
    if first is not None:
        sources = [StoredSegment(folder, entry, manifest.id_kind, hasher) for entry in entries[first:]]
        joined, chosen = _join(folder, sources, [None] * len(sources), hasher), kinds_present(entries[first:])
        old, new = old[:first], (*entries[len(old) : first], joined)
    return replace(manifest, segments=(*old, *(with_sides(folder, fresh_stem(), each, hasher, chosen) for each in new)))


def _first_to_join(manifest: Manifest, n_new: int) -> int | None:
    entries, first = manifest.segments, None
    affordable = max(CHEAP_BYTES, FAN_IN**2 * _rows_size(entries[-n_new:]))
    # Small segments have no cell index. Once the last ones hold ample rows for one, they are joined at any size.
    small = list(takewhile(lambda entry: entry.n_rows < sides.CELLS_FROM_ROWS, reversed(entries)))
    n_small = sum(entry.n_rows for entry in small)
    if manifest.keeps_vectors and n_small >= 2 * sides.CELLS_FROM_ROWS and fits_one_segment(n_small):
        first, affordable = len(entries) - len(small), max(affordable, 2 * FAN_IN * _rows_size(small))
    n_rows = largest = size = 0
    for index in reversed(range(len(entries))):
        entry = entries[index]
        n_rows, largest, size = n_rows + entry.n_rows, max(largest, entry.n_rows), size + _rows_size([entry])
        if size > affordable:
            break
        if n_rows >= FAN_IN * largest and _can_join(entries[index:], n_rows):
            first = index if first is None else min(first, index)
    return first


def _rows_size(entries: Sequence[SegmentEntry]) -> int:
    return sum(entry.size - sum(part.size for part in entry.sides) for entry in entries)


def compact(store: Store, chosen: Mapping[str, bool]) -> None:
    """`chosen` says, by suffix, which side files to have or to drop."""
    with store.changing() as state:
        _compact(store, state, chosen)


def free_space(store: Store) -> None:
    """Compact once most rows are removed ones, which costs no more than adding those did. Call it in `changing`."""
    with suppress(OSError, DamageError):  # the caller's change is committed, and must not seem to have failed
        state = store.snapshot()
        size = sum(entry.size for entry in state.manifest.segments)
        if state.n_removed > len(state) and size >= BYTES_WORTH_FREEING:
            _compact(store, state, {})


def _compact(store: Store, state: Snapshot, chosen: Mapping[str, bool]) -> None:
    manifest, masks, folder, entries = state.manifest, state.live_masks, store.folder, []
    chosen = {**kinds_present(manifest.segments), **chosen}
    with task("Compacting", len(manifest.segments)) as advance:
        for group in _groups(manifest.segments, masks):
            entry = manifest.segments[group[0]]
            if len(group) > 1 or masks[group[0]] is not None:
                entry = _join(folder, [state.segments[i] for i in group], [masks[i] for i in group], state.hasher)
            entry = replace(entry, sides=tuple(part for part in entry.sides if not part_problem(folder, part)))
            entries.append(with_sides(folder, fresh_stem(), entry, state.hasher, chosen))
            advance(len(group))
    is_suspect, catalog = manifest.id_kind == "int" and not manifest.has_exact_index, store.catalog
    manifest = replace(manifest, segments=tuple(entries), removed_checksum=0, has_exact_index=True)
    listed = _ids_to_list(store.load(manifest, None)) if is_suspect else None
    with catalog.writing():
        if listed is None:
            catalog.close_gaps(state.removed_positions())
        else:
            catalog.unlist_all()
            catalog.list_ids(*listed)
        catalog.clear_removals()
        catalog.put_manifest(manifest)


def _ids_to_list(state: Snapshot) -> np.ndarray:
    """The integer ids that are not found without the catalog, above their positions."""
    found = [np.empty((2, 0), np.int64)]
    for segment, rows, start in state.live_rows():
        ids = segment.ids[rows]
        found.append(np.stack([ids, rows + start])[:, state.with_counted(ids, np.full(len(ids), -1)) < 0])
    return np.hstack(found)


def _can_join(entries: Sequence[SegmentEntry], n_rows: int) -> bool:
    """One float64 row must not make millions of uint8 rows eight times as large."""
    widens_much = len({entry.dtype for entry in entries}) > 1 and sum(entry.size for entry in entries) > CHEAP_BYTES
    return fits_one_segment(n_rows) and not widens_much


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


def _join(
    folder: Path, sources: list[StoredSegment], masks: Sequence[np.ndarray | None], hasher: Hasher
) -> SegmentEntry:
    ids = []

    def blocks() -> Iterator[Block]:
        for source, mask in zip(sources, masks, strict=True):
            source.check_content()
            for span in spans(source.entry.n_rows, block_rows(hasher.n_features_in_)):
                kept = slice(None) if mask is None else mask[span]
                ids.append(source.ids[np.arange(span.start, span.stop)[kept]])
                yield source.codes[span][kept], None if source.vectors is None else source.vectors[span][kept]

    dtypes = [source.entry.dtype for source in sources if source.entry.dtype]
    entry = write_rows(folder, fresh_stem(), blocks(), np.result_type(*set(dtypes)) if dtypes else None)
    counted = [source.entry.counted for source in sources if source.entry.counted]
    return with_ids(folder, entry, np.concatenate(ids), (counted[0][0], counted[-1][1]) if counted else None)
