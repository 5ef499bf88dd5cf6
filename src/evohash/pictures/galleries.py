"""Search results and groups of duplicates as pages of pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from evohash.collection.collection import BaseCollection
from evohash.pictures.advice import BEST, EDITED, LINK, SAME_BYTES, SAME_PICTURE, Copy
from evohash.pictures.describing import ReadFile
from evohash.pictures.duplicates import Findings
from evohash.pictures.folders import picture_path
from evohash.pictures.thumbnail_page import Card, Group, write_page
from evohash.pictures.updating import stored_pictures
from evohash.runtime.wording import counted

_KINDS = {
    BEST: "The best copy",
    LINK: "A link to {}: the same file",
    SAME_BYTES: "The same bytes as {}",
    SAME_PICTURE: "The same picture as {}",
    EDITED: "An edited version of {}",
}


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
        groups.append(Group(heading, [Card(query, "Query", style="first"), *cards]))
    summary = f"The nearest of {len(db):,} pictures. A smaller distance is nearer."
    write_page(path, "Similar pictures", summary, groups)


def write_duplicates_gallery(path: Path, findings: Findings) -> None:
    groups, shown = findings.groups, []
    for number, group in enumerate(groups, 1):
        places = {copy.id: place for place, copy in enumerate(group, 1)}
        freed = sum(copy.frees for copy in group)
        heading = f"Group {number}: {len(group):,} pictures" + f", {decimal(freed)} to free" * (freed > 0)
        shown.append(Group(heading, [_card(copy, places) for copy in group]))
    found = f"{sum(map(len, groups)):,} of {findings.n_compared:,} pictures have a duplicate."
    write_page(path, "Duplicate pictures", summary_of(findings, found), shown)


def summary_of(findings: Findings, found: str) -> str:
    """`found` is the sentence that counts the groups, if there are any."""
    groups, n_compared, n_left_out = findings
    if groups:
        outcome = f"{found} {_savings(groups)}"
    elif n_compared:
        outcome = f"No duplicates among {counted(n_compared, 'picture')}."
    else:
        outcome = "No picture was compared."
    return outcome + f" Left out, as gone or unreadable: {n_left_out:,}." * bool(n_left_out)


def _savings(groups: Sequence[Sequence[Copy]]) -> str:
    dropped = [copy.frees for group in groups for copy in group if not copy.keep]
    if not dropped:
        return "None can be dropped without a loss."
    return f"Dropping {counted(len(dropped), 'file')} would free {decimal(sum(dropped))}. Nothing has been deleted."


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
