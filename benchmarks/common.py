"""What the benchmark scripts share: the data sets, the quality split, timing and memory."""

import os
import runpy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import evohash

DATA = Path(os.environ.get("EVOHASH_BENCH_DATA", "~/.cache/evohash-bench")).expanduser()


def load(name: str) -> np.ndarray:
    """A set built by make_data.py, or one in EVOHASH_TEST_DATA, memory-mapped."""
    for folder in (DATA, Path(os.environ.get("EVOHASH_TEST_DATA", DATA))):
        if (folder / f"{name}.npy").exists():
            return np.load(folder / f"{name}.npy", mmap_mode="r")
    raise SystemExit(f"{name}.npy is not in {DATA}. See docs/measurements/index.md for how to build the sets.")


@dataclass(frozen=True)
class Split:
    """The first 500 rows search the next 100,000; the nearest 2% are relevant, nearest first."""

    base: np.ndarray
    queries: np.ndarray
    relevant: np.ndarray

    def map(self, base_codes: np.ndarray, query_codes: np.ndarray) -> float:
        from evohash.metrics.precision import mean_average_precision

        return mean_average_precision(base_codes, query_codes, self.relevant)

    def map_of(self, hasher: Any) -> float:
        return self.map(hasher.transform(self.base), hasher.transform_queries(self.queries))

    def recall(self, found: np.ndarray) -> float:
        """The share of each query's 10 nearest rows that is in its row of `found`."""
        return float(np.mean([np.isin(true[:10], row).mean() for true, row in zip(self.relevant, found, strict=True)]))

    def yardstick(self, n_bits: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Base and query codes of ITQ: the independent one in the file EVOHASH_JUDGE names, else ours."""
        if path := os.environ.get("EVOHASH_JUDGE"):
            return runpy.run_path(path)["itq_codes"](self, n_bits, seed)
        itq = evohash.make_hasher("itq", n_bits=n_bits, random_state=seed).fit(self.base)
        return itq.transform(self.base), itq.transform(self.queries)


@cache
def split_of(name: str) -> Split:
    from evohash.metrics.neighbors import exact_neighbors

    rows = load(name)
    queries, base = rows[:500].astype(np.float32), rows[500:100_500].astype(np.float32)
    if (DATA / f"{name}-queries.npy").exists():  # a set whose queries come from other pictures
        queries = np.array(load(f"{name}-queries")[:500])
    return Split(base, queries, exact_neighbors(base, queries, len(base) // 50)[1])


def fitted(hasher: Any, name: str) -> Any:
    """The hasher, fitted on the base of a set. If EVOHASH_BENCH_MODELS names a folder, models are kept there."""
    folder = os.environ.get("EVOHASH_BENCH_MODELS")
    settings = sorted(item for item in hasher.get_params().items() if item[0] != "n_jobs")
    path = Path(folder or "", f"{name}-{type(hasher).__name__}-{sha256(repr(settings).encode()).hexdigest()[:12]}")
    if folder and path.exists():
        return evohash.load_hasher(path)
    hasher.fit(split_of(name).base)
    if folder:
        hasher.save(path)
    return hasher


def seconds(work: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter) -> float:
    """The shortest time of `repeats` runs; wall time unless told."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def cpu_seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """For work on one thread. Other programs on the machine disturb it less than they do wall time."""
    return seconds(work, repeats, time.process_time)


@contextmanager
def peak_memory(pid: int | str = "self") -> Iterator[SimpleNamespace]:
    """Yields an object whose `gb` is the process's peak memory, mapped files left out. Linux only."""
    peak, done = SimpleNamespace(gb=0.0), threading.Event()

    def watch() -> None:
        status = Path(f"/proc/{pid}/status")
        try:
            while not done.wait(0.01):
                kilobytes = int(status.read_text().split("RssAnon:")[1].split()[0])
                peak.gb = max(peak.gb, kilobytes * 1024 / 1e9)
        except (OSError, IndexError):  # the watched process has ended
            pass

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
