"""The one place that says which rows pass a filter, for searches and for `remove` alike.

Text that looks like numbers or dates is compared as what it stands for, or else the test is refused.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from evohash.collection.field_columns import FieldColumn, TooMuchTextError, View, positions_of
from evohash.collection.filters import RANGES, Filter, Test, meaning, refusal
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import field_values, read_fields
from evohash.collection.storage.snapshot import Snapshot
from evohash.files.fields import without_dates
from evohash.files.written_values import Style, UnreadableError, is_first_way, names_codes, read, shape_of, style_of

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_ISO_START = re.compile(r"\d{4}(-((0\d|1[0-2])(-(([0-2]\d|3[0-2])([T ][\d:.]*)?)?)?)?)?[~\uffff]?")
_LARGEST_PART_FIRST = re.compile(r"0000[-_/: T].*|0{8}\D.*|00:00[0:.]*")
_NUMERIC = ("number", "date", "numeric")
_JOINS = {"$and": np.logical_and, "$or": np.logical_or, "$but": np.greater}
_NO_COLUMN = FieldColumn()
_NO_ZONE = "has no time zone. Compare it with a date or time that has none either"
_PLAIN_NUMBER = Style("number")


def matching(catalog: Catalog, state: Snapshot, tree: Filter) -> np.ndarray:
    """A new bool for each position, of which those of removed rows mean nothing."""
    mask = _passing(catalog, state, tree)
    return mask if mask.flags.writeable else mask.copy()


def _passing(catalog: Catalog, state: Snapshot, tree: Filter) -> np.ndarray:
    """A mask that is kept for later filters is read-only."""
    if isinstance(tree, Test):
        return _Field(catalog, state, tree.field).passing(tree)
    masks = (_passing(catalog, state, part) for part in tree.parts)
    mask = next(masks) if tree.parts else np.zeros(state.n_positions, bool)
    for other in masks:
        spare = mask if mask.flags.writeable else other if other.flags.writeable else None
        mask = _JOINS[tree.operator](mask, other, out=spare)
    return ~mask if tree.operator == "$not" else mask


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _has_zone(value: date) -> bool:
    return getattr(value, "tzinfo", None) is not None


def _nanoseconds(value: date, by_zone: bool) -> int | None:
    """Since 1970: `by_zone` in UTC, which needs a zone, and else on the value's own clock. A day is its midnight."""
    if not isinstance(value, datetime):
        return None if by_zone else (value.toordinal() - _EPOCH.toordinal()) * 86_400 * 10**9
    if by_zone and value.tzinfo is None:
        return None
    is_plain = type(value) is datetime and by_zone == (value.tzinfo is not None)
    plain = value if is_plain else datetime.combine(value.date(), value.timetz() if by_zone else value.time())
    return (plain - (_EPOCH_IN_UTC if by_zone else _EPOCH)) // _MICROSECOND * 1000 + getattr(value, "nanosecond", 0)


def _date_in(text: str, is_day_first: bool, by_zone: bool) -> int | None:
    return (value := read(text, "date", is_day_first)) and _nanoseconds(value, by_zone)


def _float32_twin(number: float) -> float | None:
    """4.7 and 4.699999809265137 are one float32, which programs and earlier releases hand over as either."""
    if not isinstance(number, float) or not 1e-37 < abs(number) < 2**23:
        return None
    narrow = np.float32(number)
    wide, short = float(narrow), float(np.format_float_scientific(narrow))
    return {wide: short, short: wide}.get(number) if wide != short and float(f"{wide:.12g}") != wide else None


def _sorts_by_code_point(styles: Iterable[Style], bound: str) -> bool:
    """Whether the order of the texts is that of what they stand for, as with 2024-Q1 or 09:30."""
    shapes = {style.shape for style in styles}
    if {"year"} != shapes <= {"iso", "0000-00", "year"}:
        return bound == "0" or _ISO_START.fullmatch(bound) is not None
    if not all("0" in shape for shape in shapes):
        return False
    longest = max(shapes := shapes if bound == "0" else shapes | {shape_of(bound)}, key=len)
    if len(shapes) == 1 and re.fullmatch(r"[^-0(]*0+[^-0]*", longest):
        return True
    return bool(_LARGEST_PART_FIRST.fullmatch(longest)) and all(longest.startswith(s) and len(s) > 3 for s in shapes)


class _Field:
    def __init__(self, catalog: Catalog, state: Snapshot, number: int) -> None:
        self.catalog, self.state, self.number, self.kept = catalog, state, number, state.field_columns
        self.name, self.kinds = state.manifest.fields.kinds[number]

    texts = property(lambda self: View(self.number, "text"))
    styles = property(lambda self: View(self.number, "text", style_of))
    lists = property(lambda self: View(self.number, "list", _is_list))

    def passing(self, test: Test) -> np.ndarray:
        _, kind, operator, given, operand = test
        if operator == "$exists":
            view = View(self.number, kind, _nanoseconds, (False,)) if kind == "date" else View(self.number, kind)
            return self._ranked(self.lists if kind == "list" else view, operator)
        if operator in RANGES and "list" in self.kinds and len((column := self._live(self.lists)).distinct):
            raise self._refusal(column, True, "is a list, and lists have no order. Use $contains")
        if kind == "date":
            return self._dates(operator, operand)
        if kind != "text":
            return self._numbers(View(self.number, kind), operator, operand)
        try:
            if given in ("number", "date"):
                return self._by_meaning(given, operator, operand)
            return (
                self._equal_text(operand, given == "typed") if operator == "$in" else self._in_range(operator, operand)
            )
        except UnreadableError as error:
            raise self._refusal(self._live(self.styles), error.style, str(error)) from None

    def _column(self, view: View) -> FieldColumn:
        if (column := self.kept.get(view, _NO_COLUMN)) is None:
            raise TooMuchTextError
        if column is _NO_COLUMN and view.kind == "text" and view.key:
            with suppress(TooMuchTextError):
                column = self._column(self.texts).keyed(view)
        try:
            self.kept[view] = column = column.brought_up_to(self.state, self.catalog, view)
        except TooMuchTextError:
            self.kept[view] = None
            raise
        return column

    def _live(self, view: View) -> FieldColumn:
        self.kept[view] = column = self._column(view).only_live(self.state)
        return column

    def _ranked(self, view: View, operator: str, operand: Any = None) -> np.ndarray:
        with suppress(TooMuchTextError):
            return self._column(view).passing(operator, operand)
        mask = np.zeros(self.state.n_positions, bool)
        for serials, values in field_values(self.catalog, self.number):
            block = _NO_COLUMN.joined([(np.arange(len(values)), values)], view, len(values), math.inf)
            mask[positions_of(self.state, self.catalog, serials)] = block.passing(operator, operand)
        return mask

    def _refusal(self, column: FieldColumn, key: Any, problem: str) -> ValueError:
        """Names the first row that has this key."""
        position = column.passing("$in", [key]).argmax(0, keepdims=True)
        [record] = read_fields(self.catalog, self.state.manifest.fields, self.state.serials.at(position), [self.name])
        id, value = self.state.ids_at(position).item(), without_dates(record[self.name])
        return refusal(f"cannot compare the field {self.name!r}: the id {id!r} has {value!r:.80}, which {problem}.")

    def _numbers(self, view: View, operator: str, operand: Any) -> np.ndarray:
        if operator == "$in":
            return self._ranked(view, operator, {*operand, *filter(None, map(_float32_twin, operand))})
        column = self._column(view)
        mask = column.passing(operator, operand)
        if (twin := _float32_twin(operand)) and column.rank(twin):
            mask[column.passing("$in", [twin])] = operator in ("$gte", "$lte")
        return mask

    def _dates(self, operator: str, operand: Any, is_day_first: bool | None = None) -> np.ndarray:
        """Of the dates, or with `is_day_first` of the texts. An operand without a zone goes by each value's clock."""
        operands, masks = operand if operator == "$in" else [operand], []
        for by_zone in set(map(_has_zone, operands)):
            keys = [_nanoseconds(value, by_zone) for value in operands if _has_zone(value) == by_zone]
            view = View(self.number, "text", _date_in, (is_day_first, by_zone))
            if is_day_first is None:
                view = View(self.number, "date", _nanoseconds, (by_zone,))
                if by_zone and (zones := self._live(View(self.number, "date", _has_zone))).rank(False):
                    raise self._refusal(zones, False, _NO_ZONE)
            masks.append(self._ranked(view, operator, keys if operator == "$in" else keys[0]))
        return masks[0] if len(masks) == 1 else masks[0] | masks[1]

    def _styles(self, column: FieldColumn | None = None) -> list[Style]:
        """Those that cannot be read come first, so that a refusal names them."""
        return [style for style in (column or self._live(self.styles)).distinct[::-1] if style.kind != "missing"]

    def _equal_text(self, texts: frozenset[str], is_typed: bool) -> np.ndarray:
        """Also a date in another spelling, and on the command line an amount in one."""
        mask = self._ranked(self.texts, "$in", texts)
        found = {text: style_of(text) for text in texts if is_typed or text[4:5] == "-"}
        for kind in ("date", "number") if found else ():
            wanted = [
                text
                for text, style in found.items()
                if style.kind == kind and style.way != "unclear" and style.shape not in ("code", "()")
            ]
            if not (wanted and (own := [style for style in self._styles() if style.kind == kind])):
                continue
            meant, units = [meaning(text, self.name) for text in wanted], {style.unit for style in own}
            if kind == "date":
                mask |= self._dates("$in", meant, is_first_way(own, "date"))
                continue
            are_amounts = is_typed and not names_codes(self.name) and all(style.shape != "code" for style in own)
            # Where 1.1 is there as it was typed, 1.10 may be something else.
            if are_amounts and (units != {""} or not len(self.state.only(mask.copy()).positions)):
                mask |= self._numbers(self._as_numbers(own, found[wanted[0]], "$in", meant), "$in", meant)
        return mask

    def _in_range(self, operator: str, bound: str) -> np.ndarray:
        column = self._live(self.styles)
        styles = self._styles(column)
        if not bound or ({style.kind for style in styles} == {"words"} and not {"number", "date"} & {*self.kinds}):
            return self._ranked(self.texts, operator, bound)
        own = style_of(bound)
        if operator in ("$lt", "$gte") and len(bound) == 10 and all(s.shape == "iso" for s in (own, *column.distinct)):
            return self._ranked(self.texts, operator, bound)  # ISO text is before a day just if it sorts before it
        if own.kind not in _NUMERIC:
            votes = [1 if style.kind in _NUMERIC else -(style.kind != "missing") for style in column.distinct]
            if 1 not in votes or column.counts @ votes <= 0:  # titles, of which one is 1984
                return self._ranked(self.texts, operator, bound)
        if own.kind == "numeric" or any(style.kind != own.kind for style in styles):
            if styles and _sorts_by_code_point(styles, bound):
                return self._ranked(self.texts, operator, bound) & column.passing("$in", styles)
            if own.kind not in ("number", "date") and styles:
                problem = f"has no sure order against {bound!r}. Store and compare numbers or dates"
                raise UnreadableError(styles[0], problem)
        if (meant := meaning(bound, self.name)) is None:
            return np.zeros(self.state.n_positions, bool)
        if own.unit == "zone" and not meant.utcoffset() and not any(style.unit for style in styles):
            meant = meant.replace(tzinfo=None)  # texts with no zone against one that ends in Z
        return self._by_meaning(own.kind, operator, meant, own)

    def _by_meaning(self, kind: Any, operator: str, operand: Any, own: Style = _PLAIN_NUMBER) -> np.ndarray:
        """The texts, read as numbers or dates. Beside true ones, words such as "unknown" match nothing."""
        styles = [style for style in self._styles() if style.kind != "words" or kind not in self.kinds]
        for style in styles:
            if style.kind != kind:
                raise UnreadableError(style, f"is no {kind} that can be read, and the field holds text. Correct it")
        if kind == "number":
            return self._numbers(self._as_numbers(styles, own, operator, operand), operator, operand)
        without_zone = [style for style in styles if not style.unit]
        if without_zone and any(map(_has_zone, operand if operator == "$in" else [operand])):
            raise UnreadableError(without_zone[0], _NO_ZONE)
        return self._dates(operator, operand, is_first_way(styles, kind))

    def _as_numbers(self, styles: list[Style], own: Style, operator: str, operand: Any) -> View:
        """The view of texts in these styles, if an operand in its `own` style can be compared with them."""
        is_first = is_first_way(styles, "number")
        for style in styles:
            if style.way and names_codes(self.name):
                raise UnreadableError(style, "may be no decimal number, as 1.10 comes after 1.9. List values after $in")
            if own.unit not in ("", style.unit) and (style.unit or own.unit == "%"):
                raise UnreadableError(style, f"is not in {own.unit}")
            if style.unit == "%" and not own.unit and operator in RANGES and 0 < abs(operand) < 1:
                raise UnreadableError(style, f"is a percentage. Write the bound as {operand:g}% or {operand * 100:g}%")
            if style.way == "second" and own.way == "likely first":
                raise UnreadableError(style, "leaves open what the test's point means. Leave out marks for thousands")
        return View(self.number, "text", read, ("number", is_first))
