"""The methods by name. A method's module is imported when the method is first asked for."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING, Any

from evohash.hashers.names import CLASS_MODULES, CLASS_NAMES
from evohash.hashers.names import method_of as method_of

if TYPE_CHECKING:
    from evohash.hashers.base import Hasher

DEFAULT_METHOD = "rank-hash"


class _Methods(Mapping[str, type["Hasher"]]):
    def __getitem__(self, method: str) -> type["Hasher"]:
        name = CLASS_NAMES[method]
        return getattr(import_module(CLASS_MODULES[name]), name)

    def __iter__(self) -> Iterator[str]:
        return iter(CLASS_NAMES)

    def __len__(self) -> int:
        return len(CLASS_NAMES)

    def __repr__(self) -> str:
        return repr(CLASS_NAMES)


METHODS: Mapping[str, type["Hasher"]] = _Methods()


def did_you_mean(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, then all of them."""
    nearest = get_close_matches(word, choices, n=1, cutoff=0.5)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(choices)}."


def check_method(method: str) -> str:
    """The registry's spelling of `method`, which may be in any letter case."""
    name = str(method).strip().lower().replace("_", "-")
    if name not in CLASS_NAMES:
        raise ValueError(f"Unknown method {method!r}. {did_you_mean(name, list(CLASS_NAMES))}")
    return name


def make_hasher(method: str, /, **params: Any) -> "Hasher":
    """An unfitted hasher of the named method, such as `make_hasher("itq", n_bits=32)`."""
    hasher = METHODS[check_method(method)]()
    known = list(hasher.get_params())
    for name in params:
        if name not in known:
            raise ValueError(f"{method} has no parameter {name!r}. {did_you_mean(name, known)}")
    return hasher.set_params(**params)
