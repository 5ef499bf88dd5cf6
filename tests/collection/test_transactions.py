"""Several changes in one commit, and several reads of one."""

import asyncio
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from evohash import Collection
from evohash.collection import changes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.random.default_rng(0).normal(size=(3000, 8)).astype(np.float32)


@pytest.fixture
def db(tmp_path):
    with Collection.create(tmp_path / "db", n_jobs=1) as collection:
        collection.add(ROWS[:4], list("abcd"), fields={"n": range(4), "text": [f"SECRET-{id}" for id in "abcd"]})
        yield collection


def elsewhere(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def change_all(db):
    db.remove(where={"n": 0})
    db.update("b", {"n": 9, "new": True})
    db.add(ROWS[4:6], ["c", "e"], fields={"n": [7, 8]}, replace=True)


def reads(db):
    found = db.search(ROWS[0], where={"n": {"$lt": 8}})
    return db.select(), db.count({"n": 1}), "e" in db, db.get("c").tolist(), [each.tolist() for each in found]


def test_only_its_own_thread_sees_a_transaction_before_its_end(db):
    before = reads(db)
    with Collection.open(db.path) as other:
        with db.transaction():
            change_all(db)
            inside = reads(db)
            assert elsewhere(lambda: reads(db)) == reads(other) == before
        assert reads(db) == reads(other) == inside
    assert [(row["id"], row["n"]) for row in inside[0]] == [("b", 9), ("d", 3), ("c", 7), ("e", 8)]
    db.verify()


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_leaves_nothing_of_a_transaction(db, error):
    before, files = reads(db), set(db.path.iterdir())
    with pytest.raises(error), db.transaction():
        change_all(db)
        reads(db)
        raise error
    assert (reads(db), set(db.path.iterdir()), list(db.info()["fields"])) == (before, files, ["n", "text"])
    db.add(ROWS[4:6], ["x", "y"], fields={"n": [1, 1]})  # they take the places of the rows that were undone
    assert [row["id"] for row in db.select({"n": 1})] == list("bxy")
    db.verify()


def test_a_change_or_a_block_that_fails_within_a_transaction_is_undone_alone(db, monkeypatch):
    with db.transaction():
        db.remove("a")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(changes, "_with_segments", lambda *_: 1 / 0)  # once the ids and fields are written
            db.add(ROWS[5], ["b"], fields={"n": 5}, replace=True)
        with pytest.raises(KeyError), db.transaction():
            db.remove("c")
            db.remove("unknown")
        db.update("d", {"n": 0})
    assert [(row["id"], row["n"]) for row in db.select()] == [("b", 1), ("c", 2), ("d", 0)]
    db.verify()


def test_small_adds_in_a_transaction_do_not_pile_up(db):
    with db.transaction():
        for number in range(70):
            db.add(ROWS[number], [str(number)])
    assert db.info()["segments"] == len(list(db.path.glob("*.vectors"))) < 16
    assert np.array_equal(db.get(list(map(str, range(70)))), ROWS[:70])


def test_other_writers_wait_for_a_transaction_but_no_longer_than_their_timeout(db):
    with Collection.open(db.path, writable=True, timeout=0.05) as other, ThreadPoolExecutor(1) as pool:
        with db.transaction():
            with pytest.raises(TimeoutError, match="another writer"):
                other.remove("a")
            waiting = pool.submit(db.remove, where={"n": 5})
            db.update("b", {"n": 5})
        assert (waiting.result(), other.remove("a"), list(db)) == (1, 1, ["c", "d"])


def test_what_cannot_be_part_of_a_transaction_or_a_snapshot_says_so(db, tmp_path):
    whole = [Collection.compact, Collection.refit, lambda db: db.backup(tmp_path / "copy")]
    with db.transaction():
        for call in whole:
            with pytest.raises(ValueError, match="cannot be part of a transaction"):
                call(db)
    with db.snapshot() as view:
        for call in (*whole, change_all, lambda db: db.transaction().__enter__()):
            with pytest.raises(ValueError, match="snapshot"):
                call(view)
    with pytest.raises(ValueError, match="Read it inside"):
        len(view)
    with pytest.raises(ValueError, match="is closed"), db.transaction():
        db.remove("a")
        db.close()
    with Collection.open(db.path) as reader, pytest.raises(ValueError, match="reading only"):
        assert "a" in reader
        reader.transaction().__enter__()


def test_a_task_is_not_drawn_into_the_transaction_of_another(db):
    async def first():
        with db.transaction():
            db.remove("a")
            await asyncio.sleep(0)  # a thread that ends at once would give the second task no turn
            with pytest.raises(ValueError, match="Do not await"):
                await asyncio.to_thread(db.remove, "c")

    async def second():
        assert "a" in db
        with pytest.raises(ValueError, match="Do not await"):
            db.remove("b")

    async def both():
        await asyncio.gather(first(), second())

    asyncio.run(both())
    assert list(db) == list("bcd")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_inside_a_transaction_neither_sees_nor_ends_it(db):
    before, child, is_right = reads(db), None, False
    try:
        with db.transaction():
            change_all(db)
            inside = reads(db)
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                assert (reads(db), elsewhere(lambda: reads(db))) == (inside, before)
        is_right = reads(db) == (inside if child else before)
    finally:
        if child == 0:
            os._exit(not is_right)
    assert is_right
    db.verify()


@pytest.mark.parametrize("way", ["changes", "compact", "many updates"])
def test_a_snapshot_stays_whatever_is_committed(db, tmp_path, way):
    with Collection.open(db.path) as reader:
        before = reads(reader)
    with Collection.open(db.path) as reader, reader.snapshot() as view:
        change_all(db)
        for number in range(2):
            if way == "compact":
                db.compact()
            for _ in range(5) if way == "many updates" else ():
                db.update("d", {"text": "x" * 50_000})
            db.add(ROWS[6], ["a"], fields={"n": number}, replace=True)
        assert reads(reader) != before == reads(view) == elsewhere(lambda: reads(view))
        view.export(tmp_path / "rows.csv", show="all")
        assert (tmp_path / "rows.csv").read_text().replace('"', "").split()[1:3] == ["a,0,SECRET-a", "b,1,SECRET-b"]
        if way == "compact" and os.name == "posix":
            assert not any(b"SECRET-a" in file.read_bytes() for file in db.path.iterdir())
    db.compact()
    assert not any(b"SECRET-a" in file.read_bytes() for file in db.path.iterdir())


def test_what_is_kept_for_snapshots_does_not_grow(db):
    for number in range(40):
        db.update("d", {"text": f"{number:50000}"})
    assert sum(file.stat().st_size for file in db.path.iterdir()) < 400_000


def test_a_snapshot_within_a_transaction_has_its_changes_so_far(db):
    before = reads(db)
    with db.snapshot() as outer, ExitStack() as stack:
        with db.transaction():
            change_all(db)
            inside, inner = reads(db), stack.enter_context(db.snapshot())
            db.remove(list("bcd"))
            assert (reads(outer), reads(inner)) == (before, inside)
        with pytest.raises(ValueError, match="only that block"):
            len(inner)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_snapshot_of_an_old_format_outlasts_the_upgrade(tmp_path, version):
    for stored in Path(__file__).with_name(f"format-{version}").glob("*/collection.sqlite"):
        folder = shutil.copytree(stored.parent, tmp_path / stored.parent.name)
        with Collection.open(folder) as reader, reader.snapshot() as view:
            before = reader.select()
            with Collection.open(folder, writable=True) as db:
                with db.transaction():
                    db.update(list(db), {"late": 1})
                    db.remove(list(db)[::2])
                db.compact()
                assert db.count({"late": 1}) == len(before) // 2
            assert view.select() == before and all(row["id"] in view for row in before[:9])
    assert before


@pytest.mark.skipif(os.name == "nt", reason="Windows replaces no folder that is in use")
def test_a_snapshot_never_reads_the_fields_of_a_collection_that_replaced_its_own(db, tmp_path):
    db.backup(tmp_path / "copy")
    with Collection.open(tmp_path / "copy") as copy, copy.snapshot() as view:
        change_all(db)
        db.backup(tmp_path / "copy", force=True)
        with pytest.raises(ValueError, match="taken its place"):
            view.fields("b")


@pytest.mark.parametrize("bits", [None, pytest.param(4, marks=pytest.mark.slow)])
def test_no_search_misses_a_document_that_is_ingested_anew(tmp_path, bits):
    def ingest():
        try:
            for version in range(1, 21):
                with db.transaction():
                    db.remove(where={"source": "guide"})
                    db.add(ROWS[version:][:5], fields={"source": "guide", "version": version})
                if version % 7 == 0:
                    db.compact()
        finally:
            is_done.set()

    db, is_done, others = Collection.create(tmp_path / "db", n_jobs=1), threading.Event(), 3000 if bits else 50
    db.add(ROWS[:others], fields={"source": "other"})
    db.add(ROWS[:5], fields={"source": "guide", "version": 0})
    if bits:
        with db as floats:
            db = floats.compress(tmp_path / "small", bits_per_dimension=bits)
    with db, Collection.open(db.path) as reader, ThreadPoolExecutor(1) as pool:
        reader.search(ROWS[0], where={"source": "guide"})
        ingesting = pool.submit(ingest)
        while not is_done.wait(0.002):
            for each in (db, reader):
                with each.snapshot() as view:
                    [ids] = view.search(ROWS[0], where={"source": "guide"})[1]
                    [version] = {record["version"] for record in view.fields(ids)}
                    assert len(ids) == view.count({"version": version}) == 5
                    np.testing.assert_allclose(view.get(np.sort(ids)), ROWS[version:][:5], atol=1 if bits else 0)
        ingesting.result()
        assert reader.count({"version": 20}) == 5
        db.verify()


@pytest.mark.slow
@pytest.mark.parametrize("bits", [None, 6])
def test_an_index_forgets_the_rows_of_a_transaction_that_was_undone(tmp_path, bits):
    rows = np.random.default_rng(1).normal(size=(25_000, 8)).astype(np.float32)
    with Collection.create(tmp_path / "db", bits_per_dimension=bits, n_jobs=1) as db:
        db.add(rows[:20_000])
        db.search(rows[0])
        with pytest.raises(ZeroDivisionError), db.transaction():
            db.add(rows[20_000:22_500])
            assert np.mean(db.search(rows[20_000:20_200], k=1)[1][:, 0] == range(20_000, 20_200)) > 0.95
            raise ZeroDivisionError
        db.add(rows[22_500:])
        assert np.mean(db.search(rows[22_500:22_700], k=1)[1][:, 0] == range(20_000, 20_200)) > 0.95
        db.verify()
