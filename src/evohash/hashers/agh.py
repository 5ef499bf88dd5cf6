from typing import ClassVar

import numpy as np

from evohash.hashers.anchored import SparseCodeHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.learning.anchors import MAX_ANCHORS
from evohash.learning.axes import covariance, top_eigenvectors
from evohash.learning.projection import by_blocks
from evohash.learning.training import TrainingSet


class AGH(SparseCodeHasher):
    """Anchor graph hashing (Liu, Wang, Kumar & Chang, ICML 2011).

    A row becomes Gaussian weights on its `n_nearest_anchors` (s) among `n_anchors` (m) k-means centres: by default
    300, or twice `n_bits` if that is more. The bits are the signs of the smoothest eigenvectors of the graph that
    the weights define. With `n_layers=2` half as many eigenvectors give two bits each. `bandwidth` multiplies a
    kernel width that is taken from the gap between a row's first and last anchor, or with `width_from="distance"`
    from the distance to the last, as the authors take it. Unless `keep_components`, eigenvectors that only tell the
    graph's components apart are dropped, as the authors drop them.
    """

    _published: ClassVar = {"n_layers": 2, "n_nearest_anchors": 2, "width_from": "distance", "keep_components": False}

    n_layers: int = whole(1, 1, 2)
    n_anchors: int | None = whole(None, 2, MAX_ANCHORS)
    n_nearest_anchors: int = whole(150, 2)
    bandwidth: float = number(1.0, 0.01, 100)
    keep_components: bool = choice(True)

    def _authors_width(self, distances: np.ndarray) -> float:
        return float(np.sort(distances, axis=1)[:, self.n_nearest_anchors_ - 1].mean()) ** 2

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_anchors(train.rows, self.n_anchors or max(300, 2 * self.n_bits), rng)
        code = by_blocks(self._sparse_code, train.rows, self.n_jobs)
        count = -(-self.n_bits // self.n_layers)
        weights = eigenfunctions(code, count, self.n_jobs, keep_components=self.keep_components)
        if weights.shape[1] < count:
            raise ValueError(
                f"agh gets at most {weights.shape[1] * self.n_layers} bits from its {len(self.anchors_)} anchors on "
                f"these {len(code):,} training rows of {self.n_features_in_} feature(s), but n_bits is {self.n_bits}. "
                "Ask for fewer bits, or use more rows, more n_anchors, fewer n_nearest_anchors or n_layers=2."
            )
        self.weights_ = weights.astype(np.float32)
        if self.n_layers == 2:
            self.thresholds_ = second_thresholds(code, code @ self.weights_).astype(np.float32)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        first = self._projections(rows)
        if not hasattr(self, "thresholds_"):
            return first
        second = np.where(first > 0, first - self.thresholds_[0], self.thresholds_[1] - first)
        return np.hstack([first, second])[:, : self.n_bits]


def _inverse_degrees(code: np.ndarray) -> np.ndarray:
    """1 / the total weight on each anchor, and 0 for an anchor that no row uses."""
    degrees = code.sum(axis=0, dtype=np.float64)
    return np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 1e-6)


def eigenfunctions(code: np.ndarray, count: int, n_jobs: int | None, *, keep_components: bool = True) -> np.ndarray:
    """W such that the columns of code @ W are the graph's eigenvectors, with mean 0 and variance 1.

    The constant eigenvector is always left out. Others of eigenvalue 1 tell the graph's components apart.
    """
    roots = np.sqrt(_inverse_degrees(code) * len(code))
    means = code.mean(axis=0, dtype=np.float64)
    affinity = (covariance(code, n_jobs) - np.outer(means, means)) * np.outer(roots, roots)
    values, vectors = top_eigenvectors(affinity, min(count, len(affinity)) if keep_components else len(affinity))
    kept = np.flatnonzero((values > 1e-10) & (keep_components | (values < 1 - 1e-3)))[:count]
    return roots[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def second_thresholds(code: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The paper's b+ and b-: the cuts of each half that keep the second layer balanced and smoothest."""
    is_positive = values > 0
    n_positive, positive_sum = is_positive.sum(axis=0), np.maximum(values, 0).sum(axis=0, dtype=np.float64)
    positive_weight = is_positive.T.astype(np.float32) @ code
    reach = positive_weight * _inverse_degrees(code)
    cut = n_positive - (reach * positive_weight).sum(axis=1)
    pull = positive_sum - (reach * (np.abs(values).T @ code)).sum(axis=1)
    beta = np.divide(pull, cut, out=np.zeros_like(cut), where=cut > 1e-4 * n_positive)  # else no edge joins the halves
    lower = (n_positive * beta - 2 * positive_sum) / len(code)
    return np.stack([beta - lower, lower])
