"""One look for a method in every plot. Each of evohash's methods also keeps its look from one benchmark to the next."""

import colorsys
from typing import NamedTuple

from evohash.bench.summary import Series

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
