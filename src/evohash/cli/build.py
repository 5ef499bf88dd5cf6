"""The build command."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.fields import KeptFields, other_columns
from evohash.cli.options import dask_client, expand
from evohash.cli.output import say, since
from evohash.cli.pictures import Features
from evohash.cli.source import PictureSource, Source, load_model, source_of
from evohash.cli.training import TrainingOptions, described
from evohash.runtime.wording import counted


def build(
    vectors: options.Vectors,
    output: Annotated[Path, Option("-o", "--output", metavar="COLLECTION", help="The folder to make.")],
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Use this model, or this collection's, and learn nothing.")
    ] = None,
    codes_only: Annotated[
        bool,
        Option("--codes-only", help="Store no vectors: far smaller, but no exact ranking and no refit."),
    ] = False,
    method: options.Method = None,
    bits: options.Bits = None,
    seed: options.Seed = None,
    metric: options.MetricChoice = None,
    labels: options.Labels = None,
    pairs: options.Pairs = None,
    queries: options.RealQueries = None,
    param: options.Params = None,
    key: options.Key = None,
    id_column: options.IdColumn = None,
    ids: options.IdsFile = None,
    transpose: options.Transpose = False,
    fields: KeptFields = None,
    features: Features = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Store vectors or pictures in a collection to search.

    Vectors need no model. One is learned for pictures, for --codes-only, and with any option under Learning.
    """
    from evohash.collection.collection import store_of
    from evohash.collection.storage.replacing import check_target, new_collection_folder

    start, source = time.monotonic(), source_of(vectors, key, id_column, transpose, scheduler)
    training = TrainingOptions(method, bits, seed, metric, param, labels, queries, pairs)
    inputs = [path for path in (*expand(vectors), labels, pairs, queries, ids, model) if path]
    check_target(output, force, inputs, "Add --force to replace it, or use `evohash add` to add to it")
    given = [name for name, value in {**vars(training), "features": features}.items() if value is not None]
    if model and given:
        raise ValueError(f"--model is learned already, so --{given[0]} cannot be used with it.")
    learns = not model and bool(set(given) - {"metric"} or codes_only or isinstance(source, PictureSource))
    hasher = training.new_hasher(jobs, metric=source.usual_metric) if learns else model and load_model(model, jobs)
    distance = hasher.metric if hasher else metric.value if metric else source.usual_metric
    with dask_client(scheduler) as client, other_columns(fields, not codes_only) as others:
        source = source.keeping(others, fields)
        if isinstance(source, PictureSource):
            source = replace(source, with_memory=not codes_only)
        source = source.read(hasher=hasher if model else None, features=features, jobs=jobs).with_ids(ids)
        _check_ids(source)
        if learns:
            training.fit(hasher, source, output.resolve(), client)
        with (
            new_collection_folder(output, force, inputs) as folder,
            evohash.Collection.create(folder, hasher, metric=distance, keep_vectors=not codes_only, n_jobs=jobs) as db,
            source.named_in_errors(),
        ):
            source.store(db, client)
            count, recall = len(db), store_of(db).summary()["recall"]
    form = f"as {described(hasher)}" if hasher else f"({distance})"
    say(f"Stored {counted(count, source.noun)} {form} in {output}, in {since(start)}.")
    source.say_fields()
    if recall is not None:
        say(f"On sample rows, the default search finds {recall:.1%} of the 10 nearest.")


def _check_ids(source: Source) -> None:
    """Repeated ids would otherwise show only after the fit."""
    ids = source.table.ids
    if ids is not None and len(set(ids.tolist())) < len(ids):
        repeated = Counter(ids.tolist()).most_common(1)[0][0]
        raise ValueError(f"The id {repeated!r} occurs more than once. --id-column none numbers the rows instead.")
