"""`where`, checked and turned into a tree of tests."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from evohash.collection.storage.manifest import FieldsEntry
from evohash.files.fields import Kind, kind_of, plain_value
from evohash.runtime.parameters import ArgumentError, did_you_mean

MAX_DEPTH = 32
MAX_TESTS = 10_000
MAX_LISTED_VALUES = 1_000_000

OPERATORS = ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin")
_NOUNS = {"boolean": "booleans", "date": "dates", "list": "lists", "number": "numbers", "text": "text"}


class Test(NamedTuple):
    """Of one field's values of one kind. The operand of "$in" and "$nin" is a set; "$eq" and "$ne" become those."""

    field: int
    kind: Kind
    operator: str
    operand: Any


class Group(NamedTuple):
    """All of the parts, or any. With none, "$or" holds for no row."""

    operator: str
    parts: tuple["Filter", ...]


Filter = Test | Group


def refusal(problem: str) -> ArgumentError:
    return ArgumentError("", "where", f" {problem}")


def field_number(fields: FieldsEntry, name: Any, argument: str) -> int:
    if not isinstance(name, str) or name not in fields.numbers:
        known = list(fields.numbers)
        choices = did_you_mean(str(name), known) if known else "The collection has no fields."
        raise ArgumentError("", argument, f" names the unknown field {name!r}. {choices}")
    return fields.numbers[name]


def parse_filter(where: Any, fields: FieldsEntry | None, *, removes: bool = False) -> Filter:
    """Without `fields`, only the form is checked, and no row matches. One that `removes` may have no empty $nin."""
    return _Parser(fields, removes).conditions(where, 1)


def _group(operator: str, parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Group(operator, tuple(parts))


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


class _Parser:
    def __init__(self, fields: FieldsEntry | None, removes: bool) -> None:
        self.fields, self.removes, self.n_tests, self.n_values = fields, removes, 0, 0

    def conditions(self, where: Any, depth: int) -> Filter:
        if depth > MAX_DEPTH:
            raise refusal(f"is nested more than {MAX_DEPTH} deep. Put the conditions side by side in one list.")
        if not isinstance(where, Mapping):
            raise refusal(f'must be made of dicts such as {{"year": {{"$gte": 2020}}}}, not {where!r:.60}.')
        if not where:
            raise refusal("has an empty condition. Name a field to test.")
        parts = []
        for key, value in where.items():
            if key in ("$and", "$or"):
                if not isinstance(value, list | tuple) or not value:
                    raise refusal(f"needs a list of one or more conditions after {key}, not {value!r:.60}.")
                parts.append(_group(key, [self.conditions(part, depth + 1) for part in value]))
            elif isinstance(key, str) and key.startswith("$"):
                raise refusal(f"has {key!r} where a field's name, $and or $or must stand.")
            elif not isinstance(value, Mapping):
                parts.append(self._test(key, "$eq", value))
            elif value:
                parts += [self._test(key, *item) for item in value.items()]
            else:
                raise refusal(f"has an empty test of the field {key!r}. Give an operator and a value.")
        return _group("$and", parts)

    def _test(self, name: Any, operator: Any, given: Any) -> Filter:
        if operator not in OPERATORS:
            raise refusal(f"has the unknown operator {operator!r}. {did_you_mean(str(operator), OPERATORS)}")
        values = self._values(name, operator, given)
        if self.fields is None:
            return Group("$or", ())
        number = field_number(self.fields, name, "where")
        by_kind: dict[Kind, list[Any]] = {kind: [] for kind in self.fields.kinds[number][1]}
        for value in values if by_kind else ():
            if kind_of(value) not in by_kind:
                held = " and ".join(_NOUNS[kind] for kind in by_kind)
                raise refusal(f"compares the field {name!r}, which holds {held}, with {value!r:.60}.")
            by_kind[kind_of(value)].append(value)
        if operator in ("$ne", "$nin"):
            return _group("$or", [Test(number, kind, "$nin", frozenset(own)) for kind, own in by_kind.items()])
        if operator in ("$eq", "$in"):
            return _group("$or", [Test(number, kind, "$in", frozenset(own)) for kind, own in by_kind.items() if own])
        return _group("$or", [Test(number, kind, operator, own[0]) for kind, own in by_kind.items() if own])

    def _values(self, name: Any, operator: str, given: Any) -> list[Any]:
        takes_list = operator in ("$in", "$nin")
        if takes_list != _is_list(given):
            wanted = "a list" if takes_list else "one value"
            hint = "" if takes_list else " Several go after $in or $nin."
            raise refusal(f"needs {wanted} for {operator} of the field {name!r}, not {given!r:.60}.{hint}")
        listed = list(given) if takes_list else [given]
        if self.removes and operator == "$nin" and not listed:
            raise refusal(f"has an empty list after $nin, which would remove every row with the field {name!r}.")
        self.n_tests, self.n_values = self.n_tests + 1, self.n_values + len(listed)
        if self.n_tests > MAX_TESTS or self.n_values > MAX_LISTED_VALUES:
            raise refusal(f"may have at most {MAX_TESTS:,} tests and {MAX_LISTED_VALUES:,} values.")
        try:
            values = list(map(plain_value, listed))
        except ValueError as error:
            raise refusal(f"cannot test the field {name!r}: it {error}") from None
        if None in values:
            raise refusal(f"compares the field {name!r} with a missing value, which matches no row. Give a value.")
        if operator not in ("$eq", "$ne", "$in", "$nin") and isinstance(values[0], bool):
            raise refusal(f"has {operator} for the field {name!r}, but booleans have no order. Use $eq.")
        return values
