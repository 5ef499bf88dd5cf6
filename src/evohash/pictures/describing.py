"""Files to vectors, on all cores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from evohash.files.table import VectorTable
from evohash.pictures.folders import File, Listing, picture_path, reason_of
from evohash.pictures.loading import UnreadablePictureError, load_picture, pillow
from evohash.pictures.recipes import Recipe, describer_of
from evohash.runtime.extras import MissingExtraError
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, thread_imap

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, slots=True)
class ReadFile:
    """What came of one file: its size in pixels, or a `problem`, which is `lasting` if it lies in the content."""

    file: File
    width: int = 0
    height: int = 0
    problem: str | None = None
    lasting: bool = True

    @property
    def pixels(self) -> int:
        return self.width * self.height


Described = tuple[ReadFile, np.ndarray | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class PictureTable(VectorTable):
    """A row for each readable picture, and a record for each file that was tried."""

    ids: np.ndarray = field(kw_only=True)
    recipe: Recipe
    records: list[ReadFile]
    listing: Listing

    @property
    def skipped(self) -> dict[str, str]:
        return self.listing.skipped | {each.file.id: each.problem for each in self.records if each.problem}


def describe_files(
    files: Sequence[File], describe: Callable[["Image"], np.ndarray], least_side: int, n_jobs: int | None
) -> Iterator[Described]:
    """Each file's record and, unless it has a problem, what `describe` makes of it. In order."""

    def one(file: File) -> Described:
        try:
            picture = load_picture(picture_path(file.id), least_side)
        except UnreadablePictureError as error:
            return ReadFile(file, problem=str(error)), None
        except MissingExtraError as error:
            return ReadFile(file, problem=str(error), lasting=False), None
        except OSError as error:
            return ReadFile(file, problem=reason_of(error), lasting=False), None
        return ReadFile(file, picture.width, picture.height), describe(picture.image)

    pillow()
    with serial_blas(), task("Reading pictures", len(files)) as advance:
        for described in thread_imap(one, files, n_jobs):
            advance(1)
            yield described


def table_of(described: Iterable[Described], shape: tuple[int, int], recipe: Recipe, listing: Listing) -> PictureTable:
    """One table of at most `shape`."""
    vectors, records = np.empty(shape, np.float32), []
    ids: list[str] = []
    for record, vector in described:
        records.append(record)
        if vector is not None:
            vectors[len(ids)] = vector
            ids.append(record.file.id)
    return PictureTable(vectors[: len(ids)], ids=np.array(ids, object), recipe=recipe, records=records, listing=listing)


def describe_listing(listing: Listing, recipe: Recipe, n_jobs: int | None = -1) -> PictureTable:
    describer, files = describer_of(recipe), list(listing.files.values())
    described = describe_files(files, describer.describe, describer.least_side, n_jobs)
    return table_of(described, (len(files), describer.dimensions), recipe, listing)
