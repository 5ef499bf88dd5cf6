"""The plots of a benchmark: what they show, how they are drawn, and each method's look."""

import colorsys
import io
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from evohash.bench.scoring import RECALL_PERCENTS
from evohash.bench.tables import Series, Summary

_AXIS_NAMES = {"recall": "Recall", "map": "MAP", "train_seconds": "Seconds to train"}
_AXIS_NAMES |= {"encode_microseconds": "Microseconds to encode a vector"}
_COSTS = {"train_seconds": ("train-time", "Time to train"), "encode_microseconds": ("encode-time", "Time to encode")}

_PANEL_LINES = 7
_PANELS_ACROSS = 3
_COLUMN_INCHES, _PAGE_INCHES = 3.3, 6.9
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "evohash",
}

# A method keeps its look in every plot and from one benchmark to the next.
# The usual methods have Okabe and Ito's colours, which colour-blind readers can tell apart. Markers do so in print.
LOOKS = {
    "rank-hash": ("#D55E00", "o"),
    "itq": ("#0072B2", "s"),
    "lsh": ("#009E73", "^"),
    "ece": ("#CC79A7", "D"),
    "rbpl-ece": ("#E69F00", "v"),
    "sign": ("#56B4E9", "<"),
    "rank-ece": ("#882255", "P"),
    "cell-hash": ("#332288", "X"),
    "s3plh": ("#999933", "p"),
    "usplh": ("#44AA99", "h"),
    "ssh": ("#AA4499", ">"),
    "sikh": ("#8C8C8C", "d"),
    "klsh": ("#6699CC", "p"),
    "pcah": ("#994F00", "+"),
    "spectral": ("#7B3294", "x"),
    "spherical": ("#EE6677", "h"),
    "agh": ("#117733", "*"),
    "ch": ("#C2A500", "X"),
    "ksh": ("#5D3A9B", "^"),
    "sth": ("#B2182B", "<"),
    "bssc": ("#66A61E", "P"),
    "rbm": ("#8C6D62", "d"),
    "llh": ("#00A0B0", "v"),
    "cca-itq": ("#C51B7D", "D"),
    "sdh": ("#A6761D", "s"),
    "faiss-itq": ("#2F4B7C", ">"),
    "faiss-pq": ("#F95D9B", "*"),
    "faiss-opq": ("#556B2F", "D"),
}
_OTHER_COLOURS = ("#000000", "#E6194B", "#911EB4", "#808000", "#4363D8", "#9A6324", "#F032E6", "#469990")
_OTHER_MARKERS = "*XPhdp>"
_DASHES = {"hamming": "-", "asymmetric": "--", "weighted": ":", "planes": "-."}


class Style(NamedTuple):
    colour: str
    marker: str
    dashes: str


@dataclass(frozen=True)
class Line:
    label: str
    style: Style
    x: Any
    y: Any
    spread: Any = None


class Plot(NamedTuple):
    name: str  # without a suffix
    title: str
    files: dict[str, bytes]  # by suffix


class Plotter:
    def __init__(self, summary: Summary, title_start: str = "") -> None:
        self.summary, self.title_start, self.styles = summary, title_start, styles_of(summary.series)

    def plots(self) -> Iterator[Plot]:
        """The protocol's own first."""
        summary = self.summary
        for measure in dict.fromkeys([*summary.headline, "map", "recall"]):
            if summary.ranked(measure):
                yield self.by_length(measure)
        yield from map(self.precision_recall, summary.lengths)
        yield from map(self._precision_at_n, summary.lengths)
        yield self._by_shortlist((summary.target() or {"bits": summary.fullest_length(near=48)})["bits"])
        yield from (self.by_length(measure) for measure in _COSTS if summary.ranked(measure))
        if boosted := _one_rank_each([one for one in summary.series if one.first.get("ensemble_losses")]):
            yield self._ensemble_loss(boosted)

    def _line(self, series: Series, x: Any, y: Any, spread: Any = None, *, ignores_rank: bool = False) -> Line:
        style = self.styles[series.method, series.rank]
        if ignores_rank:
            return Line(series.method, style._replace(dashes="-"), x, y, spread)
        return Line(series.label, style, x, y, spread)

    def _plot(self, name: str, title: str, lines: list[Line], axis_names: tuple[str, str], arrange: Any) -> Plot:
        title = self.title_start + title
        return Plot(name, title, draw(lines, title, self.summary.caption, axis_names, arrange))

    def by_length(self, measure: str) -> Plot:
        """Like figure 5 of the ECE paper, and the plots of Wang, Kumar and Chang's poster."""
        lengths, is_cost, ranked = self.summary.lengths, measure in _COSTS, self.summary.ranked(measure)
        name, title = _COSTS.get(measure) or (measure.replace("_", "-"), self.summary.titles[measure])
        ranked = _one_rank_each(ranked) if is_cost else ranked

        def line(series: Series) -> Line:
            own = sorted(series.records)
            means = [series.mean(bits, measure) for bits in own]
            spreads = [] if is_cost else [series.spread(bits, measure) or 0 for bits in own]
            return self._line(series, own, means, spreads if any(spreads) else None, ignores_rank=is_cost)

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
        return self._plot(name, title, list(map(line, ranked)), ("Bits", axis), arrange)

    def precision_recall(self, bits: int) -> Plot:
        """Like figure 6 of the ECE paper."""
        ranked = self.summary.ranked("pr_area", bits)
        lines = [self._line(one, RECALL_PERCENTS / 100, one.mean(bits, "precision_curve")) for one in ranked]
        name, title = f"precision-recall-{bits}", f"Precision and recall at {bits} bits"
        return self._plot(name, title, lines, ("Recall", "Precision"), lambda axes: axes.set_xlim(0, 1))

    def _precision_at_n(self, bits: int) -> Plot:
        places, ranked = self.summary.places, self.summary.ranked("precision_at_n", bits)
        lines = [self._line(one, places, one.mean(bits, "precision_at_n_curve")) for one in ranked]
        name, title = f"precision-at-n-{bits}", f"Precision at N, {bits} bits"
        return self._plot(name, title, lines, ("N", "Precision"), lambda axes: axes.set_xlim(0, places[-1]))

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
        return self._plot("shortlist", title, lines, ("Shortlist", "Recall"), arrange)

    def _ensemble_loss(self, boosted: list[Series]) -> Plot:
        losses = [one.mean(max(one.records), "ensemble_losses") for one in boosted]
        lines = [
            self._line(one, np.arange(len(own)) + 1, own, ignores_rank=True)
            for one, own in zip(boosted, losses, strict=True)
        ]
        names = "Bits learned", "Share of pairs wrong"

        def arrange(axes: Any) -> None:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

        return self._plot("ensemble-loss", "Ensemble loss, bit by bit", lines, names, arrange)


def _one_rank_each(series: list[Series]) -> list[Series]:
    """For what the fit decides, which is the same under every rank."""
    return list({one.method: one for one in series}.values())


def draw(
    lines: list[Line], title: str, caption: str, names: tuple[str, str], arrange: Callable[[Any], None]
) -> dict[str, bytes]:
    """The figure's files by suffix. `lines` fill the panels in their order, with the others grey behind them.

    PDF and SVG are as wide as a paper's column or page, and leave the title and the caption to the paper.
    """
    n_panels = ceil(len(lines) / _PANEL_LINES)
    across = 2 if n_panels == 4 else min(n_panels, _PANELS_ACROSS)
    down, width = ceil(n_panels / across), _COLUMN_INCHES if n_panels == 1 else _PAGE_INCHES
    labels = [textwrap.fill(line.label, 32 if across == 3 else 48) for line in lines]
    legend_columns = 1 if across == 3 or max(map(len, labels)) > 20 else 2
    groups = np.array_split(np.arange(len(lines)), n_panels)
    legend_lines = max(ceil(sum(labels[place].count("\n") + 1 for place in own) / legend_columns) for own in groups)
    with matplotlib.rc_context(_SETTINGS):
        height = down * (2.3 + 0.14 * legend_lines)
        figure = Figure(figsize=(width, height), layout="constrained")
        panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
        for axes, places in zip(panels, groups, strict=False):
            for other in lines if n_panels > 1 else ():
                axes.plot(other.x, other.y, color="0.86", linewidth=0.6, marker="." if len(other.x) == 1 else "")
            handles = [_draw_line(axes, lines[place], order) for order, place in enumerate(places)]
            below = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.2), "ncols": legend_columns}
            spacing = {"columnspacing": 1, "labelspacing": 0.3, "handlelength": 2.6}
            axes.legend(handles, [labels[place] for place in places], frameon=False, fontsize=7, **below, **spacing)
            axes.set(xlabel=names[0], ylabel=names[1] if axes.get_subplotspec().is_first_col() else "")
            axes.grid(color="0.94")
            arrange(axes)
        if panels[0].get_yscale() == "linear":
            panels[0].set_ylim(0, 1.03 * panels[0].get_ylim()[1])
        for unused in panels[n_panels:]:
            unused.remove()
        files = {"pdf": _saved(figure, "pdf", metadata={"Title": title, "CreationDate": None})}
        figure.set_layout_engine("none")
        files["svg"] = _saved(figure, "svg", metadata={"Date": None})
        figure.text(0.5, 1, textwrap.fill(title, int(width * 12)), size=9, weight="bold", ha="center", va="bottom")
        figure.text(0.5, 0, textwrap.fill(caption, int(width * 20)), size=6, color="0.3", ha="center", va="top")
        return files | {"png": _saved(figure, "png", dpi=200, bbox_inches="tight")}


def _saved(figure: Figure, suffix: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=suffix, **options)
    return content.getvalue()


def _draw_line(axes: Any, line: Line, order: int) -> Any:
    look = {"color": line.style.colour, "zorder": 10 - order}
    if line.spread is not None:
        axes.errorbar(line.x, line.y, line.spread, linestyle="", linewidth=0.8, capsize=1.5, **look)
    marks = {"marker": line.style.marker, "markersize": 3.5, "markevery": (order + 2, 12) if len(line.x) > 24 else None}
    return axes.plot(line.x, line.y, linestyle=line.style.dashes, linewidth=1.1, **marks, **look)[0]


def styles_of(series: list[Series]) -> dict[tuple[str, str], Style]:
    """By method and rank. The user's method is black.

    One of ours has its usual look under any name. Of several configurations, the plain one has it, or else the first.
    """
    looks, n_others, usual = {}, 0, dict(LOOKS)
    for one in sorted(series, key=lambda one: (not one.first["is_users"], one.method != one.first["family"])):
        if one.method in looks:
            continue
        if one.first["family"] in usual and not one.first["is_users"]:
            looks[one.method] = usual.pop(one.first["family"])
        else:
            looks[one.method] = _other_colour(n_others), _OTHER_MARKERS[n_others % len(_OTHER_MARKERS)]
            n_others += 1
    return {(one.method, one.rank): Style(*looks[one.method], _DASHES[one.rank]) for one in series}


def _other_colour(number: int) -> str:
    if number < len(_OTHER_COLOURS):
        return _OTHER_COLOURS[number]
    return "#" + "".join(f"{round(255 * part):02X}" for part in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.8, 0.7))
