"""What `benchmark` returns, and the files of its output folder."""

import base64
import csv
import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from evohash.bench.cache import kept_record, write_text
from evohash.bench.latex import latex
from evohash.bench.scoring import shortlist_lengths
from evohash.bench.tables import Summary, Table, further_tables, headline_tables, markdown, markdown_text
from evohash.files.spreadsheet import as_text
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import MissingExtraError, require
from evohash.runtime.json_text import to_json
from evohash.runtime.threads import spans

COLUMNS = (
    *("method", "bits", "seed", "rank"),
    *("map", "map_at_k", "pr_area", "radius_precision", "empty_share", "recall"),
    *("train_seconds", "encode_microseconds", "search_milliseconds"),
    *("uses_labels", "params", "protocol", "split"),
    *("map_at_k_by_hits", "precision_at_n", "training_rows"),
)

CACHE = "cache"
_PLOTS = r"map(-at-k(-by-hits)?)?|precision-at-n(-\d+)?|radius-precision|recall|precision-recall(-\d+)?|shortlist"
_OUTPUT = re.compile(
    r"results\.csv|setup\.json|tables\.(md|tex)|report\.html|(ensemble-loss|precision-at-n)\.csv"
    r"|split/(queries|train|labelled)(-\d+)?\.txt"
    rf"|({_PLOTS}|(train|encode)-time|ensemble-loss)\.(png|pdf|svg)"
)
_REMEDY = "Choose another folder, or give --force (in Python, force=True) to replace"


class Results(list[dict[str, Any]]):
    """A list with a dict for each row of results.csv, so `pandas.DataFrame(results)` works.

    Attributes:
        setup: the protocol, the data's fingerprint, the settings and the versions, as in setup.json.
        failures: why each run that has no row failed, by the name of the run.
        target: for `target_recall`, the `method`, `rank`, `bits` and `shortlist` with the fewest bits, or None.
            Its rank is one that `Collection.search` takes.
        targets: the same for each rank on its own, "planes" too, by the name of the rank.
        precision_curves: precision at N, as a dict of `method`, `bits`, `seed`, `rank`, `n` and `precision` a point.
    """

    def __init__(
        self, records: list[dict[str, Any]], setup: dict[str, Any], failures: dict[str, str], headline: tuple[str, ...]
    ) -> None:
        lengths = shortlist_lengths(setup["base_rows"])
        for record in records:
            record["pr_area"] = float(np.mean(record["precision_curve"]))
            record["recall"] = float(np.interp(setup["shortlist"], lengths, record["recall_curve"]))
            record["protocol"] = setup["protocol"]
        super().__init__({column: record.get(column) for column in COLUMNS} for record in records)
        self.summary = Summary(records, setup, headline)  # for the reports, and no part of the public interface
        self.setup, self.failures, self.target = setup, failures, self.summary.target()
        self.targets = {rank: self.summary.target(rank) for rank in self.summary.ranks if setup["target_recall"]}

    @property
    def precision_curves(self) -> list[dict[str, Any]]:
        return [
            {column: record[column] for column in COLUMNS[:4]} | {"n": n, "precision": precision}
            for record in self.summary.records
            for n, precision in zip(self.summary.places.tolist(), record["precision_at_n_curve"], strict=True)
        ]

    def __str__(self) -> str:
        tables = [f"{table.title}\n\n{markdown(table)}" for table in headline_tables(self.summary)]
        return "\n".join([f"{self.summary.caption}\n", *tables, *self.summary.verdict()]).rstrip()


def _outputs_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for pattern in ("*", "split/*") for path in folder.glob(pattern))
    return sorted(filter(_OUTPUT.fullmatch, names))


def check_folder(folder: Path, force: bool) -> None:
    """Refuse a folder that we cannot make, or whose files of our names are not ours."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Name a folder for the results.")
    if (folder / "split").is_file():
        raise NotADirectoryError(f"{folder / 'split'} is a file, where the results need a folder. Move it.")
    ours = (kept_record(folder / "setup.json") or {}).get("files", ())
    taken = [name for name in _outputs_in(folder) if name not in ours]
    if taken and not force:
        raise FileExistsError(f"{folder / taken[0]} exists. {_REMEDY} it.")


def claim_folder(folder: Path, setup: dict[str, Any], force: bool) -> None:
    """The same experiment may go on in its folder. Another one needs `force` to replace the reports."""
    earlier = kept_record(folder / "setup.json") or {}
    if not force and (folder / "results.csv").exists():
        changed = [key for key in ("data_sha256", "protocol", "metric", "split") if earlier.get(key) != setup[key]]
        changed += ["split"] * (earlier.get("new_splits", False) != setup["new_splits"])
        if changed:
            what = {"data_sha256": "other data", "split": "other queries, training rows, labels or relevant rows"}
            other = what.get(changed[0], f"another {changed[0]}")
            raise FileExistsError(f"{folder} holds results for {other}. {_REMEDY} them.")
    (folder / CACHE).mkdir(parents=True, exist_ok=True)


def require_drawing() -> None:
    for module in ("matplotlib", "jinja2"):
        require(module, "bench", "Drawing the plots and the HTML report")


def can_draw() -> bool:
    try:
        require_drawing()
    except MissingExtraError as error:
        warnings.warn(f"{error}\nThe tables are written without them.", stacklevel=2)
        return False
    return True


def write_reports(folder: Path, results: Results, split: dict[str, np.ndarray], *, draw: bool) -> None:
    summary = results.summary
    leading, further = headline_tables(summary), further_tables(summary)
    failures = [f"Failed: {run}: {reason}" for run, reason in results.failures.items()]
    remarks = [*summary.verdict(), *summary.timing_doubts(), *failures]
    sections = [f"{markdown_text(line)}\n" for line in [f"{summary.caption}.", *remarks]]
    sections += [f"## {markdown_text(table.title)}\n\n{markdown(table)}" for table in leading + further]
    contents: dict[str, str | bytes] = {
        "results.csv": _csv(COLUMNS, [(row | {"params": to_json(row["params"])}).values() for row in results]),
        "precision-at-n.csv": _csv((*COLUMNS[:4], "n", "precision"), map(dict.values, results.precision_curves)),
        "tables.md": "\n".join(["# evohash benchmark\n", *sections]),
        "tables.tex": latex(leading + further, summary.caption, Path(summary.setup["data"]).stem),
    }
    if losses := _ensemble_losses(summary):
        contents["ensemble-loss.csv"] = _csv(("method", "bits", "seed", "bit", "loss"), losses)
    if draw:
        contents |= _plots_and_page(results, leading, further)
    lists = {f"split/{name}.txt": numbers for name, numbers in split.items()}
    for name in _outputs_in(folder):  # none may stay behind from an earlier benchmark
        (folder / name).unlink()
    setup = results.setup | {"failures": results.failures, "files": ["setup.json", *contents, *lists]}
    write_text(folder / "setup.json", to_json(setup, indent=2) + "\n")
    write_files(folder, contents)
    for name, numbers in lists.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with atomic_path(folder / name) as scratch, scratch.open("w", newline="") as file:
            file.writelines("\n".join(map(str, numbers[span].tolist())) + "\n" for span in spans(len(numbers), 2**16))


def write_files(folder: Path, contents: dict[str, str | bytes]) -> None:
    for name, content in contents.items():
        with atomic_path(folder / name) as scratch:
            scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def render(template: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("evohash.bench", "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages.get_template(f"{template}.html.jinja").render(**values)


def _plots_and_page(results: Results, leading: list[Table], further: list[Table]) -> dict[str, Any]:
    from evohash.bench.plots import Plotter

    plots = list(Plotter(results.summary).plots())
    page = render(
        "report",
        summary=results.summary,
        failures=results.failures,
        leading=leading,
        further=further,
        plots=plots,
        params={row["method"]: to_json(row["params"]) for row in results if row["params"]},
    )
    drawn = {f"{plot.name}.{suffix}": data for plot in plots for suffix, data in plot.files.items()}
    return drawn | {"report.html": page}


def _ensemble_losses(summary: Summary) -> list[tuple[Any, ...]]:
    runs = {(one["method"], one["bits"], one["seed"]): one["ensemble_losses"] for one in summary.records}
    return [(*run, bit, loss) for run, losses in runs.items() for bit, loss in enumerate(losses or ())]


def _csv(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(as_text, row) for row in rows)])
    return text.getvalue()
