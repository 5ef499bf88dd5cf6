"""Local SIFT descriptors (Lowe, 2004), through OpenCV."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evohash.files.spill import spill_blocks
from evohash.pictures.describing import read_files
from evohash.pictures.folders import File, Listing
from evohash.pictures.loading import Picture
from evohash.runtime.extras import require

DIMENSIONS = 128
LONGEST_SIDE = 2048  # OpenCV's memory grows with the pixels, to about 1 GB at this size


@dataclass(frozen=True)
class SiftTable:
    """A uint8 row for each keypoint. `row_counts` names the pictures in order; a plain one has no rows."""

    vectors: np.ndarray
    row_counts: dict[str, int]
    skipped: dict[str, str]


def sift_of_listing(listing: Listing, n_jobs: int | None = -1) -> SiftTable:
    cv2 = require("cv2", "sift", "Writing SIFT descriptors")
    row_counts, skipped = {}, dict(listing.skipped)

    def describe(_: File, picture: Picture) -> np.ndarray:
        grey = picture.image.convert("L")
        grey.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        descriptors = cv2.SIFT_create().detectAndCompute(np.asarray(grey), None)[1]
        return np.empty((0, DIMENSIONS), np.uint8) if descriptors is None else descriptors.astype(np.uint8)

    def blocks() -> Iterator[np.ndarray]:
        for record, descriptors in read_files(list(listing.files.values()), describe, LONGEST_SIDE, n_jobs):
            if descriptors is None:
                skipped[record.file.id] = str(record.problem)
            else:
                row_counts[record.file.id] = len(descriptors)
                yield descriptors

    return SiftTable(spill_blocks(blocks()), row_counts, skipped)
