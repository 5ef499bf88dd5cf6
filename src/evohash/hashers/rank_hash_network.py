"""RankHash's bits as a function of a row's coordinates z, and the gradient of the ranking loss through it.

    terms  = IF(a, 0, a) for a = z A + a0                 shared by all bits
    values = z L + terms T + v0 + (earlier bits) F        a bit is its value's sign
    votes  = z L' + terms T' + v0'                        for asymmetric ranking

The feedback F lets a bit make up for what the bits before it rounded away. Queries may have values of their own:
another L, T, v0 and F on the same terms.
"""

from dataclasses import dataclass

import numpy as np

from evohash.learning.projection import project
from evohash.learning.ranking_loss import Batch, agreement_gradient, query_gradient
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
    query_output: np.ndarray | None = None
    query_feedback: np.ndarray | None = None

    @staticmethod
    def shapes(n_inputs: int, n_terms: int, n_bits: int, has_query_bits: bool = False) -> list[tuple[int, int]]:
        layer, feedback = (1 + n_inputs + n_terms, n_bits), (n_bits, FEEDBACK_BITS)
        return [(1 + n_inputs, n_terms), layer, feedback, layer] + [layer, feedback] * has_query_bits

    @property
    def for_queries(self) -> "Network":
        if self.query_output is None or self.query_feedback is None:
            return self
        return Network(self.hidden, self.query_output, self.query_feedback, self.votes)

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
    own_share: float = 0.0  # where queries have their own bits, the weight of the loss with the rows' bits for both


class _Features:
    """A constant, z and the terms, as (features, rows), and the gradient that has come back to the terms."""

    def __init__(self, network: Network, z: np.ndarray) -> None:
        self.n_linear, self.all = len(network.hidden), np.empty((len(network.output), len(z)), np.float32)
        self.linear, self.terms = self.all[: self.n_linear], self.all[self.n_linear :]
        self.linear[0], self.linear[1:] = 1, z.T
        np.maximum(np.matmul(network.hidden.T, self.linear, out=self.terms), 0, out=self.terms)
        self.gradient: np.ndarray | None = None

    def take_back(self, layer: np.ndarray, output_gradient: np.ndarray) -> None:
        gradient = layer[self.n_linear :] @ output_gradient
        self.gradient = gradient if self.gradient is None else np.add(gradient, self.gradient, out=gradient)

    def add_to(self, gradient: Network) -> None:
        assert self.gradient is not None
        self.gradient *= self.terms > 0
        gradient.hidden[:] += self.linear @ self.gradient.T


class _Bits:
    """Relaxed codes, (bits, rows), and the gradient that has come back to them."""

    def __init__(self, network: Network, features: _Features, objective: Objective) -> None:
        self.network, self.features, self.slope = network, features, np.float32(objective.slope)
        self.values = values = network.output.T @ features.all
        _feed_back(values, network.feedback)
        self.signs = np.where(values > 0, np.float32(1), np.float32(-1))
        self.spreads = np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1]) + np.float32(1e-12)
        values /= self.spreads[:, None]
        self.codes = self.signs if objective.only_votes else np.tanh(self.slope * values)
        self.gradient = np.zeros_like(self.codes)

    def add_to(self, gradient: Network) -> None:
        own, signs = self.gradient, self.signs
        _back_through_bits(own, self.values, self.codes, self.spreads, self.network.feedback, self.slope)
        gradient.output[:] += self.features.all @ own.T
        for start in range(0, len(own), FEEDBACK_BITS):
            stretch = slice(start, start + FEEDBACK_BITS)
            gradient.feedback[stretch, : len(signs[stretch])] += np.triu(signs[stretch] @ own[stretch].T, 1)
        self.features.take_back(self.network.output, own)


def add_gradient(
    network: Network,
    z: np.ndarray,
    batch: Batch,
    objective: Objective,
    gradient: Network,
    query_z: np.ndarray | None = None,
) -> None:
    """Add the gradient of the batch's loss to `gradient`. `z` and `query_z` are its rows and its queries, if any."""
    features = _Features(network, z)
    query_features = features if query_z is None else _Features(network, query_z)
    bits, sharp = _Bits(network, features, objective), objective.hamming
    is_symmetric = query_z is None and network.query_output is None
    if sharp and query_z is None and (share := np.float32(1 if is_symmetric else objective.own_share)):
        bits.gradient += (bits.codes * (sharp * share)) @ agreement_gradient(bits.codes, sharp, batch)
    if sharp and not is_symmetric:
        query_bits = _Bits(network.for_queries, query_features, objective)
        score_gradient = query_gradient(query_bits.codes * sharp, bits.codes, batch)
        bits.gradient += (query_bits.codes * sharp) @ score_gradient
        query_bits.gradient += (bits.codes * sharp) @ score_gradient.T
        query_bits.add_to(gradient.for_queries)
    if objective.asymmetric:
        votes = network.votes.T @ query_features.all * objective.asymmetric
        score_gradient = query_gradient(votes, bits.codes, batch)
        vote_gradient = (bits.codes * objective.asymmetric) @ score_gradient.T
        gradient.votes[:] += query_features.all @ vote_gradient.T
        if objective.only_votes:
            return
        bits.gradient += votes @ score_gradient
        query_features.take_back(network.votes, vote_gradient)
    bits.add_to(gradient)
    for each in dict.fromkeys([features, query_features]):
        each.add_to(gradient)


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
