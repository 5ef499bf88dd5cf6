from hashlib import blake2b
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, number, row_count, whole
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
from evohash.vectors.metric import unit_rows


class STH(Hasher):
    """Self-taught hashing (Zhang, Wang, Cai & Lu, SIGIR 2010).

    The Laplacian eigenmap of `n_rows` rows, each linked to its `n_neighbors` nearest, is cut at its medians. A linear
    SVM with the cost `svm_cost` (C) learns each of those bits. Links are Gaussian in the distance. With
    `unit_rows`, rows are scaled to length 1 and links are weighed by cosine, as in the paper, which is on text.
    With `keep_codes`, the training rows keep the eigenmap's bits, as they do in the paper: the model holds those,
    and knows the rows again by a checksum. Otherwise the SVMs encode them too.
    """

    _most_rows = MAX_GRAPH_ROWS
    _published: ClassVar = {"unit_rows": True, "keep_codes": True, "svm_cost": 1.0, "n_rows": "all"}

    n_neighbors: int = whole(25, 1, 1000)
    svm_cost: float = number(0.003, 1e-6, 1e6)
    n_rows: int | str = row_count(5000, 2, MAX_GRAPH_ROWS)
    unit_rows: bool = choice(False)
    keep_codes: bool = choice(False)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        from sklearn.svm import LinearSVC

        check_graph_bits("sth", self.n_bits, len(train.rows))
        if self.unit_rows:
            self.origin_ = (-self.mean_ / self.scale_).astype(np.float32)
        rows = self._inputs(train.rows)
        embedding = eigenmap(*nearest_others(rows, self.n_neighbors, self.n_jobs), self.n_bits, cosine=self.unit_rows)
        targets = embedding.argsort(axis=0, kind="stable").argsort(axis=0) >= len(embedding) // 2
        shrink = 1 if self.unit_rows else rows.shape[1] ** -0.5  # to a mean squared length of 1
        inputs = rows.astype(np.float64) * shrink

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
        if self.keep_codes:
            self.kept_rows_, firsts = np.unique(_checksums(train.rows), return_index=True)
            self.kept_codes_ = np.packbits(targets[firsts], axis=1)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return unit_rows(rows - self.origin_).astype(np.float32) if hasattr(self, "origin_") else rows

    def _values(self, rows: np.ndarray) -> np.ndarray:
        values = project(self._inputs(rows), self.directions_, self.offsets_)
        if hasattr(self, "kept_rows_"):
            checksums = _checksums(rows)
            places = np.searchsorted(self.kept_rows_[:-1], checksums)
            known = self.kept_rows_[places] == checksums
            bits = np.unpackbits(self.kept_codes_[places[known]], axis=1, count=self.n_bits)
            values[known] = np.where(bits, 1, -1) * np.maximum(np.abs(values[known]), 1e-6)
        return values


def _checksums(rows: np.ndarray) -> np.ndarray:
    digests = b"".join(blake2b(row.data, digest_size=8).digest() for row in np.ascontiguousarray(rows, "<f4"))
    return np.frombuffer(digests, "<i8")


def affinities(distances: np.ndarray, neighbors: np.ndarray, *, cosine: bool = False) -> csr_array:
    """Symmetric Gaussian or cosine weights, on a link wherever either end lists the other. None vanishes."""
    squared = distances.astype(np.float64) ** 2
    if cosine:
        weights = np.maximum(1 - squared / 2, np.exp(-10))
    else:
        weights = np.exp(-np.minimum(squared / max(squared.mean(), SMALLEST_WIDTH), 10))
    listed = weight_matrix(weights, neighbors, len(neighbors))
    return listed.maximum(listed.T)


def eigenmap(distances: np.ndarray, neighbors: np.ndarray, count: int, *, cosine: bool = False) -> np.ndarray:
    """The smoothest solutions of (D - A) y = mu D y, apart from the constant one."""
    graph = affinities(distances, neighbors, cosine=cosine)
    roots = np.sqrt(graph.sum(axis=1))[:, None]
    constant = roots / np.linalg.norm(roots)

    def times(block: np.ndarray) -> np.ndarray:
        return graph @ (block / roots) / roots - 3 * constant * (constant.T @ block)  # its eigenvalue drops to -2

    return leading_eigenvectors(times, len(roots), count, 1e-4)[1] / roots
