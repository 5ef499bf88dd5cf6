"""The search command."""

import sys
from collections.abc import Callable, Iterator
from itertools import count, repeat
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evohash
from evohash.cli import options
from evohash.cli.fields import Show, Where, filter_of, read_beside_fields, shown_fields, with_fields
from evohash.cli.options import dask_client, expand
from evohash.cli.output import check_output, note, plain, print_rows, quoted, say
from evohash.cli.pictures import Html, Turned, our_pixel_limit
from evohash.cli.source import PictureSource, Source, need_model, source_of, state_of, stored_ids
from evohash.runtime.parameters import check_number
from evohash.runtime.progress import task

DEFAULT_K = 10
COLUMNS = ("query", "rank", "id", "distance")
TEXT_COLUMNS = ("query", "rank", "id", "score")
HITS_PER_BLOCK = 100_000
VALUES_PER_BLOCK = 1 << 22
QUERIES_WORTH_A_PROGRESS_BAR = 200

Hits = tuple[Any, Any]  # one query's distances and ids


def search(
    collection: options.CollectionPath,
    queries: Annotated[
        list[str] | None,
        Argument(metavar="QUERIES", help="Vector files, or pictures. --text needs none.", show_default=False),
    ] = None,
    text: Annotated[
        list[str] | None,
        Option(
            "--text",
            metavar="WORDS",
            help="Search for these words. With QUERIES, give it once for each, and the two rankings are fused.",
        ),
    ] = None,
    k: Annotated[
        int | None, Option("-k", metavar="N", min=1, help="Neighbours for each query.", show_default=str(DEFAULT_K))
    ] = None,
    recall: options.Recall = None,
    distance: Annotated[
        float | None,
        Option("--distance", metavar="D", help="Instead of the k nearest, every row within this distance."),
    ] = None,
    radius: Annotated[
        int | None, Option("--radius", metavar="BITS", min=0, help="Instead, every row within this many bits.")
    ] = None,
    rank: Annotated[
        options.Rank | None,
        Option(
            "--rank",
            metavar="NAME",
            case_sensitive=False,
            help="exact ranks on the stored vectors; hamming, weighted and asymmetric on the codes alone.",
            show_default="the most accurate",
        ),
    ] = None,
    shortlist: Annotated[
        int | None,
        Option(
            "--shortlist",
            metavar="N",
            min=1,
            help="Instead of --recall, take N rows by the model's codes and rank those on their vectors.",
        ),
    ] = None,
    where: Where = None,
    among: Annotated[Path | None, Option("--among", metavar="FILE", help="Only rows whose id is in this file.")] = None,
    show: Show = None,
    format: options.OutputFormat = options.Format.table,
    key: options.Key = None,
    id_column: options.IdColumn = None,
    transpose: options.Transpose = False,
    turned: Turned = None,
    html: Html = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Find each query's nearest rows in a collection, or the rows that have some words."""
    if recall is not None:
        check_number("--recall", recall, 0, 1, above=True)
    if text:
        unfit = {"radius": radius, "rank": rank, "shortlist": shortlist, "scheduler": scheduler, "turned": turned}
        options.refuse(unfit | {"html": html, "distance": distance}, "does not go with --text.")
    elif not queries:
        raise ValueError("Name the files of the queries, or give words with --text.")
    if not queries:
        of_vectors = {"recall": recall, "key": key, "id_column": id_column, "transpose": transpose}
        options.refuse(of_vectors, "is for a search with vectors, and none are named.")
    if radius is not None:
        if k is not None:
            raise ValueError("--radius lists every row within that many bits, so it does not go with -k.")
        others = {"recall": recall, "rank": rank and rank != "hamming", "shortlist": shortlist, "scheduler": scheduler}
        options.refuse(others, "does not go with --radius, which lists every row within that many bits.")
    if distance is not None:
        if k is not None:
            raise ValueError("--distance lists every row within it, so it does not go with -k.")
        others = {"radius": radius, "rank": rank and rank != "exact", "shortlist": shortlist, "scheduler": scheduler}
        options.refuse(others, "does not go with --distance, which lists every row within it.")
    with (
        evohash.Collection.open(collection, n_jobs=jobs) as opened,
        opened.snapshot() as db,
        dask_client(scheduler) as client,
    ):
        for flag, value in {"--radius": radius, "--shortlist": shortlist, f"--rank {rank}": rank}.items():
            if value not in (None, "exact"):
                need_model(db, collection, flag)
        schema = state_of(db).schema
        if html and not schema.recipe:
            raise ValueError(f"--html shows pictures, but {collection} was built from vectors.")
        if html:
            check_output(html, force, inputs=[*expand(queries or ()), among])
        allowed = {"where": filter_of(db, where), "among": _ids_among(db, among) if among else None}
        shown = shown_fields(db, show)
        reading: dict[str, Any] = {"key": key, "id_column": id_column, "transpose": transpose}
        if text:
            vectors = read_beside_fields(source_of(queries, jobs, **reading), db, queries=True) if queries else None
            rows = _text_rows(db, collection, text, vectors, k=k or DEFAULT_K, recall=recall, **allowed)
            print_rows(TEXT_COLUMNS, [with_fields(db, rows, TEXT_COLUMNS.index("id"), shown)], format, fields=shown)
            return
        source, limit = source_of(queries or (), jobs, **reading), None
        if isinstance(source, PictureSource) and schema.recipe:
            from evohash.pictures.collection import search_turns, turned_limit

            limit = turned_limit(schema, turned, db.keeps_vectors and radius is None and rank in (None, "exact"))
            source.with_turns = limit is not None
        elif turned and not isinstance(source, PictureSource):
            raise ValueError(f"--turned is for pictures, but {source.name} holds vectors.")
        read_beside_fields(source, db, queries=True)
        most = (k or DEFAULT_K) if radius is None and distance is None else len(db)

        def find(numbers: range, block: Any) -> list[Hits]:
            if limit is None:
                return find_rows(block)
            return search_turns(source.table.by_turn[numbers.start : numbers.stop], find_rows, most, limit)

        def find_rows(block: Any) -> list[Hits]:
            if radius is not None:
                return db.range_search(block, radius, **allowed)
            settings: dict[str, Any] = {"rank": rank and rank.value, "shortlist": shortlist, "recall": recall}
            with source.named_in_errors():
                if distance is not None:
                    return db.range_search(block, distance=distance, recall=recall, **allowed)
                return list(zip(*db.search(block, k or DEFAULT_K, **allowed, client=client, **settings), strict=True))

        answers: Any = _answers(db, source, find, most)
        if html:
            from evohash.pictures.galleries import write_search_gallery

            answers = list(answers)
            names = [name for block, _ in answers for name in block]
            with our_pixel_limit():
                write_search_gallery(html, db, names, [hits for _, block in answers for hits in block])
            say(f"Wrote {html}.")
        blocks = (with_fields(db, _rows(*answer), COLUMNS.index("id"), shown) for answer in answers)
        print_rows(COLUMNS, blocks, format, fields=shown)


def _text_rows(
    db: "evohash.Collection", path: Path, texts: list[str], source: Source | None, **settings: Any
) -> list[tuple[Any, ...]]:
    if not state_of(db).manifest.fields.indexed:
        step = f"evohash compact {quoted(path)} --index-text FIELD"
        raise ValueError(f"{path} has no keyword index yet. To make one, run: {step}")
    names: Any = range(len(texts))
    if source is None:
        scores, ids = db.search_text(texts, **settings)
    elif (n_vectors := len(source.table.vectors)) != len(texts):
        raise ValueError(f"Give --text once for each row of {source.name}: {n_vectors:,} in all, not {len(texts):,}.")
    else:
        names = names if source.table.ids is None else source.table.ids.tolist()
        with source.named_in_errors():
            scores, ids = db.search_text(texts, vectors=source.rows(), **settings)
    if not (rows := _rows(names, list(zip(scores, ids, strict=True)))):
        say("No rows were found.")
    return rows


def _ids_among(db: "evohash.Collection", path: Path) -> list[Any]:
    from evohash.collection.collection import unknown_ids
    from evohash.files.column_names import is_total

    if unknown := unknown_ids(db, ids := stored_ids(db, None, path)):
        if total := next((id for id in unknown if is_total(str(id))), None):
            raise ValueError(f"{path}: {total!r} is no id, but looks like a row of totals. Remove it.")
        note(f"{path}: the collection lacks {len(unknown):,} of these ids, such as {unknown[0]!r}.")
    return ids


def _answers(
    db: "evohash.Collection", source: Source, find: Callable[[range, Any], list[Hits]], most_hits: int
) -> Iterator[tuple[Any, list[Hits]]]:
    """The names and hits of one block of queries after another. A block is as large as its hits allow."""
    ids, (n_queries, dimensions) = source.table.ids, source.table.vectors.shape
    in_order = state_of(db).schema.rows
    size, found = HITS_PER_BLOCK // max(most_hits, 1), 0
    # On a terminal the results themselves show the progress, and a bar would be drawn over them.
    is_shown = n_queries >= QUERIES_WORTH_A_PROGRESS_BAR and not sys.stdout.isatty()
    with task("Searching", n_queries, is_shown=is_shown) as advance:
        for numbers, block in source.blocks(in_order, lambda: min(size, VALUES_PER_BLOCK // dimensions)):  # noqa: B023
            hits = find(numbers, block)
            yield numbers if ids is None else ids[numbers.start : numbers.stop].tolist(), hits
            advance(len(block))
            in_block = sum(len(distances) for distances, _ in hits)
            size, found = min(4 * len(block), HITS_PER_BLOCK * len(block) // max(in_block, 1)), found + in_block
    if not found:
        say("No rows were found.")


def _rows(names: Any, hits: list[Hits]) -> list[tuple[Any, ...]]:
    return [
        row
        for name, (distances, ids) in zip(names, hits, strict=True)
        for row in zip(repeat(name), count(1), ids.tolist(), plain(distances))
    ]
