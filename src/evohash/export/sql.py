"""What the exports to PostgreSQL and SQLite share: quoted names, and the statements that an export suggests."""

from typing import NamedTuple

N_PLANES = 4  # of a query, in every encoder too
SHORTLIST = 50


class Statement(NamedTuple):
    purpose: str
    sql: str


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
