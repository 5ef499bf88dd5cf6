"""--fields, --where and --show, `backup`, and collections without a model, on the command line."""

import io
import json
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evohash import Collection

BUILD = "-o db --method lsh --bits 16 --id-column sku --key f0,f1,f2"
ITEMS = pd.DataFrame(
    {
        "sku": ["a", "b", "c", "d"],
        "title": ["=1+1", 'say "hi", twice', "NA", "猫"],
        "zip": ["08001", "10115", "75001", "00100"],
        "year": pd.array([2019, 2020, None, 2022], "Int64"),
        "price": [0.5, 2.0, 3.25, None],
        "sold": [True, False, True, False],
        "f0": [0.5, 1.5, 2.5, 3.5],
        "f1": [1.5, 0.5, 0.25, 2.5],
        "f2": [0.25, 0.5, 3.5, 1.5],
    }
)
RECORDS = [
    {"title": "=1+1", "zip": "08001", "year": 2019, "price": 0.5, "sold": True},
    {"title": 'say "hi", twice', "zip": "10115", "year": 2020, "price": 2.0, "sold": False},
    {"title": "NA", "zip": "75001", "year": None, "price": 3.25, "sold": True},
    {"title": "猫", "zip": "00100", "year": 2022, "price": None, "sold": False},
]
WRITERS = {
    "items.csv": lambda table, name: table.to_csv(name, index=False),
    "with-index.csv": lambda table, name: table.to_csv(name),
    "german.csv": lambda table, name: table.to_csv(name, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "items.tsv.gz": lambda table, name: table.to_csv(name, index=False, sep="\t", lineterminator="\r\n"),
    "items.jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
    "items.parquet": lambda table, name: table.to_parquet(name),
    "items.feather": lambda table, name: table.to_feather(name),
}


def stored(folder="db"):
    with Collection.open(folder) as db:
        return db.fields(db)


@pytest.fixture
def shop(cli):
    ITEMS.to_csv("items.csv", index=False)
    np.save("query.npy", [0.5, 1.5, 0.25])
    cli(f"build items.csv {BUILD}")
    return cli


def found(cli, *more):
    return [hit["id"] for hit in json.loads(cli("search db query.npy --format json", *more).out)]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_fields(cli, name):
    WRITERS[name](ITEMS, name)
    cli(f"build {name} {BUILD}")
    assert repr(stored()) == repr(RECORDS)


def test_fields_chooses_the_columns(shop):
    for options, names in [("--fields none", []), ("--fields Year,zip", ["zip", "year"]), ("--codes-only", [])]:
        shop(f"build items.csv {BUILD} --force {options}")
        assert list(stored()[0]) == names
    shop(f"build items.csv {BUILD} --force --codes-only --fields year")
    assert stored()[0] == {"year": 2019}
    shop(f"build items.csv {BUILD} --force --fields yaer", fails="year")


def test_a_column_that_is_named_as_a_field_is_no_feature(shop):
    shop("build items.csv -o other --method lsh --id-column sku --fields year,price,zip")
    with Collection.open("other") as db:
        assert (db.get("a").tolist(), list(db.fields("a"))) == ([0.5, 1.5, 0.25], ["zip", "year", "price"])


def test_queries_may_have_the_columns_of_the_fields(shop):
    shop("build items.csv -o other --method lsh --id-column sku --fields year,price,zip")
    shop("encode other items.csv -o codes.npy --id-column sku")
    hits = json.loads(shop("search other items.csv -k 1 --id-column sku --format json").out)
    assert [(hit["id"], hit["distance"]) for hit in hits] == [(id, 0) for id in ITEMS.sku]
    with Collection.open("other") as db:
        np.testing.assert_array_equal(np.load("codes.npy"), db.hasher.transform(db.get(list(db))))


@pytest.mark.parametrize("name", ["items.csv", "items.jsonl", "items.parquet"])
def test_a_later_file_may_have_its_header_in_another_letter_case(cli, name):
    ITEMS[:2].to_csv("first.csv", index=False)
    WRITERS[name](ITEMS[2:].rename(columns=str.upper).iloc[:, ::-1], name)
    options = "--method lsh --bits 16 --id-column sku --fields title,zip,year,price,sold"
    cli(f"build first.csv {name} -o shards {options}")
    cli(f"build first.csv -o db {options}")
    cli(f"add db {name} --id-column sku")
    for folder in ("shards", "db"):
        assert stored(folder) == RECORDS
        hits = json.loads(cli(f"search {folder} {name} -k 1 --id-column sku --format json").out)
        assert [(hit["id"], hit["distance"]) for hit in hits] == [("c", 0), ("d", 0)]
        with Collection.open(folder) as db:
            assert db.get("d").tolist() == [3.5, 2.5, 1.5]


def test_columns_of_one_file_that_differ_in_letter_case_stay_apart(shop):
    ITEMS[:1].assign(sku="e", Year=1999).to_csv("more.csv", index=False)
    shop("add db more.csv --id-column sku --fields year")
    assert (stored()[-1]["year"], stored()[-1]["Year"]) == (2019, 1999)


def test_a_long_vector_does_not_hide_the_fields(shop):
    with Collection.create("long") as db:
        db.add(np.arange(100.0), fields={"title": "Owls"})
    assert shop("get long 0 --show all").out.splitlines()[1].split(None, 1)[1] == "[0.0, 1.0, 2.0, 3.0, ...]  Owls"


def test_add_keeps_a_field_of_text_as_text(shop):
    ITEMS[1:3].assign(sku=["e", "f"], colour="red").to_csv("more.csv", index=False)
    shop("add db more.csv --id-column sku")
    assert stored()[4:] == [record | {"colour": "red"} for record in RECORDS[1:3]]


@pytest.mark.parametrize(
    ("tests", "ids"),
    [
        (["year>=2020"], "bd"),
        (["YEAR != 2020"], "ad"),
        (["zip=08001"], "a"),
        (["title='NA'"], "c"),
        (["title==1+1"], ""),
        (["title='=1+1'"], "a"),
        (["sold=TRUE", "price<1"], "a"),
        (['{"$or": [{"year": 2019}, {"price": {"$gt": 3}}]}'], "ac"),
        (["title=x' OR '1'='1"], ""),
    ],
)
def test_where(shop, tests, ids):
    assert sorted(found(shop, *(f"--where={test}" for test in tests))) == list(ids)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("yaer>2020", "year"),
        ("year>soon", "holds numbers"),
        ("year", "in quotes"),
        ("year=>2020", "in quotes"),
        ("zip=08001 and year>2020", "Repeat the flag"),
        ('{"year": {"$gt": 1, "$gt": 2}}', "twice"),
        ('{"year": ', "JSON"),
    ],
)
def test_a_wrong_where_is_refused(shop, test, message):
    for command in ("search db query.npy", "remove db", "duplicates db"):
        shop(command, "--where", test, fails=message)
    assert len(stored()) == 4


def test_fields_appear_only_when_shown(shop):
    def table(options):
        return pd.read_csv(io.StringIO(shop(f"search db query.npy -k 1 --format csv {options}").out), dtype=str)

    assert list(table("")) == ["query", "rank", "id", "distance"]
    assert table("--show zip,title").iloc[0].tolist()[4:] == ["08001", "'=1+1"]
    [hit] = json.loads(shop("search db query.npy -k 1 --format json --show all").out)
    assert hit.items() > RECORDS[0].items()
    assert json.loads(shop("get db c --format json --show year,title").out)[0].items() > {("year", None)}
    assert "猫" in shop("get db d --show title").out and "猫" not in shop("get db d").out
    shop("search db query.npy --show titel", fails="title")


def test_remove_by_a_filter(shop):
    shop("remove db --where {}", fails="empty")
    shop("remove db --where year<2021")
    shop("remove db a c", fails="no id 'a'")
    shop("remove db a c --missing-ok")
    assert stored() == RECORDS[3:]


def left_after(cli, column, test, name="x", suffix="csv", fails=None):
    """The rows that `remove` leaves of a file with this column, and what `build` said."""
    table = pd.DataFrame({"id": list("abcd"[: len(column)]), name: column, "embedding": "[0.5, 1.5]"})
    WRITERS[f"items.{suffix}"](table, f"t.{suffix}")
    notes = cli(f"build t.{suffix} -o db --force").err
    cli("remove db --where", test, fails=fails)
    with Collection.open("db") as db:
        return "".join(db), " ".join(notes.split())


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("column", "test", "left"),
    [
        (["$1,249.50", "$19.99", "($5.00)", "$310"], "x<$1,000", "a"),
        (["1.249,50 €", "19,99 €", "1.000 €", ""], "x<100", "acd"),
        (["#DIV/0!", "19.99", "310.25", "4.75"], "x<100", "ac"),
        (["1249.5", "19.90", "310.25", "4.75"], "x=19.9", "acd"),
        (["5%", "12.5%", "100%"], "x>=10%", "a"),
        (["05/03/2024", "23/11/2024", "14/07/2023"], "x<2024-04-01", "b"),
        (["05/03/2024", "11/23/2024", "7/14/2023"], "x<2024-04-01", "ab"),
        (["5 Mar 2024", "Nov 23, 2024", "2023/07/14"], "x!=23.11.2024", "b"),
        (["2024-01-31T23:00:00Z", "2024-02-01T00:30:00+02:00"], "x<2024-01-31T23:00Z", "a"),
        (["08001", "10115", "00100"], "x<9000", "b"),
    ],
)
def test_values_as_people_write_them_give_the_rows_of_a_clean_file(cli, suffix, column, test, left):
    assert left_after(cli, column, test, suffix=suffix)[0] == left


@pytest.mark.parametrize(
    ("column", "test", "named"),
    [
        (["01/02/2024", "03/04/2024"], "x<2024-02-01", "'01/02/2024'"),
        (["19.99", "on request", "5"], "x<100", "'on request'"),
        (["$5", "€7"], "x<100", "'€7'"),
    ],
)
def test_a_value_in_doubt_is_named_by_build_and_by_remove(cli, column, test, named):
    left, notes = left_after(cli, column, test, fails=named)
    assert len(left) == len(column) and f"{named} (t.csv, line" in notes


@pytest.mark.parametrize("test", ["x<01/02/2024", "x=01/02/2024"])
def test_an_ambiguous_bound_is_refused(cli, test):
    assert left_after(cli, ["2024-01-02", "2024-02-01"], test, fails="ambiguous")[0] == "ab"


def test_without_pandas_nanoseconds_stay_text(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    fine = ["2024-01-31T23:00:00.000000001Z", "2024-02-01T00:00:00Z"]
    Path("t.csv").write_text(f"id,at,a,b\nx,{fine[0]},0.5,1.5\ny,{fine[1]},1.5,0.5\n")
    cli("build t.csv -o db")
    with Collection.open("db", writable=True) as db:
        assert [record["at"] for record in db.fields(["x", "y"])] == fine
        assert db.remove(where={"at": {"$gte": "2024-02-01T01:00+01:00"}}) == 1
        db.update("x", {"at": np.datetime64(1, "ns")})
        assert db.fields("x") == {"at": "1970-01-01T00:00:00.000000001"}


def test_a_text_file_gives_dates_and_lists_and_damages_no_code(cli):
    kept = {
        "version": ["1.10", "2.0"],
        "python": ["3.1", "3.10"],
        "release": ["2024.1.5", "2024.2.1"],
        "contact": ["555 123 456", "415 555 123"],
        "abroad": ["+41 44", "+4930"],
        "address": ["192.168.100.200", "192.168.100.201"],
        "cited": ["(2019)", "(2020)"],
        "serial": ["9223372036854775808", "1"],
        "model": ["4K", "1080p"],
    }
    read = {"day": ["5 March 2024", "NA"], "tags": ["['a', \"it's\"]", "[]"], "at": ["31.01.2024 9:05 PM", ""]}
    pd.DataFrame(kept | read | {"id": [1, 2], "embedding": "[0.5, 1.5]", "n": [0.5, 1]}).to_csv("t.csv", index=False)
    cli("build t.csv -o db --key embedding")
    values = {"day": [date(2024, 3, 5), None], "tags": [["a", "it's"], []], "at": [datetime(2024, 1, 31, 21, 5), None]}
    assert {name: [record[name] for record in stored()] for name in kept | read} == kept | values


def test_time_stamps_of_parquet_come_back_as_given(cli):
    stamps = pd.to_datetime(["2024-01-31 00:00", "2024-02-01 01:00"]).tz_localize("Asia/Tokyo")
    assert left_after(cli, stamps, "x>2024-01-31", suffix="parquet")[0] == "a"
    [record] = stored()
    assert (type(record["x"]), record["x"], str(record["x"].tzinfo)) == (datetime, stamps[0], "Asia/Tokyo")


def test_backup(shop):
    shop("backup db copy")
    shop("remove db a")
    shop("backup db copy", fails="--force")
    assert stored("copy") == RECORDS
    shop("backup db copy --force")
    assert stored("copy") == RECORDS[1:]


def test_a_collection_without_a_model(cli):
    Collection.create("db", metric="cosine").close()
    cli("add db base.npy")
    assert "cosine" in cli("inspect db").out
    assert json.loads(cli("search db base.npy -k 1 --format json").out)[5]["id"] == 5
    for line in (
        "search db queries.npy --radius 2",
        "export db -o c.npy",
        "encode db base.npy -o c.npy",
    ):
        cli(line, fails="refit")
    assert "stale" not in cli("refit db --method lsh --bits 16").err
    assert "are stale" in cli("refit db --bits 24").err
    cli("export db -o c.npy")
    assert np.load(Path("c.npy")).shape == (300, 3)
