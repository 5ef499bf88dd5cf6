"""Whether a collection's rows have outgrown its model or drifted away from it, and swapping a new model in."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from evohash.collection.storage.compaction import claim_all
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.replacing import CHECKPOINT_NAME
from evohash.collection.storage.segment import Layout, index_names, load_coder, write_model
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import Store, change
from evohash.runtime.progress import task
from evohash.search.indexes import INDEXES

OUTGROWN_FACTOR = 10
SAMPLE_ROWS, FEWEST_ROWS = 1000, 50
LEAST_NEW_SHARE = 0.05
GROWTH_PER_CHECK = 0.02
# The root mean square of the change in the bits' balances. It is 0.5 where all rows get one code.
SHIFT_OF_ALL, SHIFT_OF_NEW = 0.1, 0.2
FARTHEST = 2  # a typical row's distance from the training rows' mean, as a multiple of theirs


class StaleModelWarning(UserWarning):
    pass


def why_stale(state: Snapshot, *, checks_drift: bool = True) -> str | None:
    """A sentence for the user, or None if a new model would be no better."""
    if state.coder is None:
        return None
    trained_on = state.hasher.n_training_rows_
    if state.keeps_vectors and state.coder.could_learn_from_more and len(state) >= OUTGROWN_FACTOR * trained_on:
        return f"The model learned from only {trained_on:,} rows."
    if checks_drift and _has_drifted(state):
        return "The collection holds rows that are unlike those that its model learned from."
    return None


def warn_if_stale(state: Snapshot, n_added: int) -> None:
    """Small additions look for drift only now and then, so that they stay quick."""
    before, after = (int(math.log1p(max(state.n_positions - n, 0)) / GROWTH_PER_CHECK) for n in (n_added, 0))
    if n_added and (cause := why_stale(state, checks_drift=before != after)):
        remedy = "refit the collection" if state.keeps_vectors else "build a new collection from all the vectors"
        warnings.warn(f"{cause} For better codes, {remedy}.", StaleModelWarning, stacklevel=3)


def _has_drifted(state: Snapshot) -> bool:
    """Rows past the number that the model learned from are taken for new ones, and are also judged by themselves."""
    trained_on, n_rows = state.hasher.n_training_rows_, len(state)
    if state.schema.recipe and trained_on < 2 * max(1024, state.n_bits):
        # It may have learned from made-up pictures too.
        return False
    has_new_rows = n_rows - trained_on >= LEAST_NEW_SHARE * n_rows
    return _are_unlike(state, 0, SHIFT_OF_ALL) or (has_new_rows and _are_unlike(state, trained_on, SHIFT_OF_NEW))


def _are_unlike(state: Snapshot, start: int, most_shift: float) -> bool:
    """Of the live rows from `start` on."""
    hasher, count = state.hasher, min(len(state) - start, SAMPLE_ROWS)
    if count < FEWEST_ROWS:
        return False
    numbers = start + np.sort(np.random.default_rng(0).choice(len(state) - start, count, replace=False))
    positions = LiveVectors(state).positions(numbers)
    balances = np.unpackbits(state.codes_at(positions), axis=1, count=hasher.n_bits).mean(axis=0)
    chance = 0.25 / count + 0.25 / hasher.n_training_rows_
    if np.square(balances - hasher.balances_).mean() > most_shift**2 + 4 * chance:
        return True
    if not state.keeps_vectors:
        return False
    scaled = state.need_coder("This").scaled(state.vectors_at(positions[:: max(1, count // 100)]))
    return bool(np.median(np.square(scaled, dtype=np.float64).mean(axis=1)) > FARTHEST**2)


@change
def refit(store: Store, fit: Callable[..., Any]) -> tuple[Any, Any]:
    """Returns the old hasher or None, and the new one, which is `fit(state, rows, checkpoint=path)`.

    Other changes go on meanwhile. The rows that they add are encoded again before the one commit.
    """
    with store.rewriting("refit"), store.job.claiming():
        folder, state = store.folder, store.snapshot()
        state.need_floats("refit")
        if len(state) < 2:
            raise ValueError(f"refit learns from the stored rows, and {folder} has too few. Add at least 2.")
        for segment in state.segments:
            segment.check_content()
        model = write_model(folder, fitted := fit(state, LiveVectors(state), checkpoint=folder / CHECKPOINT_NAME))
        layout = replace(state.layout, coder=load_coder(folder, model, store.n_threads))
        checked, done = set(state.manifest.segments), dict[SegmentEntry, SegmentEntry]()
        for _ in range(2):  # the rows so far, then those that came meanwhile; few are left for the commit's turn
            _encode_again(claim_all(store), layout, done, checked)
        with store.turn():
            _encode_again(state := store.snapshot(), layout, done, checked)
            entries = tuple(done[entry] for entry in state.manifest.segments)
            store.commit(lambda *_: replace(state.manifest, model=model, segments=entries))
    return state.coder and state.hasher, fitted


def _encode_again(
    state: Snapshot, layout: Layout, done: dict[SegmentEntry, SegmentEntry], checked: set[SegmentEntry]
) -> None:
    """Enters in `done` what replaces each segment that it lacks."""
    segments = [segment for segment in state.segments if segment.entry not in done]
    with task("Encoding", sum(map(len, segments)), is_shown=not done) as advance:
        for segment in segments:
            assert segment.vectors is not None
            if (old := segment.entry) not in checked:
                segment.check_content()
            blocks = layout.encoded(segment.vectors, slice(0, old.n_rows), advance)
            kept = tuple(part for part in old.indexes if INDEXES[part.suffix].source == "vectors")
            entry = replace(old, codes=layout.write_rows(fresh_stem(), blocks, None).codes, indexes=kept)
            done[old] = layout.with_indexes(fresh_stem(), entry, index_names(state.manifest.segments))
