"""Several writers of one collection."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evohash import Collection
from evohash.collection import changes
from evohash.collection.storage import compaction

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


@pytest.fixture
def db(tmp_path):
    with Collection.create(tmp_path / "db", n_jobs=1) as collection:
        collection.add(ROWS[:100], fields={"n": range(100)})
        yield collection


def before_the_end_of(monkeypatch, module, name, call):
    """Once, when that function has done its work."""
    work = getattr(module, name)

    def patched(*arguments):
        monkeypatch.setattr(module, name, work)
        result = work(*arguments)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(call).result()
        return result

    monkeypatch.setattr(module, name, patched)


def test_the_files_and_the_ids_of_an_add_are_safe_from_another_writer(db, monkeypatch):
    def meanwhile():
        with Collection.open(db.path, writable=True, timeout=0) as other:
            assert other.add(ROWS[200:203]) == range(100, 103)
            other.remove(0)
            other.compact()

    before_the_end_of(monkeypatch, changes, "_encode", meanwhile)
    assert db.add(ROWS[100:102]) == range(103, 105)
    assert np.array_equal(db.get(range(100, 105)), ROWS[[200, 201, 202, 100, 101]])
    db.verify()


def test_another_writer_leaves_alone_the_segments_that_are_being_compacted(db, monkeypatch):
    def meanwhile():
        with Collection.open(db.path, writable=True, timeout=0) as other:
            for start in range(100, 300, 10):
                other.add(ROWS[start : start + 10], fields={"n": range(start, start + 10)})
            other.remove(range(1, 250))  # which would compact too

    db.remove(0)
    monkeypatch.setattr(compaction, "BYTES_WORTH_FREEING", 0)
    monkeypatch.setattr(compaction, "FAN_IN", 2)
    before_the_end_of(monkeypatch, compaction, "join", meanwhile)
    db.compact()
    assert db.select() == [{"id": n, "n": n} for n in range(250, 300)] and np.array_equal(db.get(db), ROWS[250:])
    db.verify()


def test_a_dead_writers_files_go_though_another_is_at_work(db, monkeypatch):
    def meanwhile():
        for name in dead:
            (db.path / name).write_bytes(b"left")
        db.compact()
        assert not any((db.path / name).exists() for name in dead)

    dead = ["0123abcd00000000.job", "0123abcd12345678.vectors", ".writing-0123abcd-0123456789ab.vectors"]
    before_the_end_of(monkeypatch, changes, "_encode", meanwhile)
    db.add(ROWS[100:102])
    db.verify()


@pytest.mark.skipif(os.name == "nt", reason="Windows replaces no folder that is in use")
def test_a_change_fails_if_its_collection_is_replaced_meanwhile(db, tmp_path, monkeypatch):
    db.backup(tmp_path / "copy")
    with Collection.open(tmp_path / "copy") as copy:
        before_the_end_of(monkeypatch, changes, "_encode", lambda: copy.backup(db.path, force=True))
        with pytest.raises(OSError, match="replaced during the change"):
            db.add(ROWS[100:102])
    assert len(db) == 100
    db.verify()


def test_a_busy_writer_lets_a_waiting_one_in(db):
    def busy():
        while not is_done.is_set():
            with db.transaction():
                db.update(0, {"n": db.fields(0)["n"] + 1})
                time.sleep(0.02)

    is_done = threading.Event()
    with ThreadPoolExecutor(1) as pool, Collection.open(db.path, writable=True, timeout=60) as other:
        running = pool.submit(busy)
        try:
            for _ in range(10):
                with other.transaction():
                    other.update(0, {"n": other.fields(0)["n"] + 1000_000})
        finally:
            is_done.set()
        running.result()
    assert db.fields(0)["n"] // 1000_000 == 10


WRITER = """
import itertools, sys, warnings, numpy as np, evohash
warnings.simplefilter("ignore")
name = int(sys.argv[2])
with evohash.Collection.open(sys.argv[1], writable=True, n_jobs=1, timeout=600) as db:
    for step in itertools.count():
        rows, fields = np.full((2, 8), name * 1000 + step, np.float32), {"by": name, "step": step}
        if step % 2:
            ids = db.add(rows, fields=fields)
        else:
            with db.transaction():
                ids = [db.add(row, fields=fields)[0] for row in rows]
                db.update(0, {"n": db.fields(0)["n"] + 1})
        print(step, *ids, flush=True)
        if step % 9 == name % 9:
            db.compact()
"""


@pytest.mark.slow
def test_four_processes_write_and_are_killed_and_no_row_is_lost_or_there_twice(db):
    def live(name):
        with subprocess.Popen([sys.executable, "-c", WRITER, db.path, str(name)], stdout=subprocess.PIPE) as writer:
            lines = [writer.stdout.readline() for _ in range(12 + 3 * name)]
            time.sleep(0.004 * name)
            assert writer.poll() is None
            writer.kill()
            return {
                int(line.split()[0]): list(map(int, line.split()[1:]))
                for line in (*lines, *writer.stdout)
                if line.endswith(b"\n")
            }

    with ThreadPoolExecutor(4) as pool:
        told = list(pool.map(live, range(8)))
    n_transactions = 0
    for name, acknowledged in enumerate(told):
        stored = {}
        for row in db.select({"by": name}):
            stored.setdefault(row["step"], []).append(row["id"])
            assert db.get(row["id"])[0] == name * 1000 + row["step"]
        n_transactions += sum(step % 2 == 0 for step in stored)
        assert len(stored.pop(len(acknowledged), "in")) == 2 and stored == acknowledged  # the one in flight is whole
    assert db.fields(0)["n"] == n_transactions and len(set(db)) == len(db)
    db.compact()
    db.verify()
    assert sorted(path.suffix for path in db.path.iterdir() if path.suffix != ".lock") == [
        ".past",
        ".sqlite",
        ".vectors",
    ]
