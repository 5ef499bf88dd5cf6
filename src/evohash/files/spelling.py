"""What one cell of text holds: a number in any country's spelling, a vector, or numbers that we cannot read."""

import re
from collections.abc import Iterable

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_DIGITS = r"[0-9]+(?:[.,' \xa0\u202f][0-9]{3})*(?:[.,][0-9]*)?|[.,][0-9]+"
_NUMBER = re.compile(rf"[-+\u2212]?(?:(?:{_DIGITS})(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*")

VECTOR_START = re.compile(r"(?:array\(|tensor\()?[\[({]+\s*(?:np\.\w+\()?[-+]?(?:\.?[0-9]|nan|inf)")
_BARE_VECTOR_START = re.compile(r"(?:(?:[-+.\deE]+, ?){3}|(?:[-+.\deE]+ +){3}|(?:[-+.,\deE]+ ?[;|] ?){2})[-+.\d]")
_INNER_LISTS = re.compile(r"[\d\]], ?\[|\]\s*\[")  # a matrix, or Spark's (size, [places], [values])
_WRAPPING = re.compile(r"^(?:array\(|tensor\()|np\.\w+\(|,\s*dtype=[\w.]+")
_PUNCTUATION = str.maketrans("[](){},;|", " " * 9)
_LONE_NUMBER = re.compile(r"(?<![a-z\d.-])-?\d+(\.\d+)?(?:e[-+]?\d+)?(?![a-z\d.-])", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def _shown_mark(cell: str) -> str | None:
    """The decimal mark that the cell proves. "1,234" and "1.234" prove none."""
    marks = re.findall(r"[.,]", cell)
    if not marks or (len(marks) == 1 and _THOUSANDS.fullmatch(cell.strip().replace("\u2212", "-"))):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove, or None."""
    marks = [_shown_mark(cell) for cell in cells if is_number(cell)]
    return max(".,", key=marks.count) if any(marks) else None


def to_float(cell: str, mark: str | None) -> float:
    """Never a guess between a decimal comma and one between thousands. The error completes "line 3, column 2 ..."."""
    text = cell.strip().replace("\u2212", "-")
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


def vector_cells(cell: str) -> list[str]:
    """The parts of "[1, 2]", "{1,2}", "1|2" or NumPy's "[1. 2.]"."""
    if "(" in cell:
        cell = _WRAPPING.sub("", cell.strip())
    if ";" in cell or "|" in cell:  # the commas are then decimal commas
        cell = cell.replace(",", ".")
    return cell.translate(_PUNCTUATION).split()


def vector_length(cell: str) -> int:
    """How many values the cell holds if it is a vector, else 0."""
    cell = cell.strip()
    bracketed = VECTOR_START.match(cell) and cell[-1] in "])}"
    if cell.count("[") > 1 and _INNER_LISTS.search(cell):
        return 0
    if not bracketed and (not _BARE_VECTOR_START.match(cell) or is_number(cell)):
        return 0
    parts = vector_cells(cell)
    if len(parts) == 1 and cell[0] != "[":  # (5) is an accountant's negative number
        return 0
    checked = parts[:8] if bracketed else parts  # without brackets, it may be the part of a line before a word
    return len(parts) if all(is_number(part) or part == "..." for part in checked) else 0


def hidden_numbers(cell: str) -> int:
    """How many numbers there are in a cell that is mostly numbers, however they are arranged. A date has none."""
    cell = cell[:2000]
    fractions = _LONE_NUMBER.findall(cell)
    if len(fractions) < 8 and sum(map(bool, fractions)) < 2:
        return len(cell) // 16 if cell.startswith(("b'", 'b"', "\\x")) else 0
    return len(fractions) if sum(map(str.isalpha, cell)) < 3 * sum(map(str.isdigit, cell)) else 0
