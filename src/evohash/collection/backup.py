"""A copy of one committed state, made while others write."""

from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.parts import READ_BYTES, DamageError, OpenPart, writing_part
from evohash.collection.storage.replacing import check_target, new_collection_folder
from evohash.collection.storage.sides import SIDE_KINDS
from evohash.collection.storage.store import Store
from evohash.collection.storage.verify import MendableDamageError, verify
from evohash.runtime.atomic import atomic_path
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.runtime.wording import note


def backup(store: Store, target: Path, force: bool) -> None:
    """The copy is verified before it takes its name, so damage never replaces a sound backup."""
    store.catalog.check_open()
    if target.resolve().is_relative_to(store.folder.resolve()):
        raise ValueError(f"A backup of {store.folder} cannot lie in that folder. Choose another place than {target}.")
    check_target(target, force, [store.folder])
    with new_collection_folder(target, force, [store.folder]) as scratch:
        _copy_parts(_copy_catalog(store.folder, scratch), scratch)
        try:
            with closing(Store(scratch, False, store.n_jobs, 0)) as copy:
                verify(copy)
        except DamageError as error:
            problem = str(error).replace(str(scratch), str(store.folder))
            if not isinstance(error, MendableDamageError):
                raise DamageError(f"{problem} No backup was made.") from error
            note(f"{problem} The same holds for the backup.")


def _copy_catalog(folder: Path, scratch: Path) -> list[OpenPart]:
    """Commits wait for this step alone. It opens the files, which stay readable when a writer deletes them."""
    files = []
    with atomic_path(scratch / FILE_NAME) as path, closing(Catalog(folder)) as catalog, catalog.reading():
        for part in Manifest.from_json(catalog.manifest_json()).parts:
            with suppress(*[DamageError] * (part.suffix in SIDE_KINDS)):
                files.append(OpenPart(folder, part))
        catalog.copy_to(path)
    return files


def _copy_parts(files: list[OpenPart], scratch: Path) -> None:
    with task("Copying", sum(file.part.size for file in files)) as advance:
        for file in files:
            with writing_part(scratch, file.part.name) as writer:
                for span in spans(file.part.size, READ_BYTES):
                    file.check_still_whole()
                    writer.write(np.frombuffer(file.data, np.uint8)[span])
                    advance(span.stop - span.start)
