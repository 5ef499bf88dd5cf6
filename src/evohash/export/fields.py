"""How a field's values go into another tool's column."""

import json
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any, NamedTuple, cast

from evohash.files.fields import Value, without_dates

_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "float", str: "text", date: "date"}


class Column(NamedTuple):
    """The one type that a field has in a table."""

    type: str  # one of _TYPES, "stamp" or, with nanoseconds, "fine stamp"
    is_list: bool = False
    zone: str | None = None  # of time stamps

    def typed(self, value: Value) -> Value:
        if isinstance(value, list) and self.is_list:
            return list(map(self.typed, value))
        if value is None or isinstance(value, str) or self.type not in ("float", "text"):
            return value
        if self.type == "float":
            return float(cast(float, value))
        return str(spelled(value)) if isinstance(value, date | list) else str(value).lower()


def spelled(value: Value) -> Any:
    """For a target that has no dates and no lists: ISO text, and JSON."""
    return json.dumps(without_dates(value), ensure_ascii=False) if isinstance(value, list) else without_dates(value)


def _column_for(value: Any) -> Column:
    if not isinstance(value, datetime):
        return Column(_TYPES[type(value)])
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    if value.tzinfo and not zone:
        zone = value.isoformat()[-6:] if value.utcoffset() and len(value.strftime("%z")) == 5 else "UTC"
    return Column("fine stamp" if getattr(value, "nanosecond", 0) else "stamp", zone=zone)


def column_of(blocks: Iterable[list[Value]]) -> Column:
    """Text, unless another type holds every value unchanged. Time stamps of several zones are in UTC."""
    are_lists, found, are_floats_exact = set(), set(), True
    for values in blocks:
        are_lists |= {isinstance(value, list) for value in values if value is not None}
        items = [item for each in values for item in (each if isinstance(each, list) else [each])]
        found |= {_column_for(item) for item in items if item is not None}
        are_floats_exact &= all(item == float(item) for item in items if type(item) is int)
    types, zones = {column.type for column in found}, {column.zone for column in found}
    if types == {"stamp", "fine stamp"}:
        types = {"fine stamp"}
    elif types == {"integer", "float"} and are_floats_exact:
        types = {"float"}
    if len(types) != 1 or len(are_lists) != 1 or (len(zones) > 1 and None in zones):
        return Column("text", are_lists == {True})
    return Column(types.pop(), are_lists.pop(), zones.pop() if len(zones) == 1 else "UTC")
