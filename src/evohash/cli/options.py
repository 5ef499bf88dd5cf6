"""Arguments and options that several commands share, and what they stand for. Nothing heavy is imported here."""

import ast
import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evohash.hashers.registry import CLASS_NAMES, DEFAULT_METHOD
from evohash.vectors.metric_names import MetricName

DEFAULT_BITS = 64
DEFAULT_SEED = 0

READING = "Reading vectors"
LEARNING = "Learning"
RUNNING = "Running"

METRIC_HELP = f"One of {', '.join(MetricName)}."
SOURCES_HELP = "A vector file, several files, a known data set (sift1m, mnist, ...) or a folder of pictures."


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Rank(StrEnum):
    hamming = "hamming"
    weighted = "weighted"
    asymmetric = "asymmetric"
    exact = "exact"


def _learning(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel=LEARNING, **settings)


def _reading(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel=READING, **settings)


Vectors = Annotated[list[str], Argument(metavar="VECTORS", help=SOURCES_HELP)]
CollectionPath = Annotated[Path, Argument(metavar="COLLECTION", help="A folder made by build.")]

Ids = Annotated[list[str] | None, Argument(metavar="ID", help="Ids of stored rows.", show_default=False)]
ListedIds = Annotated[Path | None, Option("--ids", metavar="FILE", help="A file of ids, one a line.")]

Recall = Annotated[
    float | None,
    Option(
        "--recall",
        metavar="SHARE",
        help="The share of the true nearest rows to find. Lower is quicker, and 1 is an exact search.",
        show_default="0.99",
    ),
]

Key = Annotated[str | None, _reading("--key", metavar="NAME", help="The array, or the columns, that hold the vectors.")]
IdColumn = Annotated[
    str | None,
    _reading("--id-column", metavar="NAME", help="The column of ids: a name, a number, first, last or none."),
]
IdsFile = Annotated[Path | None, _reading("--ids", metavar="FILE", help="An id a line, or a table of ids and fields.")]
Transpose = Annotated[bool, _reading("--transpose", help="Each vector is a column of the file.")]

# These default to None, so that a command can tell whether they were given.
Method = Annotated[
    str | None,
    _learning(
        "--method",
        metavar="NAME",
        help=f"One of {', '.join(CLASS_NAMES)}, or your own module:Class.",
        show_default=DEFAULT_METHOD,
    ),
]
Bits = Annotated[
    int | None, _learning("--bits", metavar="N", min=1, max=4096, help="Code length.", show_default=str(DEFAULT_BITS))
]
Seed = Annotated[
    int | None,
    _learning("--seed", metavar="N", min=0, help="One seed gives one model.", show_default=str(DEFAULT_SEED)),
]
MetricChoice = Annotated[
    MetricName | None,
    Option(
        "--metric",
        metavar="NAME",
        case_sensitive=False,
        help=METRIC_HELP,
        show_default="euclidean; cosine for pictures",
    ),
]
Labels = Annotated[Path | None, _learning("--labels", metavar="FILE", help="Each row's class or labels; -1 is none.")]
Pairs = Annotated[Path | None, _learning("--pairs", metavar="FILE", help="Rows of first, second, is_neighbor.")]
BitsPerDimension = Annotated[
    float | None,
    Option("--bits-per-dimension", metavar="B", min=1, max=8, help="Store so many bits in place of each float."),
]
RealQueries = Annotated[
    Path | None, _learning("--queries", metavar="FILE", help="A sample of real queries, if they are unlike the rows.")
]
Params = Annotated[
    list[str] | None, _learning("--param", metavar="NAME=VALUE", help="A parameter of the method. May be repeated.")
]

Jobs = Annotated[int, Option("--jobs", metavar="N", help="Threads; -1 is every core.", rich_help_panel=RUNNING)]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.", rich_help_panel=RUNNING),
]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
OutputFormat = Annotated[Format, Option("--format", metavar="NAME", case_sensitive=False, help="table, csv or json.")]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_value(text: str) -> Any:
    """A Python literal, true, false or none in any letter case, or else the text itself."""
    text = text.strip()
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def parse_params(assignments: list[str] | None) -> dict[str, Any]:
    """The values of --param by name."""
    params = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not (name.strip() and equals):
            raise ValueError(f"--param takes NAME=VALUE, such as n_clusters=10, not {assignment!r}.")
        params[name.strip().replace("-", "_")] = parse_value(value)
    return params


def refuse(flags: dict[str, Any], reason: str) -> None:
    """If one of these options was given, name it: "--key " and the `reason`."""
    for name, value in flags.items():
        if value is not None and value is not False:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")


def expand(sources: Sequence[str | Path]) -> list[Path]:
    """Paths, with the patterns that no shell has expanded (quoted ones, and all on Windows) in sorted order."""
    paths: list[Path] = []
    for source in map(os.path.expanduser, sources):
        found = [source] if os.path.lexists(source) else matches(source) or sorted(glob.glob(source, recursive=True))
        paths += map(Path, found or [source])
    return paths


def one_path(text: str, *, is_output: bool) -> Path:
    """No shell expands `--output=~/db`, and Windows's expand nothing. `./~` must not lose its dot and become `~`."""
    text = os.path.expanduser(text)
    found = [] if is_output or os.path.lexists(text) else matches(text)
    path = Path(found[0] if len(found) == 1 else text)
    return path.absolute() if str(path).startswith("~") else path


def matches(pattern: str) -> list[str]:
    """Only * and ? are wildcards, so that a folder may be called "Photos [2020]"."""
    return sorted(glob.glob(pattern.replace("[", "[[]"), recursive=True))


def vector_paths(sources: Sequence[str | Path], *, queries: bool = False) -> list[Path]:
    """The files behind the arguments. A known data set stands for its base, or for its queries."""
    from evohash.files.datasets import dataset_name, load_dataset
    from evohash.files.read import shard_list

    paths = []
    for path in expand(sources):
        if name := dataset_name(path):
            dataset = load_dataset(name)
            path = dataset.query_path if queries else dataset.base_path
        paths.append(path)
    return shard_list(paths)


@contextmanager
def dask_client(scheduler: str | None) -> Iterator[Any]:
    """The client behind --scheduler, or None."""
    if scheduler is None:
        yield None
        return
    from evohash.cluster.connection import connect

    with connect(scheduler) as client:
        yield client
