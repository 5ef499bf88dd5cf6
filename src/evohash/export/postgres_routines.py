"""What a model adds to a script for PostgreSQL: routines that keep a column of codes filled, and models apart.

A column of codes names its model in its comment. Queries check that, and so does the loading of another encoder.
"""

import re

from evohash.export import postgres_statements as sql
from evohash.export.encoder import EXPORTED_METHODS, Encoder
from evohash.export.postgres_encoder import encoder_functions, postgres_encoder_of
from evohash.export.rows import ExportRows
from evohash.hashers.base import Hasher
from evohash.hashers.names import method_of
from evohash.runtime.wording import note

MODEL_MARK, _UNFINISHED, _ROUTINE_MARK = "evohash model ", " (unfinished)", "Written by evohash"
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


def encoder_script(hasher: Hasher, table: str) -> str:
    """Plain SQL, with none of psql's own commands, so that a tool for migrations can run it."""
    names, encoder = sql.names_for(table), postgres_encoder_of(hasher)
    statements = sql.attaching(names, hasher.n_bits)
    statements |= sql.statements(names, hasher.metric, has_encoder=True, has_vectors=True)
    head = sql.head(f"The encoder for the table {names['table']}, {_origin(hasher)}", statements)
    return f"{head}BEGIN;\n{sql.EXTENSION}{_routines(hasher, names, encoder)}COMMIT;\n"


def around_rows(rows: ExportRows, names: dict[str, str]) -> tuple[str, str, str]:
    """The script's opening comment, and what the model needs before and after the rows."""
    hasher, encoder = rows.state.hasher, None
    if method_of(hasher) in EXPORTED_METHODS:
        try:
            encoder = postgres_encoder_of(hasher)
        except ValueError as error:  # a table of codes is of use without one
            note(f"The script holds no encoder. {error}")
    contents = {"has_encoder": encoder is not None, "has_vectors": rows.has_vectors}
    statements = {"insert": sql.insert(names, **contents)}
    statements |= sql.statements(names, rows.metric, **contents)
    mark = f"COMMENT ON COLUMN {names['table']}.code IS '{MODEL_MARK}{hasher.fingerprint_}';\n"
    trigger = TRIGGER.format(**names, columns="embedding, code") + ";\n" if all(contents.values()) else ""
    head = sql.head(f"{rows.n_rows:,} codes, {_origin(hasher)}", statements)
    return head, mark + _routines(hasher, names, encoder), trigger


def _origin(hasher: Hasher) -> str:
    return f"from evohash model {hasher.fingerprint_}: {hasher.n_bits} bits, for the {hasher.metric} metric"


def _routines(hasher: Hasher, names: dict[str, str], encoder: Encoder | None) -> str:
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
