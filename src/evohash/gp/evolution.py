"""One run of genetic programming, as in Liu & Shao (IEEE TNNLS 2016)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evohash.gp.evaluator import Program
from evohash.gp.expressions import ADD, ARITY, CONSTANT, FEATURE, IF, MULTIPLY, Forest
from evohash.gp.fitness import Fitness
from evohash.gp.nodes import OPCODE, SIZE, NodeTable, intern
from evohash.runtime.jit import callee, kernel
from evohash.runtime.threads import ThreadTeam

CONSTANT_SHARE = 0.1  # of the leaves
EARLY_LEAF_SHARE = 0.3  # of the inner places in a tree made by the "grow" method
MUTATION_DEPTH = 4
TRIES = 8  # to find a child within the size limit, before the parent is copied

# The table holds this many generations of all-new trees. Most runs never fill it; the others start a new one.
TABLE_GENERATIONS = 6

Errors = Callable[[NodeTable, np.ndarray], np.ndarray]  # of the trees with these roots


@callee
def _below(rng: np.random.Generator, limit: int) -> int:
    return int(rng.random() * limit)


@callee
def _constant(nodes: np.ndarray, lookup: np.ndarray, value: float) -> int:
    zero = np.int64(0)  # not a literal, for which Numba would compile `intern` again
    return intern(nodes, lookup, CONSTANT + zero, np.int64(np.float32(value).view(np.int32)), zero, zero)


@callee
def _leaf(nodes: np.ndarray, lookup: np.ndarray, n_features: int, rng: np.random.Generator) -> int:
    if rng.random() < CONSTANT_SHARE:
        return _constant(nodes, lookup, rng.random())
    zero = np.int64(0)
    return intern(nodes, lookup, FEATURE + zero, _below(rng, n_features), zero, zero)


@callee
def _random_tree(
    nodes: np.ndarray,
    lookup: np.ndarray,
    depth: int,
    full: bool,
    plan: np.ndarray,
    n_features: int,
    rng: np.random.Generator,
) -> int:
    """A tree of at most `depth` levels and len(plan) nodes, made level by level so that the limit cuts it evenly.

    `plan` is scratch, with a row for each node: its level, opcode (0 for a leaf), first child's row and number.
    """
    room, planned, plan[0, 0] = len(plan), 1, 0
    for place in range(room):
        if place == planned:
            break
        plan[place, 1] = 0
        opcode = ADD + _below(rng, IF - ADD + 1)
        branches = plan[place, 0] + 1 < depth and (full or place == 0 or rng.random() > EARLY_LEAF_SHARE)
        if branches and planned + ARITY[opcode] <= room:
            plan[place, 1], plan[place, 2] = opcode, planned
            for _ in range(ARITY[opcode]):
                plan[planned, 0] = plan[place, 0] + 1
                planned += 1
    for place in range(planned - 1, -1, -1):
        opcode, first = plan[place, 1], plan[place, 2]
        if opcode == 0:
            plan[place, 3] = _leaf(nodes, lookup, n_features, rng)
        else:
            third = plan[first + 2, 3] if opcode == IF else 0
            plan[place, 3] = intern(nodes, lookup, opcode, plan[first, 3], plan[first + 1, 3], third)
    return plan[0, 3]


@kernel
def ramped_half_and_half(
    nodes: np.ndarray,
    lookup: np.ndarray,
    count: int,
    max_depth: int,
    max_nodes: int,
    n_features: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Equal shares of the depths from 2 to `max_depth`; at each, half are full trees and half are grown."""
    roots, plan = np.empty(count, np.int64), np.empty((max_nodes, 4), np.int64)
    for i in range(count):
        roots[i] = _random_tree(nodes, lookup, 2 + i // 2 % (max_depth - 1), i % 2 == 0, plan, n_features, rng)
    return roots


@callee
def _descend(nodes: np.ndarray, root: int, path: np.ndarray, rng: np.random.Generator) -> tuple[int, int]:
    """A uniformly random node of the tree and its depth. `path` gets each ancestor and the child taken there."""
    node, depth, remaining = root, 0, _below(rng, np.int64(nodes[root, SIZE]))
    while remaining:
        remaining -= 1
        child = 1
        while remaining >= nodes[nodes[node, child], SIZE]:
            remaining -= nodes[nodes[node, child], SIZE]
            child += 1
        path[depth, 0], path[depth, 1] = node, child
        node, depth = nodes[node, child], depth + 1
    return node, depth


@callee
def _tuned(nodes: np.ndarray, lookup: np.ndarray, node: int, n_features: int, rng: np.random.Generator) -> int:
    """A small change: a constant is nudged, and anything else gains a term, constant * leaf."""
    step = (rng.random() - 0.5) * 2 ** (1 - 3 * rng.random())
    if nodes[node, OPCODE] == CONSTANT:
        return _constant(nodes, lookup, np.int32(nodes[node, 1]).view(np.float32) + step / 2)
    zero = np.int64(0)
    factor, leaf = _constant(nodes, lookup, step), _leaf(nodes, lookup, n_features, rng)
    return intern(nodes, lookup, ADD + zero, node, intern(nodes, lookup, MULTIPLY + zero, factor, leaf, zero), zero)


@callee
def tournament(ranked: np.ndarray, size: int, rng: np.random.Generator) -> int:
    """`ranked` is ordered by error and then by size, so its lowest place wins a lexicographic tournament."""
    best = len(ranked)
    for _ in range(size):
        best = min(best, _below(rng, len(ranked)))
    return ranked[best]


@kernel
def breed(
    nodes: np.ndarray,
    lookup: np.ndarray,
    ranked: np.ndarray,
    count: int,
    rates: tuple[float, float, float],
    tournament_size: int,
    max_nodes: int,
    n_features: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Children by crossover, subtree mutation and tuning at the given rates; the rest are copies.

    A child adds at most `max_nodes` nodes to the table.
    """
    children, plan = np.empty(count, np.int64), np.empty((max_nodes, 4), np.int64)
    path, donor_path = np.empty((max_nodes, 2), np.int64), np.empty((max_nodes, 2), np.int64)
    for i in range(count):
        parent = children[i] = tournament(ranked, tournament_size, rng)
        kind = rng.random()
        if kind >= rates[0] + rates[1] + rates[2]:
            continue
        for _ in range(TRIES):
            old, depth = _descend(nodes, parent, path, rng)
            room = max_nodes - nodes[parent, SIZE] + nodes[old, SIZE]
            if kind < rates[0]:
                new = _descend(nodes, tournament(ranked, tournament_size, rng), donor_path, rng)[0]
            elif kind < rates[0] + rates[1]:
                levels = 1 + _below(rng, np.int64(MUTATION_DEPTH))
                new = _random_tree(nodes, lookup, levels, rng.random() < 0.5, plan[:room], n_features, rng)
            elif nodes[old, OPCODE] == CONSTANT or nodes[old, SIZE] + 4 <= room:
                new = _tuned(nodes, lookup, old, n_features, rng)
            else:
                continue
            if nodes[new, SIZE] > room:
                continue
            for level in range(depth - 1, -1, -1):
                above, taken = path[level, 0], path[level, 1]
                a = new if taken == 1 else nodes[above, 1]
                b = new if taken == 2 else nodes[above, 2]
                c = new if taken == 3 else nodes[above, 3]
                new = intern(nodes, lookup, np.int64(nodes[above, OPCODE]), a, b, c)
            children[i] = new
            break
    return children


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's table II, and ours where the paper is silent."""

    population_size: int = 300
    n_generations: int = 50
    crossover_rate: float = 0.75
    mutation_rate: float = 0.2
    tuning_rate: float = 0.0
    elitism_rate: float = 0.05
    tournament_size: int = 7
    selection: str = "lexictour"
    survival: str = "totalelitism"
    stop_error: float = 0.001
    max_start_depth: int = 6
    max_nodes: int = 64


class _Population:
    """The surviving trees, best first, and the error of every tree that was ever scored."""

    def __init__(self, errors_of: Errors, settings: Settings, spare: int) -> None:
        self.errors_of, self.settings = errors_of, settings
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
            self.errors[unscored] = self.errors_of(self.table, unscored)
        settings = self.settings
        rivals = np.concatenate([self.ranked[:1] if settings.survival == "keepbest" else self.ranked, children])
        errors = self.errors[rivals]
        order = np.lexsort((self.table.nodes[rivals, SIZE] * (settings.selection == "lexictour"), errors))
        if settings.survival == "distinct":  # equal errors nearly always mean the same split of the rows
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


def evolve_population(
    errors_of: Errors, n_features: int, settings: Settings, rng: np.random.Generator, seeds: Forest | None = None
) -> tuple[NodeTable, np.ndarray, np.ndarray]:
    """The last generation, best first: its table, roots and errors. `seeds` join the first generation."""
    size, max_nodes = settings.population_size, settings.max_nodes
    shares = np.array([settings.crossover_rate, settings.mutation_rate, settings.tuning_rate, settings.elitism_rate])
    rates = tuple((shares / shares.sum())[:3].tolist())
    population = _Population(errors_of, settings, len(seeds.opcodes) if seeds else 0)
    table = population.table
    first = ramped_half_and_half(table.nodes, table.lookup, size, settings.max_start_depth, max_nodes, n_features, rng)
    population.admit(np.concatenate([table.add(seeds), first]) if seeds else first)

    for _ in range(settings.n_generations):
        if population.errors[population.ranked[0]] <= settings.stop_error:
            break
        population.make_room()
        table, ranked = population.table, population.ranked
        children = breed(
            table.nodes, table.lookup, ranked, size, rates, settings.tournament_size, max_nodes, n_features, rng
        )
        population.admit(children)
    return population.table, population.ranked, population.errors[population.ranked]


def evolve(
    blocks: np.ndarray, fitness: Fitness, settings: Settings, rng: np.random.Generator, team: ThreadTeam
) -> tuple[Forest, float]:
    """The tree whose signs have the lowest error on the rows in `blocks`, and that error."""

    def errors_of(table: NodeTable, roots: np.ndarray) -> np.ndarray:
        return fitness(Program.of_roots(table, roots).signs(blocks, team), len(roots), team)

    table, roots, errors = evolve_population(errors_of, blocks.shape[1], settings, rng)
    return table.forest(roots[:1]), float(errors[0])
