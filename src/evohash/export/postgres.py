"""Scripts for PostgreSQL with pgvector: a collection's table with its encoder, or an encoder for the user's table.

A column of codes names its model in its comment. Queries check that, and so does the loading of another encoder.
"""

import re
from pathlib import Path

import numpy as np

from evohash.export import postgres_statements
from evohash.export.encoder import EXPORTED_METHODS, Encoder, method_name
from evohash.export.postgres_encoder import MOST_DIMENSIONS, encoder_functions, postgres_encoder_of
from evohash.export.postgres_names import names_for
from evohash.export.rows import ExportRows, hex_codes, vector_texts
from evohash.export.sql import Statement
from evohash.files.table import note
from evohash.hashers.base import Hasher

_LONGEST_KEY_BYTES = 2000  # PostgreSQL's B-tree refuses entries past about 2,700
# If COPY fails, psql may read the data as commands. In octal, these characters cannot start or end one.
_COPY_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), *b"\\;"]}
_MODEL_MARK, _ROUTINE_MARK = "evohash model ", "Written by evohash"
_MARKED_COLUMNS = f"""\
SELECT objsubid, substr(description, {len(_MODEL_MARK) + 1}) AS model FROM pg_description
        WHERE objoid = to_regclass('{{table}}') AND classoid = 'pg_class'::regclass AND objsubid > 0
            AND description LIKE '{_MODEL_MARK}%'"""

_GUARD = f"""\
DO $$
DECLARE
    other text;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'vector' AND extversion ~ '^0[.][0-6][.]') THEN
        RAISE 'Codes need pgvector 0.7 or later.' USING HINT = 'Install it, and ALTER EXTENSION vector UPDATE.';
    END IF;
    SELECT routine INTO other FROM unnest(ARRAY[{{signatures}}]) AS routine
    WHERE to_regprocedure(routine) IS NOT NULL
        AND obj_description(to_regprocedure(routine), 'pg_proc') IS DISTINCT FROM '{_ROUTINE_MARK}';
    IF FOUND THEN
        RAISE '% exists, and evohash did not write it.', other USING HINT = 'Drop it, or name another table.';
    END IF;
    SELECT model INTO other FROM (
        {_MARKED_COLUMNS}
    ) AS marked WHERE model <> '{{model}}';
    IF FOUND THEN
        RAISE '{{table}} holds codes of evohash model %, and this is {{model}}.', other
        USING HINT = 'Drop the column of codes first. {{attach}} then makes a new one.';
    END IF;
    IF to_regprocedure('{{fingerprint}}()') IS NOT NULL AND {{has_encoder}} THEN
        IF {{fingerprint}}() <> '{{model}}' THEN
            DROP FUNCTION IF EXISTS {{encode}}(vector), {{fill}}();
        END IF;
    END IF;
    -- The functions keep this path, so it must not depend on who calls them.
    PERFORM set_config('search_path', string_agg(quote_ident(name), ', '), true)
    FROM unnest(current_schemas(false)) AS name;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS other = PG_EXCEPTION_DETAIL;
    RAISE 'The encoder of evohash model % is still in use, and this is {{model}}.', {{fingerprint}}()
    USING DETAIL = other, HINT = 'Drop what uses it, or name another table.';
END
$$;
"""
_CHECK = f"""\
RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT AS $$
DECLARE
    stored text := string_agg(DISTINCT model, ' and ') FROM (
        {_MARKED_COLUMNS}
    ) AS marked;
BEGIN
    IF stored IS NULL THEN
        RAISE '{{table}} has no column of evohash codes.' USING HINT = '{{attach}} makes one.';
    ELSIF stored IS DISTINCT FROM fingerprint THEN
        RAISE '{{table}} holds codes of evohash model %, but the encoder is model %.', stored, fingerprint
        USING HINT = 'Export the codes and the encoder from one model.';
    END IF;
    RETURN true;
END
$$"""
_ATTACH = f"""\
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    EXECUTE format(
        'ALTER TABLE {{table}} ADD COLUMN %I bit({{n_bits}}) GENERATED ALWAYS AS ({{encode}}(%I::vector)) STORED',
        code_column, vector_column
    );
    EXECUTE format('COMMENT ON COLUMN {{table}}.%I IS ''{_MODEL_MARK}{{model}}''', code_column);
END
$$"""
_FILL = """\
RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    NEW.code := {encode}(NEW.embedding);
    RETURN NEW;
END
$$"""
_TRIGGER = """\
CREATE TRIGGER fill_code BEFORE INSERT OR UPDATE OF embedding, code ON {table} FOR EACH ROW EXECUTE FUNCTION {fill}();
"""


def encoder_script(hasher: Hasher, table: str) -> str:
    """Plain SQL, with none of psql's own commands, so that a tool for migrations can run it."""
    names, encoder = names_for(table), postgres_encoder_of(hasher)
    statements = {"attach": postgres_statements.attach(names)}
    statements |= postgres_statements.statements(names, hasher.metric, has_encoder=True, has_vectors=True)
    head = _head(f"The encoder for the table {names['table']}", hasher, statements)
    return f"{head}BEGIN;\nCREATE EXTENSION IF NOT EXISTS vector;\n{_routines(hasher, names, encoder)}COMMIT;\n"


def write_pgvector(rows: ExportRows, path: Path) -> None:
    hasher, names, longest = rows.state.hasher, names_for(rows.table), 0
    table, columns = names["table"], {"id": "text" if rows.has_text_ids else "bigint", "code": f"bit({rows.n_bits})"}
    if rows.has_vectors:
        rows.check_dimensions("pgvector", MOST_DIMENSIONS)
        columns["embedding"] = f"vector({hasher.n_features_in_})"
    encoder = _encoder_if_possible(hasher)
    contents = {"has_encoder": encoder is not None, "has_vectors": rows.has_vectors}
    statements = {"insert": postgres_statements.insert(names, **contents)}
    statements |= postgres_statements.statements(names, hasher.metric, **contents)
    has_trigger = all(contents.values())
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(
            _head(f"{rows.n_rows:,} codes", hasher, statements)
            + "\\set ON_ERROR_STOP on\nSET client_encoding = 'UTF8';\nBEGIN;\nCREATE EXTENSION IF NOT EXISTS vector;\n"
            + f"CREATE TABLE {table} ({', '.join(f'{name} {kind} NOT NULL' for name, kind in columns.items())});\n"
            + f"COMMENT ON COLUMN {table}.code IS '{_MODEL_MARK}{hasher.fingerprint_}';\n"
            + _routines(hasher, names, encoder, has_trigger)
            + f"COPY {table} ({', '.join(columns)}) FROM stdin;\n"
        )
        for block in rows.blocks_for("PostgreSQL", allows_nul=False):
            cells = [list(map(str, block.ids)), _bit_strings(block.codes, rows.n_bits)]
            if rows.has_text_ids:
                longest = max(longest, *(len(name.encode()) for name in block.ids))
                cells[0] = [name.translate(_COPY_ESCAPES) for name in block.ids]
            if block.vectors is not None:
                cells.append(vector_texts(block.float32_vectors("pgvector")))
            file.writelines("\t".join(row) + "\n" for row in zip(*cells, strict=True))
        key = "PRIMARY KEY (id)" if longest <= _LONGEST_KEY_BYTES else "EXCLUDE USING hash (id WITH =)"
        file.write(f"\\.\nALTER TABLE {table} ADD {key};\n{_TRIGGER.format(**names) * has_trigger}")
        file.write(f"COMMIT;\nANALYZE {table};\n")


def _encoder_if_possible(hasher: Hasher) -> Encoder | None:
    """A table of codes is of use without one."""
    if method_name(hasher) in EXPORTED_METHODS:
        try:
            return postgres_encoder_of(hasher)
        except ValueError as error:
            note(f"The script holds no encoder. {error}")
    return None


def _head(contents: str, hasher: Hasher, statements: dict[str, Statement]) -> str:
    lines = [
        f"{contents}, from evohash model {hasher.fingerprint_}: {hasher.n_bits} bits, for the {hasher.metric} metric.",
        "It needs PostgreSQL 13 and pgvector 0.7, or later. Load it: psql DATABASE -v ON_ERROR_STOP=1 -f THIS_FILE",
    ]
    for purpose, sql in statements.values():
        lines += ["", f"{purpose}:", *(f"    {line}" for line in sql.split("\n"))]
    return "".join(f"-- {line}".rstrip() + "\n" for line in lines)


def _routines(hasher: Hasher, names: dict[str, str], encoder: Encoder | None, has_trigger: bool = False) -> str:
    fields = names | {"model": hasher.fingerprint_, "n_bits": hasher.n_bits}
    routines = {f"{names['check']}(fingerprint text)": _CHECK.format(**fields)}
    if encoder:
        constant = f"RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$SELECT '{encoder.fingerprint}'$$"
        routines |= {f"{names['fingerprint']}()": constant} | encoder_functions(encoder, names)
        routines[f"{names['attach']}(vector_column text, code_column text DEFAULT 'code')"] = _ATTACH.format(**fields)
    if has_trigger:
        routines[f"{names['fill']}()"] = _FILL.format(**fields)
    signatures = ", ".join(f"'{_signature(head)}'" for head in routines)
    return _GUARD.format(signatures=signatures, has_encoder=encoder is not None, **fields) + "".join(
        f"CREATE OR REPLACE {'FUNCTION' if rest.startswith('RETURNS') else 'PROCEDURE'} {head}\n{rest};\n"
        f"COMMENT ON ROUTINE {_signature(head)} IS '{_ROUTINE_MARK}';\n"
        for head, rest in routines.items()
    )


def _signature(head: str) -> str:
    """Without the arguments' names and defaults."""
    return re.sub(r"\w+ ([\w\[\]]+)( DEFAULT [^,)]+)?", r"\1", head)


def _bit_strings(codes: np.ndarray, n_bits: int) -> list[str]:
    if n_bits % 4 == 0:
        return ["x" + digits[: n_bits // 4] for digits in hex_codes(codes)]
    digits = np.unpackbits(codes, axis=1, count=n_bits) + ord("0")
    return digits.view(f"S{n_bits}").ravel().astype(str).tolist()
