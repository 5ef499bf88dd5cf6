"""A collection's table in a real PostgreSQL."""

import numpy as np
import psycopg
import pytest
from export.postgres_server import load, needs_server, statements_of

pytestmark = needs_server


def test_the_script_loads_and_its_queries_give_our_distances(case, sql, digits, tmp_path):
    case.db.export(tmp_path / "codes.sql", table="public.order")
    loaded = load(sql, tmp_path / "codes.sql")
    assert (loaded.returncode, loaded.stderr) == (0, "")
    listed, model = statements_of(tmp_path / "codes.sql"), case.db.hasher.fingerprint_
    nearest, within, create_index = listed["The 10 nearest"], listed["All within"], listed["An index"]
    query, ours = "".join(map(str, np.unpackbits(case.query, count=case.n_bits))), case.distances
    everything = nearest.replace("LIMIT 10", "LIMIT 1000")
    assert [distance for _, distance in sql(nearest, query, model)] == sorted(ours.values())[:10]
    assert dict(sql(everything, query, model)) == ours
    radius = sorted(ours.values())[60]
    inside = {id: distance for id, distance in ours.items() if distance <= radius}
    assert dict(sql(within.replace("<= 2", f"<= {radius}"), query, model)) == inside

    with psycopg.connect(sql.address) as connection:  # psycopg's usual form
        assert (
            dict(connection.execute(everything.replace("$1", "%s").replace("$2", "%s"), [query, model]).fetchall())
            == ours
        )
    assert sql("SELECT length($1::text::bit), length($1::text::bit(3))", query) == [(1, 3)]

    values = str(case.db.hasher.decision_function(digits[0][500:501])[0].tolist())
    assert sql("SELECT binary_quantize($1::vector)::text", values) == [(query,)]  # pgvector's bit order is ours
    with pytest.raises(psycopg.DataError, match="different bit lengths"):  # never cut to fit
        sql(nearest, query + "0", model)

    sql(create_index)
    sql("SET enable_seqscan = off")
    assert len(sql(everything, query, model)) < len(ours)
    assert dict(sql(within.replace("<= 2", f"<= {radius}"), query, model)) == inside


def test_a_table_that_exists_is_kept_and_no_id_runs_as_a_command(make_db, sql, tmp_path):
    script = tmp_path / "codes.sql"
    ids = ["; ROLLBACK; CREATE TABLE injected ();", "\\echo injected", "\n\\echo injected\n", "last", "very last"]
    make_db(8, ids).export(script)
    sql("CREATE TABLE codes AS SELECT 1 AS mine")
    assert "already exists" in load(sql, script).stderr
    script.write_text(script.read_text().replace("\\set ON_ERROR_STOP on\n", ""))
    assert "injected" not in load(sql, script).stdout
    assert sql("SELECT mine, to_regclass('injected') FROM codes") == [(1, None)]


@pytest.mark.parametrize("ids", [[], [np.random.default_rng(0).bytes(5000).hex(), "short"]], ids=["empty", "long"])
def test_no_rows_and_ids_too_long_for_a_primary_key(make_db, sql, tmp_path, ids):
    make_db(1, ids).export(tmp_path / "codes.sql")
    assert load(sql, tmp_path / "codes.sql").stderr == ""
    assert sql("SELECT id FROM codes") == [(id,) for id in ids]
