"""Ids, vectors, fields and perhaps a model's codes in a folder. `evohash.Collection` adds pictures and exports."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np

from evohash.collection.browsing import as_record, pages
from evohash.collection.changes import Notes, add_rows, remove_rows, require_found
from evohash.collection.compressing import check_bits, compress
from evohash.collection.keywords import index_text, search_text
from evohash.collection.refit import warn_if_stale, why_stale
from evohash.collection.searching import neighbors, range_search, search, search_one
from evohash.collection.selecting import select
from evohash.collection.storage.backup import backup, verify
from evohash.collection.storage.catalog import FILE_NAME, Catalog
from evohash.collection.storage.compaction import compact, free_space
from evohash.collection.storage.ids import Ids, as_ids, is_one_id, of_kind
from evohash.collection.storage.manifest import Schema
from evohash.collection.storage.pinned import Pinned
from evohash.collection.storage.replacing import create_folder
from evohash.collection.storage.segment import hashers
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.collection.stored_fields import fields_of, update_fields
from evohash.files.fields import described
from evohash.runtime.atomic import as_path
from evohash.runtime.executor import executor_of
from evohash.runtime.locks import sure_block
from evohash.runtime.parameters import check_flag, check_number
from evohash.runtime.threads import check_jobs
from evohash.search.segments import Selection
from evohash.vectors.metric import Metric


class BaseCollection:
    def __init__(self, store: Store) -> None:
        if not isinstance(store, Store):
            raise TypeError("Use Collection.open(path) or Collection.create(path).")
        self._store = store

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        hasher: Any = None,
        *,
        metric: str | None = None,
        keep_vectors: bool = True,
        bits_per_dimension: float | None = None,
        n_jobs: int | None = -1,
    ) -> Self:
        """An empty, writable collection in a new or empty folder, with its own copy of the fitted `hasher`.

        Without a hasher it searches its vectors by `metric` ("euclidean" by default, "cosine" or "dot"), and has no
        codes until `refit` makes a model.
        With `keep_vectors=False` it stores codes alone, and cannot `get`, `refit` or rank by "exact".
        With `bits_per_dimension`, from 1 to 8, it is compressed as by `compress`, but for its newest rows.
        """
        keep_vectors = check_flag("keep_vectors", keep_vectors)
        if bits_per_dimension is not None:
            bits_per_dimension = check_bits(bits_per_dimension)
            if hasher is not None or not keep_vectors:
                raise ValueError("bits_per_dimension makes codes of its own. Leave out the hasher and keep_vectors.")
        if hasher is not None:
            schema = Schema.of(hashers().check_hasher(hasher, is_fitted=True), keep_vectors)
            if metric not in (None, hasher.metric):
                raise ValueError(f"The hasher was fitted for the metric {hasher.metric!r}, not {metric!r}.")
        elif keep_vectors:
            schema = Schema(
                Metric.named("euclidean" if metric is None else metric).name, bits_per_dimension=bits_per_dimension
            )
        else:
            raise ValueError("keep_vectors=False stores codes alone, so it needs a fitted hasher to make them.")
        check_jobs(n_jobs)
        create_folder(as_path(path), schema, hasher)
        return cls.open(path, writable=True, n_jobs=n_jobs)

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], *, writable: bool = False, n_jobs: int | None = -1, timeout: float = 10
    ) -> Self:
        """Open a collection. Several processes may have it open for writing, and take turns for each commit.

        A change waits `timeout` seconds for another writer's `transaction`, and then raises a TimeoutError.
        """
        timeout = timeout if timeout == math.inf else check_number("timeout", timeout, 0)
        db = cls(Store(as_path(path), n_jobs))
        try:
            db._store.open(check_flag("writable", writable), timeout)
        except BaseException:
            db.close()
            raise
        return db

    def close(self) -> None:
        """Let go of the files. Every change is on disk already."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Collection {str(self.path)!r}{', closed' if self._store.is_closed else ''}>"

    @property
    def path(self) -> Path:
        """The collection's folder, as an absolute path."""
        return self._store.folder

    @property
    def hasher(self) -> Any:
        """A copy of the model that made the stored codes, or None if `refit` has yet to make one."""
        state = self._store.snapshot()
        return deepcopy(state.hasher) if state.has_model else None

    @property
    def keeps_vectors(self) -> bool:
        """Whether the vectors are stored beside the codes. `get`, `refit` and exact distances need them."""
        return self._store.snapshot().keeps_vectors

    @property
    def needs_refit(self) -> bool:
        """Whether `refit` would give better codes: the rows have outgrown the model, or drifted away from it."""
        state = self._store.snapshot()
        return state.keeps_vectors and why_stale(state) is not None

    def info(self) -> dict[str, Any]:
        """Facts for people and programs, as a dict that JSON can hold. docs/reference/collections.md lists its keys."""
        state = self._store.snapshot()
        schema, recall = state.schema, state.measured_recall()
        return {
            "rows": len(state),
            "removed": state.n_removed,
            "segments": len(state.segments),
            "bytes": sum(part.size for part in state.manifest.parts) + (self.path / FILE_NAME).stat().st_size,
            "metric": schema.metric,
            "dimensions": schema.n_dimensions or None,
            "columns": list(schema.columns),
            "ids": schema.id_kind,
            "vectors": str(np.dtype(schema.dtype or "f4")) if schema.keeps_vectors else None,
            "recall": recall and round(recall, 4),
            "bits_per_dimension": schema.bits_per_dimension and round(schema.bits_per_dimension, 3),
            "best_recall": round(state.best_recall(10), 3) if state.layered else 1.0 if schema.keeps_vectors else None,
            "unindexed": state.n_unindexed or None,
            "fields": {name: described(kinds) for name, kinds in state.manifest.fields.kinds},
            "indexed_text": list(state.manifest.fields.indexed),
            "features": deepcopy(schema.recipe),
            "method": state.coder and state.coder.method,
            "n_bits": state.n_bits or None,
        }

    def __len__(self) -> int:
        return len(self._store.snapshot())

    def __contains__(self, id: object) -> bool:
        def is_found(state: Snapshot, catalog: Catalog) -> bool:
            try:
                ids = of_kind(as_ids([id]), state.id_kind)
            except ValueError:
                return False
            return bool(state.find(catalog, ids)[0] >= 0)

        return self._store.read(is_found)

    def __iter__(self) -> Iterator[Any]:
        """The ids in the order of adding. A replaced row counts as added last."""
        for segment, rows, _ in self._store.snapshot().live_rows():
            yield from segment.ids[rows].tolist()

    def count(self, where: Any = None) -> int:
        """How many rows match `where`, or how many there are."""
        return select(self._store, where)[1].n_allowed

    def select(self, where: Any = None, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
        """The rows that match `where`, in the order of adding: for each a dict of its "id" and its fields.

        It skips `offset` rows and returns at most `limit`. A field that is called "id" comes as "field.id".
        """
        return [as_record(*row) for page in pages(self._store, where, limit, offset) for row in page]

    def snapshot(self) -> Self:
        """A read-only view of the latest commit, for a `with` block. It has all the methods that read.

        It stays the same whatever is committed or compacted meanwhile, keeps no writer waiting, and is cheap to take.
        """
        return type(self)(Pinned(self._store))

    @sure_block
    def transaction(self) -> Generator[Self, None, None]:
        """A `with` block whose changes become one commit at its end, or none if it raises or the process dies.

        This thread's reads see the changes at once, and nobody else's do. Other writers wait, so keep it short.
        An error that leaves an inner block undoes only that one. `compact`, `refit` and copies cannot be part of it.
        """
        with self._store.transaction():
            yield self

    def add(self, X: Any, ids: Any = None, *, fields: Any = None, replace: bool = False, client: Any = None) -> Ids:
        """Add rows, block by block, and return their ids: a `range` if they came from the counter.

        `ids` are all integers or all strings. One that exists is an error, unless `replace` is true.
        `fields` are stored with the rows: a DataFrame, an Arrow table, a dict of columns or a list of dicts.
        With a Dask `client`, `X` is the path of a vector file or a list of them, and the workers encode.
        It warns, once the rows are stored, if the model no longer suits them; see `needs_refit`.
        """
        if X is None:
            raise ValueError("X must be rows of numbers, not None.")
        may_replace = check_flag("replace", replace)
        added = add_rows(self._store, X, ids, fields=fields, may_replace=may_replace, workers=executor_of(client))
        warn_if_stale(self._store.snapshot(), len(added))
        return added

    def update(self, ids: Any, fields: Any) -> None:
        """Set some fields of one row or of several. Their vectors, their places and their other fields stay.

        `fields` are given as to `add`. A single value in a dict goes to every row, and None makes a value missing.
        """
        update_fields(self._store, ids, fields)

    def remove(self, ids: Any = None, *, where: Any = None, missing_ok: bool = False) -> int:
        """Remove one id or several, the rows that match `where`, or those that both name. Returns how many went.

        If any id is unknown, nothing is removed, unless `missing_ok` is true. An empty `where` is an error.
        The space is freed once most stored rows are removed or replaced ones, or at once by `compact`.
        """
        if ids is None and where is None:
            raise ValueError("Name the rows to remove: give ids, or where.")
        return remove_rows(self._store, ids, where, missing_ok=check_flag("missing_ok", missing_ok))

    def fields(self, ids: Any) -> Any:
        """The stored fields of one id as a dict, or a list with a dict for each of several."""
        records = fields_of(self._store, ids)
        return records[0] if is_one_id(ids) else records

    def get(self, ids: Any) -> np.ndarray:
        """The stored vector of one id, or a row for each of several. If it is compressed, an estimate of that."""
        wanted = as_ids(ids)
        self._store.snapshot().need_vectors("get")
        state, positions = self._store.read(lambda at, catalog: (at, at.find(catalog, of_kind(wanted, at.id_kind))))
        vectors = state.vectors_at(require_found(wanted, positions), state.type_at(positions))
        return vectors[0] if is_one_id(ids) else vectors

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        rank: str | None = None,
        shortlist: int | None = None,
        where: Any = None,
        among: Any = None,
        client: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids, each of shape (queries, min(k, rows)), nearest first; ties in the order of adding.

        The distances are exact. `recall` is the mean share of the true k nearest to find: 0.99 by default, and 1 for
        an exact search. A lower one is quicker. In a compressed collection distances are estimates, the default recall
        is close to the best that it can reach, and a higher one is refused.
        `shortlist` takes that many rows by the model's codes instead, and ranks them on their vectors.
        `rank` may be "hamming", "weighted" or "asymmetric" to rank by the codes alone. A collection without vectors
        does so by default; one with vectors has the rank "exact". The asymmetric rank of cell-hash takes `recall` too:
        there it is the share to find of what a scan of all the codes would return.
        `where` limits the search by the rows' fields, as in `{"year": {"$gte": 2020}, "kind": "paper"}`.
        `among` limits it to some ids, of which unknown ones are ignored, or by a boolean for each id of `list(self)`.
        With a Dask `client`, its workers search.
        """
        state, rows = select(self._store, where, among)
        if (
            rank is None
            and shortlist is None
            and client is None
            and (found := search_one(state, rows, queries, k, recall))
        ):
            return found
        return search(state, rows, queries, k, rank, shortlist, recall, executor_of(client))

    def index_text(self, *fields: str) -> None:
        """Let `search_text` find the words of these fields, beside any named before. Every change keeps them current.

        It reads the rows that are there, and does nothing if the fields are indexed already. It needs SQLite's FTS5.
        """
        index_text(self._store, fields)

    def search_text(
        self,
        text: str | Sequence[str],
        k: int = 10,
        *,
        vectors: Any = None,
        recall: float | None = None,
        where: Any = None,
        among: Any = None,
    ) -> tuple[Any, Any]:
        """Scores and ids of up to k rows that have any of the words, best first. The score is BM25: larger is better.

        As from `search`, each has a row for each query: for one text an array of shape (1, found), and for a list of
        texts a list of arrays. A text is only words, and no sign in it is an operator. See docs/reference/fields.md.
        With `vectors`, one for each text, the 100 best rows by words and the 100 nearest (or k, if that is more) are
        fused: a row scores 1 / (60 + rank) in each list that it is in. The other options are those of `search`.
        """
        return search_text(self._store, text, k, vectors, recall, where, among)

    def range_search(
        self,
        queries: Any,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        where: Any = None,
        among: Any = None,
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each query, the distances and ids of all rows within `distance`, inclusive, nearest first.

        The distance is that of `search`, so under "dot" -0.8 asks for inner products of 0.8 or more.
        `recall` is the share to find of all such pairs of a query and a row, with the default and limits of `search`.
        `radius` asks instead for all rows whose codes differ from the query's in at most that many bits.
        """
        return range_search(*select(self._store, where, among), queries, radius, distance, recall)

    def neighbors(
        self, k: int = 10, *, recall: float | None = None, where: Any = None, among: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `search`, with every stored row as a query, in the order of adding. No row is its own neighbour.

        With `where` or `among`, only the rows that they allow are queries, and only those are found.
        """
        return neighbors(*select(self._store, where, among), k, recall)

    def compact(self, *, tables: bool | None = None) -> None:
        """Erase removed and replaced rows from the folder, join segments, and build or mend their indexes.

        `tables` says whether to store look-up tables for `range_search`. By default they stay if they are present.
        """
        compact(self._store, None if tables is None else check_flag("tables", tables))

    def verify(self) -> None:
        """Read every file, and raise a ValueError that names what is damaged."""
        self._store.check_open()
        verify(self.path)

    def backup(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Copy the latest commit to a new or empty folder and verify the copy, while others read and write.

        The copy is a collection like any other, with no trace of removed rows, and no more readable than this one.
        With `force` it replaces a collection that is there.
        """
        backup(self._store, as_path(path), check_flag("force", force))

    def compress(
        self,
        path: str | os.PathLike[str],
        *,
        recall: float | None = None,
        bits_per_dimension: float | None = None,
        queries: Any = None,
        force: bool = False,
    ) -> Self:
        """Write a copy with a few bits in place of each float, and return it open for writing. This one stays.

        It takes the fewest bits with which a search finds `recall` of the true 10 nearest, 0.95 by default, or else
        `bits_per_dimension`, from 1 to 8. The recall is measured on rows that the codes did not learn from, or on
        `queries`: give 100 or more real ones if they are unlike the rows. With `force` it replaces a collection.
        """
        compress(self._store, as_path(path), recall, bits_per_dimension, queries, check_flag("force", force))
        return self.open(path, writable=True, n_jobs=self._store.n_threads)


# For the packages that build on a collection. None of this is part of the public interface.


def snapshot_of(db: BaseCollection) -> Snapshot:
    return db._store.snapshot()


def rows_of(db: BaseCollection, where: Any) -> tuple[Snapshot, Selection]:
    return select(db._store, where)


def read_in(db: BaseCollection, work: Callable[[Snapshot, Catalog], Any]) -> Any:
    return db._store.read(work)


def pages_of(db: BaseCollection, where: Any, limit: int | None, offset: int, names: Sequence[str]) -> Iterator[list]:
    return pages(db._store, where, limit, offset, names)


def unknown_ids(db: BaseCollection, ids: Any) -> list[Any]:
    wanted = as_ids(ids)
    return wanted[db._store.read(lambda at, catalog: at.find(catalog, of_kind(wanted, at.id_kind))) < 0].tolist()


def fields_in(db: BaseCollection, ids: Any, names: Sequence[str] | None = None, *, missing_ok: bool = False) -> list:
    return fields_of(db._store, ids, names, missing_ok=missing_ok)


def notes_of(db: BaseCollection, prefix: str = "", shrink: Callable[[str, Any], Any] = lambda _, value: value) -> dict:
    """What `shrink` makes of the JSON values whose keys start with `prefix`, by the rest of their keys."""
    return db._store.read(lambda _, catalog: {key: shrink(key, value) for key, value in catalog.notes(prefix)})


def add_with_notes(db: BaseCollection, X: Any, ids: Any, notes: Notes, fields: Any = None) -> None:
    add_rows(db._store, X, ids, fields=fields, may_replace=True, notes=notes)


def remove_with_notes(db: BaseCollection, ids: Any, notes: Notes, *, missing_ok: bool = False) -> int:
    return remove_rows(db._store, ids, missing_ok=missing_ok, notes=notes)


@sure_block
def alone_in(db: BaseCollection, purpose: str) -> Generator[None, None, None]:
    """No compaction, refit or other such block runs beside this one."""
    with db._store.changing():
        with db._store.rewriting(purpose):
            yield
        free_space(db._store)
