"""Files to vectors, on all cores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from evohash.files.spill import spill_blocks
from evohash.files.table import VectorTable
from evohash.pictures.folders import File, Listing, digest_of, picture_path, reason_of
from evohash.pictures.loading import Picture, UnreadablePictureError, load_picture, pillow
from evohash.pictures.recipes import Recipe, describer_of
from evohash.pictures.remembering import Memory, Sight
from evohash.pictures.searching import describe_turns
from evohash.pictures.turns import TURNS
from evohash.runtime.extras import MissingExtraError
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, thread_imap

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class ReadFile:
    """What came of one file: its size in pixels, or a `problem`, which is `lasting` if it lies in the content."""

    file: File
    width: int = 0
    height: int = 0
    digest: str | None = None
    problem: str | None = None
    lasting: bool = True


Batch = tuple[
    list[ReadFile], np.ndarray
]  # the records of some files, and the vectors of those with no problem, by turn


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
        except UnreadablePictureError as error:
            return ReadFile(file, problem=str(error)), None
        except MissingExtraError as error:
            return ReadFile(file, problem=str(error), lasting=False), None
        except OSError as error:
            return ReadFile(file, problem=reason_of(error), lasting=False), None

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
) -> Iterator[Batch]:
    """A `memory` gets a glance at each picture, which spares `duplicates` from decoding it again."""
    describer = describer_of(recipe)
    shape = -1, len(TURNS) if with_turns else 1, describer.dimensions

    def use(file: File, picture: Picture) -> tuple[np.ndarray, str, Sight | None]:
        sight = Sight.of(file, picture) if memory else None
        return describe_turns(describer, picture.image, with_turns), sight.digest if sight else digest_of(file), sight

    read = read_files(files, use, describer.least_side, n_jobs)
    while batch := list(islice(read, batch_size)):
        results = [result for _, result in batch if result]
        if memory:
            memory.put_sights(sight for _, _, sight in results if sight)
        vectors = np.array([vector for vector, _, _ in results], np.float32).reshape(shape)
        yield [replace(record, digest=result[1]) if result else record for record, result in batch], vectors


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
