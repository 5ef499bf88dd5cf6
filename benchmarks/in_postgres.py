"""Our codes in pgvector, beside its own: recall, time and size; and the exported encoders.

    source .ci/postgres.sh; start_postgres
    python benchmarks/in_postgres.py fit load search sizes encoding agreement [--only TEXT]

`load` fills the database `evohash_bench` on that server, and `search` and `sizes` read it. Queries are those that the
exports list. With EVOHASH_BENCH_MODELS set to a folder, each model is fitted only once.
"""

import argparse
import os
import re
import runpy
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import psycopg
from common import Split, load, seconds, split_of
from database_tables import METRICS, Table, row

import evohash
from evohash.export.postgres_statements import EF_SEARCH, names_for, statements
from evohash.export.sql import SHORTLIST
from evohash.metrics.neighbors import exact_neighbors

DATABASE = "evohash_bench"
OPERATORS = {"glosses": ("<=>", "vector_cosine_ops"), "photo-sift": ("<->", "vector_l2_ops")}
N_EXACT_QUERIES, N_TIMED_ROWS = 20, 500
SEARCHES = f"Hamming, planes, index at 40, index at {EF_SEARCH}, index and planes, index and all {EF_SEARCH} re-ranked"


SEARCHED = [
    Table("glosses", "binary_quantize", 384),
    *(Table("glosses", method, n_bits) for n_bits in (256, 128) for method in ("itq", "rank-hash")),
    *(Table("glosses", "rank-hash", 256, variant) for variant in ("near", "terms")),
    Table("glosses", "vectors", 0),
    Table("photo-sift", "binary_quantize", 128),
    Table("photo-sift", "centred", 128),
    *(Table("photo-sift", method, 128) for method in ("itq", "rank-hash")),
    Table("photo-sift", "vectors", 0),
]
ENCODED = [Table("glosses", method, 128) for method in ("rank-hash", "itq", "sign", "rank-ece", "rbpl-ece")]
ENCODED += [Table("glosses", "ece", 128, "short")]
ENCODED += [Table("glosses", method, 256) for method in ("rank-hash", "itq")] + [Table("photo-sift", "rank-hash", 128)]


@cache
def address() -> str:
    with psycopg.connect(server := os.environ["EVOHASH_TEST_POSTGRES"], autocommit=True) as connection:
        if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [DATABASE]).rowcount:
            connection.execute(f"CREATE DATABASE {DATABASE}")
    return psycopg.conninfo.make_conninfo(server, dbname=DATABASE)


def connect() -> psycopg.Connection:
    options = "-c max_parallel_workers_per_gather=0 -c max_parallel_maintenance_workers=0 -c maintenance_work_mem=1GB"
    connection = psycopg.connect(address(), autocommit=True, cursor_factory=psycopg.RawCursor, options=options)
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    return connection


def text(vector: np.ndarray) -> str:
    return "[" + ",".join(map(str, np.float32(vector))) + "]"


@cache
def job(queries: str) -> Split:
    if queries != "terms":
        return split_of(queries)
    base, terms = split_of("glosses").base, np.array(load("terms")[:500])
    return Split(base, terms, exact_neighbors(base, terms, 10, metric="cosine")[1])


def peers_code(table: Table, vector: str) -> str:
    centring = f" - '{text(split_of(table.rows).base.mean(axis=0))}'" * (table.method == "centred")
    return f"binary_quantize({vector}{centring})::bit({table.n_bits})"


def load_table(table: Table) -> None:
    """A peer's codes are a stored column too, which is scanned faster than an expression."""
    base = split_of(table.rows).base
    with connect() as connection, tempfile.TemporaryDirectory() as folder:
        if connection.execute("SELECT to_regclass($1)", [f"{table.name}_index"]).fetchone()[0]:
            return
        connection.execute(f"DROP TABLE IF EXISTS {table.name}")
        if table.is_ours:
            with evohash.Collection.create(Path(folder, "db"), table.hasher()) as db:
                db.add(base)
                db.export(Path(folder, "load.sql"), table=table.name, vectors=True)
            subprocess.run(["psql", "-qX", address(), "-f", Path(folder, "load.sql")], check=True)
        else:
            code = f"code bit({table.n_bits}) GENERATED ALWAYS AS ({peers_code(table, 'embedding')}) STORED, "
            columns = f"id bigint PRIMARY KEY, {code * bool(table.n_bits)}embedding vector({base.shape[1]})"
            connection.execute(f"CREATE TABLE {table.name} ({columns})")
            with connection.cursor().copy(f"COPY {table.name} (id, embedding) FROM stdin") as copy:
                for number, vector in enumerate(base):
                    copy.write_row((number, str(vector.tolist())))
        connection.execute(f"VACUUM ANALYZE {table.name}")
        column = "code bit_hamming_ops" if table.n_bits else f"embedding {OPERATORS[table.rows][1]}"
        connection.execute(f"CREATE INDEX {table.name}_index ON {table.name} USING hnsw ({column})")


def searches(table: Table, connection: psycopg.Connection) -> Iterator[str]:
    """Sets the connection up for each of SEARCHES in turn. One that does not apply to the table is empty."""
    listed = statements(names_for(table.name), METRICS[table.rows], has_encoder=True, has_vectors=True)
    hamming, planes = listed["hamming"].sql, listed["planes"].sql * table.is_ours
    if table.method == "vectors":
        hamming = f"SELECT id FROM {table.name} ORDER BY embedding {OPERATORS[table.rows][0]} $1 LIMIT 10"
    elif not table.is_ours:
        hamming = re.sub(r" WHERE .*", "", hamming)
        hamming = hamming.replace(f"{table.name}_encode_query($1)", peers_code(table, "$1::vector"))
    both = listed["both"].sql * table.is_ours
    longer = hamming.replace(f"LIMIT {SHORTLIST}", f"LIMIT {EF_SEARCH}") * bool(table.n_bits)
    settings = [0, 0, 40, EF_SEARCH, EF_SEARCH, EF_SEARCH]
    for query, ef_search in zip([hamming, planes, hamming, hamming, both, longer], settings, strict=True):
        connection.execute(f"SET enable_indexscan = {bool(ef_search)}; SET hnsw.ef_search = {ef_search or 40}")
        connection.execute("DISCARD PLANS")
        if ef_search and query:
            plan = connection.execute(f"EXPLAIN {query}", [text(split_of(table.rows).queries[0])]).fetchall()
            assert f"{table.name}_index" in str(plan), plan
        yield query


def search(table: Table) -> None:
    """For each search, its recall and its median milliseconds, from the vector as text to the 10 ids."""
    for name in table.query_sets:
        split, cells = job(name), []
        with connect() as connection:
            for query in searches(table, connection):
                is_exact = table.method == "vectors" and not cells  # slow, and its recall is 1 by definition
                found, spent = [], []
                for vector in map(text, split.queries[: N_EXACT_QUERIES if is_exact else None] if query else ()):
                    start = time.perf_counter()
                    found.append([hit[0] for hit in connection.execute(query, [vector]).fetchall()])
                    spent.append(time.perf_counter() - start)
                recall = f"{split.recall(found):.3f}" if query and not is_exact else "exact"
                cells.append(f"{recall}, {1000 * np.median(spent):.1f}" if query else "")
        row(name, table.name, *cells)


def sizes(table: Table) -> None:
    codes = "sum(pg_column_size(code))" if table.n_bits else "0 * count(*)"
    query = f"SELECT {codes}, pg_relation_size('{table.name}_index'), pg_table_size('{table.name}') FROM {table.name}"
    with connect() as connection:
        row(table.name, *(f"{size / 1e6:.1f}" for size in connection.execute(query).fetchone()))


def install(table: Table, connection: psycopg.Connection, folder: str, rows: np.ndarray) -> Path:
    connection.execute(
        f"DROP TABLE IF EXISTS sample; CREATE TABLE sample (id integer, embedding vector({rows.shape[1]}))"
    )
    with connection.cursor().copy("COPY sample FROM stdin") as copy:
        for number, vector in enumerate(rows):
            copy.write_row((number, str(vector.tolist())))
    table.hasher().export(script := Path(folder, "encoder.sql"), table="sample")
    connection.execute(script.read_text())
    return script


def encoding(table: Table) -> None:
    """Milliseconds a row: among many, as a statement of its own, a query's planes, and a connection's first call."""
    rows = split_of(table.rows).queries[:N_TIMED_ROWS]
    with connect() as connection, tempfile.TemporaryDirectory() as folder:
        size = install(table, connection, folder, rows).stat().st_size

        def among_many(call: str) -> float:
            return seconds(lambda: connection.execute(f"SELECT count({call}(embedding)) FROM sample"), 2) / len(rows)

        def alone(vector: str, connection: psycopg.Connection = connection) -> float:
            start = time.perf_counter()
            connection.execute("SELECT sample_encode($1)", [vector]).fetchall()
            return time.perf_counter() - start

        costs = [among_many("sample_encode"), np.median([alone(text(vector)) for vector in rows[:200]])]
        costs.append(among_many("sample_query_planes"))
        with connect() as fresh:
            costs.append(alone(text(rows[0]), fresh))
        peer = among_many("binary_quantize")
    row(table.name, *(f"{1000 * cost:.3g}" for cost in costs), f"{size / 1e6:.1f}", f"{1000 * peer:.2g}")


def agreement(table: Table) -> None:
    """The share of rows with our code and of queries with our planes, and how near 0 the bits that differ were."""
    rows, hasher = split_of(table.rows).base[:20_000], table.hasher()
    codes, planes, values = hasher.transform(rows), hasher.query_planes(rows[:1000]), hasher.decision_function(rows)
    with connect() as connection, tempfile.TemporaryDirectory() as folder:
        install(table, connection, folder, rows)
        for name in ("encoder.py", "encoder.onnx"):
            hasher.export(Path(folder, name))
        module, session = runpy.run_path(f"{folder}/encoder.py"), onnxruntime.InferenceSession(f"{folder}/encoder.onnx")

        def from_sql(call: str, count: int) -> np.ndarray:
            found = connection.execute(f"SELECT {call} FROM sample WHERE id < {count} ORDER BY id").fetchall()
            return np.packbits(np.array(found, "S")[:, 0, ..., None].view(np.uint8) == ord("1"), axis=-1)

        results = {
            "NumPy": (module["encode"](rows), module["query_planes"](rows[:1000])),
            "ONNX": (session.run(None, {"vectors": rows})[0], session.run(None, {"vectors": rows[:1000]})[2]),
            "SQL": (
                from_sql("sample_encode(embedding)::text", len(rows)),
                from_sql("sample_query_planes(embedding)::text[]", 1000),
            ),
        }
    relative = np.abs(values) / np.sqrt(np.square(values, dtype=np.float64).mean(axis=0))
    for target, (their_codes, their_planes) in results.items():
        differs = np.unpackbits(their_codes ^ codes, axis=1, count=hasher.n_bits) > 0
        firsts = differs
        if table.method == "rank-hash":  # a bit feeds the later ones of its stretch of 64
            firsts = differs & (differs.reshape(len(rows), -1, 64).cumsum(axis=2).reshape(differs.shape) == 1)
        same_planes = (their_planes == planes).all(axis=(1, 2)).mean()
        furthest = (f"{relative[bits].max(initial=0):.0e}" for bits in (firsts, differs))
        row(table.name, target, int(differs.any(axis=1).sum()), *furthest, float(same_planes))


PARTS = {
    "fit": (Table.hasher, ENCODED, ""),
    "load": (load_table, SEARCHED, ""),
    "search": (search, SEARCHED, f"queries, table, {SEARCHES}"),
    "sizes": (sizes, SEARCHED, "table, MB: codes, index, table"),
    "encoding": (encoding, ENCODED, "model, ms: among many, alone, planes, first call, script MB, binary_quantize ms"),
    "agreement": (agreement, ENCODED, "model, target, rows that differ, their first bits' values, all bits', planes"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--only", default="", help="a pattern for the tables' names, such as glosses_itq")
    arguments = parser.parse_args()
    for part in arguments.parts:
        measure, tables, heading = PARTS[part]
        if heading:
            row(*heading.split(", "))
        for table in tables:
            if re.search(arguments.only, table.name):
                measure(table)
