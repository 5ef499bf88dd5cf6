"""Learning a new model from the stored vectors, and swapping it in with its codes in one commit."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import encoded_blocks, with_tables, write_rows
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import Store, load_model, write_model
from evohash.hashers.base import Hasher
from evohash.hashers.traits import sample_size
from evohash.runtime.progress import task

CHECKPOINT_NAME = "refit.checkpoint"
OUTGROWN_FACTOR = 10


def has_outgrown_model(state: Snapshot) -> bool:
    """A model that had all the rows that its method samples would gain nothing from more."""
    trained_on = state.hasher.n_training_rows_
    could_use_more = trained_on < sample_size(state.hasher)
    return state.keeps_vectors and could_use_more and len(state) >= OUTGROWN_FACTOR * trained_on


def refit(store: Store, template: Hasher | None, y: Any) -> None:
    with store.changing() as state:
        state.need_vectors("refit")
        for segment in state.segments:
            segment.check_content()
        folder = store.folder
        model = write_model(folder, _fit(state, clone(state.hasher if template is None else template), y))
        hasher, entries = load_model(folder, model, store.n_jobs), []
        with task("Encoding", state.n_positions) as advance:
            for segment in state.segments:
                assert segment.vectors is not None
                blocks = encoded_blocks(hasher, segment.vectors, slice(0, segment.entry.n_rows), advance)
                entry = replace(segment.entry, codes=write_rows(folder, fresh_stem(), blocks, None).codes, tables=None)
                entries.append(with_tables(folder, entry, hasher, fresh_stem()))
        with store.catalog.writing():
            store.catalog.put_manifest(replace(state.manifest, model=model, segments=tuple(entries)))


def _fit(state: Snapshot, hasher: Hasher, y: Any) -> Hasher:
    rows, checkpoint = LiveVectors(state), state.folder / CHECKPOINT_NAME
    if recipe := state.hasher.feature_recipe_:
        from evohash.pictures.collection import fit_on_features

        return fit_on_features(hasher, rows, recipe, y, checkpoint=checkpoint)
    return hasher.fit(rows, y, checkpoint=checkpoint)
