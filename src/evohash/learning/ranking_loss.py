"""The loss that `rank-hash` and `rank-ece` share: in a batch, each row should rank its neighbours first.

With e_ij = exp(score_ij), P_i the neighbours of row i and Z_i the sum of e_ij over its non-neighbours,

    loss = sum over i of the mean over j in P_i of log(1 + PRESSURE / |P_i| * Z_i / e_ij)

which is a soft count of the wrong rows ranked before each right one, on a logarithmic scale.
"""

from dataclasses import dataclass, field

import numpy as np

from evohash.runtime.jit import kernel
from evohash.simd.floats import LANES, lane_sum, load, splat

PRESSURE = 2.0
LISTED_STRANGER_WEIGHT = 30.0  # a pair that the user listed as not neighbours counts as this many unlisted ones
LARGEST_EXPONENT = 70.0  # a batch's sum of such exponentials still fits in float32
DECISIVE_LEAD = 30.0  # a score that is further above or below another changes the gradient no more


@dataclass(frozen=True)
class Batch:
    """Training rows by number. Row i's neighbours, by place in the batch, are neighbors[starts[i]:starts[i + 1]].

    The rows search each other, unless there are `queries`, also by number. Then i counts those.
    """

    rows: np.ndarray
    starts: np.ndarray
    neighbors: np.ndarray
    strangers: tuple[np.ndarray, ...] = field(default=())
    queries: np.ndarray | None = None

    @classmethod
    def of_mask(cls, rows: np.ndarray, is_neighbor: np.ndarray, strangers: tuple[np.ndarray, ...] = ()) -> "Batch":
        np.fill_diagonal(is_neighbor, False)
        places = np.flatnonzero(is_neighbor)
        starts = np.searchsorted(places, np.arange(len(rows) + 1) * len(rows))
        return cls(rows, starts, (places % len(rows)).astype(np.uint16), strangers)


def sharpness(n_bits: int, factor: float) -> np.float32:
    """What one bit of agreement adds to a score. Chance agreement grows as the root of the code's length."""
    return np.float32(factor / np.sqrt(n_bits))


def agreement_scores(codes: np.ndarray, sharp: np.float32) -> np.ndarray:
    """Scores of all pairs of `codes`, (bits, rows) from -1 to 1. Those of long codes are shifted into exp's range."""
    scores = (codes * sharp).T @ codes
    if sharp * len(codes) > LARGEST_EXPONENT:
        scores -= sharp * len(codes) - LARGEST_EXPONENT
        np.maximum(scores, -LARGEST_EXPONENT, out=scores)
    return scores


def agreement_gradient(codes: np.ndarray, sharp: np.float32, batch: Batch) -> np.ndarray:
    """d loss / d scores, where the rows search each other by `codes`, (bits, rows) from -1 to 1.

    (i, j) and (j, i) have one score, and both places get its whole gradient.
    """
    if sharp * len(codes) <= LARGEST_EXPONENT:
        return loss_gradient((codes * sharp).T @ codes, batch, True)
    gradient = query_gradient(codes * sharp, codes, batch)
    return gradient + gradient.T


def query_gradient(queries: np.ndarray, codes: np.ndarray, batch: Batch) -> np.ndarray:
    """d loss / d scores, (queries, rows), where a score is the product of a column of each."""
    scores = queries.T @ codes
    if batch.queries is None:
        np.fill_diagonal(scores, -np.inf)
    # The loss compares all rows with the best non-neighbour, so only scores far from that one can be clipped unharmed.
    pairs = np.repeat(np.arange(len(scores)), np.diff(batch.starts)), batch.neighbors
    of_neighbors, scores[pairs] = scores[pairs], -np.inf
    best = scores.max(axis=1, keepdims=True, initial=-1e30)
    scores[pairs] = of_neighbors
    scores -= best
    return loss_gradient(np.clip(scores, -DECISIVE_LEAD, DECISIVE_LEAD, out=scores), batch, False)


def loss_gradient(scores: np.ndarray, batch: Batch, symmetric: bool) -> np.ndarray:
    """d loss / d scores, written over the float32 `scores`, whose exponentials must be in range.

    Symmetric scores have one value for (i, j) and (j, i), and both places get its whole gradient.
    """
    np.exp(scores, out=scores)
    if batch.strangers:
        scores[batch.strangers] *= LISTED_STRANGER_WEIGHT
    if batch.queries is None:
        np.fill_diagonal(scores, 0)
    _gradient(scores, batch.starts, batch.neighbors, symmetric)
    return scores


@kernel
def _gradient(e: np.ndarray, starts: np.ndarray, neighbors: np.ndarray, symmetric: bool) -> None:
    """A query's pushes sum to at most 1, and so do its pulls.

    A neighbour must not be pushed with the others and corrected afterwards: pushes[i] * e_ij can be 1e12 there,
    and its rounding error alone would dwarf the whole gradient.
    """
    n_queries, n = e.shape
    pushes = np.zeros(n_queries, np.float32)  # the gradient at a non-neighbour is pushes[i] * e_ij
    pulls = np.empty(len(neighbors), np.float32)  # that at a neighbour
    for i in range(n_queries):
        for p in range(starts[i], starts[i + 1]):
            pulls[p], e[i, neighbors[p]] = e[i, neighbors[p]], 0
        sums = splat(np.float32(0))
        for j in range(0, n - n % LANES, LANES):
            sums = sums + load(e, i * n + j)
        total = lane_sum(sums)
        for j in range(n - n % LANES, n):
            total += e[i, j]
        share = 1 / max(starts[i + 1] - starts[i], 1)
        wrong, push = PRESSURE * share * total, 0.0
        for p in range(starts[i], starts[i + 1]):
            push += PRESSURE * share * share / (pulls[p] + wrong)
            pulls[p] = -share * wrong / (pulls[p] + wrong)
        pushes[i] = push
    mirrored = np.zeros(n, np.float32)
    if symmetric:
        mirrored = pushes
        for i in range(n_queries):
            for p in range(starts[i], starts[i + 1]):
                j = neighbors[p]
                pulls[p] += pushes[j] * e[j, i]  # j pushes i, unless i is its neighbour too
                e[j, i] = 0
    for i in range(n_queries):
        own = pushes[i]
        for j in range(n):
            e[i, j] *= own + mirrored[j]
    for i in range(n_queries):
        for p in range(starts[i], starts[i + 1]):
            e[i, neighbors[p]] += pulls[p]
            if symmetric:
                e[neighbors[p], i] += pulls[p]
