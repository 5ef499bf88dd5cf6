"""A collection's folder: its latest snapshot for readers, and the lock and the clearing up for its one writer.

The writer's threads work side by side. Each writes its files by itself, and takes a short turn to commit them.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import FILE_NAME, Catalog, is_collection
from evohash.collection.storage.manifest import Manifest, NoModel, SegmentEntry
from evohash.collection.storage.parts import Part, damage, fresh_stem, measure_part, part_problem
from evohash.collection.storage.segment import Model, StoredSegment, is_part_name
from evohash.collection.storage.serials import Serials
from evohash.collection.storage.snapshot import Snapshot
from evohash.hashers.base import Hasher
from evohash.hashers.loading import load_hasher
from evohash.runtime.atomic import atomic_path, sync_folder
from evohash.runtime.extras import import_late
from evohash.search.vector_search import DEFAULT_RECALL

LOCK_NAME = "writer.lock"
CHECKPOINT_NAME = "refit.checkpoint"


def write_model(folder: Path, hasher: Hasher) -> Part:
    name = f"{fresh_stem()}.safetensors"
    hasher.save(folder / name)
    return measure_part(folder, name)


def load_model(folder: Path, model: Part | NoModel, n_jobs: int | None) -> Model:
    if isinstance(model, NoModel):
        return replace(model, n_jobs=n_jobs)
    if problem := part_problem(folder, model):
        raise damage(folder, problem)
    return load_hasher(folder / model.name).set_params(n_jobs=n_jobs)


def create_folder(folder: Path, model: Model, keep_vectors: bool) -> None:
    """An empty collection. It exists from the moment that its catalog is renamed into place."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        remedy = "Open it with writable=True" if is_collection(folder) else "Give a new or an empty folder"
        raise FileExistsError(f"{folder} exists already. {remedy}.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOCK_NAME).touch(exist_ok=False)  # of two processes that create the same collection, one stops here
    try:
        sync_folder(folder.parent)
        stored = model if isinstance(model, NoModel) else write_model(folder, model)
        manifest = Manifest(stored, keep_vectors, has_exact_index=True)
        with (
            atomic_path(folder / FILE_NAME) as scratch,
            closing(Catalog(folder, new_file=scratch)) as catalog,
            catalog.writing(),
        ):
            catalog.create_tables()
            catalog.put_manifest(manifest)
    except BaseException:
        for name in [*_unlisted(folder, set()), FILE_NAME, LOCK_NAME]:
            (folder / name).unlink(missing_ok=True)
        if is_new:
            folder.rmdir()
        raise


def _unlisted(folder: Path, listed: set[str]) -> list[str]:
    """Files of ours that no manifest names. Whatever else lies in the folder is left alone."""
    ours = (name for name in os.listdir(folder) if is_part_name(name) or name.startswith(".writing-"))
    return [name for name in ours if name not in listed]


def lock_for_writing(folder: Path, timeout: float) -> Any:
    filelock = import_late("filelock")  # it takes a while to import, and readers need no lock
    lock = filelock.FileLock(folder / LOCK_NAME, thread_local=False)
    try:
        lock.acquire(timeout)
    except filelock.Timeout as error:
        raise TimeoutError(
            f"{folder} is locked: another writer has it open. Close that one, or try again when it has finished."
        ) from error
    return lock


class Store:
    def __init__(self, folder: Path, writable: bool, n_jobs: int | None, timeout: float) -> None:
        if not is_collection(folder):
            reason = (
                f"it has no {FILE_NAME}. To make one, use `evohash build` or `create`"
                if folder.exists()
                else "there is no such folder"
            )
            raise FileNotFoundError(f"{folder} is not a collection: {reason}.")
        self.folder, self.n_jobs = folder, n_jobs
        self._latest: tuple[tuple[int, int], bytes, Snapshot] | None = None  # with its version and manifest
        self.field_columns: dict[Any, Any] = {}  # what filters keep in memory from one snapshot to the next
        self.claims: list[set[SegmentEntry]] = []  # the segments that each long job will replace
        self.one_rewrite = threading.Lock()  # held by a refit or a compaction
        self._turn = threading.Condition(threading.Lock())
        self._n_jobs_at_work, self._is_closing = 0, False
        self._once_listed: set[str] = set()
        self.catalog = Catalog(folder)
        self._writer_lock, self._locked_as = None, self.catalog.identity()
        try:
            if writable:
                self._writer_lock = lock_for_writing(folder, timeout)
                self._locked_as = self.catalog.identity()
                self._sweep()
            self.snapshot()
        except BaseException:
            self.close()
            raise

    @property
    def _is_inherited(self) -> bool:
        """A forked child shares its parent's lock on the folder, and may find `_turn` taken for good."""
        return self._locked_as[0] != os.getpid()

    def close(self) -> None:
        self._is_closing = True
        with nullcontext() if self._is_inherited else self._turn:
            while self._n_jobs_at_work and not self._is_inherited:
                self._turn.wait()
            self.catalog.close()
            self._latest = None
            if self._writer_lock and not self._is_inherited:
                self._writer_lock.release()

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """The latest state, with the catalog held at it. Keep the block short: a writer's commit waits for it."""
        with self.catalog.reading():
            text, latest = self.catalog.manifest_json(), self._latest
            state = latest[2] if latest and latest[1] == text else self.load(Manifest.from_json(text), self.catalog)
            self._latest = self.catalog.version(), text, state
            state.check_still_whole()
            yield state

    def snapshot(self) -> Snapshot:
        """The latest state. It takes microseconds if nothing has been committed since the last call."""
        if (latest := self._latest) and latest[0] == self.catalog.version():
            latest[2].check_still_whole()
            return latest[2]
        with self.reading() as state:
            return state

    def load(self, manifest: Manifest, catalog: Catalog | None) -> Snapshot:
        """Opens only what the previous snapshot lacks. Without a catalog, no row counts as removed."""
        previous = latest[2] if (latest := self._latest) else None
        if previous is not None and previous.manifest.model == manifest.model:
            model, opened = previous.model, {segment.entry: segment for segment in previous.segments}
        else:
            model, opened = load_model(self.folder, manifest.model, self.n_jobs), {}
        segments = [
            opened.get(entry) or StoredSegment(self.folder, entry, manifest.id_kind, model)
            for entry in manifest.segments
        ]
        n_positions = sum(map(len, segments))
        if catalog is None:
            removed_bits = np.zeros(n_positions // 64 + 1, np.uint64).view(np.uint8)  # whole words, as the catalog's
        else:
            removed_bits = catalog.removed_bits(n_positions, manifest.removed_checksum)
        has_serials = previous is not None and previous.manifest.serials == manifest.serials
        serials = previous.serials if previous is not None and has_serials else Serials(self.folder, manifest.serials)
        return Snapshot(self.folder, manifest, model, segments, serials, removed_bits)

    def notes(self, prefix: str = "", shrink: Callable[[str, Any], Any] = lambda _, value: value) -> dict[str, Any]:
        """What `shrink` makes of the JSON values whose keys start with `prefix`, by the rest of their keys."""
        with self.reading():
            notes = ((key.removeprefix(prefix), value) for key, value in self.catalog.notes(prefix))
            return {key: shrink(key, value) for key, value in notes}

    def summary(self) -> dict[str, Any]:
        state = self.snapshot()
        return {
            "rows": len(state),
            "removed": state.n_removed,
            "segments": len(state.segments),
            "bytes": sum(part.size for part in state.manifest.parts) + self.catalog.path.stat().st_size,
            "ids": state.id_kind,
            "vectors": str(state.vector_dtype) if state.keeps_vectors else None,
            "recall": (recall := state.measured_recall(DEFAULT_RECALL)) and round(recall, 4),
            "unindexed": state.n_unindexed or None,
            "fields": {name: " or ".join(kinds) or "missing" for name, kinds in state.manifest.fields.kinds},
        }

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around a whole change. The files that it writes are not swept away before it ends, nor does `close` end."""
        self.catalog.check_open()
        if self._writer_lock is None or self._locked_as != self.catalog.identity():
            cause = " in this forked process: its parent is the writer" * bool(self._writer_lock and self._is_inherited)
            raise ValueError(
                f"{self.folder} is open for reading only{cause}. Use Collection.open(path, writable=True)."
            )
        with self._turn:
            if self._is_closing:
                raise self.catalog.closed()
            self._n_jobs_at_work += 1
        try:
            yield
        finally:
            with self._turn:
                self._n_jobs_at_work -= 1
                self._turn.notify_all()
                with suppress(OSError, ValueError):  # the next change sweeps again
                    self._sweep()

    @contextmanager
    def changing(self) -> Iterator[Snapshot]:
        """Within `working`: the state, which no other thread changes meanwhile. Commit through `catalog.writing`."""
        with self._turn:
            state = self.snapshot()
            self._once_listed.update(part.name for part in state.manifest.parts)
            yield state

    @contextmanager
    def claiming(self) -> Iterator[set[SegmentEntry]]:
        """A set to fill within `changing`. No other job starts to join the segments in it."""
        claim: set[SegmentEntry] = set()
        with self._turn:
            self.claims.append(claim)
        try:
            yield claim
        finally:
            with self._turn:
                self.claims = [other for other in self.claims if other is not claim]

    def _sweep(self) -> None:
        """Delete what a change replaced or a failed one left. Only the catalog knows whether a commit happened."""
        with self.catalog.reading():
            listed = {part.name for part in Manifest.from_json(self.catalog.manifest_json()).parts}
        # A file that was never listed may be the work of a change that is still under way.
        names = self._once_listed - listed if self._n_jobs_at_work else _unlisted(self.folder, listed)
        if names:
            sync_folder(self.folder)  # the commit must outlast a power cut before the old files may go
        for name in names:
            with suppress(OSError):  # Windows keeps a file that a reader has mapped
                (self.folder / name).unlink()
        self._once_listed &= listed
