"""The names of a PostgreSQL table and of the functions that serve it."""

from hashlib import sha256

from evohash.export.sql import quoted_table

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
    names = {"table": quoted_table(table, schema=True)}
    schema, dot, prefix = table.rpartition(".")
    if len(prefix) > _LONGEST_PREFIX:
        prefix = prefix[: _LONGEST_PREFIX - 9] + "_" + sha256(prefix.encode()).hexdigest()[:8]
    for function in _FUNCTIONS:
        name = f"{schema}{dot}{prefix}_{function}"
        names[function] = name if name.islower() and not dot else quoted_table(name, schema=True)
    return names
