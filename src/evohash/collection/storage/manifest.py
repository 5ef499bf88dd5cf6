"""The record that says what a collection holds. Each commit replaces it."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from evohash.collection.storage.parts import Part
from evohash.files.fields import Kind
from evohash.runtime.locks import cached
from evohash.runtime.parameters import ArgumentError
from evohash.vectors.columns import in_order
from evohash.vectors.rows import Rows, as_rows, column_names

IdKind = Literal["int", "str"]


def portable_type(dtype: np.dtype) -> str:
    """Little-endian. A long double has no portable layout."""
    return "<f8" if dtype.itemsize > 8 else dtype.newbyteorder("<").str


@dataclass(frozen=True)
class Schema:
    """What the rows are. The first rows settle all that is open, and nothing changes it afterwards."""

    metric: str
    keeps_vectors: bool = True
    n_dimensions: int = 0
    columns: tuple[str, ...] = ()
    recipe: dict[str, Any] | None = None  # by which a picture becomes a vector
    dtype: str | None = None  # rows that it cannot hold have segments of their own type
    id_kind: IdKind | None = None
    bits_per_dimension: float | None = None  # of the layered codes that take the vectors' place

    @classmethod
    def of(cls, hasher: Any, keeps_vectors: bool = True) -> "Schema":
        """That of the rows which a fitted hasher takes."""
        columns = tuple(getattr(hasher, "feature_names_in_", ()))
        return cls(hasher.metric, keeps_vectors, hasher.n_features_in_, columns, hasher.feature_recipe_)

    def rows(self, X: Any) -> Rows:
        """`X` as rows of this width, with named columns in this order."""
        rows = in_order(as_rows(X), X, self.columns)
        if self.n_dimensions not in (0, rows.shape[1]):
            ours = f"the collection's vectors have {self.n_dimensions}"
            raise ArgumentError("", "X", f" has {rows.shape[1]} dimensions, but {ours}.")
        return rows

    def settled_by(self, X: Any, rows: Rows, id_kind: IdKind) -> "Schema":
        if self.dtype or not len(rows):
            return self
        columns = self.columns if self.n_dimensions else tuple(column_names(X) or ())
        dtype = portable_type(rows.dtype)
        return replace(self, n_dimensions=rows.shape[1], columns=columns, dtype=dtype, id_kind=id_kind)


@dataclass(frozen=True)
class SegmentEntry:
    """A run of rows and its files.

    Integer ids that are consecutive have a `first_id` and no file. `counted` spans the ids that were higher than all
    before them when they were added: those are found by bisection, so the catalog does not list them.
    """

    n_rows: int
    codes: Part | None
    vectors: Part | None = None
    dtype: str | None = None
    ids: Part | None = None
    first_id: int | None = None
    counted: tuple[int, int] | None = None
    indexes: tuple[Part, ...] = ()
    layers: Part | None = None  # in place of `vectors`. `dtype` is that of their reconstructions.
    codebook: Part | None = None  # of the layers, which other segments may share

    @property
    def parts(self) -> list[Part]:
        return [
            part for part in (self.codes, self.vectors, self.layers, self.codebook, self.ids, *self.indexes) if part
        ]

    @property
    def size(self) -> int:
        """In bytes, without the indexes and the codebook."""
        return sum(part.size for part in (self.codes, self.vectors, self.layers, self.ids) if part)


@dataclass(frozen=True)
class FieldsEntry:
    """Each field that rows have ever had, with the kinds of value that it has held. `revision` counts the updates."""

    kinds: tuple[tuple[str, tuple[Kind, ...]], ...] = ()
    checksum: int = 0
    revision: int = 0
    indexed: tuple[str, ...] = ()  # the fields of the keyword index, which holds so many rows and words
    n_texts: int = 0
    n_words: int = 0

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
class PastEntry:
    """How much the catalog's table `past` holds, and the file that snapshots hold open. See past.py."""

    file: str | None = None
    n_records: int = 0
    n_bytes: int = 0


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    model: Part | None = None
    next_id: int = 0
    segments: tuple[SegmentEntry, ...] = ()
    removed_checksum: int = 0
    notes_checksum: int = 0
    has_exact_index: bool = True  # see old_formats.py
    fields: FieldsEntry = FieldsEntry()
    serials: SerialsEntry = SerialsEntry()
    past: PastEntry = PastEntry()
    n_compactions: int = 0
    best_recall: tuple[float, ...] = ()  # of layered codes: the rows at the last estimate, then its figure for each k

    @property
    def parts(self) -> list[Part]:
        own = [part for part in (self.model, self.serials.part) if part]
        return list(dict.fromkeys([*own, *(part for segment in self.segments for part in segment.parts)]))

    @property
    def file_names(self) -> set[str]:
        return {part.name for part in self.parts} | {*filter(None, [self.past.file])}

    @property
    def codebook(self) -> Part | None:
        """That of the latest layered codes."""
        return next((each.codebook for each in reversed(self.segments) if each.codebook), None)

    def to_json(self) -> bytes:
        return json.dumps(self, separators=(",", ":"), default=_attributes).encode()

    @classmethod
    def from_dict(cls, own: dict[str, Any]) -> "Manifest":
        entries = {
            "schema": _entry(Schema, own["schema"]),
            "fields": _entry(FieldsEntry, own["fields"]),
            "serials": _entry(SerialsEntry, own["serials"]),
            "past": _entry(PastEntry, own.get("past", {})),
            "segments": tuple(_entry(SegmentEntry, each) for each in own["segments"]),
        }
        return _entry(cls, own | entries)


def _attributes(entry: Any) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in entry.__dataclass_fields__}


def _entry(kind: type, attributes: dict[str, Any]) -> Any:
    return kind(**{name: _frozen(value) if type(value) is list else value for name, value in attributes.items()})


def _frozen(items: list) -> tuple:
    """JSON's lists as tuples. Only a file is a text with two numbers."""
    if len(items) == 3 and type(items[0]) is str and type(items[1]) is int:
        return Part(*items)
    return tuple(_frozen(item) if type(item) is list else item for item in items)
