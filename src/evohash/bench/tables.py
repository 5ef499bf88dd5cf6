"""The tables of a benchmark, and their Markdown."""

import re
from dataclasses import dataclass, field

from evohash.bench.summary import Series, Summary

_TIMES = {"train_seconds": "Train s", "encode_microseconds": "Encode µs", "search_milliseconds": "Search ms"}
_RIVALS = 5
_SHORT_NAMES = {"map": "MAP", "map_at_k_by_hits": "MAP@k by hits", "recall": "Recall"}


@dataclass(frozen=True)
class Table:
    """Plain text cells. The first column names the row; `best` holds the (row, column) of cells to stress."""

    key: str  # what its LaTeX label ends in
    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)


def _score(series: Series, bits: int, measure: str) -> str:
    mean, spread = series.mean(bits, measure), series.spread(bits, measure)
    return "-" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")


def _time(value: float | None) -> str:
    return (
        "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:.3f}"
    )


def _count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _best(series: list[Series], bits: int, measure: str, column: int) -> set[tuple[int, int]]:
    means = {row: round(mean, 3) for row, one in enumerate(series) if (mean := one.mean(bits, measure)) is not None}
    return {(row, column) for row, mean in means.items() if len(means) > 1 and mean == max(means.values())}


def measure_table(summary: Summary, measure: str) -> Table:
    """Methods by code lengths, best method first."""
    series = summary.ranked("radius_precision" if measure == "empty_share" else measure)
    rows = [[one.label, *(_score(one, bits, measure) for bits in summary.lengths)] for one in series]
    best = {cell for place, bits in enumerate(summary.lengths, 1) for cell in _best(series, bits, measure, place)}
    header = ["Method", *(f"{bits} bits" for bits in summary.lengths)]
    return Table(measure, summary.titles[measure], header, rows, set() if measure == "empty_share" else best)


def cost_table(summary: Summary, bits: int) -> Table:
    """Like table III of the ECE paper: the leading measure beside the times."""
    measure = summary.headline[0]
    series = summary.ranked(measure, bits)
    rows = [
        [
            one.label,
            _score(one, bits, measure),
            *(_time(one.mean(bits, time)) for time in _TIMES),
            _count(one.mean(bits, "training_rows")),
        ]
        for one in series
    ]
    header = ["Method", _SHORT_NAMES[measure], *_TIMES.values(), "Training rows"]
    title = f"At {bits} bits, with the time to train, to encode a vector and to search for a query"
    return Table(f"costs-{bits}", title, header, rows, _best(series, bits, measure, 1))


def ratio_table(summary: Summary, bits: int) -> Table:
    """Like its tables IV and V: the user's method, or the first, against the five best others. Above 0 favours it."""
    measure = summary.headline[0]
    subjects = [one for one in summary.series if one.first["is_users"]] or summary.series
    if (subject := next((one for one in subjects if bits in one.records), None)) is None:
        return Table("", "", [], [])

    def change(rival: Series, name: str, sign: int) -> str:
        ours, theirs = subject.mean(bits, name), rival.mean(bits, name)
        return "-" if ours is None or not theirs else f"{sign * (ours - theirs) / theirs:+,.1%}"

    rivals = [one for one in summary.ranked(measure, bits) if _is_rival(one, subject)][:_RIVALS]
    changes = [(measure, 1), ("train_seconds", -1), ("encode_microseconds", -1)]
    rows = [[rival.label, *(change(rival, name, sign) for name, sign in changes)] for rival in rivals]
    header = ["Against", f"{_SHORT_NAMES[measure]} gained", "Train time saved", "Encode time saved"]
    return Table(f"gains-{bits}", f"{subject.label} against the best others at {bits} bits", header, rows)


def _is_rival(series: Series, subject: Series) -> bool:
    """The other settings of a user's method are not the others that it is to beat."""
    return (
        series.first["family"] != subject.first["family"]
        if subject.first["is_users"]
        else series.method != subject.method
    )


def target_table(summary: Summary) -> Table:
    recall, series = summary.setup["target_recall"], summary.ranked("recall")
    needs = [[summary.shortest_shortlist(one, bits, recall) for bits in summary.lengths] for one in series]
    least = [min(filter(None, column)) for column in zip(*needs, strict=True)]
    return Table(
        "shortlist",
        f"Shortest shortlist that holds {recall * 100:g}% of the {summary.setup['k']:,} nearest",
        ["Method", *(f"{bits} bits" for bits in summary.lengths)],
        [[one.label, *(f"{need:,}" if need else "-" for need in row)] for one, row in zip(series, needs, strict=True)],
        {
            (row, column + 1)
            for row, own in enumerate(needs)
            for column, need in enumerate(own)
            if need == least[column]
        },
    )


def headline_tables(summary: Summary) -> list[Table]:
    measures = [*summary.headline, *["empty_share"] * ("radius_precision" in summary.headline)]
    tables = [measure_table(summary, measure) for measure in measures]
    if summary.setup["target_recall"]:
        tables.append(target_table(summary))
    return [table for table in tables if table.rows]


def further_tables(summary: Summary) -> list[Table]:
    shown = {table.title for table in headline_tables(summary)}
    tables = [measure_table(summary, measure) for measure, title in summary.titles.items() if title not in shown]
    tables += [make(summary, bits) for make in (cost_table, ratio_table) for bits in summary.lengths]
    return [table for table in tables if table.rows]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def markdown(table: Table) -> str:
    lines = [list(map(markdown_text, table.header)), ["---", *["--:"] * (len(table.header) - 1)]]
    for row, cells in enumerate(table.rows):
        texts = enumerate(map(markdown_text, cells))
        lines.append([f"**{text}**" if (row, column) in table.best else text for column, text in texts])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
