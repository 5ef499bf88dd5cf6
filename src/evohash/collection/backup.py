"""A copy of one commit, made while others write. It has the live rows alone."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.compaction import compacted, join, kept_serials
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import DamageError, OpenPart, Part, fresh_stem, write_part
from evohash.collection.storage.replacing import check_target, new_collection_folder
from evohash.collection.storage.segment import Layout, index_names
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.collection.storage.verify import verify
from evohash.runtime.atomic import atomic_path
from evohash.runtime.progress import task


def backup(store: Store, target: Path, force: bool) -> None:
    """The copy is verified before it takes its name, so damage never replaces a sound backup."""
    store.check_open()
    if target.resolve().is_relative_to(store.folder.resolve()):
        raise ValueError(f"A backup of {store.folder} cannot lie in that folder. Choose another place than {target}.")
    check_target(target, force, [store.folder])
    with new_collection_folder(target, force, [store.folder], [store.folder, store.folder / FILE_NAME]) as folder:
        try:
            _write_copy(store, folder)
            verify(folder)
        except DamageError as error:
            raise DamageError(f"{str(error).replace(str(folder), str(store.folder))} No backup was made.") from error


def _write_copy(store: Store, folder: Path) -> None:
    def take(state: Snapshot, catalog: Catalog) -> tuple[Snapshot, list[OpenPart]]:
        """Commits wait for this step alone. Open files stay readable when a writer deletes them."""
        catalog.copy_into(copy)
        return state, [
            OpenPart(state.folder, part) for part in (state.manifest.model, state.serials.entry.part) if part
        ]

    with atomic_path(folder / FILE_NAME) as file, closing(Catalog(folder, file)) as copy:
        state, own_files = store.read(take)
        layout = replace(state.layout, folder=folder)
        entries, serials = _copy_segments(state, layout), kept_serials(state, layout)
        copy.write(lambda: compacted(state, entries, serials, state, copy))
        copy.vacuum()
        for each in own_files:
            if each.part in (state.manifest.model, serials.part):
                _copy(each, folder)


def _copy_segments(state: Snapshot, layout: Layout) -> list[SegmentEntry]:
    """One with removed rows is written anew, and so is a damaged index."""
    entries, asked_for = [], index_names(state.manifest.segments)
    with task("Copying", state.n_positions) as advance:
        for segment, mask in zip(state.segments, state.live_masks, strict=True):
            if mask is None:
                for file in segment.files.values():
                    _copy(file, layout.folder)
                indexes = []
                for file in segment.index_files:
                    with suppress(DamageError):
                        indexes.append(_copy(file, layout.folder))
                entries.append(replace(segment.entry, indexes=tuple(indexes)))
            elif mask.any():
                entries.append(join(layout, [segment], [mask]))
            advance(len(segment))
    return [layout.with_indexes(fresh_stem(), entry, asked_for) for entry in entries]


def _copy(file: OpenPart, folder: Path) -> Part:
    file.check_still_whole()
    file.check_content()
    return write_part(folder, file.part.name, np.frombuffer(file.data, np.uint8))
