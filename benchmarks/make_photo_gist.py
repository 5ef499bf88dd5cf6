"""Build photo-gist, a stand-in for GIST1M, from random crops of `photos`: python benchmarks/make_photo_gist.py

photo-gist.npy          101,000 x 960 float32, from four fifths of the distinct pictures
photo-gist-queries.npy    1,000 x 960 float32, from the others

Both are shuffled. It takes about two minutes.
"""

from pathlib import Path

import numpy as np
from common import DATA
from photos import distinct_photos, open_photo
from PIL import Image

from evohash.pictures.gist import SIDE, gist


def crop_vectors(path: Path, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Crops of 10% to 70% of each side, half of them mirrored. Blank ones are drawn again: they would all tie."""
    image, vectors = open_photo(path, 640), []
    for _ in range(20 * count):
        size = np.clip(np.exp(rng.uniform(np.log(0.1), np.log(0.7))) * np.array(image.size), SIDE, image.size)
        corner = rng.uniform(0, image.size - size + 1e-9) * (1 - 1e-6)
        crop = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (*corner, *(corner + size)))
        pixels = np.asarray(crop)[:, :: rng.choice([1, -1])]
        if pixels.std(axis=(0, 1)).max() > 4:
            vectors.append(gist(pixels))
        if len(vectors) == count:
            break
    return vectors


def build(name: str, paths: list[Path], rows: int, rng: np.random.Generator) -> None:
    each = int(1.03 * rows / len(paths)) + 1
    vectors = np.array([vector for path in paths for vector in crop_vectors(path, each, rng)])
    np.save(DATA / f"{name}.npy", vectors[rng.choice(len(vectors), rows, replace=False)])
    print(f"{name}: {rows:,} crops of {len(paths)} pictures")


if __name__ == "__main__":
    photos, rng = distinct_photos(), np.random.default_rng(0)
    build("photo-gist-queries", photos[: len(photos) // 5], 1_000, rng)
    build("photo-gist", photos[len(photos) // 5 :], 101_000, rng)
