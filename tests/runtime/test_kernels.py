"""How kernels are compiled, and their cache on disk."""

import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import config

import evohash
from evohash.runtime import kernel_cache
from evohash.runtime.jit import bare_kernel, callee, kernel, rare_callee


def total(values):
    result = 0.0
    for value in values:
        result += value
    return result


def result_and_hits(values):
    fresh = bare_kernel(total)
    return fresh(values), len(fresh.stats.cache_hits)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    config.reload_config()
    yield tmp_path / "evohash"
    monkeypatch.undo()
    config.reload_config()


@callee
def _middle(pair):
    return pair[0][1], pair[0][-2]


@rare_callee
def _last_odd(values):
    found = -1
    for value in values:
        if value % 2:
            found = value
    return found


def mixed(pair, n):
    kept = np.zeros(n, np.int64)
    for step in range(n):
        if step % 3 == 0:
            earlier = step  # used in later rounds of the loop, and above this line
        made = np.full(3, earlier)
        for value in _middle(pair):
            made[1] += value
        kept[step] = made[1] + _last_odd(pair[1])
    if n > 9:
        raise ValueError("too many")
    return kept, pair[0][1:]


def test_a_kernel_computes_what_its_python_does(cache):
    pair = np.arange(5), np.array([3, 8, 5, 2])
    for compiled in (kernel(mixed), kernel(mixed), numba.njit(mixed)):  # made, loaded, and by Numba's own compiler
        (kept, view), expected = compiled(pair, 7), mixed(pair, 7)
        assert kept.tolist() == expected[0].tolist() and view.base is not None and view.tolist() == [1, 2, 3, 4]
        with pytest.raises(ValueError, match="too many"):
            compiled(pair, 10)
    assert gc.isenabled()


def test_a_damaged_or_misplaced_file_is_compiled_anew(cache):
    floats, integers = np.array([1.5, 2.0]), np.array([1, 2])
    assert result_and_hits(integers) == (3, 0)
    (other,) = cache.iterdir()
    assert result_and_hits(floats) == (3.5, 0)
    (file,) = set(cache.iterdir()) - {other}
    whole = file.read_bytes()
    flipped = whole.replace(b"\x7fELF", b"\x7fELG") if b"\x7fELF" in whole else whole[:-1] + b"?"
    for damaged in (b"", whole[: len(whole) // 2], bytes(len(whole)), flipped, other.read_bytes()):
        file.write_bytes(damaged)
        assert [result_and_hits(floats) for _ in range(2)] == [(3.5, 0), (3.5, 1)]


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "blocked").touch()  # a file where the folder would go stops root too
    monkeypatch.setattr(kernel_cache, "folders", lambda: [tmp_path / "blocked" / "cache"])
    assert [result_and_hits(np.ones(2)) for _ in range(2)] == [(2, 0), (2, 0)]


SCRIPT = """
import os, sys, numpy, numpy.ma
from evohash.runtime.jit import kernel

doubled = kernel(lambda values: 2 * values[0] + numpy.zeros(1)[0])
if sys.argv[1] == "reader":
    if os.geteuid() == 0:
        os.seteuid(65534)
    assert not os.access(os.environ["NUMBA_CACHE_DIR"] + "/evohash", os.W_OK, effective_ids=True)
print([int(doubled(numpy.full(1, 21, kind))) for kind in sys.argv[2]], len(doubled.stats.cache_hits))
print("scipy.linalg" in sys.modules)
"""


def start(folder, *arguments, **settings):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | settings
    command = [sys.executable, folder / "script.py", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


@pytest.mark.skipif(os.name != "posix", reason="needs users and modes")
def test_a_cache_that_processes_filled_at_once_serves_another_user_who_cannot_write():
    with tempfile.TemporaryDirectory() as name:  # no other user may enter pytest's
        (built := Path(name, "built")).mkdir()
        (built / "script.py").write_text(SCRIPT)
        for writer in [start(built, "writer", kinds) for kinds in ("fq", "qf")]:
            assert writer.communicate()[0].startswith("[42, 42]")
        image = shutil.copytree(built, Path(name, "image"))
        for path in [Path(name), image, *image.rglob("*")]:
            os.utime(path, (0, 0))
            path.chmod(path.stat().st_mode & 0o555 | 0o055 * (path == Path(name)))
        assert start(image, "reader", "fq", HOME="/nowhere").communicate()[0].split("\n")[:2] == ["[42, 42] 2", "False"]


def test_code_for_another_processor_is_not_used(cache, monkeypatch):
    assert result_and_hits(np.ones(2)) == (2, 0)
    monkeypatch.setattr(config, "CPU_NAME", "another")
    context = bare_kernel(total).targetctx
    assert kernel_cache.KernelCache(total).load_overload((numba.typeof(np.ones(2)),), context) is None


def test_an_edit_to_what_a_kernel_imports_is_never_met_with_old_machine_code(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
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


def test_ctrl_c_while_numba_sets_itself_up_breaks_no_later_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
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
