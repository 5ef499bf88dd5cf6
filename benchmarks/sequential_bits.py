"""Draw docs/images/sequential-bits.png: how the second bit of S3PLH and of USPLH mends the first one's errors.

python benchmarks/sequential_bits.py
"""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import evohash

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "sequential-bits.png"
CLASS_COLOURS = np.array(["#56B4E9", "#332288", "#CC79A7"])
WRONG, RIGHT = "#D55E00", "#009E73"
ACROSS, UP = np.linspace(-5.2, 5.2, 50), np.linspace(-2.6, 2.9, 50)
REGION_SIZE, N_DRAWN = 14, 14

rng = np.random.default_rng(0)
classes = np.repeat([0, 1, 2], [30, 60, 30])
rows = np.array([[-3.3, -1.2], [0, 1.2], [3.3, -0.6]])[classes] + rng.normal(size=(120, 2)) * [0.65, 0.42]


def boundary(axes, hasher, bit, **look):
    grid = np.stack(np.meshgrid(ACROSS, UP), axis=-1).reshape(-1, 2)
    axes.contour(ACROSS, UP, hasher.decision_function(grid)[:, bit].reshape(50, 50), [0], **look)


def draw(panels, name, hasher, together, apart, colours):
    """`together` and `apart` are the pairs that the first bit gets wrong, as two rows of row numbers."""
    bits = hasher.decision_function(rows) > 0
    for bit, axes in enumerate(panels):
        n_right = 0
        for pairs, should_agree, dashes in ((together, True, "-"), (apart, False, (0, (2, 2)))):
            is_right = (bits[pairs[0], bit] == bits[pairs[1], bit]) == should_agree
            shown = np.random.default_rng(0).permutation(len(is_right))[:N_DRAWN]
            lines = {"colors": np.where(is_right, RIGHT, WRONG)[shown], "linestyles": dashes, "linewidths": 0.9}
            axes.add_collection(LineCollection(rows[pairs.T[shown]], **lines))
            n_right += is_right.sum()
        n_pairs = together.shape[1] + apart.shape[1]
        axes.scatter(*rows.T, s=11, c=colours, zorder=3, linewidths=0)
        boundary(axes, hasher, 0, colors="0.75" if bit else "black", linewidths=1.4)
        if bit:
            boundary(axes, hasher, 1, colors="black", linewidths=1.4)
        title = f"bit 2 gets {n_right / n_pairs:.0%} of them right" if bit else f"bit 1 gets {n_pairs:,} pairs wrong"
        axes.set_title(f"{name}: {title}", fontsize=10, loc="left")
        axes.set(xticks=[], yticks=[], aspect="equal")


def all_pairs(first, second):
    return np.stack(np.meshgrid(first, second)).reshape(2, -1)


figure = Figure(figsize=(8, 5), layout="constrained")
panels = figure.subplots(2, 2)

s3plh = evohash.S3PLH(2, random_state=0).fit(rows, classes)
pairs, sides = np.stack(np.triu_indices(len(rows), 1)), s3plh.decision_function(rows)[:, 0] > 0
are_alike, agree = classes[pairs[0]] == classes[pairs[1]], sides[pairs[0]] == sides[pairs[1]]
draw(panels[0], "S3PLH", s3plh, pairs[:, are_alike & ~agree], pairs[:, ~are_alike & agree], CLASS_COLOURS[classes])

usplh = evohash.USPLH.as_published(2, region_size=REGION_SIZE, random_state=0).fit(rows)
lower, upper = np.split(np.argsort(usplh.decision_function(rows)[:, 0]), 2)
lowest, below, above, highest = lower[:REGION_SIZE], lower[-REGION_SIZE:], upper[:REGION_SIZE], upper[-REGION_SIZE:]
shades = np.where(np.isin(range(len(rows)), [lowest, below, above, highest]), "0.1", "0.75")
apart = np.hstack([all_pairs(below, lowest), all_pairs(above, highest)])
draw(panels[1], "USPLH", usplh, all_pairs(below, above), apart, shades)

key = "Some of those pairs. Solid: they belong together. Dashed: they belong apart. Red: wrong. Green: right."
figure.supxlabel(key, fontsize=9)
figure.savefig(PICTURE, dpi=110)
