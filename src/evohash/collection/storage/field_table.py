"""The catalog's table of fields. It has a row for each value, and each field's values lie together.

Names and values reach SQLite only as bound parameters. Every function is called inside the catalog's transaction.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from evohash.collection.storage.catalog import KEYS_PER_QUERY, Catalog
from evohash.collection.storage.manifest import FieldsEntry
from evohash.files.fields import FieldValues, Value, check_field_count, from_iso, kinds_of
from evohash.runtime.threads import spans
from evohash.runtime.wording import note

SERIAL_BITS = 40

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS fields (key INTEGER PRIMARY KEY, value, revision INTEGER NOT NULL)",
    "CREATE INDEX IF NOT EXISTS revised_fields ON fields (revision) WHERE revision > 0",
)
_VALUES_AT_ONCE = 2**14
# What SQLite has no type for is a blob: a boolean is one byte, a date starts with a digit, and a list with "[".
_BLOBS = (b"\0", b"\1")
_ABSENT = b""  # in the table `past`: the row did not have this field

Pair = tuple[int, Any]


def date_text(value: date) -> str:
    """ISO text, and the name of the zone if it has one, as in 2024-01-31T23:00:00+01:00[Europe/Paris]."""
    zone = getattr(value, "tzinfo", None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return f"{value.isoformat()}[{name}]" if name else value.isoformat()


def text_date(text: str) -> date:
    iso, _, zone = text.partition("[")
    value = from_iso(iso)
    if zone and isinstance(value, datetime):
        with suppress(KeyError, ValueError, OverflowError):  # a machine that does not know the zone has the offset
            return value.astimezone(ZoneInfo(zone[:-1]))
    return value


def _blob(value: Any) -> bytes:
    if isinstance(value, list):
        return json.dumps(value, separators=(",", ":"), default=lambda day: {"date": date_text(day)}).encode()
    return _BLOBS[value] if isinstance(value, bool) else date_text(value).encode()


def _stored(values: Sequence[Value]) -> Sequence[Any]:
    return [_blob(value) if isinstance(value, bool | date | list) else value for value in values]


_LISTS = json.JSONDecoder(object_hook=lambda item: text_date(item["date"]))


def _given(value: Any) -> Value:
    if type(value) is not bytes:
        return value
    if len(value) == 1:
        return value == _BLOBS[1]
    return _LISTS.decode(value.decode()) if value.startswith(b"[") else text_date(value.decode())


def _checksum(pairs: Iterable[Pair]) -> int:
    return sum(map(zlib.crc32, map(str.encode, map(ascii, pairs))))


def _keys(number: int, serials: np.ndarray) -> list[int]:
    return (serials + (number << SERIAL_BITS)).tolist()


def _pairs(catalog: Catalog, keys: list[int]) -> list[Pair]:
    pairs = list(catalog.with_keys("SELECT key, value FROM fields WHERE key", keys))
    if earlier := catalog.earlier(False, keys):
        return [pair for pair in (dict(pairs) | earlier).items() if pair[1] != _ABSENT]
    return pairs


def put_fields(
    catalog: Catalog, entry: FieldsEntry, fields: Iterable[FieldValues], serials: np.ndarray, *, is_update: bool = False
) -> FieldsEntry:
    """Store the values of the rows with these `serials`. Only an update may meet values that are there already."""
    kinds, checksum = dict(entry.kinds), entry.checksum
    revision = entry.revision + 1 if is_update else 0
    for name, rows, values in fields:
        if not values:
            continue
        for statement in () if kinds else _SCHEMA:
            catalog.sql.execute(statement)
        own = kinds_of(values)
        kinds[name] = tuple(sorted(own.union(kinds.get(name, ()))))
        check_field_count(len(kinds))
        number = list(kinds).index(name)
        for span in spans(len(values), _VALUES_AT_ONCE):
            keys = _keys(number, serials[rows[span]])
            pairs = list(zip(keys, values[span] if own <= {"number", "text"} else _stored(values[span]), strict=True))
            checksum += _checksum(pairs)
            if is_update:
                checksum -= _checksum(old := _pairs(catalog, keys))
                catalog.remember(False, (dict.fromkeys(keys, _ABSENT) | dict(old)).items())
            catalog.sql.executemany(f"REPLACE INTO fields VALUES (?, ?, {revision:d})", pairs)
    return replace(entry, kinds=tuple(kinds.items()), checksum=checksum, revision=max(revision, entry.revision))


def note_mixed_kinds(before: FieldsEntry, after: FieldsEntry) -> None:
    for name, kinds in sorted(set(after.kinds) - set(before.kinds)):
        if len(own := [kind for kind in kinds if kind != "list"]) > 1:
            note(f"The field {name!r} now mixes {' and '.join(own)} values.")


def drop_fields(catalog: Catalog, entry: FieldsEntry, serials: np.ndarray) -> FieldsEntry:
    checksum = entry.checksum
    for number in range(len(entry.kinds)):
        for span in spans(len(serials), KEYS_PER_QUERY):
            catalog.remember(False, pairs := _pairs(catalog, _keys(number, serials[span])))
            catalog.sql.executemany("DELETE FROM fields WHERE key = ?", (pair[:1] for pair in pairs))
            checksum -= _checksum(pairs)
    return replace(entry, checksum=checksum)


def read_fields(
    catalog: Catalog, entry: FieldsEntry, serials: np.ndarray, names: Iterable[str] | None = None
) -> list[dict[str, Value]]:
    """A dict for each serial, of the named fields or of all."""
    records: list[dict[str, Value]] = [{} for _ in serials]
    for name in entry.numbers if names is None else names:
        keys = _keys(entry.numbers[name], serials)
        found = dict(_pairs(catalog, keys))
        for record, key in zip(records, keys, strict=True) if found else ():
            if key in found:
                record[name] = _given(found[key])
    return records


def field_values(
    catalog: Catalog, number: int, first_serial: int = 0, after_revision: int | None = None
) -> Iterator[tuple[np.ndarray, list[Value]]]:
    """In blocks, serials and values: from `first_serial` on, and of earlier rows that were updated since a revision."""
    start, changed = number << SERIAL_BITS, changed_since(catalog, number)
    end = start + (catalog.as_of.end if catalog.as_of else 1 << SERIAL_BITS)
    queries = [("fields WHERE key >= ? AND key < ?", [start + first_serial, end])]
    if after_revision is not None:
        revised = "fields INDEXED BY revised_fields WHERE revision > 0 AND revision > ? AND key >= ? AND key < ?"
        queries.append((revised, [after_revision, start, start + first_serial]))
    for query, arguments in queries:
        cursor = catalog.sql.execute(f"SELECT key, value FROM {query}", arguments)
        while pairs := cursor.fetchmany(_VALUES_AT_ONCE):
            pairs = [pair for pair in pairs if pair[0] - start not in changed] if changed else pairs
            serials, values = np.array([pair[0] for pair in pairs], np.int64) - start, [pair[1] for pair in pairs]
            yield serials, list(map(_given, values)) if bytes in set(map(type, values)) else values
    if changed:
        yield np.array(list(changed), np.int64), list(changed.values())


def changed_since(catalog: Catalog, number: int) -> dict[int, Value]:
    """By serial, the value that each row had at `as_of` if it has since been updated or removed. None for none."""
    if catalog.as_of is None:
        return {}
    start, (n_records, end) = number << SERIAL_BITS, catalog.as_of
    since = "number > ? AND NOT is_id AND key >= ? AND key < ? ORDER BY number DESC"
    query = f"SELECT key, value FROM past NOT INDEXED WHERE {since}"
    first = dict(catalog.sql.execute(query, (n_records, start, start + end)))
    return {key - start: None if value == _ABSENT else _given(value) for key, value in first.items()}


def keys_changed_since(catalog: Catalog) -> np.ndarray:
    """Of the values of any field that were set, updated or removed since `as_of`, but not added with their row."""
    assert catalog.as_of is not None
    rows = catalog.sql.execute("SELECT key FROM past WHERE number > ? AND NOT is_id", (catalog.as_of.n_records,))
    return np.fromiter((key for (key,) in rows), np.int64)


def check_fields(catalog: Catalog, entry: FieldsEntry) -> None:
    if entry.kinds and _checksum(catalog.sql.execute("SELECT key, value FROM fields")) != entry.checksum:
        raise catalog.damage("has fields that do not match their checksum")
