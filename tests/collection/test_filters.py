"""`where` and `among` allow the rows that a plain loop would, and a search among them keeps its recall."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from filter_twin import FILTERS, FULL_RECORD, RECORDS, matches
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from evohash import Collection
from evohash.collection import filters
from evohash.collection.collection import snapshot_of


@pytest.fixture
def papers(db, digits):
    db.add(digits[0][:40], fields={"year": 2000 + np.arange(40), "kind": ["paper", "book"] * 20, "open": True})
    return db


def allowed(db, **options):
    return sorted(db.search(np.ones(64), k=10**6, **options)[1][0].tolist())


@pytest.mark.parametrize("text_in_memory", [2**26, 0], ids=["kept", "in blocks"])
def test_filters_against_a_loop(tmp_path, monkeypatch, text_in_memory):
    monkeypatch.setattr("evohash.collection.field_columns.MAX_CHARACTERS", text_in_memory)

    @given(st.lists(RECORDS, min_size=4, max_size=20), st.lists(FILTERS, min_size=3, max_size=3))
    def check(records, wheres):
        records = [FULL_RECORD, *records]
        with Collection.create(tempfile.mkdtemp(dir=tmp_path)) as db:
            for part in (records[:3], records[3:]):  # the second joins what the first left in memory
                db.add(np.ones((len(part), 64)), fields=part)
                for where in wheres:
                    assert allowed(db, where=where) == [id for id in db if matches(records[id], where)]
            db.update([1, 2], [dict.fromkeys(FULL_RECORD) | record for record in records[-2:]])
            records[1:3] = records[-2:]
            kept = [id for id, record in enumerate(records) if not matches(record, wheres[0])]
            assert (db.remove(where=wheres[0]), list(db)) == (len(records) - len(kept), kept)

    check()


def test_long_lists_and_many_distinct_values(db):
    db.add(np.ones((3000, 64)), fields={"n": np.arange(3000)[::-1], "name": [f"n{n}" for n in range(3000)]})
    assert allowed(db, where={"n": {"$in": np.arange(0, 10**5, 2)}}) == list(range(1, 3000, 2))
    assert allowed(db, where={"name": {"$in": pd.Series(["n7", "n2999", "x"])}}) == [7, 2999]
    assert db.remove(where={"n": {"$nin": list(range(1000))}}) == 2000
    assert list(db) == list(range(2000, 3000))


def test_where_on_every_kind_of_search(papers, digits):
    where, wanted, query = {"year": {"$gte": 2020}, "kind": "paper"}, list(range(20, 40, 2)), digits[0][:1]
    for options in ({}, {"recall": 1}, {"rank": "hamming"}, {"rank": "asymmetric"}, {"shortlist": 10}):
        assert sorted(papers.search(query, where=where, **options)[1][0]) == wanted
    assert sorted(papers.range_search(query, 32, where=where)[0][1]) == wanted
    assert [sorted(group) for group in papers.duplicates(radius=32, threshold=1e9, where=where)] == [wanted]
    assert allowed(papers, where=where, among=[1, 2, 22, 23, 99]) == [22]
    assert allowed(papers, where={"kind": "film"}) == allowed(papers, where={"kind": {"$in": []}}) == []
    assert allowed(papers, where={}) == list(range(40))
    assert papers.remove([1, 22, 23], where=where) == 1


def test_a_remembered_filter_follows_another_writers_changes(papers, digits):
    with Collection.open(papers.path) as reader:
        for change, expected in [
            (lambda: None, [38, 39]),
            (lambda: papers.add(digits[0][0], fields={"year": 2050}), [38, 39, 40]),
            (lambda: papers.remove(range(5, 39)), [39, 40]),
            (lambda: papers.update([0, 39], {"year": [2038.5, None]}), [0, 40]),
            (papers.compact, [0, 40]),
            (lambda: papers.add(digits[0][0], [0], replace=True), [40]),
        ]:
            change()
            assert allowed(reader, where={"year": {"$gt": 2037}}) == expected


def test_what_filters_keep_in_memory_is_bounded_by_the_live_values(db):
    db.add(np.ones((600, 64)), fields={"seen": "never"})
    for turn in "abcdefgh":
        db.update(range(600), {"seen": [f"{turn}-{row}" for row in range(600)]})
        assert allowed(db, where={"seen": {"$in": [f"{turn}-7", "a-8"]}}) == ([7, 8] if turn == "a" else [7])
        assert kept_values(db) <= 1200
    db.remove(range(10, 600))
    assert (allowed(db, where={"seen": "h-7"}), kept_values(db)) == ([7], 10)


def kept_values(db):
    return sum(len(column.distinct) for column in snapshot_of(db).field_columns.values())


def test_a_filter_is_not_taken_for_ids(papers):
    with pytest.raises(ValueError, match="where"):
        allowed(papers, among={"kind": "paper"})


def nested(depth):
    where = {"year": 2001}
    for _ in range(depth - 1):
        where = {"$and": [where]}
    return where


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"yaer": 2020}, "unknown field 'yaer'.*year"),
        ({"year": {"$ge": 2020}}, r"unknown operator '\$ge'"),
        ({"year": {"gte": 2020}}, "unknown operator"),
        ({"$nor": {"year": 2020}}, "must stand"),
        ({"$not": {}}, "empty condition"),
        ({"year": {"$exists": "no"}}, "true or false"),
        ({"kind": {"$contains": "pap"}}, "holds no lists"),
        ({"year": {"$in": range(10**30)}}, "at most"),
        ({"year": "2020"}, "holds numbers"),
        ({"year": True}, "holds numbers"),
        ({"kind": 1}, "holds text"),
        ({"open": 1}, "holds booleans"),
        ({"open": {"$gt": False}}, "no order"),
        ({"year": {"$in": [2020, "2021"]}}, "holds numbers"),
        ({"kind": {"$in": "paper"}}, "needs a list"),
        ({"kind": ["paper"]}, "needs one value"),
        ({"year": None}, "missing value"),
        ({"year": float("nan")}, "missing value"),
        ({"year": {}}, "empty test"),
        ({"$and": []}, "one or more"),
        ({"$or": [{}]}, "empty condition"),
        ("year > 2020", "must be made of dicts"),
        (nested(filters.MAX_DEPTH + 1), "nested more than"),
        ({"$or": [{"year": 0}] * (filters.MAX_TESTS + 1)}, "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_filter_is_named_and_removes_nothing(papers, where, message):
    for use in (lambda: allowed(papers, where=where), lambda: papers.remove(where=where)):
        with pytest.raises(ValueError, match=message):
            use()
    assert len(papers) == 40


@pytest.mark.parametrize("where", [None, {}, [], {"kind": {"$nin": []}}, {"$not": {"kind": {"$in": []}}}])
def test_an_empty_filter_never_removes_everything(papers, where):
    with pytest.raises(ValueError):
        papers.remove(where=where)
    assert (len(papers), allowed(papers, where=nested(filters.MAX_DEPTH))) == (40, [1])


def test_among_as_a_mask_stands_beside_the_ids_in_order(papers):
    papers.remove([0, 5])
    mask = np.array(list(papers)) % 5 == 0
    for among in (mask, mask.tolist(), pd.Series(mask)):
        assert allowed(papers, among=among) == [10, 15, 20, 25, 30, 35]
    assert mask.sum() == 6  # the caller's array is left alone


@pytest.mark.parametrize("spread", [1, 3, 2**50], ids=["counted", "dense", "sparse"])
def test_among_many_integer_ids_against_isin(db, spread):
    rng = np.random.default_rng(0)
    ids = np.arange(-300, 300) if spread == 1 else rng.permutation(np.arange(-300, 300) * spread)
    for part in np.split(ids, [1, 250]):
        db.add(np.ones((len(part), 64)), part)
    db.remove(ids[::7])
    for size in (3, 500):
        among = np.r_[rng.choice(ids, size), rng.choice(ids, size) + 1, -(2**63), 2**63 - 1]
        assert allowed(db, among=among) == np.setdiff1d(ids[np.isin(ids, among)], ids[::7]).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_filter_keeps_the_recall_wherever_its_rows_lie(tmp_path, metric):
    rng = np.random.default_rng(0)
    centres, topics = 2 * rng.normal(size=(20, 32)), rng.integers(20, size=40_000)
    rows = np.float32(centres[topics] + rng.normal(size=(len(topics), 32)))
    queries, prices = centres[0] + rng.normal(size=(100, 32)), rng.permutation(len(rows))
    far = np.argsort(cdist(centres[:1], centres, metric)[0])[-4:]
    with Collection.create(tmp_path / "db", metric=metric) as db:
        db.add(rows, fields={"topic": topics, "price": prices})
        assert "cells" in snapshot_of(db).segments[0].indexes
        cases = [({"price": {"$lt": n}}, prices < n) for n in (36_000, 4000, 400, 10)]
        cases += [({"topic": {"$ne": 0}}, topics != 0), ({"topic": {"$in": far}}, np.isin(topics, far))]
        for where, mask in cases:
            tenth = np.sort(cdist(queries, rows[mask], metric))[:, 9:10]
            for recall, floor in ((0.9, 0.85), (0.99, 0.97)):
                distances, ids = db.search(queries, where=where, recall=recall)
                assert ids.shape == (100, 10) and mask[ids].all() and all(len(set(row)) == 10 for row in ids)
                assert np.mean(distances <= tenth + 1e-5) > floor
