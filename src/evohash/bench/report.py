"""The files of an output folder."""

import base64
import csv
import io
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

from evohash.bench import tables
from evohash.bench.cache import kept_record, write_text
from evohash.bench.results import COLUMNS, Results, summary_of
from evohash.files.spreadsheet import as_text
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import MissingExtraError, require
from evohash.runtime.json_text import to_json

CACHE = "cache"
_PLOTS = ("map.png", "radius-precision.png", "recall.png", "precision-recall.png", "shortlist.png")
_OUTPUTS = ("results.csv", "setup.json", "tables.md", "tables.tex", "report.html", *_PLOTS)
_REMEDY = "Choose another folder, or give --force (in Python, force=True) to replace"


def check_folder(folder: Path, force: bool) -> None:
    """Refuse a folder that we cannot make, or whose files of our names are not ours."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Name a folder for the results.")
    taken = [name for name in _OUTPUTS if (folder / name).exists()]
    if taken and not force and "split" not in (kept_record(folder / "setup.json") or {}):
        raise FileExistsError(f"{folder / taken[0]} exists. {_REMEDY} it.")


def claim_folder(folder: Path, setup: dict[str, Any], force: bool) -> None:
    """The same experiment may go on in its folder. Another one needs `force` to replace the reports."""
    earlier = kept_record(folder / "setup.json") or {}
    if not force and (folder / "results.csv").exists():
        changed = [key for key in ("data_sha256", "protocol", "metric", "split") if earlier.get(key) != setup[key]]
        if changed:
            what = {"data_sha256": "other data", "split": "other queries, labels or relevant rows"}
            other = what.get(changed[0], f"another {changed[0]}")
            raise FileExistsError(f"{folder} holds results for {other}. {_REMEDY} them.")
    (folder / CACHE).mkdir(parents=True, exist_ok=True)


def can_draw() -> bool:
    try:
        for module in ("matplotlib", "jinja2"):
            require(module, "bench", "Drawing the plots and the HTML report")
    except MissingExtraError as error:
        warnings.warn(f"{error}\nThe tables are written without them.", stacklevel=2)
        return False
    return True


def write_reports(folder: Path, results: Results, *, draw: bool) -> None:
    summary = summary_of(results)
    leading, further = tables.headline_tables(summary), tables.further_tables(summary)
    for name in _OUTPUTS:  # none may stay behind from an earlier benchmark
        (folder / name).unlink(missing_ok=True)
    write_text(folder / "setup.json", to_json(results.setup | {"failures": results.failures}, indent=2) + "\n")
    write_text(folder / "results.csv", _csv(results))
    failures = [f"Failed: {run}: {reason}" for run, reason in results.failures.items()]
    sections = [f"{tables.markdown_text(line)}\n" for line in [f"{summary.caption}.", *summary.verdict(), *failures]]
    sections += [f"## {tables.markdown_text(table.title)}\n\n{tables.markdown(table)}" for table in leading + further]
    write_text(folder / "tables.md", "\n".join(["# evohash benchmark\n", *sections]))
    write_text(folder / "tables.tex", "\n".join(tables.latex(table, summary.caption) for table in leading + further))
    if not draw:
        return
    import jinja2

    from evohash.bench.plots import plots

    pictures = []
    for name, title, png in plots(summary):
        with atomic_path(folder / name) as scratch:
            scratch.write_bytes(png)
        pictures.append((title, base64.b64encode(png).decode()))
    source = files("evohash.bench").joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        summary=summary,
        failures=results.failures,
        leading=leading,
        further=further,
        pictures=pictures,
        params={row["method"]: to_json(row["params"]) for row in results if row["params"]},
    )
    write_text(folder / "report.html", page)


def _csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(as_text, (row | {"params": to_json(row["params"])}).values()) for row in results)
    return text.getvalue()
