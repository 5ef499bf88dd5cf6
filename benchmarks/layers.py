"""Layered codes through `Collection.search`, beside the peers that keep no floats: bytes, recall and speed.

    RAYON_NUM_THREADS=1 python benchmarks/layers.py bytes|speed [SET ...] [--rows N] [--results FOLDER] [--plot FILE]

One thread each, k = 10.
bytes  at each recall, interpolated between the settings around it, for us as for the peers. On 100,000 rows unless more
       are asked for. The peers' figures are kept in `--results`.
speed  of our default search after `compress(recall=0.95)`, and of the peers at no lower recall: all that take at most
       1.5 times our bytes, and the smallest of each quick family that gets there in any case. With the time to build.
"""

import argparse
import json
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from common import load
from layer_peers import K, Peer, Peers
from vector_sets import Job
from vector_speed import MODES, Setting, best_times

import evohash
from evohash.metrics.neighbors import exact_neighbors
from evohash.vectors.metric import Metric

RECALLS = (0.9, 0.95, 0.98)
SETS = {"photo-sift": "euclidean", "glosses": "cosine", "terms": "cosine", "words": "cosine", "tokens": "cosine"}


def job_of(name: str, n_rows: int | None) -> Job:
    """The first 5,000 rows serve for tuning, and the queries follow them."""
    rows, queries = load("glosses" if name == "terms" else name)[10_000:][:n_rows], load(name)[5000:6000]
    return Job(np.array(rows, np.float32), np.array(queries, np.float32), SETS[name])


@contextmanager
def compressed(name: str, floats: evohash.Collection, recall: float) -> Iterator[tuple[evohash.Collection, dict]]:
    """`terms` is compressed for 2,000 other terms."""
    sample, start = load("terms")[:2000] if name == "terms" else None, time.process_time()
    with tempfile.TemporaryDirectory() as folder, floats.compress(folder, recall=recall, queries=sample) as db:
        seconds, shared = time.process_time() - start, sum(each.stat().st_size for each in db.path.glob("*.codebook"))
        point = {"family": "evohash", "form": f"recall={recall}", "build": seconds, "shared": shared}
        yield db, point | {"bytes": (db.info()["bytes"] - shared) / len(db)}


def ours(name: str, job: Job) -> Iterator[dict]:
    with job.collection() as floats:
        for recall in (0.85, *RECALLS):
            with compressed(name, floats, recall) as (db, point):
                best = job.recall(db.search(job.queries, recall=db.info()["best_recall"])[1])
                yield point | {"recall": best, "default": job.recall(db.search(job.queries)[1])}


def peers_for(job: Job) -> tuple[Peers, np.ndarray]:
    rows, queries = (Metric.named(job.metric).points(each).astype(np.float32) for each in (job.rows, job.queries))
    return Peers(rows, job.metric == "cosine"), queries


def theirs(job: Job) -> Iterator[dict]:
    peers, queries = peers_for(job)
    near = exact_neighbors(peers.rows, queries, 4 * K)[1]
    for make, settings in peers.families():
        for peer in map(make, settings):
            point = {"family": peer.family, "form": peer.form, "build": peer.build_seconds, "shared": peer.shared_bytes}
            yield point | {"bytes": peer.row_bytes, "recall": (recall := job.recall(peer.best(queries, near)))}
            if recall > RECALLS[-1]:
                break


def quickest(peer: Peer, n_cells: int, job: Job, queries: np.ndarray, recall: float) -> Setting | None:
    """With the fewest cells, to within 5%, that give the recall."""
    counts = np.unique(np.geomspace(1, n_cells, 140).round().astype(int)).tolist()
    found = cache(lambda count: job.recall(peer.at(count)(queries)))
    for low, high in pairwise([*range(0, len(counts) - 1, 16), len(counts) - 1]):  # wide searches are slow
        if found(counts[high]) >= recall:
            count = counts[bisect_left(counts, recall, low, high, key=found)]
            label = f"{peer.form}, {peer.row_bytes:.0f} bytes, {count} cells, built in {peer.build_seconds:.0f} s"
            return Setting(peer.family, label, found(count), partial(peer.at, count))
        if found(counts[high]) > 0.8 and found(counts[high]) < found(counts[low]) + (recall - found(counts[high])) / 4:
            break  # it has levelled off
    return None


def speed(name: str, job: Job) -> None:
    with job.collection() as floats, compressed(name, floats, 0.95) as (db, point):
        label = f"{point['bytes']:.0f} bytes, built in {point['build']:.0f} s"
        settings = [own := Setting("evohash", label, job.recall(db.search(job.queries)[1]), lambda: db.search)]
        peers, queries = peers_for(job)
        for make, all_bits in peers.families(quick=True):
            reaching: list[Setting] = []
            for bits in all_bits:
                least_bytes = bits * peers.width / 8
                if reaching and least_bytes > 1.5 * point["bytes"]:
                    break
                if least_bytes > 0.85 * point["bytes"]:  # smaller ones come nowhere near our recall
                    peer = make(bits)
                    if peer.row_bytes <= 1.5 * point["bytes"] or not reaching:
                        reaching += filter(None, [quickest(peer, peers.n_cells, job, queries, own.recall)])
            settings += reaching
        times = [best_times(settings, queries, mode, 3) for mode in MODES]
    print(f"\n{name}, {len(job.rows):,} rows: {' and '.join(MODES)}")
    for each in settings:
        ratios = "".join(f"{mode[each]:7.1f} µs {mode[each] / mode[own]:5.2f}x" for mode in times)
        print(f"  {each.library:13}{each.recall:.4f}{ratios}  {each.label}", flush=True)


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
        default = f" (the default search finds {each['default']:.4f})" if "default" in each else ""
        sizes = f"{each['bytes']:6.1f} bytes, {each['shared'] / 1e6:4.1f} MB shared"
        name = f"{each['family']:18}{each['form']:13}"
        print(f"  {name}{each['recall']:.4f} {sizes}, built in {each['build']:5.1f} s{default}")
    ratios = []
    for recall in RECALLS:
        sizes = {family: bytes_at(curve, recall) for family, curve in curves(points).items()}
        own, best = sizes.pop("evohash"), min(sizes, key=sizes.get)
        ratios.append(own / sizes[best])
        print(f"  At {recall}: {own:.0f} bytes, {ratios[-1]:.2f} of the {sizes[best]:.0f} of {best}")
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


def sizes(names: Iterable[str], n_rows: int, folder: Path | None, picture: Path | None) -> None:
    results, ratios = {}, []
    for name in names:
        job, kept = job_of(name, n_rows), folder and folder / f"peers-{name}-{n_rows}.json"
        others = json.loads(kept.read_text()) if kept and kept.exists() else list(theirs(job))
        if kept:
            kept.write_text(json.dumps(others))
        results[name] = [*ours(name, job), *others]
        ratios += report(name, results[name])
    print(f"\nOur bytes over the best peer's: {np.mean(ratios):.2f} on average, {max(ratios):.2f} at most")
    if picture:
        plot(results, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["bytes", "speed"])
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if arguments.step == "bytes":
        sizes(arguments.sets or SETS, arguments.rows or 100_000, arguments.results, arguments.plot)
    else:
        for chosen in arguments.sets or SETS:
            speed(chosen, job_of(chosen, arguments.rows))
