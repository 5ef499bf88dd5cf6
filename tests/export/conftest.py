from types import SimpleNamespace

import numpy as np
import pytest
from export.postgres_server import new_database

import evohash

HOSTILE = [
    "=1+1",
    "'=already",
    "Robert'); DROP TABLE codes;--",
    'a "quoted", name;=2',
    "tab\tnew\nline\rreturn",
    "\\.",
    "\\N",
    "\n\\.\n\\echo injected\nCREATE TABLE injected ();",
    "007",
    "7",
    " 猫 🐈 ",
    "NULL",
    "{}",
    "é" * 300,
]
IDS = {
    "int": [2**63 - 1, -(2**63), 0, -7, *range(2000, 2146)],
    "str": [*HOSTILE, *(f"photo {number}.jpg" for number in range(150 - len(HOSTILE)))],
}


@pytest.fixture(scope="session")
def make_db(digits, tmp_path_factory):
    def make(n_bits, ids):
        """Two segments, with the row before the last removed if there are several."""
        hasher = evohash.make_hasher("lsh", n_bits=n_bits, random_state=0).fit(digits[0])
        db = evohash.Collection.create(tmp_path_factory.mktemp("export") / "db", hasher)
        for part in np.array_split(np.arange(len(ids)), 2)[: len(ids)]:
            db.add(digits[0][part], ids=[ids[row] for row in part])
        if len(ids) > 2:
            db.remove([ids[-2]])
        opened.append(db)
        return db

    opened = []
    yield make
    for db in opened:
        db.close()


@pytest.fixture(scope="session", params=[(64, "int"), (64, "str"), (12, "int"), (13, "str")], ids=str)
def case(request, make_db, digits):
    """A collection, its live ids and codes, a query's code, and our own distance from it to each id."""
    n_bits, kind = request.param
    db, ids = make_db(n_bits, IDS[kind]), IDS[kind][:-2] + IDS[kind][-1:]
    distances, found = db.search(digits[0][500:501], k=1000, rank="hamming")
    return SimpleNamespace(
        db=db,
        n_bits=n_bits,
        kind=kind,
        ids=ids,
        codes=db.hasher.transform(db.get(ids)),
        query=db.hasher.transform(digits[0][500:501]),
        distances=dict(zip(found[0].tolist(), distances[0].tolist(), strict=True)),
    )


@pytest.fixture
def sql():
    """Runs a statement in a database of this test's own, whose address is `sql.address`."""
    with new_database() as run:
        yield run
