"""A kind of side file that is declared, and nothing more, is kept through a collection's whole life."""

import numpy as np
import pytest

import evohash
from evohash.collection.collection import store_of
from evohash.collection.storage.sides import SIDE_KINDS, SideKind

SUMS = SideKind(
    title="sums",
    source="vectors",
    suits=lambda rows: len(rows.codes) >= 20,
    is_default=lambda rows: True,
    build=lambda rows: [rows.vectors.sum(axis=1, dtype="<f4")],
    open=lambda data, rows: data.view("<f4"),
)


def files_checked(db):
    db.verify()
    for segment in store_of(db).snapshot().segments:
        np.testing.assert_equal(segment.sides.get("sums"), segment.vectors.sum(axis=1) if len(segment) >= 20 else None)
    return set(db.path.glob("*.sums"))


def test_a_declared_kind_follows_every_change(db, digits, monkeypatch):
    monkeypatch.setitem(SIDE_KINDS, "sums", SUMS)
    counts = []
    for rows in np.split(digits[0][:80], 8):
        db.add(rows)
        counts.append(len(files_checked(db)))
    assert counts == [0] * 7 + [1]
    db.add(digits[0][80:200])
    db.remove(5)
    assert len(files_checked(db)) == 2
    db.compact()
    [file] = files_checked(db)
    db.refit()
    assert files_checked(db) == {file}
    db.refit(evohash.make_hasher("lsh", n_bits=8, metric="cosine"))
    [rebuilt] = files_checked(db)
    assert rebuilt != file
    rebuilt.write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"the sums .* compact rebuilds"):
        db.verify()
    db.compact()
    assert len(files_checked(db)) == 1
