"""Numbers and dates as people write them in text: $1,249.50, (12), 15%, 23/11/2024, 5 March 2024.

Some texts have two readings, as 1,234 and 01/02/2024 do. The *first way* has a decimal point, or the day first.
Each text has a `Style`, and the styles of a whole column settle the way, or show that nothing does.
"""

import re
from collections.abc import Collection
from datetime import date
from typing import Any, Literal, NamedTuple

from evohash.files.fields import from_iso
from evohash.files.spelling import is_missing

_LONGEST = 100
_NO_VALUE = re.compile(
    r"#(div/0!|[a-z]+[!?])|#{3,}|err:\d+|nat|<na>|\\n|0000-00-00[ 0:]*|[$€£]? ?[-\u2013\u2014]+", re.I
)
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019", "--'") | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}

_CURRENCY = r"[A-Z]{0,2}[$£¥\uffe5\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč"
_UNIT = re.compile(rf"^([-+(]?) ?({_CURRENCY}) ?| ?({_CURRENCY}|%)(?=[-)]?$)")
_PLAIN = re.compile(r"-?(?:(?:0|[1-9]\d{0,17})(\.(?:\d\d?|\d{4,}))?|(inf))", re.ASCII)
_SIGNED = re.compile(r"\((.+)\)|(.+)-|-(.+)|\+?(.+)")
_DIGITS = r"(?=\.?\d)([1-9]\d{0,2}([,' ])(?:\d{3}\2|\d\d,)*\d{3}|\d*)(\.\d*)?([eE][-+]?\d{1,3})?"
_NUMBER, _SWAPPED = re.compile(_DIGITS, re.ASCII), str.maketrans(".,", ",.")
# As a number, "007" would lose its zeros, "+41" its sign, and a long code its last digits.
_CODE = re.compile(r"\+[\d ]+|\d+e\d+|\d+([ .]\d{3}){2,}", re.I)
_NAME_OF_CODES = re.compile(r"version|firmware|phone|(\b|_)(ver|release|tel|fax|mobile)$", re.I)

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS, 1) for end in (3, 4, None)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?")
_YEAR_DIGITS = re.compile(r"\d{4}")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:T|,? (?:at )?)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
_DATES = [
    re.compile(_WEEKDAY + day + _TIME, re.I | re.ASCII)
    for day in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]+)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
        r"(?P<day>\d\d?)(?P<either>[-/.]) ?(?P<month>\d\d?)(?P=either) ?(?P<year>\d{4})",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
    )
]
_STARTS_AS_NUMBER = re.compile(rf"\W*(?:{_CURRENCY}|[vQ]|[^\W\d]{{1,3}}[. ]+|(?i:{'|'.join(_MONTH_NUMBERS)}))?\W*\d")
_TOKEN = re.compile(r"(?=.*\d[a-z]+\d.*[a-z])[0-9a-z]{8,}|(?=.*[a-f])[0-9a-f-]{8,}", re.I)  # a hash or a UUID
_ZEROS = str.maketrans("123456789", "0" * 9)

Kind = Literal["number", "date"]


class Style(NamedTuple):
    """How a text is written. "numeric" looks like a number or a date that we cannot read, as "12 kg" and "3/5/24" do.

    `way` is "first" or "second" if only that one reads it, "likely first" or "unclear" if the two differ.
    `unit` is a number's currency or "%", and "zone" for a date that has one.
    `shape` is "code" for a number whose spelling matters, "()" for one like (2019), "year" for one like 2019,
    "iso" for such a date, and for numeric text the text with 0 for each digit.
    """

    kind: Literal["missing", "number", "date", "numeric", "words and digits", "words"]
    way: str = ""
    unit: str = ""
    shape: str = ""


class UnreadableError(ValueError):
    """The text goes on from "holds '01/02/2024', which ". `style` is that of the value to name."""

    def __init__(self, style: Style, problem: str) -> None:
        super().__init__(problem)
        self.style = style


_ISO_STYLES = Style("date", shape="iso"), Style("date", unit="zone", shape="iso")
_WORDS, _MISSING = Style("words"), Style("missing")
_WHOLE, _YEAR, _FRACTION = Style("number"), Style("number", shape="year"), Style("number", "first")


def names_codes(name: str) -> bool:
    """Whether a field of this name holds versions or phone numbers, in which 1.10 is not 1.1."""
    return _NAME_OF_CODES.search(name) is not None


def readings(text: str) -> tuple[Style, Any, Any]:
    """The style, and the number or date in the first way and in the second, or None."""
    if len(text) > _LONGEST:
        return _WORDS, None, None
    if _ISO.fullmatch(text):
        try:
            value = from_iso(text)
            return _ISO_STYLES[getattr(value, "tzinfo", None) is not None], value, value
        except ValueError:
            pass
    elif found := _PLAIN.fullmatch(text):
        if found[1] or found[2]:
            return _FRACTION, float(text), None
        return _YEAR if len(text) == 4 else _WHOLE, int(text), int(text)
    text = " ".join(text.translate(_TYPOGRAPHY).split())
    if is_missing(text) or _NO_VALUE.fullmatch(text):
        return _MISSING, None, None
    if not re.search(r"\d", text):
        return _WORDS, None, None
    if both := _as_number(text) or (_as_date(text) if _YEAR_DIGITS.search(text) else None):
        return both
    if _TOKEN.fullmatch(text):
        return _WORDS, None, None
    if _STARTS_AS_NUMBER.match(text):
        return Style("numeric", shape=shape_of(text)), None, None
    return Style("words and digits"), None, None


def shape_of(text: str) -> str:
    return text.translate(_ZEROS)


def style_of(text: str) -> Style:
    return readings(text)[0]


def read(text: str, kind: Kind, is_first_way: bool) -> Any:
    """None if the text is no value of that kind. One that has a single reading gives that."""
    style, first, second = readings(text)
    if style.kind != kind:
        return None
    return first if second is None or (is_first_way and first is not None) else second


def is_first_way(styles: Collection[Style], kind: Kind, hint: str = "") -> bool:
    """How to read a column's values of that kind. `hint` is the way to take if none of them shows it."""
    own = sorted(style for style in styles if style.kind == kind)
    if kind == "number" and len(units := {style.unit: style for style in own if style.unit}) > 1:
        raise UnreadableError(units[max(units)], f"has another unit than the values in {min(units)}. Give all in one")
    if own and all(style.shape == "()" for style in own):
        raise UnreadableError(own[0], "may or may not be negative. Write numbers as in -1234.5")
    shown = {style.way for style in own} & {"first", "second"}
    for style in own if len(shown) != 1 else ():
        if (style.way == "unclear" and (shown or not hint)) or (
            style.way == "likely first" and (shown or hint == "second")
        ):
            problem = {
                "date": "is ambiguous: the day or the month may come first. Write dates year first, as in 2024-01-31",
                "number": "is ambiguous: its mark may be for decimals or thousands. Write numbers as in 1234.5",
            }
            raise UnreadableError(style, problem[kind])
    return "second" not in (shown or {hint})


def _way(first: Any, second: Any, is_first_likely: bool) -> str:
    if first is None or second is None:
        return "second" if first is None else "first"
    return "" if first == second else "likely first" if is_first_likely else "unclear"


def _as_number(text: str) -> tuple[Style, Any, Any] | None:
    found = _UNIT.search(text)
    unit, bare = (found[2] or found[3], text.replace(found[0], found[1] or "", 1)) if found else ("", text)
    if not (signed := _SIGNED.fullmatch(bare)):
        return None
    digits, sign = signed[signed.lastindex or 0], -1 if signed[4] is None else 1
    first, second = (_magnitude(each) for each in (digits, digits.translate(_SWAPPED)))
    if first is None and second is None:
        return None
    is_code = _CODE.fullmatch(text) or re.match(r"0\d", digits) or (type(first) is int and first >= 2**63)
    shape = "code" if is_code else "()" if signed.lastindex in (1, 2) and not unit and digits.isdigit() else ""
    way = _way(first, second, unit.endswith(("$", "£", "¥", "\uffe5")) or ("." in digits and unit in ("", "%")))
    return Style("number", way, unit, shape), first and sign * first, second and sign * second


def _magnitude(text: str) -> int | float | None:
    if not (found := _NUMBER.fullmatch(text)):
        return None
    text = re.sub("[,' ]", "", text)
    return float(text) if found[3] or found[4] else int(text)


def _as_date(text: str) -> tuple[Style, Any, Any] | None:
    if not (found := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)):
        return None
    day, either = int(found["day"]), found.groupdict().get("either")
    month = int(found["month"]) if found["month"].isdigit() else _MONTH_NUMBERS.get(found["month"].lower(), 0)
    first = _date(found, month, day)
    second = _date(found, day, month) if either else first
    if (value := first or second) is None:
        return None
    return (
        Style("date", _way(first, second, either == "."), "zone" if getattr(value, "tzinfo", 0) else ""),
        first,
        second,
    )


def _date(found: re.Match[str], month: int, day: int) -> date | None:
    text = f"{found['year']}-{month:02}-{day:02}"
    if found["hour"]:
        hour = int(found["hour"]) % 12 + 12 * (found["half"][0] in "pP") if found["half"] else int(found["hour"])
        text += f"T{hour:02}{found['rest']}{found['offset'] or 'Z' * bool(found['utc'])}"
    try:
        return from_iso(text)
    except ValueError:
        return None
