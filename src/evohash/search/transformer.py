"""The graph of nearest neighbours as a scikit-learn transformer. Users' pickles name this module."""

from typing import Any, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from evohash.runtime.parameters import check_choice, check_flag, check_integer, check_number
from evohash.runtime.threads import spans, thread_count
from evohash.search.graph import nearest_others
from evohash.search.hits import Hits
from evohash.search.segments import Selection
from evohash.search.vector_search import DEFAULT_RECALL, CellSearch, in_memory
from evohash.simd.memory import aligned
from evohash.vectors.metric import Metric
from evohash.vectors.rows import as_rows, check_finite, check_scale

_MODES = ("distance", "connectivity")
_VALUES_AT_ONCE = 2**22


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their nearest fitted rows, as scikit-learn's `KNeighborsTransformer` does.

    Each row of the graph is sorted by distance. In the `mode` "distance" it holds `n_neighbors` + 1 distances, since a
    fitted row finds itself, as a stored 0. In the mode "connectivity" it holds `n_neighbors` ones.
    `metric` is "euclidean", "cosine" (1 - cosine) or "dot" (minus the inner product, which few consumers take).
    `recall` is the mean share of the true neighbours to find, and 1 is exact. It writes no file: a dense copy of the
    rows and their index stay in memory.

    Put it before scikit-learn's `TSNE`, `DBSCAN` or `Isomap` with `metric="precomputed"`, or give it to
    `scanpy.pp.neighbors` as `transformer`. UMAP takes `precomputed_knn=(numbers, distances)` from `kneighbors(X)`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = DEFAULT_RECALL,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`. `y` is ignored."""
        self._settings()
        metric = Metric.named(self.metric)
        self.__dict__.pop("n_samples_fit_", None)  # a failure leaves no old index under new columns
        vectors = self._checked(X, metric, is_fitting=True)
        self._rows = Selection([in_memory(vectors, metric, thread_count(self.n_jobs))], 0)
        self.n_samples_fit_ = self._n_features_out = len(vectors)
        self.effective_metric_ = metric.name
        return self

    def transform(self, X: Any) -> Any:
        """The graph from the rows of `X` to the fitted ones: a CSR matrix of the shape (rows, fitted rows)."""
        return self.kneighbors_graph(X, self._settings()[0], self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph of `X` itself, sooner than by `fit` and `transform`. Each row comes first among its copies."""
        if self.fit(X).effective_metric_ == "dot":  # a row need not be among its own nearest
            return self.transform(X)
        k, own = self._enough(self._settings()[0], 0), np.arange(self.n_samples_fit_)[:, None]
        distances, numbers = self.kneighbors(None, k - 1) if k > 1 else (own[:, :0],) * 2
        return self._graph(np.hstack([np.zeros(own.shape), distances]), np.hstack([own, numbers]), self.mode)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and numbers of each row's nearest fitted rows. Without `X`, of each fitted row's others."""
        check_is_fitted(self)
        k = check_integer("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors, 1)
        (_, recall, threads), [segment] = self._settings(), self._rows.segments
        found: Hits
        if X is None:
            found = nearest_others(self._rows, segment.vectors, self._enough(k, 1), recall, threads, np.float64)
        else:
            queries = self._checked(X, segment.metric, is_fitting=False)
            found = CellSearch().search(self._rows, queries, self._enough(k, 0), recall, threads)
        return found if check_flag("return_distance", return_distance) else found[1]

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """`kneighbors` as a CSR matrix."""
        check_choice("mode", mode, _MODES)
        distances, numbers = self.kneighbors(X, n_neighbors)
        return self._graph(distances, numbers, mode)

    def _settings(self) -> tuple[int, float, int]:
        """The entries in a row of the graph, the recall and the threads."""
        k = check_integer("n_neighbors", self.n_neighbors, 1) + (check_choice("mode", self.mode, _MODES) == "distance")
        return k, check_number("recall", self.recall, 0, 1, above=True), thread_count(self.n_jobs)

    def _enough(self, k: int, n_left_out: int) -> int:
        if k + n_left_out > self.n_samples_fit_:
            raise ValueError(
                f"So many neighbours need {k + n_left_out:,} fitted rows, but n_samples = {self.n_samples_fit_}. "
                "Lower n_neighbors."
            )
        return k

    def _checked(self, X: Any, metric: Metric, is_fitting: bool) -> np.ndarray:
        """Fitted rows are a copy, since the index would not follow a change of them."""
        if np.ma.is_masked(X):
            as_rows(X)  # which refuses it. scikit-learn would read the values under the mask.
        options = {"accept_sparse": "csr", "ensure_all_finite": False, "order": "C", "copy": is_fitting}
        vectors = np.asarray(as_rows(validate_data(self, X, reset=is_fitting, **options))[:])
        for span in spans(len(vectors), max(1, _VALUES_AT_ONCE // vectors.shape[1])):
            check_finite(vectors[span], range(span.start, span.stop))
            check_scale(vectors[span], range(span.start, span.stop), metric.name)
        return vectors

    def _graph(self, distances: np.ndarray, numbers: np.ndarray, mode: str) -> Any:
        values = distances.ravel() if mode == "distance" else np.ones(numbers.size)
        starts, shape = np.arange(0, numbers.size + 1, numbers.shape[1]), (len(numbers), self.n_samples_fit_)
        graph = sparse.csr_matrix((values, numbers.ravel(), starts), shape)
        return sparse.csr_array(graph) if sklearn.get_config().get("sparse_interface") == "sparray" else graph

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_samples_fit_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """With the rows and the index as plain arrays, which a later release can open too."""
        if rows := (state := dict(super().__getstate__())).get("_rows"):
            [segment] = rows.segments
            state["_rows"] = segment.vectors, segment.scan and segment.scan.data
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_rows" in state:
            (vectors, stored), index = state["_rows"], None
            if stored is not None:
                (index := aligned(stored.shape, np.uint8))[:] = stored
            self._rows = Selection([in_memory(vectors, Metric.named(self.effective_metric_), 1, index)], 0)
