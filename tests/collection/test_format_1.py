"""Collections stored in format version 1 open, whole, for good. The folders beside this file are never rewritten."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from evohash import Collection
from evohash.collection.collection import notes_of

ROWS = np.arange(60)[:, None] ** 2 * np.array([3, 7, 11, 17, 29, 43]) % 251


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).with_name("format-1") / name, tmp_path / name)


def test_integer_ids_with_vectors_of_two_types_removals_and_notes(stored):
    expected = {id: ROWS[id] for id in range(40) if id not in (3, 7)} | {900: ROWS[40], -5: ROWS[41], 7: ROWS[42]}
    with Collection.open(stored("integers"), writable=True) as db:
        for _ in range(2):
            db.verify()
            assert list(db) == list(expected)
            assert np.array_equal(db.get(list(expected)), list(expected.values()))
            assert db.search(ROWS[[5, 41, 42]], k=1)[1].ravel().tolist() == [5, -5, 7]
            assert all(id in ids for id, (_, ids) in zip(db, db.range_search(db.get(db), 0), strict=True))
            assert notes_of(db) == {"note": [1, "é"]}
            db.compact()
        assert db.add(ROWS[:1]) == range(901, 902)


def test_string_ids_with_codes_alone(stored):
    with Collection.open(stored("strings")) as db:
        db.verify()
        assert (list(db), "b" in db, "猫" in db, db.keeps_vectors) == (["a", "猫"], False, True, False)
        distances, ids = db.search(ROWS[[10, 30]], k=1, rank="hamming")
        assert (distances.tolist(), ids.tolist()) == ([[0], [0]], [["a"], ["猫"]])


@pytest.mark.parametrize("name", ["integers", "strings"])
def test_reading_changes_no_byte(stored, tmp_path, name):
    def contents():
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}

    folder = stored(name)
    before = contents()
    with Collection.open(folder) as db:
        db.verify()
        ids = list(db)
        assert db.search(ROWS[:2], among=ids[:1])[1].tolist() == [ids[:1]] * 2
        assert db.fields(ids) == [{}] * len(ids)
        with pytest.raises(ValueError, match="no fields"):
            db.search(ROWS[0], where={"year": 2020})
        db.backup(tmp_path / "copy")
    assert contents() == before
    with Collection.open(tmp_path / "copy", writable=True) as copy:
        copy.update(ids[1], {"year": 2020})
        copy.verify()
        assert (list(copy), copy.search(ROWS[0], where={"year": 2020})[1].tolist()) == (ids, [ids[1:2]])
