"""What the benchmarks of pgvector and sqlite-vec share: the tables of codes that they compare."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from common import fitted, load, split_of

import evohash

METRICS = {"glosses": "cosine", "photo-sift": "euclidean"}
N_TEST_TERMS = 1000


@dataclass(frozen=True)
class Table:
    """`method` is one of ours, or a peer: "binary_quantize", the same of "centred" rows, or "vectors" alone.

    `variant` is "near" for a small neighbourhood, "terms" for a fit with real queries, or "short" for few generations.
    """

    rows: str
    method: str
    n_bits: int
    variant: str = ""

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", f"{self.rows} {self.method} {self.n_bits} {self.variant}".strip())

    @property
    def is_ours(self) -> bool:
        return self.method in evohash.METHODS

    @property
    def query_sets(self) -> list[str]:
        return ["terms"] if self.variant == "terms" else [self.rows] + ["terms"] * (self.rows == "glosses")

    def hasher(self):
        params = {"n_bits": self.n_bits, "metric": METRICS[self.rows], "random_state": 0}
        if self.variant == "near":
            params["neighborhood"] = 0.001
        elif self.variant == "short":
            params["n_generations"] = 10
        hasher = evohash.make_hasher(self.method, **params)
        if self.variant != "terms":
            return fitted(hasher, self.rows)
        folder = os.environ.get("EVOHASH_BENCH_MODELS")
        if folder and Path(folder, self.name).exists():
            return evohash.load_hasher(Path(folder, self.name))
        hasher.fit(split_of(self.rows).base, queries=load("terms")[N_TEST_TERMS:])
        if folder:
            hasher.save(Path(folder, self.name))
        return hasher


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
