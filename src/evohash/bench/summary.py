"""Runs gathered over their seeds, and the cheapest way to a target recall."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.rankers import N_PLANES
from evohash.bench.scoring import shortlist_lengths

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
        """A number or a curve, or None where it was not measured."""
        return np.mean(values, axis=0) if (values := self.values(bits, measure)) else None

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
        self.setup, self.headline = setup, headline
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
        return (
            f"{setup['data']}, {setup['protocol']} protocol: {setup['base_rows']:,} base rows, {training}"
            f"{setup['queries']:,} {setup['query_source']} queries; relevant: {setup['relevant']}"
        )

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
