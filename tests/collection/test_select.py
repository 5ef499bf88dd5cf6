"""Counting and listing rows."""

import numpy as np
import pytest

from evohash import Collection
from evohash.collection import stored_fields

ROWS = np.zeros((60, 2))


@pytest.mark.parametrize("ids", [range(60), [f"id {n * 7 % 60}" for n in range(60)]], ids=["int", "str"])
def test_a_page_is_a_slice_of_the_matching_rows(tmp_path, monkeypatch, ids):
    monkeypatch.setattr("evohash.collection.browsing.ROWS_PER_READ", 7)
    with Collection.create(tmp_path) as db:
        assert (db.count(), db.count({"n": 1}), db.select({"n": 1})) == (0, 0, [])
        for span in (slice(0, 30), slice(30, 35), slice(35, 60)):
            db.add(ROWS[span], ids[span], fields={"n": range(60)[span]})
        db.remove([*ids[3:6], *ids[30:35]])
        db.add(ROWS[0], [ids[0]], replace=True)
        rows = [*({"id": ids[n], "n": n} for n in (1, 2, *range(6, 30), *range(35, 60))), {"id": ids[0]}]
        for where, wanted in [(None, rows), ({}, rows), ({"n": {"$gte": 20}}, rows[16:-1]), ({"n": 4}, [])]:
            assert db.count(where) == len(wanted) and db.select(where) == wanted
            for limit, offset in [(0, 0), (1, 0), (20, 9), (3, 25), (None, 26), (9, 50), (10**30, 1), (1, 10**30)]:
                assert db.select(where, limit=limit, offset=offset) == wanted[offset:][:limit]


def test_a_page_reads_the_fields_of_its_own_rows_alone(tmp_path, monkeypatch):
    read_fields, counts = stored_fields.read_fields, []
    monkeypatch.setattr(stored_fields, "read_fields", lambda *each: counts.append(len(each[2])) or read_fields(*each))
    with Collection.create(tmp_path) as db:
        db.add(ROWS, fields={"n": range(60)})
        assert (db.count(), db.select(limit=2, offset=50), counts) == (60, [{"id": n, "n": n} for n in (50, 51)], [2])


def test_a_field_called_id_hides_neither_itself_nor_the_id(tmp_path):
    with Collection.create(tmp_path) as db:
        db.add(ROWS[:1], fields={"id": "mine"})
        assert db.select() == [{"id": 0, "field.id": "mine"}]
        for options in ({"limit": -1}, {"offset": -1}, {"limit": 1.5}, {"offset": None}, {"where": {"yaer": 1}}):
            with pytest.raises(ValueError, match=next(iter(options))):
                db.select(**options)
