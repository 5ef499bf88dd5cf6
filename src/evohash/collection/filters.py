"""`where`, checked and turned into a tree of tests."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from evohash.collection.storage.manifest import FieldsEntry
from evohash.files.fields import Kind, kind_of, plain_value
from evohash.files.written_values import UnreadableError, is_first_way, readings
from evohash.runtime.parameters import ArgumentError, did_you_mean
from evohash.runtime.wording import note

MAX_DEPTH = 32
MAX_TESTS = 10_000
MAX_LISTED_VALUES = 1_000_000

RANGES = ("$gt", "$gte", "$lt", "$lte")
OPERATORS = ("$eq", "$ne", *RANGES, "$in", "$nin", "$contains", "$exists", "$not")
_NOUNS = {"boolean": "booleans", "date": "dates", "list": "lists", "number": "numbers", "text": "text"}
_PERIOD = re.compile(r"([0-9]{4})(?:-?([0-9]{2})([0-9]{2})?)?")


class Typed(str):
    """Text from a command line, which stands for a value of whatever kind the field holds."""


class Lenient(dict):
    """A `where` in which an unknown field matches nothing, with a note. A test that would then match all is refused."""


class Test(NamedTuple):
    """Of one field's values of one `kind`, by an operand of the kind `given`. Text can stand for numbers and dates.

    The operand of "$in" is a set, and "$exists" has none.
    """

    field: int
    kind: Kind
    operator: str
    given: str = ""
    operand: Any = None


class Group(NamedTuple):
    """All of the parts, any, "$not" the only one, or the first "$but" not the second. An empty "$or" has no row."""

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
    """Without `fields`, any name passes for a field that no row has. One that `removes` excludes no empty list."""
    return _Parser(fields, removes, isinstance(where, Lenient)).conditions(where, 1, False)


def meaning(text: str, name: str) -> Any:
    """The number or date that an operand spells, or None."""
    style, first, second = readings(text)
    if style.kind not in ("number", "date"):
        return None
    try:
        return first if is_first_way([style], style.kind) else second
    except UnreadableError as error:
        raise refusal(f"compares the field {name!r} with {text!r}, which {error}.") from None


def _group(operator: str, parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Group(operator, tuple(parts))


def _not(part: Filter) -> Filter:
    return Group("$not", (part,))


def _exists(field: int, held: tuple[Kind, ...]) -> Filter:
    return _group("$or", [Test(field, kind, "$exists") for kind in held])


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


class _Parser:
    def __init__(self, fields: FieldsEntry | None, removes: bool, is_lenient: bool) -> None:
        self.fields, self.removes, self.is_lenient, self.n_tests, self.n_values = fields, removes, is_lenient, 0, 0

    def conditions(self, where: Any, depth: int, is_negated: bool) -> Filter:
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
                parts.append(_group(key, [self.conditions(part, depth + 1, is_negated) for part in value]))
            elif key == "$not":
                parts.append(_not(self.conditions(value, depth + 1, not is_negated)))
            elif isinstance(key, str) and key.startswith("$"):
                raise refusal(f"has {key!r} where a field's name, $and, $or or $not must stand.")
            elif isinstance(value, Mapping) and not value:
                raise refusal(f"has an empty test of the field {key!r}. Give an operator and a value.")
            else:
                for operator, given in value.items() if isinstance(value, Mapping) else [("$eq", value)]:
                    if operator == "$not":
                        parts.append(_not(self.conditions({key: given}, depth + 1, not is_negated)))
                    else:
                        parts.append(self._test(key, operator, given, is_negated))
        return _group("$and", parts)

    def _test(self, name: Any, operator: Any, given: Any, is_negated: bool) -> Filter:
        if operator not in OPERATORS:
            if self.fields and (nested := f"{name}.{operator}") in self.fields.numbers:
                raise refusal(f"has {operator!r} where an operator must stand. The field is called {nested!r}.")
            raise refusal(f"has the unknown operator {operator!r}. {did_you_mean(str(operator), OPERATORS)}")
        values = self._values(name, operator, given)
        if self.removes and not values and operator == ("$in" if is_negated else "$nin"):
            raise refusal(f"excludes an empty list, which would remove every row with the field {name!r}.")
        is_unknown = self.fields is not None and name not in self.fields.numbers
        if self.is_lenient and is_unknown and is_negated == (operator == "$exists" and not values[0]):
            note(f"No row has the field {name!r}, so its test matches none.")
            return _not(Group("$or", ())) if is_negated else Group("$or", ())
        number = field_number(self.fields, name, "where") if self.fields else 0
        held = self.fields.kinds[number][1] if self.fields else ()
        if operator == "$exists":
            return _exists(number, held) if values[0] else _not(_exists(number, held))
        if operator == "$contains" and held and "list" not in held:
            raise refusal(f"has $contains, which finds an item of a list, but the field {name!r} holds no lists.")
        operands: dict[tuple[Kind, str], list[Any]] = {}
        for value in values if held not in ((), ("list",)) else ():
            if not (own := _operands(name, held, operator, value)):
                nouns = " and ".join(_NOUNS[kind] for kind in held)
                hint = " Give a whole date, as in 2024-01-31." * ("date" in held)
                raise refusal(f"compares the field {name!r}, which holds {nouns}, with {value!r:.60}.{hint}")
            for kind, operand in own:
                operands.setdefault((kind, "typed" if type(operand) is Typed else kind_of(operand)), []).append(operand)
        if operator in RANGES:
            tests = [Test(number, kind, operator, given, own[0]) for (kind, given), own in operands.items()]
        else:
            tests = [Test(number, kind, "$in", given, frozenset(own)) for (kind, given), own in operands.items()]
        found = _group("$or", [*tests])
        return Group("$but", (_exists(number, held), found)) if operator in ("$ne", "$nin") else found

    def _values(self, name: Any, operator: str, given: Any) -> list[Any]:
        takes_list = operator in ("$in", "$nin")
        if takes_list != _is_list(given):
            wanted = "a list" if takes_list else "one value"
            hint = "" if takes_list else " Several go after $in or $nin."
            raise refusal(f"needs {wanted} for {operator} of the field {name!r}, not {given!r:.60}.{hint}")
        listed = given[: MAX_LISTED_VALUES + 1] if isinstance(given, range) else given if takes_list else [given]
        self.n_tests, self.n_values = self.n_tests + 1, self.n_values + len(listed)
        if self.n_tests > MAX_TESTS or self.n_values > MAX_LISTED_VALUES:
            raise refusal(f"may have at most {MAX_TESTS:,} tests and {MAX_LISTED_VALUES:,} values.")
        try:
            values = [value if type(value) is Typed else plain_value(value) for value in listed]
        except ValueError as error:
            raise refusal(f"cannot test the field {name!r}: it {error}") from None
        if None in values:
            raise refusal(f'compares the field {name!r} with a missing value. Give a value, or {{"$exists": False}}.')
        if list in set(map(type, values)):
            raise refusal(f"needs single values in the list after {operator} of the field {name!r}.")
        if operator == "$exists" and not isinstance(values[0], bool):
            raise refusal(f"needs true or false for $exists of the field {name!r}, not {given!r:.60}.")
        if operator in RANGES and isinstance(values[0], bool):
            raise refusal(f"has {operator} for the field {name!r}, but booleans have no order. Use $eq.")
        return values


def _operands(name: str, held: tuple[Kind, ...], operator: str, value: Any) -> list[tuple[Kind, Any]]:
    """The kinds of the field's values that the value is compared with, and what it is for each."""
    if not isinstance(value, str):
        kind = kind_of(value)
        reads_text = kind == "date" or (kind == "number" and (operator in RANGES or "number" not in held))
        return [(each, value) for each in held if each == kind or (each == "text" and reads_text)]
    operands: list[tuple[Kind, Any]] = [("text", value)] if "text" in held else []
    is_typed, is_range = type(value) is Typed, operator in RANGES
    if is_typed and not is_range and "boolean" in held and value.lower() in ("true", "false"):
        operands.append(("boolean", value.lower() == "true"))
    reads_number = "number" in held and (is_typed or (is_range and "text" in held))
    if "date" in held and (period := _PERIOD.fullmatch(value)) and (period[3] or operator in ("$gte", "$lt")):
        with suppress(ValueError):  # a year or a month begins on its first day
            return [*operands, ("date", date(*(int(part or 1) for part in period.groups())))]
    if "date" in held or reads_number:
        try:
            meant = meaning(value, name)
        except ArgumentError:
            if is_range or not operands:
                raise
            return operands
        if isinstance(meant, date):
            operands += [("date", meant)] * ("date" in held)
        elif meant is not None and reads_number:
            if "%" in value:
                raise refusal(f"compares the field {name!r} with {value!r}. Give the number as the field holds it.")
            operands.append(("number", meant))
        elif is_range and readings(value)[0].kind in ("number", "numeric"):
            return []
    return operands
