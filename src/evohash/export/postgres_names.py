"""The names of a PostgreSQL table and of the functions that serve it."""

import re
from hashlib import sha256

from evohash.export.sql import quoted

LONGEST_NAME = 63  # in bytes; PostgreSQL cuts the rest off
_LONGEST_PREFIX = LONGEST_NAME - len("_encode_query")
_FUNCTIONS = (
    "check",
    "fingerprint",
    "encode",
    "encode_query",
    "query_planes",
    "attach",
    "attach_live",
    "fill",
    "weights",
    "feed_back",
)


def names_for(table: str) -> dict[str, str]:
    """For the templates: "table", and each function's name, which starts with the table's and is in its schema."""
    *schema, prefix = _parts_of(table)
    names = {"table": _qualified(*schema, prefix)}
    if len(encoded := prefix.encode()) > _LONGEST_PREFIX:
        prefix = encoded[: _LONGEST_PREFIX - 9].decode(errors="ignore") + "_" + sha256(encoded).hexdigest()[:8]
    is_plain = not schema and re.fullmatch("[a-z_][a-z0-9_]*", prefix)
    for function in _FUNCTIONS:
        name = f"{prefix}_{function}"
        names[function] = name if is_plain else _qualified(*schema, name)
    return names


def _parts_of(table: str) -> list[str]:
    """Only characters that need no escape in a string, a comment or a pattern of `format`, where the names stand."""
    parts = table.split(".") if isinstance(table, str) else []
    if len(parts) not in (1, 2) or not all(
        re.fullmatch(r"\w([\w -]*\w)?", part) and len(part.encode()) <= LONGEST_NAME for part in parts
    ):
        raise ValueError(
            f"The table cannot be named {table!r}. Use up to {LONGEST_NAME} bytes of letters, digits and underscores, "
            "with spaces or hyphens between them and no quotes; a schema and a dot may come first."
        )
    return parts


def _qualified(*parts: str) -> str:
    return ".".join(map(quoted, parts))
