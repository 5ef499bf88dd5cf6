"""The warm command. It uses small collections as a user would, so it needs no list of kernels to keep up to date."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import evohash
from evohash.cli.output import say, since
from evohash.hashers.registry import DEFAULT_METHOD
from evohash.runtime.progress import task
from evohash.vectors.metric_names import MetricName

_TYPES = ("float32", "float64", "uint8", "int8", "float16")  # kernels read every other type as one of these
_METHODS = (DEFAULT_METHOD, "itq", "cell-hash")
_WIDTH, _FEW_ROWS = 24, 500


def warm() -> None:
    """Compile now what adding and searching need, as when building a container's image."""
    import compileall
    from py_compile import PycInvalidationMode

    from evohash.runtime import kernel_cache

    start, cache = time.monotonic(), kernel_cache.writable_folder()
    if cache is None:
        tried = ", ".join(map(str, kernel_cache.folders()))
        raise OSError(f"None of these folders can be written: {tried}. Name one that can in NUMBA_CACHE_DIR.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be about these random rows
        with task("Warming", len(_TYPES) + len(_METHODS) + 1) as advance:
            for _ in _use_collections(Path(folder)):
                if kernel_cache.failures:
                    raise OSError(f"Cannot store the compiled code in {cache}: {kernel_cache.failures.pop().strerror}.")
                advance(1)
    # Python's own compiling, which an image's PYTHONDONTWRITEBYTECODE or changed file times would repeat at each start.
    by_content = PycInvalidationMode.CHECKED_HASH
    compileall.compile_dir(Path(evohash.__file__).parent, force=True, quiet=2, invalidation_mode=by_content)
    say(f"Ready after {since(start)}. The compiled code is in {cache}.")


def _use_collections(folder: Path) -> Iterator[None]:
    import numpy as np

    from evohash.search.vector_search import CELLS_FROM_ROWS

    rows = np.random.default_rng(0).uniform(0, 100, (CELLS_FROM_ROWS + _FEW_ROWS, _WIDTH))
    for dtype, metric in zip(_TYPES, cycle(MetricName)):
        with evohash.Collection.create(folder / dtype, metric=metric.value) as db:
            _add_and_search(db, rows.astype(dtype), np.arange(len(rows)))
            with db.compress(folder / f"{dtype}-compressed", bits_per_dimension=3) as copy:
                _add_and_search(copy, rows[:_FEW_ROWS].astype(dtype), 2**40 + 100 * np.arange(_FEW_ROWS))
        yield
    rows, ids = rows[:_FEW_ROWS].astype(np.float32), np.arange(_FEW_ROWS)
    for method in _METHODS:
        hasher = evohash.make_hasher(method, n_bits=16, random_state=0).fit(rows)
        for dtype in _TYPES:
            hasher.transform(rows.astype(dtype))
        with evohash.Collection.create(folder / method, hasher) as db:
            _add_and_search(db, rows, ids)
            for rank in ("hamming", "asymmetric"):
                db.search(rows[:1], rank=rank)
            db.search(rows[:1], shortlist=20)
        yield
    with evohash.Collection.create(folder / "named") as db:
        _add_and_search(db, rows, ids.astype(str))
    yield


def _add_and_search(db: "evohash.Collection", rows: Any, ids: Any) -> None:
    for part in (slice(-10), slice(-10, None)):
        db.add(rows[part], ids[part], fields={"even": [number % 2 == 0 for number in range(len(ids))][part]})
    db.remove(ids[:2])
    for is_compact in (False, True):
        if is_compact:
            db.compact()
        for queries in (rows[0], rows[:20]):
            db.search(queries)
            db.search(queries, where={"even": True})
            db.search(queries, among=ids[::2])
        if not db.info()["bits_per_dimension"]:
            db.search(rows[:20], recall=1)
    db.neighbors(among=ids[:20])
    db.get(ids[2:4])
