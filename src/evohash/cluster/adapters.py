"""Dask's client and arrays, as the other packages take them. Scheduling, transport and retries are all Dask's."""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from evohash.cluster.allocator import reusing_memory
from evohash.hashers.base import Hasher
from evohash.hashers.columns import in_model_order
from evohash.hashers.traits import packed_codes
from evohash.runtime.extras import require
from evohash.runtime.progress import task
from evohash.vectors.rows import check_finite


class DaskExecutor:
    """The `Executor` of a client that the caller brings."""

    def __init__(self, client: Any) -> None:
        self._client, self._dask = client, require("distributed", "cluster", "Running on a cluster")
        if not isinstance(client, self._dask.Client):
            raise ValueError(f"client must be a dask.distributed.Client, not {client!r}. Pass Client(address).")
        if client.status != "running":
            raise ConnectionError(f"The Dask client is {client.status}. Connect it to a running scheduler.")

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], description: str) -> list[Any]:
        # Keys are fresh for each job: Dask must not answer from results for files that have changed since.
        client, job, results = self._client, secrets.token_hex(6), {}
        keys = [f"evohash-{job}-{number}" for number in range(len(items))]
        with task(description, len(items)) as advance:
            futures = client.map(partial(_run, function), list(items), key=keys)
            try:
                for future in self._dask.as_completed(futures, loop=client.loop):
                    results[future.key] = future.result()
                    advance(1)
                    future.release()
            except self._dask.KilledWorker as error:
                raise OSError(
                    "A task killed each worker that ran it. See the workers' logs and memory limits."
                ) from error
            except self._dask.client.FutureCancelledError as error:
                raise ConnectionError(f"The Dask scheduler dropped the job: {error}") from error
            finally:
                if client.status == "running":
                    client.cancel(futures)
        return [results[key] for key in keys]

    def count_threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def check_visible(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        names = [os.path.abspath(path) for path in paths]
        expected = _sizes(names)
        if None in expected:
            raise FileNotFoundError(f"{names[expected.index(None)]} does not exist or cannot be read.")
        for worker, sizes in self._client.run(_sizes, names, on_error="return").items():
            if isinstance(sizes, ImportError):
                raise OSError(f"The worker {worker} cannot import evohash: {sizes}. Install it on every worker.")
            if isinstance(sizes, Exception):  # it has just died, and the scheduler will do without it
                continue
            for name, size, own_size in zip(names, sizes, expected, strict=True):
                if size != own_size:
                    raise FileNotFoundError(
                        f"The worker {worker} {'cannot see' if size is None else 'sees another file at'} {name}. "
                        "Put the files on storage that every worker mounts at the same path."
                    )


def _run(function: Callable[[Any], Any], item: Any) -> Any:
    with reusing_memory():
        return function(item)


def _sizes(paths: Sequence[str]) -> list[int | None]:
    """None for what cannot be read; 0 for a folder."""
    return [(0 if os.path.isdir(p) else os.path.getsize(p)) if os.access(p, os.R_OK) else None for p in paths]


def encode_lazily(hasher: Hasher, X: Any) -> Any:
    """The codes of a Dask array, as a Dask array with a task for each chunk of rows."""
    in_model_order(hasher, X)
    whole_rows = X.rechunk({1: -1}) if len(X.chunks[1]) > 1 else X
    serial = copy(hasher).set_params(n_jobs=1)  # Dask brings the threads

    def encode(chunk: Any, block_info: Any = None) -> np.ndarray:
        start = block_info[0]["array-location"][0][0]
        if isinstance(chunk, np.ndarray) and np.isfinite(start):  # so that an error counts rows from the array's top
            check_finite(chunk, range(int(start), int(start) + len(chunk)))
        return packed_codes(serial, chunk)

    chunks = (whole_rows.chunks[0], ((hasher.n_bits + 7) // 8,))
    return whole_rows.map_blocks(encode, chunks=chunks, meta=np.empty((0, 0), np.uint8))
