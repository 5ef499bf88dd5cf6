"""Kernels' machine code on disk: one file for each, named after everything that went into it.

Numba's own cache looks only at a kernel's own source file, passes over a folder that it cannot write, trusts what it
reads, and can give two processes' entries one name. It also fills all the compiler's tables just to load a file.
"""

import os
import pickle
import re
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_IMPORT = re.compile(rb"^from (evohash[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "DEBUG_NRT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML")
_CHECKSUM_BYTES = 32

failures: list[OSError] = []  # to store a kernel, which then serves this process alone


def folders() -> list[Path]:
    """Where kernels are looked for. They are written to the first that allows it."""
    usual = [Path(__file__).parents[1] / "__pycache__", Path(user_cache_dir("numba", False))]
    if not config.CACHE_DIR:
        return [folder / "evohash" for folder in usual]
    chosen = Path(config.CACHE_DIR, "evohash")
    return [chosen] if _is_writable(chosen) else [chosen, *(folder / "evohash" for folder in usual)]


def writable_folder() -> Path | None:
    return next(filter(_is_writable, folders()), None)


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (probe := _scratch(folder)).touch()
        probe.unlink()
    except OSError:
        return False
    return True


def _scratch(folder: Path) -> Path:
    return folder / f"{os.urandom(8).hex()}.part"


class KernelCache(NullCache):
    def __init__(self, function: Any) -> None:
        self._function, self._sources = function, _digest_with_imports(function.__module__)

    def load_overload(self, arguments: Any, context: Any) -> Any:
        name = self._name(arguments, context.codegen())
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                if stored[:_CHECKSUM_BYTES] == _checksum(name, stored[_CHECKSUM_BYTES:]):
                    if b"NRT_" in stored:  # it allocates
                        rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(stored[_CHECKSUM_BYTES:]))
        return None

    def save_overload(self, arguments: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals or not (folder := writable_folder()):
            return
        name, scratch = self._name(arguments, compiled.codegen), _scratch(folder)
        (library, kind, (machine_code, _)), *rest = compiled._reduce()
        # Of the LLVM code, loading needs only the name to call.
        names = llvm.parse_assembly(f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
        stored = serialize.dumps(((library, kind, (machine_code, names.as_bitcode())), *rest))
        try:
            scratch.write_bytes(_checksum(name, stored) + stored)
            scratch.replace(folder / name)
        except OSError as error:  # a full disk, or on Windows a reader of the same file
            failures.append(error.with_traceback(None))
            with suppress(OSError):
                scratch.unlink()

    def _name(self, arguments: Any, codegen: Any) -> str:
        code = self._function.__code__
        versions = sys.implementation.cache_tag, sys.version_info, numba.__version__, llvmlite.__version__
        machine = codegen.magic_tuple(), [getattr(config, name) for name in _SETTINGS]
        key = self._sources, code.co_firstlineno, code.co_code, arguments, versions, np.__version__, machine
        return f"{code.co_name.strip('<>')}-{sha256(repr(key).encode()).hexdigest()[:32]}.kernel"


def _checksum(name: str, stored: bytes) -> bytes:
    return sha256(name.encode() + stored).digest()


@cache
def _digest_with_imports(module: str) -> str:
    digests: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in digests:
            digests[name], imported = _read(name)
            waiting += imported
    return sha256(b"".join(digests.values())).hexdigest()[:16]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """The digest of a module's source, and those of our modules that it imports at its top."""
    source = Path(sys.modules[module].__file__ or "").read_bytes()
    imported = []
    for package, names in _IMPORT.findall(source):
        for name in re.findall(r"\w+", names.decode()):
            inner = f"{package.decode()}.{name}"
            imported.append(inner if inner in sys.modules else package.decode())
    return sha256(source).digest(), imported
