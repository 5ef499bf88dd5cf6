"""Numba's cache on disk, with each entry named after all the source that went into it.

Numba itself looks only at a kernel's own file, and would run old machine code after a change to a callee in another.
"""

import re
import signal
import sys
import threading
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_IMPORT = re.compile(rb"^from (evohash[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        digest = _digest_with_imports(function.__module__)
        self._cache_file = IndexDataCacheFile(self._cache_path, f"{self._impl.filename_base}-{digest}", digest)

    def load_overload(self, *arguments: Any) -> Any:
        """Ctrl-C waits for this. It is here that Numba fills its tables, and half of them would break every kernel."""
        handler, caught = signal.getsignal(signal.SIGINT), list[Any]()
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return super().load_overload(*arguments)
        signal.signal(signal.SIGINT, lambda *own: caught.append(own))
        try:
            return super().load_overload(*arguments)
        finally:
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])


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
