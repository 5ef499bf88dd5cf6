import weakref
from typing import Any

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.cell_hash_decoders import learn_cells
from evohash.hashers.columns import in_model_order
from evohash.hashers.parameters import unchecked
from evohash.learning.calibration import sample_queries
from evohash.learning.supervision import check_labels
from evohash.learning.training import TrainingSet
from evohash.metrics.precision import map_by_distances
from evohash.runtime.parameters import check_integer
from evohash.runtime.wording import note
from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.encoding import code_bits
from evohash.search.cell_codes.searching import CellQueries, Probing, distances_to_cells, find, scorer
from evohash.search.hits import POSITION_MASK
from evohash.search.queries import Queries
from evohash.search.segments import Selection
from evohash.vectors.metric import unit_rows

HAMMING_MISLEADS = "The Hamming distance between codes of cell-hash means little: near rows differ in many bits."
MAX_CELL_BITS = 10
ROWS_PER_CELL = 128  # fewer would gain a little, for a model twice the size
MODEL_VALUES = 2**24  # of the decoders and their Gram matrices together

# By the id of a model's decoders, so that its copies share one, and none is pickled or outlives a refit.
_codebooks: dict[int, Codebook] = {}

MISSES = np.array([0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25])

_K = 10
_LEAST_ROWS = 2000
_LARGEST_FACTOR = 1e6


class CellHash(Hasher):
    """The most accurate codes for a collection that keeps no vectors. Their Hamming distance means little.

    The first bits name one of the k-means cells of the rows. The others, b, give back the row as c + W b, with that
    cell's centre and decoder. Search with rank="asymmetric", which measures from the query to this reconstruction.
    `n_cells` is a power of two up to 1,024; by default there is one for every 128 training rows, as far as a model
    of 17 MB allows. Like locally optimised product quantisation (Kalantidis & Avrithis, CVPR 2014), but with bits.
    """

    _usual_rows = 2 * ROWS_PER_CELL << MAX_CELL_BITS
    _most_bits = 1024  # a fit's cost grows with the cube of the length

    n_cells: int | None = unchecked(None)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_cells is not None:
            n_cells = check_integer("n_cells", self.n_cells, 1, 1 << min(MAX_CELL_BITS, self.n_bits))
            if n_cells & n_cells - 1:
                raise ValueError(f"n_cells must be a power of two, not {n_cells}.")

    def _check_state(self) -> None:
        super()._check_state()
        cell_bits = len(self.centres_).bit_length() - 1
        shape = (1 << min(cell_bits, MAX_CELL_BITS), self.n_bits - cell_bits, len(self.mean_))
        if (self.centres_.shape, self.decoders_.shape, self.steps_.shape) != (shape[::2], shape, shape[:2]):
            raise ValueError("its cells do not match its parameters.")

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        n_rows, width = train.rows.shape
        if self.n_cells is not None and self.n_cells > n_rows:
            raise ValueError(f"n_cells is {self.n_cells}, but there are only {n_rows} training rows. Lower it.")
        affordable = MODEL_VALUES // (self.n_bits * (width + self.n_bits))
        n_cells = self.n_cells or max(1, min(n_rows // ROWS_PER_CELL, affordable, 1 << self.n_bits))
        cell_bits = int(n_cells).bit_length() - 1
        self.centres_, decoders = learn_cells(train.rows, 1 << cell_bits, self.n_bits - cell_bits, rng, self.n_jobs)
        self.steps_ = np.maximum(decoders.max(axis=2), -decoders.min(axis=2)) / np.float32(127)
        decoders /= np.where(self.steps_ > 0, self.steps_, 1)[:, :, None]
        self.decoders_ = np.rint(decoders, out=decoders).astype(np.int8)

    def _fit_finer_ranks(self, train: TrainingSet, rng: np.random.Generator) -> None:
        bits = code_bits(self._codebook, train.rows[: min(20_000, 2**22 // self.n_bits)])
        self.balances_ = bits.mean(axis=0)
        self.bit_weights_ = np.ones(self.n_bits, np.float32)
        self.bit_weights_[: self._codebook.cell_bits] = self.n_bits  # the query's own cell comes first
        points, codes = sample_queries(train, self._scaling), np.packbits(bits, axis=1)
        probing = measure_probing(self._codebook, codes, points, self.n_jobs)
        self.rows_per_hit_, self.probe_misses_, self.probe_factors_ = probing

    @property
    def _codebook(self) -> Codebook:
        if (book := _codebooks.get(key := id(self.decoders_))) is None:
            scaling = self._scaling
            radius = (scaling.longest or float(scaling.metric.ignores_length)) / self.scale_
            origin = -self.mean_ / self.scale_ if radius else np.zeros(len(self.mean_))
            book = Codebook(self.centres_, self.decoders_.copy(), self.steps_, origin, radius)
            book = _codebooks.setdefault(key, book)
            weakref.finalize(self.decoders_, _codebooks.pop, key, None)
        return book

    def _place_queries(self, train: TrainingSet) -> None:
        """Queries are not coded, so the place where their distances rank exactly is the best."""

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return np.where(code_bits(self._codebook, rows), np.float32(1), np.float32(-1))

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return np.packbits(code_bits(self._codebook, rows), axis=1)

    def _asymmetric_queries(self, X: Any) -> CellQueries:
        points = self._apply(X, np.asarray, len(self.mean_), np.float32, are_queries=True)
        book, metric = self._codebook, self._scaling.metric
        probing = Probing(self.rows_per_hit_, self.probe_misses_, self.probe_factors_)
        if not metric.is_inner_product:
            unit = self.scale_**2 / 2 if metric.ignores_length else self.scale_
            return CellQueries(book, probing, points, np.full(len(points), unit))
        rows, diameter = np.asarray(in_model_order(self, X)[:], np.float64), 2 * book.cells.radius**2
        lengths = (unit_rows(rows) * rows).sum(axis=1)
        return CellQueries(book, probing, points, lengths * (self._scaling.longest / diameter), diameter)

    def _plane_queries(self, X: Any) -> Queries:
        note(HAMMING_MISLEADS + " So its planes find few neighbours: search a collection, or use rank-hash.")
        return self._weighted_queries(self._encode(X, are_queries=True))

    def score(self, X: Any, y: Any = None) -> float:
        """MAP among the rows passed, as for any hasher, but of the asymmetric ranking."""
        codes, rows = self._encode(X), in_model_order(self, X)
        scores_of = scorer(self._codebook, codes)
        return map_by_distances(
            lambda number: scores_of(self._scaling.apply(rows[number : number + 1], are_queries=True)[0][0]),
            rows,
            None if y is None else check_labels(y, len(codes)),
            self.metric,
            self.n_jobs,
        )


def measure_probing(book: Codebook, codes: np.ndarray, points: np.ndarray, n_jobs: int | None) -> Probing:
    """How far beyond a cell's border its rows lie from the queries that should find them.

    The `points` are the first rows as queries. They search the codes of the others.
    """
    if len(codes := codes[len(points) :]) < _LEAST_ROWS:
        return Probing(0.0, MISSES, np.zeros(len(MISSES)))
    keys, scores = find(Selection.of([codes], book.n_bits), book, np.array(points), _K, 0.0, n_jobs or 1)
    cells = book.cells_of(codes)[keys & POSITION_MASK]
    borders = np.take_along_axis(distances_to_cells(book, np.array(points))[1], cells, axis=1).astype(np.float64)
    losing = np.minimum(scores.max(axis=1, keepdims=True) / (borders + 1e-300), _LARGEST_FACTOR)
    return Probing(len(codes) / _K, MISSES, np.quantile(np.where(borders > 0, losing, _LARGEST_FACTOR), MISSES))
