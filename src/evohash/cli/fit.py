"""The commands fit and refit."""

import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.options import dask_client, expand
from evohash.cli.output import check_output, say, since
from evohash.cli.pictures import Features
from evohash.cli.source import id_kind, model_of, source_of
from evohash.cli.training import TrainingOptions, described, fits_on_workers
from evohash.hashers.names import is_own_method
from evohash.hashers.own_classes import import_class
from evohash.runtime.wording import counted


def fit(
    vectors: options.Vectors,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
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
    transpose: options.Transpose = False,
    features: Features = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Learn a model from vectors or pictures."""
    start, source = time.monotonic(), source_of(vectors, key, id_column, transpose, scheduler)
    training = TrainingOptions(method, bits, seed, metric, param, labels, queries, pairs)
    check_output(output, force, inputs=[*expand(vectors), labels, pairs, queries])
    hasher = training.new_hasher(jobs, metric=source.usual_metric)
    if scheduler and not fits_on_workers(hasher):
        raise ValueError("Only rbpl-ece learns on a cluster. Leave out --scheduler, or add --method rbpl-ece.")
    with dask_client(scheduler) as client:
        training.fit(hasher, source.read(features=features, jobs=jobs), output, client)
    hasher.save(output)
    say(f"Wrote {output} in {since(start)}.")


def refit(
    collection: options.CollectionPath,
    method: options.Method = None,
    bits: options.Bits = None,
    seed: options.Seed = None,
    metric: options.MetricChoice = None,
    labels: options.Labels = None,
    queries: options.RealQueries = None,
    param: options.Params = None,
    jobs: options.Jobs = -1,
) -> None:
    """Learn a new model from the stored vectors, and swap it in.

    Whatever is not given stays as it was.
    """
    import numpy as np

    from evohash.files.labels import read_labels

    start = time.monotonic()
    if method and is_own_method(method):
        import_class(method)  # the collection's present model may be of it too
    with evohash.Collection.open(collection, writable=True, n_jobs=jobs) as db:
        training = TrainingOptions(method, bits, seed, metric, param, labels, queries)
        hasher = training.new_hasher(jobs, like=db.hasher, metric=model_of(db).metric)
        sample = training.read_queries(None, model_of(db).feature_recipe_, jobs)
        y = None
        if labels:
            ids = np.fromiter(db, np.int64 if id_kind(db) == "int" else object)
            y = read_labels(labels, n_rows=len(db), ids=ids)
        try:
            with sample.named_in_errors() if sample else nullcontext():
                db.refit(hasher, y=y, queries=sample and sample.rows())
        except KeyboardInterrupt:
            say(f"Interrupted. {collection} is as it was; the same command resumes.")
            raise
        say(f"Refitted {counted(len(db), 'row')} of {collection} as {described(hasher)} in {since(start)}.")
