"""What all hashers share: validation, sampling, scaling, packing and saving."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import NotFittedError

from evohash.hashers.inputs import encode_lazily, in_model_order
from evohash.hashers.model_file import StoredModel, checksum, to_json, write_model
from evohash.hashers.registry import method_of
from evohash.learning import calibration
from evohash.learning.checkpoint import Checkpoint
from evohash.learning.projection import project
from evohash.learning.scaling import scale_rows
from evohash.learning.supervision import check_labels, check_pairs
from evohash.learning.training import TrainingSet, draw_training_set
from evohash.runtime.parameters import check_choice, check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_count, thread_imap
from evohash.search.codes import MAX_BITS
from evohash.vectors.rows import as_rows, check_finite, column_names

CALIBRATION_ROWS = 8000
BLOCK_VALUES = 2**19
ROWS_WORTH_A_PROGRESS_BAR = 200_000

Seed = int | np.random.Generator | np.random.RandomState | None


def is_learned_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _whole_seed(random_state: Seed) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(8))
    return int(random_state)


class Hasher(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A scikit-learn transformer from vectors to packed binary codes.

    Every hasher takes `n_bits` (1 to 1,024), `metric` ("euclidean" or "cosine"), `random_state` and `n_jobs`.
    A subclass defines `_learn` and `_values`, and both see only scaled float32 rows.
    """

    # Whether the method learns from labels and pairs. Others ignore `y`, as scikit-learn's transformers do.
    _uses_labels: ClassVar[bool] = False
    _has_spherical_distance: ClassVar[bool] = False

    feature_names_in_: np.ndarray
    feature_recipe_: dict[str, Any] | None
    bit_weights_: np.ndarray  # of rank="weighted"; fitted by least squares unless `_learn` sets them
    vote_matrix_: np.ndarray  # of rank="asymmetric"; a method that sets it in `_learn` also defines `_votes`

    def __init__(
        self, n_bits: int = 64, *, metric: str = "euclidean", random_state: Seed = None, n_jobs: int | None = -1
    ) -> None:
        self.n_bits = n_bits
        self.metric = metric
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __init_subclass__(cls) -> None:
        # Packed bytes are not columns, so scikit-learn's set_output must not turn them into a DataFrame.
        super().__init_subclass__(auto_wrap_output_keys=None)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        """Set the attributes that `_values` needs. Those that end in "_" are saved."""
        raise NotImplementedError

    def _values(self, rows: np.ndarray) -> np.ndarray:
        """(n, n_bits) values whose signs are the bits. A row's values may not depend on the other rows."""
        raise NotImplementedError

    def _check_params(self) -> None:
        """Refuse bad parameters before any work. A subclass adds its own."""
        check_integer("n_bits", self.n_bits, 1, MAX_BITS)
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        if not isinstance(self.random_state, np.random.Generator | np.random.RandomState | None):
            check_integer("random_state", self.random_state, 0)
        thread_count(self.n_jobs)

    def _check_state(self) -> None:
        """Refuse a loaded state that is not whole. A subclass adds what its kernels rely on."""
        self._check_params()
        if self.mean_.shape != (self.n_features_in_,) or self.bit_weights_.shape != (self.n_bits,):
            raise ValueError("its arrays do not match its parameters.")

    def _sample_size(self) -> int:
        return 100_000

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return np.packbits(self._values(rows) > 0, axis=1)

    def _votes(self, rows: np.ndarray) -> np.ndarray:
        """For rank="asymmetric": the bit that a query wants (the sign) and how much it cares (the size)."""
        return project(calibration.vote_inputs(rows, self._values(rows), self.value_spreads_), self.vote_matrix_)

    def fit(
        self, X: Any, y: Any = None, *, pairs: Any = None, checkpoint: str | os.PathLike[str] | None = None
    ) -> Self:
        """Learn the code from a seeded sample of `X`, of shape (rows, dimensions).

        `y` holds a class per row, or -1 for a row with no label. `pairs` is (first rows, second rows, is_neighbor).
        `checkpoint` names a file that keeps the finished part of an interrupted fit; the same call resumes from it.
        A fit that fails leaves the hasher as it was.
        """
        return self._fit(X, y, pairs, checkpoint, type(self)._learn)

    def _fit(self, X: Any, y: Any, pairs: Any, checkpoint: Any, learn: Callable[..., None]) -> Self:
        fresh = clone(self)
        fresh.random_state = self.random_state  # a generator advances, as in scikit-learn
        train, rng = fresh._start_fit(X, y, pairs)
        if checkpoint is not None:
            train.checkpoint = Checkpoint(Path(checkpoint), fresh._fingerprint(train))
        try:
            with serial_blas():
                learn(fresh, train, rng)
                fresh._calibrate(train, np.random.default_rng([train.seed, 0, 1]))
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
            raise ValueError(f"X has {len(rows)} sample(s), too few rows to learn from. At least 2 are needed.")
        if pairs is not None and not self._uses_labels:
            raise ValueError(f"{type(self).__name__} cannot learn from pairs. rank-hash can.")
        if pairs is not None and y is not None:
            raise ValueError("Give either labels or pairs, not both.")
        labels = check_labels(y, len(rows)) if y is not None and self._uses_labels else None
        pairs = None if pairs is None else check_pairs(pairs, len(rows))

        seed = _whole_seed(self.random_state)
        rng = np.random.default_rng(seed)
        train, self.mean_, self.scale_ = draw_training_set(
            rows, labels, pairs, self._sample_size(), self.metric == "cosine", rng
        )
        train.seed = seed
        self.n_training_rows_, self.n_features_in_ = (int(size) for size in rows.shape)
        self.metric_, self.feature_recipe_ = self.metric, None
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, object)
        return train, rng

    def _fingerprint(self, train: TrainingSet) -> str:
        from evohash import __version__

        params = {name: value for name, value in self.get_params().items() if name != "n_jobs"}
        known = [part for part in (train.rows, train.labels, *(train.pairs or ())) if part is not None]
        return checksum({type(self).__name__: to_json([__version__, params])}, dict(zip("abcd", known, strict=False)))

    def _calibrate(self, train: TrainingSet, rng: np.random.Generator) -> None:
        rows = train.rows[: min(CALIBRATION_ROWS, 2**24 // self.n_features_in_)]
        values = self._values(rows)
        self.balances_ = (values > 0).mean(axis=0)
        if train.is_supervised:
            first, second, targets = calibration.supervised_targets(train, rng)
            differs = (self._values(train.rows[first]) > 0) != (self._values(train.rows[second]) > 0)
        else:
            ranked = calibration.ranked_neighbors(rows)
            first, second, targets = calibration.distance_targets(rows, ranked, rng)
            differs = (values > 0)[first] != (values > 0)[second]
        if not hasattr(self, "bit_weights_"):
            self.bit_weights_ = calibration.least_squares_weights(differs, targets)
        if hasattr(self, "vote_matrix_"):
            return
        self.value_spreads_ = calibration.value_spreads(values)
        self.vote_matrix_ = calibration.plain_votes(self.n_features_in_, self.bit_weights_)
        if not train.is_supervised:  # with labels, nearness in space says little
            inputs = calibration.vote_inputs(rows, values, self.value_spreads_)
            if (votes := calibration.fit_votes(inputs, values > 0, ranked, rng)).any():
                self.vote_matrix_ = votes

    def transform(self, X: Any) -> np.ndarray:
        """Codes as uint8, of shape (rows, ceil(n_bits / 8)), in `numpy.packbits` order with padding bits 0.

        A Dask array gives a lazy Dask array.
        """
        if hasattr(X, "map_blocks") and not hasattr(X, "dims"):
            self._check_fitted()
            return encode_lazily(self, X)
        return self._encode(X)

    def _encode(self, X: Any) -> np.ndarray:
        self._check_fitted()
        return self._apply(X, self._codes, (self.n_bits + 7) // 8, np.uint8)

    def decision_function(self, X: Any) -> np.ndarray:
        """float32 values of shape (rows, n_bits). A bit is 1 where its value is above 0."""
        return self._apply(X, self._values, self.n_bits, np.float32)

    def score(self, X: Any, y: Any = None) -> float:
        """MAP among the rows passed. The nearest 2% are relevant or, given `y`, the rows with the same label."""
        from evohash.metrics.precision import map_among

        codes = self._encode(X)
        if y is not None:
            return map_among(codes, labels=check_labels(y, len(codes)), n_jobs=self.n_jobs)
        return map_among(codes, rows=in_model_order(self, X), metric=self.metric, n_jobs=self.n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which `evohash.load_hasher` reads."""
        self._check_fitted()
        write_model(path, StoredModel(method_of(self), self.get_params(), self._learned()))

    def _learned(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_learned_attribute(name)}

    def _check_fitted(self) -> None:
        if not hasattr(self, "bit_weights_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if (self.n_bits, self.metric) != (len(self.bit_weights_), self.metric_):
            raise NotFittedError("n_bits or metric was changed after fitting. Call fit again.")

    def _apply(self, X: Any, function: Callable[[np.ndarray], np.ndarray], width: int, dtype: type) -> np.ndarray:
        """`function` of the scaled rows, block by block on all threads."""
        self._check_fitted()
        rows = in_model_order(self, X)
        out: np.ndarray = np.empty((len(rows), width), dtype)

        def fill(span: slice) -> int:
            block = rows[span]
            scaled, in_range = scale_rows(block, self.mean_, self.scale_, self.metric == "cosine")
            if not in_range:
                check_finite(block, range(len(rows))[span])
            out[span] = function(scaled)
            return len(block)

        blocks = spans(len(rows), min(4096, max(BLOCK_VALUES // self.n_features_in_, 512)))
        if len(rows) < ROWS_WORTH_A_PROGRESS_BAR:
            sum(thread_imap(fill, blocks, self.n_jobs))
        else:
            with task("Encoding", len(rows)) as advance:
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
