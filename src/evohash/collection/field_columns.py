"""A field in memory, as the rank of each row's value among the field's distinct values.

SQLite needs a tenth of a second to list half of a million rows. A test of ranks is one comparison of small integers.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import field_values
from evohash.collection.storage.snapshot import Snapshot
from evohash.files.fields import Kind, kind_of
from evohash.runtime.locks import cached

# A field with more distinct text than this, such as whole documents, is read in blocks for each filter.
MAX_CHARACTERS = 2**26
_COMPARED_ONE_BY_ONE = 6
_STALE_VALUES = 256
_SAMPLE = 1000  # of a block's texts, to see whether they repeat
_TYPES: dict[Kind, set[type]] = {"boolean": {bool}, "date": {date, datetime}, "number": {int, float}, "text": {str}}

Blocks = Iterable[tuple[np.ndarray, list[Any]]]


class TooMuchTextError(Exception):
    pass


class View(NamedTuple):
    """A field's values of one kind, also in lists. Each ranks as `key(value, *options)`, if that is not None."""

    field: int
    kind: Kind
    key: Callable[..., Any] | None = None
    options: tuple[Any, ...] = ()


@dataclass(frozen=True)
class FieldColumn:
    """A rank counts from 1, and is 0 for no value. Those of the positions are followed by those of lists' items.

    `owners` has each item's position. At most `n_stale` plus the snapshot's removed rows have lost their values since
    the column last forgot those that no row has.
    """

    distinct: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    ranks: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    owners: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    revision: int = 0
    n_characters: int = 0
    n_stale: int = 0

    @property
    def n_positions(self) -> int:
        return len(self.ranks) - len(self.owners)

    @cached
    def counts(self) -> np.ndarray:
        """How often each distinct value occurs."""
        return np.bincount(self.ranks, minlength=len(self.distinct) + 1)[1:]

    @cached
    def _has_value(self) -> np.ndarray:
        has_value = self.ranks != 0
        has_value.flags.writeable = False
        return has_value

    def rank(self, value: Any) -> int:
        n_up_to = self._n_up_to(value)
        return n_up_to if n_up_to and self.distinct.item(n_up_to - 1) == value else 0

    def passing(self, operator: str, operand: Any = None) -> np.ndarray:
        """A bool for each position, new or else read-only. "$in" takes several values, and "$exists" none."""
        if operator == "$exists":
            passing = self._has_value.copy() if len(self.owners) else self._has_value
        elif operator == "$in":
            passing = self._among([*filter(None, map(self.rank, operand))])
        else:
            border = self._n_up_to(operand) if operator in ("$gt", "$lte") else self._n_below(operand)
            passing = self.ranks > border
            if operator in ("$lt", "$lte"):
                passing ^= self._has_value
        if len(self.owners):
            passing[self.owners[passing[self.n_positions :]]] = True
        return passing[: self.n_positions]

    # Python compares an integer with a float exactly, which NumPy does not.
    def _n_below(self, value: Any) -> int:
        return bisect_left(range(len(self.distinct)), value, key=self.distinct.item)

    def _n_up_to(self, value: Any) -> int:
        return bisect_right(range(len(self.distinct)), value, key=self.distinct.item)

    def _among(self, wanted: list[int]) -> np.ndarray:
        if not wanted:
            return np.zeros(len(self.ranks), bool)
        if len(wanted) > _COMPARED_ONE_BY_ONE:
            return np.isin(np.arange(len(self.distinct) + 1), wanted).take(self.ranks)
        passing = self.ranks == wanted[0]
        for rank in wanted[1:]:
            passing |= self.ranks == rank
        return passing

    def brought_up_to(self, state: Snapshot, catalog: Catalog, view: View) -> "FieldColumn":
        """Reads only the rows that were added or updated since. No position may have changed."""
        column, n_known, revision = self, self.n_positions, state.manifest.fields.revision
        if (n_known, self.revision) != (state.n_positions, revision):
            first = int(state.serials.at(np.array([n_known]))[0])
            since = self.revision if n_known and self.revision < revision else None
            stored = field_values(catalog, view.field, first, since)
            blocks = ((positions_of(state, catalog, serials), values) for serials, values in stored)
            column = replace(self.joined(blocks, view, state.n_positions, MAX_CHARACTERS), revision=revision)
        if column.n_stale + state.n_removed > len(column.distinct) // 2 > _STALE_VALUES:
            return column.only_live(state)
        return column

    def joined(self, blocks: Blocks, view: View, n_positions: int, most_characters: float) -> "FieldColumn":
        """With these positions' values in place of what they had."""
        read, positions, values, numbers, n_characters = _gathered(blocks, view, most_characters - self.n_characters)
        distinct, old_ranks, new_ranks = _united(self.distinct, values)
        n_known, dtype, is_item = self.n_positions, np.min_scalar_type(len(distinct)), positions < 0
        old = self.ranks if old_ranks is None else old_ranks.astype(dtype).take(self.ranks)
        updated, new = read[read < n_known], new_ranks.astype(dtype)[numbers]
        stays = ~np.isin(self.owners, updated)
        parts = [old[:n_known], np.zeros(n_positions - n_known, dtype), old[n_known:][stays], new[is_item]]
        ranks = np.concatenate(parts, dtype=dtype)
        ranks[updated] = 0
        ranks[positions[~is_item]] = new[~is_item]
        added = n_characters * (len(distinct) - len(self.distinct)) // max(len(values), 1)
        owners, n_stale = np.r_[self.owners[stays], ~positions[is_item]], len(updated) + int((~stays).sum())
        return FieldColumn(distinct, ranks, owners, self.revision, self.n_characters + added, self.n_stale + n_stale)

    def keyed(self, view: View) -> "FieldColumn":
        """From a column of the values themselves, which spares reading them again."""
        own = FieldColumn().joined([(np.arange(n := len(self.distinct)), self.distinct.tolist())], view, n, math.inf)
        return replace(self, distinct=own.distinct, ranks=np.insert(own.ranks, 0, 0).take(self.ranks), n_characters=0)

    def only_live(self, state: Snapshot) -> "FieldColumn":
        """Without removed rows, and without the values that no row has any more."""
        if not self.n_stale + state.n_removed:
            return self
        ranks, removed = self.ranks.copy(), state.removed_positions()
        ranks[removed] = ranks[self.n_positions :][np.isin(self.owners, removed)] = 0
        is_used = np.bincount(ranks, minlength=len(self.distinct) + 1)[1:] > 0
        distinct = self.distinct[is_used]
        ranks = np.r_[0, is_used.cumsum()].astype(np.min_scalar_type(len(distinct))).take(ranks)
        n_characters = sum(map(len, distinct)) if self.n_characters else 0
        return FieldColumn(distinct, ranks, self.owners, self.revision, n_characters, -state.n_removed)


def positions_of(state: Snapshot, catalog: Catalog, serials: np.ndarray) -> np.ndarray:
    positions = state.serials.positions(serials)
    if len(positions) and not 0 <= positions.min() <= positions.max() < state.n_positions:
        raise catalog.damage("has fields of rows that it lacks")
    return positions


def _keyed(positions: np.ndarray, values: list[Any], view: View) -> tuple[np.ndarray, list[Any]]:
    """What the view ranks, and the position of each. That of a list's item has its bits inverted."""
    if not set(map(type, values)) <= _TYPES.get(view.kind, set()):
        pairs = [
            (~position if item is not value else position, item)
            for position, value in zip(positions.tolist(), values, strict=True)
            for item in (value if type(value) is list and view.kind != "list" else (value,))
            if item is not None and kind_of(item) == view.kind
        ]
        positions, values = np.array([pair[0] for pair in pairs], np.int64), [pair[1] for pair in pairs]
    if view.key is None:
        return positions, values
    key, options = view.key, view.options
    if view.kind == "text" and len(set(values[:_SAMPLE])) < len(values[:_SAMPLE]):  # texts take long to read
        keys = list(map({text: key(text, *options) for text in set(values)}.__getitem__, values))
    else:
        keys = list(map(key, values, *map(repeat, options)))
    return positions[np.array([each is not None for each in keys], bool)], [each for each in keys if each is not None]


def _gathered(blocks: Blocks, view: View, room: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """All positions, those of the keys, the sorted distinct keys, which of them each key is, and their characters."""
    read, positions, arrays = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    texts: dict[Any, int] = {}
    n_characters = 0
    for block in blocks:
        own, keys = _keyed(*block, view)
        read.append(block[0])
        positions.append(own)
        if keys and isinstance(keys[0], str | tuple):
            for text in set(keys).difference(texts):
                texts[text], n_characters = len(texts), n_characters + len(text)
            if n_characters > room and view.key is None:
                raise TooMuchTextError
            arrays.append(np.fromiter(map(texts.__getitem__, keys), np.int64, len(keys)))
        elif keys:
            arrays.append(_exact_array(keys))
    together = np.concatenate(_alike(*arrays)) if arrays else np.empty(0, np.int64)
    if texts:
        order = np.array(sorted(range(len(texts)), key=list(texts).__getitem__))
        distinct, numbers = np.fromiter(texts, object)[order], order.argsort()[together]
    else:
        distinct, numbers = np.unique(together, return_inverse=True)
    return np.concatenate(read), np.concatenate(positions), distinct, numbers, n_characters


def _exact_array(numbers: Sequence[Any]) -> np.ndarray:
    array = np.array(numbers)
    may_be_rounded = array.dtype.kind in "fu" and np.abs(array).max() >= 2**53 and int in set(map(type, numbers))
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
