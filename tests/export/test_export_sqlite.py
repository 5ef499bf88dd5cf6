"""The whole loop in sqlite-vec, by the statements that the export lists."""

import apsw
import pytest
from export.encoder_cases import ROWS, assert_reranked, model
from export.sqlite_database import open_sqlite

import evohash

STORED, QUERIES = ROWS[3:303], ROWS[400:404]


def parameters(hasher, vector, *, is_query=True):
    code = (hasher.transform_queries if is_query else hasher.transform)(vector[None])
    planes = {f"plane{j}": plane.tobytes() for j, plane in enumerate(hasher.query_planes(vector[None])[0])}
    return {"fingerprint": hasher.fingerprint_, "vector": vector.tobytes(), "code": code.tobytes(), **planes}


@pytest.mark.parametrize("name", ["rank-hash", "rank-ece-cosine", "itq-dot"])
@pytest.mark.parametrize("vectors", [True, False])
def test_rows_are_added_found_and_reranked(name, vectors, tmp_path):
    hasher = model(name)
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(STORED[:250])
        db.export(tmp_path / "codes.db", table="order", vectors=vectors)
    with open_sqlite(tmp_path / "codes.db") as database, database:
        listed = dict(database.execute("SELECT name, sql FROM order_statements"))
        about = database.execute("SELECT fingerprint, n_bits, metric FROM order_model").get
        assert about == (hasher.fingerprint_, hasher.n_bits, hasher.metric)
        for id in range(250, 300):
            database.execute(listed["insert"], parameters(hasher, STORED[id], is_query=False) | {"id": id})
        codes = database.execute('SELECT code FROM "order" ORDER BY id').get
        assert codes == list(map(bytes, hasher.transform(STORED)))

        for query in QUERIES:
            found = {
                name: database.execute(listed[name], parameters(hasher, query)).fetchall() for name in list(listed)[1:]
            }
            assert (len(found["nearest"]), len(found["planes"])) == (10, 10 if vectors else 50)
            for rank in ("hamming", "planes") if vectors else ():
                assert_reranked(hasher, STORED, query, found[rank], by_planes=rank == "planes")

        for statement in listed.values():
            for other in ("0123456789abcdef", None):
                with pytest.raises(apsw.SQLError, match=f"codes are of evohash model {hasher.fingerprint_}"):
                    database.execute(
                        statement, parameters(hasher, QUERIES[0]) | {"id": 999, "fingerprint": other}
                    ).fetchall()


def test_the_limit_on_k_is_the_one_that_the_manual_names(make_db, tmp_path):
    make_db(8, [1]).export(tmp_path / "codes.db")
    with open_sqlite(tmp_path / "codes.db") as database:
        query = "SELECT id FROM codes WHERE code MATCH vec_bit(x'00') AND k = ?"
        assert database.execute(query, [4096]).get == 1
        with pytest.raises(apsw.SQLError, match="4096"):
            database.execute(query, [4097]).fetchall()
