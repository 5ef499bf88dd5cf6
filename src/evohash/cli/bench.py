"""`evohash bench`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evohash.cli import options
from evohash.cli.inputs import dask_client, expand, vector_paths
from evohash.cli.output import out, printable, say

if TYPE_CHECKING:
    from evohash.bench.results import Results

Words = list[str] | None


def _option(panel: str, name: str, metavar: str, help: str, default: str | bool = True) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=default, rich_help_panel=panel)


_COMPARED, _EXPERIMENT, _MEASURES = "What is compared", "Experiment", "Measures"

Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FOLDER", help="For the reports. The same command resumes from this folder."),
]
Force = Annotated[bool, Option("--force", help="Replace the reports of another experiment in the folder.")]
Methods = Annotated[
    Words,
    _option(
        _COMPARED,
        "--methods",
        "A,B",
        "Names, all, faiss-itq, faiss-pq, faiss-opq, module:Class, or itq(n_rounds=5).",
        "rank-hash,itq,lsh",
    ),
]
Bits = Annotated[Words, _option(_COMPARED, "--bits", "N,N", "Code lengths.", "the protocol's")]
Runs = Annotated[int, _option(_COMPARED, "--runs", "N", "Seeds for each method and length.")]
Seed = Annotated[int, _option(_COMPARED, "--seed", "N", "The first seed. It also draws the queries.")]
Params = Annotated[
    Words, _option(_COMPARED, "--param", "METHOD.NAME=VALUE", "Without METHOD, for all that have it. May be repeated.")
]
Ranks = Annotated[
    Words,
    _option(_COMPARED, "--rank", "A,B", "hamming, weighted, asymmetric, planes, or own: as in the method's paper."),
]
Codes = Annotated[
    Words,
    _option(_COMPARED, "--codes", "NAME=FILE", "Another tool's codes; FILE,FILE with --queries. May be repeated."),
]
Protocol = Annotated[
    str | None,
    _option(
        _EXPERIMENT, "--protocol", "NAME", "ece, poster-mnist, poster-sift, multi-label or recall.", "by the input"
    ),
]
Metric = Annotated[str | None, _option(_EXPERIMENT, "--metric", "NAME", options.METRIC_HELP, "euclidean")]
Queries = Annotated[Path | None, _option(_EXPERIMENT, "--queries", "FILE", "Query vectors.", "random rows")]
QueryCount = Annotated[int | None, _option(_EXPERIMENT, "--n-queries", "N", "How many queries.", "the protocol's")]
Train = Annotated[
    Path | None, _option(_EXPERIMENT, "--train", "FILE", "Training rows: their numbers from 0, or vectors.", "the base")
]
Labels = Annotated[Path | None, _option(_EXPERIMENT, "--labels", "FILE", "A class, or several labels, for each row.")]
QueryLabels = Annotated[Path | None, _option(_EXPERIMENT, "--query-labels", "FILE", "The same for each of --queries.")]
LabelCount = Annotated[int, _option(_EXPERIMENT, "--n-labels", "N", "How many labels the methods may see.")]
GroundTruth = Annotated[
    Path | None, _option(_EXPERIMENT, "--ground-truth", "FILE", "The nearest rows of --queries, from 0.", "computed")
]
K = Annotated[int, _option(_MEASURES, "-k", "N", "Recall is of the k nearest rows.")]
Shortlist = Annotated[
    int | None, _option(_MEASURES, "--shortlist", "N", "Recall is in a shortlist this long.", "1%, from 100 to 1,000")
]
TargetRecall = Annotated[
    float | None, _option(_MEASURES, "--target-recall", "R", "Name the fewest bits and shortest shortlist, by rank.")
]
MapAt = Annotated[int, _option(_MEASURES, "--map-at", "N", "The k of MAP@k.")]
PrecisionAt = Annotated[int, _option(_MEASURES, "--precision-at", "N", "The N of precision at N.")]
QueryKey = Annotated[str | None, _option(options.READING, "--query-key", "NAME", "--key for --queries.", "--key")]
Radius = Annotated[int, _option(_MEASURES, "--radius", "N", "The Hamming radius of radius precision.")]


def bench(
    vectors: options.Vectors,
    output: Output = None,
    force: Force = False,
    methods: Methods = None,
    bits: Bits = None,
    runs: Runs = 1,
    seed: Seed = 0,
    param: Params = None,
    rank: Ranks = None,
    codes: Codes = None,
    protocol: Protocol = None,
    metric: Metric = None,
    queries: Queries = None,
    n_queries: QueryCount = None,
    train: Train = None,
    labels: Labels = None,
    query_labels: QueryLabels = None,
    n_labels: LabelCount = 1000,
    ground_truth: GroundTruth = None,
    k: K = 10,
    shortlist: Shortlist = None,
    target_recall: TargetRecall = None,
    map_at: MapAt = 1000,
    precision_at: PrecisionAt = 100,
    radius: Radius = 2,
    key: options.Key = None,
    query_key: QueryKey = None,
    id_column: options.IdColumn = None,
    transpose: options.Transpose = False,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare methods and code lengths on your vectors, or repeat the papers' experiments."""
    from evohash.bench.api import benchmark
    from evohash.bench.methods import check_methods
    from evohash.cli.pictures import are_pictures, read_pictures
    from evohash.files.datasets import dataset_name
    from evohash.files.shared import SharedFiles

    names, lengths, params, given = _methods(methods), _lengths(bits), _params(param), _codes(codes)
    check_methods(names or [])  # before pictures are read
    source: Any
    query_source: Any = queries
    train_source: Any = train
    if len(vectors) == 1 and dataset_name(vectors[0]):
        source = vectors[0]
    elif are_pictures(vectors):
        source, metric = read_pictures(vectors, jobs=jobs).vectors, metric or "cosine"
        query_source = queries and read_pictures([queries], jobs=jobs).vectors
    else:
        source = SharedFiles(vector_paths(vectors), key, id_column, transpose)
        query_key = query_key or (key if [queries] != expand(vectors) else None)
        if queries and (query_key or id_column or transpose):
            query_source = SharedFiles([queries], query_key, id_column, transpose)
        if train and (id_column or transpose):
            train_source = SharedFiles([train], None, id_column, transpose)
    with dask_client(scheduler) as client:
        results = benchmark(
            source,
            methods=names,
            n_bits=lengths,
            n_runs=runs,
            random_state=seed,
            protocol=protocol,
            metric=metric and metric.lower(),
            params=params,
            ranks=_split(rank),
            queries=query_source,
            n_queries=n_queries,
            train=train_source,
            labels=labels,
            query_labels=query_labels,
            n_labels=n_labels,
            ground_truth=ground_truth,
            codes=given,
            k=k,
            shortlist=shortlist,
            target_recall=target_recall,
            map_at=map_at,
            precision_at=precision_at,
            radius=radius,
            output=output,
            force=force,
            n_jobs=jobs,
            client=client,
        )
    _print(results)
    if results.failures:
        say(f"Failed: {'; '.join(results.failures)}.")
    if output is not None:
        report = output / "report.html"
        say(
            f"Wrote {output / 'results.csv'}"
            + (f", {report}, plots and tables." if report.exists() else " and tables.")
        )


def _split(lists: Words) -> Words:
    return None if lists is None else [word for words in lists for word in words.replace(",", " ").split()]


def _methods(lists: Words) -> Words:
    """As `_split`, but a method's parameters stay with it."""
    word = r"[^\s,(]+(?:\s*\((?:[^()]|\([^()]*\))*\)?)?|\("
    return None if lists is None else [name for words in lists for name in re.findall(word, words)]


def _lengths(bits: Words) -> list[int] | None:
    words = _split(bits)
    if words is not None and not all(word.isdecimal() for word in words):
        raise ValueError(f"--bits takes whole numbers, such as 32,64, not {','.join(words)!r}.")
    return None if words is None else list(map(int, words))


def _params(assignments: Words) -> dict[str, Any]:
    by_method: dict[str, dict[str, Any]] = {}
    shared = {}
    for name, value in options.parse_params(assignments).items():
        *method, own_name = re.split("[.:]", name)  # the method may be a whole module:Class
        if method:
            by_method.setdefault(method[-1], {})[own_name] = value
        else:
            shared[name] = value
    return by_method | shared


def _codes(assignments: Words) -> dict[str, Any]:
    codes: dict[str, Any] = {}
    for assignment in assignments or ():
        name, equals, paths = assignment.partition("=")
        if not equals or Path(assignment).exists():
            name, paths = Path(assignment.split(",")[0]).stem, assignment
        codes.setdefault(name, []).append(tuple(expand([paths] if Path(paths).exists() else paths.split(","))))
    return codes


def _print(results: "Results") -> None:
    from rich.cells import cell_len
    from rich.text import Text

    from evohash.bench.results import summary_of
    from evohash.bench.tables import cost_table, headline_tables

    summary = summary_of(results)
    out.print(printable(summary.caption), soft_wrap=True)
    for table in [*headline_tables(summary), cost_table(summary, summary.fullest_length(near=64))]:
        # Not Rich's table, which cuts figures to fit a narrow terminal or a pipe.
        widths = [max(map(cell_len, column)) for column in zip(table.header, *table.rows, strict=True)]
        out.print(Text(f"\n{table.title}"), style="bold", soft_wrap=True)
        for row, cells in enumerate([table.header, *table.rows], -1):
            line = Text(cells[0] + " " * (widths[0] - cell_len(cells[0])))
            for column, cell in enumerate(cells[1:], 1):
                line.append(cell.rjust(widths[column] + 2), "bold green" if (row, column) in table.best else "")
            out.print(line, style="dim" if row < 0 else "", soft_wrap=True)
    if sentences := summary.verdict():
        out.print(Text("\n" + "\n".join(map(printable, sentences))), soft_wrap=True)
