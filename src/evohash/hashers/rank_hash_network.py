"""RankHash's bits as a function of a row's coordinates z, and the gradient of the ranking loss through it.

    terms  = IF(a, 0, a) for a = z A + a0                 shared by all bits
    values = z L + terms T + v0 + (earlier bits) F        a bit is its value's sign
    votes  = z L' + terms T' + v0'                        for asymmetric ranking

The feedback F lets a bit make up for what the bits before it rounded away.
"""

from dataclasses import dataclass

import numpy as np

from evohash.learning.projection import project
from evohash.learning.ranking_loss import LARGEST_EXPONENT, Batch, agreement_scores, loss_gradient
from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans

BLOCK_ROWS = 840  # stays in cache; a power of two would make the transposes collide there
FEEDBACK_BITS = 64  # feedback runs within each stretch of this many bits, so its cost is linear in the length


@dataclass(frozen=True)
class Network:
    """Row 0 of `hidden`, `output` and `votes` is the constant; then come z and, in the last two, the terms."""

    hidden: np.ndarray
    output: np.ndarray
    feedback: np.ndarray  # feedback[i, k] is from bit i to the k-th bit of its stretch
    votes: np.ndarray

    @staticmethod
    def shapes(n_inputs: int, n_terms: int, n_bits: int) -> list[tuple[int, int]]:
        features = 1 + n_inputs + n_terms
        return [(1 + n_inputs, n_terms), (features, n_bits), (n_bits, FEEDBACK_BITS), (features, n_bits)]

    @classmethod
    def over(cls, flat: np.ndarray, shapes: list[tuple[int, int]]) -> "Network":
        """A network whose arrays are views of one flat array."""
        parts = np.split(flat, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        return cls(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))

    def _linear(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        terms = project(z, self.hidden[1:], self.hidden[0])
        np.maximum(terms, 0, out=terms)
        return project(z, weights[1 : len(self.hidden)], weights[0]) + project(terms, weights[len(self.hidden) :])

    def values_of(self, z: np.ndarray) -> np.ndarray:
        values, feedback = np.empty((len(z), len(self.feedback)), np.float32), np.array(self.feedback, np.float32)
        for block in spans(len(z), BLOCK_ROWS):
            by_bit = self._linear(z[block], self.output).T.copy()
            _feed_back(by_bit, feedback)
            values[block] = by_bit.T
        return values

    def votes_of(self, z: np.ndarray) -> np.ndarray:
        return self._linear(z, self.votes)


@dataclass(frozen=True)
class Objective:
    """The sharpness of the Hamming and asymmetric losses, 0 for one that is left out, and the relaxation's slope."""

    hamming: np.float32
    asymmetric: np.float32
    slope: float
    only_votes: bool = False  # the bits are hard and stay as they are


def add_gradient(network: Network, z: np.ndarray, batch: Batch, objective: Objective, gradient: Network) -> None:
    """Add the gradient of the batch's loss to `gradient`. `z` holds the coordinates of the batch's rows."""
    n_linear = len(network.hidden)
    features = np.empty((len(network.output), len(z)), np.float32)
    linear, terms = features[:n_linear], features[n_linear:]
    linear[0], linear[1:] = 1, z.T
    np.maximum(np.matmul(network.hidden.T, linear, out=terms), 0, out=terms)
    values = network.output.T @ features
    _feed_back(values, network.feedback)
    signs = np.where(values > 0, np.float32(1), np.float32(-1))
    spreads = np.sqrt(np.einsum("ij,ij->i", values, values) / len(z)) + np.float32(1e-12)
    values /= spreads[:, None]
    codes = signs if objective.only_votes else np.tanh(np.float32(objective.slope) * values)

    code_gradient, term_gradient = np.zeros_like(codes), np.zeros((), np.float32)
    if objective.hamming:
        scores = agreement_scores(codes, objective.hamming)
        code_gradient += (codes * objective.hamming) @ loss_gradient(scores, batch, True)
    if objective.asymmetric:
        votes = network.votes.T @ features * objective.asymmetric
        scores = votes.T @ codes
        np.fill_diagonal(scores, -np.inf)
        scores -= scores.max(axis=1, keepdims=True)
        score_gradient = loss_gradient(np.maximum(scores, -LARGEST_EXPONENT, out=scores), batch, False)
        vote_gradient = (codes * objective.asymmetric) @ score_gradient.T
        gradient.votes[:] += features @ vote_gradient.T
        if objective.only_votes:
            return
        code_gradient += votes @ score_gradient
        term_gradient = network.votes[n_linear:] @ vote_gradient

    _back_through_bits(code_gradient, values, codes, spreads, network.feedback, np.float32(objective.slope))
    gradient.output[:] += features @ code_gradient.T
    for start in range(0, len(codes), FEEDBACK_BITS):
        stretch = slice(start, start + FEEDBACK_BITS)
        gradient.feedback[stretch, : len(signs[stretch])] += np.triu(signs[stretch] @ code_gradient[stretch].T, 1)
    term_gradient = network.output[n_linear:] @ code_gradient + term_gradient
    term_gradient *= terms > 0
    gradient.hidden[:] += linear @ term_gradient.T


@kernel
def _feed_back(values: np.ndarray, feedback: np.ndarray) -> None:
    """Add to each bit's values, (bits, rows), what the earlier bits of its stretch feed it."""
    n_bits, n = values.shape
    signs = np.empty(n, np.float32)
    for bit in range(n_bits):
        for row in range(n):
            signs[row] = np.float32(1) if values[bit, row] > 0 else np.float32(-1)
        first = bit - bit % FEEDBACK_BITS
        for later in range(bit + 1, min(first + FEEDBACK_BITS, n_bits)):
            weight, target = feedback[bit, later - first], values[later]
            for row in range(n):
                target[row] += weight * signs[row]


@kernel
def _back_through_bits(
    gradient: np.ndarray, values: np.ndarray, codes: np.ndarray, spreads: np.ndarray, feedback: np.ndarray, slope: float
) -> None:
    """Turn the gradient at the relaxed codes into that at the raw values, in place.

    Feedback carries hard bits forwards, and its gradient flows back as if they had been the relaxed ones.
    """
    n_bits, n = values.shape
    for bit in range(n_bits - 1, -1, -1):
        first, own = bit - bit % FEEDBACK_BITS, gradient[bit]
        for later in range(bit + 1, min(first + FEEDBACK_BITS, n_bits)):
            weight, source = feedback[bit, later - first], gradient[later]
            for row in range(n):
                own[row] += weight * source[row]
        for row in range(n):
            own[row] *= slope * (np.float32(1) - codes[bit, row] * codes[bit, row])
        along = np.float32(0)
        for row in range(n):
            along += own[row] * values[bit, row]
        along, scale = along / np.float32(n), np.float32(1) / spreads[bit]
        for row in range(n):
            own[row] = (own[row] - along * values[bit, row]) * scale
