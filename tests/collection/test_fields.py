"""Fields come back as they were given, whatever happens to the collection meanwhile."""

import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from evohash import LSH, Collection
from evohash.files import fields as limits

RECORDS = [
    {"title": "Robert'); DROP TABLE fields;--", "year": 2**63 - 1, "score": 2.0, "open": True},
    {"title": "", "year": -(2**63), "score": float("inf"), "open": False},
    {"title": "007 猫\0\n", "year": 1, "score": -0.1, "open": None},
    {"title": None, "year": None, "score": None, "open": True},
]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}


def typed(records):
    return [{name: (type(value), value) for name, value in record.items()} for record in records]


@pytest.mark.parametrize(
    "fields",
    [
        RECORDS,
        COLUMNS,
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS | {"year": pd.array(COLUMNS["year"], "Int64")}, index=[9, 3, 3, 0]),
        pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["records", "columns", "arrow", "pandas", "pandas on arrow"],
)
def test_every_shape_gives_the_same_values_in_the_same_types(db, digits, fields):
    db.add(digits[0][:4], fields=fields)
    with Collection.open(db.path) as reader:
        assert typed(reader.fields([3, 0, 1, 2, 0])) == typed(RECORDS[row] for row in [3, 0, 1, 2, 0])
        assert (reader.fields(1), reader.fields([])) == (RECORDS[1], [])


def test_numpy_values_single_values_and_absent_keys(db, digits):
    id = uuid.UUID(int=5)
    db.add(digits[0][:2], fields={"n": np.uint8([1, 2]), "x": np.float32([0.5, np.nan]), "from": "web", "key": id})
    db.add(digits[0][:3], fields=[{"n": np.int64(3)}, {}, None])
    db.add(digits[0][:1])
    shared = {"from": "web", "key": str(id)}
    expected = [{"n": 1, "x": 0.5} | shared, {"n": 2, "x": None} | shared, {"n": 3}, {}, {}, {}]
    assert typed(db.fields(range(6))) == typed(expected)


@pytest.mark.parametrize("shape", [dict, pd.DataFrame, pa.table])
def test_dates_lists_and_narrow_floats_come_back_as_given(db, digits, shape):
    paris = ZoneInfo("Europe/Paris")
    columns = {
        "day": [date(2024, 1, 31), None],
        "clock": [datetime(2024, 1, 31, 22, 0, 0, 5), datetime(1960, 1, 1)],
        "at": [datetime(2024, 10, 27, 2, 30, tzinfo=paris, fold=1), datetime(2024, 7, 1, tzinfo=paris)],
        "tags": [["red", "猫"], []],
        "seen": [[date(1, 1, 1), None], None],
    }
    db.add(digits[0][:2], fields=shape(columns | {"stars": np.float32([4.7, np.nan]), "info": [{"lang": "en"}, None]}))
    first, second = ({name: column[row] for name, column in columns.items()} for row in (0, 1))
    assert repr(db.fields([0, 1])) == repr([first | {"stars": 4.7, "info.lang": "en"}, second | {"stars": None}])
    db.verify()


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (np.array(["2024-01-31", "NaT"], "M8[D]"), date(2024, 1, 31)),
        (np.array(["2024-01-31", "NaT"], "M8[ns]"), datetime(2024, 1, 31)),
        (np.array(["2024-01-31T05", "NaT"], "M8[h]"), datetime(2024, 1, 31, 5)),
        (pd.to_datetime(["2024-01-31 05:00Z", None]), datetime(2024, 1, 31, 5, tzinfo=UTC)),
        (pd.to_datetime(["2024-01-31 05:00+02", None]), datetime(2024, 1, 31, 5, tzinfo=timezone(timedelta(hours=2)))),
        (pd.to_datetime([1, None], utc=True), pd.Timestamp(1, tz=UTC)),
        (pd.array([4.7, None], "Float32"), 4.7),
        (pd.array([4.7, None], "float32[pyarrow]"), 4.7),
        (pa.array([4.7, None], pa.float32()), 4.7),
        ([np.float32([4.7]), None], [4.7]),
    ],
)
def test_the_arrays_of_other_libraries(db, digits, column, value):
    db.add(digits[0][:2], fields={"x": column})
    assert typed(db.fields([0, 1])) == typed([{"x": value}, {"x": None}])


def test_fields_follow_their_rows(db, digits):
    ids = [f"id-{number}" for number in range(30)]
    db.add(digits[0][:30], ids, fields={"n": range(30), "old": True})
    db.add(digits[0][30], ["id-4"], fields=[{"n": 400}], replace=True)
    db.remove(ids[10:20])
    expected = {id: {"n": n, "old": True} for n, id in enumerate(ids) if not 10 <= n < 20} | {"id-4": {"n": 400}}
    for change in (db.verify, db.compact, lambda: db.refit(LSH(16)), db.verify):
        change()
        assert db.fields(list(expected)) == list(expected.values())
    db.add(digits[0][0], ["id-12"])
    assert db.fields("id-12") == {}


def test_update_sets_only_what_it_names(db, digits):
    db.add(digits[0][:3], fields={"a": [1, 2, 3], "b": ["x", "y", "z"]})
    assert db.search(digits[0][0], where={"a": 1})[1].tolist() == [[0]]
    db.update([2, 0], {"a": [1, None], "c": True})
    db.update(1, {"b": "new"})
    assert db.fields(db) == [{"a": None, "b": "x", "c": True}, {"a": 2, "b": "new"}, {"a": 1, "b": "z", "c": True}]
    assert db.search(digits[0][0], where={"a": 1})[1].tolist() == [[2]]
    assert np.array_equal(db.get(db), digits[0][:3])
    with pytest.raises(KeyError, match="no id 7"):
        db.update([0, 7], {"a": 9})
    assert db.fields(0)["a"] is None
    db.verify()


def test_a_single_row_takes_lists_as_it_gives_them(db, digits):
    db.add(digits[0][:1], fields={"year": 1})
    for tags in (["a", "b"], ["a"], []):
        db.update(0, {"tags": tags, "year": [2]})
        assert db.fields(0) == {"year": 2, "tags": tags}


def test_a_field_that_comes_to_mix_kinds_says_so(db, digits):
    db.add(digits[0][:2], fields={"zip": [8001, 1.5]})
    with pytest.warns(UserWarning, match="'zip' now mixes number and text"):
        db.add(digits[0][2], fields={"zip": "8001"})
    assert [db.search(digits[0][0], where={"zip": zip})[1].tolist() for zip in (8001, "8001")] == [[[0]], [[2]]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": [1]}, "1 values for 2 rows"),
        ([{"a": 1}], "1 entries for 2 rows"),
        ([{"a": 1}, "a"], "Entry 1 of fields"),
        ([{"a": 1}, {"a": [[1]]}], r"row 1 .* 'a' holds a list with a value of the type list"),
        ({"a": [0, 2**63]}, "64 signed bits"),
        ({"a": [b"x", b"y"]}, "type bytes"),
        ({"a": ["\ud800", ""]}, "not valid Unicode"),
        ({"day": np.array(["12000-01-01"] * 2, "M8[D]")}, "years 1 to 9999"),
        ({"a": np.array([1, 2], "m8[s]")}, "type timedelta64"),
        ([{"a.b": 1, "a": {"b": 2}}, {}], "'a.b' twice"),
        (pd.DataFrame({"a": [1, 2]}).to_dict(), "name must be text"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), "two columns called 'a'"),
        ({"$and": [1, 2]}, "does not start with"),
        ({3: [1, 2]}, "name must be text"),
        ({"a": "x" * (limits.MAX_TEXT_CHARACTERS + 1)}, "the limit is"),
        ({f"f{n}": 0 for n in range(limits.MAX_FIELDS)}, "at most 1,000 different fields"),
        ("a", "must be a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_fields_are_named_and_store_no_row(db, digits, fields, message):
    db.add(digits[0][0], fields={"kept": 1})
    with pytest.raises(ValueError, match=message):
        db.add(digits[0][:2], fields=fields)
    assert db.fields(db) == [{"kept": 1}]
    db.verify()


@pytest.mark.parametrize(
    "change", ["UPDATE fields SET value = 3 WHERE value = 2", "DELETE FROM fields WHERE value = 2"]
)
def test_verify_finds_a_changed_field(db, digits, change):
    db.add(digits[0][:2], fields={"a": [1, 2]})
    with closing(sqlite3.connect(db.path / "collection.sqlite")) as catalog, catalog:
        catalog.execute(change)
    with pytest.raises(ValueError, match="fields that do not match"):
        db.verify()
