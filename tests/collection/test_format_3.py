"""Collections stored in format version 3 open, whole, for good. The folder beside this file is never rewritten."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from evohash import Collection

ROWS = np.arange(40)[:, None] ** 2 * np.array([3, 7, 11, 17]) % 251


def test_fields_without_a_model_after_a_compaction_an_update_and_a_removal(tmp_path):
    numbers = [n for n in range(1, 40) if n not in (3, 4, 20, 33)]
    records = {f"id-{n}": {"n": n, "half": n / 2, "odd": n % 2 == 1, "name": f"猫{n}", "gap": None} for n in numbers}
    records["id-7"] |= {"n": 2**62 + 1, "name": "seven"}
    folder = shutil.copytree(Path(__file__).with_name("format-3") / "fields", tmp_path / "db")
    with Collection.open(folder, writable=True) as db:
        for _ in range(2):
            db.verify()
            assert (list(db), db.hasher, repr(db.fields(db))) == (list(records), None, repr(list(records.values())))
            assert np.array_equal(db.get(db), ROWS[numbers])
            distances, ids = db.search(2 * ROWS[35], k=40, where={"n": {"$gt": 30}, "odd": True})
            assert (ids[0, 0], set(ids[0])) == ("id-35", {f"id-{n}" for n in (7, 31, 35, 37, 39)})
            assert distances[0, 0] < 1e-6  # the metric is cosine
            db.compact()


def test_the_first_change_makes_it_todays_format_with_the_same_schema(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-3") / "fields", tmp_path / "db")
    with Collection.open(folder, writable=True) as db:
        before = db.info()
        db.update("id-1", {"n": 0})
    with Collection.open(folder) as db, closing(sqlite3.connect(folder / "collection.sqlite")) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (4,)
        assert db.info() | {"bytes": 0} == before | {"bytes": 0}
        assert (before["metric"], before["dimensions"], before["ids"]) == ("cosine", 4, "str")
