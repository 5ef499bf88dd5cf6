"""Vector files that the workers of a cluster read for themselves."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from evohash.files.table import VectorTable
from evohash.runtime.executor import Executor
from evohash.runtime.extras import import_late


@dataclass(frozen=True)
class SharedFiles:
    """The arguments of `read_vectors`: what is sent to a worker in place of the vectors."""

    paths: Sequence[str | os.PathLike[str]]
    key: str | None = None
    id_column: str | int | None = None
    transpose: bool = False

    @classmethod
    def of(cls, X: Any, workers: Executor) -> "SharedFiles":
        """`X`, a path or several, once every worker is known to see them."""
        files = X if isinstance(X, cls) else cls([X] if isinstance(X, str | os.PathLike) else X)
        if not isinstance(files.paths, Sequence) or not all(isinstance(p, str | os.PathLike) for p in files.paths):
            raise ValueError(
                "With a client, X must be the path of a vector file or a list of such paths, because workers "
                "read their own rows. Save the vectors where every worker can see them."
            )
        paths = tuple(os.path.abspath(os.path.expanduser(path)) for path in files.paths)
        workers.check_visible(paths)
        return replace(files, paths=paths)

    def read(self) -> VectorTable:
        """The table. A process parses the files once for all its tasks."""
        versions = tuple((status.st_ino, status.st_size, status.st_ctime_ns) for status in map(os.stat, self.paths))
        return _read(replace(self, paths=tuple(self.paths)), versions)


@lru_cache(maxsize=1)
def _read(files: SharedFiles, versions: tuple[tuple[int, int, int], ...]) -> VectorTable:
    read_vectors = import_late("evohash.files.read").read_vectors  # opening a collection needs no reader
    return read_vectors(files.paths, key=files.key, id_column=files.id_column, transpose=files.transpose)
