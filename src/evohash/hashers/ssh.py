from typing import ClassVar

import numpy as np
import scipy.linalg

from evohash.hashers.base import LinearHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.learning.axes import check_bit_limit, covariance, top_eigenvectors
from evohash.learning.graphs import MAX_GRAPH_ROWS
from evohash.learning.similarity import label_term
from evohash.learning.training import TrainingSet


class SSH(LinearHasher):
    """Semi-supervised hashing (Wang, Kumar & Chang, CVPR 2010 and TPAMI 2012).

    The bits are the top eigenvectors of M, the covariance plus a term that rewards agreement with the labels.
    `label_weight` is the ratio of the two terms' largest eigenvalues. Unless `orthogonal`, a `penalty` (rho, as a
    share of M's largest eigenvalue) replaces the constraint; it is raised where the solution would not exist.
    Without labels, near pairs among `n_paired_rows` rows stand in for them.
    """

    _uses_labels = True
    _published: ClassVar = {"orthogonal": False}

    label_weight: float = number(10.0, 0, 1e6)
    orthogonal: bool = choice(True)
    penalty: float = number(0.01, 1e-6)
    n_paired_rows: int = whole(3000, 2, MAX_GRAPH_ROWS)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        spread = covariance(train.rows, self.n_jobs)
        variances, axes = np.linalg.eigh(spread)
        axes = axes[:, variances > 1e-13 * variances[-1]]  # any other direction would give a constant bit
        check_bit_limit("ssh", self.n_bits, axes.shape[1], train.rows, "s3plh or ksh")
        adjusted = spread + label_term(train, spread, self.label_weight, self.n_paired_rows, rng, self.n_jobs).matrix
        directions = axes @ top_eigenvectors(axes.T @ adjusted @ axes, self.n_bits)[1]
        if not self.orthogonal:
            directions = relaxing_factor(adjusted, self.penalty) @ directions
        self.directions_ = directions.astype(np.float32)


def relaxing_factor(adjusted: np.ndarray, penalty: float) -> np.ndarray:
    """The lower Cholesky factor of I + M / rho. The symmetric root would only rescale the eigenvectors."""
    values = scipy.linalg.eigvalsh(adjusted)
    rho = max(penalty * values[-1], -1.1 * values[0])
    return scipy.linalg.cholesky(np.eye(len(adjusted)) + adjusted / rho, lower=True)
