"""One bit's evolution beside Operon's regressor, thread scaling, and encoding beside a NumPy projection.

python benchmarks/evolution_speed.py
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from common import cpu_seconds, fitted, load, seconds
from pyoperon.sklearn import SymbolicRegressor
from threadpoolctl import threadpool_limits

import evohash
from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.evolution import BestTree, Settings, evolve
from evohash.gp.fitness import ListedPairs
from evohash.learning.clustering import k_means
from evohash.learning.pairs import balanced_pairs
from evohash.runtime.threads import ThreadTeam

N_ROWS, N_PAIRS, SEEDS = 10_240, 40_000, range(3)
OPERON_OBJECTIVES = ("r2", "c2", "mse")
BLOCK_ROWS = 4096


def operon_seconds(rows: np.ndarray, target: np.ndarray, objective: str, pair_error: Callable) -> float:
    columns, outcomes = np.asfortranarray(rows), []
    for seed in SEEDS:
        operon = SymbolicRegressor(
            allowed_symbols="add,sub,mul,aq,constant,variable",
            objectives=[objective],
            population_size=300,
            generations=50,
            max_length=64,
            tournament_size=7,
            optimizer_iterations=0,
            n_threads=1,
            random_state=seed,
        )
        took = cpu_seconds(partial(operon.fit, columns, target))
        size = np.mean([individual.Genotype.Length for individual in operon.individuals_[:300]])
        outcomes.append((took, size, pair_error(operon.predict(rows))))
    took, size, error = np.mean(outcomes, axis=0)
    print(f"Operon, {objective}, 1 thread: {took:.2f} s, last trees of {size:.0f} nodes, pair error {error:.4f}")
    return took


def compare_evolution() -> None:
    rows = load("photo-sift")[:N_ROWS].astype(np.float32)
    rows -= rows.mean(axis=0)
    rows /= rows.std()
    rng = np.random.default_rng(0)
    first, second, is_neighbor = balanced_pairs(k_means(rows, 1000, rng)[1], N_PAIRS, rng)
    blocks, fitness = to_blocks(rows), ListedPairs(first, second, np.where(is_neighbor, 1.0, -1.0))

    def pair_error(values: np.ndarray) -> float:
        return float(np.mean(((values[first] > 0) == (values[second] > 0)) != is_neighbor))

    # Operon cannot score pairs. It fits the first principal component, whose sign is a good bit.
    target = rows @ np.linalg.eigh(rows.T @ rows)[1][:, -1]
    peer = min(operon_seconds(rows, target, objective, pair_error) for objective in OPERON_OBJECTIVES)

    for name, settings in [("table II", Settings()), ("defaults", evohash.BatchECE()._settings())]:
        took, outcomes = {}, {}
        for threads in (1, 2):
            with ThreadTeam(threads) as team:

                def run(settings: Settings = settings, team: ThreadTeam = team) -> list[BestTree]:
                    return [evolve(blocks, fitness, settings, np.random.default_rng(seed), team) for seed in SEEDS]

                outcomes[threads], took[threads] = run(), seconds(run, 3) / len(SEEDS)
                if threads == 1:
                    ours = cpu_seconds(run, 3) / len(SEEDS)
        size = np.mean([outcome.mean_size for outcome in outcomes[1]])
        error = np.mean([pair_error(Program.of(outcome.tree).values(rows)[:, 0]) for outcome in outcomes[1]])
        print(
            f"evohash, {name}: {ours:.3f} s, {peer / ours:.1f}x the fastest Operon; "
            f"2 threads {took[1] / took[2]:.2f}x one; "
            f"mean tree {size:.0f} nodes, pair error {error:.4f}, "
            f"{300 * 51 * size * N_ROWS / ours / 1e9:.0f} billion nodes x rows a second"
        )


def compare_encoding() -> None:
    stored = np.array(load("photo-sift")[:1_000_000])
    floats = stored.astype(np.float32)
    hasher = fitted(evohash.BatchECE(64, random_state=0), "photo-sift")
    weights = np.random.default_rng(0).standard_normal((128, 64), np.float32)
    hasher.set_params(n_jobs=1)

    def project(block: np.ndarray) -> np.ndarray:
        return np.packbits(block @ weights > 0, axis=1)

    blocks = np.array_split(floats, len(floats) // BLOCK_ROWS)  # their products stay in cache
    peer = cpu_seconds(lambda: np.vstack([project(block) for block in blocks]), 7)
    print(f"Encoding 1M rows on one thread, {len(hasher.opcodes_) / 64:.0f} nodes a tree. NumPy: {peer:.3f} s")
    for rows in (floats, stored):
        took = cpu_seconds(partial(hasher.transform, rows), 7)
        print(f"evohash from {rows.dtype}: {took:.3f} s, {peer / took:.2f}x NumPy")


if __name__ == "__main__":
    threadpool_limits(1)
    compare_evolution()
    compare_encoding()
