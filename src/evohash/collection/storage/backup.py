"""Checking every stored byte, and making a checked copy of the live rows while others write."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.compaction import compacted, join, kept_serials
from evohash.collection.storage.field_table import check_fields
from evohash.collection.storage.following import indexed_in_order
from evohash.collection.storage.manifest import Manifest, SegmentEntry
from evohash.collection.storage.old_formats import manifest_of, snapshot_at
from evohash.collection.storage.parts import DamageError, OpenPart, Part, damage, part_problem, write_part
from evohash.collection.storage.past import keeping_past
from evohash.collection.storage.replacing import check_target, new_collection_folder
from evohash.collection.storage.segment import Layout, index_names
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.collection.storage.text_index import are_words_sound
from evohash.runtime.atomic import atomic_path
from evohash.runtime.progress import task
from evohash.search.indexes import INDEXES

# It writes a snapshot's live rows in the layout's folder, and may change that layout.
RowWriter = Callable[[Snapshot, Layout], tuple[Layout, list[SegmentEntry]]]


def verify(folder: Path) -> None:
    """Of the latest commit. A connection of its own reads the disk, not pages that were cached before the damage."""
    problems: dict[Part, str | None] = {}
    with closing(Catalog(folder)) as catalog:
        while True:  # again if a file went with a commit meanwhile
            parts = catalog.read(lambda: manifest_of(folder, catalog.manifest_json())).parts
            unchecked = [part for part in parts if part not in problems]
            with task("Verifying", sum(part.size for part in unchecked), is_shown=bool(unchecked)) as advance:
                for part in unchecked:
                    problems[part] = part_problem(folder, part)
                    advance(part.size)
            if not (found := {part: problem for part in parts if (problem := problems[part])}) or not unchecked:
                break
        if any(part.suffix not in INDEXES for part in found):
            raise damage(folder, *found.values())
        mendable = [f"the {INDEXES[part.suffix].title} ({problem})" for part, problem in found.items()]
        mendable += catalog.read(lambda: _check_catalog(catalog))
        mendable += [] if are_words_sound(catalog) else ["the keyword index"]
    if mendable:
        raise DamageError(
            f"The collection {folder} is damaged in {' and '.join(mendable)}. "
            "No rows are lost, and compact rebuilds what is damaged."
        )


def _check_catalog(catalog: Catalog) -> list[str]:
    """Returns what `compact` would mend."""
    catalog.check_file()
    state = snapshot_at(catalog, catalog.manifest_json(), 1, None)
    if catalog.notes_checksum() != state.manifest.notes_checksum:
        raise catalog.damage("has notes that do not match their checksum")
    check_fields(catalog, state.manifest.fields)
    if _is_index_sound(catalog, state):
        return []
    if state.manifest.has_exact_index:
        raise catalog.damage("has a broken index of ids")
    return ["the index of ids"]


def _is_index_sound(catalog: Catalog, state: Snapshot) -> bool:
    """Each live row is found by its id, and the catalog lists no other."""
    unexplained = catalog.count_listed()
    for segment, rows, start in state.live_rows():
        ids = segment.ids[rows]
        listed = catalog.listed_serials(ids) if unexplained else np.full(len(ids), -1)
        if not np.array_equal(state.with_counted(ids, state.serials.positions(listed.copy())), rows + start):
            return False
        unexplained -= int((listed >= 0).sum())
    return not unexplained


def backup(store: Store, target: Path, force: bool) -> None:
    write_copy(store, target, force, _copy_segments)


def write_copy(store: Store, target: Path, force: bool, write_rows: RowWriter) -> None:
    """The copy is verified before it takes its name, so damage never replaces a sound one."""
    store.check_outside("A copy")
    if target.resolve().is_relative_to(store.folder.resolve()):
        raise ValueError(f"A copy of {store.folder} cannot lie in that folder. Choose another place than {target}.")
    check_target(target, force, [store.folder])
    with new_collection_folder(target, force, [store.folder], [store.folder, store.folder / FILE_NAME]) as folder:
        try:
            _fill(store, folder, write_rows)
            verify(folder)
        except DamageError as error:
            raise DamageError(f"{str(error).replace(str(folder), str(store.folder))} No copy was made.") from error


def _fill(store: Store, folder: Path, write_rows: RowWriter) -> None:
    def take(state: Snapshot, catalog: Catalog) -> tuple[Snapshot, list[OpenPart]]:
        """Commits wait for this step alone. Open files stay readable when a writer deletes them."""
        catalog.copy_into(copy)
        return state, [
            OpenPart(state.folder, part) for part in (state.manifest.model, state.serials.entry.part) if part
        ]

    def whole() -> Manifest:
        return replace(compacted(state, entries, serials, state, copy), schema=layout.schema, model=model)

    with atomic_path(folder / FILE_NAME) as file, closing(Catalog(folder, file)) as copy:
        state, own_files = store.read(take)
        layout, entries = write_rows(state, replace(state.layout, folder=folder))
        model, serials = state.manifest.model if layout.coder else None, kept_serials(state, layout)
        copy.write(lambda: keeping_past(copy, state.manifest, whole, ends_past=True))
        copy.vacuum()
        for each in own_files:
            if each.part in (model, serials.part):
                _copy(each, folder)


def _copy_segments(state: Snapshot, layout: Layout) -> tuple[Layout, list[SegmentEntry]]:
    """One with removed rows is written anew, and so is a damaged index."""
    entries, asked_for = [], index_names(state.manifest.segments)
    with task("Copying", state.n_positions) as advance:
        for segment, mask in zip(state.segments, state.live_masks, strict=True):
            for part, file in segment.files.items() if mask is None or mask.any() else ():
                if (mask is None or part == segment.entry.codebook) and not (layout.folder / part.name).exists():
                    _copy(file, layout.folder)
            if mask is None:
                indexes = []
                for file in segment.index_files:
                    with suppress(DamageError):
                        indexes.append(_copy(file, layout.folder))
                entries.append(replace(segment.entry, indexes=tuple(indexes)))
            elif mask.any():
                entries.append(join(layout, [segment], [mask]))
            advance(len(segment))
    return layout, indexed_in_order(layout, entries, asked_for)


def _copy(file: OpenPart, folder: Path) -> Part:
    file.check_still_whole()
    file.check_content()
    return write_part(folder, file.part.name, np.frombuffer(file.data, np.uint8))
