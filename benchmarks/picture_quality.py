"""Finding the originals of edited copies, and grouping duplicates, against imagehash's pHash and dHash.

    python benchmarks/picture_quality.py [--features gist dinov2] [--method NAME] [--tuning]

The distinct photos are in random order. Figures are reported on the copies of the second half. Thresholds were
chosen on the first half, with --tuning. Vectors and hashes are kept for the next run; dinov2 takes 7 minutes at first.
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
from photos import EDITS, distinct_photos, edited_copies
from PIL import Image
from scipy.sparse.csgraph import connected_components

import evohash
from evohash.hashers.registry import DEFAULT_METHOD
from evohash.pictures.fitting import fit_on_features
from evohash.pictures.loading import load_picture
from evohash.pictures.recipes import VERSIONS, describer_of, make_recipe

PEERS = {"pHash": imagehash.phash, "dHash": imagehash.dhash}
PEER_RADII = (2, 4, 6, 8, 10)
TUNING_THRESHOLDS = (0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12)
TUNING_COPIES = 60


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
    scores = ((leaders & (ids == sources[:, None])).sum(axis=1) / leaders.sum(axis=1)).reshape(-1, len(EDITS))
    print(f"| {name} | " + " | ".join(f"{share:.3f}" for share in [*scores.mean(axis=0), scores.mean()]) + " |")


def print_pairs(name: str, groups: np.ndarray, sources: np.ndarray) -> None:
    """Precision and recall over all pairs of files that share a group."""
    claimed, true = (np.triu(labels[:, None] == labels, 1) for labels in (groups, sources))
    right = (claimed & true).sum()
    print(f"| {name} | {right / claimed.sum():.3f} | {right / true.sum():.3f} |")


def group_labels(db: evohash.Collection, **limits: float) -> np.ndarray:
    labels = np.arange(len(db))
    for group in db.duplicates(**limits):
        labels[group] = group[0]
    return labels


def search(options: argparse.Namespace, copies: list[Path], sources: np.ndarray) -> None:
    originals = distinct_photos()
    print(f"\n{len(copies):,} copies search {len(originals)} originals: the share with the original first\n")
    print("| | " + " | ".join(EDITS) + " | all |\n" + "|---" * (len(EDITS) + 2) + "|")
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


def duplicates(options: argparse.Namespace, files: list[Path], sources: np.ndarray) -> None:
    print(f"\nDuplicates among {len(files):,} files\n\n| | precision | recall |\n|---|---|---|")
    for peer in PEERS:
        bits = peer_bits(peer, files)
        distances = (bits[:, None] != bits).sum(axis=2)
        for radius in PEER_RADII:
            print_pairs(f"{peer}, within {radius} bits", connected_components(distances <= radius)[1], sources)
    for features in options.features:
        vectors = vectors_of(features, files)
        with collection_of(vectors, vectors, features, options.method) as db:
            print_pairs(f"{features}, default", group_labels(db), sources)
            for threshold in TUNING_THRESHOLDS if options.tuning else ():
                print_pairs(f"{features}, threshold {threshold}", group_labels(db, threshold=threshold), sources)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--features", nargs="+", choices=list(VERSIONS), default=["gist"])
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()

    half = np.array_split(np.arange(len(distinct_photos())), [len(distinct_photos()) // 2])[0 if options.tuning else 1]
    copied = half[:TUNING_COPIES] if options.tuning else half
    copies = [copy for number in copied for copy in edited_copies(number)]
    sources = np.repeat(copied, len(EDITS))
    search(options, copies, sources)
    duplicates(options, [distinct_photos()[number] for number in half] + copies, np.concatenate([half, sources]))
