"""Searches within a distance, and every row's nearest."""

import re

import awkward_data
import numpy as np
import pytest
from awkward_data import clustered, recall_of, true_distances
from sklearn.metrics.pairwise import paired_distances

from evohash import Collection
from evohash.collection.storage import layered
from evohash.search import vector_search

METRICS = ["euclidean", "cosine", "dot"]
ONE_QUICK = [METRICS[0], *(pytest.param(metric, marks=pytest.mark.slow) for metric in METRICS[1:])]
QUERIES, ROWS = np.split(clustered(6300), [300])
ROWS[5000:5040], ROWS[5950:] = ROWS[7], ROWS[100:150]  # more copies than neighbours, and copies in the newest rows
LIVE = np.flatnonzero(np.arange(len(ROWS)) % 11 != 3)


def filled(folder, rows, ends, **options):
    db = Collection.create(folder, **options)
    for numbers in np.split(np.arange(len(rows)), ends):
        db.add(rows[numbers], fields={"even": numbers % 2 == 0})
    db.remove(range(3, len(rows), 11))
    return db


@pytest.fixture(scope="module", params=ONE_QUICK)
def indexed(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)
        db = filled(tmp_path_factory.mktemp("cells"), ROWS, [5100, 5900], metric=request.param)
    with db:
        assert db.info()["recall"] and db.info()["segments"] > 1
        yield db, request.param


@pytest.fixture(scope="module", params=ONE_QUICK)
def compressed(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layered, "ROWS_TO_LEARN_FROM", 4000)
        patch.setattr(layered, "ROWS_TO_CODE", 500)
        db = filled(tmp_path_factory.mktemp("layers"), ROWS, [5100, 5900], metric=request.param, bits_per_dimension=5)
    with db:
        assert db.info()["best_recall"] < 1 and db.info()["segments"] > 1
        yield db, request.param


def pairs_of(hits, shape):
    found = np.zeros(shape, bool)
    for line, (distances, ids) in zip(found, hits, strict=True):
        assert (np.diff(distances) >= 0).all() and len(set(ids)) == len(ids)
        line[ids] = True
    return found


def among_the_others(metric, allowed, some):
    """The true distances of some of the allowed rows to all. What they may not find is infinitely far."""
    true = np.full((len(allowed[some]), len(ROWS)), np.inf)
    true[:, allowed] = true_distances(ROWS[allowed[some]], ROWS[allowed], metric)
    true[np.arange(len(true)), allowed[some]] = np.inf
    return true


@pytest.mark.parametrize("metric", METRICS)
def test_few_rows_give_the_exact_answers(tmp_path, digits, metric, small_segments):
    X, numbers = digits[0][np.arange(900) % 880], np.arange(900)
    allowed = numbers[(numbers % 11 != 3) & (numbers % 2 == 0)]
    true = true_distances(X[allowed], X[allowed], metric)
    with filled(tmp_path, X, [800], metric=metric) as db:
        for limit in (*np.quantile(true, [0.01, 0.4]) + 1e-4, np.inf):
            hits = db.range_search(X[allowed], distance=limit, where={"even": True})
            assert (pairs_of(hits, (len(allowed), 900))[:, allowed] == (true <= limit)).all()
            np.testing.assert_allclose(hits[5][0], true[5, np.searchsorted(allowed, hits[5][1])], atol=1e-5)
        distances, ids = db.neighbors(7, among=numbers[::2])
        np.fill_diagonal(true, np.inf)
        assert recall_of((distances, np.searchsorted(allowed, ids)), true) == 1


@pytest.mark.parametrize("metric", METRICS)
def test_a_distance_from_a_search_finds_the_same_rows(tmp_path, metric):
    with Collection.create(tmp_path, metric=metric) as db:
        db.add(ROWS[:300], [f"row {n}" for n in range(300)])
        for query, distances, ids in zip(QUERIES, *db.search(QUERIES[:30], 20), strict=False):
            np.testing.assert_equal(db.range_search(query, distance=distances[-1]), [(distances, ids)])
            assert len(db.range_search(query, distance=np.nextafter(distances[-1], -np.inf))[0][1]) == 19


@pytest.mark.parametrize("n_near", [3, 60, 2000])
def test_the_cells_find_the_pairs_within_a_distance_at_their_recall(indexed, n_near):
    db, metric = indexed
    true = np.full((len(QUERIES), len(ROWS)), np.inf)
    true[:, LIVE] = true_distances(QUERIES, ROWS[LIVE], metric)
    limit = float(np.partition(true, n_near * len(true), axis=None)[n_near * len(true)])
    found = pairs_of(hits := db.range_search(QUERIES, distance=limit), true.shape)
    assert found[true <= limit].mean() > 0.975
    assert (true[found] <= limit + 1e-6 * abs(limit)).all()
    np.testing.assert_equal([db.range_search(query, distance=limit)[0] for query in QUERIES[:5]], hits[:5])


@pytest.mark.parametrize("where", [None, {"even": True}])
def test_the_cells_find_every_rows_neighbours_at_their_recall(indexed, where):
    (db, metric), allowed = indexed, LIVE[LIVE % 2 == 0] if where else LIVE
    distances, ids = db.neighbors(15, where=where)
    assert ids.shape == (len(allowed), 15) and distances.dtype == np.float32
    assert (ids != allowed[:, None]).all()
    assert recall_of((distances[::9], ids[::9]), among_the_others(metric, allowed, slice(None, None, 9))) > 0.98
    assert metric == "dot" or not distances[(allowed >= 5000) & (allowed < 5040)].any()


@pytest.mark.slow
def test_the_recall_holds_where_most_queries_have_no_row_within_the_distance(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)
    monkeypatch.setattr(awkward_data, "N_QUERIES", 3000)
    rows, queries = awkward_data.word_counts(11_000)
    with Collection.create(tmp_path) as db:
        db.add(rows)
        limit = np.quantile(db.search(queries, 1, recall=1)[0], 0.2)
        found, true = (db.range_search(queries, distance=limit, recall=recall) for recall in (None, 1))
    assert sum(len(ids) for _, ids in found) > 0.977 * sum(len(ids) for _, ids in true)


def test_near_copies_are_found_across_the_borders_of_cells(indexed):
    (db, metric), originals = indexed, LIVE[200:2200]
    if metric == "dot":
        pytest.skip("a copy need not have a large inner product")
    for noise in (0.03, 0.1):
        queries = ROWS[originals] + np.random.default_rng(0).choice([-noise, noise], (len(originals), 24))
        limit = paired_distances(queries, ROWS[originals], metric=metric).max() * 1.001
        found = pairs_of(db.range_search(queries, distance=limit), (len(queries), len(ROWS)))
        assert found[np.arange(len(queries)), originals].mean() > 0.99


def test_compressed_rows_within_a_distance_are_found_at_the_stated_recall(compressed):
    db, metric = compressed
    true = np.full((len(QUERIES), len(ROWS)), np.inf)
    true[:, LIVE] = true_distances(QUERIES, ROWS[LIVE], metric)
    for share in (0.002, 0.2):
        limit = float(np.quantile(true[:, LIVE], share))
        found = pairs_of(hits := db.range_search(QUERIES, distance=limit), true.shape)
        assert found[true <= limit].mean() > db.info()["recall"] - 0.02
        assert (true[found] <= limit).mean() > db.info()["recall"] - 0.04
        assert max(distances.max(initial=-np.inf) for distances, _ in hits) <= np.float32(limit)
    with pytest.raises(ValueError, match="is compressed"):
        db.range_search(QUERIES, distance=1, recall=1)


def test_a_compressed_row_is_within_no_distance_of_its_original(compressed):
    (db, metric), some = compressed, LIVE[::8]
    if metric == "dot":
        pytest.skip("a copy need not have a large inner product")
    with pytest.warns(UserWarning, match="blurs such small distances"):
        hits = db.range_search(ROWS[some], distance=0)
    found = pairs_of(hits, (len(some), len(ROWS)))
    assert found[np.arange(len(some)), some].mean() > db.info()["recall"] - 0.02
    assert true_distances(ROWS[some], ROWS, metric)[found].max() < 1e-6 and not hits[0][0].any()


def test_the_neighbours_of_compressed_rows_have_the_recall_that_is_told(compressed):
    db, metric = compressed
    with pytest.raises(ValueError, match="of its own rows' 10 nearest") as refusal:
        db.neighbors(recall=db.info()["best_recall"])
    told = float(re.search(r"about ([\d.]+)", str(refusal.value))[1])
    ids, true = db.neighbors(recall=told)[1], among_the_others(metric, LIVE, slice(None, None, 9))
    assert (ids != LIVE[:, None]).all()
    assert np.mean(np.take_along_axis(true, ids[::9], 1) <= np.partition(true, 9)[:, 9:10]) > told - 0.02


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_duplicates_of_compressed_rows_allow_for_the_codes_errors(tmp_path, metric, monkeypatch):
    monkeypatch.setattr(layered, "ROWS_TO_LEARN_FROM", 4000)
    copies = ROWS[200:500] + np.random.default_rng(0).normal(0, 0.01, (300, 24)).astype(np.float32)
    with Collection.create(tmp_path, metric=metric, bits_per_dimension=4) as db:
        db.add(np.vstack([ROWS[:4000], copies[:200]]))
        db.add(copies[200:])  # these stay floats
        with pytest.warns(UserWarning, match="its distances are estimates"):
            groups = {tuple(group) for group in db.duplicates(threshold=1e-4 if metric == "cosine" else 0.1)}
    assert groups <= {(200 + n, 4000 + n) for n in range(300)} and len(groups) > 294


def test_thousands_of_copies_name_the_first_others(tmp_path):
    with Collection.create(tmp_path) as db:
        db.add(np.repeat(ROWS[:1], 5000, axis=0))
        distances, ids = db.neighbors(2)
    assert not distances.any()
    assert ids.tolist() == [[1, 2], [0, 2], *[[0, 1]] * 4998]


def test_no_neighbour_is_invented(tmp_path):
    with Collection.create(tmp_path) as db:
        assert [len(ids) for _, ids in db.range_search(QUERIES[:2], distance=1e99)] == [0, 0]
        for count, shape in enumerate([(0, 0), (1, 0), (2, 1), (3, 2)]):
            assert [each.shape for each in db.neighbors(5)] == [shape] * 2
            db.add(ROWS[count], [f"row {count}"])
        assert db.range_search(QUERIES[:0], distance=1) == []
        assert db.neighbors(among=["row 3", "row 1"])[1].tolist() == [["row 3"], ["row 1"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either distance"),
        ({"radius": 1, "distance": 1}, "either distance"),
        ({"radius": 0.2}, "distance="),
        ({"radius": 1, "recall": 0.9}, "recall"),
        ({"distance": -1}, "0 or more"),
        ({"distance": np.nan}, "must be a number"),
        ({"distance": "1"}, "must be a number"),
        ({"distance": 1, "recall": 2}, "recall"),
    ],
)
def test_a_bad_range_is_named(db, digits, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        db.range_search(digits[0][0], **arguments)


def test_bad_queries_and_codes_alone_are_refused(tmp_path, db, hasher, digits):
    with pytest.raises(ValueError, match="NaN in row 1"):
        db.range_search([digits[0][0], [np.nan] * 64], distance=1)
    with pytest.raises(ValueError, match="k must be"):
        db.neighbors(0)
    with Collection.create(tmp_path / "codes", hasher, keep_vectors=False) as codes:
        for call in (codes.neighbors, lambda: codes.range_search(digits[0][0], distance=1)):
            with pytest.raises(ValueError, match="codes alone"):
                call()
