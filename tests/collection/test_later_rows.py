"""Small adds are coded with the last cell index's codebook, and searched in one call with it."""

import os
import shutil
import warnings

import numpy as np
import pytest
from awkward_data import clustered, recall_of, true_distances

from evohash import Collection, make_hasher
from evohash.collection.collection import snapshot_of
from evohash.search import vector_search
from evohash.search.cells.index import CellScan
from evohash.vectors.metric import METRICS

ROWS, QUERIES = np.split(clustered(12_200), [12_000])
FIRST = 3200


@pytest.fixture(autouse=True)
def cells_for_few_rows(monkeypatch):
    monkeypatch.setattr(vector_search, "CELLS_FROM_ROWS", FIRST)
    monkeypatch.setattr("evohash.collection.storage.parts.MAPPED_FROM_BYTES", 2**12)
    monkeypatch.setattr("evohash.collection.storage.parts._SCATTERED_FROM_BYTES", 2**12)


def founded(folder, metric="euclidean"):
    db = Collection.create(folder, metric=metric, n_jobs=1)
    db.add(ROWS[:FIRST])
    return db


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector_search, "CELLS_FROM_ROWS", FIRST)
        with founded(tmp_path_factory.mktemp("later")) as db:
            for rows in np.split(ROWS[FIRST:5000], [1000, 1001]):
                db.add(rows)
            return db.path


@pytest.fixture
def db(original, tmp_path):
    with Collection.open(shutil.copytree(original, tmp_path / "db"), writable=True, n_jobs=1) as copy:
        yield copy


def n_searches(db):
    return len(snapshot_of(db).runs)


def check(db, rows=ROWS, queries=QUERIES, **options):
    live = np.array(list(db))
    true = np.full((len(queries), live.max() + 1), np.inf)
    true[:, live] = true_distances(queries, rows[live], db.info()["metric"])
    with warnings.catch_warnings(action="error"):
        assert recall_of(db.search(queries, **options), true) > 0.975


@pytest.mark.parametrize("metric", list(METRICS))
def test_a_growing_collection_is_one_search_that_keeps_its_recall(tmp_path, metric):
    rng, founders = np.random.default_rng(0), set()
    with founded(tmp_path, metric) as db, Collection.open(tmp_path) as reader:
        while (size := len(db)) < len(ROWS):
            db.add(ROWS[size : size + rng.choice([1, 7, 100, 900])])
            assert n_searches(reader) == 1
            founders.add(len(snapshot_of(db).segments[0]))
            if metric != "dot":
                assert reader.search(ROWS[size], k=1)[1] == size
            if size % 4 == 0:
                check(reader)
        assert len(founders) == 2
        db.verify()


def test_the_answers_do_not_depend_on_when_a_reader_has_looked(db):
    for first in range(5000, 5400, 50):
        db.search(QUERIES[0])
        db.add(ROWS[first : first + 50])
    db.add(ROWS[5400].astype(np.float64) / 3)
    with Collection.open(db.path) as fresh:
        np.testing.assert_equal(db.search(QUERIES, recall=0.8), fresh.search(QUERIES, recall=0.8))
    assert n_searches(db) == 1 and db.search(ROWS[5400].astype(np.float64) / 3, k=1)[0] == 0


def test_filters_removals_backups_and_compaction(db, tmp_path):
    true = true_distances(QUERIES, ROWS[:5000])
    for step in (2, 100):
        assert (
            recall_of(db.search(QUERIES, among=range(0, 5000, step)), np.where(np.arange(5000) % step, np.inf, true))
            > 0.97
        )
    assert recall_of(db.search(QUERIES, recall=1), true) == 1
    for number, gone in enumerate([[], range(3500, 5000, 3), range(0, FIRST, 900), range(1, FIRST, 900)]):
        db.remove(gone)
        check(db)
        db.backup(tmp_path / f"copy{number}")
        with Collection.open(tmp_path / f"copy{number}") as copy:
            assert n_searches(copy) == 1
            check(copy)
    db.compact()
    assert not list(db.path.glob("*.later"))
    check(db)


def test_a_refit_keeps_the_followers(db):
    db.refit(make_hasher("lsh", n_bits=16, random_state=0))
    assert n_searches(db) == 1
    check(db)


@pytest.mark.parametrize("change", [lambda rows: rows + 150, lambda rows: rows / 8, lambda rows: rows[:, ::-1] / 2])
@pytest.mark.parametrize("step", [20, 400])
def test_later_rows_of_another_kind_keep_their_recall(db, change, step):
    rows = np.vstack([ROWS[:5000], change(ROWS[5000:5800])])
    for first in range(5000, len(rows), step):
        db.add(rows[first : first + step])
    check(db, rows, change(QUERIES))
    check(db, rows)


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody cut a file that is in use")
@pytest.mark.parametrize("name", ["*.later", "*.cells"])
def test_an_index_that_is_cut_meanwhile_loses_no_row(db, name):
    check(db)
    max(db.path.glob(name), key=lambda file: file.stat().st_size).write_bytes(b"")
    with warnings.catch_warnings(action="ignore"):
        assert recall_of(db.search(QUERIES), true_distances(QUERIES, ROWS[:5000])) > 0.975
    with pytest.raises(ValueError, match="compact rebuilds"):
        db.verify()
    db.compact()
    db.verify()


def test_damaged_records_are_coded_again_and_not_copied(db):
    db.close()
    file = max(db.path.glob("*.later"), key=lambda file: file.stat().st_size)
    file.write_bytes((data := file.read_bytes())[:8] + np.random.default_rng(0).bytes(len(data) - 8))
    with Collection.open(db.path, writable=True) as again:
        assert again.search(QUERIES)[1].max() < 5000
        for first in range(5000, 12_000, 1000):
            again.add(ROWS[first : first + 1000])
        again.verify()
        check(again)


def test_small_segments_are_searched_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(CellScan, "nearest", None)
    with Collection.create(tmp_path) as db:
        for rows in np.split(np.tile(ROWS[:100], (3, 1)), [1, 50, 120, 299]):
            db.add(rows)
        db.remove(103)
        for _ in range(20):  # at first by segment, then in a copy
            assert db.search(ROWS[3], k=2)[1].tolist() == [[3, 203]]
        assert n_searches(db) == 1
