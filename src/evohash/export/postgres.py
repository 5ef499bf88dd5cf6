"""A collection's rows as a script for PostgreSQL with pgvector."""

import re
from pathlib import Path

import numpy as np

from evohash.export.fields import Column
from evohash.export.postgres_statements import EXTENSION, LONGEST_NAME, MOST_DIMENSIONS, head, names_for, of_vectors
from evohash.export.rows import ExportRows, hex_codes, vector_texts
from evohash.export.sql import quoted
from evohash.files.fields import Value, without_dates
from evohash.runtime.extras import import_late

_LONGEST_KEY_BYTES = 2000  # PostgreSQL's B-tree refuses entries past about 2,700
# If COPY fails, psql may read the data as commands. In octal, these characters cannot start or end one.
_COPY_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), *b"\\;"]}
_TYPES = {"integer": "bigint", "float": "double precision", "fine stamp": "text"}  # its own end at microseconds
# PostgreSQL's system columns, and a name in the listed queries.
_RESERVED = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "planes")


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
    if rows.has_codes:
        comment, before_rows, after_rows = import_late("evohash.export.postgres_routines").around_rows(rows, names)
    else:
        listed = of_vectors(names, rows.metric, rows.n_dimensions) if rows.has_vectors else {}
        comment, before_rows, after_rows = head(f"{rows.n_rows:,} rows, for the {rows.metric} metric", listed), "", ""
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(
            f"{comment}\\set ON_ERROR_STOP on\nSET client_encoding = 'UTF8';\nBEGIN;\n"
            + EXTENSION * (rows.has_codes or rows.has_vectors)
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


def _bit_strings(codes: np.ndarray, n_bits: int) -> list[str]:
    if n_bits % 4 == 0:
        return ["x" + digits[: n_bits // 4] for digits in hex_codes(codes)]
    digits = np.unpackbits(codes, axis=1, count=n_bits) + ord("0")
    return digits.view(f"S{n_bits}").ravel().astype(str).tolist()
