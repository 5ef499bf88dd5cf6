"""An open collection under Ctrl-C and beside commits, what it holds open, and how it begins."""

import gc
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from evohash import Collection
from evohash.collection import changes
from evohash.collection.storage.catalog import Catalog
from evohash.runtime import locks

ROWS = np.random.default_rng(0).normal(size=(3000, 8)).astype(np.float32)


@pytest.fixture
def db(tmp_path):
    with Collection.create(tmp_path / "db", n_jobs=1) as collection:
        collection.add(ROWS[:4], list("abcd"), fields={"n": range(4)})
        yield collection


def interrupted(call, moment):
    """Ctrl-C as the n-th function begins or a built-in one returns, which is where Python looks for signals."""

    def count(frame, event, argument):
        nonlocal moment
        del argument  # the traceback would keep it
        if event in ("call", "c_return") and (moment := moment - 1) == 0:
            raise KeyboardInterrupt

    # Neither other tests' garbage nor pytest's report of it is to be interrupted.
    hook, sys.unraisablehook = sys.unraisablehook, id
    gc.disable()
    try:
        sys.setprofile(count)
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
        gc.enable()
        sys.unraisablehook = hook


def in_a_transaction(db):
    with db.transaction():
        db.remove("a")
        with db.transaction():
            db.add(ROWS[0], ["a"], fields={"n": 0})


def in_a_snapshot(db):
    with db.snapshot() as view:
        view.select({"n": {"$gte": 0}})


CALLS = {
    "transaction": (67, in_a_transaction),
    "snapshot": (7, in_a_snapshot),
    "search": (7, lambda db: db.search(ROWS[0], where={"n": {"$gte": 0}}, among=["a"])),
    "fields": (2, lambda db: db.fields("a")),
    "update": (11, lambda db: db.update("a", {"n": 7})),
    "replace": (37, lambda db: db.add(ROWS[0], ["a"], fields={"n": 0}, replace=True)),
    "compact": (17, lambda db: db.compact()),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_at_any_moment_leaves_a_usable_handle(db, monkeypatch, name):
    monkeypatch.setattr("evohash.collection.storage.catalog.BUSY_SECONDS", 0)
    (step, call), errors = CALLS[name], []  # a notebook keeps the traceback, and with it all that the call held
    for _ in range(20):  # so that nothing is left to compile
        call(db)
    while len(errors) < 70 and (error := interrupted(lambda: call(db), 1 + step * len(errors))):
        errors.append(error)
        with closing(sqlite3.connect(db.path / "collection.sqlite", timeout=0)) as other:
            other.execute("BEGIN EXCLUSIVE")
        thread = threading.Thread(target=db.update, args=("b", {"n": len(errors)}), daemon=True)
        thread.start()
        thread.join(60)
        assert db.fields("b") == {"n": len(errors)} and sorted(db) == list("abcd")
    assert len(errors) > 10
    db.verify()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["search", "update", "compact", "transaction"])
def test_ctrl_c_leaves_no_lock_taken(db, name):
    call = CALLS[name][1]
    call(db)
    moments = []

    def note(frame, event, argument):
        if event in ("call", "c_return"):
            moments.append(frame.f_code.co_filename == locks.__file__)

    sys.setprofile(note)
    call(db)
    sys.setprofile(None)
    assert any(moments)
    for moment in np.flatnonzero(moments).tolist():
        error = interrupted(lambda: call(db), moment + 1)  # with the traceback, all that the call held is kept
        assert not any(catalog.lock._is_owned() for catalog in db._store._idle) and not locks._guard._is_owned()
        for path in (*db.path.glob("*.lock"), *db.path.glob("*.job")):
            with locks.lock_file(path) as file:
                assert locks.try_lock(file), error
        assert sorted(db) == list("abcd") and not db._store.own_transaction


def test_reads_go_on_while_a_change_is_written(db, monkeypatch):
    put_fields, seen = changes.put_fields_and_words, []

    def read(reader):
        return reader.search(ROWS[0], where={"n": {"$gt": 1}}, among=list("abc"))[1].tolist(), reader.fields("d")

    def put_and_read(*arguments):
        entry = put_fields(*arguments)
        with Collection.open(db.path) as other:
            seen.extend(pool.submit(read, reader).result(60) for reader in (db, other))
        return entry

    monkeypatch.setattr(changes, "put_fields_and_words", put_and_read)
    with ThreadPoolExecutor(1) as pool:
        db.add(ROWS, list(map(str, range(3000))), fields={"n": range(3000)})
    assert seen == [([["c"]], {"n": 3})] * 2


def test_a_search_goes_on_while_sqlite_locks_the_file_but_never_misses_a_commit(db, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.catalog.BUSY_SECONDS", 0)

    def locked(catalog):
        with closing(sqlite3.connect(catalog.path)) as sql:
            sql.execute("BEGIN EXCLUSIVE")
            assert [each.search(ROWS[0])[1].size for each in (db, current)] == [3, 3]
            with pytest.raises(TimeoutError):
                behind.search(ROWS[0])

    monkeypatch.setattr(Catalog, "vacuum", locked)
    with Collection.open(db.path) as behind:
        db.remove("d")
        db.add(ROWS[0], ["a"], replace=True)
        monkeypatch.setattr("evohash.collection.storage.compaction._compact", lambda *_: None)
        with Collection.open(db.path) as current:
            db.compact()


def test_a_reader_sees_each_commit_though_the_file_system_shows_none(db, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.lease._stat", lambda *_: 0, raising=False)  # as NFS may
    monkeypatch.setattr("evohash.collection.storage.lease._LOCAL", ())
    monkeypatch.setattr("evohash.collection.storage.lease.SECONDS", 0.2)
    with Collection.open(db.path) as reader:
        for number, id in enumerate("abc"):
            assert [reader.search(ROWS[number], k=1)[1] for _ in range(2)] == [id, id]
            db.remove(id)
            assert reader.search(ROWS[number], k=1)[1] != id


def test_a_reader_of_a_quiet_collection_sees_the_next_commit(db):
    with Collection.open(db.path) as reader:
        for size in (4, 3, 2):
            time.sleep(0.06)
            assert [len(reader) for _ in range(3)] == [size] * 3
            db.remove("abcd"[size - 1])
            assert len(reader) == size - 1


@pytest.mark.skipif(sys.platform == "win32", reason="open files can be neither cut nor renamed")
def test_what_others_do_to_the_files_is_seen_at_once(db, tmp_path, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.parts.MAPPED_FROM_BYTES", 1)
    db.backup(tmp_path / "other")
    db.remove("a")
    db.close()
    monkeypatch.setattr("evohash.collection.storage.lease.SECONDS", 600)
    with Collection.open(db.path) as reader:
        assert [len(reader), len(reader)] == [3, 3]
        db.path.rename(tmp_path / "old")
        (tmp_path / "other").rename(db.path)
        assert [len(reader), len(reader), len(reader)] == [4, 4, 4]
        [file] = db.path.glob("*.vectors")
        os.truncate(file, file.stat().st_size - 1)
        with pytest.raises(ValueError, match="bytes instead of"):
            reader.search(ROWS[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1"])
@pytest.mark.parametrize("ids", [None, np.arange(40)[::-1] ** 2, [f"é\0{n}" * n for n in range(1, 41)]])
def test_one_query_is_answered_or_refused_as_a_list_of_it_is(tmp_path, ids, dtype):
    def outcome(query, **options):
        try:
            return [(each.dtype, each.tolist()) for each in db.search(query, **options)]
        except ValueError as error:
            return str(error)

    with Collection.create(tmp_path / "db", metric="dot") as db, np.errstate(all="ignore"):
        for span in (slice(0, 25), slice(25, 40)):
            db.add(ROWS[span], None if ids is None else ids[span])
        for factor in (9, 0, 1e-30, 1e-14, 1e14, 1e25, np.nan, np.r_[np.inf, np.ones(7)]):
            query = (ROWS[50].astype(float) * factor).astype(dtype)
            for options in ({}, {"k": 33}, {"k": 99}, {"k": True}, {"recall": 0.0}, {"recall": 0.5}):
                assert outcome(query, **options) == outcome([query], **options)
        assert np.array_equal(db.search(ROWS[50:54])[1][:1], db.search(ROWS[50])[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_deleted_file_stays_mapped(db, monkeypatch):
    def mapped():
        return [line for line in Path("/proc/self/maps").read_text().splitlines() if str(db.path) in line]

    def unlink(path, *arguments, **options):
        if any(str(path) in line for line in mapped()):
            raise PermissionError("as on Windows")
        os.unlink(path)

    monkeypatch.setattr("evohash.collection.storage.parts.MAPPED_FROM_BYTES", 1)
    monkeypatch.setattr("evohash.search.vector_search.CELLS_FROM_ROWS", 2500)
    db.add(ROWS, list(map(str, range(3000))), fields={"n": range(3000)})
    db.search(ROWS[0])  # compiling leaves cycles that hold its arguments
    db.search(ROWS[0], where={"n": 1})
    gc.collect()
    gc.disable()
    try:
        for id in "ab":
            db.remove(id)
            with monkeypatch.context() as patch:
                patch.setattr(Path, "unlink", lambda path, missing_ok=False: path.exists() and unlink(path))
                db.compact()
            assert len(list(db.path.glob("*.vectors"))) == len(list(db.path.glob("*.cells"))) == 1
            db.search(ROWS[0])
            db.search(ROWS[0], where={"n": 1})
        assert mapped()
        db.close()
        assert not mapped()
    finally:
        gc.enable()


@pytest.mark.parametrize("has_model", [False, True])
def test_of_several_creators_one_wins_and_the_others_can_open_it(tmp_path, hasher, has_model):
    def create(path):
        start.wait()
        try:
            return Collection.create(path, hasher if has_model else None)
        except FileExistsError:
            Collection.open(path).close()

    start = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for number in range(4):
            [winner] = [db for db in pool.map(create, [tmp_path / f"{number}/db"] * 4) if db is not None]
            with winner:
                assert winner.add(np.ones(64)) == range(1)


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "._collection.sqlite"])
def test_a_file_managers_clutter_is_passed_over(db, tmp_path, name):
    for folder in ("new", "copy"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).touch()
    Collection.create(tmp_path / "new").close()
    db.backup(tmp_path / "copy")
    db.backup(tmp_path / "new", force=True)
    for folder in ("new", "copy"):
        with Collection.open(tmp_path / folder) as copy:
            assert list(copy) == list("abcd")


def test_a_folder_with_the_files_of_a_lost_catalog_is_not_taken(db):
    db.close()
    (db.path / "collection.sqlite").unlink()
    with pytest.raises(FileExistsError):
        Collection.create(db.path)
    assert list(db.path.glob("*.vectors"))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, hasher):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with Collection.create("~/db") as db:
        db.backup("~/copy")
    Collection.open(Path("~/copy")).close()
    hasher.save("~/model")
    assert (sorted(os.listdir(tmp_path)), os.listdir()) == (["copy", "db", "here", "model"], [])


def test_a_dict_or_an_endless_range_is_not_taken_for_ids(db):
    calls = [db.get, db.fields, lambda ids: db.remove(ids, missing_ok=True), lambda ids: db.update(ids, {"n": 1})]
    for call in [*calls, lambda ids: db.add(ROWS[0], ids), lambda ids: db.search(ROWS[0], among=ids)]:
        with pytest.raises(ValueError, match="where"):
            call({"a": "x"})
        for endless in (range(10**9), range(10**30)):
            with pytest.raises(ValueError, match="at most"):
                call(endless)
    assert list(db) == list("abcd")


def test_the_number_type_stays_and_no_digit_is_lost(db):
    fine = ROWS[5].astype(np.float64) + 1e-12
    for id, row in {"list": ROWS[4].tolist(), "whole": [1] * 8, "fine": fine, "large": [2**53 + 1] * 8}.items():
        db.add(row, [id])
    db.add(ROWS[6:900], list(map(str, range(6, 900))))
    db.compact()
    assert db.info()["vectors"] == db.get(["a", "list", "whole", "7"]).dtype == "float32"
    assert sum(file.stat().st_size for file in db.path.glob("*.vectors")) == 8 * (900 * 4 + 2 * 8)
    assert np.array_equal(db.get(["list", "whole", "fine"]), [ROWS[4], [1] * 8, fine])
    assert db.get("large").tolist() == [2**53 + 1] * 8
    assert db.search([fine, ROWS[7]], k=1)[1].tolist() == [["fine"], ["7"]]


def test_small_adds_of_changing_types_do_not_pile_up(db):
    rows = ROWS[:60]
    for number, row in enumerate(rows):
        db.add(row.astype(np.float64) / 7 if number % 2 else row, [str(number)])
    assert db.info()["segments"] < 20
    assert np.array_equal(db.get("59"), rows[59].astype(np.float64) / 7)


WITHOUT_A_MODEL = """
import sys, evohash
with evohash.Collection.create("db", metric="cosine") as db:
    db.add([[1.0, 0], [0, 1], [1, 1]], fields={"n": [1, 2, 3]})
    db.remove(0)
    db.compact()
    db.backup("copy")
with evohash.Collection.open("copy") as db:
    assert db.search([0, 2], k=1, where={"n": 2})[1] == 1 and db.info()["metric"] == "cosine"
    assert not {"sklearn", "evohash.hashers.base", "evohash.pictures", "evohash.export"} & set(sys.modules)
    db.export("rows.csv", vectors=True)
assert not {"sklearn", "evohash.pictures"} & set(sys.modules)
"""


def test_a_collection_without_a_model_imports_no_scikit_learn(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_A_MODEL], cwd=tmp_path, check=True)
