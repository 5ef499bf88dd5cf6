"""The `export` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evohash
from evohash.cli.fields import Show, shown_fields
from evohash.cli.options import Force, refuse
from evohash.cli.output import check_output, quoted, say
from evohash.cli.source import need_model
from evohash.runtime.wording import counted

_FORMATS = "npy, csv, parquet, faiss, sqlite-vec (.db), pgvector (.sql), model (.safetensors), onnx or python (.py)."


def export(
    source: Annotated[
        Path, Argument(metavar="COLLECTION", help="A folder made by build, or a model file for its encoder alone.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    format: Annotated[str | None, Option("--format", metavar="NAME", help=_FORMATS, show_default="by suffix")] = None,
    table: Annotated[str, Option("--table", metavar="NAME", help="The table, for sqlite-vec and pgvector.")] = "codes",
    vectors: Annotated[bool, Option("--vectors", help="Include the vectors.")] = False,
    show: Show = None,
    force: Force = False,
) -> None:
    """Write a collection's rows for another tool, or a model's encoder."""
    from evohash.export.formats import MODEL_FORMATS, export_collection, export_model, format_of

    check_output(output, force, inputs=[source])
    format, name = format_of(output, format), quoted(source)
    what = "the model" if format == "model" else "the encoder"
    if not source.exists():
        raise FileNotFoundError(f"There is no collection or model file {source}.")
    if source.is_file():
        refuse({"vectors": vectors, "show": show}, f"needs a collection, and {source} is a model, which holds no rows.")
        hasher: Any = evohash.load_hasher(source)
        files = export_model(hasher, output, format, table=table, force=force)
    else:
        with evohash.Collection.open(source) as db:
            shown = shown_fields(db, show)
            if format in MODEL_FORMATS or not (vectors or shown):
                need_model(
                    db, source, "This export", "--vectors and --show need none. " * (format not in MODEL_FORMATS)
                )
            state, files = export_collection(db, output, format, table=table, vectors=vectors, show=shown, force=force)
            hasher = state.hasher if state.has_model else None
            if format not in MODEL_FORMATS:
                what = counted(len(state), f"{hasher.n_bits}-bit code" if hasher else "row")
    say(f"Wrote {what} to {', and their ids to '.join(map(str, files))}.")
    if hasher is None:
        say(f"It holds no codes, since {source} has no model. To learn one, run: evohash refit {name}")
    else:
        say(f"The model's fingerprint is {hasher.fingerprint_}.")
    if format == "pgvector":
        if source.is_file():
            say(f"Its functions serve the table {table}. --table names another.")
        say(f"Load it: psql DATABASE -v ON_ERROR_STOP=1 -f {quoted(output)}")
    if format in ("pgvector", "sqlite-vec") and (hasher or vectors):
        place = "first lines" if format == "pgvector" else f"table {table}_statements"
        say(f"The statements that use it are in its {place}.")
    if hasher and format not in (*MODEL_FORMATS, "pgvector"):
        say(f"Encode queries with the same model: evohash encode {name} QUERIES -o CODES.npy --as-queries")
