"""A field in memory, as the rank of each row's value among the field's distinct values.

SQLite needs a tenth of a second to list half of a million rows. A test of ranks is one comparison of small integers.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import scan_field
from evohash.collection.storage.snapshot import Snapshot
from evohash.files.fields import Kind
from evohash.runtime.locks import cached

# A field with more distinct text than this, such as whole documents, is left to SQLite.
MAX_CHARACTERS = 2**26
_COMPARED_ONE_BY_ONE = 6

Blocks = Iterable[tuple[np.ndarray, Sequence[Any]]]


class TooMuchTextError(Exception):
    pass


@dataclass(frozen=True)
class FieldColumn:
    """The values of one kind. A row's rank counts from 1, and is 0 where it has no such value."""

    distinct: np.ndarray
    ranks: np.ndarray
    revision: int = 0
    n_characters: int = 0

    @cached
    def has_value(self) -> np.ndarray:
        return self.ranks != 0

    def passing(self, operator: str, operand: Any) -> np.ndarray:
        """A new bool for each position."""
        if operator in ("$in", "$nin"):
            wanted = [self._n_up_to(value) for value in operand if self._n_up_to(value) > self._n_below(value)]
            return self._among(wanted) if operator == "$in" else self.has_value ^ self._among(wanted)
        border = self._n_up_to(operand) if operator in ("$gt", "$lte") else self._n_below(operand)
        if operator in ("$gt", "$gte"):
            return self.ranks > border
        passing = self.ranks <= border
        return np.logical_and(passing, self.has_value, out=passing)

    # Python compares an integer with a float exactly, which NumPy does not.
    def _n_below(self, value: Any) -> int:
        return bisect_left(range(len(self.distinct)), value, key=self.distinct.item)

    def _n_up_to(self, value: Any) -> int:
        return bisect_right(range(len(self.distinct)), value, key=self.distinct.item)

    def _among(self, wanted: list[int]) -> np.ndarray:
        if not 0 < len(wanted) <= _COMPARED_ONE_BY_ONE:
            return np.isin(np.arange(len(self.distinct) + 1), wanted).take(self.ranks)
        passing = self.ranks == wanted[0]
        for rank in wanted[1:]:
            passing |= self.ranks == rank
        return passing

    def brought_up_to(self, state: Snapshot, catalog: Catalog, field: int, kind: Kind) -> "FieldColumn":
        """Reads only the rows that were added or updated since. No position may have changed."""
        n_known, revision = len(self.ranks), state.manifest.fields.revision
        if (n_known, self.revision) == (state.n_positions, revision):
            return self
        first = int(state.serials.at(np.array([n_known]))[0])
        blocks = scan_field(
            catalog, field, kind, first, self.revision if n_known and self.revision < revision else None
        )
        serials, cleared, values, numbers, n_characters = _gathered(blocks, kind, MAX_CHARACTERS - self.n_characters)
        distinct, old_ranks, new_ranks = _united(self.distinct, values)
        ranks = np.zeros(state.n_positions, np.min_scalar_type(len(distinct)))
        ranks[:n_known] = self.ranks if old_ranks is None else old_ranks.astype(ranks.dtype).take(self.ranks)
        ranks[positions_of(state, catalog, cleared)] = 0
        ranks[positions_of(state, catalog, serials)] = new_ranks[numbers]
        added = n_characters * (len(distinct) - len(self.distinct)) // max(len(values), 1)
        return FieldColumn(distinct, ranks, revision, self.n_characters + added)


EMPTY_COLUMN = FieldColumn(np.empty(0, object), np.empty(0, np.uint8))


def positions_of(state: Snapshot, catalog: Catalog, serials: np.ndarray) -> np.ndarray:
    positions = state.serials.positions(serials)
    if len(positions) and not 0 <= positions.min() <= positions.max() < state.n_positions:
        raise catalog.damage("has fields of rows that it lacks")
    return positions


def _gathered(blocks: Blocks, kind: Kind, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """The serials with a value and those without, the sorted distinct values, each serial's, and their characters."""
    serials, cleared, arrays = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    texts: dict[str, int] = {}
    n_characters = 0
    for own, values in blocks:
        if None in values:
            is_missing = np.array([value is None for value in values])
            cleared.append(own[is_missing])
            own, values = own[~is_missing], [value for value in values if value is not None]
        if not values:
            continue
        serials.append(own)
        if kind == "text":
            for text in set(values).difference(texts):
                texts[text], n_characters = len(texts), n_characters + len(text)
            if n_characters > room:
                raise TooMuchTextError
            arrays.append(np.fromiter(map(texts.__getitem__, values), np.int64, len(values)))
        else:
            arrays.append(_exact_array(values))
    together = np.concatenate(_alike(*arrays)) if arrays else np.empty(0, np.int64)
    if kind == "text":
        ordered = sorted(texts)
        distinct, numbers = np.array(ordered, object), np.argsort([texts[text] for text in ordered])[together]
    else:
        distinct, numbers = np.unique(together, return_inverse=True)
    return np.concatenate(serials), np.concatenate(cleared), distinct, numbers, n_characters


def _exact_array(numbers: Sequence[Any]) -> np.ndarray:
    array = np.array(numbers)
    may_be_rounded = array.dtype.kind == "f" and np.abs(array).max() >= 2**53 and int in set(map(type, numbers))
    return np.array(numbers, object) if may_be_rounded else array


def _alike(*arrays: np.ndarray) -> list[np.ndarray]:
    """In one type that holds all their values exactly."""
    types = {array.dtype for array in arrays if len(array)}
    if len(types) < 2:
        return [array.astype(next(iter(types), array.dtype), copy=False) for array in arrays]
    integers = [array for array in arrays if array.dtype.kind == "i" and len(array)]
    fits = np.dtype(object) not in types and all(each.min() >= -(2**53) and each.max() <= 2**53 for each in integers)
    return [array.astype(np.float64 if fits else object, copy=False) for array in arrays]


def _united(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Of two sorted sets: their union, each old rank in it or None if those stay, and the rank of each new value."""
    old, new = _alike(old, new)
    places = np.searchsorted(old, new)
    is_fresh = np.searchsorted(old, new, "right") == places
    new_ranks, inserted = places + np.cumsum(is_fresh) - is_fresh + 1, places[is_fresh]
    if not len(inserted) or inserted[0] == len(old):
        return np.concatenate([old, new[is_fresh]]) if len(inserted) else old, None, new_ranks
    old_ranks = np.arange(len(old) + 1) + np.r_[0, np.bincount(inserted, minlength=len(old))[: len(old)].cumsum()]
    return np.insert(old, inserted, new[is_fresh]), old_ranks, new_ranks
