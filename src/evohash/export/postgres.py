"""Scripts for PostgreSQL with pgvector: a collection's table with its encoder, or an encoder for the user's table."""

import re
from pathlib import Path

import numpy as np

from evohash.export import postgres_statements
from evohash.export.encoder import EXPORTED_METHODS
from evohash.export.fields import Column
from evohash.export.postgres_encoder import MOST_DIMENSIONS, postgres_encoder_of
from evohash.export.postgres_routines import LONGEST_NAME, MODEL_MARK, TRIGGER, names_for, routines
from evohash.export.rows import ExportRows, hex_codes, vector_texts
from evohash.export.sql import Statement, quoted
from evohash.files.fields import Value, without_dates
from evohash.hashers.base import Hasher
from evohash.hashers.names import method_of
from evohash.runtime.wording import note

_EXTENSION = "CREATE EXTENSION IF NOT EXISTS vector;\n"
_LONGEST_KEY_BYTES = 2000  # PostgreSQL's B-tree refuses entries past about 2,700
# If COPY fails, psql may read the data as commands. In octal, these characters cannot start or end one.
_COPY_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), *b"\\;"]}
_TYPES = {"integer": "bigint", "float": "double precision", "fine stamp": "text"}  # its own end at microseconds
# PostgreSQL's system columns, and a name in the listed queries.
_RESERVED = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "planes")


def encoder_script(hasher: Hasher, table: str) -> str:
    """Plain SQL, with none of psql's own commands, so that a tool for migrations can run it."""
    names, encoder = names_for(table), postgres_encoder_of(hasher)
    statements = postgres_statements.attaching(names, hasher.n_bits)
    statements |= postgres_statements.statements(names, hasher.metric, has_encoder=True, has_vectors=True)
    head = _head(f"The encoder for the table {names['table']}, {_origin(hasher)}", statements)
    return f"{head}BEGIN;\n{_EXTENSION}{routines(hasher, names, encoder)}COMMIT;\n"


def write_pgvector(rows: ExportRows, path: Path) -> None:
    names, longest = names_for(rows.table), 0
    table, columns = names["table"], {"id": "text" if rows.has_text_ids else "bigint"}
    columns |= {"code": f"bit({rows.n_bits})"} if rows.has_codes else {}
    if rows.has_vectors:
        if rows.n_dimensions > MOST_DIMENSIONS:
            raise ValueError(f"pgvector holds at most {MOST_DIMENSIONS:,} dimensions. Export no vectors.")
        columns["embedding"] = f"vector({rows.n_dimensions})"
    columns = {name: f"{kind} NOT NULL" for name, kind in columns.items()}
    field_types = rows.field_columns()
    columns |= zip(_field_columns(rows), map(_sql_type, field_types), strict=True)
    head, before_rows, after_rows = _around_rows(rows, names)
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(
            f"{head}\\set ON_ERROR_STOP on\nSET client_encoding = 'UTF8';\nBEGIN;\n"
            + _EXTENSION * (rows.has_codes or rows.has_vectors)
            + f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in columns.items())});\n"
            + f"{before_rows}COPY {table} ({', '.join(columns)}) FROM stdin;\n"
        )
        for block in rows.blocks_for("PostgreSQL"):
            texts = [list(map(_copy_text if rows.has_text_ids else str, block.ids))]
            if rows.has_text_ids:
                longest = max(longest, *(len(name.encode()) for name in block.ids))
            if block.codes is not None:
                texts.append(_bit_strings(block.codes, rows.n_bits))
            if block.vectors is not None:
                texts.append(vector_texts(block.float32_vectors("pgvector")))
            for values, column in zip(block.fields, field_types, strict=True):
                texts.append([_copy_text(column.typed(value)) for value in values])
            file.writelines("\t".join(row) + "\n" for row in zip(*texts, strict=True))
        key = "PRIMARY KEY (id)" if longest <= _LONGEST_KEY_BYTES else "EXCLUDE USING hash (id WITH =)"
        file.write(f"\\.\nALTER TABLE {table} ADD {key};\n{after_rows}COMMIT;\nANALYZE {table};\n")


def _around_rows(rows: ExportRows, names: dict[str, str]) -> tuple[str, str, str]:
    """The script's opening comment, and what a model needs before and after the rows."""
    if not rows.has_codes:
        listed = postgres_statements.of_vectors(names, rows.metric, rows.n_dimensions) if rows.has_vectors else {}
        return _head(f"{rows.n_rows:,} rows from evohash, for the {rows.metric} metric", listed), "", ""
    hasher, encoder = rows.state.hasher, None
    if method_of(hasher) in EXPORTED_METHODS:
        try:
            encoder = postgres_encoder_of(hasher)
        except ValueError as error:  # a table of codes is of use without one
            note(f"The script holds no encoder. {error}")
    contents = {"has_encoder": encoder is not None, "has_vectors": rows.has_vectors}
    statements = {"insert": postgres_statements.insert(names, **contents)}
    statements |= postgres_statements.statements(names, rows.metric, **contents)
    mark = f"COMMENT ON COLUMN {names['table']}.code IS '{MODEL_MARK}{hasher.fingerprint_}';\n"
    trigger = TRIGGER.format(**names, columns="embedding, code") + ";\n" if all(contents.values()) else ""
    head = _head(f"{rows.n_rows:,} codes, {_origin(hasher)}", statements)
    return head, mark + routines(hasher, names, encoder), trigger


def _field_columns(rows: ExportRows) -> list[str]:
    headings = rows.field_headings("PostgreSQL", _RESERVED)
    for name, heading in zip(rows.names, headings, strict=True):
        if len(heading.encode()) > LONGEST_NAME:
            raise ValueError(
                f"The field {name!a} has a name of over {LONGEST_NAME} bytes, which PostgreSQL would cut. Leave it out."
            )
    return list(map(quoted, headings))


def _sql_type(column: Column) -> str:
    stamp = "timestamptz" if column.zone else "timestamp"
    return (stamp if column.type == "stamp" else _TYPES.get(column.type, column.type)) + "[]" * column.is_list


def _copy_text(value: Value) -> str:
    if isinstance(value := without_dates(value), list):
        items = ("NULL" if item is None else '"' + re.sub(r'["\\]', r"\\\g<0>", str(item)) + '"' for item in value)
        value = "{" + ",".join(items) + "}"
    return "\\N" if value is None else str(value).translate(_COPY_ESCAPES)


def _origin(hasher: Hasher) -> str:
    return f"from evohash model {hasher.fingerprint_}: {hasher.n_bits} bits, for the {hasher.metric} metric"


def _head(contents: str, statements: dict[str, Statement]) -> str:
    lines = [
        f"{contents}.",
        "It needs PostgreSQL 13 and pgvector 0.7, or later. Load it: psql DATABASE -v ON_ERROR_STOP=1 -f THIS_FILE",
    ]
    for purpose, sql in statements.values():
        lines += ["", f"{purpose}:", *(f"    {line}" for line in sql.split("\n"))]
    return "".join(f"-- {line}".rstrip() + "\n" for line in lines)


def _bit_strings(codes: np.ndarray, n_bits: int) -> list[str]:
    if n_bits % 4 == 0:
        return ["x" + digits[: n_bits // 4] for digits in hex_codes(codes)]
    digits = np.unpackbits(codes, axis=1, count=n_bits) + ord("0")
    return digits.view(f"S{n_bits}").ravel().astype(str).tolist()
