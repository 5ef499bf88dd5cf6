"""A collection as a sqlite-vec database: its rows, its model's fingerprint, and the statements that use them."""

import re
from contextlib import closing
from pathlib import Path

from evohash.export.encoder import N_PLANES
from evohash.export.fields import spelled
from evohash.export.rows import ExportRows
from evohash.export.sql import SHORTLIST, Statement, quoted
from evohash.hashers.names import method_of
from evohash.runtime.extras import require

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


def write_sqlite_vec(rows: ExportRows, path: Path) -> None:
    # Python's own sqlite3 is often built without the means to load an extension.
    apsw, sqlite_vec = (require(module, "sqlite-vec", "Writing for sqlite-vec") for module in ("apsw", "sqlite_vec"))
    table, hasher = _quoted_table(rows.table), rows.state.hasher
    columns = {
        "id": f"id {'text' if rows.has_text_ids else 'integer'} primary key",
        "code": f"code bit[{8 * rows.width}]",
    }
    if rows.has_vectors:
        columns["embedding"] = "+embedding blob"  # stored apart, so that a search of the codes does not read it
    insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES (?, vec_bit(?){', ?' * (len(columns) - 2)})"
    about = hasher.fingerprint_, method_of(hasher), int(rows.n_bits), str(hasher.metric)
    # vec0's own columns take neither every name nor a missing value. With no type, a column keeps each value's.
    fields, headings = quoted(f"{rows.table}_fields"), list(map(quoted, rows.field_headings("sqlite-vec")))
    listed = statements(rows.table, hasher.metric, has_vectors=rows.has_vectors)
    try:
        with closing(apsw.Connection(str(path.absolute()))) as database:
            database.enable_load_extension(True)
            database.load_extension(sqlite_vec.loadable_path())
            database.pragma("journal_mode", "off")  # the file is renamed into place only when it is whole
            with database:
                database.execute(f"CREATE VIRTUAL TABLE {table} USING vec0({', '.join(columns.values())})")
                model, queries = quoted(f"{rows.table}_model"), quoted(f"{rows.table}_statements")
                database.execute(f"CREATE TABLE {model} (fingerprint text, method text, n_bits integer, metric text)")
                database.execute(f"INSERT INTO {model} VALUES (?, ?, ?, ?)", about)
                database.execute(f"CREATE TABLE {queries} (name text, purpose text, sql text)")
                database.executemany(f"INSERT INTO {queries} VALUES (?, ?, ?)", [(n, *listed[n]) for n in listed])
                if headings:
                    database.execute(f"CREATE TABLE {fields} ({columns['id']}, {', '.join(headings)})")
                for block in rows.blocks_for("sqlite-vec", allows_nul=False):
                    cells = [block.ids, map(bytes, block.codes)]
                    if block.vectors is not None:
                        cells.append(map(bytes, block.float32_vectors("sqlite-vec")))
                    database.executemany(insert, zip(*cells, strict=True))
                    if headings:
                        values = zip(block.ids, *(map(spelled, own) for own in block.fields), strict=True)
                        database.executemany(f"INSERT INTO {fields} VALUES (?{', ?' * len(headings)})", values)
    except apsw.Error as error:
        raise OSError(f"SQLite could not write the export in {path.parent}: {error}") from error
