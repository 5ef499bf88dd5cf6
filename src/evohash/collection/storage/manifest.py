"""The record that says what a collection holds. Each commit replaces it."""

import json
from dataclasses import dataclass
from typing import Literal

from evohash.collection.storage.parts import Part

IdKind = Literal["int", "str"]


@dataclass(frozen=True)
class SegmentEntry:
    """A run of rows and its files.

    Integer ids that are consecutive have a `first_id` and no file. `counted` spans the ids that were higher than all
    before them when they were added: those are found by bisection, so the catalog does not list them.
    """

    n_rows: int
    codes: Part
    vectors: Part | None = None
    dtype: str | None = None
    ids: Part | None = None
    first_id: int | None = None
    counted: tuple[int, int] | None = None
    tables: Part | None = None

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.codes, self.vectors, self.ids, self.tables) if part]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


@dataclass(frozen=True)
class Manifest:
    model: Part
    keeps_vectors: bool
    id_kind: IdKind | None = None
    next_id: int = 0
    segments: tuple[SegmentEntry, ...] = ()
    removed_checksum: int = 0
    notes_checksum: int = 0

    @property
    def parts(self) -> list[Part]:
        return [self.model, *(part for segment in self.segments for part in segment.parts)]

    def to_json(self) -> bytes:
        return json.dumps(self, default=vars, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        fields = json.loads(text)
        return cls(**fields | {"model": Part(*fields["model"]), "segments": tuple(map(_segment, fields["segments"]))})


def _segment(fields: dict) -> SegmentEntry:
    fields |= {name: Part(*fields[name]) for name in ("codes", "vectors", "ids", "tables") if fields[name]}
    fields["counted"] = fields["counted"] and tuple(fields["counted"])
    return SegmentEntry(**fields)
