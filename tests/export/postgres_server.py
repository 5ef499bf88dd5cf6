"""The PostgreSQL that .ci/postgres.sh starts."""

import os
import re
import secrets
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

SERVER = os.environ.get("EVOHASH_TEST_POSTGRES")
needs_server = pytest.mark.skipif(not SERVER, reason="EVOHASH_TEST_POSTGRES is not set; see .ci/postgres.sh")


@contextmanager
def new_database():
    name = f"evohash_test_{secrets.token_hex(6)}"
    with psycopg.connect(SERVER, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        address = psycopg.conninfo.make_conninfo(SERVER, dbname=name)
        with psycopg.connect(address, autocommit=True, cursor_factory=psycopg.RawCursor) as connection:

            def run(statement, *values):
                cursor = connection.execute(statement, values or None)
                return cursor.fetchall() if cursor.description else None

            run.address = address
            yield run
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def load(sql, script):
    return subprocess.run(["psql", "-X", sql.address, "-f", script], capture_output=True, text=True)


class Listed(dict):
    """Statements by the first words of their purpose."""

    def __missing__(self, start):
        (statement,) = [self[purpose] for purpose in self if purpose.startswith(start)]
        return statement


def statements_of(script):
    """Those in the comments at the script's top."""
    found = re.findall(r"^-- (\S.*):\n((?:--     .*\n)+)", script.read_text(encoding="utf-8"), re.MULTILINE)
    return Listed({purpose: re.sub(r"(?m)^--     ", "", lines).strip() for purpose, lines in found})
