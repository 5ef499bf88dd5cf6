"""The gradient of the ranking loss through RankECE's formulas, and the tuning of all their weights together."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from evohash.gp.evaluator import Program, to_blocks
from evohash.gp.expressions import Forest
from evohash.gp.sums import Sum, constant, whitening
from evohash.hashers.rank_hash import WARM_UP_STEPS
from evohash.learning.adam import adam
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.ranking_loss import Batch, agreement_scores, loss_gradient, query_gradient, sharpness
from evohash.runtime.threads import ThreadTeam

BATCH_ROWS = 512
DISTINCT_BATCHES = 600  # drawing costs more than learning, so batches come round again
SAMPLE_ROWS = 4096
SHARPNESS = 2.0
RATE = 0.02
FAR_ROW_WEIGHT = 0.1  # beside 1 for a row at the threshold

# A formula for each bit and then, if queries have their own, one for each of theirs.
Code = list[Sum]


def batches_of(source: Neighborhoods, seed: int) -> Callable[[int], Batch]:
    draw = cache(lambda number: source.draw(BATCH_ROWS, np.random.default_rng([seed, 0, 2, number])))
    return lambda number: draw(int(number) % DISTINCT_BATCHES)


class Stack:
    """The formulas of one side, rows or queries, filled up to one length. Terms that all share are computed once."""

    def __init__(self, formulas: Sequence[Sum]) -> None:
        width = max(len(formula.terms) for formula in formulas)
        filled = [formula.with_terms([constant(0)] * (width - len(formula.terms))) for formula in formulas]
        self.n_distinct = 1 if all(formula.terms is formulas[0].terms for formula in formulas) else len(formulas)
        self.program = Program.of(Forest.join([term for each in filled[: self.n_distinct] for term in each.terms]))
        self.weights = np.array([formula.weights for formula in filled])


class SoftBits:
    """Bits relaxed to a tanh, (bits, rows), and the gradient of the loss at them."""

    gradient: np.ndarray

    def __init__(self, stack: Stack, leaves: np.ndarray, places: np.ndarray, slope: float) -> None:
        self.places, self.slope = places, np.float32(slope)
        terms = stack.program.values_by_tree(to_blocks(leaves[places]))
        self.terms = terms.reshape(stack.n_distinct, stack.weights.shape[1], -1)[:, :, : len(places)]
        values = np.matmul(stack.weights[:, None], self.terms)[:, 0]
        self.spreads = np.sqrt(np.square(values).mean(axis=1, keepdims=True)) + np.float32(1e-6)
        self.values = values / self.spreads
        self.codes = np.tanh(self.slope * self.values)

    def weight_gradient(self) -> np.ndarray:
        own = self.gradient * self.slope * (1 - self.codes * self.codes)
        own -= self.values * (own * self.values).mean(axis=1, keepdims=True)
        return np.matmul(self.terms, (own / self.spreads)[:, :, None])[:, :, 0]


class Tuner:
    """`leaves` are those of `n_rows` rows, and then of the real queries if there are any."""

    def __init__(
        self, leaves: np.ndarray, n_rows: int, batch_of: Callable[[int], Batch], n_bits: int, n_sides: int, seed: int
    ) -> None:
        self.leaves, self.n_rows, self.batch_of, self.n_bits, self.seed = leaves, n_rows, batch_of, n_bits, seed
        self.sharp = sharpness(n_bits, SHARPNESS)
        sides = [(0, n_rows), (n_rows % len(leaves), len(leaves))] if n_sides == 2 else [(0, len(leaves))]
        rng = np.random.default_rng([seed, 0, 3])
        self.sample_places = [np.resize(rng.permutation(np.arange(*side)), SAMPLE_ROWS) for side in sides]
        self.samples = [to_blocks(leaves[places]) for places in self.sample_places]

    def weighed_terms(self, code: Code, number: int) -> np.ndarray:
        """A formula's terms on a sample of rows, in units of its own spread. Rows near its threshold count most."""
        terms = code[number].term_values(self.samples[number // self.n_bits])
        values = code[number].weights @ terms
        spread = np.sqrt(np.square(values).mean()) + np.float32(1e-6)
        emphasis = FAR_ROW_WEIGHT + 1 - np.tanh(2 * values / spread) ** 2
        return terms * (np.sqrt(emphasis / emphasis.mean()) / spread)

    def stacks(self, code: Code) -> list[Stack]:
        return [Stack(code[start : start + self.n_bits]) for start in range(0, len(code), self.n_bits)]

    def soft_bits(self, stacks: list[Stack], slope: float, number: int) -> list[tuple[int, SoftBits]]:
        """Those of a batch's rows and queries, each with the side that made them."""
        batch, sharp = self.batch_of(number), self.sharp
        rows = SoftBits(stacks[0], self.leaves, batch.rows, slope)
        if batch.queries is None and len(stacks) == 1:
            rows.gradient = (rows.codes * sharp) @ loss_gradient(agreement_scores(rows.codes, sharp), batch, True)
            return [(0, rows)]
        places = batch.rows if batch.queries is None else self.n_rows + batch.queries
        queries = SoftBits(stacks[-1], self.leaves, places, slope)
        gradient = query_gradient(queries.codes * sharp, rows.codes, batch)
        rows.gradient, queries.gradient = (queries.codes * sharp) @ gradient, (rows.codes * sharp) @ gradient.T
        return [(0, rows), (len(stacks) - 1, queries)]

    def pulls(self, code: Code, slope: float, batches: range, team: ThreadTeam) -> list[tuple[np.ndarray, ...]]:
        """For each formula: rows of these batches, its value on each, and how much the loss wants that raised."""
        stacks = self.stacks(code)

        def measure(number: int) -> list[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
            found = self.soft_bits(stacks, slope, number)
            return [(side, bits.places, bits.values, bits.gradient) for side, bits in found]

        parts = [part for parts in team.map(measure, batches) for part in parts]
        pulls: list[tuple[np.ndarray, ...]] = []
        for side in range(len(stacks)):
            own = (part[1:] for part in parts if part[0] == side)
            places, values, gradients = (np.concatenate(each, axis=-1) for each in zip(*own, strict=True))
            places, firsts, inverse, counts = np.unique(places, True, True, True)
            for value, gradient in zip(values, gradients, strict=True):
                pulls.append((places, value[firsts], (np.bincount(inverse, gradient) / -counts).astype(np.float32)))
        return pulls

    def tuned(self, code: Code, slopes: np.ndarray, first_batch: int, team: ThreadTeam) -> Code:
        """After a step of Adam for each slope. It moves each formula's terms in uncorrelated mixtures."""
        stacks = self.stacks(code)
        starts, whitenings = [stack.weights for stack in stacks], []
        for side, stack in enumerate(stacks):
            whitenings.append(np.zeros((stack.n_distinct, *stack.weights.shape[1:] * 2), np.float32))
            for bit in range(stack.n_distinct):
                white = whitening(self.weighed_terms(code, side * self.n_bits + bit))
                whitenings[side][bit, : len(white), : len(white)] = white
        ends = np.cumsum([start.size for start in starts])
        state, gradients = np.zeros((3, ends[-1]), np.float32), np.zeros((2, ends[-1]), np.float32)

        def by_side(flat: np.ndarray) -> list[np.ndarray]:
            return [part.reshape(self.n_bits, -1) for part in np.split(flat, ends[:-1])]

        def find_gradient(step: int, half: int) -> None:
            gradients[half] = 0
            for side, bits in self.soft_bits(stacks, slopes[step], first_batch + 2 * step + half):
                by_side(gradients[half])[side] += np.matmul(whitenings[side], bits.weight_gradient()[..., None])[..., 0]

        for step in range(len(slopes)):
            team.map(partial(find_gradient, step), (0, 1))
            adam(state, gradients, RATE * (1 - step / len(slopes)) * min(1, (step + 1) / WARM_UP_STEPS), step + 1)
            for stack, start, moves, white in zip(stacks, starts, by_side(state[0]), whitenings, strict=True):
                stack.weights = start + np.matmul(moves[:, None], white)[:, 0]
        weights = [row for stack in stacks for row in stack.weights]
        return [Sum(formula.terms, row[: len(formula.terms)]) for formula, row in zip(code, weights, strict=True)]
