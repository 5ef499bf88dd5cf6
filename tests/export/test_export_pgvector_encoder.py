"""The encoder inside a real PostgreSQL, and the whole loop there."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psycopg
import pytest
from export.encoder_cases import CASES, ROWS, TRAIN, assert_encodes_alike, assert_reranked, model
from export.postgres_server import load, needs_server, new_database, statements_of

import evohash
from evohash.cli.app import run

pytestmark = [needs_server, pytest.mark.slow]
STORED, QUERIES = ROWS[3:303], ROWS[400:404]
GUIDE = Path(__file__).parents[2] / "docs/guides/use-a-database.md"


def text(vector):
    return str(vector.tolist())


def bits(code, hasher):
    return "".join(map(str, np.unpackbits(code, count=hasher.n_bits)))


def packed(strings):
    return np.packbits(np.array(strings, "S")[..., None].view(np.uint8) == ord("1"), axis=-1)


def own_table(sql, rows, table="items", kind="vector(24)"):
    sql("CREATE EXTENSION IF NOT EXISTS vector")
    sql(f"CREATE TABLE {table} (id bigint PRIMARY KEY, embedding {kind})")
    sql(
        f"INSERT INTO {table} SELECT n - 1, v::{kind} FROM unnest($1::text[]) WITH ORDINALITY AS given (v, n)",
        list(map(text, rows)),
    )


def install(sql, hasher, folder, table="items"):
    hasher.export(folder / "encoder.sql", table=table, force=True)
    sql((folder / "encoder.sql").read_text())  # it needs no psql
    return statements_of(folder / "encoder.sql")


def exported(sql, hasher, folder, rows, **options):
    with evohash.Collection.create(folder / "db", hasher) as db:
        db.add(rows)
        db.export(folder / "codes.sql", **options)
    loaded = load(sql, folder / "codes.sql")
    assert (loaded.returncode, loaded.stderr) == (0, "")
    return statements_of(folder / "codes.sql")


def assert_holds_codes(sql, hasher, rows, table="items"):
    assert (packed(sql(f"SELECT code::text FROM {table} ORDER BY id"))[:, 0] == hasher.transform(rows)).mean() > 0.995


@pytest.mark.parametrize("name", CASES)
def test_the_functions_give_the_models_codes(name, sql, tmp_path):
    hasher, rows = model(name), ROWS[:600]
    own_table(sql, rows)
    install(sql, hasher, tmp_path)

    def results(call, kind="text"):
        return packed([row for (row,) in sql(f"SELECT items_{call}::{kind} FROM items ORDER BY id")])

    planes = results("query_planes(embedding)", "text[]")
    assert_encodes_alike(hasher, rows, results("encode(embedding)"), results("encode_query(embedding)"), planes)
    assert (results("query_planes(embedding, 2)", "text[]") == hasher.query_planes(rows, 2)).mean() > 0.99
    assert sql("SELECT length(items_encode($1)), items_encode(NULL)", text(rows[5])) == [(hasher.n_bits, None)]
    assert sql("SELECT items_fingerprint()") == [(hasher.fingerprint_,)]
    for function in ("encode", "encode_query", "query_planes"):
        with pytest.raises(psycopg.DataError, match="expected 24 dimensions, not 25"):
            sql(f"SELECT items_{function}($1)", text(np.ones(25)))
    with pytest.raises(psycopg.Error, match="n_planes must be from 1 to 8"):
        sql("SELECT items_query_planes($1, 9)", text(rows[5]))


def test_a_sample_as_psql_saves_it_is_fitted_and_an_array_column_gets_codes(sql, tmp_path):
    own_table(sql, STORED)
    sample = re.search(r'psql DATABASE --csv -o sample.csv -c "(.*)"', GUIDE.read_text(encoding="utf-8"))[1]
    subprocess.run(["psql", "-X", sql.address, "--csv", "-o", tmp_path / "sample.csv", "-c", sample], check=True)
    fit = ["fit", str(tmp_path / "sample.csv"), "-o", str(tmp_path / "model"), "--method", "itq", "--bits", "16"]
    assert run(fit) == 0
    hasher = evohash.load_hasher(tmp_path / "model")
    sql("ALTER TABLE items ALTER embedding TYPE real[]")
    sql((listed := install(sql, hasher, tmp_path))["Once"])
    assert_holds_codes(sql, hasher, STORED)
    for purpose in ("A shortlist by Hamming", "A shortlist by planes", "With the index"):
        assert sql(listed[purpose], text(STORED[5]))[0] == (5, 0)


@pytest.mark.parametrize("kind", ["vector(24)", "halfvec(24)", "real[]"])
def test_an_index_of_the_codes_needs_no_column(kind, sql, tmp_path):
    own_table(sql, STORED)
    sql(f"ALTER TABLE items ALTER embedding TYPE {kind}")
    sql(install(sql, model("itq"), tmp_path)["Instead of a column"])
    sql("SET enable_seqscan = off")
    query = "SELECT id FROM items ORDER BY items_encode(embedding::vector)::bit(12) <~> items_encode_query($1) LIMIT 40"
    assert "Index Scan using items_items_encode_idx" in str(sql(f"EXPLAIN {query}", text(STORED[5])))
    assert (5,) in sql(query, text(STORED[5]))


@pytest.mark.parametrize("way", ["Once", "Or", "exported"])
def test_a_table_that_is_dumped_alone_and_then_renamed(way, sql, tmp_path):
    hasher, insert = model("itq"), "INSERT INTO {} (id, embedding) VALUES ($1, $2)"
    if way == "exported":
        exported(sql, hasher, tmp_path, STORED[:-2], vectors=True, table="items")
    else:
        own_table(sql, STORED[:-2])
        sql(install(sql, hasher, tmp_path)[way])
    subprocess.run(["pg_dump", sql.address, "-t", "items", "-f", tmp_path / "dump.sql"], check=True)
    with new_database() as restored:
        listed = install(restored, hasher, tmp_path)
        assert load(restored, tmp_path / "dump.sql").stderr == ""
        restored(insert.format("items"), 298, text(STORED[298]))
        assert restored(listed["A shortlist by planes"], text(STORED[298]))[0] == (298, 0)

        restored("ALTER TABLE items RENAME TO products")
        with pytest.raises(psycopg.Error, match="--table NEW_NAME"):
            restored("SELECT items_check(items_fingerprint())")
        listed = install(restored, hasher, tmp_path, "products")
        restored(insert.format("products"), 299, text(STORED[299]))
        assert restored(listed["A shortlist by planes"], text(STORED[299]))[0] == (299, 0)
        restored("ALTER TABLE products RENAME embedding TO vectors")
        restored("UPDATE products SET vectors = vectors")
        assert_holds_codes(restored, hasher, STORED, "products")


def test_a_large_offset_costs_no_precision(sql, tmp_path):
    rows = ROWS[3:] + np.float32(1e5)
    hasher = evohash.ITQ(16, random_state=0).fit(rows)
    own_table(sql, rows)
    sql(install(sql, hasher, tmp_path)["Once"])
    assert (packed(sql("SELECT code::text FROM items ORDER BY id"))[:, 0] == hasher.transform(rows)).all(
        1
    ).mean() > 0.995


def test_the_guides_sql_on_a_table_of_the_users_own(sql, tmp_path):
    hasher = model("rank-hash-cosine")
    own_table(sql, STORED[:-1])
    listed = install(sql, hasher, tmp_path)
    blocks = re.findall(r"```sql\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    attach, live, hamming, index, settings, both = re.findall(r"[A-Z].*?;", re.sub("--.*", "", "".join(blocks)), re.S)
    (drop,) = re.findall("ALTER TABLE.*CASCADE", GUIDE.read_text(encoding="utf-8"))
    planes, check = listed["A shortlist by planes"], "SELECT items_check($1)"
    generated = [statement.replace('"items"', "items") for statement in listed.values()]
    assert {attach, live, hamming, index, settings, both} <= set(generated)

    sql(attach)
    sql("INSERT INTO items (id, embedding) VALUES ($1, $2)", len(STORED) - 1, text(STORED[-1]))
    for query in QUERIES:
        assert_reranked(hasher, STORED, query, sql(hamming, text(query)), by_planes=False)
        assert_reranked(hasher, STORED, query, sql(planes, text(query)), by_planes=True)
        assert_reranked(hasher, STORED, query, sql(both.replace("200", "300"), text(query)), by_planes=True)
    assert sql(check, hasher.fingerprint_) == [(True,)]

    sql(index)
    sql("SET enable_seqscan = off")
    assert "items_code_idx" in str(sql("EXPLAIN " + hamming, text(QUERIES[0])))
    whole_shortlist = hamming.replace("LIMIT 10", "")
    assert len(sql(whole_shortlist, text(QUERIES[0]))) < 50  # why the setting is needed
    sql(settings)
    assert len(sql(whole_shortlist, text(QUERIES[0]))) == 50
    assert "items_code_idx" in str(sql("EXPLAIN " + both, text(QUERIES[0])))
    assert len(sql(both.replace("LIMIT 10", ""), text(QUERIES[0]))) == 50

    newer = evohash.ITQ(20, metric="cosine", random_state=0).fit(TRAIN)
    with pytest.raises(psycopg.Error, match=f"model {hasher.fingerprint_}, and this is {newer.fingerprint_}"):
        install(sql, newer, tmp_path)
    sql("ROLLBACK")
    assert len(sql(hamming, text(QUERIES[0]))) == 10
    sql(drop)
    install(sql, newer, tmp_path)
    with pytest.raises(psycopg.Error, match="no column of evohash codes"):
        sql(check, newer.fingerprint_)
    sql(attach)
    assert_reranked(newer, STORED, QUERIES[0], sql(planes, text(QUERIES[0])), by_planes=True)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_table_stays_in_use_while_it_gets_its_codes(is_partitioned, sql, tmp_path):
    hasher = model("rank-hash")
    own_table(sql, STORED[:-1], "rows" if is_partitioned else "items")
    if is_partitioned:
        sql("CREATE TABLE items (LIKE rows) PARTITION BY HASH (id)")
        for part in range(2):
            sql(f"CREATE TABLE part{part} PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
        sql("INSERT INTO items SELECT * FROM rows")
    sql("INSERT INTO items VALUES (-1, NULL)")
    listed = install(sql, hasher, tmp_path)
    # Holds the filling up at one row, so that the test can work beside it.
    body = "BEGIN PERFORM pg_advisory_lock(1); RETURN NEW; END"
    sql(f"CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    sql("CREATE TRIGGER wait BEFORE UPDATE ON items FOR EACH ROW WHEN (OLD.id = 20) EXECUTE FUNCTION wait()")
    sql("SELECT pg_advisory_lock(1)")

    with psycopg.connect(sql.address, autocommit=True) as other, ThreadPoolExecutor(1) as pool:

        def start():
            call = pool.submit(other.execute, listed["Or, outside"])
            waits = "SELECT 1 FROM pg_locks WHERE pid = $1 AND locktype = 'advisory' AND NOT granted"
            while not call.done() and not sql(waits, other.info.backend_pid):
                time.sleep(0.01)
            return call

        try:
            call = start()
            other.cancel()
            with pytest.raises(psycopg.errors.QueryCanceled):
                call.result()
            assert 0 < sql("SELECT count(code) FROM items")[0][0] < 250
            with pytest.raises(psycopg.Error, match="have no code yet"):
                sql(listed["A shortlist by Hamming"], text(QUERIES[0]))

            call = start()
            sql("SET lock_timeout = '20s'")
            sql("INSERT INTO items VALUES ($1, $2)", len(STORED) - 1, text(STORED[-1]))
            sql("UPDATE items SET id = id WHERE id > 200")  # moves rows that have no code yet
            for vector in (STORED[0], STORED[7]):
                sql("UPDATE items SET embedding = $1 WHERE id = 7", text(vector))
        finally:
            sql("SELECT pg_advisory_unlock(1)")
        call.result()
    assert sql("DELETE FROM items WHERE code IS NULL RETURNING id") == [(-1,)]
    assert_holds_codes(sql, hasher, STORED)
    found = sql(listed["A shortlist by planes"], text(QUERIES[0]))
    assert_reranked(hasher, STORED, QUERIES[0], found, by_planes=True)

    sql("ALTER TABLE items DROP COLUMN code CASCADE")
    sql(install(sql, model("lsh"), tmp_path)["Or, outside"])
    assert_holds_codes(sql, model("lsh"), STORED)


@pytest.mark.parametrize("attach", ["items_attach", "items_attach_live"])
def test_columns_that_do_not_fit_leave_the_table_as_it_was(attach, sql, tmp_path):
    own_table(sql, STORED)
    sql("ALTER TABLE items ADD code text, ADD short vector(2) DEFAULT '[1,2]'")
    install(sql, model("itq"), tmp_path)
    for columns, cause in [
        ("'embedding'", '"code" of relation "items" already exists'),
        ("'short', 'bits'", "expected 24 dimensions, not 2"),
        ("'absent', 'bits'", '"absent" does not exist'),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            sql(f"CALL {attach}({columns})")
    assert len(sql("INSERT INTO items (id) VALUES (-1) RETURNING *")[0]) == 4
    sql(f"CALL {attach}('embedding', 'bits')")
    assert sql("SELECT count(code), count(bits), items_check(items_fingerprint()) FROM items") == [(0, 300, True)]


@pytest.mark.parametrize("attach", ["items_attach", "items_attach_live"])
def test_codes_of_one_column_are_not_passed_off_as_anothers(attach, sql, tmp_path):
    own_table(sql, STORED)
    sql("ALTER TABLE items ADD title vector(24); UPDATE items SET title = embedding + embedding")
    install(sql, model("itq"), tmp_path)
    sql(f"CALL {attach}('embedding')")
    with pytest.raises(psycopg.Error, match='"code" of relation "items" already exists'):
        sql("CALL items_attach_live('title')")


def test_rows_that_the_trigger_missed_or_refused_are_filled_by_another_call(sql, tmp_path):
    own_table(sql, STORED[:-1], kind="vector")
    sql("INSERT INTO items VALUES (-1, '[1,2]')")
    listed = install(sql, model("itq"), tmp_path)
    with pytest.raises(psycopg.Error, match="expected 24 dimensions, not 2"):
        sql(listed["Or, outside"])
    with pytest.raises(psycopg.Error, match="have no code yet"):
        sql(listed["A shortlist by Hamming"], text(QUERIES[0]))
    sql("DELETE FROM items WHERE vector_dims(embedding) <> 24; ALTER TABLE items DISABLE TRIGGER fill_code")
    sql("INSERT INTO items VALUES ($1, $2)", len(STORED) - 1, text(STORED[-1]))
    sql("ALTER TABLE items ENABLE TRIGGER fill_code")
    sql(listed["Or, outside"])
    assert_holds_codes(sql, model("itq"), STORED)


@pytest.mark.parametrize("name", ["rank-hash", "rank-ece-cosine", "itq-dot"])
def test_a_collection_with_its_vectors(name, sql, tmp_path):
    hasher = model(name)
    listed = exported(sql, hasher, tmp_path, STORED[:280], vectors=True)
    for id in range(280, 300):
        sql(listed["A new row"], id, text(STORED[0]))
        sql("UPDATE codes SET embedding = $2 WHERE id = $1", id, text(STORED[id]))
    assert_holds_codes(sql, hasher, STORED, "codes")
    np.testing.assert_array_equal(np.float32(sql("SELECT embedding::real[] FROM codes ORDER BY id"))[:, 0], STORED)
    for query in QUERIES:
        assert_reranked(hasher, STORED, query, sql(listed["A shortlist by Hamming"], text(query)), by_planes=False)
        assert_reranked(hasher, STORED, query, sql(listed["A shortlist by planes"], text(query)), by_planes=True)

    sql("ALTER TABLE codes DROP COLUMN code CASCADE")  # the trigger goes with it
    sql(install(sql, model("lsh"), tmp_path, "codes")["Once"])
    sql(listed["A new row"], 300, text(ROWS[303]))
    assert_holds_codes(sql, model("lsh"), ROWS[3:304], "codes")


def test_a_collection_without_its_vectors(sql, tmp_path):
    hasher = model("rank-hash")
    listed = exported(sql, hasher, tmp_path, STORED[:-1])
    sql(listed["A new row"], len(STORED) - 1, text(STORED[-1]))
    assert_holds_codes(sql, hasher, STORED, "codes")
    assert len(sql("SELECT * FROM codes")[0]) == 2
    assert sql(listed["A shortlist by Hamming"], text(STORED[-1]))[0] == (len(STORED) - 1,)
    assert len(sql(listed["A shortlist by planes"], text(STORED[-1]))) == 50


def test_a_method_whose_encoder_stays_outside(sql, tmp_path):
    hasher = evohash.SpectralHash(12, random_state=0).fit(TRAIN)
    listed, own = exported(sql, hasher, tmp_path, STORED[:-1], vectors=True), hasher.fingerprint_
    row, query = STORED[-1], QUERIES[0]
    sql(listed["A new row"], len(STORED) - 1, bits(hasher.transform(row[None]), hasher), own, text(row))
    assert_holds_codes(sql, hasher, STORED, "codes")
    code = bits(hasher.transform_queries(query[None]), hasher)
    planes = [bits(plane, hasher) for plane in hasher.query_planes(query[None])[0]]
    for rank, given in {"Hamming": code, "planes": planes}.items():
        statement = listed[f"A shortlist by {rank}"]
        assert_reranked(hasher, STORED, query, sql(statement, text(query), given, own), by_planes=rank == "planes")
        with pytest.raises(psycopg.Error, match="but the encoder is model other"):
            sql(statement, text(query), given, "other")


def test_after_a_refit_nothing_mixes_the_models(sql, tmp_path):
    old = model("itq")
    listed = exported(sql, old, tmp_path, STORED, vectors=True)
    with evohash.Collection.open(tmp_path / "db", writable=True) as db:
        with pytest.warns(UserWarning, match=f"{old.fingerprint_} are stale"):
            db.refit(evohash.ITQ(12, random_state=1))
        new = db.hasher
        db.export(tmp_path / "new.sql", vectors=True)
    code = bits(new.transform_queries(QUERIES[:1]), new)
    for purpose in ("The 10 nearest", "All within"):
        with pytest.raises(
            psycopg.Error, match=f"model {old.fingerprint_}, but the encoder is model {new.fingerprint_}"
        ):
            sql(listed[purpose], code, new.fingerprint_)
    new.export(tmp_path / "encoder.sql")
    assert "Drop the column of codes first" in load(sql, tmp_path / "encoder.sql").stderr
    assert sql("SELECT codes_fingerprint()") == [(old.fingerprint_,)]

    sql("ALTER TABLE codes RENAME TO kept")
    assert "still in use" in load(sql, tmp_path / "new.sql").stderr  # its trigger would write the new model's codes
    sql("DROP TABLE kept")
    assert load(sql, tmp_path / "new.sql").returncode == 0
    assert_reranked(new, STORED, QUERIES[0], sql(listed["A shortlist by planes"], text(QUERIES[0])), by_planes=True)

    sql("DROP TABLE codes")  # a table from elsewhere, beside the functions that are left
    sql(f"CREATE TABLE codes (id bigint, code bit({old.n_bits}), embedding vector)")
    sql(f"COMMENT ON COLUMN codes.code IS 'evohash model {old.fingerprint_}'")
    for purpose in ("A shortlist by Hamming", "A shortlist by planes"):
        with pytest.raises(psycopg.Error, match="but the encoder is model"):
            sql(listed[purpose], text(QUERIES[0]))


def test_functions_that_are_in_use_or_not_ours_are_kept(sql, tmp_path):
    own_table(sql, STORED)
    install(sql, model("itq"), tmp_path)
    sql("CREATE INDEX ON items ((items_encode(embedding)::bit(12)))")
    install(sql, model("itq"), tmp_path)  # the same model may come again
    with pytest.raises(psycopg.Error, match=r"(?s)still in use.*index"):
        install(sql, model("lsh"), tmp_path)
    sql("ROLLBACK")
    sql("CREATE FUNCTION other_check(text) RETURNS boolean LANGUAGE sql AS 'SELECT false'")
    with pytest.raises(psycopg.Error, match=r"other_check\(text\) exists, and evohash did not write it"):
        install(sql, model("itq"), tmp_path, "other")


@pytest.mark.parametrize("way", ["Once", "Or"])
@pytest.mark.parametrize("table", ["Shop.Order", "x" * 63, "2024 order-items", "Shop.x" + "é" * 31])
def test_awkward_names_another_schema_for_pgvector_and_a_dump(table, way, sql, tmp_path):
    hasher, quoted = model("rank-hash"), '"' + table.replace(".", '"."') + '"'
    sql('CREATE SCHEMA "Shop"; CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions')
    sql("SET search_path = public, extensions")
    own_table(sql, STORED, quoted, "halfvec(24)")
    column = 'it\'s "half"; $$ %s'
    sql(f'ALTER TABLE {quoted} RENAME embedding TO "it\'s ""half""; $$ %s"')
    attach = install(sql, hasher, tmp_path, table)[way]
    sql(attach.replace("'embedding'", "$1"), column)
    subprocess.run(["pg_dump", sql.address, "-f", tmp_path / "dump.sql"], check=True)
    with new_database() as restored:
        assert load(restored, tmp_path / "dump.sql").stderr == ""
        assert_holds_codes(restored, hasher, STORED.astype(np.float16), quoted)
        check = re.sub("CALL (.*)_attach(_live)?", r"\1_check", attach).replace("'embedding'", "$1")
        assert restored(f"SELECT {check}", hasher.fingerprint_) == [(True,)]
