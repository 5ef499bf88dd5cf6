"""A collection's folder: making one, locking it, and putting one in another's place only when it is whole."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from evohash.collection.storage.catalog import FILE_NAME, Catalog, is_collection
from evohash.collection.storage.manifest import Manifest, Schema
from evohash.collection.storage.segment import write_model
from evohash.files.writing import check_parent
from evohash.runtime.atomic import SCRATCH, atomic_path, restrict, sync_folder
from evohash.runtime.extras import import_late
from evohash.search.indexes import INDEXES

LOCK_NAME, CHECKPOINT_NAME = "writer.lock", "refit.checkpoint"
CACHE_NAME = "pictures.sqlite"  # what a collection of pictures has worked out, and can work out again

DERIVED_NAMES = (CHECKPOINT_NAME, f"{CACHE_NAME}-journal", CACHE_NAME)  # they may hold traces of removed rows

_OWN_NAMES = {FILE_NAME, f"{FILE_NAME}-journal", LOCK_NAME, *DERIVED_NAMES}
# What file managers and file systems leave in folders unasked.
_CLUTTER = re.compile(r"(?i)\.DS_Store|\._.*|\.localized|Icon\r|(eh)?thumbs\.db|desktop\.ini|\.directory|lost\+found")
_SUFFIXES = ("codes", "vectors", "layered", "codebook", "ids", "safetensors")
_WAIT_SECONDS = 10


def _is_part_or_scratch(name: str) -> bool:
    found = re.fullmatch(r"[0-9a-f]{16}\.(\w+)", name)
    return found[1] in (*_SUFFIXES, *INDEXES) if found else name.startswith(SCRATCH)


def unlisted_files(folder: Path, listed: Container[str]) -> list[str]:
    """Files of ours that no manifest names. Whatever else lies in the folder is left alone."""
    return [name for name in os.listdir(folder) if name not in listed and _is_part_or_scratch(name)]


def _content(folder: Path) -> set[str]:
    return {name for name in os.listdir(folder) if not (name.startswith(SCRATCH) or _CLUTTER.fullmatch(name))}


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not _content(path) - {LOCK_NAME}


def writer_lock(folder: Path) -> Any:
    """filelock takes a while to import, and readers need none."""
    return import_late("filelock").FileLock(folder / LOCK_NAME, thread_local=False)


def acquire(lock: Any, timeout: float) -> None:
    try:
        lock.acquire(timeout)
    except TimeoutError as error:
        raise TimeoutError(
            f"{Path(lock.lock_file).parent} is locked: another writer has it open. "
            "Close that one, or try again when it has finished."
        ) from error


def create_folder(folder: Path, schema: Schema, hasher: Any, lock: Any) -> None:
    """An empty collection, with its `lock` held. It exists from the moment that its catalog is renamed into place.

    Of several that create it at once, the one that gets the lock does. The others are refused once they can open it.
    """
    is_new, deadline = not folder.exists(), time.monotonic() + _WAIT_SECONDS
    if is_new or _is_empty_folder(folder) or (folder / LOCK_NAME).exists():
        folder.mkdir(parents=True, exist_ok=True)
        while not (lock.is_locked or is_collection(folder)) and time.monotonic() < deadline:
            with suppress(TimeoutError):
                lock.acquire(0.05)
    if not (lock.is_locked and _is_empty_folder(folder)):
        remedy = "Open it with writable=True" if is_collection(folder) else "Give a new or an empty folder"
        raise FileExistsError(f"{folder} exists already. {remedy}.")
    try:
        sync_folder(folder.parent)
        manifest = Manifest(schema, None if hasher is None else write_model(folder, hasher))
        with atomic_path(folder / FILE_NAME) as scratch, closing(Catalog(folder, scratch)) as catalog:
            catalog.create(manifest)
    except BaseException:
        for name in [*unlisted_files(folder, ()), FILE_NAME]:
            (folder / name).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):
            (folder / LOCK_NAME).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()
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
        if not (name in _OWN_NAMES or _is_part_or_scratch(name)):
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
    acquire(lock := writer_lock(target), _WAIT_SECONDS)  # a writer at work would lose what it has been promised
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
