"""The command that lists and counts rows."""

from typing import Annotated

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.fields import Where, filter_of, shown_fields
from evohash.cli.output import print_rows, say
from evohash.runtime.wording import counted


def select(
    collection: options.CollectionPath,
    where: Where = None,
    limit: Annotated[
        int | None, Option("--limit", metavar="N", min=0, help="List at most so many rows.", show_default="all")
    ] = None,
    offset: Annotated[int, Option("--offset", metavar="N", min=0, help="Skip so many rows first.")] = 0,
    show: Annotated[
        str | None,
        Option(
            "--show", metavar="NAMES", help="Only these fields: names with commas between them.", show_default="all"
        ),
    ] = None,
    count: Annotated[bool, Option("--count", help="Print only how many rows match.")] = False,
    format: options.OutputFormat = options.Format.table,
) -> None:
    """List or count rows by their fields, in the order of adding."""
    from evohash.collection.collection import pages_of

    with evohash.Collection.open(collection) as db, db.snapshot() as view:
        n_matching = view.count(only := filter_of(view, where))
        if count:
            options.refuse(
                {"limit": limit is not None, "offset": offset > 0, "show": show}, "does not go with --count."
            )
            print(n_matching)
            return
        names = shown_fields(view, show, default_is_all=True)
        pages = pages_of(view, only, limit, offset, names)
        blocks = ([(id, *map(record.get, names)) for id, record in page] for page in pages)
        print_rows(["id"], blocks, format, fields=names)
    n_listed = len(range(n_matching)[offset:][:limit])
    say(f"{n_listed:,} of {counted(n_matching, 'row')}." if n_listed < n_matching else f"{counted(n_listed, 'row')}.")
