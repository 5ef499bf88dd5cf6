"""Layered codes through `Collection.search`, beside the peers that keep no floats: bytes, recall and speed.

    RAYON_NUM_THREADS=1 python benchmarks/layers.py [SET ...] [--rows N] [--results FOLDER] [--plot FILE]

One thread each, k = 10. Bytes at a recall are interpolated between the settings around it, for us as for the peers.
Speed is that of our default search after `compress(recall=0.95)`, and of the peers at no lower recall: all that take
at most 1.5 times our bytes, and the smallest of each quick family in any case.
A set that `--results` holds already is not measured again.
"""

import argparse
import json
import tempfile
import time
from bisect import bisect_left
from pathlib import Path

import numpy as np
from common import cpu_seconds, load
from layer_peers import K, Peer, Peers, Search
from vector_sets import Job

from evohash.metrics.neighbors import exact_neighbors
from evohash.vectors.metric import Metric

RECALLS = (0.9, 0.95, 0.98)
SETS = {"photo-sift": "euclidean", "glosses": "cosine", "terms": "cosine", "words": "cosine", "tokens": "cosine"}


def job_of(name: str, n_rows: int) -> Job:
    """The first 5,000 rows serve for tuning, and the queries follow them."""
    rows, queries = load("glosses" if name == "terms" else name)[10_000:][:n_rows], load(name)[5000:6000]
    return Job(np.array(rows, np.float32), np.array(queries, np.float32), SETS[name])


def microseconds(search: Search, queries: np.ndarray) -> list[float]:
    """In a batch, and one query a call."""
    calls = ([queries], list(queries[:500, None]))
    return [1e6 * cpu_seconds(lambda own=own: [search(each) for each in own], 3) / sum(map(len, own)) for own in calls]


def ours(name: str, job: Job) -> list[dict]:
    """`terms` is compressed for 2,000 other terms."""
    points, sample = [], load("terms")[:2000] if name == "terms" else None
    with job.collection() as floats:
        for recall in RECALLS:
            with tempfile.TemporaryDirectory() as folder:
                start = time.process_time()
                with floats.compress(folder, recall=recall, queries=sample) as db:
                    seconds, shared = time.process_time() - start, next(db.path.glob("*.codebook")).stat().st_size
                    point = {"family": "evohash", "form": f"recall={recall}", "build": seconds, "shared": shared}
                    best = job.recall(db.search(job.queries, recall=db.info()["best_recall"])[1])
                    point |= {"bytes": (db.info()["bytes"] - shared) / len(db), "recall": best}
                    point["default"] = job.recall(db.search(job.queries)[1])
                    points.append(point | {"times": microseconds(db.search, job.queries)} if recall == 0.95 else point)
    return points


def quickest(peer: Peer, n_cells: int, job: Job, queries: np.ndarray, recall: float) -> list[float]:
    """With the fewest cells, to within 5%, that give the recall."""
    counts = np.unique(np.geomspace(1, n_cells, 140).round().astype(int)).tolist()
    place = bisect_left(counts[:-1], recall, key=lambda count: job.recall(peer.at(count)(queries)))
    return microseconds(peer.at(counts[place]), queries)


def measure(name: str, n_rows: int) -> list[dict]:
    job = job_of(name, n_rows)
    points, (rows, queries) = (
        ours(name, job),
        (Metric.named(job.metric).points(each).astype(np.float32) for each in (job.rows, job.queries)),
    )
    peers, near, rival = Peers(rows, job.metric == "cosine"), exact_neighbors(rows, queries, 4 * K)[1], points[1]
    for make, settings in peers.families():
        for setting in settings:
            peer = make(setting)
            point = {"family": peer.family, "form": peer.form, "build": peer.build_seconds, "shared": peer.shared_bytes}
            points.append(point := point | {"bytes": peer.row_bytes, "recall": job.recall(peer.best(queries, near))})
            is_timed = any("times" in each for each in points if each["family"] == peer.family)
            is_rival = peer.row_bytes <= 1.5 * rival["bytes"] or not is_timed
            if peer.at and is_rival and point["recall"] >= rival["default"]:
                point["times"] = quickest(peer, peers.n_cells, job, queries, rival["default"])
            if point["recall"] > RECALLS[-1]:
                break
    return points


def curves(points: list[dict]) -> dict[str, np.ndarray]:
    """For each family, its bytes and recalls."""
    families = dict.fromkeys(point["family"] for point in points)
    return {
        name: np.array([(each["bytes"], each["recall"]) for each in points if each["family"] == name]).T
        for name in families
    }


def bytes_at(curve: np.ndarray, recall: float) -> float:
    """Misses fall about exponentially with the bytes. A recall is reached if a setting comes within 0.01 of it."""
    sizes, places = curve[0], -np.log1p(-curve[1])
    if recall > curve[1].max() + 0.01:
        return np.inf
    high = min(max(np.searchsorted(places, -np.log1p(-recall)), 1), len(sizes) - 1)
    return float(np.polyval(np.polyfit(places[high - 1 : high + 1], sizes[high - 1 : high + 1], 1), -np.log1p(-recall)))


def report(name: str, points: list[dict]) -> list[float]:
    print(f"\n{name}")
    for each in points:
        times = " ".join(f"{time:.0f} µs" for time in each.get("times", ()))
        times += f" (the default search finds {each['default']:.4f})" if "default" in each else ""
        sizes = f"{each['bytes']:6.1f} bytes, {each['shared'] / 1e6:4.1f} MB shared"
        name = f"{each['family']:18}{each['form']:13}"
        print(f"  {name}{each['recall']:.4f} {sizes}, built in {each['build']:5.1f} s  {times}")
    ratios = []
    for recall in RECALLS:
        sizes = {family: bytes_at(curve, recall) for family, curve in curves(points).items()}
        own, best = sizes.pop("evohash"), min(sizes, key=sizes.get)
        ratios.append(own / sizes[best])
        print(f"  At {recall}: {own:.0f} bytes, {ratios[-1]:.2f} of the {sizes[best]:.0f} of {best}")
    own, *others = (each["times"] for each in points if "times" in each)
    if others:
        print(
            "  The quickest peer's time over ours: {:.2f} in a batch, {:.2f} alone".format(
                *np.min(others, axis=0) / own
            )
        )
    return ratios


def plot(results: dict[str, list[dict]], file: Path) -> None:
    from matplotlib.figure import Figure

    shown = {name: points for name, points in results.items() if name in ("photo-sift", "glosses", "tokens")}
    figure, lines, colours = Figure(figsize=(3.4 * len(shown), 3.6), layout="constrained"), {}, {}
    for axes, (name, points) in zip(
        figure.subplots(1, len(shown), squeeze=False, sharey=True)[0], shown.items(), strict=True
    ):
        for family, curve in curves(points).items():
            style = {"linewidth": 2.8, "zorder": 3} if family == "evohash" else {"linewidth": 1.3, "markersize": 4}
            (lines[family],) = axes.plot(*curve, "o-", color=colours.setdefault(family, f"C{len(colours)}"), **style)
        axes.set(title=f"{name}, {load(name).shape[1]} dimensions", xlabel="Bytes a row", ylim=(0.85, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Recall of the true 10 nearest")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments, results, all_ratios = parser.parse_args(), {}, []
    for chosen in arguments.sets or SETS:
        kept = arguments.results and arguments.results / f"layers-{chosen}-{arguments.rows}.json"
        results[chosen] = json.loads(kept.read_text()) if kept and kept.exists() else measure(chosen, arguments.rows)
        if kept:
            kept.write_text(json.dumps(results[chosen]))
        all_ratios += report(chosen, results[chosen])
    print(f"\nOur bytes over the best peer's: {np.mean(all_ratios):.2f} on average, {max(all_ratios):.2f} at most")
    if arguments.plot:
        plot(results, arguments.plot)
