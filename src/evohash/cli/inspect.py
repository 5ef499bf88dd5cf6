"""`evohash inspect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import evohash
from evohash.cli import output
from evohash.cli.options import Force, Format, OutputFormat
from evohash.cli.source import need_model, note_if_stale
from evohash.hashers.registry import method_of
from evohash.runtime.extras import import_late
from evohash.runtime.wording import listed

if TYPE_CHECKING:
    from evohash.hashers.base import Hasher

DRAWN_BITS = 8
COLUMNS = ("bit", "balance", "coefficient", "formula", "query_formula")


def inspect(
    path: Annotated[Path, Argument(metavar="MODEL_OR_COLLECTION", help="A model file, or a folder made by build.")],
    bit: Annotated[list[int] | None, Option("--bit", metavar="N", help="Only this bit. May be repeated.")] = None,
    full: Annotated[bool, Option("--full", help="Every term of each sum, and every mean.")] = False,
    draw: Annotated[
        Path | None,
        Option("--draw", metavar="FILE", help=f"Draw the first {DRAWN_BITS} trees, or those of --bit: png, svg, pdf."),
    ] = None,
    format: OutputFormat = Format.table,
    force: Force = False,
) -> None:
    """Describe a collection or a model, with each bit's formula."""
    if draw:
        output.check_output(draw, force, inputs=[path])
    hasher, facts = _open(path, "--bit" if bit else "--draw" if draw else "--format csv" * (format == Format.csv))
    if hasher is None:
        print(json.dumps(facts, indent=1) if format == Format.json else "\n".join(map(output.printable, _lines(facts))))
        return
    bits = bit or list(range(hasher.n_bits))
    if unknown := [number for number in bits if not 0 <= number < hasher.n_bits]:
        raise ValueError(f"There is no bit {unknown[0]}: the bits are numbered 0 to {hasher.n_bits - 1}.")
    description = import_late("evohash.hashers.description").Description(hasher, full)
    if draw:
        description.draw(draw, bit or bits[:DRAWN_BITS])
        output.say(f"Drew the trees in {draw}.")

    balances = output.plain(hasher.balances_)
    coefficients = output.plain(getattr(hasher, "coefficients_", hasher.bit_weights_))
    formulas = [description.formulas, *filter(None, [description.query_formulas])]
    columns = COLUMNS[: 3 + len(formulas)]
    rows = [(bit, balances[bit], coefficients[bit], *(each[bit] for each in formulas)) for bit in bits]
    if format == Format.csv:
        output.print_rows(columns, [rows], format)
    elif format == Format.json:
        facts |= {"legend": description.legend, "mean": hasher.mean_.tolist(), "scale": hasher.scale_}
        entries = [dict(zip(columns, row, strict=True)) for row in rows]
        print(json.dumps(facts | {"definitions": description.definitions, "bits": entries}, indent=1))
    else:
        lines = _lines(facts)
        means = [f"{mean:.9g}" for mean in hasher.mean_[: None if full else 6]]
        lines += [f"{'mean':<15}{', '.join(means)}{', ... (--full prints all)' * (len(means) < len(hasher.mean_))}"]
        lines += ["", *description.legend, *(f"{name} = {text}" for name, text in description.definitions.items())]
        lines += [
            "Balance is the share of training rows with a 1. The coefficient weighs a bit in --rank weighted.",
            "",
        ]
        print("\n".join(map(output.printable, lines)))
        output.print_rows(columns, [rows])


def _lines(facts: dict[str, Any]) -> list[str]:
    return [f"{name:<15}{_in_words(value)}" for name, value in facts.items() if value not in (None, [], {})]


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return listed(value) if isinstance(value, list) else f"{value:,}" if type(value) is int else str(value)


def _open(path: Path, flag_for_bits: str) -> tuple["Hasher | None", dict[str, Any]]:
    facts: dict[str, Any] = {}
    if path.is_dir():
        with evohash.Collection.open(path) as db:
            hasher, facts = db.hasher, db.info() | {"folders": []}
            if facts["features"]:
                facts["folders"] = import_late("evohash.pictures.updating").remembered_folders(db)
            if flag_for_bits:
                need_model(db, path, flag_for_bits)
            note_if_stale(db, path)
    else:
        hasher = evohash.load_hasher(path)
    if hasher is None:
        return None, facts
    params = hasher.get_params()
    facts |= {"method": method_of(hasher), "n_bits": params.pop("n_bits"), "metric": params.pop("metric")}
    facts |= {"dimensions": hasher.n_features_in_, "fitted_on": hasher.n_training_rows_}
    facts["fingerprint"] = hasher.fingerprint_
    if hasattr(hasher, "n_training_queries_"):
        facts["queries"] = hasher.n_training_queries_
    return hasher, facts | {"features": hasher.feature_recipe_, "params": params}
