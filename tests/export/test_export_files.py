import csv
import json
import os
import runpy
from pathlib import Path

import apsw
import faiss
import numpy as np
import pyarrow.parquet
import pytest
from export.sqlite_database import open_sqlite
from hashers.small_hashers import small_hasher

import evohash
from evohash.cli.app import run
from evohash.export import files as export_files
from evohash.files.spreadsheet import from_text


def assert_same_rows(case, ids, codes):
    assert list(ids) == case.ids
    np.testing.assert_array_equal(codes, case.codes, strict=True)
    assert dict(zip(ids, np.bitwise_count(codes ^ case.query).sum(1), strict=True)) == case.distances


def test_npy(case, tmp_path):
    case.db.export(tmp_path / "codes.npy")
    if case.kind == "int":
        ids = np.load(tmp_path / "codes.npy.ids.npy").tolist()
    else:
        ids = json.loads((tmp_path / "codes.npy.ids.json").read_text())
    assert_same_rows(case, ids, np.load(tmp_path / "codes.npy"))


def test_csv(case, tmp_path):
    case.db.export(tmp_path / "codes.CSV")
    with open(tmp_path / "codes.CSV", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert not any(row["id"].startswith("=") for row in rows)
    ids = [(int if case.kind == "int" else from_text)(row["id"]) for row in rows]
    assert_same_rows(case, ids, np.uint8([list(bytes.fromhex(row["code"])) for row in rows]))


def test_parquet(case, tmp_path, monkeypatch):
    monkeypatch.setattr(export_files, "_ROW_GROUP", 75)
    case.db.export(tmp_path / "codes.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "codes.parquet")
    assert table.schema.metadata[b"n_bits"] == str(case.n_bits).encode()
    assert table.schema.metadata[b"fingerprint"] == case.db.hasher.fingerprint_.encode()
    assert_same_rows(case, table["id"].to_pylist(), np.uint8([list(code) for code in table["code"].to_pylist()]))


def test_faiss(case, tmp_path):
    case.db.export(tmp_path / "codes.faiss")
    index = faiss.read_index_binary(str(tmp_path / "codes.faiss"))
    assert index.d == -(-case.n_bits // 8) * 8
    name = int if case.kind == "int" else json.loads((tmp_path / "codes.faiss.ids.json").read_text()).__getitem__
    distances, found = index.search(case.query, len(case.ids))
    assert dict(zip(map(name, found[0]), distances[0], strict=True)) == case.distances

    radius = int(distances[0, 20])
    _, _, found = index.range_search(case.query, radius + 1)  # Faiss's radius is exclusive
    assert set(map(name, found)) == {id for id, distance in case.distances.items() if distance <= radius}


def test_sqlite_vec(case, tmp_path):
    case.db.export(tmp_path / "codes.db", table="select")
    nearest = 'SELECT id, distance FROM "select" WHERE code MATCH vec_bit(?) AND k = 10 ORDER BY distance'
    query, ours = [case.query.tobytes()], case.distances
    with open_sqlite(tmp_path / "codes.db") as database:
        assert [distance for _, distance in database.execute(nearest, query)] == sorted(ours.values())[:10]
        assert dict(database.execute(nearest.replace("k = 10", "k = 1000"), query)) == ours

        radius = sorted(ours.values())[20]
        inside = database.execute(nearest.replace("k = 10", f"k = 1000 AND distance <= {radius}"), query)
        assert dict(inside) == {id: distance for id, distance in ours.items() if distance <= radius}
        with pytest.raises(apsw.SQLError, match="float32"):  # a bare blob is read as floats
            database.execute(nearest.replace("vec_bit(?)", "?"), query).fetchall()

        database.execute('DELETE FROM "select" WHERE id = ?', [case.ids[2]])
        database.execute('INSERT INTO "select" (id, code) VALUES (?, vec_bit(?))', [case.ids[2], *query])
        assert dict(database.execute(nearest, query))[case.ids[2]] == 0


def test_the_bit_order_of_other_encoders_does_not_mix_with_ours(case, digits, tmp_path):
    values = case.db.hasher.decision_function(digits[0][500:501])
    values = np.pad(values, ((0, 0), (0, -case.n_bits % 8)))
    case.db.export(tmp_path / "codes.db")
    with open_sqlite(tmp_path / "codes.db") as database:
        theirs = np.frombuffer(database.execute("SELECT vec_quantize_binary(?)", [values.tobytes()]).get, np.uint8)
    assert np.array_equal(np.packbits(np.unpackbits(theirs, bitorder="little")), case.query[0])


def test_an_empty_collection(make_db, tmp_path):
    db = make_db(20, [])
    for suffix in ("npy", "csv", "parquet", "faiss", "db"):
        db.export(tmp_path / f"codes.{suffix}")
    assert np.load(tmp_path / "codes.npy").shape == (0, 3)
    assert (tmp_path / "codes.csv").read_text() == "id,code\n"
    assert len(pyarrow.parquet.read_table(tmp_path / "codes.parquet")) == 0
    assert faiss.read_index_binary(str(tmp_path / "codes.faiss")).ntotal == 0
    with open_sqlite(tmp_path / "codes.db") as database:
        assert database.execute("SELECT count(*) FROM codes").get == 0


@pytest.mark.parametrize(
    ("name", "cause", "suffixes"), [("caf\udce9", "not UTF-8", "csv parquet db sql"), ("a\0b", "NUL", "csv db sql")]
)
def test_an_id_that_a_target_would_change_is_refused(make_db, tmp_path, name, cause, suffixes):
    db = make_db(8, ["plain", name])
    for suffix in suffixes.split():
        with pytest.raises(ValueError, match=cause):
            db.export(tmp_path / f"codes.{suffix}")
    assert not list(tmp_path.iterdir())
    db.export(tmp_path / "codes.npy")
    assert json.loads((tmp_path / "codes.npy.ids.json").read_text()) == ["plain", name]


def test_nothing_is_replaced_unasked_and_no_stale_ids_stay(make_db, tmp_path):
    numbered, named = make_db(8, [5, 6]), make_db(8, ["a"])
    numbered.export(tmp_path / "codes.npy")
    with pytest.raises(FileExistsError, match="force=True"):
        named.export(tmp_path / "codes.npy")
    (tmp_path / "codes.npy").unlink()
    with pytest.raises(FileExistsError, match=r"ids\.npy"):
        named.export(tmp_path / "codes.npy")
    named.export(tmp_path / "codes.npy", force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["codes.npy", "codes.npy.ids.json"]


def test_bad_requests_are_named(make_db, tmp_path):
    db = make_db(8, [1])
    for path, options, message in [
        (tmp_path / "codes.bin", {}, "does not tell the format"),
        (tmp_path / "codes.npy", {"format": "usearch"}, "no format 'usearch'.*pgvector"),
        (db.path / "codes.db", {"force": True}, "inside the collection"),
        (tmp_path, {"format": "csv", "force": True}, "is a folder"),
        (tmp_path / "codes.sql", {"table": 'a"; DROP TABLE b; --'}, "cannot be named"),
        (tmp_path / "codes.npy", {"vectors": True}, "npy has no room for vectors.*parquet"),
        (tmp_path / "codes.onnx", {"vectors": True}, "onnx has no room for vectors"),
        (tmp_path / "codes.db", {"table": "a.b"}, "cannot be named"),
        (tmp_path / "codes.db", {"table": "SQLite_codes"}, "cannot be named"),
    ]:
        with pytest.raises(ValueError, match=message):
            db.export(path, **options)
    assert not list(tmp_path.iterdir())


def test_the_command(make_db, digits, tmp_path, capsys):
    db, out, model = make_db(24, ["a", "b"]), str(tmp_path / "[red]out"), str(tmp_path / "model.safetensors")
    assert run(["export", str(db.path), "-o", out, "--format", "PGvector", "--table", "shop.items"]) == 0
    printed = capsys.readouterr().err
    assert f"Wrote 2 24-bit codes to {out}." in printed
    assert db.hasher.fingerprint_ in printed and 'CREATE TABLE "shop"."items"' in Path(out).read_text()
    assert run(["export", str(db.path), "-o", out, "--format", "npy"]) == 1
    assert "--force" in capsys.readouterr().err
    assert run(["export", str(db.path), "-o", out, "--format", "npy", "--force"]) == 0
    assert f"their ids to {out}.ids.json" in capsys.readouterr().err

    assert run(["export", str(db.path), "-o", model]) == 0
    assert np.array_equal(evohash.load_hasher(model).transform(digits[0][:2]), np.load(out))
    assert run(["export", model, "-o", str(tmp_path / "codes.csv")]) == 1
    assert "A model holds no codes" in capsys.readouterr().err


def test_an_evolved_model_exports_as_python(digits, tmp_path):
    rows = digits[0][:300]
    hasher = small_hasher("ece", n_bits=3).fit(rows)
    hasher.save(tmp_path / "model.safetensors")
    assert run(["export", str(tmp_path / "model.safetensors"), "-o", str(tmp_path / "alone.py")]) == 0
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.export(tmp_path / "stored.txt", "python")
    for name in ("alone.py", "stored.txt"):
        assert np.array_equal(runpy.run_path(str(tmp_path / name))["encode"](rows), hasher.transform(rows))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_csv_and_parquet_give_back_every_digit_of_the_vectors(dtype, tmp_path):
    rows = np.random.default_rng(0).uniform(0, 200, (30, 5)).astype(dtype)
    with evohash.Collection.create(tmp_path / "db", evohash.LSH(8, random_state=0).fit(rows)) as db:
        db.add(rows)
        db.remove([4])
        stored = db.get(list(db))
        for name in ("codes.csv", "codes.parquet"):
            assert run(["export", str(db.path), "-o", str(tmp_path / name), "--vectors"]) == 0
    with open(tmp_path / "codes.csv", newline="") as file:
        from_csv = [json.loads(row["embedding"]) for row in csv.DictReader(file)]
    for vectors in (from_csv, pyarrow.parquet.read_table(tmp_path / "codes.parquet")["embedding"].to_pylist()):
        np.testing.assert_array_equal(np.array(vectors, stored.dtype), stored)


def test_vectors_that_are_not_there_or_do_not_fit_are_refused(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 5))
    hasher = evohash.LSH(8, metric="cosine", random_state=0).fit(rows)
    for name, keep_vectors, message in [
        ("a", False, "needs the vectors"),
        ("b", True, "id 0 is too large for float32"),
    ]:
        with evohash.Collection.create(tmp_path / name, hasher, keep_vectors=keep_vectors) as db:
            db.add(rows * 1e50)
            for suffix in ("db", "sql"):
                with pytest.raises(ValueError, match=message):
                    db.export(tmp_path / f"codes.{suffix}", vectors=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such permissions")
@pytest.mark.parametrize("name", ["codes.npy", "codes.db", "codes.parquet", "encoder.py", "model.safetensors"])
def test_an_export_is_open_to_no_more_people_than_its_source_or_the_file_that_it_replaces(make_db, tmp_path, name):
    db = make_db(8, [1])
    (tmp_path / name).touch(0o600)
    db.export(tmp_path / name, force=True)
    db.path.chmod(0o700)
    db.export(tmp_path / f"new-{name}")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_a_database_with_a_log_beside_it_is_not_replaced(make_db, tmp_path):
    db = make_db(8, [1])
    db.export(tmp_path / "c.db")
    with open_sqlite(tmp_path / "c.db") as database:
        database.execute("PRAGMA journal_mode = wal").fetchall()
        database.execute("CREATE TABLE mine (x)")
        with pytest.raises(FileExistsError, match=r"c\.db-wal exists"):
            db.export(tmp_path / "c.db", force=True)
    db.export(tmp_path / "c.db", force=True)
    (tmp_path / "new.db-journal").write_bytes(b"left by a crash")
    with pytest.raises(FileExistsError, match=r"new\.db-journal exists"):
        db.export(tmp_path / "new.db")
