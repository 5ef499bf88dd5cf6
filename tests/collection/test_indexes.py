"""An index that is listed, and nothing more, is kept through a collection's whole life."""

import numpy as np
import pytest

import evohash
from evohash.collection.collection import snapshot_of
from evohash.search.indexes import INDEXES
from evohash.search.segments import Index


class Sums(Index):
    name, title, source = "sums", "sums", "vectors"

    def wanted(self, segment, is_asked_for):
        return len(segment) >= 20

    def build(self, segment, n_jobs):
        return segment.vectors.sum(axis=1, dtype="<f4")

    def open(self, data, segment):
        return data.view("<f4")


def files_checked(db):
    db.verify()
    for segment in snapshot_of(db).segments:
        np.testing.assert_equal(
            segment.indexes.get("sums"), segment.vectors.sum(axis=1) if len(segment) >= 20 else None
        )
    return set(db.path.glob("*.sums"))


def test_a_listed_index_follows_every_change(db, digits, monkeypatch):
    monkeypatch.setitem(INDEXES, "sums", Sums())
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
    db.backup(db.path.with_name("copy"))
    with evohash.Collection.open(db.path.with_name("copy")) as copy:
        assert len(files_checked(copy)) == 1
    file.write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"the sums .* compact rebuilds"):
        db.verify()
    db.compact()
    assert len(files_checked(db)) == 1
