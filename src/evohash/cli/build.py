"""The build command."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.fields import IndexedFields, KeptFields, index_fields, other_columns
from evohash.cli.output import say, since
from evohash.cli.pictures import Exclude, Features
from evohash.cli.source import PictureSource, load_model, source_of
from evohash.cli.training import TrainingOptions, described
from evohash.runtime.wording import counted, listed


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
    bits_per_dimension: options.BitsPerDimension = None,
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
    index_text: IndexedFields = None,
    features: Features = None,
    exclude: Exclude = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Store vectors or pictures in a collection to search.

    Vectors need no model. One is learned for pictures, for --codes-only, and with any option under Learning.
    """
    from evohash.collection.storage.manifest import Schema
    from evohash.collection.storage.replacing import check_target, new_collection_folder

    reading = {"key": key, "id_column": id_column, "transpose": transpose, "ids": ids, "fields": fields}
    start, source = time.monotonic(), source_of(vectors, jobs, features, **reading, scheduler=scheduler)
    training = TrainingOptions(method, bits, seed, metric, param, labels, queries, pairs)
    inputs = [path for path in (*options.expand(vectors), labels, pairs, queries, ids, model) if path]
    check_target(output, force, inputs, "Add --force to replace it, or use `evohash add` to add to it")
    if isinstance(source, PictureSource):
        source.with_memory, source.exclude = not codes_only, exclude or ()
    else:
        options.refuse({"exclude": exclude}, f"is for folders of pictures, but {source.name} holds vectors.")
    hasher = None
    if model:
        options.refuse(vars(training) | {"features": features}, "cannot be used with --model, which learns nothing.")
        hasher = load_model(model, jobs)
    elif codes_only or isinstance(source, PictureSource) or training != TrainingOptions(metric=metric):
        hasher = training.new_hasher(jobs, source.usual_metric)
    if hasher:
        options.refuse(
            {"bits_per_dimension": bits_per_dimension}, "is for vectors with no model. Leave out one or the other."
        )
    distance = hasher.metric if hasher else str(metric or source.usual_metric)
    with options.dask_client(scheduler) as client, other_columns(fields, not codes_only) as others:
        own_ids = source.read(Schema.of(hasher) if model else None, others).table.ids
        if own_ids is not None and len(set(own_ids.tolist())) < len(own_ids):  # now, and not after a long fit
            repeated = Counter(own_ids.tolist()).most_common(1)[0][0]
            raise ValueError(f"The id {repeated!r} occurs more than once. --id-column none numbers the rows instead.")
        if hasher and not model:
            training.fit(hasher, source, output.resolve(), client)
        with (
            new_collection_folder(output, force, inputs) as folder,
            evohash.Collection.create(
                folder,
                hasher,
                metric=distance,
                keep_vectors=not codes_only,
                bits_per_dimension=bits_per_dimension,
                n_jobs=jobs,
            ) as db,
            source.named_in_errors(),
        ):
            source.store(db, others, client)
            if bits_per_dimension:
                db.compact()  # or a small file's rows would stay floats
            index_fields(db, index_text)
            info = db.info()
    form = f"as {described(hasher)}" if hasher else f"({distance})"
    say(f"Stored {counted(info['rows'], source.noun)} {form} in {output}, in {since(start)}.")
    if info["fields"]:
        say(f"Kept as fields: {listed(list(info['fields']))}.")
    if info["recall"] is not None:
        say(f"On sample rows, the default search finds {info['recall']:.1%} of the 10 nearest.")
