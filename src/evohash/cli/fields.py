"""The flags for fields: --fields, --index-text, --where and --show."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evohash.cli.options import READING
from evohash.cli.output import say
from evohash.cli.source import Source, state_of
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.wording import listed

if TYPE_CHECKING:
    import evohash
    from evohash.files.other_columns import OtherColumns

KeptFields = Annotated[
    str | None,
    Option(
        "--fields",
        metavar="NAMES",
        help="The other columns to store with the rows: names with commas between them, all or none.",
        show_default="all; none with codes alone",
        rich_help_panel=READING,
    ),
]
IndexedFields = Annotated[
    str | None,
    Option(
        "--index-text",
        metavar="NAMES",
        help="Index the words of these fields for `search --text`: names with commas between them, or all.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="TEST", help="Only rows that pass, such as 'year>=2020' or JSON. May be repeated."),
]
Show = Annotated[
    str | None, Option("--show", metavar="NAMES", help="Include these fields: names with commas between them, or all.")
]

_OPERATORS = {">=": "$gte", "<=": "$lte", "!=": "$ne", "==": "$eq", "=": "$eq", ">": "$gt", "<": "$lt"}
_TEST = re.compile(rf"(.+?)({'|'.join(_OPERATORS)})(.*)", re.DOTALL)


def _kinds(db: "evohash.Collection") -> dict[str, Any]:
    return dict(state_of(db).manifest.fields.kinds)


def _listed_names(text: str, flag: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise ValueError(f"{flag} needs names with commas between them, or all.")
    return list(dict.fromkeys(names))


@contextmanager
def other_columns(
    choice: str | None, keeps_vectors: bool, db: "evohash.Collection | None" = None
) -> Iterator["OtherColumns | None"]:
    """What collects the columns that --fields chose, or None. Codes alone keep only the fields that they have."""
    from evohash.files.other_columns import OtherColumns

    held = {} if db is None else _kinds(db)
    word = choice.strip().lower() if choice is not None else "all" if keeps_vectors or held else "none"
    if word == "none":
        yield None
        return
    wanted = None if word == "all" else _listed_names(choice or "", "--fields")
    features = () if db is None else state_of(db).schema.columns
    with closing(OtherColumns(wanted, held, features)) as columns:
        yield columns


def read_beside_fields(source: Source, db: "evohash.Collection", **options: Any) -> Source:
    """Columns that the collection holds as fields are passed over, and not taken for features."""
    from evohash.files.other_columns import OtherColumns

    schema = state_of(db).schema
    if not (held := _kinds(db)):
        return source.read(schema, **options)
    with closing(OtherColumns([], held, schema.columns)) as columns:
        return source.read(schema, columns, **options)


def _field_called(name: str, kinds: dict[str, Any]) -> str:
    from evohash.vectors.rows import spelled_as

    return spelled_as(kinds, [name])[0]


def _named_fields(db: "evohash.Collection", choice: str, flag: str) -> list[str] | None:
    """None for all."""
    if choice in (kinds := _kinds(db)):
        return [choice]
    if choice.strip().lower() == "all":
        return None
    return [_field_called(name, kinds) for name in _listed_names(choice, flag)]


def shown_fields(db: "evohash.Collection", show: str | None, *, default_is_all: bool = False) -> list[str]:
    from evohash.collection.collection import snapshot_of
    from evohash.collection.stored_fields import check_shown

    if show is None:
        return list(_kinds(db)) if default_is_all else []
    names = _named_fields(db, show, "--show") or list(_kinds(db))
    check_shown(snapshot_of(db), names, "--show")
    return names


def index_fields(db: "evohash.Collection", choice: str | None) -> None:
    """As --index-text asks, for which all is every field with text."""
    if choice is None:
        return
    kinds, names = _kinds(db), _named_fields(db, choice, "--index-text")
    if names is None and not (names := [name for name in kinds if "text" in kinds[name]]):
        raise ValueError("--index-text needs a field of text, and the collection has none.")
    try:
        db.index_text(*names)
    except ArgumentError as error:
        raise error.renamed({"index_text": "--index-text"}) from error
    say(f"Indexed for search --text: {listed(db.info()['indexed_text'])}.")


def with_fields(db: "evohash.Collection", rows: list[Any], id_at: int, names: Sequence[str]) -> list[Any]:
    """Each row of output, followed by the fields of the id in it. `db` is a snapshot."""
    from evohash.collection.collection import fields_in

    if not names or not rows:
        return rows
    records = fields_in(db, [row[id_at] for row in rows], names)
    return [(*row, *map(record.get, names)) for row, record in zip(rows, records, strict=True)]


def filter_of(db: "evohash.Collection", tests: Sequence[str] | None, *, removes: bool = False) -> Any:
    """The `where` that all of the --where stand for, checked; None if there are none."""
    from evohash.collection.collection import rows_of, snapshot_of
    from evohash.collection.selecting import filter_for

    if not tests:
        return None
    parts = [_condition(test.strip(), _kinds(db)) for test in tests]
    where = parts[0] if len(parts) == 1 else {"$and": parts}
    try:
        filter_for(snapshot_of(db), where, removes=removes)
        rows_of(db, where)  # the values may refuse a test too
    except ArgumentError as error:
        raise error.renamed({"where": "--where"}) from error
    return where


def _condition(test: str, kinds: dict[str, Any]) -> Any:
    if test.startswith("{"):
        try:
            return json.loads(test, object_pairs_hook=_without_repeats)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"--where starts with {{ but is not JSON that can be read: {error}.") from error
    if not (found := _TEST.fullmatch(test)) or not found[3].strip() or found[3][0] in "<>=":
        raise ValueError(
            f"--where takes a field, one of {' '.join(_OPERATORS)} and a value, such as 'year>=2020', not {test!r}. "
            "Put the whole test in quotes, or the shell takes > and < for itself."
        )
    name, text = _field_called(found[1].strip().strip("\"'"), kinds), found[3].strip()
    for other in kinds:
        if re.search(rf"(\b(and|or)\s|[,;&|])\s*{re.escape(other)}\s*(!=|[<>=])", text, re.IGNORECASE):
            raise ValueError("--where takes one test. Repeat the flag for tests that must all hold, or give JSON.")
    return {name: {_OPERATORS[found[2]]: _value(text)}}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("--where has the same key twice in one JSON object. Put the conditions in a list after $and.")
    return found


def _value(text: str) -> str:
    """Of the field's own kind, so that 'zip=8001' is text where the postcodes are. Quotes make it text."""
    from evohash.collection.filters import Typed

    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else Typed(text)
