"""The known data sets, downloaded and verified through pooch."""

import errno
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from evohash.files.labels import read_labels
from evohash.files.read import read_vectors
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require
from evohash.runtime.progress import task

_TEXMEX = "ftp://ftp.irisa.fr/local/texmex/corpus/"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    name: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Source:
    address: str
    downloads: tuple[Download, ...]


def _idx_files(*sizes_and_sums: tuple[int, str]) -> tuple[Download, ...]:
    names = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
    return tuple(Download(name, size, f"md5:{md5}") for name, (size, md5) in zip(names, sizes_and_sums, strict=True))


SOURCES = {
    "sift1m": Source(_TEXMEX, (Download("sift.tar.gz", 168_280_445, "md5:b23d1b3b2ee8469d819b61ca900ef0ed"),)),
    "gist1m": Source(_TEXMEX, (Download("gist.tar.gz", 2_740_172_684, "md5:31185e0f00854f74d27e8ad8d52628a9"),)),
    "siftsmall": Source(_TEXMEX, (Download("siftsmall.tar.gz", 5_305_734, "md5:0b8324a7a82d7f2663d7dcbd57642df7"),)),
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_files(
            (9_912_422, "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
            (28_881, "d53e105ee54ea40749a09fcbcd1e9432"),
            (1_648_877, "9fb629c4189551a2d022fa330f9573f3"),
            (4_542, "ec29112dd5afa0611ce80d1b7f02629c"),
        ),
    ),
    "fashion-mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_files(
            (26_421_880, "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
            (29_515, "25c81989df183df01b3e8a0aad5dffbe"),
            (4_422_102, "bef4ecab320f06d8554ea6380940ec79"),
            (5_148, "bb300cfdad3c16e7a12a480ee83cd310"),
        ),
    ),
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Mapped arrays. `ground_truth` has 0-based base rows, nearest first; the paths are their files."""

    name: str
    base_path: Path
    query_path: Path
    base: np.ndarray
    queries: np.ndarray
    ground_truth: np.ndarray | None = None
    labels: np.ndarray | None = None
    query_labels: np.ndarray | None = None


def dataset_name(source: str | os.PathLike[str]) -> str | None:
    """The known data set that an argument names. A file or folder of that name comes first."""
    name = os.fspath(source).lower().replace("_", "-")
    return name if name in SOURCES and not os.path.exists(source) else None


def load_dataset(name: str) -> Dataset:
    """Download the set if it is not in the cache yet, and map it."""
    if name not in SOURCES:
        raise ValueError(f"Unknown data set {name!r}. Choose from: {', '.join(SOURCES)}.")
    pooch = require("pooch", "bench", f"The data set {name}")
    source = SOURCES[name]
    folder = Path(os.environ.get("EVOHASH_DATA") or pooch.os_cache("evohash")).expanduser() / name
    if len(source.downloads) == 1:
        stem = source.downloads[0].name.removesuffix(".tar.gz")
        paths = [folder / f"{stem}_{part}" for part in ("base.fvecs", "query.fvecs", "groundtruth.ivecs")]
        if not all(path.exists() for path in paths):
            _unpack(_fetch(pooch, name, source.downloads[0], folder), paths)
        return Dataset(name, paths[0], paths[1], *(read_vectors(path).vectors for path in paths))
    base, labels, queries, query_labels = (_fetch(pooch, name, download, folder) for download in source.downloads)
    vectors = read_vectors(base).vectors, read_vectors(queries).vectors
    return Dataset(name, base, queries, *vectors, None, read_labels(labels), read_labels(query_labels))


def _fetch(pooch: Any, name: str, download: Download, folder: Path) -> Path:
    mirror = os.environ.get("EVOHASH_MIRROR")
    url = (f"{mirror.rstrip('/')}/{name}/" if mirror else SOURCES[name].address) + download.name

    algorithm, _, checksum = download.checksum.partition(":")
    if (target := folder / download.name).exists() and pooch.file_hash(target, algorithm) == checksum:
        return target
    # pooch.retrieve would log each download, at a level that is the host program's to set.
    settings, parts = {"timeout": _TIMEOUT_SECONDS, "chunk_size": 1 << 18}, urlsplit(url)
    downloader, address = pooch.HTTPDownloader(**settings), url
    if parts.scheme == "ftp":  # pooch takes the port apart from the address
        downloader = pooch.FTPDownloader(port=parts.port or 21, **settings)
        address = f"ftp://{parts.hostname}{parts.path}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(target) as scratch:
            with task(f"Downloading {download.name}", download.size) as advance, open(scratch, "wb") as file:
                counted = SimpleNamespace(write=lambda data: advance(file.write(data)), flush=file.flush)
                downloader(address, counted, None)
            if pooch.file_hash(scratch, algorithm) != checksum:
                raise OSError(errno.EIO, "its checksum is wrong")
    except Exception as error:  # requests and ftplib share no base class
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP status {status}" if status else getattr(error, "strerror", None) or type(error).__name__
        raise OSError(
            f"Could not download {url} ({cause}). Get {download.name} ({download.size:,} bytes, "
            f"{download.checksum}) in another way, and put it at {target}"
        ) from error
    return target


def _unpack(archive: Path, targets: list[Path]) -> None:
    """Each file appears whole or not at all, and under a name that we chose."""
    wanted = {target.name: target for target in targets}
    with tarfile.open(archive, "r|gz") as members, task(f"Unpacking {archive.name}", len(targets)) as advance:
        for member in members:
            target = wanted.get(Path(member.name).name)
            if target and (source := members.extractfile(member)):
                with atomic_path(target) as scratch, open(scratch, "wb") as file:
                    shutil.copyfileobj(source, file)
                advance(1)
