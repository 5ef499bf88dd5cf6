import numpy as np
import pytest
from awkward_data import clustered
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import evohash
from evohash import Collection
from evohash.search import vector_search


def groups_of(db, **limits):
    return [group.tolist() for group in db.duplicates(**limits)]


@pytest.mark.parametrize(("metric", "threshold"), [("euclidean", 17), ("cosine", 0.03), ("euclidean", np.inf)])
def test_groups_equal_brute_force(tmp_path, digits, metric, threshold, small_segments):
    X = digits[0][:1000]
    hasher = evohash.make_hasher("itq", n_bits=32, metric=metric, random_state=0).fit(X)
    live = np.flatnonzero(np.arange(1000) % 7)
    codes = hasher.transform(X[live]).view(np.uint32)
    is_linked = (np.bitwise_count(codes ^ codes.T) <= 3) & (cdist(X[live], X[live], metric) <= threshold)
    labels = connected_components(is_linked)[1]
    expected = [live[labels == label].tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]
    with Collection.create(tmp_path, hasher) as db:
        db.add(X)
        db.remove(range(0, 1000, 7))
        assert len(expected) > 20
        assert groups_of(db, radius=3, threshold=threshold) == sorted(expected)


@pytest.mark.parametrize(
    ("metric", "threshold"), [("euclidean", 17), ("euclidean", 24), ("cosine", 0.03), ("dot", 17), ("dot", np.inf)]
)
def test_a_threshold_needs_no_model_and_links_every_near_pair(tmp_path, digits, metric, threshold, small_segments):
    X, live = digits[0][np.arange(1500) % 1400], np.flatnonzero(np.arange(1500) % 7)
    labels = connected_components(cdist(X[live], X[live], metric.replace("dot", "euclidean")) <= threshold)[1]
    expected = [live[labels == label].tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]
    with Collection.create(tmp_path, metric=metric) as db:
        db.add(X)
        db.remove(range(0, 1500, 7))
        assert groups_of(db, threshold=threshold) == sorted(expected)
        with pytest.raises(ValueError, match="radius needs"):
            db.duplicates(radius=3)


@pytest.mark.parametrize(("metric", "threshold"), [("euclidean", 4.3), ("cosine", 0.19), ("dot", 4.3)])
def test_a_cell_index_finds_the_near_pairs_at_its_recall(tmp_path, metric, threshold, monkeypatch):
    monkeypatch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)
    X = clustered(5000)
    first, second = np.nonzero(np.triu(cdist(X, X, metric.replace("dot", "euclidean")) <= threshold, 1))
    with Collection.create(tmp_path, evohash.make_hasher("lsh", n_bits=64, metric=metric).fit(X)) as db:
        db.add(X)
        labels = np.arange(len(X))
        for group in db.duplicates(threshold=threshold):
            labels[group] = group[0]
    assert 300 < len(first) < len(X)
    assert np.mean(labels[first] == labels[second]) > 0.98
    assert set(np.flatnonzero(labels != np.arange(len(X)))) <= {*first, *second}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_defaults_find_noisy_copies_and_nothing_else(tmp_path, digits, metric, scale):
    X = digits[0][:900] * scale
    copies = X[:30] + np.random.default_rng(0).normal(0, 0.05 * scale, (30, 64))
    with Collection.create(tmp_path, evohash.make_hasher("itq", n_bits=48, metric=metric, random_state=0).fit(X)) as db:
        assert groups_of(db) == []
        db.add(X)
        assert groups_of(db) == []
        db.add(np.vstack([copies, np.zeros((2, 64))]))
        assert groups_of(db) == [*([n, 900 + n] for n in range(30)), [930, 931]]


def test_thousands_of_identical_rows_are_one_group(db, digits):
    names = [f"copy {n}" for n in range(5000)]
    db.add(np.repeat(digits[0][:1], 5000, axis=0), ids=names)
    assert groups_of(db) == [names]


def test_without_vectors_equal_codes_are_duplicates(tmp_path, digits, hasher):
    with Collection.create(tmp_path, hasher, keep_vectors=False) as db:
        db.add(digits[0][[0, 1, 2, 1]])
        assert groups_of(db) == [[1, 3]]
        with pytest.raises(ValueError, match="codes alone"):
            db.duplicates(threshold=1)


@pytest.mark.parametrize("limits", [{"radius": -1}, {"threshold": -1}, {"threshold": np.nan}])
def test_bad_limits_are_named(db, limits):
    with pytest.raises(ValueError, match=next(iter(limits))):
        db.duplicates(**limits)
