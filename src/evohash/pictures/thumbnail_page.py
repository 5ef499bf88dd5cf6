"""One HTML file that shows pictures in groups. It loads nothing and runs no script."""

import base64
import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from evohash.pictures.describing import read_files
from evohash.pictures.folders import File, picture_path
from evohash.pictures.loading import Picture
from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import require

THUMBNAIL_SIDE = 240
MAX_THUMBNAILS = 5000
MAX_THUMBNAILS_PER_GROUP = 200


@dataclass(frozen=True)
class Card:
    """`style` is "first" for a query, "keep" or "drop"."""

    id: str
    label: str
    distance: float | None = None
    warning: str | None = None
    style: str = ""
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    heading: str
    cards: list[Card]


def write_page(path: Path, title: str, summary: str, groups: list[Group], n_jobs: int | None = -1) -> None:
    """Pictures past the limits on thumbnails are still listed by name."""
    jinja2 = require("jinja2", "images", "Writing a gallery")
    ids = dict.fromkeys(card.id for group in groups for card in group.cards[:MAX_THUMBNAILS_PER_GROUP])
    shown = [File(id, 0, 0) for id in ids if picture_path(id).is_file()][:MAX_THUMBNAILS]
    thumbnails = {
        record.file.id: {"data": data, "record": record, "bytes": picture_path(record.file.id).stat().st_size}
        for record, data in read_files(shown, _thumbnail, THUMBNAIL_SIDE, n_jobs)
        if data is not None
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["address"] = _address
    template = environment.from_string(files(__package__).joinpath("gallery.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        template.stream(title=title, summary=summary, groups=groups, thumbnails=thumbnails).dump(str(scratch), "utf-8")


def _thumbnail(_: File, picture: Picture) -> Any:
    image = picture.image
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.info = {}  # a JPEG's comment would be copied along
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()


def _address(id: str) -> str:
    return picture_path(id).absolute().as_uri()
