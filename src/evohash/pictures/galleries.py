"""Search results and groups of duplicates, each as one HTML file that loads nothing and runs no script."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from evohash.collection.collection import BaseCollection
from evohash.pictures.advice import BEST, EDITED, LINK, SAME_BYTES, SAME_PICTURE, Copy
from evohash.pictures.describing import ReadFile, read_files
from evohash.pictures.duplicates import Findings
from evohash.pictures.folders import File, picture_path
from evohash.pictures.loading import Picture
from evohash.pictures.updating import stored_pictures
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require
from evohash.runtime.wording import counted

THUMBNAIL_SIDE = 240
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
    """`style` is "first" for a query, "keep" or "drop"."""

    id: str
    label: str
    distance: float | None = None
    warning: str | None = None
    style: str = ""
    remarks: tuple[str, ...] = ()


Group = tuple[str, list[Card]]  # with its heading


def write_search_gallery(
    path: Path, db: BaseCollection, queries: Sequence[str], hits: Sequence[tuple[np.ndarray, np.ndarray]]
) -> None:
    """`hits` holds the distances and the ids found for each query."""
    stored, groups = stored_pictures(db), []
    for query, (distances, ids) in zip(map(str, queries), hits, strict=True):
        cards = [
            Card(id, f"Rank {rank}", float(distance), _warning(stored.get(id)))
            for rank, (distance, id) in enumerate(zip(distances, map(str, ids), strict=True), 1)
        ]
        heading = query.rpartition("/")[2] + ("" if cards else ": nothing found")
        groups.append((heading, [Card(query, "Query", style="first"), *cards]))
    summary = f"The nearest of {len(db):,} pictures. A smaller distance is nearer."
    _write_page(path, "Similar pictures", summary, groups)


def write_duplicates_gallery(path: Path, findings: Findings) -> None:
    groups, shown = findings.groups, []
    for number, group in enumerate(groups, 1):
        places = {copy.id: place for place, copy in enumerate(group, 1)}
        freed = sum(copy.frees for copy in group)
        heading = f"Group {number}: {len(group):,} pictures" + f", {decimal(freed)} to free" * (freed > 0)
        shown.append((heading, [_card(copy, places) for copy in group]))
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


def _card(copy: Copy, places: dict[str, int]) -> Card:
    kind = _KINDS[copy.kind].format(places.get(str(copy.copy_of))) + f": {', '.join(copy.changes)}" * bool(copy.changes)
    remarks = (
        kind,
        copy.kept_because and f"Kept because {copy.kept_because}",
        copy.frees and f"Frees {decimal(copy.frees)}",
    )
    label, style = ("Keep", "keep") if copy.keep else ("Can go", "drop")
    return Card(copy.id, f"{places[copy.id]}. {label}", style=style, remarks=tuple(map(str, filter(None, remarks))))


def _warning(picture: ReadFile | None) -> str | None:
    if picture is None or picture.file.is_current():
        return None
    return "Changed since it was added" if picture_path(picture.file.id).exists() else "The file is gone"


def _write_page(path: Path, title: str, summary: str, groups: list[Group]) -> None:
    """Pictures past the limits on thumbnails are still listed by name."""
    jinja2 = require("jinja2", "images", "Writing a gallery")
    ids = dict.fromkeys(card.id for _, cards in groups for card in cards[:MAX_THUMBNAILS_PER_GROUP])
    shown = [File(id, 0, 0) for id in ids if picture_path(id).is_file()][:MAX_THUMBNAILS]
    thumbnails = {
        record.file.id: {"data": data, "record": record, "bytes": picture_path(record.file.id).stat().st_size}
        for record, data in read_files(shown, _thumbnail, THUMBNAIL_SIDE, -1)
        if data is not None
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["address"] = lambda id: picture_path(id).absolute().as_uri()
    template = environment.from_string(files(__package__).joinpath("gallery.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        template.stream(title=title, summary=summary, groups=groups, thumbnails=thumbnails).dump(str(scratch), "utf-8")


def _thumbnail(_: File, picture: Picture) -> Any:
    image = picture.image
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.info = {}  # a JPEG's comment would be copied along
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()
