"""A store that stays at one commit. Every read of a collection works on it as it does on the store itself."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

from evohash.collection.storage.catalog import AsOf, Catalog
from evohash.collection.storage.past import HeldPast
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store

Result = TypeVar("Result")


class _PastEndedError(Exception):
    pass


class Pinned(Store):
    """One that is taken inside a transaction has the changes so far, and ends with the transaction's block."""

    _state: Snapshot
    _past: HeldPast | None
    _block: object

    def __init__(self, store: Store) -> None:
        super().__init__(store.folder, store.n_threads)
        store.check_open()
        if isinstance(store, Pinned):
            self._store: Store = store._store
            self._state, self._past, self._block = store._state, store._past, store._block
        elif transaction := store.own_transaction:
            self._store, self._state, self._past, self._block = store, store.snapshot(), None, transaction.blocks[-1]
        else:
            self._store, self._block = store, None
            self._state, self._past = _held(store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.is_closed, self._past = True, None
        vars(self).pop("_state", None)

    def check_open(self) -> None:
        if self.is_closed:
            raise ValueError(f"This snapshot of {self.folder} is closed. Read it inside its with block.")
        self._store.check_open()
        if self._block and self._block not in getattr(self._store.own_transaction, "blocks", ()):
            raise ValueError("A snapshot that is taken in a transaction serves only that block, and only its thread.")

    def check_writable(self) -> None:
        raise ValueError(f"A snapshot is for reading only. Make the change on the collection {self.folder} itself.")

    def check_outside(self, purpose: str) -> None:
        raise ValueError(f"{purpose} works on the latest commit. Call it on the collection, not on a snapshot.")

    def snapshot(self) -> Snapshot:
        self.check_open()
        if not (state := self._state).lease.holds():
            state.check_still_whole()
        return state

    def read(self, work: Callable[[Snapshot, Catalog], Result]) -> Result:
        state, past = self.snapshot(), self._past
        as_of = AsOf(state.manifest.past.n_records, state.n_positions + state.manifest.serials.n_dropped)

        def back_from(manifest: bytes, catalog: Catalog) -> Result:
            catalog.as_of = None if manifest == state.stored else as_of
            return work(state, catalog)

        def in_the_folder(manifest: bytes, catalog: Catalog) -> Result:
            if catalog.inode != state.inode:
                raise _PastEndedError
            if manifest != state.stored and (state.manifest.past.file or "").encode() not in manifest:
                raise _PastEndedError
            return back_from(manifest, catalog)

        if not (copy := state.own_catalog):
            try:
                return self._store.read_catalog(in_the_folder)
            except _PastEndedError:
                if not (copy := past.catalog() if past else None):
                    raise self._lost() from None
        return copy.read(lambda: back_from(copy.manifest_json(), copy))

    def _lost(self) -> ValueError:
        cause = "its transaction has rebuilt an index" if self._block else "another folder has taken its place"
        return ValueError(f"This snapshot of {self.folder} cannot be read any more: {cause}. Take a new one.")


def _held(store: Store) -> tuple[Snapshot, HeldPast | None]:
    """The latest state, and the file of its past. An old format has none, so its catalog is copied, once."""
    state = store.snapshot()
    while not state.own_catalog:
        if name := state.manifest.past.file:
            with suppress(FileNotFoundError, PermissionError):
                held = store.held_pasts.get(name) or store.held_pasts.setdefault(name, HeldPast(store.folder / name))
                return state, held
        state = store.read(partial(_copied, state, Catalog(store.folder, "")))
    return state, None


def _copied(wanted: Snapshot, copy: Catalog, latest: Snapshot, catalog: Catalog) -> Snapshot:
    if latest is wanted and not latest.own_catalog:  # else the file went with a commit meanwhile
        catalog.copy_into(copy)
        latest.own_catalog = copy
    return latest
