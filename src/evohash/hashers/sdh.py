import numpy as np
import scipy.linalg
from scipy.sparse import csr_array

from evohash.hashers.anchored import KernelHasher
from evohash.hashers.parameters import number, row_count, whole
from evohash.learning.anchors import MAX_ANCHORS
from evohash.learning.axes import BLOCK_ROWS, covariance
from evohash.learning.label_matrix import labelled_rows
from evohash.learning.projection import project
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_map

MAX_ROWS = 100_000
N_SWEEPS = 10


class SDH(KernelHasher):
    """Supervised discrete hashing (Shen, Shen, Liu & Shen, CVPR 2015), with the squared loss.

    It minimises |Y - B W|^2 + lambda |W|^2 + nu |B - F(X)|^2 over the labelled rows' codes B, a classifier W and
    the encoder F, in `n_rounds` turns. F is a ridge regression (`ridge`) on kernel values to `n_anchors` of those rows.
    lambda is `classifier_ridge`, and nu is `encoder_weight`. The kernel's deviation is `bandwidth` times the root mean
    square distance to an anchor. Without labels, `n_clusters` k-means clusters stand in for them.
    """

    _uses_labels = True
    _most_rows = MAX_ROWS
    _most_bits = 1024

    n_anchors: int = whole(1000, 2, MAX_ANCHORS - 1)
    bandwidth: float = number(0.4, 0.01, 100)
    ridge: float = number(0.01, 1e-6, 1e6)
    classifier_ridge: float = number(1.0, 1e-6, 1e6)
    encoder_weight: float = number(1e-5, 0, 1e6)
    n_rounds: int = whole(5, 0)
    n_clusters: int = whole(50, 1)
    n_rows: int | str = row_count(70_000, 2, MAX_ROWS)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        rows, labels = labelled_rows(train, "sdh", self.n_clusters, rng, self.n_jobs)
        self._choose_kernel(rows)
        features, blocks = np.ones((len(rows), len(self.anchors_) + 1), np.float32), spans(len(rows), BLOCK_ROWS)
        thread_map(lambda span: np.copyto(features[span, :-1], self._kernel(rows[span])), blocks, self.n_jobs)
        gram = len(rows) * covariance(features, self.n_jobs) + self.ridge * np.eye(features.shape[1])
        factor = scipy.linalg.cho_factor(gram)

        def encoder(codes: np.ndarray) -> np.ndarray:
            products = sum(features[span].T @ codes[span] for span in blocks)
            return scipy.linalg.cho_solve(factor, products).astype(np.float32)

        codes = rng.choice([-1.0, 1.0], (len(rows), self.n_bits))
        with task("Learning bits", self.n_rounds) as advance:
            for _ in range(self.n_rounds):
                pulls = self.encoder_weight * (features @ encoder(codes))
                codes = best_codes(labels, classifier(codes, labels, self.classifier_ridge), pulls)
                advance(1)
        weights = encoder(codes)
        self.weights_, self.offsets_ = weights[:-1], weights[-1]

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return project(self._kernel(rows), self.weights_, self.offsets_)


def classifier(codes: np.ndarray, labels: csr_array, ridge: float) -> np.ndarray:
    """The W, of (bits, labels), with the least |Y - B W|^2 + ridge |W|^2."""
    return np.linalg.solve(codes.T @ codes + ridge * np.eye(codes.shape[1]), (labels.T @ codes).T)


def best_codes(labels: csr_array, weights: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """Signs B with a low |Y - B W|^2 - 2 sum(B * pulls): from 0, each bit in turn is made the best for the others."""
    wanted, overlaps = np.asfortranarray(labels @ weights.T + pulls), weights @ weights.T
    np.fill_diagonal(overlaps, 0)
    codes = np.zeros_like(wanted)
    for _ in range(N_SWEEPS):
        before = codes.copy(order="F")
        for bit, overlap in enumerate(overlaps):
            codes[:, bit] = np.where(wanted[:, bit] > codes @ overlap, 1, -1)
        if np.array_equal(codes, before):
            break
    return codes
