"""The commands that only read a collection: get, duplicates, verify and backup."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evohash
from evohash.cli import options
from evohash.cli.fields import Show, Where, filter_of, shown_fields, with_fields
from evohash.cli.output import check_output, plain, print_rows, say
from evohash.cli.pictures import Details, EditedTable, Html, Keep, Trash, Yes, tidy_copies
from evohash.cli.source import need_model, state_of, stored_ids
from evohash.runtime.wording import counted

BLOCK_VALUES = 1 << 18
GROUPS_PER_BLOCK = 10_000
SHOWN_VALUES = 4


def get(
    collection: options.CollectionPath,
    typed: options.Ids = None,
    ids: options.ListedIds = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="VECTORS.npy", help="Write the vectors here and print nothing.")
    ] = None,
    show: Show = None,
    format: options.OutputFormat = options.Format.table,
    force: options.Force = False,
) -> None:
    """Show the stored vectors of ids, and their fields."""
    from evohash.files.writing import write_npy
    from evohash.runtime.threads import spans

    if output is not None:
        if output.suffix.lower() != ".npy":
            raise ValueError(f"-o writes NumPy's format. End the name {output} in .npy, or use --format csv.")
        options.refuse({"show": show}, "does not go with -o, which writes the vectors alone. Use --format csv or json.")
        check_output(output, force, inputs=[ids])
    with evohash.Collection.open(collection) as opened, opened.snapshot() as db:
        wanted, schema = stored_ids(db, typed, ids), state_of(db).schema
        if not wanted:
            raise ValueError(f"{ids} holds no ids.")
        size = BLOCK_VALUES // max(schema.n_dimensions, 1)
        blocks = ((wanted[span], db.get(wanted[span])) for span in spans(len(wanted), size))
        if output is not None:
            write_npy(output, len(wanted), (vectors for _, vectors in blocks))
            say(f"Wrote {counted(len(wanted), 'vector')} to {output}.")
            return
        rows: Any = (list(zip(own, plain(vectors), strict=True)) for own, vectors in blocks)
        columns = ["id", "vector"]
        if format == "csv":  # a column for each feature, as build and search read it
            columns = ["id", *map(str, schema.columns or range(schema.n_dimensions))]
            rows = ([(id, *vector) for id, vector in block] for block in rows)
        shown = shown_fields(db, show)
        if shown and format == "table":  # a whole vector would push the fields out of sight
            rows = ([(id, _start_of(vector)) for id, vector in block] for block in rows)
        print_rows(columns, (with_fields(db, block, 0, shown) for block in rows), format, fields=shown)


def _start_of(vector: list[float]) -> str:
    return str(vector) if len(vector) <= SHOWN_VALUES else f"{str(vector[:SHOWN_VALUES])[:-1]}, ...]"


def duplicates(
    collection: options.CollectionPath,
    table: EditedTable = None,
    radius: Annotated[
        int | None,
        Option("--radius", metavar="BITS", min=0, help="For vectors: the most bits in which two codes differ."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option("--threshold", metavar="DISTANCE", min=0, help="For vectors: the greatest distance of two copies."),
    ] = None,
    where: Where = None,
    format: options.OutputFormat = options.Format.table,
    html: Html = None,
    details: Details = False,
    keep: Keep = None,
    trash: Trash = False,
    yes: Yes = False,
    jobs: options.Jobs = -1,
    force: options.Force = False,
) -> None:
    """List groups of near-identical rows or pictures. Nothing is deleted."""
    from evohash.runtime.threads import spans

    if table and (not trash or table.is_dir()):
        raise ValueError(f"{table} is one argument too many. A table needs --trash, and each folder its own --keep.")
    options.refuse({"yes": yes and not trash}, "is for --trash.")
    for_pictures: dict[str, Any] = {"details": details, "html": html, "keep": keep, "trash": trash}
    with evohash.Collection.open(collection, writable=trash, n_jobs=jobs) as db:
        if html:
            check_output(html, force, inputs=[table])
        only, has_pictures = filter_of(db, where), bool(state_of(db).schema.recipe)
        if has_pictures and state_of(db).id_kind != "int":
            reason = "is for vectors. Pictures are compared by a look at the files, so leave it out."
            options.refuse({"radius": radius, "threshold": threshold}, reason)
            tidy_copies(db, only, format, **for_pictures, table=table, yes=yes)
            return
        options.refuse(for_pictures, f"is for picture files, but {collection} holds vectors.")
        if radius is not None:
            need_model(db, collection, "--radius", "--threshold needs none. ")
        groups = db.duplicates(radius=radius, threshold=threshold, where=only)
    columns = ["group", "id", *["keep"] * has_pictures]
    blocks = (
        [
            (number, id, place == 0)[: len(columns)]
            for number, group in enumerate(groups[span], span.start + 1)
            for place, id in enumerate(group.tolist())
        ]
        for span in spans(len(groups), GROUPS_PER_BLOCK)
    )
    print_rows(columns, blocks, format)
    n_rows = sum(map(len, groups))
    say(f"{counted(len(groups), 'group')} of {counted(n_rows, 'row')} in all." if groups else "No duplicates.")


def verify(collection: options.CollectionPath) -> None:
    """Check every stored file against its checksum."""
    with evohash.Collection.open(collection) as db:
        db.verify()
        say(f"{collection} is sound: {counted(len(db), 'row')}.")


def backup(
    collection: options.CollectionPath,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The folder to make.")],
    force: options.Force = False,
) -> None:
    """Copy a collection and check the copy, also while it is being changed."""
    with evohash.Collection.open(collection) as db:
        db.backup(folder, force=force)
    with evohash.Collection.open(folder) as copy:
        say(f"Copied {counted(len(copy), 'row')} of {collection} to {folder}.")
