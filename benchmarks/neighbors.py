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
RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995)
PEER_SETTINGS = [{"n_neighbors": K + 1}, {"n_neighbors": 30}]


def peer_graph(rows: np.ndarray, metric: str, settings: dict) -> np.ndarray:
    return NNDescent(rows, metric, n_jobs=1, random_state=0, **settings).neighbor_graph[0]


def compare(name: str) -> None:
    rows, metric = np.array(load(name)[:N_ROWS], np.float32), SETS[name][2]
    job = Job(rows, rows[:N_SCORED], metric)  # the rows are shuffled

    def recall_of(ids: np.ndarray) -> float:
        """Of the others. The row itself goes first, as in the truth, and its hit is taken off again."""
        others = [[own, *line[line != own][:K]] for own, line in enumerate(ids[:N_SCORED])]
        return (job.recall(np.array(others)) * (K + 1) - 1) / K

    peer_graph(rows[:2000], metric, PEER_SETTINGS[0])
    with Job(rows[:20_000], rows, metric).collection() as small:
        small.neighbors(K, recall=0.5)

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
        for settings in PEER_SETTINGS:
            start = time.process_time()
            ids = peer_graph(rows, metric, settings)
            theirs, their_recall = time.process_time() - start, recall_of(ids)
            seconds, recall = ours(asked := next((each for each in RECALLS if likely[each] >= their_recall), 1))
            print(
                f"  PyNNDescent {settings}: {theirs:.1f} s, recall {their_recall:.3f}. "
                f"Ours at {asked}: {seconds:.1f} s, recall {recall:.3f}. Ratio {theirs / seconds:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    for each in sys.argv[1:] or ("photo-sift", "tokens"):
        compare(each)
