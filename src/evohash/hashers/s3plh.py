from typing import ClassVar

import numpy as np

from evohash.hashers.base import LinearHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.learning.axes import covariance
from evohash.learning.graphs import MAX_GRAPH_ROWS, deflated, top_direction
from evohash.learning.similarity import label_term
from evohash.learning.training import TrainingSet


class S3PLH(LinearHasher):
    """Semi-supervised sequential projection learning (Wang, Kumar & Chang, ICML 2010).

    Each bit is the top eigenvector of the remaining covariance plus a label term, in which the pairs that earlier
    bits got wrong weigh more. `label_weight` is the ratio of the two terms' largest eigenvalues at the start.

    The paper's fixed step alpha has to be tuned to the data. Here it is set anew for each bit, such that the
    correction lowers the label term along that bit's direction by `step` times the term's first eigenvalue.
    In the correction, all neighbours together count as much as all non-neighbours. Without labels, near pairs
    among `n_paired_rows` rows stand in for them.

    With `fixed_step` both are the authors': the label term is weighed by `label_weight` over the number of labelled
    rows, and alpha is `step` over the largest squared length of one.

    Patent notice: the authors' code release says that this method is patented. US 8,510,236 (Kumar and Wang,
    assigned to Google) describes it, and a patent listing shows it as active. No default of evohash uses it.
    """

    _uses_labels = True
    _published: ClassVar = {"fixed_step": True, "label_weight": 0.2, "step": 100.0}

    label_weight: float = number(30.0, 0, 1e6)
    step: float = number(1.5, 0, 1e6)
    fixed_step: bool = choice(False)
    n_paired_rows: int = whole(3000, 2, MAX_GRAPH_ROWS)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        spread = covariance(train.rows, self.n_jobs)
        similarity, rows, agreement, size = label_term(
            train, spread, self.label_weight, self.n_paired_rows, rng, self.n_jobs
        )
        if self.fixed_step:
            share = self.label_weight / len(rows)
            agreement = share * similarity.scatter(rows)
            alpha = self.step / max(np.square(rows).sum(axis=1).max(), 1e-9)

        def next_direction() -> np.ndarray:
            return top_direction(spread + agreement)[1]

        directions = []
        for direction in train.checkpoint.each_bit(self.n_bits, next_direction):
            directions.append(direction)
            values = rows @ direction
            correction = similarity.correction(rows, values, balanced=not self.fixed_step)
            error = -direction @ correction @ direction
            if self.fixed_step:
                agreement += share * alpha * correction
            elif error > 1e-12 * (values @ values) ** 2:  # else no pair is wrong, and this is rounding
                agreement += self.step * size / error * correction
            spread = deflated(spread, direction)
        self.directions_ = np.array(directions, np.float32).T
