"""Formulas that are weighted sums of terms, and the evolution of their terms.

A term is a leaf, or one operator on leaves. It is never a sum, which would be two terms.
"""

from dataclasses import dataclass

import numpy as np

from evohash.gp.evaluator import Program
from evohash.gp.evolution import Settings, evolve_population
from evohash.gp.expressions import ADD, CONSTANT, FEATURE, IF, MULTIPLY, QUOTIENT, Forest
from evohash.gp.nodes import OPCODE, SIZE, NodeTable
from evohash.runtime.threads import spans

TERM_NODES = 4
DIGITS = 3
OPERATOR_WORTH = 0.9  # of the gain of a term that is no plain leaf: of so many, some fit by luck
LEAF_CANDIDATES, EVOLVED_CANDIDATES = 64, 200
TERMS_AT_ONCE = 32
OVERLAP_ROWS = 1024  # enough to tell how much of a term the others hold already
LEAST_NEW_SHARE = 0.01
LEAST_GAIN = 1e-5


def constant(value: float) -> Forest:
    return Forest(np.array([CONSTANT], np.uint8), np.array([value], np.float32))


def _applied(opcode: int, first: Forest, second: Forest) -> Forest:
    return Forest.join([first, second, Forest(np.array([opcode], np.uint8), np.zeros(1, np.float32))])


def one_leaf_terms(features: np.ndarray) -> Forest:
    """x, IF(x, 0, x) and x * x for each."""
    opcodes = np.array([FEATURE, FEATURE, CONSTANT, FEATURE, IF, FEATURE, FEATURE, MULTIPLY], np.uint8)
    return Forest(np.tile(opcodes, len(features)), np.outer(features, opcodes == FEATURE).ravel().astype(np.float32))


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.array([f"{value:.{DIGITS}g}" for value in values.tolist()], np.float32)


def _tidied(terms: Forest) -> Forest:
    """With short numbers. Those that a weight can stand for become plain: AQ(1, x) and IF(x, 0, 1)."""
    is_number, ahead = terms.opcodes == CONSTANT, np.roll(terms.opcodes, -2)
    is_step = is_number & np.roll(is_number, -1) & (ahead == IF)
    operands = np.where(is_number, terms.operands.round(2), terms.operands)
    operands[is_number & (ahead == QUOTIENT) | np.roll(is_step, 1)], operands[is_step] = 1, 0
    return Forest(terms.opcodes, operands)


def _worths(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes == 1, 1, OPERATOR_WORTH)


def whitening(values: np.ndarray) -> np.ndarray:
    """The matrix W that makes the terms W @ values uncorrelated, with a mean square of 1. `values` is (terms, rows)."""
    gram = (values @ values.T).astype(np.float64) / values.shape[1]
    return np.linalg.inv(np.linalg.cholesky(gram + np.diag(1e-4 * gram.diagonal() + 1e-6))).astype(np.float32)


@dataclass(frozen=True)
class Sum:
    """The first term is the constant 1, and is not counted."""

    terms: list[Forest]
    weights: np.ndarray

    @classmethod
    def fitting(cls, wanted: np.ndarray, blocks: np.ndarray, count: int) -> "Sum":
        """Up to `count` leaves whose sum is near the `wanted` value of each row."""
        total = cls([constant(1)], np.zeros(1, np.float32))
        while True:
            rest = Remainder(total, wanted, blocks)
            if not (more := rest.best_among(rest.likely_leaves(), min(8, count + 1 - len(total.terms)))):
                return cls(total.terms, rest.weights)
            total = total.with_terms(more)

    def with_terms(self, terms: list[Forest]) -> "Sum":
        """At the weight 0."""
        return Sum(self.terms + terms, np.pad(self.weights, (0, len(terms))))

    def term_values(self, blocks: np.ndarray) -> np.ndarray:
        return Program.of(Forest.join(self.terms)).values_by_tree(blocks)

    def pruned(self, values: np.ndarray, count: int, max_nodes: float = np.inf) -> "Sum":
        """At most `count` terms, the most needed first, whose tree has at most `max_nodes` nodes unless one is left.

        The term that the others can best make up for goes first, by least squares on `values`, (terms, rows).
        """
        white, weights = whitening(values).astype(np.float64), self.weights.astype(np.float64)
        inverse, sizes = white.T @ white, np.array([len(term.opcodes) for term in self.terms])
        kept = np.arange(1, len(sizes))
        while len(kept):
            losses = weights[kept] ** 2 / inverse[kept, kept] * _worths(sizes[kept])
            kept = kept[np.argsort(-losses, kind="stable")]
            if len(kept) == 1 or (len(kept) <= count and 1 + (sizes[kept] + 3).sum() <= max_nodes):
                break
            gone, kept = kept[-1], kept[:-1]
            shares = inverse[gone] / inverse[gone, gone]
            weights -= shares * weights[gone]
            inverse -= np.outer(shares, inverse[gone])
        return Sum([self.terms[place] for place in (0, *kept)], weights[[0, *kept]].astype(np.float32))

    def tree(self) -> Forest:
        """Scaled so that the largest weight is 1, with weights short enough to read and the constant last."""
        first, *others = map(constant, _rounded(self.weights / (np.abs(self.weights).max() or 1)))
        parts = [_applied(MULTIPLY, weight, term) for weight, term in zip(others, self.terms[1:], strict=True)]
        tree, *later = *parts, first
        for part in later:
            tree = _applied(ADD, tree, part)
        return tree


class Remainder:
    """What a sum's terms cannot give of the `wanted` value of each row, by least squares with the `weights`.

    The rows are in random order, and fill their blocks.
    """

    def __init__(self, total: Sum, wanted: np.ndarray, blocks: np.ndarray) -> None:
        self.total, self.blocks = total, blocks
        values = total.term_values(blocks)
        white = whitening(values)
        self.weights = white @ (values @ wanted) @ white / np.float32(len(wanted))
        self.left = (wanted - self.weights @ values) / np.float32(np.linalg.norm(wanted) + 1e-30)
        sample = values[:, :OVERLAP_ROWS]
        self.basis = whitening(sample) @ sample / np.float32(np.sqrt(sample.shape[1]))

    def _parts(self, program: Program) -> tuple[np.ndarray, np.ndarray]:
        """With each term scaled to length 1: its product with what is left, and a sample of the term, of length 1."""
        values = program.values_by_tree(self.blocks)
        sample = values[:, :OVERLAP_ROWS]
        lengths, sample_lengths = (np.sqrt(np.vecdot(each, each)) + np.float32(1e-15) for each in (values, sample))
        return values @ self.left / lengths, sample / sample_lengths[:, None]

    @staticmethod
    def _gains(products: np.ndarray, new_shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        is_new = new_shares > LEAST_NEW_SHARE
        return is_new * products**2 / np.maximum(new_shares, LEAST_NEW_SHARE) * _worths(sizes)

    def errors(self, table: NodeTable, roots: np.ndarray) -> np.ndarray:
        """1 less the share of the wanted values' squares that each term would add to the sum."""
        errors, opcodes = np.ones(len(roots)), table.nodes[roots, OPCODE]
        terms = np.flatnonzero((opcodes == FEATURE) | (opcodes >= MULTIPLY))
        for span in spans(len(terms), TERMS_AT_ONCE):
            products, sample = self._parts(Program.of_roots(table, some := roots[terms[span]]))
            held = sample @ self.basis.T
            new_shares = np.vecdot(sample, sample) - np.vecdot(held, held)
            errors[terms[span]] -= self._gains(products, new_shares, table.nodes[some, SIZE])
        return errors

    def likely_leaves(self) -> Forest:
        products = np.matmul(self.blocks, self.left.reshape(len(self.blocks), -1, 1)).sum(axis=0).ravel()
        return Forest.of_features(np.argsort(-np.abs(products), kind="stable")[:LEAF_CANDIDATES])

    def evolved_terms(self, settings: Settings, rng: np.random.Generator) -> Forest:
        """The likely leaves, and the last generation of a population that starts from them and the sum's terms."""
        leaves, own = self.likely_leaves(), Forest.join(self.total.terms)
        seeds = Forest.join([own, one_leaf_terms(np.union1d(leaves.operands, own.operands[own.opcodes == FEATURE]))])
        table, roots, errors = evolve_population(self.errors, self.blocks.shape[1], settings, rng, seeds)
        return Forest.join([leaves, _tidied(table.forest(roots[errors < 1][:EVOLVED_CANDIDATES]))])

    def best_among(self, candidates: Forest, count: int) -> list[Forest]:
        """Up to `count` terms, each the best beside those before it."""
        terms, chosen = candidates.trees(), list[Forest]()
        sizes = np.array([len(term.opcodes) for term in terms])
        products, new = self._parts(Program.of(candidates))
        new -= new @ self.basis.T @ self.basis
        while len(chosen) < count and (gains := self._gains(products, np.vecdot(new, new), sizes)).max() > LEAST_GAIN:
            chosen.append(terms[best := int(gains.argmax())])
            overlaps = new @ new[best] / (new[best] @ new[best])
            products -= overlaps * products[best]
            new -= np.outer(overlaps, new[best])
        return chosen
