"""What all hashers share: validation, sampling, scaling, packing and saving."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import NotFittedError

from evohash.hashers.checks import check_learned, check_storable, warn_if_collapsed
from evohash.hashers.columns import as_frame, check_input_features, in_model_order
from evohash.hashers.model_file import StoredModel, checksum, fingerprint, write_model
from evohash.hashers.names import is_own_method, method_of, remember_class
from evohash.hashers.parameters import Parameter, completed, constructor, declared, defaults, row_count
from evohash.hashers.planes import MAX_PLANES, planes_of
from evohash.learning import calibration
from evohash.learning.calibration import place_queries, sample_queries
from evohash.learning.checkpoint import Checkpoint
from evohash.learning.projection import project
from evohash.learning.scaling import Scaling
from evohash.learning.supervision import check_labels, check_pairs
from evohash.learning.training import (
    MAX_ASKED_ROWS,
    MAX_ASKED_VALUES,
    MAX_SAMPLE_VALUES,
    TrainingSet,
    draw_queries,
    draw_training_set,
)
from evohash.metrics.precision import map_among
from evohash.runtime.atomic import as_path
from evohash.runtime.executor import cluster_support
from evohash.runtime.extras import import_late
from evohash.runtime.json_text import to_json
from evohash.runtime.parameters import ArgumentError, check_choice, check_flag, check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_count, thread_imap
from evohash.search.cell_codes.searching import CellQueries
from evohash.search.codes import MAX_BITS
from evohash.search.queries import Queries
from evohash.vectors.metric import METRICS, Metric
from evohash.vectors.rows import as_rows, check_finite, column_names

BLOCK_VALUES = 2**19
ROWS_WORTH_A_PROGRESS_BAR = 200_000
CONTAINERS = ("default", "pandas", "polars")

Seed = int | np.random.Generator | np.random.RandomState | None


def is_learned_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _whole_seed(random_state: Seed) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(8))
    return int(random_state)


class Hasher(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A scikit-learn transformer from vectors to packed binary codes.

    Every hasher takes `n_bits` (1 to 4,096), `metric` ("euclidean", "cosine" or "dot"), `random_state`, `n_jobs`,
    `n_rows` (the most rows to learn from, or "all") and `packed` (False gives a column for each bit).

    A subclass defines `_learn` and `_values`, and both see only scaled float32 rows. Under "dot" these have one
    more column than the input. See docs/guides/your-own-method.md.
    """

    # Whether the method learns from labels and pairs. Others ignore `y`, as scikit-learn's transformers do.
    _uses_labels: ClassVar[bool] = False
    _has_own_weights: ClassVar[bool] = False  # whether `_learn` sets `bit_weights_`
    _usual_rows: ClassVar[int] = 100_000  # for `n_rows=None`
    _most_bits: ClassVar[int] = MAX_BITS
    _published: ClassVar[Mapping[str, Any]] = {}
    _most_rows: ClassVar[int] = MAX_ASKED_ROWS

    feature_names_in_: np.ndarray
    feature_recipe_: dict[str, Any] | None
    balances_: np.ndarray  # for each bit, the share of the training rows with a 1
    bit_weights_: np.ndarray  # of rank="weighted"
    dot_lengths_: np.ndarray  # see `Scaling`; only under the metric "dot"

    def __init__(
        self,
        n_bits: int = 64,
        *,
        metric: str = "euclidean",
        random_state: Seed = None,
        n_jobs: int | None = -1,
        n_rows: int | str | None = None,
        packed: bool = True,
    ) -> None:
        self.n_bits = n_bits
        self.metric = metric
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.n_rows = n_rows
        self.packed = packed

    def __init_subclass__(cls) -> None:
        # scikit-learn's wrapper would compute a Dask array, and turn packed codes into a DataFrame unasked.
        super().__init_subclass__(auto_wrap_output_keys=None)
        remember_class(cls)
        if "__init__" in vars(cls):
            inherited = inspect.signature(super(cls, cls).__init__)
            cls.__init__ = completed(cls.__init__, inherited)  # type: ignore[method-assign]
        elif any(isinstance(value, Parameter) for value in vars(cls).values()):
            cls.__init__ = constructor(cls, inspect.signature(Hasher.__init__))  # type: ignore[method-assign]

    @classmethod
    def as_published(cls, n_bits: int = 64, **params: Any) -> Self:
        """A hasher with the settings of the method's paper, except for those in `params`.

        docs/how-it-works/methods.md lists them. A method that is not there keeps its defaults.
        """
        return cls(n_bits=n_bits, **{**cls._published, **params})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As in a model file, a parameter that a pickle lacks has its default."""
        super().__setstate__(defaults(type(self)) | state)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        """Set the attributes that `_values` needs. Those that end in "_" are saved."""
        raise NotImplementedError(f"{type(self).__name__} must define _learn(train, rng) and _values(rows).")

    def _values(self, rows: np.ndarray) -> np.ndarray:
        """(n, n_bits) values whose signs are the bits. A row's values may not depend on the other rows."""
        raise NotImplementedError(f"{type(self).__name__} must define _values(rows).")

    def _check_params(self) -> None:
        """Refuse bad parameters before any work. A subclass adds the checks that no declared range can make."""
        check_integer("n_bits", self.n_bits, 1, self._most_bits)
        Metric.named(self.metric)
        if not isinstance(self.random_state, np.random.Generator | np.random.RandomState | None):
            check_integer("random_state", self.random_state, 0)
        thread_count(self.n_jobs)
        check_flag("packed", self.packed)
        for name, (default, check) in ({"n_rows": row_count(None)} | declared(type(self))).items():
            if check and not (default is None and getattr(self, name) is None):
                check(name, getattr(self, name))

    def _check_state(self) -> None:
        """Refuse a loaded state that is not whole. A subclass adds what its kernels rely on."""
        self._check_params()
        width = self.n_features_in_ + self._scaling.metric.is_inner_product
        if self.mean_.shape != (width,) or not self.balances_.shape == self.bit_weights_.shape == (self.n_bits,):
            raise ValueError("its arrays do not match its parameters.")

    @property
    def _scaling(self) -> Scaling:
        metric = METRICS[self.metric]
        return Scaling(
            metric, self.mean_, self.scale_, *(self.dot_lengths_.tolist() if metric.is_inner_product else ())
        )

    def _row_cap(self) -> int:
        return self._most_rows if self.n_rows == "all" else int(self.n_rows or self._usual_rows)

    def _rows_to_draw(self, n_features: int) -> int:
        """More than the usual memory is taken only on request."""
        most_values = MAX_SAMPLE_VALUES if self.n_rows == defaults(type(self)).get("n_rows") else MAX_ASKED_VALUES
        return min(self._row_cap(), MAX_ASKED_ROWS, most_values // n_features)

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return np.packbits(self._values(rows) > 0, axis=1)

    @property
    def _has_query_bits(self) -> bool:
        """Whether queries have a function of their own. A method that gives them one overrides `_query_values`."""
        return False

    def _query_values(self, queries: np.ndarray) -> np.ndarray:
        return self._values(queries)

    def _query_codes(self, queries: np.ndarray) -> np.ndarray:
        return np.packbits(self._query_values(queries) > 0, axis=1) if self._has_query_bits else self._codes(queries)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        pairs: Any = None,
        queries: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn the code from a seeded sample of `X`, of shape (rows, dimensions).

        `y` holds a class per row, or -1 for a row with no label. Rows with several labels take a table with a column
        of 0 and 1 for each label, or a list of labels each. `pairs` is (first rows, second rows, is_neighbor).
        `queries` are real ones, if they are unlike the rows. rank-hash and rank-ece learn their bits for them, and
        every method its asymmetric ranking.
        `checkpoint` names a file that keeps the finished part of an interrupted fit; the same call resumes from it.
        A fit that fails leaves the hasher as it was.
        """
        return self._fit(X, y, pairs, queries, checkpoint, type(self)._learn)

    def _fit(self, X: Any, y: Any, pairs: Any, queries: Any, checkpoint: Any, learn: Callable[..., None]) -> Self:
        fresh = clone(self)
        fresh.random_state = self.random_state  # a generator advances, as in scikit-learn
        train, rng = fresh._start_fit(X, y, pairs)
        if queries is not None:
            fresh._take_queries(queries, train)
        if checkpoint is not None:
            train.checkpoint = Checkpoint(as_path(checkpoint), fresh._checkpoint_key(train))
        try:
            with serial_blas():
                names_before = set(vars(fresh))
                learn(fresh, train, rng)
                if is_own_method(method_of(self)):
                    check_learned(fresh, names_before, train.rows[:100])
                fresh._place_queries(train)
                fresh._fit_finer_ranks(train, np.random.default_rng([train.seed, 0, 1]))
                warn_if_collapsed(train, fresh._codes, fresh.n_bits, type(self).__name__)
        except BaseException:
            train.checkpoint.write()
            raise
        train.checkpoint.discard()
        for name in list(filter(is_learned_attribute, vars(self))):
            delattr(self, name)
        self.__dict__.update(fresh._learned())
        return self

    def _start_fit(self, X: Any, y: Any, pairs: Any) -> tuple[TrainingSet, np.random.Generator]:
        """Check the input, draw the sample and learn its scaling."""
        self._check_params()
        rows = as_rows(X)
        if len(rows) < 2:
            raise ArgumentError(
                "", "X", f" has {len(rows)} sample(s), too few rows to learn from. At least 2 are needed."
            )
        if pairs is not None and not self._uses_labels:
            raise ValueError(f"{type(self).__name__} cannot learn from pairs. rank-hash can.")
        if pairs is not None and y is not None:
            raise ValueError("Give either labels or pairs, not both.")
        labels = check_labels(y, len(rows)) if y is not None and self._uses_labels else None
        pairs = None if pairs is None else check_pairs(pairs, len(rows))

        seed = _whole_seed(self.random_state)
        rng = np.random.default_rng(seed)
        size = self._rows_to_draw(rows.shape[1])
        train, scaling = draw_training_set(rows, labels, pairs, size, Metric.named(self.metric), rng)
        train.seed, self.mean_, self.scale_ = seed, scaling.mean, scaling.deviation
        if scaling.metric.is_inner_product:
            self.dot_lengths_ = scaling.dot_lengths
        self.n_training_rows_, self.n_features_in_ = (int(size) for size in rows.shape)
        self.metric_, self.feature_recipe_ = self.metric, None
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, object)
        return train, rng

    def _take_queries(self, queries: Any, train: TrainingSet) -> None:
        if train.is_supervised:
            raise ValueError("Give either queries, or labels or pairs, not both: a query has no label.")
        if not len(rows := in_model_order(self, queries, "queries")):
            raise ArgumentError("", "queries", " has no rows. Give some, or leave it out.")
        train.queries = draw_queries(rows, self._scaling.metric, np.random.default_rng([train.seed, 0, 4]))
        self.n_training_queries_ = len(rows)

    def _place_queries(self, train: TrainingSet) -> None:
        if self._scaling.metric.is_inner_product:
            placed = train.query_scaling or place_queries(train, self._scaling, self._values, self._query_values)
            self.dot_lengths_ = placed.dot_lengths

    @property
    def _has_own_votes(self) -> bool:
        """Whether `_learn` sets `vote_matrix_`, of rank="asymmetric". Such a method overrides `_query_votes`."""
        return False

    def _fit_finer_ranks(self, train: TrainingSet, rng: np.random.Generator) -> None:
        """Once the bits are learned, fit what ranks codes more finely than Hamming distance does."""
        rows, scaling = calibration.sample_of(train.rows), self._scaling
        queries, textbook = sample_queries(train, scaling), sample_queries(train, scaling, textbook=True)
        values = self._values(rows)
        self.balances_ = (values > 0).mean(axis=0)
        if train.is_supervised:
            first, second, targets = calibration.supervised_targets(train, rng)
            differs = (self._query_values(train.rows[first]) > 0) != (self._values(train.rows[second]) > 0)
        else:
            ranked = calibration.ranked_neighbors(rows, textbook)
            first, second, targets = calibration.distance_targets(rows, textbook, ranked, rng)
            differs = (self._query_values(queries) > 0)[first] != (values > 0)[second]
        if not self._has_own_weights:
            self.bit_weights_ = calibration.least_squares_weights(differs, targets)
        if self._has_own_votes:
            return
        self.value_spreads_ = calibration.value_spreads(values)
        self.vote_matrix_ = calibration.plain_votes(rows.shape[1], self.bit_weights_)
        if not train.is_supervised:  # with labels, nearness in space says little
            inputs = calibration.vote_inputs(queries, self._values(queries), self.value_spreads_)
            if (votes := calibration.fit_votes(rows, values > 0, inputs, ranked, rng, scaling)).any():
                self.vote_matrix_ = votes

    def _checkpoint_key(self, train: TrainingSet) -> str:
        from evohash import __version__

        params = {name: value for name, value in self.get_params().items() if name not in ("n_jobs", "packed")}
        known = [part for part in (train.rows, train.labels, train.queries, *(train.pairs or ())) if part is not None]
        return checksum(
            {type(self).__name__: to_json([__version__, params], sort_keys=True)},
            dict(zip("abcd", known, strict=False)),
        )

    def transform(self, X: Any) -> np.ndarray:
        """Codes as uint8, of shape (rows, ceil(n_bits / 8)), in `numpy.packbits` order with padding bits 0.

        With `packed=False` the shape is (rows, n_bits), and each is 0 or 1. A Dask array gives a lazy Dask array.
        """
        if hasattr(X, "map_blocks") and not hasattr(X, "dims"):
            self._check_fitted()
            codes = cluster_support().encode_lazily(self, X)
            chunks = (codes.chunks[0], (self.n_bits,))
            unpack = partial(np.unpackbits, axis=1, count=self.n_bits)
            return codes if self.packed else codes.map_blocks(unpack, chunks=chunks, meta=np.empty((0, 0), np.uint8))
        columns = self._unpacked_if_asked(self._encode(X))
        usual = "default" if self.packed else get_config()["transform_output"]
        container = getattr(self, "_sklearn_output_config", {}).get("transform", usual)
        return columns if container == "default" else as_frame(columns, self.get_feature_names_out(), X, container)

    def _unpacked_if_asked(self, codes: np.ndarray) -> np.ndarray:
        return codes if check_flag("packed", self.packed) else np.unpackbits(codes, axis=1, count=self.n_bits)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns: "itq0", "itq1", ... for bits, and "itq_byte0", ... for packed bytes."""
        self._check_fitted()
        check_input_features(self, input_features)
        stem, count = ("_byte", (self.n_bits + 7) // 8) if self.packed else ("", self.n_bits)
        return np.array([f"{type(self).__name__.lower()}{stem}{number}" for number in range(count)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a DataFrame of "pandas" or "polars", or the "default" array. It is not saved.

        scikit-learn's global `transform_output` counts only with `packed=False`.
        """
        if transform is not None:  # under this name, scikit-learn's clone and ColumnTransformer find it
            self._sklearn_output_config = {"transform": check_choice("transform", transform, CONTAINERS)}
        return self

    def transform_queries(self, X: Any) -> np.ndarray:
        """The codes to search with, among those of `transform`.

        The two differ with `separate_queries=True` and under the metric "dot".
        """
        return self._unpacked_if_asked(self._encode(X, are_queries=True))

    def query_planes(self, X: Any, n_planes: int = 4) -> np.ndarray:
        """Asymmetric ranking for any engine that knows Hamming distance: uint8 of shape (queries, n_planes, bytes).

        Rank the stored codes by the sum over j of 2 ** j * hamming(plane j, code). `n_planes` is 1 to 8.
        """
        n_planes = check_integer("n_planes", n_planes, 1, MAX_PLANES)
        queries = self._plane_queries(X)
        assert isinstance(queries, Queries)
        return planes_of(queries, n_planes)

    def _plane_queries(self, X: Any) -> Queries | CellQueries:
        return self._asymmetric_queries(X)

    def _weighted_queries(self, codes: np.ndarray) -> Queries:
        return Queries(codes, np.tile(self.bit_weights_.astype(np.float32), (len(codes), 1)))

    def _asymmetric_queries(self, X: Any) -> Queries | CellQueries:
        votes = self._apply(X, self._query_votes, self.n_bits, np.float32, are_queries=True)
        return Queries(np.packbits(votes > 0, axis=1), np.abs(votes))

    def _query_votes(self, queries: np.ndarray) -> np.ndarray:
        """For scaled queries, the bit that each wants (the sign) and how much it cares (the size)."""
        return project(calibration.vote_inputs(queries, self._values(queries), self.value_spreads_), self.vote_matrix_)

    def _encode(self, X: Any, *, are_queries: bool = False) -> np.ndarray:
        codes = self._query_codes if are_queries else self._codes
        return self._apply(X, codes, (self.n_bits + 7) // 8, np.uint8, are_queries=are_queries)

    def decision_function(self, X: Any) -> np.ndarray:
        """float32 values of shape (rows, n_bits). A bit is 1 where its value is above 0."""
        return self._apply(X, self._values, self.n_bits, np.float32)

    def score(self, X: Any, y: Any = None) -> float:
        """How well the codes rank the rows of `X`: the mean average precision, from 0 to 1. Higher is better.

        Up to 1,000 of the rows search the others by Hamming distance. A row's nearest 2% under the metric are the
        ones to find or, given `y`, the rows that share a label with it. Pass rows that `fit` has not seen.
        """
        codes, rows = self._encode(X), in_model_order(self, X)
        return map_among(
            codes,
            rows=rows,
            labels=None if y is None else check_labels(y, len(codes)),
            query_codes_of=lambda numbers: self._encode(rows[numbers], are_queries=True),
            metric=self.metric,
            n_jobs=self.n_jobs,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which `evohash.load_hasher` reads."""
        if type(self).transform is not Hasher.transform:
            raise ValueError(
                f"{type(self).__name__} has a transform of its own, which collections and commands would pass by. "
                "To be saved, a subclass defines _learn and _values instead."
            )
        self._check_fitted()
        method, params = method_of(self), self.get_params(deep=False)
        if is_own_method(method):
            check_storable(self, params, self._learned())
        write_model(path, StoredModel(method, params, self._learned()))

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, *, table: str = "codes", force: bool = False
    ) -> None:
        """Write the encoder, so that it runs without evohash. See docs/reference/exports.md.

        `format` follows the suffix of `path` unless it is given: "onnx", "python" (.py, which needs only NumPy) or
        "pgvector" (.sql), whose functions serve the PostgreSQL table `table`. These take rank-hash, the linear
        methods and the evolved ones. A file that exists is replaced only with `force`.
        """
        self._check_fitted()
        export_model = import_late("evohash.export.formats").export_model  # that package builds on this one
        export_model(self, as_path(path), format, table=table, force=check_flag("force", force))

    @property
    def fingerprint_(self) -> str:
        """16 hex digits that change whenever the codes would. Saving, loading and pickling keep them."""
        self._check_fitted()
        return fingerprint(self, self._learned())

    def _learned(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_learned_attribute(name)}

    def _check_fitted(self) -> None:
        if not hasattr(self, "balances_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if (self.n_bits, self.metric) != (len(self.balances_), self.metric_):
            raise NotFittedError("n_bits or metric was changed after fitting. Call fit again.")

    def _apply(
        self,
        X: Any,
        function: Callable[[np.ndarray], np.ndarray],
        width: int,
        dtype: type,
        *,
        are_queries: bool = False,
    ) -> np.ndarray:
        """`function` of the scaled rows, block by block on all threads."""
        self._check_fitted()
        rows, scaling = in_model_order(self, X), self._scaling
        out: np.ndarray = np.empty((len(rows), width), dtype)

        def fill(span: slice) -> int:
            block = rows[span]
            scaled, in_range = scaling.apply(block, are_queries=are_queries)
            if not in_range:
                check_finite(block, range(len(rows))[span])
            out[span] = function(scaled)
            return len(block)

        blocks = spans(len(rows), min(4096, max(BLOCK_VALUES // self.n_features_in_, 512)))
        with task("Encoding", len(rows), is_shown=len(rows) >= ROWS_WORTH_A_PROGRESS_BAR) as advance:
            for count in thread_imap(fill, blocks, self.n_jobs):
                advance(count)
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class LinearHasher(Hasher):
    """A hasher whose bits are hyperplanes through the mean. `_learn` sets `directions_`, one column per bit."""

    directions_: np.ndarray

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return project(rows, self.directions_)
