"""Runs gathered over their seeds, the cheapest way to a target recall, and the tables of both."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evohash.bench.rankers import N_PLANES
from evohash.bench.scoring import precision_places, shortlist_lengths
from evohash.runtime.wording import counted

FLATTERED = (
    "The queries are stored rows, which flatters the recall: real queries, such as questions, may find far fewer. "
    "Give a sample of them with --queries (in Python, queries)."
)
_RANKED_BY = {
    "hamming": "Hamming distance",
    "planes": f"the Hamming distances to {N_PLANES} planes",
    "weighted": "weighted distance",
    "asymmetric": "asymmetric distance",
}

_TIMES = {"train_seconds": "Train s", "encode_microseconds": "Encode µs", "search_milliseconds": "Search ms"}
COSTS = ("train_seconds", "encode_microseconds")
_RIVALS = 5
_SHORT_NAMES = {"map": "MAP", "map_at_k_by_hits": "MAP@k by hits", "recall": "Recall"}


@dataclass(frozen=True)
class Series:
    """One method under one rank: the records of its seeds, by code length."""

    method: str
    rank: str
    records: dict[int, list[dict[str, Any]]]

    @property
    def first(self) -> dict[str, Any]:
        """A record, for what they all share."""
        return next(iter(self.records.values()))[0]

    @property
    def label(self) -> str:
        record = self.first
        notes = [self.rank] * (self.rank != "hamming") + ["labels"] * record["uses_labels"]
        notes += ["separate queries"] * record.get("has_query_bits", False)
        return self.method + (f" ({', '.join(notes)})" if notes else "")

    def values(self, bits: int, measure: str) -> list[Any]:
        return [record[measure] for record in self.records.get(bits, ()) if record.get(measure) is not None]

    def mean(self, bits: int, measure: str) -> Any:
        """A number or a curve, or None where it was not measured. Of times it is the median, as one may be far out."""
        return (
            (np.median if measure in _TIMES else np.mean)(values, axis=0)
            if (values := self.values(bits, measure))
            else None
        )

    def spread(self, bits: int, measure: str) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return float(np.std(values, ddof=1)) if len(values := self.values(bits, measure)) > 1 else None


class Summary:
    def __init__(self, records: list[dict[str, Any]], setup: dict[str, Any], headline: tuple[str, ...]) -> None:
        grouped: dict[tuple[str, str], dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        for record in records:
            grouped[record["method"], record["rank"]][record["bits"]].append(record)
        self.series = [Series(method, rank, dict(by_bits)) for (method, rank), by_bits in grouped.items()]
        self.lengths = sorted({record["bits"] for record in records})
        self.ranks = [rank for rank in _RANKED_BY if any(one.rank == rank for one in self.series)]
        self.shortlists = shortlist_lengths(setup["base_rows"])
        self.places = precision_places(setup["base_rows"], setup["precision_at"])
        self.records, self.setup, self.headline = records, setup, headline
        self.titles = {
            "map": "MAP",
            "map_at_k": f"MAP@{setup['map_at']:,}",
            "map_at_k_by_hits": f"MAP@{setup['map_at']:,} divided by the hits found",
            "precision_at_n": f"Precision at {setup['precision_at']:,}",
            "pr_area": "Area under the precision-recall curve",
            "radius_precision": f"Precision within radius {setup['radius']}",
            "empty_share": f"Share of queries with nothing within radius {setup['radius']}",
            "recall": f"Recall of the {setup['k']:,} nearest in a shortlist of {setup['shortlist']:,}",
        }

    @property
    def caption(self) -> str:
        """What a figure cannot be compared without."""
        setup = self.setup
        training = f"{setup['training_rows']:,} given training rows, " if setup["training_source"] == "given" else ""
        parts = [
            f"{setup['data']}, {setup['protocol']} protocol: {setup['base_rows']:,} base rows, {training}"
            f"{setup['queries']:,} {setup['query_source']} queries",
            f"relevant: {setup['relevant']}",
        ]
        if setup["relevant_rows"] is None:
            each = f" ({setup['labels_per_class']:,} a class)" if setup["labels_per_class"] else ""
            parts.append(f"methods see {counted(setup['training_labels'], 'label')}{each}")
        return "; ".join(parts + ["a new split for each run"] * setup["new_splits"])

    def timing_doubts(self) -> list[str]:
        """Why the times should not be compared, if they should not."""
        doubts, threads = [], sorted({record["threads"] for record in self.records})
        if any(record["is_on_cluster"] for record in self.records):
            doubts.append("on a cluster, where other runs may have shared the machine")
        elif any(record.get("was_kept_waiting") for record in self.records):
            doubts.append("while other work kept this process waiting")
        if len(threads) > 1:
            doubts.append(f"on {' and '.join(map(str, threads))} threads, by different commands")
        advice = "To compare times, repeat the runs on one idle machine, in a new folder."
        return [f"Times were taken {', and '.join(doubts)}. {advice}"] if doubts else []

    def ranked(self, measure: str, bits: int | None = None) -> list[Series]:
        """The series that have `measure`, best first: at `bits`, or by their mean distance from each length's best."""
        gaps: dict[int, list[float]] = defaultdict(list)
        for length in self.lengths if bits is None else [bits]:
            means = {place: one.mean(length, measure) for place, one in enumerate(self.series)}
            known = {place: mean for place, mean in means.items() if mean is not None}
            for place, mean in known.items():
                gaps[place].append(max(known.values()) - mean)
        return [self.series[place] for place in sorted(gaps, key=lambda place: (np.mean(gaps[place]), place))]

    def fullest_length(self, near: int) -> int:
        """Of the lengths that the most methods have, the one closest to `near`."""
        return min(self.lengths, key=lambda bits: (-len(self.ranked("map", bits)), abs(bits - near)))

    def shortest_shortlist(self, series: Series, bits: int, recall: float) -> int | None:
        curve = series.mean(bits, "recall_curve")
        return None if curve is None else int(self.shortlists[np.argmax(curve >= recall - 1e-9)])

    def choices(self, recall: float, rank: str | None = None) -> list[dict[str, Any]]:
        """For each code length, the method and rank that reach `recall` with the shortest shortlist."""
        best, ranks = [], [rank] if rank else [one for one in self.ranks if one != "planes"]
        for bits in self.lengths:
            if fit := [one for one in self.series if bits in one.records and one.rank in ranks]:
                needs = [(self.shortest_shortlist(one, bits, recall), one) for one in fit]
                shortlist, series = min(needs, key=lambda need: need[0] or 0)
                best.append({"method": series.method, "rank": series.rank, "bits": bits, "shortlist": shortlist})
        return best

    def target(self, rank: str | None = None) -> dict[str, Any] | None:
        """The fewest bits that reach the target recall within the shortlist, by this rank or by a collection's."""
        recall = self.setup["target_recall"]
        choices = self.choices(recall, rank) if recall else []
        return next((choice for choice in choices if choice["shortlist"] <= self.setup["shortlist"]), None)

    def verdict(self) -> list[str]:
        """The answer to a target recall, in sentences."""
        recall, limit = self.setup["target_recall"], self.setup["shortlist"]
        if not recall:
            return []

        def named(choice: dict[str, Any]) -> str:
            return "{method} at {bits} bits, with a shortlist of {shortlist:,}.".format(**choice)

        sentences = [f"Fewest bits for a recall of {recall:g} from a shortlist of at most {limit:,}:"]
        for rank in self.ranks:
            shortest = min(self.choices(recall, rank), key=lambda choice: choice["shortlist"])
            if (target := self.target(rank)) is None:
                answer = f"none of those tried. Try more bits, or take {named(shortest)}"
            else:
                answer = named(target) + f" The shortest shortlist: {named(shortest)}" * (shortest != target)
            sentences.append(f"By {_RANKED_BY[rank]}: {answer}")
        return sentences + [FLATTERED] * (self.setup["query_source"] == "random")


@dataclass(frozen=True)
class Table:
    """Plain text. The first column names the row; `best` holds the (row, column) of entries to stress."""

    key: str  # what its LaTeX label ends in
    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)


def score_text(series: Series, bits: int, measure: str) -> str:
    mean, spread = series.mean(bits, measure), series.spread(bits, measure)
    return "-" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")


def time_text(value: float | None) -> str:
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
    rows = [[one.label, *(score_text(one, bits, measure) for bits in summary.lengths)] for one in series]
    best = {one for place, bits in enumerate(summary.lengths, 1) for one in _best(series, bits, measure, place)}
    header = ["Method", *(f"{bits} bits" for bits in summary.lengths)]
    return Table(measure, summary.titles[measure], header, rows, set() if measure == "empty_share" else best)


def cost_table(summary: Summary, bits: int) -> Table:
    """Like table III of the ECE paper: the leading measure beside the times."""
    measure = summary.headline[0]
    series = summary.ranked(measure, bits)
    rows = [
        [
            one.label,
            score_text(one, bits, measure),
            *(time_text(one.mean(bits, time)) for time in _TIMES),
            _count(one.mean(bits, "training_rows")),
        ]
        for one in series
    ]
    header = ["Method", _SHORT_NAMES[measure], *_TIMES.values(), "Training rows"]
    title = f"At {bits} bits, with the time to train, to encode a vector and to search for a query"
    return Table(f"costs-{bits}", title, header, rows, _best(series, bits, measure, 1))


def gain(subject: Series, rival: Series, bits: int, measure: str) -> float | None:
    """The share of the rival's score that `subject` gains, or of its time that it saves."""
    ours, theirs = subject.mean(bits, measure), rival.mean(bits, measure)
    return None if ours is None or not theirs else (theirs - ours if measure in _TIMES else ours - theirs) / theirs


def ratio_table(summary: Summary, bits: int) -> Table:
    """Like its tables IV and V: the user's method, or the first, against the five best others. Above 0 favours it."""
    measure = summary.headline[0]
    subjects = [one for one in summary.series if one.first["is_users"]] or summary.series
    if (subject := next((one for one in subjects if bits in one.records), None)) is None:
        return Table("", "", [], [])

    def change(rival: Series, name: str) -> str:
        return "-" if (share := gain(subject, rival, bits, name)) is None else f"{share:+,.1%}"

    rivals = [one for one in summary.ranked(measure, bits) if _is_rival(one, subject)][:_RIVALS]
    rows = [[rival.label, *(change(rival, name) for name in (measure, *COSTS))] for rival in rivals]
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
    for row, entries in enumerate(table.rows):
        texts = enumerate(map(markdown_text, entries))
        lines.append([f"**{text}**" if (row, column) in table.best else text for column, text in texts])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
