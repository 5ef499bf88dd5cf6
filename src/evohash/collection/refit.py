"""Learning a new model from the stored vectors, and swapping it in with its codes in one commit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import encoded_blocks, kinds_present, with_sides, write_rows
from evohash.collection.storage.sides import SIDE_KINDS
from evohash.collection.storage.snapshot import LiveVectors
from evohash.collection.storage.store import Store, load_model, write_model
from evohash.hashers.base import Hasher
from evohash.runtime.progress import task

CHECKPOINT_NAME = "refit.checkpoint"


def refit(store: Store, template: Hasher | None, y: Any, fit: Callable[..., Hasher]) -> None:
    """`fit(hasher, rows, y, checkpoint=path)` returns the hasher, fitted."""
    with store.changing() as state:
        state.need_vectors("refit")
        for segment in state.segments:
            segment.check_content()
        folder, fresh = store.folder, clone(state.hasher if template is None else template)
        model = write_model(folder, fit(fresh, LiveVectors(state), y, checkpoint=folder / CHECKPOINT_NAME))
        hasher, entries = load_model(folder, model, store.n_jobs), []
        keeps_metric, chosen = hasher.metric == state.hasher.metric, kinds_present(state.manifest.segments)
        with task("Encoding", state.n_positions) as advance:
            for segment in state.segments:
                assert segment.vectors is not None
                blocks = encoded_blocks(hasher, segment.vectors, slice(0, segment.entry.n_rows), advance)
                kept = [
                    part for part in segment.entry.sides if keeps_metric and SIDE_KINDS[part.suffix].source == "vectors"
                ]
                entry = replace(
                    segment.entry, codes=write_rows(folder, fresh_stem(), blocks, None).codes, sides=tuple(kept)
                )
                entries.append(with_sides(folder, fresh_stem(), entry, hasher, chosen))
        with store.catalog.writing():
            store.catalog.put_manifest(replace(state.manifest, model=model, segments=tuple(entries)))
