import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from awkward_data import clustered
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE, Isomap, trustworthiness
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from evohash import NeighborsTransformer
from evohash.search import vector_search

QUERIES, ROWS = np.split(clustered(350).astype(np.float64), [50])


def assert_same_graph(ours, theirs):
    assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
    np.testing.assert_equal((ours.indptr, ours.indices), (theirs.indptr, theirs.indices))
    np.testing.assert_allclose(ours.data, theirs.data, atol=1e-6)


@parametrize_with_checks([NeighborsTransformer(), NeighborsTransformer(mode="connectivity", metric="cosine")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("k", [1, 7])
def test_it_gives_what_scikit_learns_own_gives(metric, mode, k):
    ours, theirs = (
        kind(n_neighbors=k, mode=mode, metric=metric) for kind in (NeighborsTransformer, KNeighborsTransformer)
    )
    assert_same_graph(ours.fit_transform(ROWS), theirs.fit_transform(ROWS))
    assert_same_graph(ours.transform(sparse.csr_matrix(QUERIES)), theirs.transform(QUERIES))
    assert_same_graph(ours.kneighbors_graph(), theirs.kneighbors_graph())
    np.testing.assert_allclose(ours.kneighbors(QUERIES, 3), theirs.kneighbors(QUERIES, 3), atol=1e-6)
    assert len(ours.get_feature_names_out()) == len(ROWS)


def test_dot_gives_minus_the_largest_inner_products():
    graph = NeighborsTransformer(3, metric="dot").fit_transform(ROWS)
    np.testing.assert_allclose(graph.data.reshape(-1, 4), np.sort(-ROWS @ ROWS.T)[:, :4])


def test_each_row_comes_first_among_its_copies_which_are_stored_zeros():
    graph = NeighborsTransformer(3).fit_transform(np.tile(ROWS[:5], (10, 1)))
    assert graph.nnz == 200 and not graph.data.any()
    assert graph.indices[::4].tolist() == list(range(50))
    assert (graph.indices.reshape(50, 4) % 5 == np.arange(50)[:, None] % 5).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("error")  # they warn of rows that are not sorted
def test_scikit_learns_consumers_take_it():
    def piped(k, consumer):
        return make_pipeline(NeighborsTransformer(k), consumer)

    labels = DBSCAN(eps=6, min_samples=4).fit_predict(ROWS)
    assert labels.max() > 3
    assert (piped(40, DBSCAN(eps=6, min_samples=4, metric="precomputed")).fit_predict(ROWS) == labels).all()
    voted = piped(5, KNeighborsClassifier(metric="precomputed")).fit(ROWS, labels).predict(QUERIES)
    assert (voted == KNeighborsClassifier().fit(ROWS, labels).predict(QUERIES)).all()
    flat = piped(30, Isomap(n_neighbors=30, metric="precomputed")).fit_transform(ROWS)
    np.testing.assert_allclose(np.abs(flat), np.abs(Isomap(n_neighbors=30).fit_transform(ROWS)), atol=1e-4)
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=400, random_state=0)
    assert trustworthiness(ROWS[:120], piped(16, tsne).fit_transform(ROWS[:120])) > 0.75  # 0.5 by chance


def test_its_index_is_pickled_and_needs_no_file_nor_the_callers_array(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.chdir(tmp_path)
    ours = NeighborsTransformer(10).fit(X := clustered(4000))
    before, true = ours.transform(QUERIES), KNeighborsTransformer(n_neighbors=10).fit(X).kneighbors()[0]
    assert np.mean(ours.kneighbors()[0] <= true[:, -1:] * (1 + 1e-5)) > 0.98
    X[:] = 0
    monkeypatch.setattr(vector_search, "build_cells", None)
    again = pickle.loads(stored := pickle.dumps(ours))
    assert again._rows.segments[0].scan and stored.count(b"evohash") == 1
    for each in (ours, again):
        assert_same_graph(each.transform(QUERIES), before)
    assert clone(again).get_params() == ours.get_params()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 300}, "301 fitted rows"),
        ({"mode": "weights"}, "mode"),
        ({"metric": "manhattan"}, "'euclidean' or"),
        ({"recall": 0}, "recall"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        NeighborsTransformer(**settings).fit_transform(ROWS)


def test_bad_rows_are_named_and_leave_it_unfitted():
    ours = NeighborsTransformer().fit(ROWS)
    for rows, cause in [(np.vstack([ROWS, [np.nan] * 24]), "NaN in row 300"), (np.ma.masked_less(ROWS, 0), "masked")]:
        with pytest.raises(ValueError, match=cause):
            ours.fit(rows)
    with pytest.raises(NotFittedError):
        ours.transform(QUERIES)


def test_it_is_loaded_on_first_use():
    program = "import sys, evohash; assert not {'numba', 'scipy', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
