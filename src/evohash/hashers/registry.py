"""The methods by name. A method's module is imported when the method is first asked for."""

import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from evohash.hashers.names import CLASS_MODULES, CLASS_NAMES
from evohash.hashers.names import method_of as method_of
from evohash.runtime.extras import import_late
from evohash.runtime.parameters import check_name, did_you_mean

if TYPE_CHECKING:
    from evohash.hashers.base import Hasher

DEFAULT_METHOD = "rank-hash"


class _Methods(Mapping[str, type["Hasher"]]):
    def __getitem__(self, method: str) -> type["Hasher"]:
        name = CLASS_NAMES[method]
        return getattr(import_late(CLASS_MODULES[name]), name)

    def __iter__(self) -> Iterator[str]:
        return iter(CLASS_NAMES)

    def __len__(self) -> int:
        return len(CLASS_NAMES)

    def __repr__(self) -> str:
        return repr(CLASS_NAMES)


METHODS: Mapping[str, type["Hasher"]] = _Methods()


def check_method(method: str) -> str:
    """The registry's spelling of `method`, which may be in any letter case."""
    return check_name("method", method, list(CLASS_NAMES))


def make_hasher(method: str, /, **params: Any) -> "Hasher":
    """An unfitted hasher of the named method, such as `make_hasher("itq", n_bits=32)`."""
    return hasher_of(METHODS[check_method(method)], method, params)


def hasher_of(kind: type["Hasher"], method: str, params: Mapping[str, Any]) -> "Hasher":
    known = sorted(inspect.signature(kind).parameters)
    for name in params:
        if name not in known:
            raise ValueError(f"{method} has no parameter {name!r}. {did_you_mean(name, known)}")
    return kind(**params)
