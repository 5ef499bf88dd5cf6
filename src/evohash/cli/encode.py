"""The encode command."""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evohash
from evohash.cli import options
from evohash.cli.fields import read_beside_fields
from evohash.cli.options import expand
from evohash.cli.output import check_output, say
from evohash.cli.source import PictureSource, load_model, source_of
from evohash.files.spreadsheet import as_text
from evohash.runtime.atomic import atomic_path
from evohash.runtime.progress import task
from evohash.runtime.wording import counted

BLOCK_VALUES = 1 << 24


def encode(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file written by fit, or a collection.")],
    vectors: options.Vectors,
    output: Annotated[Path, Option("-o", "--output", metavar="CODES.npy", help="The file of uint8 codes to write.")],
    as_queries: Annotated[
        bool, Option("--as-queries", help="Write the codes to search with. They differ with separate_queries or dot.")
    ] = False,
    key: options.Key = None,
    id_column: options.IdColumn = None,
    transpose: options.Transpose = False,
    jobs: options.Jobs = -1,
    force: options.Force = False,
) -> None:
    """Write the codes of vectors or pictures, one row each."""
    from evohash.collection.storage.manifest import Schema
    from evohash.files.writing import write_npy
    from evohash.hashers.columns import in_model_order
    from evohash.hashers.traits import packed_codes, warn_if_hamming_misleads

    source = source_of(vectors, jobs, key=key, id_column=id_column, transpose=transpose)
    id_list = output.with_suffix(".ids.csv")
    if output.suffix.lower() != ".npy":
        raise ValueError(f"Codes are written in NumPy's format. End the name {output} in .npy.")
    lists_ids = isinstance(source, PictureSource)
    for path in [output, id_list] if lists_ids else [output]:
        check_output(path, force, inputs=[model, *expand(vectors)])
    hasher = load_model(model, jobs)
    warn_if_hamming_misleads(hasher, "To search them, use evohash build --codes-only.")
    if model.is_dir():
        with evohash.Collection.open(model) as db:
            read_beside_fields(source, db, queries=as_queries)
    else:
        source.read(Schema.of(hasher), queries=as_queries)
    n_rows, dimensions = source.table.vectors.shape

    size = min(BLOCK_VALUES // dimensions, 1 << 17)

    def codes() -> Iterator[Any]:
        with task("Encoding", n_rows) as advance:
            for _, block in source.blocks(partial(in_model_order, hasher), lambda: size):
                yield packed_codes(hasher, block, are_queries=as_queries)
                advance(len(block))

    write_npy(output, n_rows, codes())
    message = f"Wrote {counted(n_rows, 'code')} of {counted(hasher.n_bits, 'bit')} to {output}."
    if lists_ids:
        with atomic_path(id_list) as scratch, open(scratch, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([as_text(id)] for id in ["id", *source.table.ids])
        message += f" {id_list} names each row's picture."
    say(f"{message} The model's fingerprint is {hasher.fingerprint_}.")
