"""Ids and codes as a sqlite-vec database or a psql script for pgvector, and the queries that search them."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np

from evohash.export.rows import ExportRows, hex_codes
from evohash.runtime.extras import require

_NAME = "[A-Za-z_][A-Za-z0-9_]{0,62}"
_LONGEST_KEY_BYTES = 2000  # PostgreSQL's B-tree refuses entries past about 2,700
# If COPY fails, psql may read the data as commands. In octal, these characters cannot start or end one.
_COPY_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), *b"\\;"]}

_PSQL_HEAD = """\
-- {n_rows:,} {n_bits}-bit codes from evohash. Load them with: psql DATABASE -f THIS_FILE
-- In the queries, $1 is a query's code from the same model's transform_queries, as a string of {n_bits} 0s and 1s:
--     "".join(map(str, numpy.unpackbits(code, count={n_bits})))
-- Leave it without a cast: ::bit keeps only its first bit.
-- The 10 nearest:
--     {nearest}
-- All within 2 bits (the + 0 keeps the index below from cutting the list short):
--     SELECT id, code <~> $1 AS distance FROM {table} WHERE code <~> $1 <= 2 ORDER BY (code <~> $1) + 0, id;
-- An optional index makes the first query faster but approximate, and caps its rows at hnsw.ef_search (40):
--     CREATE INDEX ON {table} USING hnsw (code bit_hamming_ops);
\\set ON_ERROR_STOP on
SET client_encoding = 'UTF8';
BEGIN;
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE {table} (id {id_type} NOT NULL, code bit({n_bits}) NOT NULL);
COPY {table} (id, code) FROM stdin;
"""


def nearest_query(format: str, table: str) -> str:
    """The SQL for the 10 nearest rows to the code that is its one parameter."""
    if format == "pgvector":
        return f"SELECT id, code <~> $1 AS distance FROM {_quoted(table, schema=True)} ORDER BY distance LIMIT 10;"
    return f"SELECT id, distance FROM {_quoted(table)} WHERE code MATCH vec_bit(?) AND k = 10 ORDER BY distance;"


def _quoted(table: str, *, schema: bool = False) -> str:
    pattern = rf"({_NAME}\.)?{_NAME}" if schema else f"(?!(?i:sqlite_)){_NAME}"
    if not isinstance(table, str) or not re.fullmatch(pattern, table):
        other = "; a schema and a dot may come first" if schema else " or sqlite_"
        raise ValueError(
            f"The table cannot be named {table!r}. Use up to 63 letters, digits and underscores that do not start "
            f"with a digit{other}."
        )
    return ".".join(f'"{part}"' for part in table.split("."))


def write_sqlite_vec(rows: ExportRows, path: Path) -> None:
    # Python's own sqlite3 is often built without the means to load an extension.
    apsw, sqlite_vec = (require(module, "sqlite-vec", "Writing for sqlite-vec") for module in ("apsw", "sqlite_vec"))
    table, id_type = _quoted(rows.table), "text" if rows.has_text_ids else "integer"
    try:
        with closing(apsw.Connection(str(path.absolute()))) as database:
            database.enable_load_extension(True)
            database.load_extension(sqlite_vec.loadable_path())
            database.pragma("journal_mode", "off")  # the file is renamed into place only when it is whole
            with database:
                columns = f"id {id_type} primary key, code bit[{8 * rows.width}]"
                database.execute(f"CREATE VIRTUAL TABLE {table} USING vec0({columns})")
                for ids, codes in rows.blocks_for("sqlite-vec", allows_nul=False):
                    values = zip(ids, map(bytes, codes), strict=True)
                    database.executemany(f"INSERT INTO {table} (id, code) VALUES (?, vec_bit(?))", values)
    except apsw.Error as error:
        raise OSError(f"SQLite could not write the export in {path.parent}: {error}") from error


def write_pgvector(rows: ExportRows, path: Path) -> None:
    table, longest = _quoted(rows.table, schema=True), 0
    head = _PSQL_HEAD.format(
        n_rows=rows.n_rows,
        n_bits=rows.n_bits,
        table=table,
        id_type="text" if rows.has_text_ids else "bigint",
        nearest=nearest_query("pgvector", rows.table),
    )
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(head)
        for ids, codes in rows.blocks_for("PostgreSQL", allows_nul=False):
            if rows.has_text_ids:
                longest = max(longest, *(len(name.encode()) for name in ids))
                ids = [name.translate(_COPY_ESCAPES) for name in ids]
            file.writelines(map("{}\t{}\n".format, ids, _bit_strings(codes, rows.n_bits)))
        key = "PRIMARY KEY (id)" if longest <= _LONGEST_KEY_BYTES else "EXCLUDE USING hash (id WITH =)"
        file.write(f"\\.\nALTER TABLE {table} ADD {key};\nCOMMIT;\nANALYZE {table};\n")


def _bit_strings(codes: np.ndarray, n_bits: int) -> list[str]:
    if n_bits % 4 == 0:
        return ["x" + digits[: n_bits // 4] for digits in hex_codes(codes)]
    digits = np.unpackbits(codes, axis=1, count=n_bits) + ord("0")
    return digits.view(f"S{n_bits}").ravel().astype(str).tolist()
