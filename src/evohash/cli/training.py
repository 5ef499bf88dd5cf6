"""The commands fit and refit, and the options for learning that build shares with them."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import evohash
from evohash.cli import options
from evohash.cli.output import check_output, say, since
from evohash.cli.pictures import Features
from evohash.cli.source import Source, source_of, state_of
from evohash.hashers.names import import_class, is_own_method
from evohash.hashers.registry import DEFAULT_METHOD, METHODS, check_method, hasher_of, method_of
from evohash.runtime.parameters import check_flag
from evohash.runtime.wording import counted
from evohash.vectors.metric_names import MetricName

if TYPE_CHECKING:
    from evohash.collection.storage.manifest import Schema
    from evohash.hashers.base import Hasher

_OWN_OPTIONS = {"n_bits": "--bits", "random_state": "--seed", "metric": "--metric", "n_jobs": "--jobs"}


@dataclass(frozen=True)
class TrainingOptions:
    """The options that say what to learn, under their flags' names. None means that one was not given."""

    method: str | None = None
    bits: int | None = None
    seed: int | None = None
    metric: MetricName | None = None
    param: list[str] | None = None
    labels: Path | None = None
    queries: Path | None = None
    pairs: Path | None = None

    def new_hasher(self, jobs: int, metric: str, like: "Hasher | None" = None) -> "Hasher":
        """What was not given comes from `like`, or else from the defaults. Mistakes show here, before any reading."""
        from evohash.hashers.traits import check_params, published_params, uses_labels

        method, kind = self._method(like)
        settings: dict[str, Any] = {"n_bits": options.DEFAULT_BITS, "metric": metric}
        if like is not None:
            own = like.get_params()
            settings = own if kind is type(like) else {name: own[name] for name in _OWN_OPTIONS}
        if settings.get("random_state") is None:
            settings["random_state"] = options.DEFAULT_SEED
        given = {"n_bits": self.bits, "random_state": self.seed, "metric": self.metric and self.metric.value}
        given = {name: value for name, value in given.items() if value is not None}
        params = options.parse_params(self.param)
        if twice := sorted(set(given) & set(params)):
            raise ValueError(f"Give either {_OWN_OPTIONS[twice[0]]} or --param {twice[0]}, not both.")
        if check_flag("as_published", params.pop("as_published", False)):
            settings |= published_params(kind)
        hasher = hasher_of(kind, method, settings | {"n_jobs": jobs} | given | params)
        check_params(hasher)
        if len(flags := [f"--{name}" for name in ("labels", "pairs", "queries") if getattr(self, name)]) > 1:
            raise ValueError(f"Give either {flags[0]} or {flags[1]}, not both.")
        if (self.labels or self.pairs) and not uses_labels(hasher):
            raise ValueError(f"{method} does not learn from labels or pairs. {DEFAULT_METHOD} does.")
        return hasher

    def _method(self, like: "Hasher | None") -> tuple[str, type["Hasher"]]:
        from evohash.hashers.base import Hasher

        if self.method is None and like is not None:
            return method_of(like), type(like)
        if self.method is None or not is_own_method(self.method):
            return (method := check_method(self.method or DEFAULT_METHOD)), METHODS[method]
        if not issubclass(kind := import_class(self.method), Hasher):
            raise ValueError(f"{self.method} must be a subclass of evohash.Hasher, so that its model can be saved.")
        return self.method, kind

    def read_queries(self, like: Source | None, schema: "Schema", jobs: int) -> Source | None:
        """Read as the rows were: pictures by their recipe, and another file of their kind with their options."""
        if self.queries is None:
            return None
        if like and like.paths and like.paths[0].suffix == self.queries.suffix and like.paths[0] != self.queries:
            return Source([str(self.queries)], like.key, like.id_column, like.transpose).read(queries=True)
        return source_of([str(self.queries)], jobs).read(schema, queries=True)

    def fit(self, hasher: "Hasher", source: Source, output: Path, client: Any) -> None:
        """Fit on a source that has been read. An interrupted fit leaves its checkpoint beside `output`."""
        from evohash.collection.storage.manifest import Schema
        from evohash.files.labels import read_labels
        from evohash.files.lists import read_pairs

        table, (n_rows, dimensions) = source.table, source.table.vectors.shape
        y = read_labels(self.labels, n_rows=n_rows, ids=table.ids) if self.labels else None
        pairs = read_pairs(self.pairs, n_rows=n_rows, ids=table.ids) if self.pairs else None
        schema = Schema(hasher.metric, recipe=getattr(table, "recipe", None))
        queries = self.read_queries(source, schema, hasher.n_jobs or 1)
        checkpoint = output.with_name(f"{output.name}.checkpoint")
        verb = "Resuming" if checkpoint.exists() else "Learning"
        say(f"{verb} {described(hasher)} from {counted(n_rows, 'vector')} of {counted(dimensions, 'dimension')}.")
        given = {"pairs": pairs, "queries": queries and queries.rows(), "checkpoint": checkpoint}
        try:
            with source.named_in_errors(queries):
                source.fit(hasher, y, client if fits_on_workers(hasher) else None, **given)
        except KeyboardInterrupt:
            kept = f" What was finished is in {checkpoint}; the same command resumes from there."
            say("Interrupted." + (kept if checkpoint.exists() else ""))
            raise


def fits_on_workers(hasher: "Hasher") -> bool:
    return method_of(hasher) == "rbpl-ece"


def described(hasher: "Hasher") -> str:
    return f"{hasher.n_bits}-bit {method_of(hasher)} codes ({hasher.metric})"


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
    reading = {"key": key, "id_column": id_column, "transpose": transpose, "scheduler": scheduler}
    start, source = time.monotonic(), source_of(vectors, jobs, features, **reading)
    training = TrainingOptions(method, bits, seed, metric, param, labels, queries, pairs)
    check_output(output, force, inputs=[*options.expand(vectors), labels, pairs, queries])
    hasher = training.new_hasher(jobs, source.usual_metric)
    if scheduler and not fits_on_workers(hasher):
        raise ValueError("Only rbpl-ece learns on a cluster. Leave out --scheduler, or add --method rbpl-ece.")
    with options.dask_client(scheduler) as client:
        training.fit(hasher, source.read(), output, client)
    hasher.save(output)
    say(f"Wrote {output} in {since(start)}.")


def refit(
    collection: options.CollectionPath,
    method: options.Method = None,
    bits: options.Bits = None,
    seed: options.Seed = None,
    labels: options.Labels = None,
    queries: options.RealQueries = None,
    param: options.Params = None,
    jobs: options.Jobs = -1,
) -> None:
    """Learn a model from a collection's vectors. What is not given stays as it was."""
    import numpy as np

    from evohash.files.labels import read_labels

    start = time.monotonic()
    if method and is_own_method(method):
        import_class(method)  # the collection's present model may be of it too
    with evohash.Collection.open(collection, writable=True, n_jobs=jobs) as db:
        training, schema = TrainingOptions(method, bits, seed, None, param, labels, queries), state_of(db).schema
        hasher, sample = training.new_hasher(jobs, schema.metric, db.hasher), training.read_queries(None, schema, jobs)
        y = None
        if labels:
            ids = np.fromiter(db, np.int64 if schema.id_kind == "int" else object)
            y = read_labels(labels, n_rows=len(db), ids=ids)
        try:
            with sample.named_in_errors() if sample else nullcontext():
                db.refit(hasher, y=y, queries=sample and sample.rows())
        except KeyboardInterrupt:
            say(f"Interrupted. {collection} is as it was; the same command resumes.")
            raise
        say(f"Refitted {counted(len(db), 'row')} of {collection} as {described(hasher)} in {since(start)}.")
