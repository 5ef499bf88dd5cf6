"""The names in an export to PostgreSQL, and the statements that use it. It lists them, and the guide shows some."""

import re
from hashlib import sha256
from textwrap import indent

from evohash.export.sql import N_PLANES, SHORTLIST, Statement, quoted

EXTENSION = "CREATE EXTENSION IF NOT EXISTS vector;\n"
EF_SEARCH = 200
MOST_DIMENSIONS = 16_000  # of pgvector's type
LONGEST_NAME = 63  # in bytes; PostgreSQL cuts the rest off
_LONGEST_PREFIX = LONGEST_NAME - len("_encode_query")
_ENCODER = ("fingerprint", "encode", "encode_query", "query_planes", "weights", "feed_back")
_AROUND_IT = ("check", "attach", "attach_live", "fill")
_MOST_INDEXED_DIMENSIONS = 2000  # of pgvector's HNSW on its type vector

_DISTANCES = {"euclidean": "<->", "cosine": "<=>", "dot": "<#>"}
# The cast lets the column be an array of numbers.
_RERANKED = "SELECT id, embedding::vector {} $1 AS distance FROM (\n{}\n) AS shortlist ORDER BY distance LIMIT 10;"


def names_for(table: str) -> dict[str, str]:
    """For the templates: "table", and each function's name, which starts with the table's and is in its schema."""
    parts = table.split(".") if isinstance(table, str) else []
    # Only characters that need no escape in a string, a comment or a pattern of `format`, where the names stand.
    if len(parts) not in (1, 2) or not all(
        re.fullmatch(r"\w([\w -]*\w)?", part) and len(part.encode()) <= LONGEST_NAME for part in parts
    ):
        raise ValueError(
            f"The table cannot be named {table!r}. Use up to {LONGEST_NAME} bytes of letters, digits and underscores, "
            "with spaces or hyphens between them and no quotes; a schema and a dot may come first."
        )
    *schema, prefix = parts
    if len(encoded := prefix.encode()) > _LONGEST_PREFIX:
        prefix = encoded[: _LONGEST_PREFIX - 9].decode(errors="ignore") + "_" + sha256(encoded).hexdigest()[:8]
    names = {function: f"{prefix}_{function}" for function in (*_ENCODER, *_AROUND_IT)}
    if schema or not re.fullmatch("[a-z_][a-z0-9_]*", prefix):
        names = {function: quoted(*schema, name) for function, name in names.items()}
    return names | {"table": quoted(*parts)}


def head(contents: str, statements: dict[str, Statement]) -> str:
    lines = [
        f"{contents}.",
        "It needs PostgreSQL 13 and pgvector 0.7, or later. Load it: psql DATABASE -v ON_ERROR_STOP=1 -f THIS_FILE",
    ]
    for purpose, sql in statements.values():
        lines += ["", f"{purpose}:", *(f"    {line}" for line in sql.split("\n"))]
    return "".join(f"-- {line}".rstrip() + "\n" for line in lines)


def _first(count: int, columns: str, source: str, order: str) -> str:
    return f"SELECT {columns} FROM {source}\nORDER BY {order} LIMIT {count}"


def _reranked(metric: str, source: str, order: str) -> str:
    return _RERANKED.format(_DISTANCES[metric], indent(_first(SHORTLIST, "id, embedding", source, order), "    "))


def statements(names: dict[str, str], metric: str, *, has_encoder: bool, has_vectors: bool) -> dict[str, Statement]:
    """With an encoder in the database, the first parameter is a query's vector. Otherwise the program encodes."""
    table, found = names["table"], {}
    if has_encoder:
        check, code = f"{names['check']}({names['fingerprint']}())", f"(SELECT {names['encode_query']}($1))"
        with_planes, given = f"{table}, {names['query_planes']}($1) AS planes", "$1 is the query's vector"
    else:
        check, code = f"{names['check']}($3)", "$2"
        with_planes = f"{table}, CAST($2 AS varbit[]) AS planes"
        given = "$1 is the query's vector, $2 its {0}, and $3 the model's fingerprint"
    planes = " + ".join(f"{2**j} * (code <~> planes[{j + 1}])".removeprefix("1 * ") for j in range(N_PLANES))

    found["nearest"] = Statement(
        "The 10 nearest to a code. $1 is a query's code as 0s and 1s, with no cast, and $2 its model's fingerprint",
        f"SELECT id, code <~> $1 AS distance FROM {table} WHERE {names['check']}($2) ORDER BY distance LIMIT 10;",
    )
    found["within"] = Statement(
        "All within 2 bits of it. The + 0 keeps the index below from cutting the list short",
        f"SELECT id, code <~> $1 AS distance FROM {table} WHERE {names['check']}($2) AND code <~> $1 <= 2\n"
        "ORDER BY (code <~> $1) + 0, id;",
    )
    for name, (how, what, source, order) in {
        "hamming": ("Hamming distance", "code", table, f"code <~> {code}"),
        "planes": ("planes, which find more and read every code", "planes", with_planes, planes),
    }.items():
        if has_vectors:
            sql = _reranked(metric, f"{source} WHERE {check}", order)
            found[name] = Statement(f"A shortlist by {how}, re-ranked. {given.format(what)}", sql)
        elif has_encoder:
            sql = _first(SHORTLIST, "id", f"{source} WHERE {check}", order) + ";"
            found[name] = Statement(f"A shortlist by {how}. {given}", sql)
    found["index"] = Statement(
        "An index makes a shortlist by Hamming distance faster, but approximate",
        f"CREATE INDEX ON {table} USING hnsw (code bit_hamming_ops);",
    )
    found["settings"] = Statement(
        "The index gives at most so many rows, 40 unless told. Keep it at 4 times the shortlist, in each connection",
        f"SET hnsw.ef_search = {EF_SEARCH};",
    )
    if has_encoder and has_vectors:
        near = indent(_first(EF_SEARCH, "id, embedding, code", f"{table} WHERE {check}", f"code <~> {code}"), "    ")
        found["both"] = Statement(
            f"With the index, planes choose the shortlist among the rows that it gives. {given}",
            _reranked(metric, f"(\n{near}\n) AS near, {names['query_planes']}($1) AS planes", planes),
        )
    return found


def of_vectors(names: dict[str, str], metric: str, n_dimensions: int) -> dict[str, Statement]:
    """For a table without codes."""
    table, operators = names["table"], {"euclidean": "l2", "cosine": "cosine", "dot": "ip"}[metric]
    nearest = f"SELECT id, embedding {_DISTANCES[metric]} $1 AS distance FROM {table} ORDER BY distance LIMIT 10;"
    found = {"nearest": Statement("The 10 nearest. $1 is the query's vector", nearest)}
    if n_dimensions <= _MOST_INDEXED_DIMENSIONS:
        index = f"CREATE INDEX ON {table} USING hnsw (embedding vector_{operators}_ops);"
        found["index"] = Statement("An index makes that faster, but approximate", index)
    return found


def insert(names: dict[str, str], *, has_encoder: bool, has_vectors: bool) -> Statement:
    """Into a table that an export made."""
    table = names["table"]
    if has_encoder and has_vectors:
        return Statement("A new row. A trigger fills its code", f"INSERT INTO {table} (id, embedding) VALUES ($1, $2);")
    if has_encoder:
        return Statement(
            "A new row, from its id and its vector",
            f"INSERT INTO {table} (id, code) SELECT $1, {names['encode']}($2) "
            f"WHERE {names['check']}({names['fingerprint']}());",
        )
    columns, values = ("id, code, embedding", "$1, $2::varbit, $4") if has_vectors else ("id, code", "$1, $2::varbit")
    return Statement(
        "A new row. $2 is its code, and $3 the model's fingerprint" + ". $4 is its vector" * has_vectors,
        f"INSERT INTO {table} ({columns}) SELECT {values} WHERE {names['check']}($3);",
    )


def attaching(names: dict[str, str], n_bits: int) -> dict[str, Statement]:
    return {
        "attach": Statement(
            "Once: add the generated column code, made from the table's column of vectors. It locks the table",
            f"CALL {names['attach']}('embedding');",
        ),
        "attach_live": Statement(
            "Or, outside a transaction, while the table stays in use: a trigger and a plain column",
            f"CALL {names['attach_live']}('embedding');",
        ),
        "expression": Statement(
            "Instead of a column, an index of the codes. It serves queries that order by the same expression",
            f"CREATE INDEX ON {names['table']} USING hnsw "
            f"(({names['encode']}(embedding::vector)::bit({n_bits})) bit_hamming_ops);",
        ),
    }
