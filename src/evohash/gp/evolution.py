"""One run of genetic programming, as in Liu & Shao (IEEE TNNLS 2016)."""

from dataclasses import dataclass

import numpy as np

from evohash.gp.breeding import breed, ramped_half_and_half
from evohash.gp.evaluator import Program
from evohash.gp.expressions import Forest
from evohash.gp.fitness import Fitness
from evohash.gp.nodes import SIZE, NodeTable
from evohash.runtime.jit import kernel
from evohash.runtime.threads import ThreadTeam

# The table holds this many generations of all-new trees. Most runs never fill it; the others start a new one.
TABLE_GENERATIONS = 6


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's table II, and ours where the paper is silent."""

    population_size: int = 300
    n_generations: int = 50
    crossover_rate: float = 0.75
    mutation_rate: float = 0.2
    tuning_rate: float = 0.0
    tournament_size: int = 7
    prefer_small: bool = True
    parents_survive: bool = True
    distinct_survivors: bool = False
    stop_error: float = 0.001
    max_start_depth: int = 6
    max_nodes: int = 64


@dataclass(frozen=True)
class BestTree:
    tree: Forest
    error: float
    n_generations: int
    mean_size: float  # of all the trees bred


class _Population:
    """The surviving trees, best first, and the error of every tree that was ever scored."""

    def __init__(self, blocks: np.ndarray, fitness: Fitness, settings: Settings, team: ThreadTeam, spare: int) -> None:
        self.blocks, self.fitness, self.settings, self.team = blocks, fitness, settings, team
        self.generation_nodes = settings.population_size * settings.max_nodes
        self._start_table(TABLE_GENERATIONS * self.generation_nodes + spare)
        self.ranked = np.empty(0, np.int64)

    def _start_table(self, capacity: int) -> None:
        self.table = NodeTable(capacity)
        self.errors = np.full(capacity + 1, np.nan)

    def make_room(self) -> None:
        if self.table.room < self.generation_nodes:
            survivors, errors = self.table.forest(self.ranked), self.errors[self.ranked]
            self._start_table(len(self.errors) - 1)
            self.ranked = self.table.add(survivors)
            self.errors[self.ranked] = errors

    def admit(self, children: np.ndarray) -> None:
        unscored = _claim_unscored(children, self.errors)
        if len(unscored):
            words = Program.of_roots(self.table, unscored).signs(self.blocks, self.team)
            self.errors[unscored] = self.fitness(words, len(unscored), self.team)
        settings = self.settings
        rivals = np.concatenate([self.ranked if settings.parents_survive else self.ranked[:1], children])
        errors = self.errors[rivals]
        order = np.lexsort((self.table.nodes[rivals, SIZE] * settings.prefer_small, errors))
        if settings.distinct_survivors:  # equal errors nearly always mean the same split of the rows
            errors = errors[order]
            order = order[np.concatenate([[True], errors[1:] != errors[:-1]])]
        self.ranked = rivals[order[: settings.population_size]]


@kernel
def _claim_unscored(roots: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The roots that have no error yet, each once."""
    unscored = np.empty_like(roots)
    count = 0
    for root in roots:
        if np.isnan(errors[root]):
            errors[root], unscored[count] = np.inf, root
            count += 1
    return unscored[:count]


def evolve(
    blocks: np.ndarray,
    fitness: Fitness,
    settings: Settings,
    rng: np.random.Generator,
    team: ThreadTeam,
    seeds: Forest | None = None,
) -> BestTree:
    """The tree of lowest error on the rows in `blocks`. `seeds` join the first generation."""
    size, max_nodes, n_features = settings.population_size, settings.max_nodes, blocks.shape[1]
    rates = (float(settings.crossover_rate), float(settings.mutation_rate), float(settings.tuning_rate))
    population = _Population(blocks, fitness, settings, team, len(seeds.opcodes) if seeds else 0)
    table = population.table
    first = ramped_half_and_half(table.nodes, table.lookup, size, settings.max_start_depth, max_nodes, n_features, rng)
    population.admit(np.concatenate([table.add(seeds), first]) if seeds else first)

    generations, nodes_bred = 0, table.nodes[first, SIZE].sum()
    while generations < settings.n_generations and population.errors[population.ranked[0]] > settings.stop_error:
        population.make_room()
        table, ranked = population.table, population.ranked
        children = breed(
            table.nodes, table.lookup, ranked, size, rates, settings.tournament_size, max_nodes, n_features, rng
        )
        population.admit(children)
        generations, nodes_bred = generations + 1, nodes_bred + table.nodes[children, SIZE].sum()
    best = population.ranked[:1]
    mean_size = float(nodes_bred / (size * (generations + 1)))
    return BestTree(population.table.forest(best), float(population.errors[best[0]]), generations, mean_size)
