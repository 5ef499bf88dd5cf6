from typing import ClassVar

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import splu

from evohash.hashers.base import LinearHasher
from evohash.hashers.parameters import number, whole
from evohash.learning.axes import check_bit_limit, covariance, itq_rotation
from evohash.learning.label_matrix import labelled_rows
from evohash.learning.training import TrainingSet

LABEL_RIDGE = 1e-4


class CCAITQ(LinearHasher):
    """Iterative quantisation of canonical correlations (Gong & Lazebnik, CVPR 2011).

    The directions that correlate most with the labels, each scaled by its correlation, are rotated as in `ITQ`.
    `ridge` is added to the covariance of the rows, as a share of a feature's mean variance. Without labels,
    `n_clusters` k-means clusters stand in for them.
    """

    _uses_labels = True
    _published: ClassVar = {"ridge": 1e-4}

    ridge: float = number(0.3, 1e-6, 1e6)
    n_rounds: int = whole(50, 0)
    n_clusters: int = whole(50, 1)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        check_bit_limit("cca-itq", self.n_bits, train.rows.shape[1], train.rows, "sdh or ksh")
        rows, labels = labelled_rows(train, "cca-itq", self.n_clusters, rng, self.n_jobs)
        correlations, axes = canonical_axes(rows, labels, self.n_bits, self.ridge, self.n_jobs)
        axes = (axes * correlations).astype(np.float32)
        self.directions_ = axes @ itq_rotation(train.rows @ axes, rng, self.n_rounds, self.n_jobs)


def canonical_axes(
    rows: np.ndarray, labels: csr_array, count: int, ridge: float, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest correlations r, and their w of unit variance: Cxy Cyy^-1 Cyx w = r^2 Cxx w."""
    rows, shares = rows - rows.mean(axis=0, dtype=np.float64).astype(np.float32), labels.mean(axis=0)
    spread, cross = covariance(rows, n_jobs), labels.T @ rows / len(rows)
    # Cyy is a sparse matrix less shares shares', so Sherman and Morrison's formula serves any number of classes.
    solve = splu((labels.T @ labels / len(rows) + LABEL_RIDGE * eye_array(len(shares))).tocsc()).solve
    solved_shares = solve(shares)
    pull = cross.T @ solved_shares
    explained = cross.T @ solve(cross) + np.outer(pull, pull) / (1 - shares @ solved_shares)
    width = len(spread)
    squares, axes = scipy.linalg.eigh(
        explained, spread + ridge * np.eye(width), subset_by_index=(width - count, width - 1)
    )
    return np.sqrt(np.maximum(squares[::-1], 0)), axes[:, ::-1]
