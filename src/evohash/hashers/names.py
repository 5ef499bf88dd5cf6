"""The names of the methods and of their classes, ours and users' own, which the registry and model files go by."""

import os
import sys
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path

from evohash.runtime.atomic import as_path

# A method lives in the module of its own name.
CLASS_NAMES = {
    "rank-hash": "RankHash",
    "cell-hash": "CellHash",
    "rank-ece": "RankECE",
    "ece": "ECE",
    "rbpl-ece": "BatchECE",
    "s3plh": "S3PLH",
    "usplh": "USPLH",
    "ssh": "SSH",
    "sign": "SignBits",
    "lsh": "LSH",
    "sikh": "SIKH",
    "klsh": "KLSH",
    "pcah": "PCAH",
    "itq": "ITQ",
    "cca-itq": "CCAITQ",
    "spectral": "SpectralHash",
    "spherical": "SphericalHash",
    "agh": "AGH",
    "ch": "CH",
    "ksh": "KSH",
    "sdh": "SDH",
    "sth": "STH",
    "bssc": "BSSC",
    "rbm": "RBM",
    "llh": "LLH",
}
CLASS_MODULES = {name: f"evohash.hashers.{method.replace('-', '_')}" for method, name in CLASS_NAMES.items()}

IMPORT_VARIABLE = "EVOHASH_IMPORT"

# Every subclass of `Hasher` that this process has defined. A notebook's later definition replaces its earlier one.
_defined: dict[str, type] = {}


def method_of(hasher: object) -> str:
    return method_of_class(type(hasher))


def method_of_class(kind: type) -> str:
    """The name under which the class is registered, or "module:Class" for a user's own class."""
    for method, name in CLASS_NAMES.items():
        if (kind.__name__, kind.__module__) == (name, CLASS_MODULES[name]):
            return method
    return f"{kind.__module__}:{kind.__qualname__}"


def is_own_method(method: str) -> bool:
    return ":" in method


def remember_class(kind: type) -> None:
    _defined[method_of_class(kind)] = kind


def defined_class(path: str) -> type:
    """The class of a stored model. Only the user names a module to import, never the model.

    A script's class is in `__main__` only while the script is the one that runs.
    """
    if path not in _defined:
        for module in os.environ.get(IMPORT_VARIABLE, "").replace(",", " ").split():
            _import(module)
    if path in _defined:
        return _defined[path]
    module, _, name = path.partition(":")
    alike = [
        kind for kind in _defined.values() if kind.__qualname__ == name and "__main__" in (module, kind.__module__)
    ]
    if len(alike) != 1 or alike[0].__module__.startswith("evohash."):
        source = "the module that defines it" if module == "__main__" else f"the module {module!r}"
        raise ValueError(
            f"This model is of the class {name!r}, which is not evohash's own, and a model never imports code. "
            f"Import {source} first, or name it in the environment variable {IMPORT_VARIABLE}."
        )
    return alike[0]


def import_class(path: str) -> type:
    """The class that a user names as "module:Class" or "file.py:Class"."""
    module, _, name = path.strip().rpartition(":")
    imported = _import(module)
    try:
        kind = reduce(getattr, name.split("."), imported)
    except AttributeError:
        raise ValueError(f"The module {module} has no class {name!r}.") from None
    if not isinstance(kind, type):
        raise ValueError(f"{path} is not a class.")
    return kind


def _import(module: str) -> object:
    """Looks in the current folder too, which Python does not do for a command."""
    file = as_path(module) if module.endswith(".py") else None
    name, folder = (file.stem, str(file.parent)) if file else (module, os.getcwd())
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{module!r} is not the name of a module. Name a class as module:Class.")
    sys.path.append(folder)
    invalidate_caches()
    try:
        imported = import_module(name)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        reason = f"it is neither installed nor in {folder}" if is_absent else f"{type(error).__name__}: {error}"
        raise ValueError(f"Cannot import {module}: {reason}.") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    if file and Path(getattr(imported, "__file__", None) or "").resolve() != file.resolve():
        raise ValueError(f"Cannot import {module}: another module is named {name}. Rename the file.")
    return imported
