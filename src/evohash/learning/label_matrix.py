"""The labels as a matrix Y of 0 and 1, for the methods that regress on it."""

import numpy as np
from scipy.sparse import csr_array

from evohash.learning.anchors import k_means
from evohash.learning.supervision import is_labelled
from evohash.learning.training import TrainingSet

MIN_ROWS_PER_CLUSTER = 4


def labelled_rows(
    train: TrainingSet, method: str, n_clusters: int, rng: np.random.Generator, n_jobs: int | None
) -> tuple[np.ndarray, csr_array]:
    """The rows that have a label, and Y, with a column for each label. Without labels, k-means clusters stand in."""
    if train.pairs is not None:
        raise ValueError(f"{method} learns from labels, and cannot learn from pairs. ksh and rank-hash can.")
    rows, labels = train.rows, train.labels
    if labels is None:
        labels = k_means(rows, max(2, min(n_clusters, len(rows) // MIN_ROWS_PER_CLUSTER)), rng, n_jobs=n_jobs)[1]
    elif not (known := is_labelled(labels)).all():
        rows, labels = rows[known], labels[known]
    if labels.ndim == 2:
        return rows, csr_array(labels).astype(np.float64)
    return rows, csr_array((np.ones(len(rows)), (np.arange(len(rows)), labels)))
