"""The wait for a first answer: with the kernels compiled, and with none.

python benchmarks/start_up.py warm [--set NAME] [--rows N]
python benchmarks/start_up.py cold [--baseline SRC] [--set NAME]

`warm` opens a stored collection in a new process and searches once, beside a process that only imports Numba.
`cold` adds rows enough for an index and searches once, with an empty cache and then with a full one. The difference
is the compiling. SRC is the src folder of a release to compare with.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import load

import evohash

MAIN = "from evohash.cli.app import main; main()"
SEARCH = "import sys, numpy, evohash; evohash.Collection.open(sys.argv[1]).search(numpy.load('query.npy'))"
ADD_AND_SEARCH = (
    "import tempfile, numpy, evohash; db = evohash.Collection.create(tempfile.mkdtemp(dir='.'), metric='cosine');"
    "db.add(numpy.load('rows.npy')); db.search(numpy.load('query.npy'))"
)
COLD_ROWS = 20_000


def times_of(arguments: list[str], folder: Path, **settings: str) -> np.ndarray:
    """Seconds of wall time and of CPU time. Python keeps its bytecode, as it does after `pip install`."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start = clocks()
    subprocess.run(
        [sys.executable, "-c", *arguments], cwd=folder, env=environment | settings, check=True, capture_output=True
    )
    return clocks() - start


def report(name: str, times: np.ndarray, baseline: np.ndarray) -> None:
    (wall, cpu), (wall_ratio, cpu_ratio) = times, times / baseline
    print(f"{name:26} {wall:6.2f} s, ratio {wall_ratio:.2f}; CPU {cpu:6.2f} s, ratio {cpu_ratio:.2f}", flush=True)


def warm(rows: np.ndarray, folder: Path, repeats: int) -> None:
    with evohash.Collection.create(folder / "floats", metric="cosine") as db:
        db.add(rows)
        db.compress(folder / "compressed", bits_per_dimension=4).close()
    runs = {"import numba": ["import numba"]}
    for name in ("floats", "compressed"):
        runs |= {f"{name}, Python": [SEARCH, name], f"{name}, command line": [MAIN, "search", name, "query.npy"]}
    times = [[times_of(arguments, folder) for arguments in runs.values()] for _ in range(1 + repeats)]
    medians = np.median(times[1:], axis=0)
    for name, own in zip(runs, medians, strict=True):
        report(name, own, medians[0])
    print("(target: at most 2)")


def cold(rows: np.ndarray, folder: Path, baseline: Path | None) -> None:
    np.save(folder / "rows.npy", rows[:COLD_ROWS])
    sources = {"baseline": baseline} if baseline else {}
    compiling = []
    for name, source in (sources | {"ours": Path(evohash.__file__).parents[1]}).items():
        settings = {"PYTHONPATH": str(source.absolute()), "NUMBA_CACHE_DIR": str(folder / name)}
        times_of(["import scipy.linalg, evohash.api, numba; numba.njit(lambda: 0)()"], folder, **settings)  # bytecode
        empty, full = (times_of([ADD_AND_SEARCH], folder, **settings) for _ in range(2))
        compiling.append(empty - full)
        report(f"{name}, compiling", compiling[-1], compiling[0])
        print(f"{'':26} ({empty[0]:.2f} s with an empty cache, {full[0]:.2f} s with a full one)")
    print("(target: a third of the baseline's)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["warm", "cold"])
    parser.add_argument("--set", default="words")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--baseline", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        vectors = load(given.set)[: given.rows + 1].astype(np.float32)
        np.save(Path(scratch, "query.npy"), vectors[:1])
        if given.measure == "warm":
            warm(vectors[1:], Path(scratch), given.repeats)
        else:
            cold(vectors[1:], Path(scratch), given.baseline)
