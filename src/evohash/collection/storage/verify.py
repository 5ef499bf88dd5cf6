"""Checking every stored byte against its checksum, and the index of ids against the segments."""

from contextlib import closing

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import check_fields
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.parts import DamageError, Part, damage, part_problem
from evohash.collection.storage.sides import SIDE_KINDS
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.runtime.progress import task


class MendableDamageError(DamageError):
    """It lies only in what `compact` derives anew."""


def verify(store: Store) -> None:
    store.catalog.check_open()
    # A connection of its own reads the disk, not pages that were cached before the damage.
    with closing(Catalog(store.folder)) as catalog:
        problems: dict[Part, str | None] = {}
        while True:  # again for the files that a writer has brought meanwhile
            with catalog.reading():
                manifest = Manifest.from_json(catalog.manifest_json())
            if not (unchecked := [part for part in manifest.parts if part not in problems]):
                break
            problems |= _check_parts(store, unchecked)
            if not any(problems[part] for part in manifest.parts):
                break
        found = {part: problem for part in manifest.parts if (problem := problems[part])}
        if any(part.suffix not in SIDE_KINDS for part in found):
            raise damage(store.folder, *found.values())
        with catalog.reading():
            catalog.check_file()
            state = store.load(Manifest.from_json(catalog.manifest_json()), catalog)
            if catalog.notes_checksum() != state.manifest.notes_checksum:
                raise catalog.damage("has notes that do not match their checksum")
            check_fields(catalog, state.manifest.fields)
            is_index_sound = _is_index_sound(catalog, state)
    if not is_index_sound and (state.id_kind != "int" or state.manifest.has_exact_index):
        raise catalog.damage("has a broken index of ids")
    if found or not is_index_sound:
        what = [f"the {SIDE_KINDS[part.suffix].title} ({problem})" for part, problem in found.items()]
        what += ["the index of ids"] * (not is_index_sound)
        raise MendableDamageError(
            f"The collection {store.folder} is damaged in {' and '.join(what)}. "
            "No rows are lost, and compact rebuilds what is damaged."
        )


def _check_parts(store: Store, parts: list[Part]) -> dict[Part, str | None]:
    problems = {}
    with task("Verifying", sum(part.size for part in parts)) as advance:
        for part in parts:
            problems[part] = part_problem(store.folder, part)
            advance(part.size)
    return problems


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
