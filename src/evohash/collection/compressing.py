"""A copy of a collection with layered codes in place of its vectors."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.backup import write_copy
from evohash.collection.storage.compaction import join, with_kept_ids
from evohash.collection.storage.layered import layered_segment
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import MAX_SEGMENT_ROWS, Layout, open_codebook
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import Store
from evohash.runtime.parameters import ArgumentError, check_number
from evohash.runtime.wording import counted, note
from evohash.search.layers.learning import LEAST_QUERIES, Aim
from evohash.vectors.rows import check_finite, check_scale, window

MOST_BITS = 8
LEAST_ROWS = 1024


def check_bits(bits_per_dimension: Any) -> float:
    return check_number("bits_per_dimension", bits_per_dimension, 1, MOST_BITS)


def compress(store: Store, target: Path, recall: Any, bits_per_dimension: Any, queries: Any, force: bool) -> None:
    state = store.snapshot()
    state.need_floats("compress")
    if state.schema.recipe:
        raise ValueError(f"compress is for vectors, and {state.folder} holds pictures, whose search needs their model.")
    if recall is not None and bits_per_dimension is not None:
        raise ArgumentError("The bits decide what is found, so give either them or ", "recall", ".")
    if bits_per_dimension is None:
        aim = Aim(None, check_number("recall", 0.95 if recall is None else recall, 0, 0.999, above=True))
    else:
        aim = Aim(check_bits(bits_per_dimension))
    if queries is not None:
        aim = aim._replace(queries=_checked_queries(state, queries))
    write_copy(store, target, force, lambda state, layout: _compressed(state, replace(layout, coder=None), aim))
    if state.has_model:
        note(f"{target} has no model: its search needs none.")


def _checked_queries(state: Snapshot, queries: Any) -> np.ndarray:
    rows = state.schema.rows(queries)
    if len(rows) < LEAST_QUERIES:
        raise ArgumentError("", "queries", f" has too few rows to measure a recall on. Give {LEAST_QUERIES} or more.")
    numbers = np.sort(np.random.default_rng(0).permutation(len(rows))[:2048])
    check_finite(some := rows[numbers], numbers, "queries")
    check_scale(some, numbers, state.schema.metric, "queries")
    return np.array(some, np.float64)


def _compressed(state: Snapshot, layout: Layout, aim: Aim) -> tuple[Layout, list[SegmentEntry]]:
    def with_bits(bits: float) -> Layout:
        return replace(layout, schema=replace(layout.schema, bits_per_dimension=bits))

    if len(state) < LEAST_ROWS:
        note(f"A codebook would outweigh {counted(len(state), 'row')}, so they stay floats until more are added.")
        entries = [join(layout, state.segments, state.live_masks)] if len(state) else []
        return with_bits(aim.bits_per_dimension or MOST_BITS), entries
    entries, vectors, first = [], LiveVectors(state), 0
    for group in state.groups(lambda _, n_rows: n_rows <= MAX_SEGMENT_ROWS):
        sources, masks = [state.segments[i] for i in group], [state.live_masks[i] for i in group]
        for source in sources:
            source.check_content()
        count = sum(state.live.stretches[i].n_allowed for i in group)
        is_whole = len(sources) == 1 and masks[0] is None
        rows = sources[0].vectors if is_whole else window(vectors, slice(first, first + count))
        entry = layered_segment(layout, fresh_stem(), rows, entries[-1].codebook if entries else None, aim)
        entries.append(with_kept_ids(layout, entry, sources, masks))
        first += count
    assert entries[0].codebook is not None
    return with_bits(aim.bits_per_dimension or open_codebook(layout, entries[0].codebook).bits_per_dimension), entries
