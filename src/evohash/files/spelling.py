"""What a value of text holds: nothing, a number in any country's spelling, or a vector."""

import re
from collections.abc import Iterable
from typing import Any

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_DIGITS = r"[0-9]+(?:[.,' \xa0\u202f][0-9]{3})*(?:[.,][0-9]*)?|[.,][0-9]+"
_NUMBER = re.compile(rf"[-+\u2212]?(?:(?:{_DIGITS})(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*")

VECTOR_START = re.compile(r"(?:array\(|tensor\()?[\[({]+\s*(?:np\.\w+\()?[-+]?(?:\.?[0-9]|nan|inf)")
_BARE_VECTOR_START = re.compile(r"(?:(?:[-+.\deE]+, ?){3}|(?:[-+.\deE]+ +){3}|(?:[-+.,\deE]+ ?[;|] ?){2})[-+.\d]")
_INNER_LISTS = re.compile(r"[\d\]], ?\[|\]\s*\[")  # a matrix, or Spark's (size, [places], [values])
_WRAPPING = re.compile(r"^(?:array\(|tensor\()|np\.\w+\(|,\s*dtype=[\w.]+")
_PUNCTUATION = str.maketrans("[](){},;|", " " * 9)


def is_number(value: str) -> bool:
    return _NUMBER.fullmatch(value.strip()) is not None


def is_missing(value: str) -> bool:
    return value.strip().lower() in _MISSING


def _shown_mark(value: str) -> str | None:
    """The decimal mark that the value proves. "1,234" and "1.234" prove none."""
    marks = re.findall(r"[.,]", value)
    if not marks or (len(marks) == 1 and _THOUSANDS.fullmatch(value.strip().replace("\u2212", "-"))):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


def decimal_mark(values: Iterable[str]) -> str | None:
    """The mark that most values prove, or None."""
    marks = [_shown_mark(value) for value in values if is_number(value)]
    return max(".,", key=marks.count) if any(marks) else None


def to_float(value: str, mark: str | None) -> float:
    """Never a guess between a decimal comma and one between thousands. The error completes "line 3, column 2 ..."."""
    text = value.strip().replace("\u2212", "-")
    if text == "...":
        raise ValueError('holds "...": the vector was shortened when it was printed. Save it as a list.')
    if is_missing(text):
        raise ValueError(f"has no value{f' ({text})' if text else ''}. Fill it in or remove the row.")
    if not is_number(text):
        raise ValueError(f"holds {text[:40]!r}, which is not a number.")
    if mark is None and "," in text:
        raise ValueError(f"holds {text!r}: its comma may mark decimals or thousands. Save numbers as 1234.5.")
    units, point, fraction = text.partition(mark or ".")
    if groups := _THOUSANDS.fullmatch(units):
        # Among decimal commas, a lone 1.234 may as well come from a program that writes points.
        units = units if groups[1] == "." and not point and units.count(".") == 1 else units.replace(groups[1], "")
    if re.search(r"[.,' \xa0\u202f]", units + fraction):
        raise ValueError(f"holds {text!r}, but the other numbers have {mark or '.'!r} as their decimal mark.")
    return float(f"{units}.{fraction}" if point else units)


def vector_parts(value: str) -> list[str]:
    """The parts of "[1, 2]", "{1,2}", "1|2" or NumPy's "[1. 2.]"."""
    if "(" in value:
        value = _WRAPPING.sub("", value.strip())
    if ";" in value or "|" in value:  # the commas are then decimal commas
        value = value.replace(",", ".")
    return value.translate(_PUNCTUATION).split()


def vector_length(value: str) -> int:
    """How many values the value holds if it is a vector, else 0."""
    value = value.strip()
    bracketed = VECTOR_START.match(value) and value[-1] in "])}"
    if value.count("[") > 1 and _INNER_LISTS.search(value):
        return 0
    if not bracketed and (not _BARE_VECTOR_START.match(value) or is_number(value)):
        return 0
    parts = vector_parts(value)
    if len(parts) == 1 and value[0] != "[":  # (5) is an accountant's negative number
        return 0
    checked = parts[:8] if bracketed else parts  # without brackets, it may be the part of a line before a word
    return len(parts) if all(is_number(part) or part == "..." for part in checked) else 0


def plain_text(value: Any) -> str:
    """A value as text, with 3.0, "3,0" and "3e+00" as "3"."""
    text = "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()
    spelled = re.sub(r",(00?)$", r".\1", text.replace("\u2212", "-"))
    is_short = re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]{0,20})?([eE][-+]?[01]?[0-9])?", spelled)
    return str(int(float(spelled))) if is_short and float(spelled) % 1 == 0 and abs(float(spelled)) < 2**53 else text
