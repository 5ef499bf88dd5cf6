"""Collections of pictures: following their folders, and choosing among copies.

A collection keeps a note for each folder, each picture and each file that is no picture, so that a second look
at a folder decodes only what has changed.
"""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from evohash.collection.changes import add_rows, remove_rows
from evohash.collection.collection import BaseCollection, store_of
from evohash.files.table import note
from evohash.pictures.describing import PictureTable, ReadFile, describe_files, table_of
from evohash.pictures.fitting import recipe_of
from evohash.pictures.folders import File, Listing, list_files, picture_path
from evohash.pictures.loading import pillow
from evohash.pictures.recipes import describer_of

PICTURES_PER_CHANGE = 1000

_FOLDER, _PICTURE, _SKIPPED = "folder:", "picture:", "skipped:"


def store_pictures(db: BaseCollection, table: PictureTable) -> None:
    """Add or replace the pictures and remember their folders, as one change."""
    notes: dict[str, Any] = {_FOLDER + folder: True for folder in table.listing.folders}
    for record in table.records:
        id, stamp = record.file.id, _stamp(record.file)
        if not record.problem:
            notes[_PICTURE + id] = {"stamp": stamp, "width": record.width, "height": record.height}
            notes[_SKIPPED + id] = None
        elif record.lasting:
            notes[_SKIPPED + id] = {"stamp": stamp, "problem": record.problem, "reader": _reader()}
    if len(table.ids):
        add_rows(store_of(db), table.vectors, table.ids, may_replace=True, notes=notes)
    elif notes:
        remove_rows(store_of(db), notes=notes)


def remembered_folders(db: BaseCollection) -> list[str]:
    return sorted(_notes(db, _FOLDER))


@dataclass
class Update:
    """What a look at folders did. `gone` counts the pictures whose files are deleted, whether or not pruned."""

    new: int = 0
    changed: int = 0
    unchanged: int = 0
    gone: int = 0
    skipped: dict[str, str] = field(default_factory=dict)


def update_pictures(
    db: BaseCollection, paths: Sequence[str | os.PathLike[str]], *, prune: bool = False, n_jobs: int | None = -1
) -> Update:
    """Take in what is new or changed. It is stored in batches, so an interrupted run is not repeated."""
    recipe = recipe_of(store_of(db).snapshot().model)
    listing = list_files(paths, leave_out=db.path)
    pictures, unreadable, present = _notes(db, _PICTURE), _notes(db, _SKIPPED), set(db)
    update, todo = Update(skipped=dict(listing.skipped)), []
    for id, file in listing.files.items():
        if id in present and pictures.get(id, {}).get("stamp") == _stamp(file):
            update.unchanged += 1
        elif id in unreadable and (unreadable[id]["stamp"], unreadable[id]["reader"]) == (_stamp(file), _reader()):
            update.skipped[id] = unreadable[id]["problem"]
        else:
            todo.append(file)

    if new_folders := set(listing.folders) - set(remembered_folders(db)):
        remove_rows(store_of(db), notes={_FOLDER + folder: True for folder in new_folders})
    if todo:
        describer = describer_of(recipe)
        described = describe_files(todo, describer.describe, describer.least_side, n_jobs)
        while batch := list(islice(described, PICTURES_PER_CHANGE)):
            table = table_of(batch, (len(batch), describer.dimensions), recipe, Listing())
            store_pictures(db, table)
            update.skipped |= table.skipped
            update.changed += len(present.intersection(table.ids))
            update.new += len(set(table.ids) - present)

    below = tuple(folder.rstrip("/") + "/" for folder in listing.folders)
    gone = [id for id in {*pictures, *unreadable} - set(listing.files) if id.startswith(below) and _is_deleted(id)]
    removed = sorted(present.intersection(gone))
    update.gone = len(removed)
    if prune and gone:
        remove_rows(store_of(db), removed, notes={kind + id: None for id in gone for kind in (_PICTURE, _SKIPPED)})
    return update


def _is_deleted(id: str) -> bool:
    """A file in a folder that cannot be read just now is not deleted."""
    try:
        return not stat.S_ISREG(picture_path(id).stat().st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def stored_pictures(db: BaseCollection) -> dict[str, ReadFile]:
    """Each picture's file as it was when it was read."""
    return {
        id: ReadFile(File(id, *facts["stamp"]), facts["width"], facts["height"])
        for id, facts in _notes(db, _PICTURE).items()
    }


def best_copy_first(db: BaseCollection, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each group in order of merit: most pixels, then a clearly larger file, then the oldest.

    Links, and files that have changed or gone since they were read, come last: they would not keep the picture.
    """
    stored = stored_pictures(db)
    stale = {id for group in groups for id in group if id in stored and not stored[id].file.is_current()}
    if stale:
        note(
            f"Changed or gone since they were added: {len(stale):,} of these pictures, such as {min(stale)}. "
            f"Before you delete anything, run: evohash add {db.path} --prune"
        )

    current = {id: picture for id, picture in stored.items() if id not in stale}
    return [np.array(_by_merit(group.tolist(), current), group.dtype) for group in groups]


def _by_merit(ids: list[str], current: dict[str, ReadFile]) -> list[str]:
    pictures = [current[id] for id in ids if id in current]
    largest_file: Counter[int] = Counter()
    for picture in pictures:
        largest_file[picture.pixels] = max(largest_file[picture.pixels], picture.file.size)

    def flaws(picture: ReadFile) -> tuple[Any, ...]:
        file, path = picture.file, picture_path(picture.file.id)
        # An edit often makes a file a little larger than its original, so only a clear gap in size counts.
        size = min(file.size / largest_file[picture.pixels], 0.8)
        return (path.resolve() != path, -picture.pixels, -size, file.modified_ns, -file.size, len(file.id), file.id)

    return [picture.file.id for picture in sorted(pictures, key=flaws)] + [id for id in ids if id not in current]


def _notes(db: BaseCollection, kind: str) -> dict[str, Any]:
    return {key.removeprefix(kind): value for key, value in store_of(db).notes(kind).items()}


def _stamp(file: File) -> list[int]:
    return [file.size, file.modified_ns]


def _reader() -> str:
    """Another version of the decoders may read what this one cannot."""
    return pillow().__version__
