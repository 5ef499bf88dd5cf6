"""Running tests again with kernels compiled for the instruction sets that this processor does not use.

@pytest.mark.parametrize("name", OTHER_SETS)
def test_on_other_processors(name):
    run_on(name, f"{__file__}::test_against_the_twin")
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.registry import cpu_target

from evohash.simd.target import emitter_for

_PROCESSORS = {  # by the name of the emitter: LLVM's processor and features
    "Emitter": ("nehalem", ""),
    "Avx2": ("haswell", "+avx2,+fma"),
    "Neon": ("generic", "+neon"),
}
_TOOLS = ["qemu-aarch64", "aarch64-linux-gnu-gcc"]


def current_set():
    return type(emitter_for(cpu_target.target_context, None)).__name__


def _case(name, possible, reason):
    return pytest.param(name, marks=pytest.mark.skipif(not possible, reason=reason))


OTHER_SETS = [
    _case("Emitter", current_set() in ("Avx2", "Avx512"), "needs an x86 processor that has a better path"),
    _case("Avx2", current_set() == "Avx512", "needs an x86 processor that has a better path"),
    _case("Neon", platform.machine() == "x86_64" and all(map(shutil.which, _TOOLS)), f"needs x86 and {_TOOLS}"),
]


def run_on(name, *tests):
    """Run pytest on `tests` in another process. emulated_arm.py says what a kernel may do for "Neon"."""
    processor, features = _PROCESSORS[name]
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    settings = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features, "PYTHONPATH": path}
    plugins = ["-p", "emulated_arm"] * (name == "Neon") + ["-p", "instruction_sets", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "-qx", *plugins, *tests]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Instruction set: {name}\n" in done.stdout


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Instruction set: {current_set()}")
