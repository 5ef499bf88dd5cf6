"""Make the tables of docs/measurements/methods.md and the plot docs/images/map-by-bits.png.

python benchmarks/tables.py [--sets photo-sift,mnist] [--methods itq,ece] [--bits 32] [--again]

Finished runs are kept under results/ in the data folder, so a call adds to the page and can be interrupted.
"""

import argparse
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from common import DATA, load
from filelock import FileLock
from matplotlib.figure import Figure

import evohash
from evohash.bench.cache import write_text
from evohash.bench.plots import LOOKS
from evohash.bench.protocols import PROTOCOLS
from evohash.bench.runs import OWN_DISTANCE
from evohash.hashers.traits import published_params

DOCS = Path(__file__).parent.parent / "docs"
RESULTS = DATA / "results"
MNIST = Path(os.environ.get("EVOHASH_TEST_DATA", DATA)) / "mnist"
N_SEEDS, N_QUERIES = 3, 1000
PLOTTED, PLOTTED_LENGTHS = ("rank-hash", "itq", "rbpl-ece", "spherical", "usplh", "lsh"), (16, 32, 64)

# Liu and Shao 2016, table III: MAP at 32 and 48 bits on SIFT1M, then on GIST1M.
ECE_PAPER = {
    "lsh": (0.240, 0.280, 0.107, 0.135),
    "klsh": (0.150, 0.230, 0.110, 0.120),
    "rbm": (0.245, 0.262, 0.123, 0.142),
    "bssc": (0.280, 0.293, 0.112, 0.130),
    "pcah": (0.252, 0.235, 0.090, 0.075),
    "spectral": (0.275, 0.284, 0.130, 0.148),
    "agh": (0.161, 0.267, 0.134, 0.160),
    "sth": (0.270, 0.318, 0.123, 0.171),
    "ksh": (0.324, 0.339, 0.136, 0.161),
    "ch": (0.320, 0.360, 0.175, 0.206),
    "itq": (0.275, 0.319, 0.144, 0.167),
    "spherical": (0.303, 0.330, 0.158, 0.175),
    "llh": (0.259, 0.287, 0.138, 0.143),
    "ece": (0.350, 0.412, 0.233, 0.249),
    "rbpl-ece": (0.335, 0.387, 0.204, 0.213),
}
# Moran and Lavrenko 2015, table 2: MAP at 32 and 64 bits on all 70,000 MNIST images.
MNIST_PAPER = {
    "lsh": (0.2704, 0.3147),
    "pcah": (0.2459, 0.2128),
    "spectral": (0.2626, 0.2510),
    "agh": (0.5583, 0.5310),
    "sth": (0.5017, 0.4840),
    "ksh": (0.8011, 0.8268),
}


# What is measured, by the name under which its rows are kept. An instance takes no settings from the protocol.
PLAIN: dict[str, Any] = {method: method for method in evohash.METHODS}
SEPARATE = {"rank-hash-separate": "rank-hash(separate_queries=true)"}
DEPARTING = [method for method, kind in evohash.METHODS.items() if published_params(kind)]
PUBLISHED = {f"{method}-published": f"{method}(as_published=true)" for method in DEPARTING}
DEFAULTS = {f"{method}-default": evohash.METHODS[method]() for method in PROTOCOLS["poster-mnist"].params}


@dataclass(frozen=True)
class DataSet:
    vectors: str | Path  # a benchmark set or a file
    methods: dict[str, Any]
    lengths: tuple[int, ...] = (32,)
    n_rows: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    published: dict[str, dict[str, float]] = field(default_factory=dict)  # by column title, then by method


def columns(paper: dict[str, tuple[float, ...]], titles: dict[str, int]) -> dict[str, dict[str, float]]:
    return {title: {method: figures[place] for method, figures in paper.items()} for title, place in titles.items()}


SETS = {
    "photo-sift": DataSet(
        "photo-sift", PLAIN | SEPARATE, (32, 64), 101_000, published=columns(ECE_PAPER, {"SIFT1M, 32": 0})
    ),
    "photo-gist": DataSet(
        "photo-gist",
        PLAIN,
        n_rows=20_000,
        options={"queries": DATA / "photo-gist-queries.npy"},
        published=columns(ECE_PAPER, {"GIST1M, 32": 2}),
    ),
    "fashion": DataSet("fashion", PLAIN),
    "mnist": DataSet(
        MNIST / "t10k-images-idx3-ubyte.gz",
        PLAIN | PUBLISHED | DEFAULTS,
        options={"labels": MNIST / "t10k-labels-idx1-ubyte.gz"},
        published=columns(MNIST_PAPER, {"Full MNIST, 32": 0}),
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


def cell(values: list[float], *, with_spread: bool, best: float | None = None) -> str:
    if not values:
        return ""
    mean = f"**{np.mean(values):.3f}**" if np.mean(values) == best else f"{np.mean(values):.3f}"
    return mean + f" ± {np.std(values, ddof=1):.3f}" * with_spread


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---", *["--:"] * (len(header) - 1)], *rows])


def table(name: str) -> str:
    data = SETS[name]
    titles = {f"MAP, {bits}": (bits, "map") for bits in data.lengths}
    titles |= {"Radius 2": (32, "radius_precision"), "Empty": (32, "empty_share"), "Recall": (32, "recall")}
    scores = {
        (method, rank): {title: finished(name, method, *column, rank) for title, column in titles.items()}
        for method in PLAIN | SEPARATE
        for rank in ("hamming", OWN_DISTANCE.get(method, "hamming"))
        if finished(name, method, 32, "map", rank)
    }
    by_hamming = [row for (_, rank), row in scores.items() if rank == "hamming"]
    best = {title: max(np.mean(row[title] or 0) for row in by_hamming) for title in titles if title != "Empty"}
    lines = []
    for (method, rank), row in sorted(scores.items(), key=lambda item: -np.mean(item[1]["MAP, 32"])):
        label = "`rank-hash`, separate queries" if method in SEPARATE else f"`{method}`"
        label += ", own distance" * (rank != "hamming") + ", labels" * finished(name, method, 32, "uses_labels")[0]
        ours = [cell(values, with_spread="MAP" in title, best=best.get(title)) for title, values in row.items()]
        theirs = [
            f"*{figures[method]:.3f}*" if method in figures and rank == "hamming" else ""
            for figures in data.published.values()
        ]
        lines.append([label, *ours, f"{finished(name, method, 32, 'training_rows')[0]:,}", *theirs])
    return markdown(["Method", *titles, "Training rows", *(f"*{title}*" for title in data.published)], lines)


def settings_table() -> str:
    def line(method: str) -> list[str]:
        names = f"{method}-default" if f"{method}-default" in DEFAULTS else method, method, f"{method}-published"
        return [f"`{method}`", *(cell(finished("mnist", name, 32), with_spread=True) for name in names)]

    return markdown(["Method", "Our defaults", "Under the protocol", "As published"], list(map(line, DEPARTING)))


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
    """A set with no results here keeps the table that the page has."""
    page = (DOCS / "measurements" / "methods.md").read_text(encoding="utf-8")
    tables = {name: table(name) for name in SETS if any(finished(name, method, 32) for method in PLAIN)}
    if "mnist" in tables:
        tables["settings"] = settings_table()
    if "photo-sift" in tables:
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
