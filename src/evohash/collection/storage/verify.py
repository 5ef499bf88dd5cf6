"""Checking every stored byte against its checksum, and the index of ids against the segments."""

from contextlib import closing
from pathlib import Path

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import check_fields
from evohash.collection.storage.old_formats import manifest_of, snapshot_at
from evohash.collection.storage.parts import DamageError, Part, damage, part_problem
from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.progress import task
from evohash.search.indexes import INDEXES


def verify(folder: Path) -> None:
    """Of the latest commit. A connection of its own reads the disk, not pages that were cached before the damage."""
    problems: dict[Part, str | None] = {}
    with closing(Catalog(folder)) as catalog:
        while True:  # again if a file went with a commit meanwhile
            parts = manifest_of(folder, catalog.read(catalog.manifest_json)).parts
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
