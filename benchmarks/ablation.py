"""What each idea adds, at 32 bits and over three seeds. Prints Markdown tables.

python benchmarks/ablation.py [rank-ece] [evolution] [steps]

rank-ece   its MAP as a ratio to ITQ's, and its time as a ratio to rank-hash's
evolution  rank-ece beside other ways to choose as many terms in as much time
steps      from the paper's ECE to RankHash, one change a row
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from common import cpu_seconds, fitted, split_of
from quality import SHORTLIST, recall, row
from sklearn.base import clone

from evohash import ECE, ITQ, BatchECE, RankECE, RankHash
from evohash.gp.expressions import Forest
from evohash.gp.sums import one_leaf_terms
from evohash.search.queries import Queries

N_BITS, SEEDS = 32, range(3)
LEAVES = ("features", "projections")


class Greedy(RankECE):
    """Each pass adds the best of all the terms of one leaf."""

    def _new_terms(self, rest: Any, count: int, rng: np.random.Generator) -> list[Forest]:
        return rest.best_among(one_leaf_terms(np.arange(rest.blocks.shape[1])), count)


class Pruning(RankECE):
    """Starts with all the terms of one leaf. Each pass drops the same share of them, and adds none."""

    def _first_code(self, tuner: Any, directions: np.ndarray, team: Any) -> list[Any]:
        every = one_leaf_terms(np.arange(len(directions))).trees()
        self.n_first_terms_ = len(every)
        code = super()._first_code(tuner, directions, team)
        held = [{int(term.operands[0]) for term in formula.terms[1:]} for formula in code]
        return [
            formula.with_terms([term for term in every if len(term.opcodes) > 1 or term.operands[0] not in own])
            for formula, own in zip(code, held, strict=True)
        ]

    def _terms_kept(self, turn: int) -> int:
        return round(np.geomspace(self.n_first_terms_, self._n_terms, self.n_passes + 1)[turn])

    def _new_terms(self, rest: Any, count: int, rng: np.random.Generator) -> list[Forest]:
        return []


@cache
def itq_map(name: str) -> float:
    split = split_of(name)
    return float(np.mean([split.map(*split.yardstick(N_BITS, seed)) for seed in SEEDS]))


def timed(hasher: Any, name: str, seed: int) -> tuple[float, float, float]:
    """MAP as a ratio to ITQ's, recall, and CPU seconds on one thread."""
    hasher, split = clone(hasher).set_params(n_bits=N_BITS, random_state=seed, n_jobs=1), split_of(name)
    took = cpu_seconds(partial(hasher.fit, split.base))
    score, found = of_codes(hasher.transform(split.base), hasher.transform(split.queries), name)
    return score / itq_map(name), found, took


_measured: dict[tuple[str, str], np.ndarray] = {}


def over_seeds(hasher: Any, name: str) -> tuple[str, float, float]:
    if (key := (repr(hasher), name)) not in _measured:
        _measured[key] = np.array([timed(hasher, name, seed) for seed in SEEDS]).T
    ratios, found, took = _measured[key]
    return f"{ratios.mean():.3f} ± {ratios.std(ddof=1):.3f}", found.mean(), took.mean()


def rank_ece() -> None:
    row("Set", "Leaves", "MAP to ITQ's", "Recall", "CPU seconds", "To rank-hash's")
    for name in ("photo-sift", "sift1m-20k", "fashion"):
        yardstick = timed(RankHash(), name, 0)[2]
        for leaves in LEAVES:
            *_, took = figures = over_seeds(RankECE(leaves=leaves), name)
            row(name, leaves, *figures, took / yardstick)


def evolution() -> None:
    usual = RankECE()
    ways = {  # the steps make the times about equal
        "evolution": usual,
        "random terms": RankECE(population_size=usual.population_size * (usual.n_generations + 1), n_generations=0),
        "greedy choice": Greedy(n_steps=2700),
        "pruning": Pruning(n_steps=2000, n_pairs=1),
    }
    row("Terms from", "Leaves", "MAP to ITQ's", "Recall", "CPU seconds")
    for leaves in LEAVES:
        for label, hasher in ways.items():
            row(label, leaves, *over_seeds(clone(hasher).set_params(leaves=leaves), "photo-sift"))


def changes() -> dict[str, Any]:
    boosting = {"balanced": True, "learning_rate": 0.4}
    return {
        "ECE as published, on all pairs of 2,000 rows": ECE.as_published(n_rows=2000),
        "neighbours start with half the weight": ECE.as_published(n_rows=2000, balanced=True),
        "learning rate 0.4": ECE.as_published(n_rows=2000, **boosting),
        "sampled pairs of 20,000 rows, not all pairs": BatchECE.as_published(**boosting, n_sets=1, n_pairs=120_000),
        "sums of terms, tuned together on the ranking loss": RankECE(leaves="features"),
        "projections as leaves: **`rank-ece`**": RankECE(),
        "dense linear bits with feedback, no evolution": RankHash(n_terms=0, neighborhood=0.02),
        "512 shared terms": RankHash(neighborhood=0.02),
        "half the batches are near groups: **`rank-hash`**": RankHash(),
        "*RBPL-ECE as published*": BatchECE.as_published(),
        "*`itq`*": ITQ(),
    }


def of_codes(base: np.ndarray, queries: np.ndarray, name: str = "photo-sift") -> tuple[float, float]:
    return split_of(name).map(base, queries), recall(split_of(name), base, N_BITS, Queries(queries))


def steps() -> None:
    from quantizers import faiss_itq_codes, map_of_index, trained_quantizer

    split = split_of("photo-sift")

    def report(label: str, measure: Callable[[int], tuple[float, float]]) -> None:
        scores, found = np.array([measure(seed) for seed in SEEDS]).T
        ratio = scores.mean() / itq_map("photo-sift")
        row(label, f"{scores.mean():.3f} ± {scores.std(ddof=1):.3f}", f"{ratio:.2f}", found.mean())

    def of_hasher(hasher: Any, seed: int) -> tuple[float, float]:
        hasher = fitted(clone(hasher).set_params(n_bits=N_BITS, random_state=seed), "photo-sift")
        return of_codes(hasher.transform(split.base), hasher.transform(split.queries))

    def of_quantizer(rotated: bool, seed: int) -> tuple[float, float]:
        index = trained_quantizer(split, N_BITS // 8, rotated, seed)
        return map_of_index(split, index), split.recall(index.search(split.queries, SHORTLIST)[1])

    row("Change", "MAP", "To ITQ", "Recall")
    for label, hasher in changes().items():
        report(label, partial(of_hasher, hasher))
    report("*Faiss's ITQ*", lambda seed: of_codes(*faiss_itq_codes(split, N_BITS, seed)))
    report("*Faiss's PQ, 4 bytes*", partial(of_quantizer, False))
    report("*Faiss's OPQ, 4 bytes*", partial(of_quantizer, True))


PARTS = {part.__name__.replace("_", "-"): part for part in (rank_ece, evolution, steps)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    for learner in (RankHash(n_steps=2), RankECE(8, n_passes=1, n_steps=2)):
        learner.fit(split_of("photo-sift").base[:5000])  # compiles the kernels
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
