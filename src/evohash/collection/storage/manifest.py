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
    `sides` are derived files, each of the kind that its suffix names.
    """

    n_rows: int
    codes: Part
    vectors: Part | None = None
    dtype: str | None = None
    ids: Part | None = None
    first_id: int | None = None
    counted: tuple[int, int] | None = None
    sides: tuple[Part, ...] = ()

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.codes, self.vectors, self.ids, *self.sides) if part]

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
    has_exact_index: bool = False  # until its first `compact`, a collection of release 0.1 may have rounded ids

    @property
    def parts(self) -> list[Part]:
        return [self.model, *(part for segment in self.segments for part in segment.parts)]

    def to_json(self) -> bytes:
        fields = vars(self) | {"segments": list(map(_fields, self.segments))}
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        fields = json.loads(text)
        return cls(**fields | {"model": Part(*fields["model"]), "segments": tuple(map(_segment, fields["segments"]))})


def _fields(entry: SegmentEntry) -> dict:
    """A side file stands under its suffix. Format 1 has the key "tables" even where there are none."""
    own = {name: value for name, value in vars(entry).items() if name != "sides"}
    return own | {"tables": None} | {part.suffix: part for part in entry.sides}


def _segment(fields: dict) -> SegmentEntry:
    own = {name: fields.pop(name) for name in ("n_rows", "dtype", "first_id", "counted")}
    own["counted"] = own["counted"] and tuple(own["counted"])
    parts = {name: Part(*part) for name, part in fields.items() if part}
    own |= {name: parts.pop(name, None) for name in ("codes", "vectors", "ids")}
    return SegmentEntry(**own, sides=tuple(parts.values()))
