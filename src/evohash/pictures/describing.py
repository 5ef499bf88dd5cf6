"""Files to vectors, on all cores. A *recipe* is the record, stored with a collection or a model, of how."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evohash.collection.storage.manifest import Schema
from evohash.files.spill import spill_blocks
from evohash.files.table import VectorTable
from evohash.pictures import dinov2, gist
from evohash.pictures.folders import File, Listing, digest_of, picture_path, reason_of
from evohash.pictures.glances import TURNS
from evohash.pictures.loading import Image, Picture, UnreadablePictureError, load_picture, pillow
from evohash.pictures.remembering import Memory, Sight, sight_of
from evohash.runtime.extras import MissingExtraError
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, thread_imap

Result = TypeVar("Result")
Recipe = dict[str, Any]

# A version covers all that decides a vector, loading included. Old versions must stay computable.
VERSIONS = {"gist": 1, "dinov2": 1}


@dataclass(frozen=True)
class Describer:
    """`describe` turns an RGB image, reduced to no less than `least_side` pixels, into a vector."""

    describe: Callable[[Image], np.ndarray]
    dimensions: int
    least_side: int

    def turns(self, image: Image, with_turns: bool) -> np.ndarray:
        """A row for the picture as it is, and perhaps one for each other turn."""
        images = image, *map(image.transpose, pillow().Transpose if with_turns else ())
        return np.array([self.describe(each) for each in images], np.float32)


def make_recipe(features: str | None = None) -> Recipe:
    """The recipe for "gist" (the default), "dinov2" or "dinov2:FOLDER"."""
    name, _, folder = (features or "gist").partition(":")
    name = name.lower()
    if name not in VERSIONS or (folder and name != "dinov2"):
        hint = " SIFT gives many vectors a picture, so only `evohash features` writes it." if name == "sift" else ""
        raise ValueError(f"Unknown features {features!r}. Choose gist, dinov2 or dinov2:FOLDER.{hint}")
    recipe: Recipe = {"name": name, "version": VERSIONS[name]}
    if name == "dinov2":
        is_own = folder not in ("", dinov2.HUB_MODEL)
        network = str(Path(os.path.expanduser(folder)).resolve()) if is_own else dinov2.HUB_MODEL
        recipe |= {"network": network, "revision": dinov2.locate(network)[1]}
    return recipe


def recipe_of(schema: Schema) -> Recipe:
    if not schema.recipe:
        raise ValueError(
            "The model was fitted on vectors, so it does not know how to describe a picture. "
            "Give it vectors, or fit or build on a folder of pictures."
        )
    return schema.recipe


def describer_of(recipe: Recipe) -> Describer:
    name, version = recipe.get("name"), recipe.get("version")
    if name not in VERSIONS or version != VERSIONS[name]:
        raise ValueError(
            f"The model describes pictures with {name} version {version}, which this release does not know. "
            "Upgrade evohash."
        )
    if name == "gist":
        return Describer(gist.describe, gist.DIMENSIONS, least_side=2 * gist.SIDE)
    network = dinov2.load_network(dinov2.locate(recipe["network"], recipe["revision"])[0])
    return Describer(partial(dinov2.describe, network), network.config.hidden_size, least_side=256)


@dataclass(frozen=True, slots=True)
class ReadFile:
    """What came of one file: its size in pixels, or a `problem`, which is `lasting` if it lies in the content."""

    file: File
    width: int = 0
    height: int = 0
    digest: str | None = None
    problem: str | None = None
    lasting: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class PictureTable(VectorTable):
    """A row for each readable picture, and a record for each file that was tried."""

    ids: np.ndarray = field(kw_only=True)
    by_turn: np.ndarray
    recipe: Recipe
    records: list[ReadFile]
    listing: Listing
    memory: Memory | None

    @property
    def skipped(self) -> dict[str, str]:
        return self.listing.skipped | {each.file.id: each.problem for each in self.records if each.problem}


def read_files(
    files: Sequence[File], use: Callable[[File, Picture], Result], least_side: int, n_jobs: int | None
) -> Iterator[tuple[ReadFile, Result | None]]:
    """Each file's record and, unless it has a problem, what `use` makes of it. In order."""

    def one(file: File) -> tuple[ReadFile, Result | None]:
        try:
            picture = load_picture(picture_path(file.id), least_side)
            return ReadFile(file, picture.width, picture.height), use(file, picture)
        except (UnreadablePictureError, MissingExtraError, OSError) as error:
            return ReadFile(file, problem=reason_of(error), lasting=isinstance(error, UnreadablePictureError)), None

    pillow()
    with serial_blas(), task("Reading pictures", len(files)) as advance:
        for read in thread_imap(one, files, n_jobs):
            advance(1)
            yield read


def describe_files(
    files: Sequence[File],
    recipe: Recipe,
    batch_size: int,
    memory: Memory | None,
    n_jobs: int | None,
    *,
    with_turns: bool = False,
) -> Iterator[tuple[list[ReadFile], np.ndarray]]:
    """The records of each batch, and the vectors of those with no problem, by turn.

    A `memory` gets a glance at each picture, which spares `duplicates` from decoding it again.
    """
    describer = describer_of(recipe)
    shape = -1, len(TURNS) if with_turns else 1, describer.dimensions

    def use(file: File, picture: Picture) -> tuple[np.ndarray, Sight]:
        return describer.turns(picture.image, with_turns), sight_of(file, picture) if memory else (digest_of(file), [])

    read = read_files(files, use, describer.least_side, n_jobs)
    while batch := list(islice(read, batch_size)):
        results = [result for _, result in batch if result]
        if memory:
            memory.put(*(statement for _, (_, statements) in results for statement in statements))
        vectors = np.array([vector for vector, _ in results], np.float32).reshape(shape)
        yield [replace(record, digest=result[1][0]) if result else record for record, result in batch], vectors


def describe_listing(
    listing: Listing, recipe: Recipe, n_jobs: int | None = -1, *, with_memory: bool = False, with_turns: bool = False
) -> PictureTable:
    """The vectors lie in a temporary file."""
    memory = Memory() if with_memory else None
    files, records = list(listing.files.values()), list[ReadFile]()

    def blocks() -> Iterator[np.ndarray]:
        for own, vectors in describe_files(files, recipe, 256, memory, n_jobs, with_turns=with_turns):
            records.extend(own)
            yield vectors

    by_turn = spill_blocks(blocks()) if files else np.empty((0, 1, 1), np.float32)
    ids = np.array([record.file.id for record in records if not record.problem], object)
    return PictureTable(
        by_turn[:, 0], ids=ids, by_turn=by_turn, recipe=recipe, records=records, listing=listing, memory=memory
    )
