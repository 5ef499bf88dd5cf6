import numpy as np
from scipy.sparse import csr_array

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import number, whole
from evohash.learning.anchors import SMALLEST_WIDTH
from evohash.learning.graphs import (
    MAX_GRAPH_ROWS,
    check_graph_bits,
    leading_eigenvectors,
    nearest_others,
    weight_matrix,
)
from evohash.learning.projection import project
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task
from evohash.runtime.threads import thread_imap


class STH(Hasher):
    """Self-taught hashing (Zhang, Wang, Cai & Lu, SIGIR 2010).

    The Laplacian eigenmap of `n_rows` rows, each linked to its `n_neighbors` nearest, is cut at its medians. A linear
    SVM with the cost `svm_cost` (C) learns each of those bits. The paper, on text, weighs links by cosine; here they
    are Gaussian in the distance. The SVMs encode the training rows too, which in the paper keep the eigenmap's bits.
    """

    n_neighbors: int = whole(25, 1, 1000)
    svm_cost: float = number(0.003, 1e-6, 1e6)
    n_rows: int = whole(5000, 2, MAX_GRAPH_ROWS)

    def _sample_size(self) -> int:
        return self.n_rows

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        from sklearn.svm import LinearSVC

        check_graph_bits("sth", self.n_bits, len(train.rows))
        embedding = eigenmap(*nearest_others(train.rows, self.n_neighbors, self.n_jobs), self.n_bits)
        targets = embedding.argsort(axis=0, kind="stable").argsort(axis=0) >= len(embedding) // 2
        shrink = train.rows.shape[1] ** -0.5  # to a mean squared length of 1, as the paper's documents have
        inputs = train.rows.astype(np.float64) * shrink

        def hyperplane(bit: int) -> np.ndarray:
            svm = LinearSVC(C=self.svm_cost, dual=False, tol=1e-2, random_state=0).fit(inputs, targets[:, bit])
            return np.append(svm.coef_ * shrink, svm.intercept_)

        planes = list(train.checkpoint.state.get("planes", ()))
        with task("Learning bits", self.n_bits) as advance:
            advance(len(planes))
            for plane in thread_imap(hyperplane, range(len(planes), self.n_bits), self.n_jobs):
                planes.append(plane)
                train.checkpoint.keep({"planes": np.array(planes)})
                advance(1)
        columns = np.array(planes, np.float32).T
        self.directions_, self.offsets_ = columns[:-1], columns[-1]

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return project(rows, self.directions_, self.offsets_)


def affinities(distances: np.ndarray, neighbors: np.ndarray) -> csr_array:
    """Symmetric Gaussian weights, on a link wherever either end lists the other. None vanishes."""
    squared = distances.astype(np.float64) ** 2
    weights = np.exp(-np.minimum(squared / max(squared.mean(), SMALLEST_WIDTH), 10))
    listed = weight_matrix(weights, neighbors, len(neighbors))
    return listed.maximum(listed.T)


def eigenmap(distances: np.ndarray, neighbors: np.ndarray, count: int) -> np.ndarray:
    """The smoothest solutions of (D - A) y = mu D y, apart from the constant one."""
    graph = affinities(distances, neighbors)
    roots = np.sqrt(graph.sum(axis=1))[:, None]
    constant = roots / np.linalg.norm(roots)

    def times(block: np.ndarray) -> np.ndarray:
        return graph @ (block / roots) / roots - 3 * constant * (constant.T @ block)  # its eigenvalue drops to -2

    return leading_eigenvectors(times, len(roots), count, 1e-4)[1] / roots
