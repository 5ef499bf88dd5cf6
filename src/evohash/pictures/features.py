"""The `features` command: SIFT descriptors, and vectors written to a file with the picture that each row came from."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.spill import spill_blocks
from evohash.files.spreadsheet import as_text
from evohash.pictures.describing import read_files
from evohash.pictures.folders import File, Listing
from evohash.pictures.loading import Picture
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require
from evohash.runtime.threads import spans

SUFFIXES = (".npy", ".npz", ".csv", ".fvecs", ".bvecs")
_SIFT_SIDE = 2048  # OpenCV's memory grows with the pixels, to about 1 GB at this size


def sift_of_listing(listing: Listing, n_jobs: int | None = -1) -> tuple[np.ndarray, dict[str, int], dict[str, str]]:
    """A uint8 row for each keypoint (Lowe, 2004), each picture's number of rows, and why files were skipped."""
    cv2 = require("cv2", "sift", "Writing SIFT descriptors")
    row_counts, skipped = {}, dict(listing.skipped)

    def describe(_: File, picture: Picture) -> np.ndarray:
        grey = picture.image.convert("L")
        grey.thumbnail((_SIFT_SIDE, _SIFT_SIDE))
        descriptors = cv2.SIFT_create().detectAndCompute(np.asarray(grey), None)[1]
        return np.empty((0, 128), np.uint8) if descriptors is None else descriptors.astype(np.uint8)

    def blocks() -> Iterator[np.ndarray]:
        for record, descriptors in read_files(list(listing.files.values()), describe, _SIFT_SIDE, n_jobs):
            if descriptors is None:
                skipped[record.file.id] = str(record.problem)
            else:
                row_counts[record.file.id] = len(descriptors)
                yield descriptors

    return spill_blocks(blocks()), row_counts, skipped


def row_list_path(path: Path, is_sift: bool) -> Path | None:
    """Check the format, and say where each picture's rows are listed, unless the file holds ids itself."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot tell a format from the name {path}. End it in one of {', '.join(SUFFIXES)}.")
    if path.suffix.lower() == ".bvecs" and not is_sift:
        raise ValueError("A .bvecs file holds bytes, which only SIFT descriptors are. Use .fvecs.")
    holds_ids = path.suffix.lower() in (".npz", ".csv") and not is_sift
    return None if holds_ids else path.with_name(f"{path.name}.pictures.csv")


def write_features(path: Path, vectors: np.ndarray, row_counts: Mapping[str, int], row_list: Path | None) -> None:
    """`row_counts` gives the pictures in the order of their rows."""
    suffix, ids = path.suffix.lower(), None if row_list else list(row_counts)
    with atomic_path(path) as scratch:
        if suffix == ".csv":
            header = [f"f{column}" for column in range(vectors.shape[1])]
            rows: Iterable[Any] = vectors
            if ids:
                header, rows = ["id", *header], ([as_text(id), *row] for id, row in zip(ids, vectors, strict=True))
            _write_csv(scratch, header, rows)
        else:
            with open(scratch, "wb") as file:
                _write_binary(file, suffix, vectors, ids)
        if row_list:
            with atomic_path(row_list) as list_scratch:
                starts = accumulate(row_counts.values(), initial=0)
                rows = zip(map(as_text, row_counts), starts, row_counts.values(), strict=False)
                _write_csv(list_scratch, ["picture", "first_row", "rows"], rows)


def _write_binary(file: Any, suffix: str, vectors: np.ndarray, ids: list[str] | None) -> None:
    if suffix == ".npy":
        np.save(file, vectors)
    elif suffix == ".npz":
        arrays: dict[str, Any] = {"ids": np.array(ids)} if ids else {}
        np.savez(file, vectors=vectors, **arrays)
    else:
        width = vectors.shape[1]
        record = np.dtype([("width", "<i4"), ("values", "<f4" if suffix == ".fvecs" else "u1", (width,))])
        for span in spans(len(vectors), 4096):
            block = np.empty(span.stop - span.start, record)
            block["width"], block["values"] = width, vectors[span]
            file.write(block.data)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Any]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(chain([header], rows))
