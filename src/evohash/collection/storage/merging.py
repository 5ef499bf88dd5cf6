"""Joining segments a little after each add, so that they stay few."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from evohash.collection.storage import sides
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import DamageError, fresh_stem
from evohash.collection.storage.segment import (
    Block,
    Model,
    StoredSegment,
    block_rows,
    fits_one_segment,
    kinds_present,
    with_ids,
    with_sides,
    write_rows,
)
from evohash.collection.storage.store import Store
from evohash.runtime.threads import spans

FAN_IN = 8
# An add may copy this much, or 64 times what it brought: its cost does not grow with the collection.
CHEAP_BYTES = 2**27


def merge_tail(store: Store, n_new: int) -> None:
    """Join the last segments if they hold FAN_IN times the rows of their largest, so a row is copied log(n) times.

    Removed rows are kept, which keeps all positions. Call it within `working`, after the add has been committed.
    """
    with suppress(OSError, DamageError), store.claiming() as claim:  # the add must not seem to have failed
        with store.changing() as state:
            claimed = set().union(*store.claims)
            free = tuple(takewhile(lambda entry: entry not in claimed, reversed(state.manifest.segments)))[::-1]
            if (first := _first_to_join(free, n_new, state.keeps_vectors)) is None:
                return
            claim.update(old := free[first:])
        joined = join(store.folder, state.segments[-len(old) :], [None] * len(old), state.model)
        joined = with_sides(store.folder, fresh_stem(), joined, state.model, kinds_present(old))
        with store.changing() as state:
            entries = state.manifest.segments
            # A refit or a compaction that has begun meanwhile comes first.
            if claim <= set(entries) and all(other is claim or claim.isdisjoint(other) for other in store.claims):
                start = entries.index(old[0])
                entries = (*entries[:start], joined, *entries[start + len(old) :])
                with store.catalog.writing():
                    store.catalog.put_manifest(replace(state.manifest, segments=entries))


def _first_to_join(entries: Sequence[SegmentEntry], n_new: int, keeps_vectors: bool) -> int | None:
    first = None
    affordable = max(CHEAP_BYTES, FAN_IN**2 * _rows_size(entries[-n_new:]))
    # Small segments have no cell index. Once the last ones hold ample rows for one, they are joined at any size.
    small = list(takewhile(lambda entry: entry.n_rows < sides.CELLS_FROM_ROWS, reversed(entries)))
    n_small = sum(entry.n_rows for entry in small)
    if keeps_vectors and n_small >= 2 * sides.CELLS_FROM_ROWS and fits_one_segment(n_small):
        first, affordable = len(entries) - len(small), max(affordable, 2 * FAN_IN * _rows_size(small))
    n_rows = largest = size = 0
    for index in reversed(range(len(entries))):
        entry = entries[index]
        n_rows, largest, size = n_rows + entry.n_rows, max(largest, entry.n_rows), size + _rows_size([entry])
        if size > affordable:
            break
        if n_rows >= FAN_IN * largest and can_join(entries[index:], n_rows):
            first = index if first is None else min(first, index)
    return first


def _rows_size(entries: Sequence[SegmentEntry]) -> int:
    return sum(entry.size - sum(part.size for part in entry.sides) for entry in entries)


def can_join(entries: Sequence[SegmentEntry], n_rows: int) -> bool:
    """One float64 row must not make millions of uint8 rows eight times as large."""
    widens_much = len({entry.dtype for entry in entries}) > 1 and sum(entry.size for entry in entries) > CHEAP_BYTES
    return fits_one_segment(n_rows) and not widens_much


def join(folder: Path, sources: list[StoredSegment], masks: Sequence[np.ndarray | None], model: Model) -> SegmentEntry:
    ids = []

    def blocks() -> Iterator[Block]:
        for source, mask in zip(sources, masks, strict=True):
            source.check_content()
            for span in spans(source.entry.n_rows, block_rows(model.n_features_in_)):
                kept = slice(None) if mask is None else mask[span]
                ids.append(source.ids[np.arange(span.start, span.stop)[kept]])
                yield source.codes[span][kept], None if source.vectors is None else source.vectors[span][kept]

    dtypes = [source.entry.dtype for source in sources if source.entry.dtype]
    entry = write_rows(folder, fresh_stem(), blocks(), np.result_type(*set(dtypes)) if dtypes else None)
    counted = [source.entry.counted for source in sources if source.entry.counted]
    return with_ids(folder, entry, np.concatenate(ids), (counted[0][0], counted[-1][1]) if counted else None)
