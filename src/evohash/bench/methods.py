"""What is compared: names, classes and configured instances, each under a name of its own."""

import ast
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evohash.bench import foreign
from evohash.bench.references import REFERENCE_RANKS, import_faiss
from evohash.hashers.base import Hasher
from evohash.hashers.names import CLASS_NAMES, import_class, is_own_method, method_of_class
from evohash.hashers.parameters import defaults
from evohash.hashers.registry import METHODS
from evohash.hashers.traits import is_standard, published_params
from evohash.runtime.parameters import check_name, did_you_mean

MAX_NAME_LENGTH = 60
SET_BY_THE_BENCHMARK = ("n_bits", "metric", "random_state", "n_jobs", "packed")
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Method:
    name: str  # in the reports
    family: str  # the registry's name, or the name of a user's class
    kind: type | None = None  # None for a Faiss reference
    params: dict[str, Any] = field(default_factory=dict)  # those that this configuration sets
    instance: Any = None  # if it was given as one
    lengths: tuple[int, ...] = ()  # that its instances state

    @property
    def is_users(self) -> bool:
        return self.kind is not None and is_own_method(method_of_class(self.kind))

    @property
    def is_foreign(self) -> bool:
        """Whether it is known only by `n_bits`, `fit` and `transform`."""
        return self.kind is not None and not is_standard(self.kind)

    @property
    def parameter_names(self) -> list[str]:
        if self.kind is None:
            return []
        if self.is_foreign:
            return foreign.parameter_names(self.kind, self.instance)
        return [name for name in inspect.signature(self.kind).parameters if name not in SET_BY_THE_BENCHMARK] + [
            "as_published"
        ]


def listed(values: Any) -> list[Any]:
    is_one = isinstance(values, str | type) or hasattr(values, "fit") or not isinstance(values, Iterable)
    return [values] if is_one else list(values)


def check_name_text(name: Any, what: str) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise ValueError(f"Name {what} with 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}.")
    return name


def check_methods(given: Any) -> list[Method]:
    """A mapping gives the methods names of the user's choice."""
    if isinstance(given, Mapping):
        named = [replace(_method(one), name=check_name_text(name, "a method")) for name, one in given.items()]
        return _with_default_lengths(named)
    entries: list[Any] = []
    for entry in listed(given):
        names = list(CLASS_NAMES) if isinstance(entry, str) and entry.strip().lower() == "all" else [entry]
        entries += map(_method, names)
    entries = _with_default_lengths(entries)
    by_name: dict[str, Method] = {}
    for method in (_told_apart(one, [other for other in entries if other.family == one.family]) for one in entries):
        earlier = by_name.setdefault(method.name, method)
        is_repeat = earlier.kind is method.kind and (earlier.instance is None) == (method.instance is None)
        if not is_repeat or (method.is_foreign and not _same(_state(earlier.instance), _state(method.instance))):
            raise ValueError(
                f"Two of the methods would both be called {method.name!r}. "
                "Name them yourself, as in methods={'first': ..., 'second': ...}."
            )
        by_name[method.name] = replace(earlier, lengths=earlier.lengths + method.lengths)
    return list(by_name.values())


def _state(instance: Any) -> dict[str, Any]:
    """Instances that differ only in their length are one method."""
    return {name: value for name, value in getattr(instance, "__dict__", {}).items() if name != "n_bits"}


def _method(entry: Any) -> Method:
    if isinstance(entry, str):
        return _spelled(entry)
    kind, instance = (entry, None) if isinstance(entry, type) else (type(entry), entry)
    family = kind.__name__ if is_own_method(name := method_of_class(kind)) else name
    if not is_standard(kind):
        foreign.check_usable(kind, instance)
        return Method(family, family, kind, {}, instance, _stated_lengths(instance))
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    changed = {name: value for name, value in _values(instance).items() if not _same(value, defaults[name])}
    return Method(family, family, kind, changed, instance, _stated_lengths(instance))


def _stated_lengths(instance: Any) -> tuple[int, ...]:
    """An instance's `n_bits`, unless that is the default of its class."""
    is_stated = instance is not None and instance.n_bits != defaults(type(instance)).get("n_bits")
    return (instance.n_bits,) if is_stated else ()


def _with_default_lengths(methods: list[Method]) -> list[Method]:
    """Beside an instance of another length, the default length of its class is meant too."""
    stating = {method.family for method in methods if method.lengths}
    return [
        replace(one, lengths=(one.instance.n_bits,)) if one.instance is not None and one.family in stating else one
        for one in methods
    ]


def _spelled(text: str) -> Method:
    """From "itq", "itq(n_rounds=5)" or "module:Class"."""
    word, bracket, rest = text.partition("(")
    if is_own_method(word):
        method = _method(import_class(word))
    elif "." in word:
        raise ValueError(f"Unknown method {word!r}. Write your own as module:Class or file.py:Class.")
    elif (name := check_name("method", word, [*CLASS_NAMES, *REFERENCE_RANKS, "all"])) == "all":
        raise ValueError('"all" takes no name and no parameters of its own.')
    else:
        method = Method(name, name, METHODS.get(name))
    if method.kind is None:
        import_faiss()
    if not bracket:
        return method
    try:
        call = ast.parse(f"method({rest}".strip(), mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not all(word.arg for word in call.keywords):
            raise SyntaxError
        params = {str(word.arg): _literal(word.value) for word in call.keywords}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"Cannot read {text!r}. Write a method's parameters as in itq(n_rounds=5).") from None
    check_parameter_names(method, params)
    return replace(method, name=_with_settings(method.family, params), params=params)


def _literal(node: ast.expr) -> Any:
    return _WORDS.get(node.id.lower(), node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)


def check_parameter_names(method: Method, names: Iterable[str]) -> None:
    known = method.parameter_names
    for name in names:
        if name in SET_BY_THE_BENCHMARK and name not in known:
            raise ValueError(f"{name} is set for the whole benchmark, not as a method's parameter.")
        if name not in known:
            hint = did_you_mean(name, known) if known else "It takes none."
            raise ValueError(f"{method.family} has no parameter {name!r}. {hint}")


def _values(instance: Any) -> dict[str, Any]:
    if instance is None:
        return {}
    if not (isinstance(instance, Hasher) and is_standard(type(instance))):
        return {name: getattr(instance, name) for name in foreign.parameter_names(type(instance), instance)}
    return {name: value for name, value in instance.get_params(deep=False).items() if name not in SET_BY_THE_BENCHMARK}


def _same(first: Any, second: Any) -> bool:
    return first is second or foreign.shown(first) == foreign.shown(second)


def _told_apart(method: Method, family: list[Method]) -> Method:
    """An instance among others of its class is named by the parameters in which they differ."""
    if method.instance is None or len(family) == 1:
        return method
    values = [_values(other.instance) for other in family if other.instance is not None]
    own = _values(method.instance)
    varied = {name: value for name, value in own.items() if not all(_same(value, one.get(name)) for one in values)}
    if method.is_foreign:
        return replace(method, name=_with_settings(method.family, varied if len(values) > 1 else own))
    published = [_published_part(other) for other in family]
    explained = {name for part in published for name in part}
    named = {name: value for name, value in varied.items() if name not in explained} if len(values) > 1 else {}
    named |= {name: value for name, value in method.params.items() if name in varied or len(values) == 1}
    if own_published := _published_part(method):
        named = {"as_published": True} | {name: value for name, value in named.items() if name not in own_published}
    # A value of a sweep that happens to be the default must hold like the others.
    return replace(method, name=_with_settings(method.family, named), params=method.params | varied)


def _published_part(method: Method) -> dict[str, Any]:
    """The published settings that an instance has, if it has all but those that set a budget."""
    if method.instance is None or method.kind is None:
        return {}
    published, own = published_params(method.kind), _values(method.instance)
    kept = {name: value for name, value in published.items() if _same(value, own[name])}
    return kept if published.keys() - kept.keys() <= {"population_size", "n_generations", "n_clusters"} else {}


def _with_settings(family: str, params: Mapping[str, Any]) -> str:
    words = [f"{name}={foreign.shown(value)}" for name, value in params.items()]
    return " ".join(f"{family}({', '.join(words)})".split()) if words else family


def with_params(methods: list[Method], params: Any) -> list[Method]:
    """A mapping under a method's name is for that method. Any other value is for every method that has it.

    What a configuration sets itself comes first.
    """
    if not isinstance(params, Mapping):
        raise ValueError(f"params must be a dict such as {{'itq': {{'name': value}}}}, not {params!r}.")
    chosen: dict[str, dict[str, Any]] = {method.name: {} for method in methods}
    for name, value in sorted(params.items(), key=lambda item: isinstance(item[1], Mapping)):
        if isinstance(value, Mapping):
            for method in _called(name, methods):
                check_parameter_names(method, value)
                chosen[method.name] |= value
        elif takers := [method for method in methods if name in method.parameter_names]:
            for method in takers:
                chosen[method.name][name] = value
        elif name in SET_BY_THE_BENCHMARK:
            raise ValueError(f"{name} is set for the whole benchmark, not as a method's parameter.")
        else:
            choices = sorted({other for method in methods for other in method.parameter_names})
            raise ValueError(
                f"None of the methods has a parameter {name!r}. {did_you_mean(name, choices) * bool(choices)}"
            )
    return [replace(method, params=chosen[method.name] | method.params) for method in methods]


def _called(name: Any, methods: list[Method]) -> list[Method]:
    def spelling(text: Any) -> str:
        return str(text).strip().lower().replace("_", "-")

    found = [one for one in methods if one.kind and spelling(name) in (spelling(one.name), spelling(one.family))]
    if not found:
        known = check_name("method", name, [*CLASS_NAMES, *REFERENCE_RANKS, *(one.name for one in methods)])
        raise ValueError(f"There are parameters for {known}, which takes none or is not among the methods.")
    return found
