"""What is removed is gone, and what is private stays so."""

import os
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pytest

import evohash
from evohash import Collection
from evohash.collection.collection import add_with_notes, notes_of
from evohash.runtime.atomic import atomic_path

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
posix = pytest.mark.skipif(os.name != "posix", reason="needs modes")
ROWS = np.random.default_rng(0).normal(size=(600, 16))


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir() if file.name != "writer.lock")


@pytest.mark.parametrize("n_removed", [200, 500], ids=["some", "most, which compacts unasked"])
@pytest.mark.parametrize("way", ["compact", "backup"])
def test_no_byte_of_a_removed_or_replaced_row_remains(tmp_path, monkeypatch, way, n_removed):
    monkeypatch.setattr("evohash.collection.storage.catalog._SETTINGS", ("secure_delete = OFF",))  # SQLite's default
    hasher, ids = evohash.LSH(256, random_state=0).fit(ROWS), [f"user{n}@x" for n in range(600)]
    with Collection.create(tmp_path / "db", hasher) as db:
        for numbers in np.split(np.arange(600) * 237 % 600 // 3 * 3 + np.arange(600) // 200, 6):
            notes = {f"picture:{ids[n]}": f"NOTE-{n}-" for n in numbers}
            fields = {"t": [f"SECRET-{n}-" + "x" * (n % 90) for n in numbers]}
            add_with_notes(db, ROWS[numbers], [ids[n] for n in numbers], notes, fields)
        (db.path / "pictures.sqlite").write_text(ids[0])
        db.update(ids[598], {"t": "public"})
        db.add(-ROWS[599], [ids[599]], replace=True)
        db.remove(ids[:n_removed])
        db.compact() if way == "compact" else db.backup(tmp_path / "copy")
    data = bytes_in(folder := tmp_path / ("db" if way == "compact" else "copy"))

    def traces(n):
        marks = [ids[n].encode(), b"SECRET-%d-" % n, b"NOTE-%d-" % n, ROWS[n], hasher.transform(ROWS[n])]
        return [bytes(mark) in data for mark in marks]

    assert not any(any(traces(n)) for n in range(n_removed)) and all(traces(597))
    assert (traces(598), traces(599)) == ([True, False, True, True, True], [True, False, True, False, False])
    with Collection.open(folder) as db:
        db.verify()
        assert set(db) == set(notes_of(db, "picture:")) == set(ids[n_removed:])
        assert db.fields(ids[598]) == {"t": "public"} and np.array_equal(db.get(ids[597]), ROWS[597])


def test_the_manifest_names_no_removed_id(tmp_path):
    with Collection.create(tmp_path) as db:
        db.add(ROWS[:3], [123456789, 223456789, 323456789])
        db.remove(123456789)
        db.compact()
        assert list(db) == [223456789, 323456789] and 223456789 in db
    with closing(sqlite3.connect(tmp_path / "collection.sqlite")) as sql:
        assert b"123456789" not in sql.execute("SELECT json FROM manifest").fetchone()[0]


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


@posix
@pytest.mark.parametrize("private", ["db", "db/collection.sqlite", "copy", "copy/collection.sqlite", None])
def test_a_backup_is_as_private_as_its_source_and_its_target(db, digits, tmp_path, private, usual_umask):
    db.add(digits[0][:5])
    for path in (db.path, db.path / "collection.sqlite"):
        path.chmod(0o755)
    db.backup(copy := tmp_path / "copy")
    if private:
        (tmp_path / private).chmod(0o700)
    db.backup(copy, force=True)
    assert (modes(copy), modes(*copy.iterdir())) == (({0o700}, {0o600}) if private else ({0o755}, {0o644}))


@posix
def test_new_files_are_as_private_as_the_catalog(db, digits, usual_umask):
    before = set(db.path.iterdir())
    (db.path / "collection.sqlite").chmod(0o600)
    db.add(digits[0][:50], list(map(str, range(50))))
    db.refit()
    assert modes(*set(db.path.iterdir()) - before) == {0o600}


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o644])
def test_a_replaced_file_keeps_its_mode_and_group_also_while_it_is_written(tmp_path, mode, usual_umask):
    (target := tmp_path / "file").touch(mode)
    if os.getuid() == 0:
        os.chown(target, -1, 12345)
    group = target.stat().st_gid
    with atomic_path(target) as scratch:
        assert modes(scratch) == {mode | 0o200}
        scratch.unlink()
        scratch.write_text("new")
    assert (modes(target), target.read_text()) == ({mode}, "new")
    assert mode != 0o640 or target.stat().st_gid == group
