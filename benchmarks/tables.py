"""Make the tables of docs/measurements/methods.md and the plot docs/images/map-by-bits.png.

python benchmarks/tables.py [--sets photo-sift,mnist] [--methods itq,ece] [--bits 32] [--again]

Finished runs are kept under results/ in the data folder, so a call can be interrupted, and calls add up.
"""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from common import DATA, load
from filelock import FileLock
from matplotlib.figure import Figure

import evohash
from evohash.bench.cache import write_text
from evohash.bench.papers.experiments import SIFT_1M, TABLE_3
from evohash.bench.plots import LOOKS
from evohash.bench.protocols import PROTOCOLS
from evohash.bench.runs import OWN_DISTANCE
from evohash.hashers.traits import published_params

DOCS = Path(__file__).parent.parent / "docs"
RESULTS = DATA / "results"
MNIST = Path(os.environ.get("EVOHASH_TEST_DATA", DATA)) / "mnist"
N_SEEDS, N_QUERIES = 3, 1000
PLOTTED, PLOTTED_LENGTHS = ("rank-hash", "itq", "rbpl-ece", "spherical", "usplh", "lsh"), (16, 32, 64)

# Liu and Shao 2016, table III: MAP at 32 bits on SIFT1M and on GIST1M.
ECE_PAPER = {SIFT_1M.methods[name]: (figures[0][0], figures[2][0]) for name, figures in TABLE_3.items()}
# Moran and Lavrenko 2015, table 2: MAP at 32 bits on all 70,000 MNIST images.
MNIST_PAPER = {"lsh": 0.2704, "pcah": 0.2459, "spectral": 0.2626, "agh": 0.5583, "sth": 0.5017, "ksh": 0.8011}


# What is measured, by the name under which its rows are kept. An instance takes no settings from the protocol.
PLAIN: dict[str, Any] = {method: method for method in evohash.METHODS if method not in ("cca-itq", "sdh")}
BY_LABELS = {method: method for method in evohash.METHODS if method not in PLAIN}
SEPARATE = {"rank-hash-separate": "rank-hash(separate_queries=true)"}
DEPARTING = [method for method, kind in evohash.METHODS.items() if published_params(kind)]
PUBLISHED = {f"{method}-published": f"{method}(as_published=true)" for method in DEPARTING}
DEFAULTS = {f"{method}-default": evohash.METHODS[method]() for method in PROTOCOLS["poster-mnist"].params}
UNRANKED = ("Our defaults", "As published")  # only some methods have these columns


@dataclass(frozen=True)
class DataSet:
    vectors: str | Path  # a benchmark set or a file
    methods: dict[str, Any]
    lengths: tuple[int, ...] = (32,)
    n_rows: int | None = None
    options: dict[str, Any] = field(default_factory=dict)


SETS = {
    "photo-sift": DataSet("photo-sift", PLAIN | SEPARATE, (32, 64), 101_000),
    "photo-gist": DataSet("photo-gist", PLAIN, n_rows=20_000, options={"queries": DATA / "photo-gist-queries.npy"}),
    "fashion": DataSet("fashion", PLAIN),
    "mnist": DataSet(
        MNIST / "t10k-images-idx3-ubyte.gz",
        PLAIN | BY_LABELS | PUBLISHED | DEFAULTS,
        options={"labels": MNIST / "t10k-labels-idx1-ubyte.gz"},
    ),
}


def lengths_of(name: str, method: str) -> tuple[int, ...]:
    if name == "photo-sift" and method in PLOTTED:
        return PLOTTED_LENGTHS
    return (32,) if method == "ece" else SETS[name].lengths


def measure(name: str, methods: list[str], n_bits: int, n_jobs: int) -> None:
    data = SETS[name]
    vectors = data.vectors if isinstance(data.vectors, Path) else load(data.vectors)[: data.n_rows]
    options = {"n_queries": N_QUERIES, "output": RESULTS / name, "force": True, "n_jobs": n_jobs, **data.options}
    chosen = {method: data.methods[method] for method in methods}
    ranks = ["hamming", "own"] if n_bits in data.lengths else ["hamming"]
    rows = evohash.benchmark(vectors, methods=chosen, n_bits=n_bits, n_runs=N_SEEDS, ranks=ranks, **options)
    for method in methods:
        own = [row for row in rows if row["method"] == method]
        write_text(RESULTS / name / f"{method}-{n_bits}.json", json.dumps(own))
        print(name, method, n_bits, *(f"{score:.3f}" for score in finished(name, method, n_bits)), flush=True)


def forget(name: str, method: str) -> None:
    for path in (RESULTS / name).glob("cache/*/run-*.json"):
        if json.loads(path.read_text()).get("family") == method:
            path.unlink()


def finished(name: str, method: str, n_bits: int, key: str = "map", rank: str = "hamming") -> list[Any]:
    """A measure's value for each seed."""
    path = RESULTS / name / f"{method}-{n_bits}.json"
    rows = json.loads(path.read_text()) if path.exists() else []
    return [row[key] for row in rows if (row["bits"], row["rank"]) == (n_bits, rank) and row[key] is not None]


def table(columns: dict[str, Callable[[str, str], float | None]], methods: Iterable[str], label_set: str) -> str:
    """A row for each method and rank, in the order of the first column. A published column's title is in italics."""
    ranks = [(method, rank) for method in methods for rank in {"hamming", OWN_DISTANCE.get(method, "hamming")}]
    rows = {key: [value(*key) for value in columns.values()] for key in ranks}
    by_hamming = [row for (_, rank), row in rows.items() if rank == "hamming"]
    best = [max(value or 0 for value in column) for column in zip(*by_hamming, strict=True)]
    lines = [["Method", *columns], ["---", *["--:"] * len(columns)]]
    for (method, rank), row in sorted(rows.items(), key=lambda item: (-(item[1][0] or 0), item[0])):
        label = "`rank-hash`, separate queries" if method in SEPARATE else f"`{method}`"
        label += ", own distance" * (rank != "hamming") + ", labels" * any(
            finished(label_set, method, 32, "uses_labels")
        )
        marks = [
            "*" if title[0] == "*" else "**" * (one == top and title not in UNRANKED)
            for title, one, top in zip(columns, row, best, strict=True)
        ]
        lines.append([label, *(f"{mark}{one:.3f}{mark}" if one else "" for mark, one in zip(marks, row, strict=True))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ours(name: str, n_bits: int = 32, key: str = "map", variant: str = "") -> Callable[[str, str], float | None]:
    def mean(method: str, rank: str) -> float | None:
        return float(np.mean(values)) if (values := finished(name, method + variant, n_bits, key, rank)) else None

    return mean


def theirs(figures: dict[str, float]) -> Callable[[str, str], float | None]:
    return lambda method, rank: figures.get(method) if rank == "hamming" else None


def nearness_table() -> str:
    sift, gist = ({method: both[place] for method, both in ECE_PAPER.items()} for place in (0, 1))
    columns = {
        "photo-sift": ours("photo-sift"),
        "64 bits": ours("photo-sift", 64),
        "Recall": ours("photo-sift", key="recall"),
        "Radius 2": ours("photo-sift", key="radius_precision"),
        "*SIFT1M*": theirs(sift),
        "photo-gist": ours("photo-gist"),
        "*GIST1M*": theirs(gist),
        "fashion": ours("fashion"),
    }
    return table(columns, PLAIN | SEPARATE, "photo-sift")


def mnist_table() -> str:
    columns = {
        "Under the protocol": ours("mnist"),
        "Our defaults": ours("mnist", variant="-default"),
        "As published": ours("mnist", variant="-published"),
        "*Full MNIST*": theirs(MNIST_PAPER),
    }
    return table(columns, PLAIN | BY_LABELS, "mnist")


def plot() -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, ends = figure.subplots(), []
    for method in PLOTTED:
        points = [(bits, np.mean(own)) for bits in PLOTTED_LENGTHS if (own := finished("photo-sift", method, bits))]
        if points:
            axes.plot(*zip(*points, strict=True), color=LOOKS[method][0], marker=LOOKS[method][1], markersize=4)
            ends.append((points[-1][1], points[-1][0], method))
    heights: dict[int, float] = {}
    for score, bits, method in sorted(ends):
        heights[bits] = max(score, heights.get(bits, 0) + 0.026)  # names must not overlap
        axes.text(bits + 1, heights[bits], method, color=LOOKS[method][0], va="center", fontweight="bold")
    axes.set(xlabel="Bits", ylabel="MAP", xticks=PLOTTED_LENGTHS, xlim=(13, 73), ylim=(0, None))
    axes.set_title("photo-sift: 100,000 SIFT vectors, Hamming ranking, nearest 2% relevant", fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    figure.savefig(DOCS / "images" / "map-by-bits.png", dpi=110)


def publish() -> None:
    """A table is rewritten once each of its sets has results here for every method."""
    page = (DOCS / "measurements" / "methods.md").read_text(encoding="utf-8")
    whole = {name for name, data in SETS.items() if all(finished(name, method, 32) for method in data.methods)}
    tables = {"mnist": mnist_table()} if "mnist" in whole else {}
    if whole >= {"photo-sift", "photo-gist", "fashion"}:
        tables["nearness"] = nearness_table()
        plot()
    for name, text in tables.items():
        page = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", f"\\g<1>\n{text}\n\\g<2>", page)
    write_text(DOCS / "measurements" / "methods.md", page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--methods", help="'' only rewrites the page")
    parser.add_argument("--bits", type=lambda text: [int(bits) for bits in text.split(",")])
    parser.add_argument("--again", action="store_true", help="forget these methods' runs, after a change to their code")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if unknown := set(arguments.sets.split(",")) - set(SETS):
        parser.error(f"unknown set {unknown.pop()!r}; choose from {', '.join(SETS)}. See docs/measurements/index.md.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    try:
        for name in arguments.sets.split(","):
            asked = SETS[name].methods if arguments.methods is None else arguments.methods.split(",")
            methods = [method for method in asked if method in SETS[name].methods]
            for method in methods if arguments.again else ():
                forget(name, method)
            for n_bits in arguments.bits or PLOTTED_LENGTHS:
                if due := [method for method in methods if n_bits in lengths_of(name, method)]:
                    measure(name, due, n_bits, arguments.jobs)
    finally:
        with FileLock(RESULTS / "page.lock"):
            publish()
