"""`evohash bench`."""
# ruff: noqa: B008 (Typer reads an option from its parameter's default)

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

from evohash.cli import options
from evohash.cli.options import dask_client, expand, vector_paths
from evohash.cli.output import out, printable, say

if TYPE_CHECKING:
    from evohash.bench.report import Results

Words = list[str] | None


def _option(panel: str, default: Any, name: str, metavar: str, help: str, shown: str | bool = True) -> Any:
    return Option(default, name, metavar=metavar, help=help, show_default=shown, rich_help_panel=panel)


_compared, _experiment, _measures = (partial(_option, one) for one in ("What is compared", "Experiment", "Measures"))


def bench(
    vectors: options.Vectors,
    output: Path | None = Option(
        None, "--output", "-o", metavar="FOLDER", help="For the reports. The same command resumes from this folder."
    ),
    force: bool = Option(False, "--force", help="Replace the reports of another experiment in the folder."),
    methods: Words = _compared(
        None,
        "--methods",
        "A,B",
        "Names, all, faiss-itq, faiss-pq, faiss-opq, module:Class, or itq(n_rounds=5).",
        "rank-hash,itq,lsh",
    ),
    bits: Words = _compared(None, "--bits", "N,N", "Code lengths.", "the protocol's"),
    runs: int = _compared(1, "--runs", "N", "Seeds for each method and length."),
    seed: int = _compared(0, "--seed", "N", "The first seed. It also draws the queries."),
    new_splits: bool = _compared(False, "--new-splits", "", "Each run draws its own queries and labelled rows."),
    param: Words = _compared(
        None, "--param", "METHOD.NAME=VALUE", "Without METHOD, for all that have it. May be repeated."
    ),
    rank: Words = _compared(
        None, "--rank", "A,B", "hamming, weighted, asymmetric, planes, or own: as in the method's paper."
    ),
    codes: Words = _compared(
        None, "--codes", "NAME=FILE", "Another tool's codes; FILE,FILE with --queries. May be repeated."
    ),
    protocol: str | None = _experiment(
        None, "--protocol", "NAME", "ece, poster-mnist, poster-sift, multi-label or recall.", "by the input"
    ),
    metric: str | None = _experiment(None, "--metric", "NAME", options.METRIC_HELP, "euclidean"),
    queries: Path | None = _experiment(None, "--queries", "FILE", "Query vectors.", "random rows"),
    n_queries: int | None = _experiment(None, "--n-queries", "N", "How many queries.", "the protocol's"),
    train: Path | None = _experiment(
        None, "--train", "FILE", "Training rows: their numbers from 0, or vectors.", "the base"
    ),
    labels: Path | None = _experiment(None, "--labels", "FILE", "A class, or several labels, for each row."),
    query_labels: Path | None = _experiment(None, "--query-labels", "FILE", "The same for each of --queries."),
    n_labels: str = _experiment("1000", "--n-labels", "N", "How many labels the methods see: 0, 500, 50/class, all."),
    ground_truth: Path | None = _experiment(
        None, "--ground-truth", "FILE", "The nearest rows of --queries, from 0.", "computed"
    ),
    k: int = _measures(10, "-k", "N", "Recall is of the k nearest rows."),
    shortlist: int | None = _measures(
        None, "--shortlist", "N", "Recall is in a shortlist this long.", "1%, from 100 to 1,000"
    ),
    target_recall: float | None = _measures(
        None, "--target-recall", "R", "Name the fewest bits and shortest shortlist, by rank."
    ),
    map_at: int = _measures(1000, "--map-at", "N", "The k of MAP@k."),
    precision_at: int = _measures(100, "--precision-at", "N", "The N of precision at N."),
    radius: int = _measures(2, "--radius", "N", "The Hamming radius of radius precision."),
    key: options.Key = None,
    query_key: str | None = _option(options.READING, None, "--query-key", "NAME", "--key for --queries.", "--key"),
    id_column: options.IdColumn = None,
    transpose: options.Transpose = False,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare methods and code lengths on your vectors."""
    from evohash.bench.api import benchmark
    from evohash.bench.methods import check_methods
    from evohash.cli.pictures import are_pictures, read_pictures
    from evohash.files.datasets import dataset_name
    from evohash.files.shared import SharedFiles

    names, lengths, params, given = _methods(methods), parse_lengths(bits), method_params(param), _codes(codes)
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
            new_splits=new_splits,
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
    for doubt in results.summary.timing_doubts():
        say(doubt)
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


def parse_lengths(bits: Words) -> list[int] | None:
    words = _split(bits)
    if words is not None and not all(word.isdecimal() for word in words):
        raise ValueError(f"--bits takes whole numbers, such as 32,64, not {','.join(words)!r}.")
    return None if words is None else list(map(int, words))


def method_params(assignments: Words) -> dict[str, Any]:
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

    from evohash.bench.tables import cost_table, headline_tables

    summary = results.summary
    out.print(printable(summary.caption), soft_wrap=True)
    for table in [*headline_tables(summary), cost_table(summary, summary.fullest_length(near=64))]:
        # Not Rich's table, which cuts figures to fit a narrow terminal or a pipe.
        widths = [max(map(cell_len, column)) for column in zip(table.header, *table.rows, strict=True)]
        out.print(Text(f"\n{table.title}"), style="bold", soft_wrap=True)
        for row, texts in enumerate([table.header, *table.rows], -1):
            line = Text(texts[0] + " " * (widths[0] - cell_len(texts[0])))
            for column, text in enumerate(texts[1:], 1):
                line.append(text.rjust(widths[column] + 2), "bold green" if (row, column) in table.best else "")
            out.print(line, style="dim" if row < 0 else "", soft_wrap=True)
    if sentences := summary.verdict():
        out.print(Text("\n" + "\n".join(map(printable, sentences))), soft_wrap=True)
