"""Kills, failing disks, and other processes."""

import ast
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from evohash import Collection
from evohash.collection.collection import snapshot_of

WRITER = """
import sys, numpy as np, evohash
with evohash.Collection.open(sys.argv[1], writable=True) as db:
    rows = db.get(range(40))
    print(flush=True)
    for step in range(1, 13):
        db.add(rows + step, ids=range(40), replace=True)
        if step % 4 == 0:
            db.refit() if step == 8 else db.compact()
    input()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and uses Linux's names of system calls")
@pytest.mark.parametrize("start", ["plain", "format-1"])
def test_a_short_run_of_kills_full_disks_and_failed_writes(start):
    script = Path(__file__).parents[2] / "benchmarks/crash_safety.py"
    command = [sys.executable, script, "--kills", "10", "--every", "67", "--start", start]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0 or "strace may not trace" in run.stderr, run.stderr
    kills, full_disks = (ast.literal_eval(line.partition(": ")[2]) for line in run.stdout.splitlines()[:2])
    assert sum(kills.values()) == 10
    assert len(full_disks) == (7 if start == "format-1" else 8)  # that format has no fields to remove by


@pytest.mark.slow
def test_a_reader_sees_whole_states_while_another_process_writes(db, digits):
    rows = digits[0][:40]
    db.add(rows)
    db.close()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        Collection.open(db.path) as reader,
        subprocess.Popen([sys.executable, "-c", WRITER, db.path], **pipes) as writer,
    ):
        first, steps = snapshot_of(reader), set()
        writer.stdout.readline()
        while 12 not in steps:
            assert writer.poll() is None
            [step] = np.unique(reader.get(range(40)) - rows)
            steps.add(step)
            assert sorted(reader.search(rows[:1], k=99)[1][0]) == list(range(40))
            reader.verify()
        writer.communicate(b"\n")
    assert np.array_equal(first.vectors_at(first.live.positions), rows)  # long after its files were deleted


def test_threads_may_share_a_collection(db, digits):
    def add_and_find(row):
        [id] = db.add(digits[0][row : row + 1])
        return db.search(digits[0][row : row + 1], k=1)[1][0, 0] == id

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_and_find, range(20)))
    assert list(db) == list(range(20))


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody cut or delete a file that is in use")
def test_a_handle_follows_a_collection_that_takes_the_old_ones_place(tmp_path, db, digits, hasher):
    db.add(digits[0][:2])
    with Collection.create(tmp_path / "new", hasher) as new:
        new.add(digits[0][:1], ids=["new"])
    shutil.rmtree(db.path)
    new.path.rename(db.path)
    assert list(db) == ["new"]
    assert db.remove("new") == 1


@pytest.mark.slow
def test_a_read_only_folder_can_be_searched(db, digits):
    db.add(digits[0][:40], ids=list(map(str, range(40))))
    db.close()
    # Root ignores permissions unless it gives up that right.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.name == "posix" and os.getuid() == 0 else []
    if unprivileged and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to respect permissions")
    for path in (*db.path.iterdir(), db.path):
        path.chmod(0o555)
    program = """if True:
        import os, sys, evohash
        assert not os.access(sys.argv[1], os.W_OK)
        with evohash.Collection.open(sys.argv[1]) as db:
            db.verify()
            print(db.search(db.get(["7"]), k=1, rank="hamming")[1][0, 0])"""
    try:
        assert subprocess.check_output([*unprivileged, sys.executable, "-c", program, db.path]).split() == [b"7"]
    finally:
        db.path.chmod(0o755)


def test_closing_during_searches_is_not_called_damage(db, digits):
    db.add(digits[0][:40])

    def use(reader, started):
        with pytest.raises(ValueError, match="is closed"):
            while True:
                reader.search(digits[0][:1], among=[1, 2])
                assert len(reader) == 40
                started.set()

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            reader, started = Collection.open(db.path), threading.Event()
            uses = [pool.submit(use, reader, started) for _ in range(3)]
            started.wait(600)
            reader.close()
            for each in uses:
                each.result()


FORKER = """
import os, signal, sys, threading, numpy as np, evohash
db, index = evohash.Collection.open(sys.argv[1], writable=True), evohash.HammingIndex(32)
row, stop = db.get([0]), threading.Event()
code = db.hasher.transform(row)
def repeat(work):
    while not stop.is_set():
        work()
def fit():
    evohash.ITQ(4).fit(np.eye(8))
fit()
def replace():
    with db.transaction():
        db.update(0, {"n": db.fields(0).get("n", 0) + 1})
        db.add(row)
jobs = [lambda: db.add(row), replace, lambda: db.search(row, among=[0]), lambda: index.add(code), fit]
threads = [threading.Thread(target=repeat, args=[job], daemon=True) for job in jobs]
for thread in threads:
    thread.start()
for _ in range(12):
    if (child := os.fork()) == 0:
        signal.alarm(200)
        with evohash.Collection.open(sys.argv[1]) as fresh:
            assert db.search(row, k=1)[1].tolist() == fresh.search(row, k=1)[1].tolist() == [[0]]
        index.add(code)
        fit()
        db.add(row, fields={"child": True})
        db.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
assert all(thread.is_alive() for thread in threads)
stop.set()
for thread in threads:
    thread.join()
db.verify()
assert db.count({"child": True}) == 12
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_while_threads_work_reads_and_writes(db, digits):
    db.add(digits[0][:1])
    db.search(digits[0][:1])  # so that no child has to compile
    db.close()
    subprocess.run([sys.executable, "-c", FORKER, db.path], check=True)
