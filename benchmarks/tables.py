"""Make docs/measurements/methods.md and the plot docs/images/map-by-bits.png, through `evohash.benchmark`.

python benchmarks/tables.py [--sets photo-sift,mnist] [--methods itq,ece] [--bits 32] [--again]

Finished runs are kept under results/ in the data folder, so a call adds to the page and can be interrupted.
"""

import argparse
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import DATA
from filelock import FileLock
from matplotlib.figure import Figure

import evohash
from evohash.bench.cache import write_text
from evohash.bench.plan import OWN_DISTANCE

DOCS = Path(__file__).parent.parent / "docs"
RESULTS = DATA / "results"
MNIST = Path(os.environ.get("EVOHASH_TEST_DATA", DATA)) / "mnist"
LENGTHS = (32, 64)
PLOTTED_LENGTHS = (16, 32, 48, 64, 80, 96)
PLOTTED = {
    "rank-hash": "#D55E00",
    "rbpl-ece": "#CC79A7",
    "itq": "#0072B2",
    "usplh": "#009E73",
    "spherical": "#56B4E9",
    "lsh": "#666666",
}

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


@dataclass(frozen=True)
class DataSet:
    vectors: Path
    options: dict[str, Any]
    published: dict[str, dict[str, float]]  # by column title, then by method


def columns(paper: dict[str, tuple[float, ...]], titles: dict[str, int]) -> dict[str, dict[str, float]]:
    return {title: {method: figures[place] for method, figures in paper.items()} for title, place in titles.items()}


SETS = {
    "photo-sift": DataSet(DATA / "photo-sift.npy", {}, columns(ECE_PAPER, {"SIFT1M, 32": 0, "SIFT1M, 48": 1})),
    "photo-gist": DataSet(
        DATA / "photo-gist.npy",
        {"queries": DATA / "photo-gist-queries.npy"},
        columns(ECE_PAPER, {"GIST1M, 32": 2, "GIST1M, 48": 3}),
    ),
    "fashion": DataSet(DATA / "fashion.npy", {}, {}),
    "mnist": DataSet(
        MNIST / "t10k-images-idx3-ubyte.gz",
        {"labels": MNIST / "t10k-labels-idx1-ubyte.gz"},
        columns(MNIST_PAPER, {"Full MNIST, 32": 0, "Full MNIST, 64": 1}),
    ),
}


def measure(name: str, method: str, lengths: list[int] | None, again: bool, n_jobs: int) -> None:
    if again:
        for path in (RESULTS / name).glob("cache/*/run-*.json"):
            if json.loads(path.read_text())["method"] == method:
                path.unlink()
        (RESULTS / name / f"{method}.json").unlink(missing_ok=True)
    default_lengths = PLOTTED_LENGTHS if name == "photo-sift" and method in PLOTTED else LENGTHS
    options = {"n_queries": 1000, "output": RESULTS / name, "force": True, "n_jobs": n_jobs, **SETS[name].options}
    rows = []
    for in_table, ranks in ((True, ["hamming", "own"]), (False, ["hamming"])):  # the plot needs no own distance
        if n_bits := [bits for bits in lengths or default_lengths if (bits in LENGTHS) == in_table]:
            rows += evohash.benchmark(SETS[name].vectors, methods=method, n_bits=n_bits, ranks=ranks, **options)
    measured = {(row["rank"], row["bits"]) for row in rows}
    kept = [row for (rank, bits), row in finished(name, method).items() if (rank, bits) not in measured]
    write_text(RESULTS / name / f"{method}.json", json.dumps([*kept, *rows]))
    print(name, method, *(f"{row['bits']} {row['rank']}: {row['map']:.3f}" for row in rows), sep="  ", flush=True)


def finished(name: str, method: str) -> dict[tuple[str, int], dict[str, Any]]:
    path = RESULTS / name / f"{method}.json"
    return {(row["rank"], row["bits"]): row for row in json.loads(path.read_text())} if path.exists() else {}


def table(name: str) -> str:
    ours = {f"MAP, {bits}": ("map", bits) for bits in LENGTHS}
    ours |= {"Radius 2, 32": ("radius_precision", 32), "Empty, 32": ("empty_share", 32), "Recall, 64": ("recall", 64)}
    scores: dict[tuple[str, str], dict[str, float | None]] = {}
    labelled = set()
    for method in evohash.METHODS:
        rows = finished(name, method)
        labelled |= {method for row in rows.values() if row["uses_labels"]}
        for rank in ["hamming", *["weighted"] * (method in OWN_DISTANCE and bool(rows))]:
            scores[method, rank] = {title: rows.get((rank, bits), {}).get(key) for title, (key, bits) in ours.items()}
    best = {title: max(row[title] or 0 for row in scores.values()) for title in ours if title != "Empty, 32"}

    published = SETS[name].published
    lines = [["Method", *ours, *(f"*{title}*" for title in published)], ["---", *["--:"] * len([*ours, *published])]]
    for (method, rank), row in sorted(scores.items(), key=lambda item: -(item[1]["MAP, 32"] or 0)):
        cells = [f"`{method}`" + ", own distance" * (rank != "hamming") + ", labels" * (method in labelled)]
        for title, value in row.items():
            cells.append("" if value is None else f"**{value:.3f}**" if value == best.get(title) else f"{value:.3f}")
        cells[1] = cells[1] or "not run"
        for figures in published.values():
            cells.append(f"*{figures[method]:.3f}*" if method in figures and rank == "hamming" else "")
        lines.append(cells)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot() -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, ends = figure.subplots(), []
    for method, colour in PLOTTED.items():
        rows = finished("photo-sift", method)
        if points := [(bits, rows["hamming", bits]["map"]) for bits in PLOTTED_LENGTHS if ("hamming", bits) in rows]:
            axes.plot(*zip(*points, strict=True), "o-", color=colour, markersize=4)
            ends.append((points[-1][1], points[-1][0], method))
    heights: dict[int, float] = {}
    for score, bits, method in sorted(ends):
        heights[bits] = max(score, heights.get(bits, 0) + 0.026)  # names must not overlap
        axes.text(bits + 1.5, heights[bits], method, color=PLOTTED[method], va="center", fontweight="bold")
    axes.set(xlabel="Bits", ylabel="MAP", xticks=PLOTTED_LENGTHS, xlim=(13, 110), ylim=(0, None))
    axes.set_title("photo-sift: a million SIFT vectors, Hamming ranking, nearest 2% relevant", fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    figure.savefig(DOCS / "images" / "map-by-bits.png", dpi=110)


def publish() -> None:
    """A set with no results here keeps the table that the page has."""
    page = (DOCS / "measurements" / "methods.md").read_text(encoding="utf-8")
    for name in SETS:
        if any(finished(name, method) for method in evohash.METHODS):
            page = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", f"\\g<1>\n{table(name)}\n\\g<2>", page)
            if name == "photo-sift":
                plot()
    write_text(DOCS / "measurements" / "methods.md", page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", default=",".join(name for name, one in SETS.items() if one.vectors.exists()))
    parser.add_argument("--methods", default=",".join(evohash.METHODS), help="'' only rewrites the page")
    parser.add_argument("--bits", type=lambda text: [int(bits) for bits in text.split(",")])
    parser.add_argument("--again", action="store_true", help="forget these methods' runs, after a change to their code")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if unknown := set(arguments.sets.split(",")) - set(SETS):
        parser.error(f"unknown set {unknown.pop()!r}; choose from {', '.join(SETS)}. See docs/measurements/index.md.")
    RESULTS.mkdir(exist_ok=True)
    try:
        for name in arguments.sets.split(","):
            for method in filter(None, arguments.methods.split(",")):
                measure(name, method, arguments.bits, arguments.again, arguments.jobs)
    finally:
        with FileLock(RESULTS / "page.lock"):
            publish()
