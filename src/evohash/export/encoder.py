"""A fitted model as a few kinds of steps. Each target writes these, and so knows nothing of the methods."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evohash.gp.expressions import Forest
from evohash.hashers.base import Hasher
from evohash.hashers.evolved import EvolvedHasher, trees_and_axes
from evohash.hashers.names import method_of
from evohash.hashers.rank_hash_network import FEEDBACK_BITS
from evohash.learning.scaling import Scaling
from evohash.vectors.metric import Metric

EXPORTED_METHODS = (
    *("rank-hash", "itq", "cca-itq", "lsh", "pcah", "sign", "ssh", "s3plh", "usplh", "sth"),
    *("rank-ece", "ece", "rbpl-ece"),
)


# A step's `name` stands for its arrays, so that steps which compute the same are equal.
@dataclass(frozen=True)
class Scaled:
    """The input, as `Scaling` prepares it. Only the inner product prepares queries in another way."""

    name: str
    sources: tuple[()] = ()


@dataclass(frozen=True)
class Projected:
    """source @ weights + bias, and if `rectified`, at least 0."""

    name: str
    sources: tuple["Step"]
    weights: np.ndarray = field(compare=False)
    bias: np.ndarray | None = field(compare=False, default=None)
    rectified: bool = False


@dataclass(frozen=True)
class Added:
    name: str
    sources: tuple["Step", "Step"]


@dataclass(frozen=True)
class Shifted:
    """The source's first columns, less their thresholds."""

    name: str
    sources: tuple["Step"]
    thresholds: np.ndarray = field(compare=False)


@dataclass(frozen=True)
class FedBack:
    """Bit i in turn adds or, if it is 0, subtracts weights[i] in its stretch of the values. Only later bits change."""

    name: str
    sources: tuple["Step"]
    weights: np.ndarray = field(compare=False)


@dataclass(frozen=True)
class Trees:
    name: str
    sources: tuple["Step"]
    forest: Forest = field(compare=False)


@dataclass(frozen=True)
class Softened:
    """`vote_inputs` of the scaled query and its values."""

    name: str
    sources: tuple["Step", "Step"]
    spreads: np.ndarray = field(compare=False)


Step = Scaled | Projected | Added | Shifted | FedBack | Trees | Softened
ROWS, QUERIES = Scaled("rows"), Scaled("queries")


@dataclass(frozen=True)
class Encoder:
    """The signs of `values` are a row's code, and those of `query_values` a query's. Planes round the `votes`."""

    method: str
    fingerprint: str
    n_bits: int
    n_features: int
    columns: list[str]
    scaling: Scaling
    values: Step
    query_values: Step
    votes: Step

    @property
    def steps(self) -> list[Step]:
        return in_order(self.values, self.query_values, self.votes)

    @property
    def n_weights(self) -> int:
        return sum({step.name: step.weights.size for step in self.steps if isinstance(step, Projected)}.values())

    def check_size(self, target: str, most_weights: int) -> None:
        if self.n_weights > most_weights:
            raise ValueError(
                f"This model has {self.n_weights:,} weights, and an encoder in {target} holds at most "
                f"{most_weights:,}. Fit one with fewer bits."
            )


def in_order(*results: Step) -> list[Step]:
    """The steps that the results need, each once and after its sources."""

    def walk(step: Step) -> Iterator[Step]:
        for source in step.sources:
            yield from walk(source)
        yield step

    return list(dict.fromkeys(step for result in results for step in walk(result)))


def encoder_of(hasher: Hasher) -> Encoder:
    if (method := method_of(hasher)) not in EXPORTED_METHODS:
        raise ValueError(
            f"The encoder of {method} cannot be exported. Encode with evohash, or choose one of "
            f"{', '.join(EXPORTED_METHODS)}."
        )
    metric = Metric.named(hasher.metric)
    scaling = Scaling(metric, hasher.mean_, hasher.scale_, *map(float, getattr(hasher, "dot_lengths_", ())))
    queries = QUERIES if metric.is_inner_product else ROWS
    if hasattr(hasher, "value_spreads_"):
        softened = Softened("softened", (queries, _values(hasher, queries)), hasher.value_spreads_)
        votes: Step = Projected("votes", (softened,), hasher.vote_matrix_)
    else:
        votes = _network_layer(hasher, queries, "votes", hasher.vote_matrix_)
    return Encoder(
        method,
        hasher.fingerprint_,
        int(hasher.n_bits),
        hasher.n_features_in_,
        list(getattr(hasher, "feature_names_in_", ())),
        scaling,
        _values(hasher, ROWS),
        _values(hasher, queries, are_queries=True),
        votes,
    )


def _values(hasher: Hasher, scaled: Scaled, *, are_queries: bool = False) -> Step:
    step: Step = scaled
    if isinstance(hasher, EvolvedHasher):
        trees, axes = trees_and_axes(hasher, are_queries=are_queries)
        if axes is not None:
            step = Projected("axes", (step,), axes)
        return Trees("query_trees" if are_queries and hasattr(hasher, "query_opcodes_") else "trees", (step,), trees)
    if method_of(hasher) == "rank-hash":
        own = "query_" if are_queries and hasattr(hasher, "query_output_") else ""
        step = _network_layer(hasher, scaled, f"{own}output", getattr(hasher, f"{own}output_"))
        is_later = np.arange(FEEDBACK_BITS) > np.arange(hasher.n_bits)[:, None] % FEEDBACK_BITS
        return FedBack(f"{own}feedback", (step,), np.where(is_later, getattr(hasher, f"{own}feedback_"), 0))
    if hasattr(hasher, "directions_"):
        step = Projected("directions", (step,), hasher.directions_, getattr(hasher, "offsets_", None))
    return Shifted("thresholds", (step,), hasher.thresholds_) if hasattr(hasher, "thresholds_") else step


def _network_layer(hasher: Hasher, scaled: Scaled, name: str, weights: np.ndarray) -> Step:
    """Two sums, as `Network` has them, so that a target can round as it does."""
    hidden, coordinates = hasher.hidden_, Projected("axes", (scaled,), hasher.axes_)
    linear = Projected(f"{name}_axes", (coordinates,), weights[1 : len(hidden)], weights[0])
    if not hidden.shape[1]:
        return linear
    terms = Projected("terms", (coordinates,), hidden[1:], hidden[0], rectified=True)
    return Added(name, (linear, Projected(f"{name}_terms", (terms,), weights[len(hidden) :])))
