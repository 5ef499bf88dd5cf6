"""Keeping a collection in step with its folders.

A collection keeps a note for each folder, each picture and each file that is no picture, so that a second look
at a folder decodes only what has changed.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.collection import (
    BaseCollection,
    add_with_notes,
    alone_in,
    fields_in,
    notes_of,
    remove_with_notes,
    snapshot_of,
)
from evohash.pictures.describing import PictureTable, ReadFile, describe_files, recipe_of
from evohash.pictures.exclusions import Exclusions
from evohash.pictures.folders import File, Listing, digest_if_readable, list_files, picture_id, picture_path
from evohash.pictures.loading import pillow
from evohash.pictures.remembering import memory_of
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_imap

PICTURES_PER_CHANGE = 1000

_FOLDER, _PICTURE, _SKIPPED = "folder:", "picture:", "skipped:"
_EXCLUDE = "exclude:"
_LOADER = 2  # raised whenever `load_picture` learns to read more


@dataclass
class Update:
    """What a look at folders did. `gone` counts the pictures whose files are deleted, whether or not pruned."""

    new: int = 0
    changed: int = 0
    unchanged: int = 0
    moved: int = 0
    gone: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    excluded: int = 0


def store_pictures(db: BaseCollection, table: PictureTable) -> None:
    """Fill a new collection."""
    _store(db, table.records, table.vectors, more=_notes_on(db, table.listing))
    if table.memory:
        table.memory.save_in(db.path)


def remembered_folders(db: BaseCollection) -> list[str]:
    return sorted(notes_of(db, _FOLDER))


def stored_pictures(db: BaseCollection) -> dict[str, ReadFile]:
    """Each picture's file as it was when it was read. Format 1 has no digest."""

    def record(id: str, facts: dict[str, Any]) -> ReadFile:
        return ReadFile(File(id, *facts["stamp"]), facts["width"], facts["height"], facts.get("digest"))

    return notes_of(db, _PICTURE, record)


def update_pictures(
    db: BaseCollection, paths: Sequence[str | os.PathLike[str]], *, prune: bool = False, n_jobs: int | None = -1
) -> Update:
    """Take in what is new or changed. It is stored in batches, so an interrupted run is not repeated."""
    # A second update would decode the same files, and a compaction would delete the memory that this one writes.
    with alone_in(db, "Updating pictures"):
        return _update(db, paths, prune, n_jobs)


def _update(db: BaseCollection, paths: Sequence[str | os.PathLike[str]], prune: bool, n_jobs: int | None) -> Update:
    recipe = recipe_of(snapshot_of(db).schema)
    patterns, folders = ([picture_path(id) for id in notes_of(db, kind)] for kind in (_EXCLUDE, _FOLDER))
    exclusions = Exclusions.remembered(patterns, folders, list(map(Path, paths)))
    listing = list_files(paths, leave_out=db.path, exclusions=exclusions)
    pictures, unreadable, present = stored_pictures(db), notes_of(db, _SKIPPED), set(db)
    update, todo = Update(skipped=dict(listing.skipped), excluded=listing.n_excluded), []
    for id, file in listing.files.items():
        if id in present and id in pictures and pictures[id].file == file:
            update.unchanged += 1
        elif id in unreadable and (unreadable[id]["stamp"], unreadable[id]["reader"]) == (_stamp(file), _reader()):
            update.skipped[id] = unreadable[id]["problem"]
        else:
            todo.append(file)

    _store(db, [], None, more=_notes_on(db, listing))
    if todo:
        with memory_of(db.path) if db.keeps_vectors else nullcontext() as memory:
            if memory:
                known = [picture for id, picture in pictures.items() if id in present and picture.digest]
                moves = _find_moves([file for file in todo if file.id not in present], known, n_jobs)
                for span in spans(len(moves), PICTURES_PER_CHANGE):
                    _move(db, moves[span])
                update.moved, moved = len(moves), {new.file.id for _, new in moves}
                present -= {old for old, _ in moves}
                todo = [file for file in todo if file.id not in moved]
            for records, vectors in describe_files(todo, recipe, PICTURES_PER_CHANGE, memory, n_jobs) if todo else ():
                ids = [record.file.id for record in records if not record.problem]
                with db.transaction():  # or another writer's update of the fields might be lost
                    _store(db, records, vectors[:, 0], fields=_fields_of(db, ids))
                update.skipped |= {record.file.id: record.problem for record in records if record.problem}
                update.changed += len(present.intersection(ids))
                update.new += len(set(ids) - present)

    below = tuple(folder.rstrip("/") + "/" for folder in listing.folders)
    gone = [id for id in {*pictures, *unreadable} - set(listing.files) if id.startswith(below) and _is_deleted(id)]
    update.gone = len(present.intersection(gone))
    if prune and gone:
        forget_pictures(db, gone, missing_ok=True)
    return update


def _move(db: BaseCollection, moves: list[tuple[str, ReadFile]]) -> None:
    """A picture that another writer has just removed stays so until the next update."""
    with db.transaction():
        if present := {old: new for old, new in moves if old in db}:
            _store(db, list(present.values()), db.get(olds := list(present)), fields=_fields_of(db, olds))
            forget_pictures(db, olds)


def forget_pictures(db: BaseCollection, ids: Sequence[str], *, missing_ok: bool = False) -> int:
    notes = {kind + id: None for id in ids for kind in (_PICTURE, _SKIPPED)}
    return remove_with_notes(db, ids, notes, missing_ok=missing_ok)


def _notes_on(db: BaseCollection, listing: Listing) -> list[str]:
    """The keys for those of its folders and patterns that are not remembered yet."""
    kinds = {_FOLDER: listing.folders, _EXCLUDE: [picture_id(Path(each)) for each in listing.exclusions.patterns]}
    return [kind + name for kind, names in kinds.items() for name in sorted(set(names) - set(notes_of(db, kind)))]


def _store(
    db: BaseCollection, records: list[ReadFile], vectors: Any, *, more: Sequence[str] = (), fields: Any = None
) -> None:
    """Add or replace the pictures and remember `more` keys, as one change."""
    notes: dict[str, Any] = dict.fromkeys(more, True)
    for record in records:
        id, stamp = record.file.id, _stamp(record.file)
        if not record.problem:
            facts = {"width": record.width, "height": record.height, "digest": record.digest}
            notes[_PICTURE + id], notes[_SKIPPED + id] = {"stamp": stamp, **facts}, None
        elif record.lasting:
            notes[_SKIPPED + id] = {"stamp": stamp, "problem": record.problem, "reader": _reader()}
    if ids := [record.file.id for record in records if not record.problem]:
        add_with_notes(db, vectors, np.array(ids, object), notes, fields)
    elif notes:
        remove_with_notes(db, None, notes)


def _fields_of(db: BaseCollection, ids: list[str]) -> list[dict[str, Any]] | None:
    """Those that a user gave to the rows, which a changed or moved picture keeps."""
    has_fields = snapshot_of(db).manifest.fields.kinds
    return [each or {} for each in fields_in(db, ids, missing_ok=True)] if has_fields else None


def _find_moves(files: list[File], known: list[ReadFile], n_jobs: int | None) -> list[tuple[str, ReadFile]]:
    """The old id and the new record of each file with the very bytes of a picture whose own file is gone."""
    sizes, lost = {file.size for file in files}, dict[str | None, list[ReadFile]]()
    for picture in known:
        if picture.file.size in sizes and _is_deleted(picture.file.id):
            lost.setdefault(picture.digest, []).append(picture)
    sizes = {pictures[0].file.size for pictures in lost.values()}
    files = [file for file in files if file.size in sizes]

    moves = []
    with task("Looking for moved pictures", len(files), is_shown=bool(files)) as advance:
        for file, digest in zip(files, thread_imap(digest_if_readable, files, n_jobs), strict=True):
            if digest and lost.get(digest):
                old = lost[digest].pop(0)
                moves.append((old.file.id, replace(old, file=file)))
            advance(1)
    return moves


def _is_deleted(id: str) -> bool:
    """A file in a folder that cannot be read just now is not deleted."""
    try:
        return not stat.S_ISREG(picture_path(id).stat().st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def _stamp(file: File) -> list[int]:
    return [file.size, file.modified_ns]


def _reader() -> str:
    """Another version of the decoders may read what this one cannot."""
    return f"{pillow().__version__} {_LOADER}"
