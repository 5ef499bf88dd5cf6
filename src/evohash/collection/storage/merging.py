"""Joining segments: a little after each add, so that they stay few, and all at once in `compact`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from evohash.collection.storage.manifest import Manifest, SegmentEntry
from evohash.collection.storage.parts import fresh_stem, part_problem
from evohash.collection.storage.segment import (
    Block,
    StoredSegment,
    block_rows,
    fits_one_segment,
    with_ids,
    with_tables,
    write_rows,
)
from evohash.collection.storage.store import Store
from evohash.hashers.base import Hasher
from evohash.runtime.progress import task
from evohash.runtime.threads import spans

FAN_IN = 8
# An add may copy this much, or 64 times what it brought: its cost does not grow with the collection.
CHEAP_BYTES = 2**27


def merge_tail(folder: Path, manifest: Manifest, hasher: Hasher, added_bytes: int) -> Manifest:
    """Join the last segments if they hold FAN_IN times the rows of their largest, so a row is copied log(n) times.

    Removed rows are kept, which keeps all positions.
    """
    entries, first = manifest.segments, None
    n_rows = largest = size = 0
    for index in reversed(range(len(entries))):
        entry = entries[index]
        n_rows, largest, size = n_rows + entry.n_rows, max(largest, entry.n_rows), size + entry.size
        if size > max(CHEAP_BYTES, FAN_IN**2 * added_bytes):
            break
        if n_rows >= FAN_IN * largest and _can_join(entries[index:], n_rows):
            first = index
    if first is None:
        return manifest
    sources = [StoredSegment(folder, entry, manifest.id_kind) for entry in entries[first:]]
    joined = _join(folder, sources, [None] * len(sources), hasher)
    if manifest.keeps_vectors or any(source.entry.tables for source in sources):
        joined = with_tables(folder, joined, hasher, fresh_stem())
    return replace(manifest, segments=(*entries[:first], joined))


def compact(store: Store, tables: bool | None) -> None:
    with store.changing() as state:
        manifest, masks, folder = state.manifest, state.live_masks, store.folder
        if tables is None:
            tables = manifest.keeps_vectors or any(entry.tables for entry in manifest.segments)
        entries = []
        with task("Compacting", len(manifest.segments)) as advance:
            for group in _groups(manifest.segments, masks):
                entry = manifest.segments[group[0]]
                if len(group) > 1 or masks[group[0]] is not None:
                    entry = _join(folder, [state.segments[i] for i in group], [masks[i] for i in group], state.hasher)
                if not tables:
                    entry = replace(entry, tables=None)
                elif not entry.tables or part_problem(folder, entry.tables):
                    entry = with_tables(folder, entry, state.hasher, fresh_stem())
                entries.append(entry)
                advance(len(group))
        with store.catalog.writing():
            store.catalog.close_gaps(state.removed_positions())
            store.catalog.put_manifest(replace(manifest, segments=tuple(entries), removed_checksum=0))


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
