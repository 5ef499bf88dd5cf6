"""The routines around an encoder in PostgreSQL: those that keep a column of codes filled, and models apart.

A column of codes names its model in its comment. Queries check that, and so does the loading of another encoder.
"""

import re
from hashlib import sha256

from evohash.export.encoder import Encoder
from evohash.export.postgres_encoder import encoder_functions
from evohash.export.sql import quoted
from evohash.hashers.base import Hasher

MODEL_MARK, _UNFINISHED, _ROUTINE_MARK = "evohash model ", " (unfinished)", "Written by evohash"
LONGEST_NAME = 63  # in bytes; PostgreSQL cuts the rest off
_LONGEST_PREFIX = LONGEST_NAME - len("_encode_query")
_ENCODER = ("fingerprint", "encode", "encode_query", "query_planes", "weights", "feed_back")
_AROUND_IT = ("check", "attach", "attach_live", "fill")
_MARKED_COLUMNS = f"""\
SELECT objsubid, substr(description, {len(MODEL_MARK) + 1}) AS model FROM pg_description
        WHERE objoid = to_regclass('{{table}}') AND classoid = 'pg_class'::regclass AND objsubid > 0
            AND description LIKE '{MODEL_MARK}%'"""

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
    ) AS marked WHERE model NOT LIKE '{{model}}%';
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
    IF to_regclass('{{table}}') IS NULL THEN
        RAISE 'There is no table {{table}}, which these functions serve.'
        USING HINT = 'If it was renamed, export the encoder with --table NEW_NAME, load it, and call those functions.';
    ELSIF stored IS NULL THEN
        RAISE '{{table}} has no column of evohash codes.' USING HINT = '{{attach}} makes one.';
    ELSIF stored LIKE '%{_UNFINISHED}%' THEN
        RAISE 'Some rows of {{table}} have no code yet.' USING HINT = 'Let {{attach_live}} end, or call it again.';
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
    EXECUTE format('COMMENT ON COLUMN {{table}}.%I IS ''{MODEL_MARK}{{model}}''', code_column);
END
$$"""
# The trigger names the two columns. So one function serves any table, and every script brings it for a restored one.
_FILL = """\
RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    vectors name;
    codes name;
    code text;
BEGIN
    SELECT source.attname, target.attname INTO vectors, codes FROM pg_trigger
    JOIN pg_attribute AS source ON source.attrelid = tgrelid AND source.attnum = tgattr[0]
    JOIN pg_attribute AS target ON target.attrelid = tgrelid AND target.attnum = tgattr[1]
    WHERE tgrelid = TG_RELID AND tgname = TG_NAME;
    EXECUTE format('SELECT {encode}(($1).%I::vector)::text', vectors) INTO code USING NEW;
    RETURN jsonb_populate_record(NEW, jsonb_build_object(codes, code));
END
$$"""
# It names the column of codes too, and so is dropped with it.
TRIGGER = (
    "CREATE TRIGGER fill_code BEFORE INSERT OR UPDATE OF {columns} ON {table} FOR EACH ROW EXECUTE FUNCTION {fill}()"
)
# A procedure that commits may not set its own search_path.
_ATTACH_LIVE = f"""\
LANGUAGE plpgsql AS $$
DECLARE
    lacks_code text := format('%I IS NULL AND %I IS NOT NULL', code_column, vector_column);
    mark text := 'COMMENT ON COLUMN {{table}}.%I IS ''{MODEL_MARK}{{model}}%s''';
    place record;
    is_unfilled boolean;
BEGIN
    IF NOT EXISTS (
        SELECT FROM ({_MARKED_COLUMNS}) AS marked
        JOIN pg_attribute ON attrelid = to_regclass('{{table}}') AND attnum = objsubid AND attname = code_column
    ) OR NOT EXISTS ( -- only a call with the same two columns goes on where another stopped
        SELECT FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid AND attnum = tgattr[0]
        WHERE tgrelid = to_regclass('{{table}}') AND tgname = 'fill_code' AND attname = vector_column
    ) THEN
        -- A column that does not fit must fail here, and not in every later INSERT.
        EXECUTE format('SELECT {{encode}}(%1$I::vector) FROM {{table}} WHERE %1$I IS NOT NULL LIMIT 1', vector_column);
        EXECUTE format('ALTER TABLE {{table}} ADD COLUMN %I bit({{n_bits}})', code_column);
        EXECUTE format(mark, code_column, '{_UNFINISHED}');
        EXECUTE format('{TRIGGER.replace("{columns}", "%I, %I")}', vector_column, code_column);
        COMMIT;
    END IF;
    LOOP -- again, since a row that another session updates moves to a new place
        FOR place IN EXECUTE 'SELECT tableoid, ctid FROM {{table}} WHERE ' || lacks_code LOOP
            SET LOCAL synchronous_commit = off;
            EXECUTE format(
                'UPDATE {{table}} SET %1$I = NULL WHERE tableoid = $1 AND ctid = $2 AND %2$s RETURNING %1$I IS NULL',
                code_column, lacks_code
            ) INTO is_unfilled USING place.tableoid, place.ctid;
            IF is_unfilled THEN
                RAISE 'The trigger fill_code does not run on {{table}}.' USING HINT = 'Enable it, and call again.';
            END IF;
            COMMIT; -- one lock at a time can cause no deadlock
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
    EXECUTE format(mark, code_column, '');
END
$$"""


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


def routines(hasher: Hasher, names: dict[str, str], encoder: Encoder | None) -> str:
    """The statements that create them, after one that refuses to replace what is not ours or is still in use."""
    fields = names | {"model": hasher.fingerprint_, "n_bits": hasher.n_bits}
    texts = {f"{names['check']}(fingerprint text)": _CHECK.format(**fields)}
    if encoder:
        constant = f"RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$SELECT '{encoder.fingerprint}'$$"
        texts |= {f"{names['fingerprint']}()": constant} | encoder_functions(encoder, names)
        for name, template in {"attach": _ATTACH, "attach_live": _ATTACH_LIVE}.items():
            texts[f"{names[name]}(vector_column text, code_column text DEFAULT 'code')"] = template.format(**fields)
        texts[f"{names['fill']}()"] = _FILL.format(**fields)
    signatures = ", ".join(f"'{_signature(head)}'" for head in texts)
    return _GUARD.format(signatures=signatures, has_encoder=encoder is not None, **fields) + "".join(
        f"CREATE OR REPLACE {'FUNCTION' if rest.startswith('RETURNS') else 'PROCEDURE'} {head}\n{rest};\n"
        f"COMMENT ON ROUTINE {_signature(head)} IS '{_ROUTINE_MARK}';\n"
        for head, rest in texts.items()
    )


def _signature(head: str) -> str:
    """Without the arguments' names and defaults."""
    name, arguments = head.split("(")
    return f"{name}(" + re.sub(r"\w+ ([\w\[\]]+)( DEFAULT [^,)]+)?", r"\1", arguments)
