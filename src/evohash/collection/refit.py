"""Learning a new model from the stored vectors, and swapping it in with its codes in one commit.

Other changes go on meanwhile. The rows that they add are encoded again before that commit.
"""

from collections.abc import Callable
from dataclasses import replace

from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import Model, encoded_blocks, kinds_present, with_sides, write_rows
from evohash.collection.storage.sides import SIDE_KINDS
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import CHECKPOINT_NAME, Store, load_model, write_model
from evohash.hashers.base import Hasher
from evohash.runtime.progress import task


def refit(store: Store, fit: Callable[..., Hasher]) -> tuple[Model, Hasher]:
    """Returns the old model and the new. `fit(old model, rows, checkpoint=path)` returns the new hasher, fitted."""
    with store.working(), store.one_rewrite, store.claiming() as claim:
        folder, state = store.folder, store.snapshot()
        state.need_vectors("refit")
        if len(state) < 2:
            raise ValueError(f"refit learns from the stored rows, and {folder} has too few. Add at least 2.")
        for segment in state.segments:
            segment.check_content()
        fitted = fit(state.model, LiveVectors(state), checkpoint=folder / CHECKPOINT_NAME)
        model = write_model(folder, fitted)
        hasher, checked = load_model(folder, model, store.n_jobs), set(state.manifest.segments)
        done: dict[SegmentEntry, SegmentEntry] = {}
        for _ in range(2):  # the rows so far, then those that came meanwhile; few are left for the commit's turn
            with store.changing() as state:
                claim.update(state.manifest.segments)
            _encode_again(state, hasher, done, checked)
        with store.changing() as state:
            _encode_again(state, hasher, done, checked)
            entries = tuple(done[entry] for entry in state.manifest.segments)
            with store.catalog.writing():
                store.catalog.put_manifest(replace(state.manifest, model=model, segments=entries))
    return state.model, fitted


def _encode_again(
    state: Snapshot, hasher: Model, done: dict[SegmentEntry, SegmentEntry], checked: set[SegmentEntry]
) -> None:
    """Enters in `done` what replaces each segment that it lacks."""
    folder, segments = state.folder, [segment for segment in state.segments if segment.entry not in done]
    keeps_metric, chosen = hasher.metric == state.model.metric, kinds_present(state.manifest.segments)
    with task("Encoding", sum(map(len, segments)), is_shown=not done) as advance:
        for segment in segments:
            old = segment.entry
            assert segment.vectors is not None
            if old not in checked:
                segment.check_content()
            blocks = encoded_blocks(hasher, segment.vectors, slice(0, old.n_rows), advance)
            kept = [part for part in old.sides if keeps_metric and SIDE_KINDS[part.suffix].source == "vectors"]
            entry = replace(old, codes=write_rows(folder, fresh_stem(), blocks, None).codes, sides=tuple(kept))
            done[old] = with_sides(folder, fresh_stem(), entry, hasher, chosen)
