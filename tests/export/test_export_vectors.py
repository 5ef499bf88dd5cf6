"""A collection without a model exports its vectors and fields, and the other tools find what it finds."""

import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import faiss
import numpy as np
import pytest
from export.postgres_server import load, needs_server, statements_of
from export.sqlite_database import open_sqlite

import evohash
from evohash.cli.app import run

ROWS = np.random.default_rng(0).normal(size=(60, 7)).astype(np.float32) * np.linspace(0, 3, 60, dtype="f4")[:, None]
QUERY = np.float32([1, -2, 3, 0, 1, 1, -1])
FIELDS = {
    "code": [f"=A{number}" for number in range(60)],
    "price": [number / 4 + 0.1 for number in range(60)],
    "day": [date(2024, 1, number % 31 + 1) for number in range(60)],
    "seen": [datetime(2024, number % 12 + 1, 1, 9, tzinfo=ZoneInfo("Europe/Paris")) for number in range(60)],
    "tags": [["a", 'b,"c"'][: number % 3] for number in range(60)],
    "sizes": [[number, 2] for number in range(60)],
}


@pytest.fixture(scope="module", params=[("euclidean", 7), ("cosine", 7), ("cosine", 0), ("dot", 7)], ids=str)
def db(request, tmp_path_factory):
    """Row 0 is all zeros."""
    metric, removed = request.param
    name = "p{}".format if metric == "cosine" else int
    with evohash.Collection.create(tmp_path_factory.mktemp("vectors") / "db", metric=metric) as db:
        db.add(ROWS, [name(100 + number) for number in range(60)], fields=FIELDS)
        db.remove([name(100 + removed)])
        yield db


def assert_nearest(db, ids, distances=None):
    ours, our_ids = db.search(QUERY, 10, recall=1)
    assert list(ids) == our_ids[0].tolist()
    assert distances is None or np.allclose(distances, ours[0], atol=1e-4)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_reads_back_the_same(db, suffix, tmp_path):
    path = str(tmp_path / f"rows.{suffix}")
    assert run(["export", str(db.path), "-o", path, "--vectors", "--show", "all"]) == 0
    assert run(["build", path, "-o", str(tmp_path / "again"), "--key", "embedding"]) == 0
    with evohash.Collection.open(tmp_path / "again") as again:
        ids = list(db)
        assert list(again) == ids and again.fields(ids) == db.fields(ids)
        np.testing.assert_array_equal(np.float32(again.get(ids)), db.get(ids))


def test_npy_and_faiss(db, tmp_path):
    for name in ("rows.npy", "rows.faiss"):
        db.export(tmp_path / name, vectors=True)
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), db.get(list(db)), strict=True)
    found = faiss.read_index(str(tmp_path / "rows.faiss")).search(QUERY[None], 10)[1][0]
    if (names := tmp_path / "rows.faiss.ids.json").exists():
        found = np.array(json.loads(names.read_text()))[found]
    assert_nearest(db, found)


def test_sqlite_vec(db, tmp_path):
    db.export(tmp_path / "rows.db", vectors=True, show="price")
    with open_sqlite(tmp_path / "rows.db") as database:
        listed = dict(database.execute("SELECT name, sql FROM codes_statements"))
        assert_nearest(db, *zip(*database.execute(listed["nearest"], {"vector": QUERY.tobytes()}), strict=True))
        database.execute(listed["insert"], {"id": next(iter(db)) * 2, "vector": QUERY.tobytes()})
        assert database.execute("SELECT count(*) FROM codes").get == 60
    db.export(tmp_path / "fields.db", show="price")
    with open_sqlite(tmp_path / "fields.db") as database:
        assert dict(database.execute("SELECT id, price FROM codes_fields")) == {id: db.fields(id)["price"] for id in db}


@needs_server
def test_pgvector(db, sql, tmp_path):
    db.export(tmp_path / "fields.sql", table="fields", show="all")
    db.export(tmp_path / "rows.sql", vectors=True)
    assert load(sql, tmp_path / "fields.sql").stderr == load(sql, tmp_path / "rows.sql").stderr == ""
    assert sql("SELECT * FROM fields ORDER BY id") == [(id, *db.fields(id).values()) for id in db]
    listed = statements_of(tmp_path / "rows.sql")
    assert_nearest(db, *zip(*sql(listed["The 10"], str(QUERY.tolist())), strict=True))
    sql(listed["An index"])
    sql("SET enable_seqscan = off")
    assert "codes_embedding_idx" in str(sql("EXPLAIN " + listed["The 10"], str(QUERY.tolist())))


def test_codes_and_encoders_need_a_model(db, tmp_path):
    for name, options in [("a.csv", {}), ("a.npy", {}), ("a.py", {}), ("a.onnx", {"vectors": True})]:
        with pytest.raises(ValueError, match="refit"):
            db.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
