import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from evohash.runtime.atomic import atomic_path
from evohash.runtime.extras import MissingExtraError, require
from evohash.runtime.threads import ThreadTeam, serial_blas, thread_map
from evohash.vectors.rows import take_rows


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_threads_keep_order_and_pass_on_errors(n_jobs):
    with ThreadTeam(n_jobs) as team:
        assert team.map(str, range(50)) == thread_map(str, range(50), n_jobs) == [str(n) for n in range(50)]
        with pytest.raises(ZeroDivisionError):
            team.map(lambda n: 1 / n, range(-20, 20))
        assert team.map(abs, [-1, -2]) == [1, 2]


def test_blas_gets_its_threads_back():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = threads()
    with serial_blas(), serial_blas():
        assert set(threads()) == {1}
    assert threads() == before


def test_a_missing_extra_is_named_with_its_command():
    with pytest.raises(MissingExtraError, match=r'Drawing needs no_such_module.*pip install "\.\[plot\]"'):
        require("no_such_module", "plot", "Drawing")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_scattered_rows_of_a_mapped_file(tmp_path):
    np.save(tmp_path / "rows.npy", rows := np.arange(400_000.0).reshape(-1, 4))
    numbers = np.array([99_999, 3, 50_000, 3])
    np.testing.assert_array_equal(take_rows(np.load(tmp_path / "rows.npy", mmap_mode="r"), numbers), rows[numbers])


def test_all_cores_are_those_that_the_container_may_use():
    script = "from evohash.runtime.threads import thread_count; print(thread_count(-1))"
    limited = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}  # joblib takes the least of this, the affinity and the quota
    assert subprocess.check_output([sys.executable, "-c", script], env=limited).strip() == b"1"


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for macOS")
def test_macos_is_asked_to_flush_the_drive(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, command: asked.append(command))
    monkeypatch.setattr(sys, "platform", "darwin")
    with atomic_path(tmp_path / "out") as scratch:
        scratch.touch()
    assert asked == [51, 51]  # the file and its folder


FORKER = """
import os, signal, sys, threading, numpy, threadpoolctl
from evohash.runtime.extras import import_late
from evohash.runtime.threads import serial_blas
inside, forked = threading.Event(), threading.Event()
def work():
    with serial_blas():
        import_late("slow")
def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
threadpoolctl.threadpool_limits(2)
before = blas_threads()
import_late("json")
threading.Thread(target=work).start()
inside.wait()
if os.fork() == 0:
    signal.alarm(200)
    print(blas_threads() == before, import_late("json").dumps(1))
    import_late("slow")
forked.set()
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_during_other_threads_work_gets_its_blas_back_and_never_waits_for_an_import(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__\n__main__.inside.set()\n__main__.forked.wait()")
    run = subprocess.run([sys.executable, "-c", FORKER], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["True", "1"]
    assert "Cannot import slow: this process was forked while another thread" in run.stderr
