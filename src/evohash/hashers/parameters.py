"""A method declares each parameter once, with its default and its range: `n_rounds: int = whole(50, 0)`.

`Hasher` makes the constructor and the checks from these. A dataclass would not do: Dask tells dataclasses apart by
their fields alone, and would take two fitted models for one.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from evohash.runtime.parameters import check_choice, check_integer, check_number


class Parameter(NamedTuple):
    """`check(name, value)` refuses a bad value. None passes unchecked where it is the default."""

    default: Any
    check: Callable[[str, Any], object] | None = None


def whole(default: int | None, low: int, high: float = math.inf) -> Any:
    return Parameter(default, partial(check_integer, low=low, high=high))


def number(default: float | None, low: float, high: float = math.inf, *, above: bool = False) -> Any:
    return Parameter(default, partial(check_number, low=low, high=high, above=above))


def row_count(default: int | None, low: int = 2, high: float = math.inf) -> Any:
    """`n_rows`, which may also be "all"."""

    def check(name: str, value: Any) -> None:
        if not (isinstance(value, str) and value == "all"):
            check_integer(f'{name}, unless it is "all",', value, low, high)

    return Parameter(default, check)


def choice(default: Any, choices: tuple[Any, ...] = (True, False)) -> Any:
    return Parameter(default, partial(check_choice, choices=choices))


def unchecked(default: Any) -> Any:
    """One that the method checks itself, in `_check_params`."""
    return Parameter(default)


def declared(kind: type) -> dict[str, Parameter]:
    """The class's own parameters, then those that it inherits."""
    found: dict[str, Parameter] = {}
    for base in kind.__mro__:
        found |= {name: each for name, each in vars(base).items() if isinstance(each, Parameter) and name not in found}
    return found


def defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def constructor(kind: type, common: inspect.Signature) -> Callable[..., None]:
    """An `__init__` that only stores, as scikit-learn asks. It takes the `common` parameters and the declared ones."""
    hints = {name: hint for base in reversed(kind.__mro__) for name, hint in inspect.get_annotations(base).items()}
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    own = [keyword(name, default=one.default, annotation=hints.get(name, Any)) for name, one in declared(kind).items()]
    shared = [each for name, each in common.parameters.items() if name not in declared(kind)]
    signature = common.replace(parameters=sorted([*own, *shared], key=lambda each: each.kind))

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs)
        given.apply_defaults()
        for name, value in list(given.arguments.items())[1:]:
            setattr(self, name, value)

    vars(__init__)["__signature__"] = signature
    return __init__


def completed(written: Callable[..., None], inherited: inspect.Signature) -> Callable[..., None]:
    """A hand-written `__init__` that also takes the inherited parameters which it leaves out.

    scikit-learn finds an estimator's parameters in that signature, and cloning would lose the others.
    """
    own = inspect.signature(written).parameters
    missing = [
        each for name, each in inherited.parameters.items() if name not in own and each.default is not each.empty
    ]
    if not missing:
        return written

    @wraps(written)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = {each.name: kwargs.pop(each.name) for each in missing if each.name in kwargs}
        written(self, *args, **kwargs)
        for each in missing:
            setattr(self, each.name, given.get(each.name, vars(self).get(each.name, each.default)))

    named = [each for each in own.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    added = [each.replace(kind=each.KEYWORD_ONLY) for each in missing]
    vars(__init__)["__signature__"] = inspect.Signature([*named, *added])
    return __init__
