"""The `export` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evohash
from evohash.cli.fields import Show, shown_fields
from evohash.cli.options import Force
from evohash.cli.output import check_output, say
from evohash.runtime.wording import counted

_FORMATS = "npy, csv, parquet, faiss, sqlite-vec (.db), pgvector (.sql), model (.safetensors), onnx or python (.py)."


def export(
    source: Annotated[
        Path, Argument(metavar="COLLECTION", help="A folder made by build, or a model file for its encoder alone.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    format: Annotated[str | None, Option("--format", metavar="NAME", help=_FORMATS, show_default="by suffix")] = None,
    table: Annotated[str, Option("--table", metavar="NAME", help="The table, for sqlite-vec and pgvector.")] = "codes",
    vectors: Annotated[bool, Option("--vectors", help="Add a column of the vectors, to re-rank on.")] = False,
    show: Show = None,
    force: Force = False,
) -> None:
    """Write a collection's ids and codes for another tool, or a model's encoder."""
    check_output(output, force, inputs=[source])

    from evohash.collection.collection import store_of
    from evohash.export.formats import MODEL_FORMATS, export_collection, export_model, format_of, id_files_of

    format = format_of(output, format)
    what = "the model" if format == "model" else "the encoder"
    if not source.exists():
        raise FileNotFoundError(f"There is no collection or model file {source}.")
    if source.is_file():
        if vectors or show is not None:
            extra, flag = ("vectors", "--vectors") if vectors else ("fields", "--show")
            raise ValueError(f"{source} is a model, which holds no {extra}. Export a collection, or drop {flag}.")
        hasher = evohash.load_hasher(source)
        files = export_model(hasher, output, format, table=table, force=force)
    else:
        for file in id_files_of(output, format):
            check_output(file, force)
        with evohash.Collection.open(source) as db:
            state, files = export_collection(
                store_of(db), output, format, table=table, vectors=vectors, show=shown_fields(db, show), force=force
            )
            hasher = state.hasher
            if format not in MODEL_FORMATS:
                what = counted(len(state), f"{hasher.n_bits}-bit code")
    say(f"Wrote {what} to {', and their ids to '.join(map(str, files))}.")
    say(f"The model's fingerprint is {hasher.fingerprint_}.")
    if format == "pgvector":
        if source.is_file():
            say(f"Its functions serve the table {table}. --table names another.")
        say(f"Load it: psql DATABASE -v ON_ERROR_STOP=1 -f {shlex.quote(str(output))}")
        say("Its first lines have the statements that add rows and search them.")
    elif format not in MODEL_FORMATS:
        if format == "sqlite-vec":
            say(f"Its table {table}_statements has the statements that add rows and search them.")
        command = f"evohash encode {shlex.quote(str(source))} QUERIES -o CODES.npy --as-queries"
        say(f"Encode queries with the same model: {command}")
