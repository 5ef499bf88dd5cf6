"""Our runs beside a paper's: the parts of a page, and the sentences that both papers need."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from evohash.bench.papers.experiments import PaperSet
from evohash.bench.report import Results
from evohash.bench.tables import Series, Summary, Table

if TYPE_CHECKING:
    from evohash.bench.plots import Plot


@dataclass
class Section:
    heading: str
    sentences: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: "list[Plot]" = field(default_factory=list)
    is_finding: bool = False  # the command prints those


@dataclass(frozen=True)
class Outcome:
    """Our runs on one data set, which stands for one of the paper's."""

    paper_set: PaperSet
    results: Results
    folder: str
    description: str | None  # of a stand-in
    changed: dict[str, dict[str, Any]]  # the user's parameters, by the paper's name of the method
    is_validated: bool  # whether cross-validation chose ECE's cluster count

    @property
    def summary(self) -> Summary:
        return self.results.summary

    @property
    def name(self) -> str:
        return self.results.setup["data"].removesuffix(".npy" if self.description else "")

    def series(self, method: str) -> Series | None:
        return next((one for one in self.summary.series if one.method == method), None)

    def scores(self, measure: str, bits: int) -> dict[str, float]:
        """By method, largest first. They are rounded as in the tables, so that no sentence rests on a hidden digit."""
        return {one.method: round(float(one.mean(bits, measure)), 3) for one in self.summary.ranked(measure, bits)}

    def plot(self, name: str, kind: str, subject: Any) -> "Plot":
        """`bench`'s plot of that `kind`, under this data set's name."""
        from evohash.bench.plots import Plotter

        plot = getattr(Plotter(self.summary, f"{self.name}: "), kind)(subject)
        return plot._replace(name=f"figure-{name}-{self.folder}")


def joined(words: Iterable[Any]) -> str:
    *most, last = map(str, words)
    return f"{', '.join(most)} and {last}" if most else last


def place(method: str, scores: dict[str, float]) -> str:
    """As "2nd". Equal scores share a place."""
    number = 1 + sum(score > scores[method] for score in scores.values())
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def leaders(outcome: Outcome, measure: str) -> str:
    """As "ITQ leads at 16 and 32 bits, and KSH at 48"."""
    lengths: dict[str, list[int]] = {}
    for bits in outcome.summary.lengths:
        scores = outcome.scores(measure, bits)
        best = [method for method, score in scores.items() if score == max(scores.values())]
        lengths.setdefault(best[0] if len(best) == 1 else "no single method", []).append(bits)
    (first, own), *others = lengths.items()
    return f"{first} leads at {joined(own)} bits" + "".join(f", {name} at {joined(own)}" for name, own in others)


def standing(outcome: Outcome, method: str, measure: str) -> str:
    """As "ECE comes 3rd of 15 at 16 bits and 4th of 15 at 32"."""
    by_length = {bits: outcome.scores(measure, bits) for bits in outcome.summary.lengths}
    lengths: dict[str, list[int]] = {}
    for bits, scores in by_length.items():
        if method in scores:
            lengths.setdefault(f"{place(method, scores)} of {len(scores)}", []).append(bits)
    places = [f"{rank} at {joined(own)}" + " bits" * (not number) for number, (rank, own) in enumerate(lengths.items())]
    return f"{method} comes {', '.join(places)}" if places else f"{method} has no finished run"


def data_section(heading: str, source: str, paper_sets: Iterable[PaperSet], outcomes: list[Outcome]) -> Section:
    """`source` is "paper" or "poster"."""
    section = Section(heading)
    for outcome in outcomes:
        theirs, setup = outcome.paper_set, outcome.results.setup
        n_rows = setup["base_rows"] + setup["queries"]
        facts = {
            "Rows": (n_rows, theirs.n_rows),
            "Dimensions": (setup["dimensions"], theirs.n_dimensions),
            "Queries": (setup["queries"], theirs.n_queries),
            "Labels": (setup["training_labels"], theirs.n_labels or 0),
            "Runs": (len(setup["seeds"]), theirs.n_runs),
        }
        rows = [[what, *("not given" if one is None else f"{one:,}" for one in both)] for what, both in facts.items()]
        rows = [row for row in rows if row[1:] != ["0", "0"]]
        rows.append(["Bits", *(", ".join(map(str, own)) for own in (outcome.summary.lengths, theirs.lengths))])
        rows.append(["Metric", setup["metric"], "euclidean"])
        header = ["", f"Here: {outcome.name}", f"The {source}: {theirs.name}"]
        section.tables.append(Table("data", f"{outcome.name} in place of {theirs.name}", header, rows))

        subject = f"{outcome.name} ({outcome.description})" if outcome.description else outcome.name
        if (n_rows, setup["dimensions"]) == (theirs.n_rows, theirs.n_dimensions):
            sentences = [f"{subject} has the size of the {source}'s {theirs.name}, with queries of our own drawing."]
        else:
            sentences = [
                f"{subject} is not the {source}'s {theirs.name}: it has {n_rows:,} rows of {setup['dimensions']:,} "
                f"numbers, against {theirs.n_rows:,} of {theirs.n_dimensions:,}. "
                "So compare the order of the methods, not their scores or times."
            ]
        section.sentences.append(" ".join(sentences + _departures(outcome)))
    for left in [one for one in paper_sets if all(outcome.paper_set is not one for outcome in outcomes)]:
        needs = {"poster-mnist": "with labels", "poster-sift": "without labels"}.get(left.protocol)
        kind = needs or f"of {left.n_dimensions} dimensions"
        section.sentences.append(f"Nothing stands for the {source}'s {left.name}: that takes a data set {kind}.")
    return section


def _departures(outcome: Outcome) -> list[str]:
    sentences, n_base = [], outcome.results.setup["base_rows"]
    samples = {row["method"]: row["training_rows"] for row in outcome.results if row["training_rows"] < n_base}
    if samples:
        sizes = joined(f"{method} ({count:,})" for method, count in samples.items())
        sentences.append(f"Only a sample of the {n_base:,} base rows is learned from by {sizes}.")
    for method, params in outcome.changed.items():
        settings = joined(f"{name}={value!r}" for name, value in params.items())
        sentences.append(f"{method} was given {settings}, in place of what is published.")
    if failures := outcome.results.failures:
        sentences.append(f"{len(failures):,} of the runs failed, and are listed at the top of the page.")
    return sentences + outcome.summary.timing_doubts()
