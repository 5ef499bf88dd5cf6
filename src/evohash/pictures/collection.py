"""`PictureCollection`: a collection whose rows are picture files."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from evohash.collection.collection import BaseCollection, snapshot_of
from evohash.collection.storage.manifest import Schema
from evohash.collection.storage.replacing import check_target, new_collection_folder
from evohash.files.writing import check_parent
from evohash.hashers.attachment import check_hasher
from evohash.hashers.base import Hasher
from evohash.hashers.registry import DEFAULT_METHOD, make_hasher
from evohash.hashers.traits import check_params
from evohash.pictures.advice import Copy
from evohash.pictures.describing import describe_listing, describer_of, make_recipe, recipe_of
from evohash.pictures.duplicates import find_copies
from evohash.pictures.exclusions import Exclusions
from evohash.pictures.fitting import fit_on_features
from evohash.pictures.folders import id_of, list_files, picture_path
from evohash.pictures.galleries import write_duplicates_gallery
from evohash.pictures.loading import UnreadablePictureError, load_picture, picture_of, pillow
from evohash.pictures.trashing import Trashed, carry_out, plan_of, plan_of_table, read_table
from evohash.pictures.updating import Update, forget_pictures, remembered_folders, store_pictures, update_pictures
from evohash.runtime.atomic import as_path
from evohash.runtime.parameters import check_flag, check_integer
from evohash.runtime.threads import serial_blas, thread_count, thread_map
from evohash.runtime.wording import note

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Hits = tuple[np.ndarray, np.ndarray]  # one query's distances and ids

COPY_DISTANCE = 0.04  # the cosine distance of gist within which a turned picture is taken for a copy


class PictureCollection:
    """The pictures of some folders, to search and to find duplicates in. Get one from `create` or `open`.

    A picture's id is its absolute path. No picture is ever changed or deleted, and only `trash` moves any. The folder
    is the one that `evohash build` makes, and `Collection.open` gives its vectors, fields, `refit` and `backup`.
    """

    def __init__(self, db: BaseCollection) -> None:
        if not isinstance(db, BaseCollection):
            raise TypeError("Use PictureCollection.open(path) or PictureCollection.create(path, pictures).")
        state = snapshot_of(db)
        self._db, self._recipe, self._n_jobs = db, recipe_of(state.schema), state.n_threads

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        pictures: Paths,
        *,
        exclude: Paths = (),
        features: str = "gist",
        hasher: Hasher | None = None,
        force: bool = False,
        n_jobs: int | None = -1,
    ) -> Self:
        """Read folders and picture files, learn a model, and store them in a new, writable collection.

        `features` is "gist", "dinov2" or "dinov2:FOLDER". `hasher` gives the method and parameters of the model: by
        default a 64-bit rank-hash for cosine distance. A warning counts the files that had to be skipped.
        With `force`, a collection at `path` is replaced once the new one is whole.
        `exclude` gives names or paths to leave out, with * and ?, which `update` remembers.
        """
        target, paths = Path(path).expanduser(), _paths(pictures)
        thread_count(n_jobs)
        check_target(target, check_flag("force", force), paths)
        if hasher is None:
            hasher = make_hasher(DEFAULT_METHOD, metric="cosine", random_state=0, n_jobs=n_jobs)
        check_params(hasher := clone(check_hasher(hasher)))
        listing = list_files(paths, leave_out=target, exclusions=Exclusions.typed(_listed(exclude, "exclude")))
        table = describe_listing(listing, make_recipe(features), n_jobs, with_memory=True)
        if skipped := table.skipped:
            first = min(skipped)
            note(f"Skipped {len(skipped):,} files or folders, such as {first}: {skipped[first]}. update() lists all.")
        if not len(table.ids):
            raise ValueError(f"Found no picture that can be read in {', '.join(map(str, paths)) or 'an empty list'}.")
        fit_on_features(hasher, table.vectors, table.recipe)
        with (
            new_collection_folder(target, force, paths) as folder,
            BaseCollection.create(folder, hasher, n_jobs=n_jobs) as db,
        ):
            store_pictures(db, table)
        return cls.open(target, writable=True, n_jobs=n_jobs)

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], *, writable: bool = False, n_jobs: int | None = -1, timeout: float = 10
    ) -> Self:
        """Open a collection of pictures. Only `update`, `remove` and `trash` need it `writable`."""
        db = BaseCollection.open(path, writable=writable, n_jobs=n_jobs, timeout=timeout)
        try:
            return cls(db)
        except ValueError:
            db.close()
            raise

    def close(self) -> None:
        """Let go of the files. Every change is on disk already."""
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Picture{repr(self._db)[1:]}"

    @property
    def path(self) -> Path:
        """The collection's folder, as an absolute path."""
        return self._db.path

    def __len__(self) -> int:
        return len(self._db)

    def __iter__(self) -> Iterator[str]:
        return iter(self._db)

    def __contains__(self, picture: object) -> bool:
        return isinstance(picture, str | os.PathLike) and id_of(picture, self._db) in self._db

    def search(
        self, queries: Any, k: int = 10, *, turned: bool | None = None, where: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids, each of shape (queries, min(k, pictures)), nearest first.

        `queries` is a path, a Pillow image, or a list of them. With gist, turned and mirrored copies are found too.
        `turned=True` ranks every picture by its nearest turn, with any features, and False takes the queries only as
        they are. `where` is that of `Collection.search`.
        """
        k, schema, describer = check_integer("k", k, 1), snapshot_of(self._db).schema, describer_of(self._recipe)
        limit = turned_limit(schema, None if turned is None else check_flag("turned", turned), schema.keeps_vectors)
        is_one = isinstance(queries, str | bytes | np.ndarray) or not isinstance(queries, Iterable)
        pictures = [queries] if is_one else list(queries)
        if not pictures:
            raise ValueError("queries is empty. Give a path or a Pillow image.")
        for picture in pictures:
            if isinstance(picture, pillow().Image):
                picture.load()  # here, since one image may be given twice and loading is not safe on threads

        def describe(query: Any) -> np.ndarray:
            return describer.turns(_image_of(query, describer.least_side), limit is not None)

        def find(rows: np.ndarray) -> list[Any]:
            return list(zip(*self._db.search(rows, k, where=where), strict=True))

        with serial_blas():
            vectors = np.array(thread_map(describe, pictures, self._n_jobs))
        distances, ids = zip(*search_turns(vectors, find, k, limit), strict=True)
        return np.array(distances), np.array(ids)

    def duplicates(
        self, *, keep: Paths = (), where: Any = None, html: str | os.PathLike[str] | None = None, force: bool = False
    ) -> list[list[Copy]]:
        """Groups of copies, each confirmed by a look at the files as they are now. The best of a group is first.

        Each file has an `id`, its `kind` ("best", "link", "same bytes", "same picture" or "edited"), the id that it
        is a `copy_of`, its `changes`, and the advice: `keep`, `kept_because`, and the bytes that dropping it `frees`.
        A group may have several files to keep. With `where`, only the pictures whose fields match are compared.
        Nothing goes from the folders in `keep`, and their copy is the one to stay unless another holds more.
        `html` is a page of thumbnails to write, which replaces a file only with `force`.
        See docs/reference/pictures.md.
        """
        if page := None if html is None else as_path(html):
            check_parent(page)
            if not check_flag("force", force) and os.path.lexists(page):
                raise FileExistsError(f"{page} exists. Pass force=True to replace it.")
        findings = find_copies(self._db, where, _paths(keep, "keep"))
        if page:
            write_duplicates_gallery(page, findings)
        return findings.groups

    def trash(self, advice: Iterable[Iterable[Copy]] | str | os.PathLike[str], *, keep: Paths = ()) -> Trashed:
        """Move the files that are not to be kept to the system's bin, without asking, and forget them.

        `advice` is some of the groups of `duplicates`, or the path of an edited table with the columns `id` and `keep`.
        If no copy of some picture would stay, nothing is moved. A file stays if it or its copy has changed, if there
        is no bin for it, or if it lies in a folder in `keep`. The result has each file's place in the bin in `moved`
        (None where that cannot be told), the reason for each that `stayed`, and the path of a `log` of both.
        """
        db, folders = self._db, _paths(keep, "keep")
        if isinstance(advice, str | os.PathLike):
            table = read_table(as_path(advice), db)
            return carry_out(db, plan_of_table(db, find_copies(db, None, folders).groups, table))
        groups: list[Any] = [list(group) if isinstance(group, Iterable) else [None] for group in advice]
        if not all(isinstance(copy, Copy) for group in groups for copy in group):
            raise ValueError("advice must be a list of whole groups, as duplicates() gives them, or a table's path.")
        if folders:
            raise ValueError("keep goes with a table. For groups, give it to duplicates(), which chooses what stays.")
        return carry_out(db, plan_of(groups))

    def update(self, pictures: Paths | None = None, *, prune: bool = False) -> Update:
        """Take in the new, changed and moved pictures of some folders and files: by default, of all folders so far.

        With `prune`, the deleted pictures of those folders are forgotten. The result counts the pictures that are
        `new`, `changed`, `unchanged`, `moved` and `gone`, and the files and folders that are `excluded`.
        Its `skipped` gives the reason for each other file.
        """
        paths = self._present_folders() if pictures is None else _paths(pictures)
        return update_pictures(self._db, paths, prune=check_flag("prune", prune), n_jobs=self._n_jobs)

    def remove(self, pictures: Paths, *, missing_ok: bool = False) -> int:
        """Forget one picture or several, and return how many. Their files stay, so `update` may find them again."""
        ids = [id_of(picture, self._db) for picture in _listed(pictures)]
        return forget_pictures(self._db, ids, missing_ok=check_flag("missing_ok", missing_ok))

    def _present_folders(self) -> list[Path]:
        folders = {id: picture_path(id) for id in remembered_folders(self._db)}
        for id, folder in folders.items():
            if not folder.is_dir() and any(picture.startswith(f"{id}/") for picture in self):
                note(
                    f"{folder} is not there, so its rows stay. If it has moved, add it under its new name. "
                    "To drop them, make it an empty folder and prune."
                )
        if present := [folder for folder in folders.values() if folder.is_dir()]:
            return present
        raise ValueError(f"{self.path} remembers no folder that it could look at again. Name what to add.")


def turned_limit(schema: Schema, turned: bool | None, is_exact: bool) -> float | None:
    """How near a picture must be to a turned query to be found by it, or None if queries are not turned."""
    if turned is not None:
        return np.inf if turned else None
    return COPY_DISTANCE if is_exact and (recipe_of(schema)["name"], schema.metric) == ("gist", "cosine") else None


def search_turns(
    queries: np.ndarray, find: Callable[[np.ndarray], list[Hits]], k: int | None, limit: float | None
) -> list[Hits]:
    """`queries` has the shape (pictures, turns, dimensions). What several turns find counts by the nearest."""
    found, turns = find(queries.reshape(-1, queries.shape[2])), queries.shape[1]
    if turns == 1:
        return found
    merged = []
    for start in range(0, len(found), turns):
        distances, ids = map(np.concatenate, zip(*found[start : start + turns], strict=True))
        places = np.flatnonzero((np.arange(len(ids)) < len(found[start][1])) | (distances <= limit))
        places = places[np.argsort(distances[places], kind="stable")]
        places = places[np.sort(np.unique(ids[places], return_index=True)[1])[:k]]
        merged.append((distances[places], ids[places]))
    return merged


def _listed(pictures: Any, name: str = "pictures") -> list[Any]:
    listed = list(pictures) if isinstance(pictures, Iterable) and not isinstance(pictures, str) else [pictures]
    for picture in listed:
        if not isinstance(picture, str | os.PathLike):
            hint = " A stored picture is a file, so save the image first." * isinstance(picture, pillow().Image)
            raise ValueError(f"{name} must be paths of folders or files, not {type(picture).__name__}.{hint}")
    return listed


def _paths(pictures: Any, name: str = "pictures") -> list[Path]:
    return [Path(os.path.expanduser(picture)) for picture in _listed(pictures, name)]


def _image_of(query: Any, least_side: int) -> Any:
    if isinstance(query, pillow().Image):
        return picture_of(query, least_side).image
    if not isinstance(query, str | os.PathLike):
        raise ValueError(
            f"queries must be paths or Pillow images, not {type(query).__name__}. "
            "Image.fromarray makes one of pixels, and Image.open one of a file object."
        )
    if os.path.isdir(path := os.path.expanduser(query)):
        raise ValueError(f"{query} is a folder. Give a list of the pictures to search for.")
    try:
        return load_picture(path, least_side).image
    except UnreadablePictureError as error:
        raise ValueError(f"{query}: {error}.") from error
