"""Search results and groups of duplicates as pages of pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evohash.collection.collection import BaseCollection
from evohash.pictures.collection import stored_pictures
from evohash.pictures.describing import ReadFile
from evohash.pictures.folders import picture_path
from evohash.pictures.thumbnail_page import Card, Group, write_page
from evohash.vectors.metric import Metric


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
        groups.append(Group(heading, [Card(query, "Query"), *cards]))
    summary = f"The nearest of {len(db):,} pictures. A smaller distance is nearer."
    write_page(path, "Similar pictures", summary, groups)


def write_duplicates_gallery(path: Path, db: BaseCollection, groups: Sequence[np.ndarray]) -> None:
    """Each group begins with the copy to keep, and distances are measured from that."""
    stored, shown = stored_pictures(db), []
    for number, ids in enumerate(groups, 1):
        cards = [
            Card(id, "Copy" if place else "Keep", distance if place else None, _warning(stored.get(id)))
            for place, (id, distance) in enumerate(zip(map(str, ids), _distances_from_first(db, ids), strict=True))
        ]
        shown.append(Group(f"Group {number}: {len(ids):,} pictures", cards))
    summary = f"No duplicates among {len(db):,} pictures."
    if groups:
        summary = (
            f"{sum(map(len, groups)):,} of {len(db):,} pictures have a duplicate. The copy that we suggest keeping "
            "has the most pixels, then a clearly larger file, or else is the oldest. Nothing has been deleted."
        )
    write_page(path, "Duplicate pictures", summary, shown)


def _distances_from_first(db: BaseCollection, ids: np.ndarray) -> Sequence[float | None]:
    if not db.keeps_vectors:
        return [None] * len(ids)
    vectors = db.get(ids)
    return Metric.named(db.hasher.metric).for_copies.distances(vectors[:1], vectors)[0].tolist()


def _warning(picture: ReadFile | None) -> str | None:
    if picture is None or picture.file.is_current():
        return None
    return "Changed since it was added" if picture_path(picture.file.id).exists() else "The file is gone"
