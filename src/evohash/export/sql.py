"""What the exports to PostgreSQL and SQLite share: safe names, and the statements that an export suggests."""

import re
from typing import NamedTuple

_NAME = "[A-Za-z_][A-Za-z0-9_]{0,62}"
SHORTLIST = 50


class Statement(NamedTuple):
    purpose: str
    sql: str


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_table(table: str, *, schema: bool = False) -> str:
    """The result needs no escapes in a string or a comment."""
    pattern = rf"({_NAME}\.)?{_NAME}" if schema else f"(?!(?i:sqlite_)){_NAME}"
    if not isinstance(table, str) or not re.fullmatch(pattern, table):
        other = "; a schema and a dot may come first" if schema else " or sqlite_"
        raise ValueError(
            f"The table cannot be named {table!r}. Use up to 63 letters, digits and underscores that do not start "
            f"with a digit{other}."
        )
    return ".".join(map(quoted, table.split(".")))
