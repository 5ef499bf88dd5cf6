"""Finding the originals of edited copies, against imagehash's pHash and dHash.

    python benchmarks/picture_quality.py [--features gist dinov2] [--method NAME]

Vectors and hashes are kept for the next run; dinov2 takes 7 minutes at first.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import imagehash
import numpy as np
from common import DATA
from photos import UPRIGHT_EDITS, distinct_photos, edited_copies, half_of_photos
from PIL import Image

import evohash
from evohash.hashers.registry import DEFAULT_METHOD
from evohash.pictures.describing import VERSIONS, describer_of, make_recipe
from evohash.pictures.fitting import fit_on_features
from evohash.pictures.loading import load_picture

PEERS = {"pHash": imagehash.phash, "dHash": imagehash.dhash}


def remembered(name: str, paths: list[Path], compute: Callable[[Path], np.ndarray]) -> np.ndarray:
    (folder := DATA / f"photo-{name}").mkdir(exist_ok=True)
    stores = [folder / f"{hashlib.sha256(path.read_bytes()).hexdigest()}.npy" for path in paths]
    for path, store in zip(paths, stores, strict=True):
        if not store.exists():
            np.save(store, compute(path))
    return np.array([np.load(store) for store in stores])


def vectors_of(features: str, paths: list[Path]) -> np.ndarray:
    describer = cache(lambda: describer_of(make_recipe(features)))
    return remembered(
        f"{features}-v{VERSIONS[features]}",
        paths,
        lambda path: describer().describe(load_picture(path, describer().least_side).image),
    )


def peer_bits(peer: str, paths: list[Path]) -> np.ndarray:
    return remembered(peer.lower(), paths, lambda path: PEERS[peer](Image.open(path)).hash.ravel())


@contextmanager
def collection_of(
    vectors: np.ndarray, training: np.ndarray, features: str, method: str
) -> Iterator[evohash.Collection]:
    """As `evohash build` makes it."""
    hasher = evohash.make_hasher(method, n_bits=64, metric="cosine", random_state=0)
    fit_on_features(hasher, training, {"name": features, "version": VERSIONS[features]})
    with tempfile.TemporaryDirectory() as folder, evohash.Collection.create(Path(folder) / "db", hasher) as db:
        db.add(vectors)
        yield db


def print_first_places(name: str, distances: np.ndarray, ids: np.ndarray, sources: np.ndarray) -> None:
    """An original that ties with others for first place counts as its share."""
    leaders = distances == distances.min(axis=1, keepdims=True)
    scores = ((leaders & (ids == sources[:, None])).sum(axis=1) / leaders.sum(axis=1)).reshape(-1, len(UPRIGHT_EDITS))
    print(f"| {name} | " + " | ".join(f"{share:.3f}" for share in [*scores.mean(axis=0), scores.mean()]) + " |")


def search(options: argparse.Namespace, copies: list[Path], sources: np.ndarray) -> None:
    originals = distinct_photos()
    print(f"\n{len(copies):,} copies search {len(originals)} originals: the share with the original first\n")
    print("| | " + " | ".join(UPRIGHT_EDITS) + " | all |\n" + "|---" * (len(UPRIGHT_EDITS) + 2) + "|")
    for peer in PEERS:
        distances = (peer_bits(peer, copies)[:, None] != peer_bits(peer, originals)).sum(axis=2)
        print_first_places(peer, distances, np.arange(len(originals)), sources)
    for features in options.features:
        base, queries = vectors_of(features, originals), vectors_of(features, copies)
        for training, remark in ((base, ""), (base[:3], ", fitted on 3 pictures")):
            with collection_of(base, training, features, options.method) as db:
                codes_alone = db.search(queries, k=len(base), rank="hamming")
                print_first_places(f"{features}, codes alone{remark}", *codes_alone, sources)
                print_first_places(f"{features}, re-ranked{remark}", *db.search(queries, k=10), sources)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--features", nargs="+", choices=list(VERSIONS), default=["gist"])
    parser.add_argument("--method", default=DEFAULT_METHOD)
    options = parser.parse_args()

    copies = [copy for number in half_of_photos() for copy in edited_copies(number, UPRIGHT_EDITS)]
    search(options, copies, np.repeat(half_of_photos(), len(UPRIGHT_EDITS)))
