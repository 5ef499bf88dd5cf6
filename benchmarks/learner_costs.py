"""What the learners cost beside Faiss's PQ and OPQ.

python benchmarks/learner_costs.py [rank-hash] [quantizers] [ece]
"""

import sys
from functools import partial

import numpy as np
from common import cpu_seconds, load, peak_memory, seconds
from threadpoolctl import threadpool_limits

import evohash


def rank_hash() -> None:
    stored = np.array(load("photo-sift")[:1_000_000])
    rows = stored[:50_000].astype(np.float32)
    evohash.RankHash(n_steps=2).fit(rows[:5000])  # compiles the kernels
    hasher = evohash.RankHash(64, random_state=0)
    with peak_memory() as memory:
        took = seconds(lambda: hasher.fit(rows))
    print(f"Fit on 50,000 rows: {took:.1f} s, {memory.gb:.2f} GB")
    print(f"Encoding 1M rows: {seconds(lambda: hasher.transform(stored), 3):.2f} s")


def quantizers() -> None:
    from quantizers import quantizer

    rows = load("photo-sift")[:50_000].astype(np.float32)
    evohash.RankHash(n_steps=2, n_jobs=1).fit(rows[:5000])  # compiles the kernels
    with threadpool_limits(1):
        ours = cpu_seconds(partial(evohash.RankHash(64, random_state=0, n_jobs=1).fit, rows))
        print(f"CPU time to train 8 bytes on 50,000 rows, one thread. rank-hash: {ours:.1f} s")
        for name in ("PQ", "OPQ"):
            peer = cpu_seconds(partial(quantizer(128, 8, name == "OPQ").train, rows))
            print(f"{name}: {peer:.1f} s; ours takes {ours / peer:.2f} times as long", flush=True)


def ece() -> None:
    rows = load("photo-sift")[:100_000]
    for method in ("ece", "rbpl-ece", "rank-ece"):
        hasher = evohash.make_hasher(method, n_bits=32, random_state=0)
        print(f"{method}, 32 bits: {seconds(lambda hasher=hasher: hasher.fit(rows)):.1f} s", flush=True)


if __name__ == "__main__":
    parts = {"rank-hash": rank_hash, "quantizers": quantizers, "ece": ece}
    for part in sys.argv[1:] or parts:
        parts[part]()
