"""Checks of parameters, with one wording everywhere."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class ArgumentError(ValueError):
    """Made of three texts: before an argument's name, the name, and after it. A caller may know it by another."""

    def __str__(self) -> str:
        return "".join(self.args)

    def renamed(self, names: Mapping[str, str]) -> "ArgumentError":
        before, name, after = self.args
        return ArgumentError(before, names.get(name, name), after)


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_whole or not low <= int(value) <= high:
        bounds = f"of {low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> float:
    """A finite number from `low` to `high`; with `above`, `low` itself is left out."""
    is_number = isinstance(value, (float, Real)) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        bounds = (f"above {low}" if above else f"of at least {low}") + (f" and at most {high}" * (high < math.inf))
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    """Python's or NumPy's True or False, or 1 or 0. Text is refused, since "no" would count as true."""
    if not (isinstance(value, Integral) or type(value).__name__ == "bool") or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if not any(value is choice or value == choice for choice in choices):
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_name(kind: str, word: Any, choices: Sequence[str]) -> str:
    """The choice that `word` spells, in any letter case and with "_" for "-"."""
    name = str(word).strip().lower().replace("_", "-")
    if name not in choices:
        raise ValueError(f"Unknown {kind} {word!r}. {did_you_mean(name, choices)}")
    return name


def did_you_mean(word: str, choices: Sequence[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, then all of them."""
    nearest = get_close_matches(word, choices, n=1, cutoff=0.5)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(choices)}."
