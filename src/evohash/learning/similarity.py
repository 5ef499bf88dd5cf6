"""The label matrix S (+1 for neighbours, -1 for non-neighbours). Only rows with several labels need it dense."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evohash.learning.graphs import nearest_others, top_direction
from evohash.learning.supervision import UNLABELLED, Pairs, is_labelled, share_a_label, with_negatives
from evohash.learning.training import TrainingSet
from evohash.runtime.threads import spans
from evohash.runtime.wording import note

NEIGHBOR_SHARE = 0.02
FEWEST_NEIGHBORS = 5
MOST_NEIGHBORS = 200
MAX_DENSE_ROWS = 10_500  # 440 MB; as many as NUS-WIDE's usual training set has


class ClassSimilarity:
    """S over the labelled rows, `members`: +1 within a class, the diagonal included, and -1 across classes."""

    def __init__(self, labels: np.ndarray) -> None:
        self.members = np.flatnonzero(labels != UNLABELLED)
        self._classes = labels[self.members]
        size = len(self.members)
        self._sum_by_class = csr_array((np.ones(size, np.float32), (self._classes, np.arange(size))))

    def times(self, values: np.ndarray) -> np.ndarray:
        """S @ values."""
        return 2 * (self._sum_by_class @ values)[self._classes] - values.sum(axis=0)

    def scatter(self, rows: np.ndarray) -> np.ndarray:
        """rows' S rows."""
        sums = self._sum_by_class @ rows
        return 2 * sums.T @ sums - np.outer(sums.sum(axis=0), sums.sum(axis=0))

    def correction(self, rows: np.ndarray, values: np.ndarray, *, balanced: bool = True) -> np.ndarray:
        """-rows' T rows, where T holds values[i] * values[j] for the pairs whose signs contradict S.

        If `balanced`, neighbours are weighted so that together they count as much as the non-neighbours.
        """
        above, below = ((self._sum_by_class * np.maximum(side, 0)) @ rows for side in (values, -values))
        totals = np.stack([above.sum(axis=0), below.sum(axis=0)])
        parted = above.T @ below
        balance = len(rows) ** 2 / np.square(np.bincount(self._classes)).sum() - 1 if balanced else 1
        return balance * (parted + parted.T) + above.T @ above + below.T @ below - totals.T @ totals


class SharedLabelSimilarity:
    """S over the first labelled rows: +1 where two share a label, else -1. It has the methods of ClassSimilarity."""

    def __init__(self, table: np.ndarray) -> None:
        labelled = np.flatnonzero(is_labelled(table))
        if len(labelled) > MAX_DENSE_ROWS:
            note(f"This method uses only {MAX_DENSE_ROWS:,} of the {len(labelled):,} rows that have sets of labels.")
        self.members = labelled[:MAX_DENSE_ROWS]
        table, size = table[self.members], len(self.members)
        self._matrix, self._bands = np.empty((size, size), np.float32), spans(size, 256)
        for band in self._bands:
            self._matrix[band] = np.where(share_a_label(table[band], table), 1, -1)
        self._balance = size**2 / np.count_nonzero(self._matrix > 0) - 1

    def times(self, values: np.ndarray) -> np.ndarray:
        return self._matrix @ values.astype(np.float32, copy=False)

    def scatter(self, rows: np.ndarray) -> np.ndarray:
        product = rows.T @ self.times(rows)
        return (product + product.T) / 2

    def correction(self, rows: np.ndarray, values: np.ndarray, *, balanced: bool = True) -> np.ndarray:
        weighted, total = (rows * values[:, None]).astype(np.float32), np.zeros((rows.shape[1],) * 2)
        near = np.float32(self._balance if balanced else 1)
        for band in self._bands:
            is_near, agree = self._matrix[band] > 0, (values[band, None] > 0) == (values > 0)
            total -= weighted[band].T @ ((is_near != agree) * np.where(is_near, near, np.float32(1)) @ weighted)
        return (total + total.T) / 2


@dataclass(frozen=True)
class PairSimilarity:
    """S as a sparse symmetric matrix over the rows in some pair, `members`. It has the methods of ClassSimilarity."""

    members: np.ndarray
    matrix: csr_array

    @classmethod
    def of(cls, pairs: Pairs) -> "PairSimilarity":
        members, ends = np.unique(np.concatenate([pairs.first, pairs.second]), return_inverse=True)
        signs = np.where(pairs.is_neighbor, np.float32(1), np.float32(-1))
        listed = csr_array((signs, tuple(ends.reshape(2, -1))), (len(members), len(members)))
        return cls(members, (listed + listed.T).sign())

    def products(self, values: np.ndarray) -> np.ndarray:
        """values[i] * values[j] for each stored entry."""
        return np.repeat(values, np.diff(self.matrix.indptr)) * values[self.matrix.indices]

    def with_entries(self, entries: np.ndarray) -> "PairSimilarity":
        matrix = csr_array((entries, self.matrix.indices, self.matrix.indptr), self.matrix.shape)
        return PairSimilarity(self.members, matrix)

    def times(self, values: np.ndarray) -> np.ndarray:
        return self.matrix @ values

    def scatter(self, rows: np.ndarray) -> np.ndarray:
        return rows.T @ (self.matrix @ rows)

    def correction(self, rows: np.ndarray, values: np.ndarray, *, balanced: bool = True) -> np.ndarray:
        products, signs = self.products(values), self.matrix.data
        balance = (int((signs < 0).sum()) or 1) / (int((signs > 0).sum()) or 1) if balanced else 1
        wrong = self.with_entries(np.where(signs > 0, -balance, -1) * products * (signs * products < 0)).matrix.copy()
        wrong.eliminate_zeros()
        return rows.T @ (wrong @ rows)


Similarity = ClassSimilarity | SharedLabelSimilarity | PairSimilarity


def neighbor_pairs(rows: np.ndarray, n_jobs: int | None) -> Pairs:
    """Pseudo-labels: each row paired with its nearest 2% of `rows`."""
    count = max(int(NEIGHBOR_SHARE * len(rows)), min(FEWEST_NEIGHBORS, len(rows) // 4), 1)
    numbers = nearest_others(rows, min(count, MOST_NEIGHBORS), n_jobs)[1]
    first = np.repeat(np.arange(len(rows)), numbers.shape[1])
    return Pairs(first, numbers.ravel(), np.ones(numbers.size, bool))


def given_similarity(train: TrainingSet, rng: np.random.Generator) -> Similarity | None:
    """S from the labels or pairs of a training set, if it has any."""
    if train.labels is not None:
        return ClassSimilarity(train.labels) if train.labels.ndim == 1 else SharedLabelSimilarity(train.labels)
    if train.pairs is not None:
        return PairSimilarity.of(with_negatives(train.pairs, len(train.rows), rng))
    return None


class LabelTerm(NamedTuple):
    """What labels add to the covariance in semi-supervised hashing."""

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
