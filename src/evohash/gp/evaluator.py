"""Many trees over many rows: a list of instructions, run on one cache-sized block of rows at a time.

Each distinct subtree is one instruction, which writes a block of values to a slot. There is no fused
multiply-add, so the values equal those of NumPy in float32 on any processor.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evohash.gp.expressions import ADD, ARITY, CONSTANT, FEATURE, IF, MAX_NODES, MULTIPLY, QUOTIENT, SUBTRACT, Forest
from evohash.gp.nodes import OPCODE, NodeTable
from evohash.runtime.jit import callee, claim, kernel
from evohash.runtime.threads import ThreadTeam
from evohash.simd.floats import LANES, if_negative, load, mark_positive, splat, square_root, store, transpose_tile
from evohash.simd.memory import aligned_bytes

ALONE = ThreadTeam(1)
NO_VALUES = np.empty((0, 0), np.float32)
BLOCK = 256
WORD_BITS = 32
# More instructions: record a tree's result; constant * a; a + constant * b. The last two fill tuned trees.
OUTPUT, SCALE, ADD_SCALED = IF + 1, IF + 2, IF + 3
SLOTS_READ = np.array([*ARITY, 1, 1, 2])


def to_blocks(rows: np.ndarray) -> np.ndarray:
    """Rows as the evaluator reads them: (blocks, features, BLOCK), padded with zeros."""
    shape = (-(-len(rows) // BLOCK), rows.shape[1], BLOCK)
    blocks = aligned_bytes(4 * shape[0] * shape[1] * BLOCK).view(np.float32).reshape(shape)
    blocks[-1:] = 0
    _transpose(np.require(rows, np.float32, ["C", "W"]), blocks)
    return blocks


def packed(words: np.ndarray, n_rows: int, n_trees: int) -> np.ndarray:
    """Sign words as rows of bytes in `numpy.packbits` order."""
    codes = np.empty((n_rows, len(words)), "<u4")
    for column, word in enumerate(words):
        codes[:, column] = word[:n_rows]
    return codes.view(np.uint8)[:, : (n_trees + 7) // 8]


@dataclass(frozen=True)
class Program:
    instructions: np.ndarray
    n_slots: int
    n_trees: int
    n_features: int  # one more than the highest feature number

    @classmethod
    def of_roots(cls, table: NodeTable, roots: np.ndarray) -> "Program":
        instructions, n_slots, n_features = _schedule(table.nodes, roots)
        return cls(instructions, n_slots, len(roots), n_features)

    @classmethod
    def of(cls, forest: Forest) -> "Program":
        table = NodeTable(len(forest.opcodes))
        return cls.of_roots(table, table.add(forest))

    def signs(self, blocks: np.ndarray, team: ThreadTeam = ALONE, values: np.ndarray = NO_VALUES) -> np.ndarray:
        """Sign words: words[t // 32, row] has tree t's bit, placed so that the bytes are in packbits order.

        `values`, of shape (trees, rows), is filled too if it is given.
        """
        if self.n_features > blocks.shape[1]:
            raise ValueError(f"The expressions need {self.n_features} features, but the rows have {blocks.shape[1]}.")
        words = np.empty((-(-self.n_trees // WORD_BITS), len(blocks) * BLOCK), np.uint32)
        team.together(partial(_run, self.instructions, self.n_slots, blocks, np.zeros(1, np.int64), words, values))
        return words

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """Packed bits, 1 where a tree's value is above 0."""
        return np.ascontiguousarray(packed(self.signs(to_blocks(rows)), len(rows), self.n_trees))

    def values_by_tree(self, blocks: np.ndarray) -> np.ndarray:
        """(trees, rows) values as they are computed, the blocks' padding included."""
        values = np.empty((self.n_trees, len(blocks) * BLOCK), np.float32)
        self.signs(blocks, values=values)
        return values

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(rows, trees) values. An overflow gives the largest float32 of its sign, and NaN gives 0."""
        return np.nan_to_num(self.values_by_tree(to_blocks(rows))[:, : len(rows)].T.copy(), copy=False)


@kernel
def _transpose(rows: np.ndarray, blocks: np.ndarray) -> None:
    n, d = rows.shape
    for row in range(0, n, LANES):
        block, place = row // BLOCK, row % BLOCK
        tiled = d - d % LANES if row + LANES <= n else 0
        for feature in range(0, tiled, LANES):
            transpose_tile(rows, row * d + feature, d, blocks, (block * d + feature) * BLOCK + place, BLOCK)
        for lane in range(min(LANES, n - row)):
            for feature in range(tiled, d):
                blocks[block, feature, place + lane] = rows[row + lane, feature]


@callee
def _instruction(nodes: np.ndarray, node: int) -> tuple[int, tuple[int, int, int]]:
    """The opcode and operands that compute a node: first the nodes that it reads, then any feature or constant."""
    opcode, a, b = nodes[node, OPCODE], nodes[node, 1], nodes[node, 2]
    if opcode == MULTIPLY and nodes[a, OPCODE] == CONSTANT:
        return SCALE, (b, nodes[a, 1], b)
    if opcode == ADD and nodes[b, OPCODE] == MULTIPLY and nodes[nodes[b, 1], OPCODE] == CONSTANT:
        return ADD_SCALED, (a, nodes[b, 2], nodes[nodes[b, 1], 1])
    return opcode, (a, b, nodes[node, 3])


@kernel
def _schedule(nodes: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Instructions (opcode, target, a, b, c) in depth-first order. A slot is reused after its last reader."""
    capacity = len(roots)
    for root in roots:
        capacity += nodes[root, 4]
    instructions = np.empty((capacity, 5), np.int32)
    last_reader = np.empty(capacity, np.int32)
    # A sparse set, which needs no clearing: written_by[node] counts only if that instruction names the node.
    written_by = np.empty(len(nodes), np.uint32)
    stack = np.empty(3 * MAX_NODES, np.int64)
    count = 0
    for tree in range(len(roots)):
        stack[0], height = roots[tree], 1
        while height:
            height -= 1
            node = abs(stack[height])
            opcode, operands = _instruction(nodes, node)
            arity = SLOTS_READ[opcode]
            if written_by[node] < count and instructions[written_by[node], 1] == node:
                continue
            if stack[height] > 0 and arity:  # come back to it, marked by its sign, after its children
                stack[height] = -node
                for child in range(arity):
                    stack[height + 1 + child] = operands[child]
                height += 1 + arity
                continue
            instructions[count, 0], instructions[count, 1] = opcode, node
            instructions[count, 2], instructions[count, 3], instructions[count, 4] = operands
            for child in range(arity):
                writer = instructions[count, 2 + child] = written_by[operands[child]]
                last_reader[writer] = count
            written_by[node] = count
            count += 1
        writer = written_by[roots[tree]]
        instructions[count, 0], instructions[count, 1] = OUTPUT, 0
        instructions[count, 2], instructions[count, 3], last_reader[writer] = writer, tree, count
        count += 1

    free = np.empty(count, np.int32)
    n_free = n_slots = n_features = 0
    for i in range(count):
        opcode = instructions[i, 0]
        if opcode == FEATURE:
            n_features = max(n_features, instructions[i, 2] + 1)
        for operand in range(2, 2 + SLOTS_READ[opcode]):
            writer = instructions[i, operand]
            instructions[i, operand] = instructions[writer, 1]
            if last_reader[writer] == i:
                free[n_free], last_reader[writer] = instructions[writer, 1], -1
                n_free += 1
        if opcode == OUTPUT:
            continue
        if n_free:
            n_free -= 1
            instructions[i, 1] = free[n_free]
        else:
            instructions[i, 1] = n_slots * BLOCK
            n_slots += 1
    return instructions[:count], n_slots, n_features


@kernel
def _run(
    instructions: np.ndarray,
    n_slots: int,
    blocks: np.ndarray,
    next_block: np.ndarray,
    words: np.ndarray,
    values: np.ndarray,
) -> None:
    one, slots = splat(np.float32(1)), aligned_bytes(4 * n_slots * BLOCK).view(np.float32)
    while True:
        block = claim(next_block)
        if block >= len(blocks):
            return
        for word in range(len(words)):
            for i in range(BLOCK):
                words[word, np.uint64(block * BLOCK + i)] = 0
        for step in range(len(instructions)):
            opcode, out = instructions[step, 0], instructions[step, 1]
            a, b, c = instructions[step, 2], instructions[step, 3], instructions[step, 4]
            if opcode == ADD:
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, load(slots, a + i) + load(slots, b + i))
            elif opcode == ADD_SCALED:
                factor = splat(np.int32(c).view(np.float32))
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, load(slots, a + i) + factor * load(slots, b + i))
            elif opcode == SCALE:
                factor = splat(np.int32(b).view(np.float32))
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, factor * load(slots, a + i))
            elif opcode == SUBTRACT:
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, load(slots, a + i) - load(slots, b + i))
            elif opcode == MULTIPLY:
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, load(slots, a + i) * load(slots, b + i))
            elif opcode == QUOTIENT:
                for i in range(0, BLOCK, LANES):
                    divisor = load(slots, b + i)
                    store(slots, out + i, load(slots, a + i) / square_root(one + divisor * divisor))
            elif opcode == IF:
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, if_negative(load(slots, a + i), load(slots, b + i), load(slots, c + i)))
            elif opcode == FEATURE:
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, load(blocks, (block * blocks.shape[1] + a) * BLOCK + i))
            elif opcode == CONSTANT:
                constant = splat(np.int32(a).view(np.float32))
                for i in range(0, BLOCK, LANES):
                    store(slots, out + i, constant)
            else:
                place, bit = b // WORD_BITS * words.shape[1] + block * BLOCK, 1 << (b % WORD_BITS ^ 7)
                for i in range(0, BLOCK, LANES):
                    mark_positive(words, place + i, load(slots, a + i), bit)
                if len(values):
                    for i in range(0, BLOCK, LANES):
                        store(values, b * values.shape[1] + block * BLOCK + i, load(slots, a + i))
