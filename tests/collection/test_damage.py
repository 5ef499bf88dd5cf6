import os
import sqlite3
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest

from evohash import Collection
from evohash.collection.collection import add_with_notes, notes_of


@pytest.fixture(params=[int, str])
def folder(request, db, digits, small_segments):
    """A closed collection with every kind of file and table."""
    ids = list(map(request.param, np.random.default_rng(0).permutation(400)))
    add_with_notes(db, digits[0][:400].astype(np.uint8), ids, notes={"folder": "/pictures"})
    db.compact(tables=True)
    db.remove(ids[:5])
    db.close()
    assert {file.suffix for file in db.path.iterdir()} >= {".codes", ".vectors", ".ids", ".tables"}
    return db.path


@contextmanager
def holding(file, content):
    original = file.read_bytes()
    file.write_bytes(content)
    yield
    file.write_bytes(original)


def flipped(data, place, bits=0xFF):
    return data[:place] + bytes([data[place] ^ bits]) + data[place + 1 :]


def check_damage_is_found(folder, queries):
    with pytest.raises((ValueError, OSError), match=r"damaged|newer"), Collection.open(folder) as db:
        for use in (lambda: db.search(queries), lambda: db.range_search(queries, 2), lambda: db.get(list(db))):
            with suppress(ValueError):
                use()
        db.verify()


def everything(db):
    return [list(db), db.get(list(db)), notes_of(db), *db.search(db.get(list(db)[:3]))]


def test_a_flipped_byte_or_a_truncation_in_any_file_is_found(folder, digits):
    rng = np.random.default_rng(0)
    for file in sorted(folder.iterdir()):
        if data := file.read_bytes():
            places = [0] if file.suffix == ".sqlite" else [0, len(data) - 1, *rng.integers(len(data), size=2)]
            cuts = [data[:0], data[: len(data) // 2], data[:-1], data + b"\0"]
            for content in [*(flipped(data, place) for place in places), *cuts]:
                with holding(file, content):
                    check_damage_is_found(folder, digits[0][:3])
    with Collection.open(folder) as db:
        db.verify()


def test_freed_pages_that_a_kill_left_beyond_the_catalogs_end_are_no_damage(folder):
    file = folder / "collection.sqlite"
    data = file.read_bytes()
    file.write_bytes(data + data[-int.from_bytes(data[16:18]) :])  # the header gives the size of a page
    with Collection.open(folder, writable=True) as db:
        db.verify()
        db.remove(next(iter(db)))
        db.verify()


def test_a_flipped_byte_in_the_catalog_is_found_unless_it_means_nothing(folder):
    file = folder / "collection.sqlite"
    data, found = file.read_bytes(), 0
    with Collection.open(folder) as db:
        expected = everything(db)
    for place in [*range(100), *np.random.default_rng(0).choice(np.flatnonzero(np.frombuffer(data, "u1")), 100)]:
        with holding(file, flipped(data, place)):
            try:
                with Collection.open(folder) as db:
                    db.verify()
            except (ValueError, OSError):
                found += 1
                continue
            with Collection.open(folder) as db:
                np.testing.assert_equal(everything(db), expected)
    assert found > 70  # of 200; some builds of SQLite leave deleted bytes, which mean nothing


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ids SET position = position + 1 WHERE position = 20",
        "UPDATE ids SET position = 10000 WHERE position = 20",
        "DELETE FROM ids WHERE position = 20",
        "INSERT INTO ids VALUES (-1, 3)",
        "DELETE FROM removed",
        "UPDATE removed SET bits = zeroblob(1024)",
        "UPDATE notes SET json = x'31'",
    ],
)
def test_the_catalog_is_checked_by_its_content(folder, digits, statement):
    with closing(sqlite3.connect(folder / "collection.sqlite")) as sql, sql:
        sql.execute(statement)
    check_damage_is_found(folder, digits[0][:1])


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody cut or delete a file that is in use")
def test_a_file_cut_while_it_is_mapped_is_an_error(folder, digits):
    with Collection.open(folder) as db:
        os.truncate(next(folder.glob("*.vectors")), 0)
        for use in (db.verify, lambda: db.search(digits[0])):
            with pytest.raises(ValueError, match=r"\.vectors has 0 bytes"):
                use()


def test_copying_never_hides_damage(folder):
    file = next(folder.glob("*.vectors"))
    file.write_bytes(flipped(file.read_bytes(), 1000))
    with Collection.open(folder, writable=True) as db:
        for change in (db.compact, db.refit, db.verify):
            with pytest.raises(ValueError, match=file.name):
                change()


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody cut or delete a file that is in use")
@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 8)])
def test_lost_tables_lose_no_result_and_compact_rebuilds_them(db, digits, harm, small_segments):
    db.add(digits[0][:400])
    db.compact(tables=True)
    expected = db.range_search(digits[0][:50], 2)
    harm(next(db.path.glob("*.tables")))
    with Collection.open(db.path) as reader:
        np.testing.assert_equal([each.range_search(digits[0][:50], 2) for each in (db, reader)], [expected] * 2)
    with pytest.raises(ValueError, match="compact rebuilds"):
        db.verify()
    db.compact()
    db.verify()


def test_a_newer_format_is_refused_by_name(db):
    with closing(sqlite3.connect(db.path / "collection.sqlite")) as sql:
        sql.execute("PRAGMA user_version = 5")
    with pytest.raises(ValueError, match="format version 5"):
        Collection.open(db.path)
