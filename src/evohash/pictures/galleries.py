"""Search results and groups of duplicates, each as one HTML file that loads nothing and runs no script."""

import base64
import io
import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from evohash.collection.collection import BaseCollection
from evohash.pictures.advice import BEST, EDITED, LINK, PROTECTED, SAME_BYTES, SAME_PICTURE, Copy
from evohash.pictures.describing import ReadFile, read_files
from evohash.pictures.duplicates import Findings
from evohash.pictures.folders import File, picture_path
from evohash.pictures.loading import Picture
from evohash.pictures.updating import stored_pictures
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require
from evohash.runtime.wording import counted, listed

# So many thumbnails get each size, in pixels. A page of 5,000 large ones would take gigabytes to show.
SIDES = {200: 1000, 1000: 500}
LEAST_SIDE = 280
MAX_THUMBNAILS = 5000
MAX_THUMBNAILS_PER_GROUP = 200

_KINDS = {
    BEST: "The best copy",
    LINK: "A link to {}: the same file",
    SAME_BYTES: "The same bytes as {}",
    SAME_PICTURE: "The same picture as {}",
    EDITED: "An edited version of {}",
}


class Card(NamedTuple):
    """`style` is "first" for a query, "keep" or "drop". `partner` is the place of the card to compare it with."""

    id: str
    label: str
    distance: float | None = None
    warning: str | None = None
    style: str = ""
    remarks: tuple[str, ...] = ()
    partner: int | None = None


class Group(NamedTuple):
    heading: str
    cards: list[Card]
    is_alike: bool = False  # byte for byte, so that there is little to see


def write_search_gallery(
    path: Path, db: BaseCollection, queries: Sequence[str], hits: Sequence[tuple[np.ndarray, np.ndarray]]
) -> None:
    """`hits` holds the distances and the ids found for each query."""
    stored, groups = stored_pictures(db), []
    for query, (distances, ids) in zip(map(str, queries), hits, strict=True):
        cards = [
            Card(id, f"Rank {rank}", float(distance), _warning(stored.get(id)), partner=1)
            for rank, (distance, id) in enumerate(zip(distances, map(str, ids), strict=True), 1)
        ]
        heading = query.rpartition("/")[2] + ("" if cards else ": nothing found")
        groups.append(Group(heading, [Card(query, "Query", style="first"), *cards]))
    summary = f"The nearest of {len(db):,} pictures. A smaller distance is nearer."
    _write_page(path, "Similar pictures", summary, groups)


def write_duplicates_gallery(path: Path, findings: Findings) -> None:
    """The groups that free most come first, under their numbers in the table."""
    groups, shown = findings.groups, []
    for number, group in sorted(enumerate(groups, 1), key=lambda pair: -sum(copy.frees for copy in pair[1])):
        freed = sum(copy.frees for copy in group)
        heading = f"Group {number}: {len(group):,} pictures" + f", {decimal(freed)} to free" * (freed > 0)
        shown.append(Group(heading, _cards(group), len({copy._digest for copy in group}) == 1))
    found = f"{sum(map(len, groups)):,} of {findings.n_compared:,} pictures have a duplicate."
    _write_page(path, "Duplicate pictures", summary_of(findings, found), shown)


def summary_of(findings: Findings, found: str) -> str:
    """`found` is the sentence that counts the groups, if there are any."""
    groups, n_compared, n_left_out = findings
    if groups:
        frees = [copy.frees for group in groups for copy in group if not copy.keep]
        saving = f"Dropping {counted(len(frees), 'file')} would free {decimal(sum(frees))}. Nothing has been deleted."
        outcome = f"{found} {saving if frees else 'None can be dropped without a loss.'}"
    elif n_compared:
        outcome = f"No duplicates among {counted(n_compared, 'picture')}."
    else:
        outcome = "No picture was compared."
    return outcome + f" Left out, as gone or unreadable: {n_left_out:,}." * bool(n_left_out)


def _cards(group: list[Copy]) -> list[Card]:
    places, cards = {copy.id: place for place, copy in enumerate(group, 1)}, []
    advantages: dict[str | None, dict[str, list[str]]] = {}
    for copy in group:
        if copy._outranked_because:
            advantages.setdefault(copy.copy_of, {}).setdefault(copy._outranked_because, []).append(str(places[copy.id]))
    for place, copy in enumerate(group, 1):
        partner = places.get(str(copy.copy_of))
        remarks = [_KINDS[copy.kind].format(partner) + f": {', '.join(copy.changes)}" * bool(copy.changes)]
        own = advantages.get(copy.id, {})
        remarks += [f"Chosen over {listed(others, 6)} because {reason}" for reason, others in own.items()]
        usual = {BEST: None if own else "it seems to be the original", EDITED: "an edit is a picture of its own"}
        if reason := copy.kept_because or (PROTECTED if copy._is_protected and not own else usual.get(copy.kind)):
            remarks.append(f"Kept because {reason}")
        remarks += [f"Frees {decimal(copy.frees)}"] * bool(copy.frees)
        label, style = ("Keep", "keep") if copy.keep else ("Can go", "drop")
        cards.append(Card(copy.id, f"{place}. {label}", style=style, remarks=tuple(remarks), partner=partner))
    return cards


def _warning(picture: ReadFile | None) -> str | None:
    if picture is None or picture.file.is_current():
        return None
    return "Changed since it was added" if picture_path(picture.file.id).exists() else "The file is gone"


def _write_page(path: Path, title: str, summary: str, groups: list[Group]) -> None:
    """Pictures past the limits on thumbnails are still listed by name."""
    jinja2 = require("jinja2", "images", "Writing a gallery")
    ids = dict.fromkeys(card.id for group in groups for card in group.cards[:MAX_THUMBNAILS_PER_GROUP])
    shown, sides = set([id for id in ids if picture_path(id).is_file()][:MAX_THUMBNAILS]), dict[str, int]()
    for group in sorted(groups, key=lambda group: group.is_alike):
        side = next((side for count, side in SIDES.items() if len(sides) < count), LEAST_SIDE)
        sides |= {card.id: side for card in group.cards if card.id in shown and card.id not in sides}
    thumbnails: dict[str, dict[str, Any]] = {}
    for side in dict.fromkeys(sides.values()):
        own = [File(id, 0, 0) for id in sides if sides[id] == side]
        read = read_files(own, partial(_thumbnail, side), side * 2 // 3, -1)
        thumbnails |= {record.file.id: thumbnail for record, thumbnail in read if thumbnail}
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["address"] = lambda id: picture_path(id).absolute().as_uri()
    template = environment.from_string(files(__package__).joinpath("gallery.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        places = sorted({card.partner for group in groups for card in group.cards if card.partner})
        page = template.stream(title=title, summary=summary, groups=groups, thumbnails=thumbnails, places=places)
        page.dump(str(scratch), "utf-8")


def _thumbnail(side: int, file: File, picture: Picture) -> dict[str, Any]:
    image, facts = picture.image, picture_path(file.id).stat()
    image.thumbnail((side, side))
    image.info = {}  # its tags would be copied along
    image.save(webp := io.BytesIO(), "WEBP", quality=50 if side == LEAST_SIDE else 70, method=2)
    taken = re.match(r"(\d{4}):(\d\d):(\d\d) (\d\d:\d\d)", picture.taken)
    return {
        "data": base64.b64encode(webp.getvalue()).decode(),
        "size": f"{picture.width} \N{MULTIPLICATION SIGN} {picture.height}, {decimal(facts.st_size)}",
        "taken": taken and "{}-{}-{} {}".format(*taken.groups()),
        "saved": f"{datetime.fromtimestamp(max(facts.st_mtime, 0)):%Y-%m-%d %H:%M}",  # Windows has no earlier dates
    }
