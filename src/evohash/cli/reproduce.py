"""`evohash reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evohash.cli import options
from evohash.cli.bench import method_params, parse_lengths
from evohash.cli.output import out, printable, say

_DATA_HELP = "One or two files or known data sets (sift1m, gist1m, mnist), for the full protocol."


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="ece (Liu and Shao) or poster (Wang, Kumar and Chang).")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="For report.html and the figures.")],
    data: Annotated[list[str] | None, Argument(metavar="DATA", help=_DATA_HELP, show_default="small samples")] = None,
    labels: Annotated[
        Path | None, Option("--labels", metavar="FILE", help="The first file's classes, for the poster's S3PLH.")
    ] = None,
    bits: Annotated[list[str] | None, Option("--bits", metavar="N,N", help="Other code lengths.")] = None,
    runs: Annotated[int | None, Option("--runs", metavar="N", min=1, help="Another number of seeds.")] = None,
    param: Annotated[
        list[str] | None, Option("--param", metavar="METHOD.NAME=VALUE", help="Depart from a published setting.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the report in the folder.")] = False,
    key: options.Key = None,
    id_column: options.IdColumn = None,
    transpose: options.Transpose = False,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Repeat a paper's experiments, with its figures beside ours. Needs no download."""
    from evohash.bench.papers.running import reproduce
    from evohash.files.datasets import dataset_name
    from evohash.files.shared import SharedFiles

    if not data:
        options.refuse({"key": key, "id_column": id_column, "transpose": transpose}, "needs a file of vectors.")
    sources = [
        one if dataset_name(one) else SharedFiles(options.vector_paths([one]), key, id_column, transpose)
        for one in data or ()
    ]
    lengths, params = parse_lengths(bits), method_params(param)
    with options.dask_client(scheduler) as client:
        sections = reproduce(
            paper,
            sources,
            output,
            labels=labels,
            n_bits=lengths,
            n_runs=runs,
            params=params,
            force=force,
            n_jobs=jobs,
            client=client,
        )
    for section in [sections[0], *(one for one in sections if one.is_finding)]:
        out.print(section.heading, style="bold")
        out.print("\n".join(map(printable, section.sentences)) + "\n", soft_wrap=True)
    say(f"Wrote {output / 'report.html'}.")
