"""The term that labels add to the covariance in semi-supervised hashing."""

from typing import NamedTuple

import numpy as np

from evohash.learning.graphs import top_direction
from evohash.learning.pairs import with_negatives
from evohash.learning.similarity import PairSimilarity, Similarity, given_similarity, neighbor_pairs
from evohash.learning.training import TrainingSet


class LabelTerm(NamedTuple):
    similarity: Similarity
    rows: np.ndarray  # the similarity's members, in float64
    matrix: np.ndarray  # rows' S rows, scaled
    size: float  # the largest eigenvalue of `matrix`


def label_term(
    train: TrainingSet,
    spread: np.ndarray,
    weight: float,
    n_paired_rows: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> LabelTerm:
    """The term whose largest eigenvalue is `weight` times that of the covariance `spread`.

    So a weight means the same for any number of labels, classes or pairs. Without labels, near rows among the
    first `n_paired_rows` are neighbours.
    """
    similarity = given_similarity(train, rng)
    if similarity is None:
        sample = train.rows[:n_paired_rows]
        similarity = PairSimilarity.of(with_negatives(neighbor_pairs(sample, n_jobs), len(sample), rng))
    rows = train.rows[similarity.members].astype(np.float64)
    scatter = similarity.scatter(rows)
    size = weight * top_direction(spread)[0]
    # Where no direction agrees with the labels, the largest eigenvalue is no measure of the matrix.
    largest = max(top_direction(scatter)[0], 1e-3 * float(np.abs(scatter).max()))
    return LabelTerm(similarity, rows, scatter * (size / largest if largest > 0 else 0), size)
