"""GIST indexing against a loop over imagehash.phash, on one core: python benchmarks/picture_speed.py

`add` is all that a picture costs: listing, decoding, describing, encoding and storing. `build` also fits a model.
Both sides decode JPEGs at a reduced size, and imports are left out.
Each time is CPU time, the best of three. The small pictures show the fixed cost of a picture.
"""

import math
import os
import shutil
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import imagehash
import numpy as np
from common import DATA, cpu_seconds
from PIL import Image
from threadpoolctl import threadpool_limits

from evohash.cli.app import run


def evohash(*arguments: object) -> None:
    with redirect_stderr(StringIO()) as messages:
        if run([*map(str, arguments), "--jobs", "1"]):
            raise SystemExit(messages.getvalue())


def folder_of(paths: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for path in paths:
        shutil.copy(path, folder)
    return folder


def phash(path: Path) -> imagehash.ImageHash:
    with Image.open(path) as image:
        image.draft("L", (32, 32))  # all that pHash looks at
        return imagehash.phash(image)


def one_round(folder: Path, start: Path) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as place:
        grown = shutil.copytree(start, Path(place, "grown"))
        return (
            cpu_seconds(lambda: [phash(path) for path in folder.iterdir()]),
            cpu_seconds(lambda: evohash("add", grown, folder)),
            cpu_seconds(lambda: evohash("build", folder, "-o", Path(place, "built"))),
        )


def compare(name: str, folder: Path, start: Path) -> None:
    paths = list(folder.iterdir())
    peer, add, build = np.min([one_round(folder, start) for _ in range(3)], axis=0)
    cells = [f"{1000 * time / len(paths):.1f} ms ({time / peer:.2f})" for time in (peer, add, build)]
    print(f"| {name} | {len(paths)} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    threadpool_limits(1)
    photos = sorted((DATA / "photos").iterdir())
    small = [path for path in photos if math.prod(Image.open(path).size) <= 640 * 480]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        evohash("build", folder_of(small[:3], scratch / "three"), "-o", scratch / "start")
        print("Time per picture, and its ratio to pHash's\n")
        print("| | pictures | phash | add | build |\n|---|---|---|---|---|")
        compare("`photos`", folder_of(photos, scratch / "all"), scratch / "start")
        compare("those of at most 640 x 480 pixels", folder_of(small, scratch / "small"), scratch / "start")
