"""The `export` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evohash
from evohash.cli import output
from evohash.cli.options import Force

_FORMATS = (
    "npy, csv, parquet, faiss, sqlite-vec (.db), pgvector (.sql), model (.safetensors) or python (.py, ECE only)."
)


def export(
    source: Annotated[Path, Argument(metavar="COLLECTION", help="A folder made by build; for python, also a model.")],
    path: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    format: Annotated[str | None, Option("--format", metavar="NAME", help=_FORMATS, show_default="by suffix")] = None,
    table: Annotated[str, Option("--table", metavar="NAME", help="The table, for sqlite-vec and pgvector.")] = "codes",
    force: Force = False,
) -> None:
    """Write a collection's ids and codes for another tool, or its model."""
    output.check_output(path, force, inputs=[source])

    from evohash.collection.collection import store_of
    from evohash.export.formats import MODEL_FORMATS, export_collection, export_model, format_of, id_files_of
    from evohash.export.sql import nearest_query

    format = format_of(path, format)
    if source.is_file():
        export_model(evohash.load_hasher(source), path, format, force=force)
        output.say(f"Wrote the model to {path}.")
        return
    for file in id_files_of(path, format):
        output.check_output(file, force)
    with evohash.Collection.open(source) as db:
        files = export_collection(store_of(db).snapshot(), path, format, table=table, force=force)
        what = "the model" if format in MODEL_FORMATS else output.counted(len(db), f"{db.hasher.n_bits}-bit code")
    output.say(f"Wrote {what} to {', and their ids to '.join(map(str, files))}.")
    if format == "pgvector":
        output.say(f"Load them: psql DATABASE -f {shlex.quote(str(path))}")
    if format in ("pgvector", "sqlite-vec"):
        output.say(f"Search them: {nearest_query(format, table)}")
    if format not in MODEL_FORMATS:
        command = f"evohash encode {shlex.quote(str(source))} QUERIES -o CODES.npy --as-queries"
        output.say(f"Encode queries with the same model: {command}")
