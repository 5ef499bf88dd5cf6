"""The compress command."""

import time
from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.fields import read_beside_fields
from evohash.cli.output import say, since
from evohash.cli.source import Source
from evohash.runtime.parameters import check_number
from evohash.runtime.wording import counted


def compress(
    collection: options.CollectionPath,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="The copy to make.")],
    recall: Annotated[
        float | None,
        Option("--recall", metavar="R", help="The share of the true 10 nearest to find.", show_default="0.95"),
    ] = None,
    bits_per_dimension: options.BitsPerDimension = None,
    queries: Annotated[
        Path | None, Option("--queries", metavar="FILE", help="100 or more real queries, if they are unlike the rows.")
    ] = None,
    jobs: options.Jobs = -1,
    force: options.Force = False,
) -> None:
    """Copy a collection with the fewest bits that give the recall in place of its vectors."""
    from evohash.collection.storage.replacing import check_target

    start, source = time.monotonic(), Source([str(queries)])
    if recall is not None:
        check_number("--recall", recall, 0, 0.999, above=True)
    check_target(output, force, [collection, *filter(None, [queries])], "Add --force to replace it")
    with evohash.Collection.open(collection, n_jobs=jobs) as db, source.named_in_errors():
        if queries:
            read_beside_fields(source, db, queries=True)
        sample = source.rows() if queries else None
        with db.compress(
            output, recall=recall, bits_per_dimension=bits_per_dimension, queries=sample, force=force
        ) as copy:
            before, after = db.info(), copy.info()
    sizes = f"from {decimal(before['bytes'])} to {decimal(after['bytes'])}"
    say(f"Compressed {counted(after['rows'], 'row')} {sizes} in {output}, in {since(start)}.")
    if after["recall"] is not None:
        found = f"{after['recall']:.1%} of the 10 nearest, from {after['bits_per_dimension']:g} bits a dimension"
        say(f"On {'those queries' if queries else 'sample rows'}, the default search finds {found}.")
