"""Every row's 15 nearest: `Collection.add` and `neighbors` against PyNNDescent, in CPU seconds of one thread.

    python benchmarks/neighbors.py [photo-sift] [tokens]

Each setting of the peer meets our quickest whose recall is no lower. Both sides have compiled before they are timed.
"""

import sys
import tempfile
import time
from functools import cache

import numpy as np
from common import load
from pynndescent import NNDescent
from vector_sets import SETS, Job

import evohash

K, N_ROWS, N_SCORED = 15, 300_000, 3000
RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
MOST_GAIN = 1.8  # the misses of `search` over those of `neighbors`, which spares trying hopeless settings
PEER_NEIGHBORS = (K + 1, 30, 50)  # it finds more of the nearest if it keeps more


def peer_graph(rows: np.ndarray, metric: str, count: int) -> np.ndarray:
    """Its progressive build finds more in the same time. Fewer trees, larger leaves or an earlier stop did not."""
    return NNDescent(rows, metric, n_neighbors=count, progressive_build=True, n_jobs=1, random_state=0).neighbor_graph[
        0
    ]


def compare(name: str) -> None:
    rows, metric = np.array(load(name)[:N_ROWS], np.float32), SETS[name][2]
    job = Job(rows, rows[:N_SCORED], metric)  # the rows are shuffled

    def recall_of(ids: np.ndarray) -> float:
        """Of the others. The row itself goes first, as in the truth, and its hit is taken off again."""
        others = [[own, *line[line != own][:K]] for own, line in enumerate(ids[:N_SCORED])]
        return (job.recall(np.array(others)) * (K + 1) - 1) / K

    for count in PEER_NEIGHBORS:
        peer_graph(rows[:3000], metric, count)
    with Job(rows[:17_000], rows, metric).collection() as small:
        small.neighbors(K, recall=0.5, among=range(3000))

    with tempfile.TemporaryDirectory() as folder, evohash.Collection.create(folder, metric=metric, n_jobs=1) as db:
        start = time.process_time()
        db.add(rows)
        building = time.process_time() - start

        @cache
        def ours(asked: float) -> tuple[float, float]:
            start = time.process_time()
            ids = db.neighbors(K, recall=asked)[1]
            return building + time.process_time() - start, recall_of(ids)

        likely = {asked: recall_of(db.search(job.queries, K + 1, recall=asked)[1]) for asked in RECALLS}
        print(f"{name}, {len(rows):,} rows: building takes {building:.1f} s")
        print("  by default: {:.1f} s, recall {:.3f}".format(*ours(0.99)), flush=True)
        for count in PEER_NEIGHBORS:
            start = time.process_time()
            ids = peer_graph(rows, metric, count)
            theirs, their_recall = time.process_time() - start, recall_of(ids)
            hopeful = (each for each in RECALLS if 1 - likely[each] <= MOST_GAIN * (1 - their_recall))
            seconds, recall = ours(asked := next((each for each in hopeful if ours(each)[1] >= their_recall), 1))
            print(
                f"  PyNNDescent with {count}: {theirs:.1f} s, recall {their_recall:.3f}. "
                f"Ours at {asked}: {seconds:.1f} s, recall {recall:.3f}. Ratio {theirs / seconds:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    for each in sys.argv[1:] or ("photo-sift", "tokens"):
        compare(each)
