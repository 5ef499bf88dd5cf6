"""Grouping duplicate pictures, against pHash, dHash, PDQ and imagededup.

    python benchmarks/picture_duplicates.py [edits] [other-edits] [documents] [advice] [--tuning] [--imagededup PYTHON]

Each peer is shown at the limit that gives it the best recall at a precision of 0.99, or at evohash's if that is lower,
chosen on the very files that it is scored on. The part "advice" needs no peer: it counts the copies that can go.
evohash runs with its defaults, which were chosen with --tuning, on
other photos and documents.
imagededup needs torch, so it runs in a Python of its own: pip install imagededup timm.
Its CNN is given a network from Hugging Face, as its manual describes for a model of one's own.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import DATA
from documents import save_documents
from photos import EDITS, OTHER_EDITS, distinct_photos, edited_copies, half_of_photos, open_photo
from PIL import Image, ImageEnhance
from scipy.sparse.csgraph import connected_components

import evohash

PRECISION = 0.99
TUNING_COPIES = ADVICE_PHOTOS = 60
IMAGEDEDUP = """
import sys, numpy as np
from imagededup.methods import PHash
method, paths = PHash(verbose=False), sys.stdin.read().splitlines()
np.save(sys.argv[1], [np.unpackbits(np.frombuffer(bytes.fromhex(method.encode_image(p)), np.uint8)) for p in paths])
"""
NETWORK = "resnet18.a1_in1k"
IMAGEDEDUP_CNN = f"""
import sys, numpy as np, timm
from imagededup.methods import CNN
from imagededup.utils import CustomModel
from PIL import Image, ImageEnhance
network = timm.create_model("{NETWORK}", pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
method = CNN(verbose=False, model_config=CustomModel("{NETWORK}", network, transform))
def turns(path):
    with Image.open(path) as image:
        image.thumbnail((512, 512))
        image = image.convert("RGB")
        return [np.array(each) for each in (image, *map(image.transpose, Image.Transpose))]
paths = sys.stdin.read().splitlines()
np.save(sys.argv[1], [[method.encode_image(image_array=pixels)[0] for pixels in turns(path)] for path in paths])
"""


def turns_of(path: Path) -> list[Image.Image]:
    image = open_photo(path, 512)
    return [image, *(image.transpose(turn) for turn in Image.Transpose)]


def best_products(vectors: np.ndarray) -> np.ndarray:
    """From (files, turns, values) to the inner product of each pair of files in its nearest turn."""
    products = np.max([vectors[:, turn] @ vectors[:, 0].T for turn in range(vectors.shape[1])], axis=0)
    return np.maximum(products, products.T)


def hamming(bits: np.ndarray) -> np.ndarray:
    signs = 2 * np.asarray(bits, np.float32) - 1
    return (signs.shape[2] - best_products(signs)) / 2


def computed_by(python: str, program: str, files: list[Path]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-c", program, result := Path(folder, "result.npy")]
        subprocess.run(command, input="\n".join(map(str, files)), text=True, check=True)
        return np.load(result)


def peer_distances(files: list[Path], imagededup: str | None) -> Iterator[tuple[str, np.ndarray]]:
    import imagehash
    import pdqhash

    hashes = {"pHash": [], "dHash": [], "PDQ": []}
    for turns in map(turns_of, files):
        for name, method in (("pHash", imagehash.phash), ("dHash", imagehash.dhash)):
            hashes[name].append([method(image).hash.ravel() for image in turns])
        hashes["PDQ"].append(pdqhash.compute_dihedral(np.asarray(turns[0]))[0])
    for name, bits in hashes.items():
        yield f"{name}, in eight turns", hamming(bits)
    if imagededup:
        yield "imagededup, PHash", hamming(computed_by(imagededup, IMAGEDEDUP, files)[:, None])
        features = computed_by(imagededup, IMAGEDEDUP_CNN, files)
        cosines = best_products(features / np.linalg.norm(features, axis=2, keepdims=True))
        yield f"imagededup, CNN with {NETWORK} in eight turns, in thousandths", np.ceil(1000 * (1 - cosines) - 1e-3)


def our_groups(files: list[Path]) -> list[list]:
    with tempfile.TemporaryDirectory() as folder, evohash.PictureCollection.create(Path(folder, "db"), files) as db:
        return db.duplicates()


def labels_of(groups: list[list], files: list[Path]) -> np.ndarray:
    labels, numbers = np.arange(len(files)), {path.resolve(): number for number, path in enumerate(files)}
    for group in groups:
        members = [numbers[Path(copy)] for copy in group]
        labels[members] = members[0]
    return labels


def pair_scores(labels: np.ndarray, sources: np.ndarray) -> tuple[float, float]:
    """Precision and recall over all pairs of files that share a group."""
    claimed, true = (np.triu(each[:, None] == each, 1) for each in (labels, sources))
    return (claimed & true).sum() / max(claimed.sum(), 1), (claimed & true).sum() / true.sum()


def best_limit(distances: np.ndarray, sources: np.ndarray, precision: float) -> tuple[int, np.ndarray]:
    labels = {limit: connected_components(distances <= limit)[1] for limit in range(0, int(distances.max()) // 2, 2)}
    scores = {limit: pair_scores(each, sources) for limit, each in labels.items()}
    limit = max(scores, key=lambda limit: (min(scores[limit][0], precision), scores[limit][1]))
    return limit, labels[limit]


def edited(edits: dict, options: argparse.Namespace) -> None:
    half = half_of_photos(tuning=options.tuning)
    copied = half[:TUNING_COPIES] if options.tuning else half
    files = [distinct_photos()[number] for number in half]
    files += [copy for number in copied for copy in edited_copies(number, edits)]
    sources = np.concatenate([half, np.repeat(copied, len(edits))])
    print(f"\n{len(files):,} files. Under each edit, the share of its copies that are in their original's group\n")
    print("| | precision | recall | " + " | ".join(edits) + " |\n" + "|---" * (len(edits) + 3) + "|")

    def print_row(name: str, labels: np.ndarray) -> None:
        found = labels[len(half) :].reshape(len(copied), -1) == labels[: len(copied), None]
        shares = [f"{share:.3f}" for share in pair_scores(labels, sources)] + [f"{x:.2f}" for x in found.mean(axis=0)]
        print(f"| {name} | " + " | ".join(shares) + " |", flush=True)

    print_row("evohash", ours := labels_of(groups := our_groups(files), files))
    precision = min(PRECISION, pair_scores(ours, sources)[0])
    for name, distances in peer_distances(files, options.imagededup):
        limit, labels = best_limit(distances, sources, precision)
        print_row(f"{name}, within {limit}", labels)
    for group in groups:
        if len(originals := {Path(copy).stem for copy in group}) > 1:
            print("evohash joins the originals", *sorted(originals))
    dropped = Counter(
        (Path(copy).parent.name, Path(copy.copy_of).parent.name) for g in groups for copy in g if not copy.keep
    )
    print("\n| advised to drop | in favour of | files |\n|---|---|---|")
    for (lost, kept), count in sorted(dropped.items()):
        print(f"| {lost} | {kept} | {count} |")


def documents(options: argparse.Namespace) -> None:
    numbers = range(100, 120) if options.tuning else range(50)
    save_documents(folder := DATA / f"documents-{numbers.start}", numbers)
    files = sorted(folder.iterdir())
    groups = our_groups(files)
    print(f"\n{len(files)} different pages and screenshots\n\n| | files in a group | advised to drop |\n|---|---|---|")
    print(f"| evohash | {sum(map(len, groups))} | {sum(not copy.keep for group in groups for copy in group)} |")
    for name, distances in peer_distances(files, options.imagededup):
        print(f"| {name}, at distance 0 | {((distances == 0).sum(axis=1) > 1).sum()} | |")


def stripped(path: Path, target: Path) -> None:
    """A JPEG's very pixels, without its tags, comments and profile."""
    data, place, kept = path.read_bytes(), 2, b"\xff\xd8"
    while (marker := data[place + 1]) != 0xDA:
        end = place + 2 + int.from_bytes(data[place + 2 : place + 4])
        kept += data[place:end] * (marker <= 0xE0 or marker == 0xEE)
        place = end
    target.write_bytes(kept + data[place:])


def saved(path: Path, target: Path, edit=lambda image: image, *, quality: int = 85, with_tags: bool = False) -> None:
    with Image.open(path) as image:
        tags = {name: image.info[name] for name in ("exif", "xmp", "icc_profile") if with_tags and name in image.info}
        edit(image.convert("RGB")).save(target, quality=quality, comment=b"", **tags)


def halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS)


def with_a_film(path: Path, target: Path) -> None:
    saved(path, target)
    target.write_bytes(target.read_bytes() + b"\0\0\0\x18ftypmp42" + bytes(range(256)))


COPIES = {
    "bytes.jpg": shutil.copy,
    "stripped.jpg": stripped,
    "saved again.jpg": saved,
    "saved again with its tags.jpg": lambda *paths: saved(*paths, quality=70, with_tags=True),
    "shrunk.jpg": lambda *paths: saved(*paths, halved),
    "shrunk.webp": lambda *paths: saved(*paths, halved),
    # These should stay.
    "saturated by 10%.jpg": lambda *paths: saved(*paths, lambda image: ImageEnhance.Color(image).enhance(1.1)),
    "turned.jpg": lambda *paths: saved(*paths, lambda image: image.rotate(90, expand=True)),
    "with a film.jpg": with_a_film,
}


def advice(options: argparse.Namespace) -> None:
    """Each kind of copy lies beside the originals alone, and is younger."""
    originals = [distinct_photos()[number] for number in half_of_photos(tuning=options.tuning)]
    originals = [path for path in originals if path.read_bytes().startswith(b"\xff\xd8")][:ADVICE_PHOTOS]
    print(
        f"\n{len(originals)} originals\n\n| copy | grouped | can go | originals that can go | CPU s |"
        + "\n|---"
        + "|---" * 4
        + "|"
    )
    for name, make in COPIES.items():
        with tempfile.TemporaryDirectory() as folder:
            copies = [Path(folder, f"{path.stem} {name}").resolve() for path in originals]
            for path, copy in zip(originals, copies, strict=True):
                make(path, copy)
                os.utime(copy, (path.stat().st_mtime + 60,) * 2)
            start = time.process_time()
            keeps = {Path(copy): copy.keep for group in our_groups(originals + copies) for copy in group}
            counts = [sum(map(keeps.__contains__, copies))]
            counts += [sum(not keeps.get(path.resolve(), True) for path in paths) for paths in (copies, originals)]
            print("|", " | ".join(map(str, [name, *counts])), f"| {time.process_time() - start:.1f} |", flush=True)


PARTS = {
    "edits": lambda options: edited(EDITS, options),
    "other-edits": lambda options: edited(OTHER_EDITS, options),
    "documents": documents,
    "advice": advice,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--imagededup", metavar="PYTHON")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options)
