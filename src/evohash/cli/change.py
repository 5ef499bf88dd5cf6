"""The commands that change a collection's rows: add, remove and compact."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evohash
from evohash.cli import options
from evohash.cli.fields import IndexedFields, KeptFields, Where, filter_of, index_fields, other_columns
from evohash.cli.output import say
from evohash.cli.pictures import Prune, add_pictures
from evohash.cli.source import PictureSource, need_model, note_if_stale, source_of, state_of, stored_ids
from evohash.runtime.wording import counted, listed


def add(
    collection: options.CollectionPath,
    vectors: Annotated[
        list[str] | None,
        Argument(
            metavar="VECTORS",
            help="Vector files or pictures. With none, the collection's folders of pictures are looked at again.",
            show_default=False,
        ),
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Replace the rows whose ids exist.")] = False,
    key: options.Key = None,
    id_column: options.IdColumn = None,
    ids: options.IdsFile = None,
    transpose: options.Transpose = False,
    fields: KeptFields = None,
    prune: Prune = False,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Add vectors, or new and changed pictures."""
    from evohash.collection.collection import unknown_ids
    from evohash.collection.refit import StaleModelWarning

    reading = {"key": key, "id_column": id_column, "transpose": transpose, "ids": ids, "fields": fields}
    source = source_of(vectors or [], jobs, None, **reading, scheduler=scheduler)
    stale_unsaid = warnings.catch_warnings(action="ignore", category=StaleModelWarning)  # it is said with its command
    with evohash.Collection.open(collection, writable=True, n_jobs=jobs) as db:
        if isinstance(source, PictureSource) or (state_of(db).schema.recipe and (prune or not vectors)):
            options.refuse(reading, "is for vector files, not for pictures.")
            add_pictures(db, source.arguments, prune=prune)
        elif not vectors:
            raise ValueError(f"Name the vectors to add to {collection}.")
        else:
            options.refuse({"prune": prune}, f"is for folders of pictures, but {source.name} holds vectors.")
            columns = other_columns(fields, db.keeps_vectors, db)
            with options.dask_client(scheduler) as client, columns as others, source.named_in_errors(), stale_unsaid:
                own = source.read(others=others).table.ids
                if own is None and replace:
                    raise ValueError(f"--replace needs ids, and {source.name} has none. Give --id-column or --ids.")
                if own is not None and state_of(db).id_kind == "str":  # a file whose ids all happen to be digits
                    own = list(map(str, own))
                n_new = len(unknown_ids(db, own)) if replace else None  # the size may change by others' rows too
                given = db.add(source.rows(client), own, fields=others, replace=replace, client=client)
            added = len(given) if n_new is None else n_new
            numbered = f" with the ids {given[0]} to {given[-1]}" if own is None else ""
            replaced = f" and replaced {len(given) - added:,}" if replace else ""
            say(f"Added {counted(added, 'row')}{numbered}{replaced}. {collection} holds {len(db):,}.")
            if others and others.names:
                say(f"Kept as fields: {listed(others.names)}.")
        note_if_stale(db, collection)


def remove(
    collection: options.CollectionPath,
    typed: options.Ids = None,
    ids: options.ListedIds = None,
    where: Where = None,
    missing_ok: Annotated[bool, Option("--missing-ok", help="Pass over ids that the collection lacks.")] = False,
) -> None:
    """Remove rows by id, or by their fields. No other row's id changes."""
    with evohash.Collection.open(collection, writable=True) as db:
        unwanted = None if where and not typed and ids is None else stored_ids(db, typed, ids)
        count = db.remove(unwanted, where=filter_of(db, where, removes=True), missing_ok=missing_ok)
        say(f"Removed {counted(count, 'row')}. {collection} holds {len(db):,}.")


def compact(
    collection: options.CollectionPath,
    tables: Annotated[
        bool | None,
        Option(
            "--tables/--no-tables",
            metavar="",
            help="Store look-up tables, which speed up search within a small radius.",
            show_default="as they are",
        ),
    ] = None,
    index_text: IndexedFields = None,
    jobs: options.Jobs = -1,
) -> None:
    """Merge a collection's files, free the space of removed rows, and build any index that is missing."""
    from rich.filesize import decimal

    before = _size(collection)
    with evohash.Collection.open(collection, writable=True, n_jobs=jobs) as db:
        if tables:
            need_model(db, collection, "--tables")
        db.compact(tables=tables)
        index_fields(db, index_text)
        rows = counted(len(db), "row")
    say(f"Compacted {collection}: {rows} in {decimal(_size(collection))}, from {decimal(before)}.")


def _size(folder: Path) -> int:
    size = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):  # another writer's
            size += path.stat().st_size
    return size
