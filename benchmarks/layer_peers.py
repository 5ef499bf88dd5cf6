"""Indexes that keep no floats, behind one interface and on one thread: Faiss's, rabitqlib's and turbovec's.

Those with cells all get the same centres, as many as ours. Under cosine they take rows of length 1, by Euclidean
distance, which they estimate better than the inner product.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np
import rabitqlib
import turbovec
from faiss.contrib.ivf_tools import search_preassigned
from vector_peers import K, Search, within_tables

from evohash.search.cells.codebook import cell_count

TRAINING_ROWS, LLOYD_ROUNDS = 30_000, 12


@dataclass
class Peer:
    """`at(n)` searches so many cells. `best(queries, near)` searches at least those of each query's `near` rows."""

    family: str
    form: str
    row_bytes: float
    shared_bytes: int
    build_seconds: float
    best: Callable[[np.ndarray, np.ndarray], np.ndarray]
    at: Callable[[int], Search] | None = None  # None for a family that is far slower than the others


class Peers:
    def __init__(self, rows: np.ndarray, is_unit: bool) -> None:
        self.rows, self.width, self.n_cells, self.is_unit = rows, rows.shape[1], cell_count(len(rows)), is_unit
        start, means = time.process_time(), faiss.Kmeans(self.width, self.n_cells, niter=10, seed=0)
        means.train(rows[: 100 * self.n_cells])
        self.centres, self.centre_seconds = means.centroids, time.process_time() - start
        self.cells = means.index.search(rows, 1)[1][:, 0]

    def families(self, quick: bool = False) -> Iterator[tuple[Callable[[Any], Peer], Sequence]]:
        """Each makes a peer from a setting. The settings rise in size. Those that are not `quick` scan no blocks."""
        yield lambda bits: self._faiss("Faiss RaBitQ", f"RaBitQfs{bits}", self._random_turn()), range(2, 10)
        if not quick:
            yield lambda bits: self._faiss("Faiss EDEN", f"EDEN{bits}", self._random_turn()), range(2, 9)
            yield self._product, [(4, 8), (2, 6), (2, 8), (2, 10)]
        yield self._rabitqlib, range(2, 10)
        if self.is_unit:  # it has only the inner product
            yield self._turbovec, range(2, 5)

    def _random_turn(self) -> faiss.VectorTransform:
        (turn := faiss.RandomRotationMatrix(self.width, self.width)).init(0)
        return turn

    def _product(self, setting: tuple[int, int]) -> Peer:
        """Parts of so many dimensions and bits. The turn is OPQ's parametric one, which beats Faiss's own here."""
        (size, bits), residuals = setting, self.rows[:TRAINING_ROWS] - self.centres[self.cells[:TRAINING_ROWS]]
        order = np.arange(self.width).reshape(size, -1)
        order[1::2] = order[1::2, ::-1]  # so that each part has about the same product of variances
        turn = faiss.LinearTransform(self.width, self.width, False)
        faiss.copy_array_to_vector(np.linalg.eigh(residuals.T @ residuals)[1].T[order.T.ravel()].ravel(), turn.A)
        turn.is_trained = True
        return self._faiss("Faiss OPQ, IVF-PQ", f"PQ{self.width // size}x{bits}np", turn)

    def _train_parts(self, index: faiss.IndexIVFPQ, turn: faiss.VectorTransform) -> None:
        """By Lloyd's method on Faiss's encoder, which is many times as quick as its k-means on such narrow parts."""
        residuals, code = turn.apply(self.rows[:TRAINING_ROWS] - self.centres[self.cells[:TRAINING_ROWS]]), index.pq
        parts = residuals.reshape(len(residuals), code.M, code.dsub)
        centres = parts[: code.ksub].transpose(1, 0, 2).reshape(-1, code.dsub).copy()
        for _ in range(LLOYD_ROUNDS):
            faiss.copy_array_to_vector(centres.ravel(), code.centroids)
            owners = (
                faiss.unpack_bitstrings(code.compute_codes(residuals), code.M, code.nbits)
                + code.ksub * np.arange(code.M)
            ).ravel()
            counts = np.bincount(owners, minlength=len(centres))[:, None]
            sums = np.transpose([np.bincount(owners, own.ravel(), len(centres)) for own in parts.transpose(2, 0, 1)])
            np.divide(sums, counts, out=centres, where=counts > 0)
        faiss.copy_array_to_vector(centres.ravel(), code.centroids)
        index.is_trained = True

    def _faiss(self, family: str, form: str, turn: faiss.VectorTransform) -> Peer:
        start, turned = time.process_time(), turn.apply
        index = faiss.index_factory(self.width, f"IVF{self.n_cells},{form}")
        index.quantizer.add(turned(self.centres))
        if hasattr(index, "pq"):
            self._train_parts(index, turn)
        else:
            index.train(turned(self.rows[:TRAINING_ROWS]))
        empty = len(faiss.serialize_index(index))
        index.add(turned(self.rows))
        seconds, whole = (
            self.centre_seconds + time.process_time() - start,
            faiss.IndexPreTransform(turn, index),
        )

        def at(n_cells: int) -> Search:
            index.nprobe = n_cells
            return within_tables(whole, n_cells)

        def best(queries: np.ndarray, near: np.ndarray) -> np.ndarray:
            if "fs" in form:
                return at(self.n_cells)(queries)
            cells, index.nprobe = np.sort(self.cells[near]), near.shape[1]
            squares = np.array(
                [np.square(self.centres[own] - query).sum(axis=1) for query, own in zip(queries, cells, strict=True)]
            )
            cells[:, 1:][cells[:, 1:] == cells[:, :-1]] = -1
            return search_preassigned(index, turned(queries), K, cells, squares)[1]

        # Its size without the filling of blocks, which a larger set would hardly have.
        return Peer(
            family,
            form,
            index.code_size + 8,
            empty + 4 * self.width**2,
            seconds,
            best,
            at if "fs" in form else None,
        )

    def _rabitqlib(self, bits: int) -> Peer:
        start, index = time.process_time(), rabitqlib.IvfIndex(self.width, self.n_cells, nbits=bits, seed=0)
        index.set_centroids(self.centres, num_threads=1)
        index.add(self.rows, num_threads=1)
        seconds, shared = self.centre_seconds + time.process_time() - start, self.centres.nbytes
        with tempfile.TemporaryDirectory() as folder:
            index.save(path := os.path.join(folder, "index"))
            size = os.path.getsize(path) - shared

        def at(n_cells: int) -> Search:
            return lambda queries: index.search(queries, K, n_cells, num_threads=1)[0]

        return Peer(
            "rabitqlib",
            f"{bits} bits",
            size / len(self.rows),
            shared,
            seconds,
            lambda queries, _: at(self.n_cells)(queries),
            at,
        )

    def _turbovec(self, bits: int) -> Peer:
        def padded(rows: np.ndarray) -> np.ndarray:
            return np.pad(rows, [(0, 0), (0, -self.width % 8)]) if self.width % 8 else rows

        start, index = time.process_time(), turbovec.TurboQuantIndex(self.width + -self.width % 8, bits)
        index.calibrate(padded(self.rows[:TRAINING_ROWS]))
        shared = len(index.to_bytes())
        index.add(padded(self.rows))
        index.prepare()
        seconds, size = time.process_time() - start, (len(index.to_bytes()) - shared) / len(self.rows)

        def search(queries: np.ndarray, _: object = None) -> np.ndarray:
            return index.search(padded(queries), K)[1]

        return Peer("turbovec", f"{bits} bits", size, shared, seconds, search, lambda n_cells: search)
