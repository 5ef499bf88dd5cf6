"""Lines as a figure: at most seven coloured ones a panel, the others grey behind them."""

import io
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from evohash.bench.styles import Style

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


@dataclass(frozen=True)
class Line:
    label: str
    style: Style
    x: Any
    y: Any
    spread: Any = None


def draw(
    lines: list[Line], title: str, caption: str, names: tuple[str, str], arrange: Callable[[Any], None]
) -> dict[str, bytes]:
    """The figure's files by suffix. `lines` fill the panels in their order.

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
