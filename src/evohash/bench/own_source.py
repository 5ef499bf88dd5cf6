"""Whether a user's method has been edited since a run was kept."""

import inspect
import secrets
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

import joblib

from evohash.bench.cache import digest

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def source_digest(kind: type, settings: Any) -> str:
    """Of the settings, the class as it runs, and the Python files beside it that are imported.

    Where any of that cannot be known, as in a notebook, the result is new each time, and no run is reused.
    """
    with suppress(Exception):
        if "<locals>" not in kind.__qualname__:
            own = [base for base in kind.__mro__ if base.__module__.split(".")[0] not in ("evohash", "builtins")]
            functions = [value for base in own for value in vars(base).values() if inspect.isfunction(value)]
            texts = [Path(file).read_bytes().hex() for file in sorted(_files_beside(kind))]
            return digest(joblib.hash(settings), [_compiled(function.__code__) for function in functions], texts)
    return secrets.token_hex(10)


def _files_beside(kind: type) -> set[str]:
    package = sys.modules[kind.__module__.split(".")[0]]
    folder, found = Path(inspect.getfile(package)).parent, {inspect.getfile(kind)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and Path(file).is_relative_to(folder):
            is_library = file.startswith(_LIBRARIES) or name.split(".")[0] in ("evohash", "__main__", "__mp_main__")
            found |= {file} if name.split(".")[0] == package.__name__ or not is_library else set()
    return found


def _compiled(code: CodeType) -> list[Any]:
    """A file may have been edited since it was imported."""
    constants = [_compiled(one) if isinstance(one, CodeType) else repr(one) for one in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
