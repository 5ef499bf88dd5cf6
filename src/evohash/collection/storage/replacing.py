"""Putting a new collection in its place only when it is whole, and never at the cost of anything but a collection."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evohash.collection.storage.catalog import FILE_NAME, is_collection
from evohash.collection.storage.segment import is_part_name
from evohash.collection.storage.store import CHECKPOINT_NAME, LOCK_NAME, lock_for_writing
from evohash.files.writing import check_parent
from evohash.runtime.atomic import sync_folder

CACHE_NAME = "pictures.sqlite"  # what a collection of pictures has worked out, and can work out again

_SCRATCH = ".writing-"
_OWN_NAMES = {FILE_NAME, f"{FILE_NAME}-journal", LOCK_NAME, CHECKPOINT_NAME, ".DS_Store"}
_OWN_NAMES |= {CACHE_NAME, f"{CACHE_NAME}-journal"}
_WAIT_SECONDS = 10


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(name.startswith(_SCRATCH) for name in os.listdir(path))


def check_target(
    target: Path, force: bool, inputs: Sequence[Path] = (), remedy: str = "Pass force=True to replace it"
) -> None:
    """The target may be absent or an empty folder; with `force`, a folder that holds a collection and no more."""
    if _is_empty_folder(target):
        return
    check_parent(target)
    if not os.path.lexists(target):
        return
    if not is_collection(target):
        raise FileExistsError(f"{target} exists and is not a collection, so it is never replaced. Choose another name.")
    if not force:
        raise FileExistsError(f"{target} exists. {remedy}.")
    for path in inputs:
        if path.resolve().is_relative_to(target.resolve()):
            raise ValueError(f"Replacing {target} would delete the input {path}. Choose another name.")
    for name in sorted(os.listdir(target)):
        if not (name in _OWN_NAMES or is_part_name(name) or name.startswith(_SCRATCH)):
            raise FileExistsError(f"Replacing {target} would delete {name}, which is no part of it. Move that first.")


@contextmanager
def new_collection_folder(target: Path, force: bool, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Yields a scratch folder to build in. On success it becomes `target`; on failure `target` is as it was."""
    real = target.resolve()
    # An empty folder may be a mount point or the user's working folder, so it is filled and not replaced.
    fill = _is_empty_folder(real)
    scratch = (real if fill else real.parent) / f"{_SCRATCH}{secrets.token_hex(6)}"
    scratch.mkdir()
    try:
        yield scratch
        check_target(target, force, inputs)  # a build takes long, and the target may have changed
        if is_collection(real):
            _swap(scratch, real)
        elif fill:
            for name in sorted(os.listdir(scratch), key=FILE_NAME.__eq__):  # the catalog, last, makes it a collection
                os.rename(scratch / name, real / name)
                sync_folder(real)
        else:
            os.rename(scratch, real)
            sync_folder(real.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(new: Path, target: Path) -> None:
    old = target.with_name(f"{target.name}.replaced-{secrets.token_hex(3)}")
    lock = lock_for_writing(target, _WAIT_SECONDS)  # a writer at work would lose what it has been promised
    if os.name == "nt":  # which cannot rename a folder with an open file
        lock.release()
    try:
        os.rename(target, old)
        os.rename(new, target)
    finally:
        if not target.exists():
            os.rename(old, target)
        lock.release()
    sync_folder(target.parent)
    shutil.rmtree(old, ignore_errors=True)
