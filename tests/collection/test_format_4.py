"""Collections stored in format version 4 open, whole, for good. The folders beside this file are never rewritten."""

import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evohash import Collection
from evohash.collection.collection import snapshot_of

STORED = Path(__file__).with_name("format-4")
ROWS = (np.arange(4400)[:, None] ** 2 * np.arange(3, 51, 3) // 13 % np.arange(225, 257, 2)).astype("u1")
QUERIES = ROWS[4300:] + 0.25
RECORDS = {
    "pump": {"body": "Fit the seal AB-1234.", "day": date(2024, 2, 29), "tags": ["a", 2], "info.lang": "en"},
    "猫": {"body": "黑猫在睡觉", "day": datetime(2024, 1, 2, 3, 4, tzinfo=UTC), "tags": [], "info.lang": "zh"},
    "café": {"body": "Leaking pumps in the Café", "day": None, "tags": [date(2020, 1, 1)], "info.lang": None},
}


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


def test_dates_lists_and_keywords_after_an_update_and_a_removal(stored):
    def found(text):
        return sorted(db.search_text(text)[1][0])

    with Collection.open(stored("fields"), writable=True) as db:
        db.verify()
        assert db.select() == [{"id": id, **record} for id, record in RECORDS.items()]
        np.testing.assert_array_equal(db.get(db), ROWS[:3])
        assert db.count({"tags": {"$contains": 2}}) == db.count({"day": {"$lt": date(2024, 2, 1)}}) == 1
        assert list(map(found, ["ab1234", "黑猫", "cafe leaks", "former"])) == [["pump"], ["猫"], ["café"], []]
        with db.snapshot() as view:
            db.remove("café")  # by naming its words, which must be those that were stored
            assert view.fields("café") == RECORDS["café"]
        db.verify()
        assert found("cafe leaks") == []


def test_recall_of_a_cell_index_with_later_rows(stored):
    true = cdist(QUERIES, ROWS[:3300])
    with Collection.open(stored("cells")) as db:
        db.verify()
        assert [list(segment.indexes) for segment in snapshot_of(db).segments] == [["cells"], ["later"]]
        distances, ids = db.search(QUERIES)
        np.testing.assert_allclose(distances, np.take_along_axis(true, ids, 1), rtol=1e-6)
        assert np.mean(distances <= np.sort(true)[:, 9:10] + 1e-3) > 0.97
        assert db.search(ROWS[3200:3300], k=1)[1][:, 0].tolist() == list(range(3200, 3300))


def test_recall_and_rows_of_layered_codes_with_a_removal_and_new_floats(stored):
    expected = np.load(STORED / "layered.npz")
    with Collection.open(stored("layered"), writable=True) as db:
        for _ in range(2):
            db.verify()
            assert list(db) == [id for id in range(4210) if id != 5]
            np.testing.assert_allclose(db.get(expected["ids"]), expected["rows"], atol=0.01)
            distances = db.search(QUERIES[:20], k=3)[0]
            assert np.isclose(distances, expected["distances"], rtol=1e-3).mean() > 0.9
            db.compact()
        assert np.abs(db.get(range(4200, 4210)) - ROWS[4200:4210]).mean() < 8
