"""Find the nearest neighbours of vectors and pictures, and learn short binary codes for them."""

from typing import TYPE_CHECKING, Any

from evohash.hashers.registry import CLASS_MODULES, METHODS, make_hasher
from evohash.runtime.extras import import_late
from evohash.runtime.threads import collector_paused

if TYPE_CHECKING:
    from evohash.api import Collection
    from evohash.bench.api import benchmark
    from evohash.files.read import read_vectors
    from evohash.hashers.base import Hasher
    from evohash.hashers.loading import load_hasher
    from evohash.pictures.collection import PictureCollection
    from evohash.search.index import HammingIndex
    from evohash.search.transformer import NeighborsTransformer

__version__ = "0.2.0"

# Loaded on first use, so that `evohash --help` imports neither Numba nor scikit-learn.
_MODULES = {
    "Collection": "evohash.api",
    "HammingIndex": "evohash.search.index",
    "Hasher": "evohash.hashers.base",
    "NeighborsTransformer": "evohash.search.transformer",
    "PictureCollection": "evohash.pictures.collection",
    "benchmark": "evohash.bench.api",
    "load_hasher": "evohash.hashers.loading",
    "read_vectors": "evohash.files.read",
    **CLASS_MODULES,
}

__all__ = [
    "METHODS",
    "Collection",
    "HammingIndex",
    "Hasher",
    "NeighborsTransformer",
    "PictureCollection",
    "benchmark",
    "load_hasher",
    "make_hasher",
    "read_vectors",
]
__all__ += list(CLASS_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evohash' has no attribute {name!r}")
    with collector_paused():
        globals()[name] = getattr(import_late(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
