"""A text file as rows of cells, and the separator that makes the most sense of it."""

import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from pathlib import Path
from statistics import median_high, median_low
from typing import Any

from evohash.files.opening import MAX_LINE_CHARACTERS, lines
from evohash.files.spelling import VECTOR_START, is_number, vector_cells, vector_length

HEAD_ROWS = 100
# In order of preference where two fit equally well. A line break stands for a file of one column, and the colon is
# for lines such as 7:[0.1,0.2].
SEPARATORS = "\n\t;|,: "

Row = tuple[int, list[str]]  # a line number and its cells

# Lists and TSV files are often written with no quoting. A quotation mark that cannot open a cell is then text.
_STRAY_QUOTE = {
    "\n": re.compile(r'^(?!\s*"([^"]|"")*"\s*$)'),
    "\t": re.compile(r'^"([^"]*\t[^"]*)?$|^"\t|\t"\t|(^|\t)"[^"\t]*"[^"\t\n]'),
}
_AFTER_A_TIME = re.compile(r"\d\d[,;| ].*\.")  # the rest of "10:30,0.1,0.2"


def _own_csv_parser() -> Any:
    """A second instance of the standard library's parser, as its limit on a cell's length is the host program's."""
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_CHARACTERS)
    return module


_csv = _own_csv_parser()


def rows(path: Path, separator: str) -> Generator[Row, None, None]:
    """The rows that hold anything."""
    source, stray = lines(path), _STRAY_QUOTE.get(separator)
    for number, line in source:
        if separator == " ":  # no quoting, and only ASCII spaces: " and a no-break space are words in GloVe's files
            cells = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
        elif '"' not in line or (stray and stray.search(line)):
            cells = line.rstrip("\n").split(separator)
        else:
            cells = _unquoted_cells(number, chain([line], (text for _, text in source)), separator)
        if "[" in line or "{" in line or "(" in line:
            cells = _join_brackets(cells, separator, len(cells) if "[" in line else 8)
        if any(map(str.strip, cells)):
            yield number, cells


def _unquoted_cells(number: int, source: Iterator[str], separator: str) -> list[str]:
    if separator == "\n":
        return [next(source).strip()[1:-1].replace('""', '"')]
    try:
        return next(_csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True))
    except _csv.Error as error:
        raise QuotingError(f"line {number:,} has a quotation mark that is not closed or is misplaced.") from error


class QuotingError(ValueError):
    """The file cannot be split at this separator."""


def _join_brackets(cells: list[str], separator: str, within: int) -> list[str]:
    """Put vectors together again that stood in brackets without quotes, and began `within` so many cells."""
    for start, cell in enumerate(map(str.strip, cells[:within])):
        if cell in ("[", "{", "(") or (VECTOR_START.match(cell) and not any(mark in cell for mark in "]})")):
            end = next((end for end in range(start, len(cells)) if cells[end].rstrip()[-1:] in tuple("]})")), start)
            if vector_length(joined := separator.join(cells[start : end + 1])):
                return [*cells[:start], joined, *_join_brackets(cells[end + 1 :], separator, within)]
    return cells


def head(path: Path, separator: str) -> list[Row]:
    """The first rows, but few of them if they are long."""
    found, size = [], 0
    with closing(rows(path, separator)) as source:
        for row in islice(source, HEAD_ROWS):
            found.append(row)
            if (size := size + sum(map(len, row[1]))) > 200_000 and len(found) >= 12:
                break
    return found


def count_numbers(cells: list[str]) -> int:
    if len(cells) == 1 and not VECTOR_START.match(cells[0].strip()):  # perhaps a line that another separator cuts
        return int(is_number(cells[0]) and len(vector_cells(cells[0])) < 4)
    return sum(is_number(cell) or vector_length(cell) for cell in cells)


def usual_width(found: list[list[str]]) -> int:
    """The commonest number of cells in a row; the larger of two that are equally common."""
    widths = Counter(map(len, found))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _cuts_a_cell(cells: list[str], separator: str) -> bool:
    """Whether a bare vector is rather the rest of a line cut within a cell: "row 7,0.1,0.2", or "0,5;1;2"."""
    for cell in cells:
        parts = re.split(r"[,;|]" if separator == " " else r"[;|]", cell.strip())
        is_bare = len(parts) > 2 and is_number(parts[1]) and not VECTOR_START.match(cell.strip())
        if is_bare and (separator == " " or vector_length(cell)):
            cut_before = cell is not cells[0] and "." not in parts[0]
            cut_after = cell is not cells[-1] and (separator == " " or "." not in parts[-1])
            if cut_before or cut_after:
                return True
    return False


def _fit(found: list[list[str]], separator: str) -> tuple[bool, int, bool, bool] | None:
    """Whether a header is cut as the data is, how many numbers are uncovered, and whether the rows are alike."""
    tail = [row for row in found[len(found) // 2 :] if not row[0].startswith("#")][-9:] or found
    width, counts = usual_width(tail), list(map(count_numbers, tail))
    regular = sum(len(row) == width for row in tail) > len(tail) / 2
    has_columns = regular and width > 1 and separator != " "
    has_header = has_columns and any(len(row) == width and all(row[1:]) and not count_numbers(row) for row in found[:9])
    if separator == ":" and not any(vector_length(row[-1]) and not _AFTER_A_TIME.match(row[-1]) for row in tail):
        return None
    if separator in " ," and not has_header and any(_cuts_a_cell(row, separator) for row in tail):
        return None
    return has_header and median_low(counts) > 0, median_high(counts), has_columns, regular and width == 1


def find_separator(path: Path, separators: str) -> str:
    fits, failures = {}, {}
    for separator in separators:
        try:
            found = [cells for _, cells in head(path, separator)]
        except QuotingError as error:
            failures[separator] = error
            continue
        if not found:
            raise ValueError("it is empty.")
        is_prose = separator == " " and median_low(len(row) - count_numbers(row) for row in found[-9:]) > 1
        if not (failures and is_prose) and (fit := _fit(found, separator)):
            fits[separator] = fit
    best = max(fits, key=fits.__getitem__)
    if failures and not any(fits[best][:3]) and any(separator in str(head(path, "\n")[0][1]) for separator in failures):
        raise failures.get(",") or next(iter(failures.values()))
    return best
