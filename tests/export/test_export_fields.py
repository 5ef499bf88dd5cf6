"""Exports with `show`."""

import csv
import json
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from export.postgres_server import load, needs_server, statements_of
from export.sqlite_database import open_sqlite

import evohash
from evohash.cli.app import run
from evohash.export import files as export_files
from evohash.files.spreadsheet import from_text

pytestmark = pytest.mark.filterwarnings("ignore:The field .* now mixes")
ROWS = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
AWKWARD = '=a"); DROP TABLE codes;\n\\echo :x ? $1 é'
FIELDS = {
    AWKWARD: ["=1+1", "gone", "\\N", None, "tab\t\r\n\\.\n; 猫", "007"],
    "year": [2020, "gone", None, 2**63 - 1, -5, 0],
    "price": [0.1, 0, 3, -np.inf, None, 1e-300],
    "sold": [True, False, None, False, True, True],
    "mixed": [1, 0, "one", True, 2.5, None],
    "huge": [2**53 + 1, 0, 0.5, None, None, None],
    "Code": list("abcdef"),
    "xmin": [1, 2, 3, 4, 5, 6],
    "planes": [None] * 6,
}
GIVEN = {name: values[:1] + values[2:] for name, values in FIELDS.items()}
GIVEN["field.Code"] = GIVEN.pop("Code")
TYPED = GIVEN | {"mixed": ["1", "one", "true", "2.5", None], "huge": [str(2**53 + 1), "0.5", None, None, None]}


@pytest.fixture
def db(tmp_path):
    """A compaction has dropped one row, so positions are no longer the rows' first numbers."""
    with evohash.Collection.create(tmp_path / "db", evohash.LSH(8, random_state=0).fit(ROWS)) as db:
        db.add(ROWS, fields=FIELDS)
        db.remove([1])
        db.compact()
        yield db


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return {column[0]: list(column[1:]) for column in zip(*csv.reader(file), strict=True)}


def test_csv(db, tmp_path):
    assert run(["export", str(db.path), "-o", str(tmp_path / "codes.csv"), "--show", "all", "--vectors"]) == 0
    columns = read_csv(tmp_path / "codes.csv")
    assert list(columns)[:4] == ["id", "code", "embedding", f"'{AWKWARD}"] and columns[f"'{AWKWARD}"][0] == "'=1+1"
    found = {from_text(name): list(map(from_text, cells)) for name, cells in list(columns.items())[3:]}
    assert found == {name: ["" if value is None else str(value) for value in GIVEN[name]] for name in GIVEN}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["codes.csv", "db"]

    for show, names in [(None, []), ("year", ["year"]), (["sold", "year", "sold"], ["sold", "year"])]:
        db.export(tmp_path / "codes.csv", show=show, force=True)
        assert list(read_csv(tmp_path / "codes.csv")) == ["id", "code", *names]


def test_parquet(db, tmp_path):
    db.export(tmp_path / "codes.parquet", show="all")
    table = pyarrow.parquet.read_table(tmp_path / "codes.parquet")
    assert table.drop_columns(["id", "code"]).to_pydict() == TYPED
    assert [str(table[name].type) for name in ("year", "price", "sold")] == ["int64", "double", "bool"]


def test_sqlite_vec(db, tmp_path):
    db.export(tmp_path / "codes.db", show="all")
    with open_sqlite(tmp_path / "codes.db") as database:
        names = database.execute("SELECT name FROM pragma_table_info('codes_fields')").get
        columns = map(list, zip(*database.execute("SELECT * FROM codes_fields"), strict=True))
        assert dict(zip(names, columns, strict=True)) == {"id": list(db), **GIVEN}
        nearest = "SELECT id FROM codes WHERE code MATCH vec_bit(x'00') AND k = 2"
        assert sorted(database.execute(f"{nearest} AND id IN (SELECT id FROM codes_fields WHERE year <= 0)").get) == [
            4,
            5,
        ]


@needs_server
def test_pgvector(db, sql, tmp_path):
    db.export(tmp_path / "codes.sql", show="all", vectors=True)
    loaded = load(sql, tmp_path / "codes.sql")
    assert (loaded.returncode, loaded.stderr) == (0, "")
    names = sql("SELECT attname FROM pg_attribute WHERE attrelid = 'codes'::regclass AND attnum > 3 ORDER BY attnum")
    columns = list(map(list, zip(*sql("SELECT * FROM codes ORDER BY id"), strict=True)))[3:]
    expected = {f"field.{name}" if name in ("xmin", "planes") else name: TYPED[name] for name in TYPED}
    assert {name: column for (name,), column in zip(names, columns, strict=True)} == expected

    listed = statements_of(tmp_path / "codes.sql")
    sql(listed["A new row"], 1, str(ROWS[1].tolist()))
    assert sql(listed["A shortlist by planes"], str(ROWS[1].tolist()))[0] == (1, 0)


def test_changes_during_an_export_are_not_in_it(db, tmp_path, monkeypatch):
    def change_and_go_on(cell):
        if 0 in db:
            db.remove([0])
            db.update([2], {"year": 1999})
        return cell

    monkeypatch.setattr(export_files, "as_text", change_and_go_on)  # first called for the heading
    db.export(tmp_path / "codes.csv", show=["year"])
    assert 0 not in db and read_csv(tmp_path / "codes.csv")["year"][:2] == ["2020", ""]


def test_bad_requests_are_named(db, tmp_path, capsys):
    db.update([0], {"é" * 32: 1, "a\0b": 1, "nul": "a\0b"})
    for name, show, message in [
        ("codes.csv", ["yaer"], "show names the unknown field 'yaer'. Did you mean 'year'"),
        ("codes.csv", True, "show must be"),
        ("codes.npy", "year", "npy has no room for fields"),
        ("codes.onnx", "year", "onnx has no room for fields"),
        ("codes.sql", "é" * 32, "PostgreSQL would cut"),
        ("codes.db", "a\0b", "has a name that sqlite-vec cannot hold"),
        ("codes.sql", "nul", "field 'nul' of the id 0 has a NUL"),
    ]:
        with pytest.raises(ValueError, match=message):
            db.export(tmp_path / name, show=show)
    assert [path.name for path in tmp_path.iterdir()] == ["db"]
    db.hasher.save(tmp_path / "model")
    assert run(["export", str(tmp_path / "model"), "-o", str(tmp_path / "encoder.py"), "--show", "year"]) == 1
    assert "--show needs a collection" in capsys.readouterr().err


PARIS, NOON = ZoneInfo("Europe/Paris"), datetime(2024, 1, 31, 12, 0, 0, 250)
TYPES_AND_VALUES = {
    "day": ("date32[day]", [date(2024, 2, 29), None, date(1, 1, 1)]),
    "local": ("timestamp[us]", [NOON, datetime(2024, 1, 31), None]),
    "paris": ("timestamp[us, tz=Europe/Paris]", [datetime(2024, month, 1, tzinfo=PARIS) for month in (1, 7, 12)]),
    "india": ("timestamp[us, tz=+05:30]", [datetime.fromisoformat("2024-01-31T00:00+05:30")] * 3),
    "zones": ("timestamp[us, tz=UTC]", [NOON.replace(tzinfo=PARIS), NOON.replace(tzinfo=UTC), None]),
    "tags": ("list<element: string>", [['a,"b"', "\\{}\t;猫", "NULL", None, ""], [], None]),
    "sizes": ("list<element: double>", [[1, 2.5], [], [None, 3]]),
    "days": ("list<element: date32[day]>", [[date(2024, 1, 2)], None, []]),
    "flags": ("list<element: bool>", [[True, False], None, []]),
}
RICH = {name: values for name, (_, values) in TYPES_AND_VALUES.items()}
MIXED = {"when": [date(2024, 1, 2), NOON, NOON.replace(tzinfo=UTC)], "tag": ["a", ["A", 1], None]}
SPELLED = {
    "when": ["2024-01-02", "2024-01-31T12:00:00.000250", "2024-01-31T12:00:00.000250+00:00"],
    "tag": ["a", '["A", 1]', None],
}
FINE = [pd.Timestamp("2024-01-31 12:00:00.000000001"), NOON, None]


@pytest.fixture
def rich(tmp_path):
    with evohash.Collection.create(tmp_path / "rich", evohash.LSH(8, random_state=0).fit(ROWS)) as db:
        db.add(ROWS[:3], fields=RICH | MIXED | {"fine": FINE})
        yield db


def test_dates_and_lists_keep_their_types_in_parquet(rich, tmp_path):
    rich.export(tmp_path / "rows.parquet", show="all")
    table = pyarrow.parquet.read_table(tmp_path / "rows.parquet").drop_columns(["id", "code"])
    assert table.to_pydict() == RICH | SPELLED | {"fine": FINE}
    assert {name: (str(table[name].type), RICH[name]) for name in RICH} == TYPES_AND_VALUES


@needs_server
def test_dates_and_lists_keep_their_types_in_postgres(rich, sql, tmp_path):
    rich.export(tmp_path / "rows.sql", show="all")
    sql(f"ALTER DATABASE {sql('SELECT current_database()')[0][0]} SET datestyle = 'SQL, DMY'")
    assert load(sql, tmp_path / "rows.sql").stderr == ""
    expected = RICH | SPELLED | {"fine": [stamp and stamp.isoformat() for stamp in FINE]}
    for name, values in expected.items():
        assert [value for (value,) in sql(f'SELECT "{name}" FROM codes ORDER BY id')] == values


def test_dates_are_iso_text_and_lists_json_where_there_are_no_such_types(rich, tmp_path, capsys):
    expected = {"paris": "2024-01-01T00:00:00+01:00", "days": '["2024-01-02"]', "when": "2024-01-02"}
    for name in ("rows.csv", "rows.db"):
        rich.export(tmp_path / name, show=list(expected))
    assert {name: read_csv(tmp_path / "rows.csv")[name][0] for name in expected} == expected
    with open_sqlite(tmp_path / "rows.db") as database:
        assert database.execute("SELECT * FROM codes_fields WHERE id = 0").get == (0, *expected.values())

    def printed(format):
        assert run(["get", str(rich.path), "0", "--show", ",".join(expected), "--format", format]) == 0
        return capsys.readouterr().out

    assert (
        printed("table").split()[-3:] == list(csv.reader(printed("csv").splitlines()))[1][-3:] == [*expected.values()]
    )
    assert json.loads(printed("json"))[0].items() > (expected | {"days": ["2024-01-02"]}).items()
