"""A collection's folder: making one, locking it, and putting one in another's place only when it is whole."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from evohash.collection.storage.catalog import FILE_NAME, Catalog, is_collection
from evohash.collection.storage.manifest import Manifest, Schema
from evohash.collection.storage.past import new_past
from evohash.collection.storage.segment import write_model
from evohash.collection.storage.writers import LOCK_NAMES, TURN_NAME, is_part_or_scratch, taking_turn, unlisted_files
from evohash.files.writing import check_parent
from evohash.runtime.atomic import SCRATCH, atomic_path, restrict, sync_folder

CHECKPOINT_NAME = "refit.checkpoint"
CACHE_NAME = "pictures.sqlite"  # what a collection of pictures has worked out, and can work out again

DERIVED_NAMES = (CHECKPOINT_NAME, f"{CACHE_NAME}-journal", CACHE_NAME)  # they may hold traces of removed rows

_OWN_NAMES = {FILE_NAME, f"{FILE_NAME}-journal", *LOCK_NAMES, *DERIVED_NAMES}
# What file managers and file systems leave in folders unasked.
_CLUTTER = re.compile(r"(?i)\.DS_Store|\._.*|\.localized|Icon\r|(eh)?thumbs\.db|desktop\.ini|\.directory|lost\+found")
_WAIT_SECONDS = 10


def _content(folder: Path) -> set[str]:
    return {name for name in os.listdir(folder) if not (name.startswith(SCRATCH) or _CLUTTER.fullmatch(name))}


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not _content(path) - {*LOCK_NAMES}


def create_folder(folder: Path, schema: Schema, hasher: Any) -> None:
    """An empty collection. It exists from the moment that its catalog is renamed into place.

    Of several that create it at once, the first to get the turn does. The others are refused once they can open it.
    """
    is_new = not folder.exists()
    if is_new or _is_empty_folder(folder) or ((folder / TURN_NAME).exists() and not is_collection(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with taking_turn(folder, _WAIT_SECONDS, is_brief=True):
                if _is_empty_folder(folder):
                    return _fill_empty(folder, schema, hasher)
        except BaseException:
            with suppress(OSError):
                for name in LOCK_NAMES if _is_empty_folder(folder) else ():
                    (folder / name).unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()
            raise
    remedy = "Open it with writable=True" if is_collection(folder) else "Give a new or an empty folder"
    raise FileExistsError(f"{folder} exists already. {remedy}.")


def _fill_empty(folder: Path, schema: Schema, hasher: Any) -> None:
    try:
        sync_folder(folder.parent)
        manifest = Manifest(schema, None if hasher is None else write_model(folder, hasher), past=new_past(folder))
        with atomic_path(folder / FILE_NAME) as scratch, closing(Catalog(folder, scratch)) as catalog:
            catalog.create(manifest)
    except BaseException:
        for name in () if is_collection(folder) else unlisted_files(folder, ()):  # else others may have opened it
            (folder / name).unlink(missing_ok=True)
        raise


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
    for name in sorted(_content(target)):
        if not (name in _OWN_NAMES or is_part_or_scratch(name)):
            raise FileExistsError(f"Replacing {target} would delete {name}, which is no part of it. Move that first.")


@contextmanager
def new_collection_folder(
    target: Path, force: bool, inputs: Sequence[Path] = (), sources: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yields a scratch folder to build in. On success it becomes `target`; on failure `target` is as it was.

    Its permissions are no wider than those of the collection that it replaces, nor than those of the `sources`.
    """
    real = target.resolve()
    like = [*sources, real, real / FILE_NAME]
    # An empty folder may be a mount point or the user's working folder, so it is filled and not replaced.
    fill = _is_empty_folder(real)
    scratch = (real if fill else real.parent) / f"{SCRATCH}{secrets.token_hex(6)}"
    scratch.mkdir()
    try:
        restrict(scratch, like)
        yield scratch
        for file in scratch.iterdir():
            restrict(file, like)
        check_target(target, force, inputs)  # a build takes long, and the target may have changed
        if is_collection(real):
            _swap(scratch, real)
        elif fill:
            for name in sorted(os.listdir(scratch), key=FILE_NAME.__eq__):  # the catalog, last, makes it a collection
                os.replace(scratch / name, real / name)
                sync_folder(real)
        else:
            os.rename(scratch, real)
            sync_folder(real.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(new: Path, target: Path) -> None:
    old = target.with_name(f"{target.name}.replaced-{secrets.token_hex(3)}")
    with taking_turn(target, _WAIT_SECONDS, is_brief=True) as turn:
        if os.name == "nt":  # which cannot rename a folder with an open file
            turn.close()
        try:
            os.rename(target, old)
            os.rename(new, target)
        finally:
            if not target.exists():
                os.rename(old, target)
    sync_folder(target.parent)
    shutil.rmtree(old, ignore_errors=True)
