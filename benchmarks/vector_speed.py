"""The 10 nearest vectors through `Collection.search`, beside Faiss, ScaNN and SymphonyQG. One thread each.

    python benchmarks/vector_speed.py [SET ...] [--plot FILE]

Each peer runs in its quickest form and setting whose recall on these very queries is no lower than ours.
"""

import argparse
import json
import os
import time
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
from vector_peers import K, Peer, Search, peers
from vector_sets import SETS, Job, job_named

from evohash.vectors.metric import Metric

RECALLS = (0.9, 0.95, 0.99)
FEW_QUERIES = 125
TIMED = ("photo-sift", "glosses", "terms", "tokens", "wide")
MODES = ("in a batch", "one query")
TITLES = {"photo-sift": "photo-sift: 1,000,000 x 128", "tokens": "tokens: 240,002 x 768"}


class Setting(NamedTuple):
    library: str
    label: str
    recall: float
    prepare: Callable[[], Search]  # settings share an index, so each is applied just before its turn


def microseconds(search: Search, queries: np.ndarray, mode: str) -> float:
    batches = [queries] if mode == MODES[0] else list(queries[:, None])
    start = time.process_time()
    for batch in batches:
        search(batch)
    return 1e6 * (time.process_time() - start) / len(queries)


class Tuner:
    """Finds a peer's settings. Its trials are remembered beside the peers' indexes, if those are kept."""

    def __init__(self, name: str, job: Job, queries: np.ndarray) -> None:
        self.job, self.queries, folder = job, queries, os.environ.get("EVOHASH_BENCH_MODELS")
        self.file = Path(folder, f"{name}-settings.json") if folder else None
        self.known = json.loads(self.file.read_text()) if self.file and self.file.exists() else {}

    def _tried(self, peer: Peer, breadth: int, depth: int, count: int) -> list[float]:
        """The recall of so many queries, and microseconds for each."""
        if (label := f"{peer.form}, {breadth} wide, {depth} deep, {count} queries") not in self.known:
            start, ids = time.process_time(), peer.at(breadth, depth)(self.queries[:count])
            taken = 1e6 * (time.process_time() - start) / count
            self.known[label] = [self.job.recall(ids), taken]
            if self.file:
                self.file.write_text(json.dumps(self.known))
        return self.known[label]

    def _narrowest(self, peer: Peer, depth: int, recall: float, too_slow: float) -> tuple[Setting, float] | None:
        """To within 4%, with its time. A few queries settle the breadths that are far off."""
        breadths = np.unique(np.geomspace(peer.breadths[0], peer.breadths[-1], 200).round().astype(int)).tolist()

        def is_enough(breadth: int) -> bool:
            rough, taken = self._tried(peer, breadth, depth, FEW_QUERIES)
            if taken > too_slow or rough < recall - 4 * sqrt(2 * (1 - recall) / (K * FEW_QUERIES)):
                return taken > too_slow
            return self._tried(peer, breadth, depth, len(self.queries))[0] >= recall

        for low, high in pairwise([*range(0, len(breadths) - 1, 16), len(breadths) - 1]):  # wide searches are slow
            if is_enough(breadths[high]):
                breadth = breadths[bisect_left(breadths, True, low, high, key=is_enough)]
                if (taken := self._tried(peer, breadth, depth, FEW_QUERIES)[1]) > too_slow:
                    return None
                label = f"{peer.form}, {breadth} wide, {depth} deep"
                found = self._tried(peer, breadth, depth, len(self.queries))[0]
                return Setting(peer.library, label, found, partial(peer.at, breadth, depth)), taken
        return None

    def reaching(self, forms: list[Peer], recall: float) -> list[Setting]:
        """Each form from a middle depth up, then down, while it is not far behind its library's quickest."""
        times: dict[Setting, float] = {}
        for peer in forms:
            middle, own = len(peer.depths) // 2, np.inf
            for depths in (peer.depths[middle:], peer.depths[:middle][::-1]):
                for depth in depths:
                    best = min((times[each] for each in times if each.library == peer.library), default=np.inf)
                    if found := self._narrowest(peer, depth, recall, min(1.6 * best, 1.15 * own)):
                        times[found[0]], own = found[1], min(own, found[1])
                    elif own < np.inf or depth < peer.depths[middle]:
                        break
        return list(times)


def best_times(settings: list[Setting], queries: np.ndarray, mode: str, rounds: int) -> dict[Setting, float]:
    """They take turns, so that they share any slow spell of the machine."""
    times = [[microseconds(each.prepare(), queries, mode) for each in settings] for _ in range(rounds)]
    return dict(zip(settings, np.min(times, axis=0).tolist(), strict=True))


def quickest(settings: list[Setting], times: dict[Setting, float], count: int) -> list[Setting]:
    """So many for each library."""
    ranked, libraries = sorted(settings, key=times.__getitem__), dict.fromkeys(each.library for each in settings)
    return [each for name in libraries for each in [other for other in ranked if other.library == name][:count]]


def compare(name: str) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """Recall and microseconds, by mode and library."""
    job, recalls = job_named(name), RECALLS[name not in TITLES :]
    rows, queries = (Metric.named(job.metric).points(part).astype(np.float32) for part in (job.rows, job.queries))
    forms, tuner = [make() for make in peers("-".join(SETS[name][::2]), rows, job.metric)], Tuner(name, job, queries)
    print(f"\n{name}. Seconds to build:", "; ".join(f"{p.library} {p.form} {p.build_seconds:.0f}" for p in forms))
    curves: dict = {mode: {} for mode in MODES}
    with job.collection() as db:
        groups = []
        for asked in recalls:
            search = partial(db.search, k=K, recall=asked)
            ours = Setting("evohash", f"recall={asked}", job.recall(search(queries)[1]), lambda search=search: search)
            groups.append([ours, *tuner.reaching(forms, ours.recall)])
        for mode in MODES:
            finalists = [quickest(group, best_times(group, queries[:FEW_QUERIES], mode, 1), 2) for group in groups]
            times = best_times([each for group in finalists for each in group], queries, mode, 3)
            for asked, group in zip(recalls, finalists, strict=True):
                print(f"Asked for {asked}, {mode}:", flush=True)
                for each in quickest(group, times, 1):
                    ratio = times[each] / times[group[0]]
                    print(f"  {each.library:11}{each.recall:.4f} {times[each]:7.1f} µs {ratio:5.2f}x  {each.label}")
                    curves[mode].setdefault(each.library, []).append((each.recall, times[each]))
    return curves


def plot(results: dict, file: Path) -> None:
    from matplotlib.figure import Figure

    shown = [name for name in results if name in TITLES] or list(results)
    figure = Figure(figsize=(4.6 * len(shown), 6.4), layout="constrained")
    for column, name in zip(figure.subplots(2, len(shown), squeeze=False).T, shown, strict=True):
        for axes, mode in zip(column, MODES, strict=True):
            for library, points in results[name][mode].items():
                recalls, times = np.array(points).T
                style = {"linewidth": 2.8, "zorder": 3} if library == "evohash" else {"linewidth": 1.3, "markersize": 4}
                axes.plot(recalls, 1e6 / times, "o-", label=library, **style)
            axes.set(yscale="log", xlabel="Recall of the 10 nearest", ylabel="Queries a second, one thread")
            axes.set_title(f"{TITLES.get(name, name)}, {mode}", fontsize=10)
            low, high = axes.get_ylim()
            ticks = [step * 10**power for power in range(1, 6) for step in (1, 2, 5) if low <= step * 10**power <= high]
            axes.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.set_yticks([], minor=True)
            axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    measured = {name: compare(name) for name in arguments.sets or TIMED}
    if arguments.plot:
        plot(measured, arguments.plot)
