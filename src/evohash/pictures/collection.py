"""Collections of pictures: fitting on them, following their folders, and choosing among copies.

A collection keeps a note for each folder, each picture and each file that is no picture, so that a second look
at a folder decodes only what has changed.
"""

import math
import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from evohash.files.table import note
from evohash.hashers.registry import method_of
from evohash.pictures.describing import Outcome, PictureTable, describe_files, gather
from evohash.pictures.folders import File, Listing, list_files, picture_path
from evohash.pictures.loading import pillow
from evohash.pictures.recipes import Recipe, describer_of
from evohash.pictures.synthetic import stand_in_rows
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

if TYPE_CHECKING:
    from evohash.collection.collection import Collection
    from evohash.hashers.base import Hasher

LEAST_TRAINING_ROWS = 300
LEAST_TUNING_ROWS = 5000
PICTURES_PER_CHANGE = 1000

# Cosine distances; docs/measurements/pictures.md says how they were chosen.
DUPLICATE_THRESHOLDS = {"gist": 0.02, "dinov2": 0.03}

_FOLDER, _PICTURE, _SKIPPED = "folder:", "picture:", "skipped:"


def recipe_of(hasher: "Hasher") -> Recipe:
    if not hasher.feature_recipe_:
        raise ValueError(
            "The model was fitted on vectors, so it does not know how to describe a picture. "
            "Give it vectors, or fit or build on a folder of pictures."
        )
    return hasher.feature_recipe_


def fit_on_pictures(hasher: "Hasher", table: PictureTable, y: Any = None, **options: Any) -> "Hasher":
    return fit_on_features(hasher, table.vectors, table.recipe, y, **options)


def fit_on_features(hasher: "Hasher", rows: Rows, recipe: Recipe, y: Any = None, **options: Any) -> "Hasher":
    """Fit, and store the recipe. Few rows are filled up with made-up ones, so that the code serves later pictures."""
    count = len(rows)
    if (missing := max(LEAST_TRAINING_ROWS, 2 * hasher.n_bits) - count) > 0:
        rows = np.vstack([rows[:], stand_in_rows(recipe, rows[:], missing)])
        y = None if y is None else [*y, *[-1] * missing]
    is_supervised = y is not None or options.get("pairs") is not None
    with _untuned(hasher) if count < LEAST_TUNING_ROWS and not is_supervised else nullcontext():
        hasher.fit(rows, y, **options)
    hasher.feature_recipe_, hasher.n_training_rows_ = recipe, count
    return hasher


@contextmanager
def _untuned(hasher: "Hasher") -> Iterator[None]:
    """Hold rank-hash at its ITQ start, unless the user chose its steps. The parameter is put back for `refit`.

    Tuning on few pictures learns them by heart: their edited copies and later pictures then get worse codes.
    """
    steps = hasher.get_params().get("n_steps")
    if method_of(hasher) != "rank-hash" or steps != type(hasher)().get_params()["n_steps"]:
        yield
        return
    hasher.set_params(n_steps=0)
    try:
        yield
    finally:
        hasher.set_params(n_steps=steps)


def store_pictures(db: "Collection", table: PictureTable) -> None:
    """Add or replace the pictures and remember their folders, as one change."""
    notes: dict[str, Any] = {_FOLDER + folder: True for folder in table.listing.folders}
    for outcome in table.outcomes:
        id, stamp = outcome.file.id, _stamp(outcome.file)
        if not outcome.problem:
            notes[_PICTURE + id] = {"stamp": stamp, "width": outcome.width, "height": outcome.height}
            notes[_SKIPPED + id] = None
        elif outcome.lasting:
            notes[_SKIPPED + id] = {"stamp": stamp, "problem": outcome.problem, "reader": _reader()}
    if len(table.ids):
        db._change(table.vectors, table.ids, replace=True, notes=notes)
    elif notes:
        db._change(notes=notes)


def remembered_folders(db: "Collection") -> list[str]:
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
    db: "Collection", paths: Sequence[str | os.PathLike[str]], *, prune: bool = False, n_jobs: int | None = -1
) -> Update:
    """Take in what is new or changed. It is stored in batches, so an interrupted run is not repeated."""
    recipe = recipe_of(db.hasher)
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
        db._change(notes={_FOLDER + folder: True for folder in new_folders})
    if todo:
        describer = describer_of(recipe)
        described = describe_files(todo, describer.describe, describer.least_side, n_jobs)
        while batch := list(islice(described, PICTURES_PER_CHANGE)):
            table = gather(batch, (len(batch), describer.dimensions), recipe, Listing())
            store_pictures(db, table)
            update.skipped |= table.skipped
            update.changed += len(present.intersection(table.ids))
            update.new += len(set(table.ids) - present)

    below = tuple(folder.rstrip("/") + "/" for folder in listing.folders)
    gone = [id for id in {*pictures, *unreadable} - set(listing.files) if id.startswith(below) and _is_deleted(id)]
    removed = sorted(present.intersection(gone))
    update.gone = len(removed)
    if prune and gone:
        db._change(remove=removed, notes={kind + id: None for id in gone for kind in (_PICTURE, _SKIPPED)})
    return update


def _is_deleted(id: str) -> bool:
    """A file in a folder that cannot be read just now is not deleted."""
    try:
        return not stat.S_ISREG(picture_path(id).stat().st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def duplicate_limits(hasher: "Hasher") -> tuple[int, float | None]:
    """The default radius in bits and threshold of `duplicates`. The thresholds hold for cosine distance alone."""
    is_cosine = Metric.named(hasher.metric).ignores_length
    threshold = DUPLICATE_THRESHOLDS.get(recipe_of(hasher)["name"]) if is_cosine else None
    return math.ceil(hasher.n_bits / 8), threshold


def stored_pictures(db: "Collection") -> dict[str, Outcome]:
    """Each picture's file as it was when it was read."""
    return {
        id: Outcome(File(id, *facts["stamp"]), facts["width"], facts["height"])
        for id, facts in _notes(db, _PICTURE).items()
    }


def best_copy_first(db: "Collection", groups: Sequence[np.ndarray]) -> list[np.ndarray]:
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


def _by_merit(ids: list[str], current: dict[str, Outcome]) -> list[str]:
    pictures = [current[id] for id in ids if id in current]
    largest_file: Counter[int] = Counter()
    for picture in pictures:
        largest_file[picture.pixels] = max(largest_file[picture.pixels], picture.file.size)

    def flaws(picture: Outcome) -> tuple[Any, ...]:
        file, path = picture.file, picture_path(picture.file.id)
        # An edit often makes a file a little larger than its original, so only a clear gap in size counts.
        size = min(file.size / largest_file[picture.pixels], 0.8)
        return (path.resolve() != path, -picture.pixels, -size, file.modified_ns, -file.size, len(file.id), file.id)

    return [picture.file.id for picture in sorted(pictures, key=flaws)] + [id for id in ids if id not in current]


def _notes(db: "Collection", kind: str) -> dict[str, Any]:
    return {key.removeprefix(kind): value for key, value in db._notes(kind).items()}


def _stamp(file: File) -> list[int]:
    return [file.size, file.modified_ns]


def _reader() -> str:
    """Another version of the decoders may read what this one cannot."""
    return pillow().__version__
