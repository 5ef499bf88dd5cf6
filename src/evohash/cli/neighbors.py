"""The neighbors command."""

from typing import Annotated

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.fields import Show, Where, filter_of, shown_fields, with_fields
from evohash.cli.output import plain, print_rows, say
from evohash.cli.search import COLUMNS, HITS_PER_BLOCK
from evohash.runtime.parameters import ArgumentError, check_number


def neighbors(
    collection: options.CollectionPath,
    k: Annotated[int, Option("-k", metavar="N", min=1, help="Neighbours for each row.")] = 10,
    recall: options.Recall = None,
    where: Where = None,
    show: Show = None,
    format: options.OutputFormat = options.Format.table,
    jobs: options.Jobs = -1,
) -> None:
    """List every row's nearest other rows."""
    from evohash.collection import searching
    from evohash.collection.collection import rows_of
    from evohash.runtime.threads import spans

    if recall is not None:
        check_number("--recall", recall, 0, 1, above=True)
    with evohash.Collection.open(collection, n_jobs=jobs) as db:
        shown, (state, rows) = shown_fields(db, show), rows_of(db, filter_of(db, where))
        try:
            distances, ids = searching.neighbors(state, rows, k, recall)
        except ArgumentError as error:
            raise error.renamed({"recall": "--recall"}) from error
        names, k = state.ids_at(rows.positions), ids.shape[1]

        def block(span: slice) -> list[tuple]:
            ranks = list(range(1, k + 1)) * (span.stop - span.start)
            columns = names[span].repeat(k).tolist(), ranks, ids[span].ravel().tolist(), plain(distances[span].ravel())
            return with_fields(db, list(zip(*columns, strict=True)), COLUMNS.index("id"), shown)

        print_rows(COLUMNS, map(block, spans(len(names), 1 + HITS_PER_BLOCK // (k + 1))), format, fields=shown)
    if not k:
        say("No rows were found.")
