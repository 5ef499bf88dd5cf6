"""A collection as a sqlite-vec database: its rows, the fingerprint of any model, and the statements that use them."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from evohash.export.fields import spelled
from evohash.export.rows import ExportRows
from evohash.export.sql import N_PLANES, SHORTLIST, Statement, quoted
from evohash.hashers.names import method_of
from evohash.runtime.extras import require

_MOST_DIMENSIONS = 8192  # of a vec0 table
_NEAR_ROWS = 400  # outside a MATCH, vec0 reads its rows one by one, which is far slower

# sqlite-vec has no inner product. A vector's length is its distance from zeros.
_DISTANCES = {
    "euclidean": "vec_distance_l2(embedding, :vector)",
    "cosine": "coalesce(vec_distance_cosine(embedding, :vector), 1)",
    "dot": "coalesce(vec_distance_cosine(embedding, :vector) - 1, 0)\n"
    "    * vec_distance_l2(embedding, zeroblob(length(:vector))) * vec_distance_l2(:vector, zeroblob(length(:vector)))",
}
# A query cannot raise an error of its own, but the one about a bad JSON path quotes the path.
_CHECK = """(
    SELECT iif(fingerprint = :fingerprint, {result},
        json_extract('0', 'the codes are of evohash model ' || fingerprint))
    FROM {model}
)"""


def _quoted_table(table: str) -> str:
    if not isinstance(table, str) or not re.fullmatch("(?!(?i:sqlite_))[A-Za-z_][A-Za-z0-9_]{0,62}", table):
        raise ValueError(
            f"The table cannot be named {table!r}. Use up to 63 letters, digits and underscores that do not start "
            "with a digit or sqlite_."
        )
    return quoted(table)


def statements(table: str, metric: str, *, has_vectors: bool) -> dict[str, Statement]:
    """Each takes `:fingerprint`, that of the model which made its `:code` and planes."""
    codes, model = _quoted_table(table), quoted(f"{table}_model")

    def checked(result: object) -> str:
        return _CHECK.format(result=result, model=model)

    def reranked(shortlist: str) -> str:
        return (
            f"WITH shortlist AS MATERIALIZED (SELECT id, embedding FROM {shortlist})\n"
            f"SELECT id, {_DISTANCES[metric]} AS distance FROM shortlist ORDER BY distance LIMIT 10;"
        )

    columns, values = ("id, code, embedding", ", :vector") if has_vectors else ("id, code", "")
    matching = f"{codes} WHERE code MATCH vec_bit(:code) AND k ="
    planes = "\n    + ".join(
        f"{2**j} * vec_distance_hamming(vec_bit(code), vec_bit(:plane{j}))" for j in range(N_PLANES)
    )
    by_planes = (
        f"WITH near AS MATERIALIZED (SELECT id, code FROM {matching} {checked(_NEAR_ROWS)})\n"
        f"SELECT id FROM near ORDER BY\n    {planes}\nLIMIT {SHORTLIST}"
    )
    found = {
        "insert": Statement(
            "A new row", f"INSERT INTO {codes} ({columns}) VALUES (:id, vec_bit({checked(':code')}){values});"
        ),
        "nearest": Statement(
            "The 10 nearest by Hamming distance. k is at most 4,096",
            f"SELECT id, distance FROM {matching} {checked(10)} ORDER BY distance;",
        ),
        "planes": Statement(
            f"A shortlist by planes, among the {_NEAR_ROWS} nearest by Hamming distance", f"{by_planes};"
        ),
    }
    if has_vectors:
        found["hamming"] = Statement(
            "A shortlist by Hamming distance, re-ranked", reranked(f"{matching} {checked(SHORTLIST)}")
        )
        found["planes"] = Statement(
            f"{found['planes'].purpose}, re-ranked", reranked(f"({by_planes}) CROSS JOIN {codes} USING (id)")
        )
    return found


def _of_vectors(rows: ExportRows, definition: str) -> tuple[str, dict[str, Statement]]:
    """Without codes. A MATCH ranks wrongly by "dot", and by "cosine" beside a row of zeros: those get a plain table."""
    table, distance = quoted(rows.table), _DISTANCES[rows.metric]
    create = f"CREATE TABLE {table} ({definition}, embedding blob)"
    nearest = f"SELECT id, {distance} AS distance FROM {table} ORDER BY distance LIMIT 10;"
    has_zeros = rows.metric == "cosine" and not all(b.float32_vectors("sqlite-vec").any(1).all() for b in rows.blocks())
    if rows.metric != "dot" and not has_zeros and rows.n_dimensions <= _MOST_DIMENSIONS:
        column = f"embedding float[{rows.n_dimensions}]" + " distance_metric=cosine" * (rows.metric == "cosine")
        create = f"CREATE VIRTUAL TABLE {table} USING vec0({definition}, {column})"
        nearest = f"SELECT id, distance FROM {table} WHERE embedding MATCH :vector AND k = 10 ORDER BY distance;"
    insert = Statement("A new row", f"INSERT INTO {table} (id, embedding) VALUES (:id, :vector);")
    return create, {"insert": insert, "nearest": Statement("The 10 nearest", nearest)}


def _create_tables(database: Any, rows: ExportRows, id_column: str) -> None:
    if rows.has_codes:
        # The vectors are stored apart, so that a search of the codes does not read them.
        columns = f"{id_column}, code bit[{8 * rows.width}]" + ", +embedding blob" * rows.has_vectors
        create = f"CREATE VIRTUAL TABLE {quoted(rows.table)} USING vec0({columns})"
        listed = statements(rows.table, rows.metric, has_vectors=rows.has_vectors)
        hasher, model = rows.state.hasher, quoted(f"{rows.table}_model")
        about = hasher.fingerprint_, method_of(hasher), int(rows.n_bits), str(rows.metric)
        database.execute(f"CREATE TABLE {model} (fingerprint text, method text, n_bits integer, metric text)")
        database.execute(f"INSERT INTO {model} VALUES (?, ?, ?, ?)", about)
    else:
        create, listed = _of_vectors(rows, id_column)
    queries = quoted(f"{rows.table}_statements")
    database.execute(f"{create}; CREATE TABLE {queries} (name text, purpose text, sql text)")
    database.executemany(f"INSERT INTO {queries} VALUES (?, ?, ?)", [(name, *listed[name]) for name in listed])


def write_sqlite_vec(rows: ExportRows, path: Path) -> None:
    # Python's own sqlite3 is often built without the means to load an extension.
    apsw, sqlite_vec = (require(module, "sqlite-vec", "Writing for sqlite-vec") for module in ("apsw", "sqlite_vec"))
    table, id_column = _quoted_table(rows.table), f"id {'text' if rows.has_text_ids else 'integer'} primary key"
    marks = {"code": "vec_bit(?)"} if rows.has_codes else {}
    marks |= {"embedding": "?"} if rows.has_vectors else {}
    insert = f"INSERT INTO {table} (id, {', '.join(marks)}) VALUES (?, {', '.join(marks.values())})"
    # vec0's own columns take neither every name nor a missing value. With no type, a column keeps each value's.
    fields, headings = quoted(f"{rows.table}_fields"), list(map(quoted, rows.field_headings("sqlite-vec")))
    try:
        with closing(apsw.Connection(str(path.absolute()))) as database:
            database.enable_load_extension(True)
            database.load_extension(sqlite_vec.loadable_path())
            database.pragma("journal_mode", "off")  # the file is renamed into place only when it is whole
            with database:
                if marks:
                    _create_tables(database, rows, id_column)
                if headings:
                    database.execute(f"CREATE TABLE {fields} ({', '.join([id_column, *headings])})")
                for block in rows.blocks_for("sqlite-vec"):
                    arrays = [] if block.codes is None else [block.codes]
                    arrays += [block.float32_vectors("sqlite-vec")] if rows.has_vectors else []
                    if marks:
                        database.executemany(insert, zip(block.ids, *(map(bytes, own) for own in arrays), strict=True))
                    if headings:
                        values = zip(block.ids, *(map(spelled, own) for own in block.fields), strict=True)
                        database.executemany(f"INSERT INTO {fields} VALUES (?{', ?' * len(headings)})", values)
    except apsw.Error as error:
        raise OSError(f"SQLite could not write the export in {path.parent}: {error}") from error
