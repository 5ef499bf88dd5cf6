import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import evohash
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


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "blocked").touch()  # a file where each cache folder would go stops root too
    (tmp_path / "__pycache__").touch()
    (tmp_path / "double.py").write_text("from evohash.runtime.jit import kernel\nprint(kernel(lambda x: 2 * x)(21))")
    blocked = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "blocked"))
    assert subprocess.check_output([sys.executable, tmp_path / "double.py"], env=os.environ | blocked).strip() == b"42"


def test_an_edit_to_what_a_kernel_imports_is_never_met_with_old_machine_code(tmp_path):
    package = tmp_path / "evohash"
    shutil.copytree(Path(evohash.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "middle.py").write_text(
        "from evohash.far import FACTOR\nfrom evohash.runtime.jit import callee\ntimes = callee(lambda x: FACTOR * x)"
    )
    (package / "near.py").write_text(
        "from evohash import middle\nfrom evohash.runtime.jit import kernel\n"
        "scaled = kernel(lambda x: middle.times(x))\nprint(scaled(21), len(scaled.stats.cache_hits))"
    )

    def result_and_cache_hits(factor):
        (package / "far.py").write_text(f"FACTOR = {factor}")
        command = [sys.executable, "-B", "-c", "import evohash.near"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [result_and_cache_hits(factor) for factor in (2, 2, 3)] == [["42", "0"], ["42", "1"], ["63", "0"]]


def test_ctrl_c_while_numba_sets_itself_up_breaks_no_later_kernel(tmp_path):
    (tmp_path / "double.py").write_text("""
import signal, sys
from evohash.runtime.jit import kernel

def interrupt(frame, event, argument):
    if frame.f_code.co_name == "sublist_iterator":
        sys.settrace(None)
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
double = kernel(lambda x: 2 * x)
sys.settrace(interrupt)
try:
    double(1)
except KeyboardInterrupt:
    print(double(21))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "double.py"]).strip() == b"42"


def test_kernels_import_our_modules_in_the_form_that_their_cache_follows():
    for path in Path(evohash.__file__).parent.rglob("*.py"):
        if "cli" not in path.parts:
            assert not re.search(r"^(import evohash|from \.)", path.read_text("utf-8"), re.MULTILINE), path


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
