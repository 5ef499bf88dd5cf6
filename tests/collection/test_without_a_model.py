"""A collection that starts empty, with a metric and no model."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from evohash import ITQ, Collection
from evohash.collection.collection import snapshot_of


@pytest.fixture
def db(tmp_path):
    with Collection.create(tmp_path / "db", metric="cosine") as collection:
        yield collection


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_it_is_right_from_the_first_row(tmp_path, metric):
    rows = np.random.default_rng(0).normal(size=(20, 5))
    true = -rows @ rows.T if metric == "dot" else cdist(rows, rows, metric)
    with Collection.create(tmp_path / "db", metric=metric) as db:
        assert db.search(rows[0], where={"any": 1})[1].shape == (1, 0)
        for count, row in enumerate(rows, 1):
            db.add(row)
            distances, ids = db.search(rows[0], k=3)
            assert ids[0].tolist() == np.argsort(true[0, :count])[:3].tolist()
            np.testing.assert_allclose(distances[0], true[0, ids[0]], atol=1e-6)
        db.verify()


def test_the_first_rows_set_the_dimensions_and_the_columns(db):
    with pytest.raises(ValueError, match="NaN"):
        db.add([np.nan, 1, 2])
    db.add(pd.DataFrame({"a": [1.0], "b": [0.0]}))
    db.add(pd.DataFrame({"b": [3.0], "a": [2.0]}))
    assert db.get(1).tolist() == [2, 3]
    for use in (db.add, db.search):
        with pytest.raises(ValueError, match="3 dimensions, but the collection's vectors have 2"):
            use([1, 2, 3])


def test_what_needs_codes_says_that_refit_will_make_them(db, digits, tmp_path):
    rows = digits[0][:200]
    db.add(rows, fields={"n": range(200)})
    uses = [
        lambda: db.search(rows[0], rank="hamming"),
        lambda: db.search(rows[0], shortlist=20),
        lambda: db.range_search(rows[0], 2),
        lambda: db.duplicates(radius=1),
        lambda: db.export(tmp_path / "codes.npy"),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="refit will make one"):
            use()
    assert db.hasher is None and not db.needs_refit
    db.refit(ITQ(16))
    for use in uses:
        use()
    assert (db.hasher.metric, db.hasher.n_bits, db.fields(7)) == ("cosine", 16, {"n": 7})
    assert 7 in db.range_search(rows[7], 0)[0][1]


def test_create_names_what_does_not_go_together(tmp_path, hasher):
    for options, message in [
        ({"metric": "manhattan"}, "metric"),
        ({"keep_vectors": False}, "needs a fitted hasher"),
        ({"hasher": hasher, "metric": "cosine"}, "fitted for the metric 'euclidean'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Collection.create(tmp_path / "db", **options)
    assert not (tmp_path / "db").exists()


@pytest.mark.slow
def test_it_gains_an_index_as_it_grows(db):
    rows = np.random.default_rng(0).normal(size=(50_000, 8))
    for part in np.split(rows, 200):
        db.add(part)
    segments = snapshot_of(db).segments
    assert sum(len(segment) for segment in segments if "cells" in segment.indexes) > 2**14 and len(segments) < 22
    assert np.mean(db.search(rows[::100], k=1)[1][:, 0] == np.arange(0, len(rows), 100)) > 0.97


def test_info_tells_the_schema_from_the_start(db):
    assert [db.info()[key] for key in ("rows", "metric", "dimensions", "method")] == [0, "cosine", None, None]
    db.add(pd.DataFrame(np.float32([[1, 0], [0, 1], [1, 1]]), columns=["a", "b"]), fields={"n": [1, 2, 3]})
    db.remove(1)
    assert db.info() == {
        **{"rows": 2, "removed": 1, "segments": 1, "bytes": sum(file.stat().st_size for file in db.path.iterdir())},
        **{"metric": "cosine", "dimensions": 2, "columns": ["a", "b"], "ids": "int", "vectors": "float32"},
        **{"fields": {"n": "number"}, **dict.fromkeys(["recall", "unindexed", "features", "method", "n_bits"])},
        **{"bits_per_dimension": None, "best_recall": 1, "indexed_text": []},
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_refit_never_changes_the_metric(db, digits):
    db.add(digits[0][:100])
    expected = db.search(digits[0][:5])
    for _ in range(2):
        db.refit(ITQ(8))
        assert db.hasher.metric == db.info()["metric"] == "cosine"
        with pytest.raises(ValueError, match="metric is cosine, and refit cannot make it dot"):
            db.refit(ITQ(8, metric="dot"))
    np.testing.assert_equal(db.search(digits[0][:5]), expected)


@pytest.mark.parametrize("options", [{"recall": 1}, {"shortlist": 300}])
def test_float64_rows_rank_by_all_their_digits_across_segments(tmp_path, options):
    rows = 1 + np.random.default_rng(0).normal(size=(300, 4)) * 1e-9
    with Collection.create(tmp_path / "db", ITQ(2).fit(rows)) as db:
        for part in np.split(rows, 3):
            db.add(part)
        distances, ids = db.search(np.zeros(4), **options)
    assert distances.dtype == np.float32 and ids[0].tolist() == np.argsort(np.linalg.norm(rows, axis=1))[:10].tolist()
