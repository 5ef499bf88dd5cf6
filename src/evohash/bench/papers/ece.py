"""Section V of Liu and Shao's paper: figures 5 to 7 and tables III to V."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from evohash.bench.papers.comparing import Outcome, Section, data_section, joined, leaders, place, standing
from evohash.bench.papers.experiments import (
    GIST_1M,
    SIFT_1M,
    TABLE_3,
    TABLE_3_COLUMNS,
    TABLE_3_SPREADS,
    TABLE_4,
    TABLE_5,
    PaperSet,
)
from evohash.bench.tables import COSTS, Table, gain, score_text, time_text
from evohash.hashers.description import Description
from evohash.hashers.loading import load_hasher

_EVOLVED = ("ECE", "RBPL-ECE")
_DRAWN_BITS = 8


def ece_sections(outcomes: list[Outcome]) -> list[Section]:
    """In the order in which the paper has them."""
    data = data_section("V. Data and settings", "paper", (SIFT_1M, GIST_1M), outcomes)
    for number, outcome in enumerate(outcomes):
        if model := _model(outcome, "RBPL-ECE") or _model(outcome, "ECE"):
            how = "chosen by cross-validation on a sample" if outcome.is_validated else "without cross-validation"
            data.sentences[number] += (
                f" Neighbours for evolution come from {model.n_clusters_:,} clusters, {how}; "
                "the paper cross-validates 600 to 1,500."
            )
    table_4 = _gains("Table IV", SIFT_1M, 48, TABLE_4, outcomes)
    table_4.sentences.append("As printed, SpherH's and KSH's training times are swapped against the paper's table III.")
    return [
        data,
        _figure_5(outcomes),
        _table_3(outcomes),
        _figure_6(outcomes),
        _figure_7(outcomes[0]),
        table_4,
        _gains("Table V", GIST_1M, 32, TABLE_5, outcomes),
    ]


def _model(outcome: Outcome, method: str) -> Any:
    """The first run at the shortest length, or None."""
    series = outcome.series(method)
    return series and load_hasher(series.first["model"])


def _figure_5(outcomes: list[Outcome]) -> Section:
    section = Section("Figure 5. MAP by code length", ["In the paper, ECE and RBPL-ECE lead on both data sets."])
    for outcome in outcomes:
        places = ". ".join(standing(outcome, method, "map") for method in _EVOLVED)
        section.sentences.append(f"On {outcome.name}, {leaders(outcome, 'map')}. {places}.")
        section.plots.append(outcome.plot("5", "by_length", "map"))
    return section


def _table_3(outcomes: list[Outcome]) -> Section:
    section = Section("Table III. MAP, training time and test time at 32 and 48 bits", is_finding=True)
    for outcome in outcomes:
        for bits in (32, 48):
            column = TABLE_3_COLUMNS.index((outcome.paper_set.name, bits))
            printed = {method: figures[column][0] for method, figures in TABLE_3.items()}
            ours, rows = outcome.scores("map", bits), []
            for method, figures in TABLE_3.items():
                series, (score, train, test) = outcome.series(method), figures[column]
                spread = f" ± {TABLE_3_SPREADS[method][column]:.3f}" if method in TABLE_3_SPREADS else ""
                times = [time_text(series.mean(bits, measure) if series else None) for measure in COSTS]
                own = score_text(series, bits, "map") if series else "-"
                rows.append([method, own, f"{score:.3f}{spread}", times[0], f"{train:,g}", times[1], f"{test:.1f}"])
            best = {(list(TABLE_3).index(_best(one)), side) for side, one in ((1, ours), (2, printed)) if one}
            title = f"{outcome.name} beside the paper's {outcome.paper_set.name}, {bits} bits"
            header = ["Method", "MAP", "paper", "Train s", "paper", "Test µs", "paper"]
            section.tables.append(Table(f"3-{bits}", title, header, rows, best))
            section.sentences.append(f"{outcome.name}, {bits} bits: {_beside_printed(ours, printed)}")
    return section


def _best(scores: dict[str, float]) -> str:
    return max(scores, key=scores.__getitem__)


def _beside_printed(ours: dict[str, float], printed: dict[str, float]) -> str:
    if not ours:
        return "not run."
    return " ".join(
        f"{method} comes {place(method, ours)} of {len(ours)} with {ours[method]:.3f} "
        f"(paper: {place(method, printed)}, {printed[method]:.3f})."
        for method in ours
        if method in (_best(ours), *_EVOLVED)
    )


def _figure_6(outcomes: list[Outcome]) -> Section:
    claim = "In the paper, ECE has a slightly larger area under its curve than RBPL-ECE on both data sets."
    section = Section("Figure 6. Precision and recall at 48 bits", [claim])
    for outcome in outcomes:
        if not (areas := outcome.scores("pr_area", 48)):
            section.sentences.append(f"On {outcome.name}, 48 bits were not run.")
            continue
        shown = [method for method in areas if method in (*_EVOLVED, _best(areas))]
        listed = joined(f"{areas[method]:.3f} for {method} ({place(method, areas)})" for method in shown)
        section.sentences.append(f"On {outcome.name}, the area is {listed}.")
        section.plots.append(outcome.plot("6", "precision_recall", 48))
    return section


def _figure_7(outcome: Outcome) -> Section:
    from evohash.bench.plots import Plot

    section = Section("Figure 7. The evolved trees")
    if (model := _model(outcome, "ECE")) is None:
        section.sentences.append("ECE has no finished run.")
        return section
    description, bits = Description(model, full=False), range(min(_DRAWN_BITS, model.n_bits))
    with tempfile.TemporaryDirectory() as scratch:
        for bit in bits:  # side by side, they would be too small to read
            description.draw(path := Path(scratch, "tree.png"), [bit])
            name = f"figure-7-bit-{bit}-{outcome.folder}"
            section.plots.append(Plot(name, description.formulas[bit], {"png": path.read_bytes()}))
    shortest = int(np.argmin([len(formula) for formula in description.formulas[: len(bits)]]))
    section.sentences += [
        f"These are the first {len(bits)} trees of ECE's {model.n_bits}-bit code for {outcome.name}. The shortest, "
        f"bit {shortest}, is {description.formulas[shortest]}. The paper's example is (x6 - x40) + x31 * x21.",
        " ".join(description.legend),
    ]
    return section


def _gains(name: str, theirs: PaperSet, bits: int, printed: dict[str, Any], outcomes: list[Outcome]) -> Section:
    section = Section(f"{name}. What RBPL-ECE gains and saves at {bits} bits")
    for outcome in [one for one in outcomes if one.paper_set is theirs] or outcomes[:1]:
        subject, rows = outcome.series("RBPL-ECE"), []
        maps: dict[str, float] = {}
        for method, percents in printed.items():
            rival, row = outcome.series(method), [method]
            ours = [gain(subject, rival, bits, measure) if subject and rival else None for measure in ("map", *COSTS)]
            for own, percent in zip(ours, percents, strict=True):
                row += ["-" if own is None else f"{own:+,.1%}", f"{percent:+g}%"]
            rows.append(row)
            maps |= {} if ours[0] is None else {method: ours[0]}
        header = ["Against", "MAP gained", "paper", "Train time saved", "paper", "Test time saved", "paper"]
        section.tables.append(Table(name, f"{outcome.name} beside the paper's {theirs.name}", header, rows))
        beaten = [method for method, change in maps.items() if change > 0]
        answer = f"it beats {joined(beaten) if beaten else 'none of them'}" if maps else f"{bits} bits were not run"
        section.sentences.append(f"In the paper, RBPL-ECE beats all five in MAP. On {outcome.name}, {answer}.")
    return section
