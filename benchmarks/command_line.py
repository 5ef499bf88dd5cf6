"""The command line as a user runs it: the memory of build, the start-up of search, and recall on siftsmall.

python benchmarks/command_line.py build|start-up|recall [--method M ...] [--folder FOLDER]

With --folder, start-up searches the collections that build left there.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, load, peak_memory, seconds

import evohash
from evohash.files.datasets import load_dataset
from evohash.hashers.registry import DEFAULT_METHOD

EVOHASH = Path(sys.executable).with_name("evohash")
START_UP_REPEATS = 5
SHORTLIST = 500


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def build(method: str, folder: Path) -> None:
    start = time.perf_counter()
    command = [EVOHASH, "build", DATA / "photo-sift.npy", "-o", folder / method, "--method", method, "--force"]
    with subprocess.Popen(command) as process, peak_memory(process.pid) as peak:
        if process.wait():
            raise SystemExit(f"build failed for {method}.")
    print(
        f"{method}: {len(load('photo-sift')):,} rows in {time.perf_counter() - start:.0f} s, "
        f"{peak.gb:.2f} GB beyond mapped files (target: under 1)"
    )


def start_up(method: str, folder: Path) -> None:
    if not (folder / method).exists():
        build(method, folder)
    np.save(folder / "query.npy", load("photo-sift")[:1])
    commands = [
        (EVOHASH, "search", folder / method, folder / "query.npy"),
        (sys.executable, "-c", "import sklearn.base, numba"),
    ]
    run(*commands[0])  # fills the cache of kernels
    times = [[seconds(lambda command=command: run(*command)) for command in commands] for _ in range(START_UP_REPEATS)]
    ours, imports = map(statistics.median, zip(*times, strict=True))
    print(f"{method}: search {ours:.2f} s, imports {imports:.2f} s, ratio {ours / imports:.2f} (target: at most 1.5)")


def recall(method: str, folder: Path) -> None:
    at_hand = Path(os.environ.get("EVOHASH_TEST_DATA", DATA)) / "siftsmall"
    data = at_hand if at_hand.is_dir() else load_dataset("siftsmall").base_path.parent
    db = folder / f"siftsmall-{method}"
    run(EVOHASH, "build", data / "siftsmall_base.fvecs", "-o", db, "--method", method, "--bits", 64, "--force")
    truth = evohash.read_vectors(data / "siftsmall_groundtruth.ivecs").vectors[:, :10]
    for options in ((), ("--shortlist", SHORTLIST // 5), ("--shortlist", SHORTLIST)):
        printed = run(EVOHASH, "search", db, data / "siftsmall_query.fvecs", "-k", 10, "--format", "csv", *options)
        found = np.loadtxt(io.StringIO(printed), np.int64, delimiter=",", skiprows=1, usecols=2).reshape(truth.shape)
        share = np.mean([np.isin(true, row) for true, row in zip(truth, found, strict=True)])
        print(f"{method}, {' '.join(map(str, options)) or 'default search'}: {share:.1%} of the true 10 nearest")
    print(f"(target: 90% from a shortlist of at most {SHORTLIST})")


if __name__ == "__main__":
    measures = {"build": build, "start-up": start_up, "recall": recall}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--method", nargs="+", default=["rbpl-ece", DEFAULT_METHOD])
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.method:
            measures[arguments.measure](name, arguments.folder or Path(scratch))
