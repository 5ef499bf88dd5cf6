"""What the plots of a benchmark show."""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from evohash.bench.drawing import Line, draw
from evohash.bench.scoring import RECALL_PERCENTS
from evohash.bench.styles import styles_of
from evohash.bench.summary import Series, Summary

_AXIS_NAMES = {"recall": "Recall", "map": "MAP", "train_seconds": "Seconds to train"}
_AXIS_NAMES |= {"encode_microseconds": "Microseconds to encode a vector"}
_COSTS = {"train_seconds": ("train-time", "Time to train"), "encode_microseconds": ("encode-time", "Time to encode")}


class Plot(NamedTuple):
    names: list[str]  # without a suffix
    title: str
    files: dict[str, bytes]  # by suffix


class Plotter:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.styles = summary, styles_of(summary.series)

    def plots(self) -> Iterator[Plot]:
        """The protocol's own first."""
        summary = self.summary
        for measure in dict.fromkeys([*summary.headline, "map", "recall"]):
            if ranked := summary.ranked(measure):
                yield self._by_length(measure.replace("_", "-"), summary.titles[measure], ranked, measure)
        fullest = summary.fullest_length(near=48)
        yield from (self._precision_recall(bits, is_main=bits == fullest) for bits in summary.lengths)
        yield self._by_shortlist((summary.target() or {"bits": fullest})["bits"])
        for measure, (name, title) in _COSTS.items():  # as on Wang, Kumar and Chang's poster
            if ranked := _one_rank_each(summary.ranked(measure)):
                yield self._by_length(name, title, ranked, measure)
        if boosted := _one_rank_each([one for one in summary.series if one.first.get("ensemble_losses")]):
            yield self._ensemble_loss(boosted)

    def _line(self, series: Series, x: Any, y: Any, spread: Any = None, *, ignores_rank: bool = False) -> Line:
        style = self.styles[series.method, series.rank]
        if ignores_rank:
            return Line(series.method, style._replace(dashes="-"), x, y, spread)
        return Line(series.label, style, x, y, spread)

    def _plot(self, names: list[str], title: str, lines: list[Line], axis_names: tuple[str, str], arrange: Any) -> Plot:
        return Plot(names, title, draw(lines, title, self.summary.caption, axis_names, arrange))

    def _by_length(self, name: str, title: str, ranked: list[Series], measure: str) -> Plot:
        """Like figure 5 of the ECE paper."""
        lengths, is_cost = self.summary.lengths, measure in _COSTS

        def line(series: Series) -> Line:
            own = sorted(series.records)
            spreads = [series.spread(bits, measure) or 0 for bits in own]
            means = [series.mean(bits, measure) for bits in own]
            return self._line(
                series, own, means, spreads if any(spreads) and not is_cost else None, ignores_rank=is_cost
            )

        def arrange(axes: Any) -> None:
            if lengths[-1] >= 8 * lengths[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            ticks = lengths[:: ceil(len(lengths) / 7)]
            axes.set_xticks(ticks, list(map(str, ticks)))
            if is_cost:
                axes.set_yscale("log")
                low, high = axes.get_ylim()
                axes.set_ylim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)), auto=None)
                axes.yaxis.set_major_locator(LogLocator())
                axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
                axes.yaxis.set_minor_formatter(NullFormatter())

        axis = _AXIS_NAMES.get(measure) or title.replace("divided by the hits found", "by hits")
        return self._plot([name], title, list(map(line, ranked)), ("Bits", axis), arrange)

    def _precision_recall(self, bits: int, *, is_main: bool) -> Plot:
        """Like its figure 6."""
        ranked = self.summary.ranked("pr_area", bits)
        lines = [self._line(one, RECALL_PERCENTS / 100, one.mean(bits, "precision_curve")) for one in ranked]
        names, title = (
            [f"precision-recall-{bits}", *["precision-recall"] * is_main],
            f"Precision and recall at {bits} bits",
        )
        return self._plot(names, title, lines, ("Recall", "Precision"), lambda axes: axes.set_xlim(0, 1))

    def _by_shortlist(self, bits: int) -> Plot:
        shortlists, setup = self.summary.shortlists, self.summary.setup
        shown = np.unique(np.searchsorted(shortlists, np.geomspace(1, shortlists[-1], 100).round()))
        ranked = self.summary.ranked("recall", bits)
        lines = [self._line(one, shortlists[shown], one.mean(bits, "recall_curve")[shown]) for one in ranked]

        def arrange(axes: Any) -> None:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(lambda length, _: f"{length:,.0f}")
            axes.minorticks_off()
            if setup["target_recall"]:
                axes.axhline(setup["target_recall"], color="0.4", linestyle=":", linewidth=1)

        title = f"Recall of the {setup['k']:,} nearest at {bits} bits"
        return self._plot(["shortlist"], title, lines, ("Shortlist", "Recall"), arrange)

    def _ensemble_loss(self, boosted: list[Series]) -> Plot:
        losses = [one.mean(max(one.records), "ensemble_losses") for one in boosted]
        lines = [
            self._line(one, np.arange(len(own)) + 1, own, ignores_rank=True)
            for one, own in zip(boosted, losses, strict=True)
        ]
        names = "Bits learned", "Share of pairs wrong"

        def arrange(axes: Any) -> None:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

        return self._plot(["ensemble-loss"], "Ensemble loss, bit by bit", lines, names, arrange)


def _one_rank_each(series: list[Series]) -> list[Series]:
    """For what the fit decides, which is the same under every rank."""
    return list({one.method: one for one in series}.values())
