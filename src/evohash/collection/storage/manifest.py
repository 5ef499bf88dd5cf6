"""The record that says what a collection holds. Each commit replaces it."""

import json
from dataclasses import dataclass
from typing import ClassVar, Literal

from evohash.collection.storage.parts import Part
from evohash.files.fields import Kind
from evohash.runtime.locks import cached

IdKind = Literal["int", "str"]


@dataclass(frozen=True)
class SegmentEntry:
    """A run of rows and its files.

    Integer ids that are consecutive have a `first_id` and no file. `counted` spans the ids that were higher than all
    before them when they were added: those are found by bisection, so the catalog does not list them.
    `sides` are derived files, each of the kind that its suffix names.
    """

    n_rows: int
    codes: Part | None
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
class NoModel:
    """What a collection that has no model knows of its vectors, under the names that a hasher has for it.

    The first rows give the dimensions and the columns' names.
    """

    metric: str
    n_features_in_: int = 0
    feature_names_in_: tuple[str, ...] = ()
    n_jobs: int | None = None

    n_bits: ClassVar[int] = 0
    feature_recipe_: ClassVar[None] = None


@dataclass(frozen=True)
class FieldsEntry:
    """Each field that rows have ever had, with the kinds of value that it has held. `revision` counts the updates."""

    kinds: tuple[tuple[str, tuple[Kind, ...]], ...] = ()
    checksum: int = 0
    revision: int = 0

    @cached
    def numbers(self) -> dict[str, int]:
        return {name: number for number, (name, _) in enumerate(self.kinds)}


@dataclass(frozen=True)
class SerialsEntry:
    """The first `n_kept` positions have their serials stored as integer ids are. Later ones are `n_dropped` higher."""

    n_kept: int = 0
    n_dropped: int = 0
    first: int | None = None
    part: Part | None = None


@dataclass(frozen=True)
class Manifest:
    model: Part | NoModel
    keeps_vectors: bool
    id_kind: IdKind | None = None
    next_id: int = 0
    segments: tuple[SegmentEntry, ...] = ()
    removed_checksum: int = 0
    notes_checksum: int = 0
    has_exact_index: bool = False  # until its first `compact`, a collection of release 0.1 may have rounded ids
    fields: FieldsEntry = FieldsEntry()
    serials: SerialsEntry = SerialsEntry()

    @property
    def parts(self) -> list[Part]:
        own = [part for part in (self.model, self.serials.part) if isinstance(part, Part)]
        return [*own, *(part for segment in self.segments for part in segment.parts)]

    def to_json(self) -> bytes:
        model, fields = self.model, self.fields
        own = vars(self) | {
            "segments": list(map(_fields, self.segments)),
            "fields": {"kinds": fields.kinds, "checksum": fields.checksum, "revision": fields.revision},
            "serials": vars(self.serials),
        }
        if isinstance(model, NoModel):
            own |= {"model": None, "vectors": [model.metric, model.n_features_in_, model.feature_names_in_]}
        return json.dumps(own, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        own = json.loads(text)
        own["segments"] = tuple(map(_segment, own["segments"]))
        if own["model"]:
            own["model"] = Part(*own["model"])
        else:
            metric, n_dimensions, columns = own.pop("vectors")
            own["model"] = NoModel(metric, n_dimensions, tuple(columns))
        if fields := own.get("fields"):  # formats 1 and 2 have neither of these
            kinds = tuple((name, tuple(kinds)) for name, kinds in fields["kinds"])
            own["fields"] = FieldsEntry(**fields | {"kinds": kinds})
        if serials := own.get("serials"):
            own["serials"] = SerialsEntry(**serials | {"part": serials["part"] and Part(*serials["part"])})
        return cls(**own)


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
