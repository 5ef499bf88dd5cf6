"""CSV, TSV, GloVe and word2vec text. The standard library splits the lines; we find the separator and the header.

The separator is the one that cuts most lines alike and uncovers numbers. The header is the first line above the
numbers that names them. Every line below it is a row, or an error that names the line.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec, module_from_spec
from itertools import islice
from pathlib import Path
from statistics import median_high, multimode
from typing import Any

import numpy as np

from evohash.files.column_names import is_heading, name_pattern
from evohash.files.opening import MAX_LINE_CHARACTERS, lines
from evohash.files.sheet import Batch, Column, Sample, Sheet, column_of, in_batches, reservoir
from evohash.files.spelling import VECTOR_START, decimal_mark, is_missing, is_number, vector_length
from evohash.runtime.wording import counted

HEAD_CHARACTERS = 300_000
# In order of preference. The colon is for lines such as 7:[0.1,0.2]. In a list, a line break stands for one column.
SEPARATORS = "\t;|:, "
# Lists, TSV and word vectors are often written with no quoting, which a quotation mark in such a place shows.
_STRAY_QUOTE = {
    "\n": re.compile(r'^(?!\s*"([^"]|"")*"\s*$)'),
    "\t": re.compile(r'^"([^"]*\t[^"]*)?$|^"\t|\t"\t|(^|\t)"[^"\t]*"[^"\t\n]'),
    " ": re.compile(r'^(?!.*"[^"]+"\s)|"\S*"\S'),
}
_NAME = re.compile(r"(?!#\S+[!?]|.*\d\.\d.*\d\.\d).*[^\W\d]", re.DOTALL)

Row = tuple[int, list[str]]  # the number of its first line, and its values

# A second instance of the csv module's parser, since its limit on a value's length is the host program's to set.
_spec: Any = find_spec("_csv")
_csv = module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE_CHARACTERS)


class TextSheet(Sheet):
    """A table of vectors or, given `is_known` for the names in its header, a list, which may have no numbers."""

    spells_values = True

    def __init__(self, path: Path, is_known: Callable[[str], Any] | None = None, separators: str = SEPARATORS) -> None:
        self.path = path
        self.separator, head = _separator_and_head(path, separators, is_list=bool(is_known))
        self.is_quoted = _is_quoted(lines(path), self.separator)
        numbers, rows = map(list, zip(*head, strict=True))
        self.width = _usual_width(rows)
        self.row_size = (min if is_known else max)(map(_count_numbers, _tail(rows)))
        if not is_known and self.row_size == 0:
            raise ValueError("it has no rows of numbers. Check its separators, brackets and quotation marks.")
        self.promised = None if is_known else _word2vec_counts(rows[0], self.width)
        start, self.header = (1, []) if self.promised else self._find_header(rows, numbers, is_known)
        self.first_line = [*numbers, numbers[-1] + 1][start]
        self.names = self._names(rows[start:] or [self.header])
        self.width, self.lists_words = len(self.names), self.separator == " " and not self.header
        # A row may end early only where no number is lost, for then none can have slid left.
        ends = [place + 1 for row in _tail(rows[start:]) for place, value in enumerate(row) if _size(value)]
        self.least_width = max(ends, default=0) if self.header or not is_known else self.width

    def _find_header(self, rows: list[list[str]], numbers: list[int], is_known: Any) -> tuple[int, list[str]]:
        """The place of the first row, and the header. With no header, only comments are skipped."""
        filled = max(len(self._as_names(row)) for row in _tail(rows))
        if is_known and (place := _known_header(rows, filled, is_known)) is not None:
            return place + 1, rows[place]
        needed = [self.row_size if _is_comment(row) else self.row_size // 2 + 1 for row in rows]
        first = next((place for place, row in enumerate(rows) if _count_numbers(row) >= needed[place]), 0)
        data = self._as_names(rows[first])
        fitting = [row for row in rows[:first] if self.row_size and len(self._as_names(row)) <= self.width]
        if headers := [row for row in fitting if _names_numbers(self._as_names(row), data)]:
            header = max(headers, key=lambda row: (not _is_comment(row), any(map(is_heading, row))))
            return rows.index(header) + 1, header
        if not is_known and rows[first + 1 :] and self._numbers_the_columns(numbers[first], *rows[first : first + 2]):
            return first + 1, rows[first]
        return next((place for place, row in enumerate(rows[:first]) if not _is_comment(row)), first), []

    def _numbers_the_columns(self, line: int, row: list[str], below: list[str]) -> bool:
        """Whether a first line of numbers is a header: pandas' 0,1,2,... or wavelengths after "id"."""
        numbers, later = ([value.strip() for value in own if is_number(value)] for own in (row, below))
        plain = [float(value) for value in numbers if value.replace(".", "", 1).isdecimal()]
        counts = _is_a_run(numbers) and min(plain) <= 1 and (len(plain) > 1 or row == ["", "0"])
        if any(map(is_heading, self._as_names(row))) or (not row[0].strip() and below[0].strip()):
            return counts or (len(plain) == len(numbers) >= 8 and plain == sorted(set(plain)))
        if not counts or _is_a_run(later):
            return False
        is_pandas, has_fractions = plain == list(range(len(plain))), not "".join(later).replace("-", "").isdecimal()
        if len(plain) >= 16 or (is_pandas and has_fractions):
            return True
        if is_pandas or (len(plain) >= 5 and (has_fractions or plain == sorted(plain))):
            raise ValueError(
                f"line {line:,} is ambiguous: it may be a row, or number the columns. "
                "If it is a row, put a header such as f0,f1,... above it; if not, put one in its place."
            )
        return False

    def _as_names(self, row: list[str]) -> list[str]:
        names = [" ".join(value.split()) for value in row]
        if names and (names[0].startswith("# ") or (names[0] == "#" and self.separator == " ")):  # numpy.savetxt's
            names[:1] = filter(None, [names[0][2:]])
        while names and not names[-1]:
            names.pop()
        return names

    def _names(self, body: list[list[str]]) -> list[str]:
        names = self._as_names(self.header)
        used = min(max((p + 1 for row in _tail(body) for p, value in enumerate(row) if value), default=0), self.width)
        if len(self.header) == len(names) == used - 1 > 1:  # R gives its column of row names no heading
            firsts = [row[0] for row in body]
            if len(set(firsts)) == len(firsts) and not any("." in value and is_number(value) for value in firsts):
                names = ["", *names]
        if names and not (used <= max(len(names), len(self.header)) and len(names) <= max(map(len, body))):
            raise ValueError(f"its header has {counted(len(names), 'name')}, but line {self.first_line:,} has {used}.")
        return names + [""] * (self.width - len(names))

    def _rows(self) -> Iterator[Row]:
        for number, row in _split(lines(self.path), self.separator, self.is_quoted):
            if number >= self.first_line:
                if row == self.header:
                    raise ValueError(f"line {number:,} repeats the header. Remove it.")
                self.last_row = row
                yield number, row if len(row) == self.width else self._fitted(number, row)

    def _fitted(self, number: int, row: list[str]) -> list[str]:
        extra = len(row) - self.width
        if self.lists_words and extra > 0 and not any(re.match(r"-?\.?\d", part) for part in row[1 : extra + 1]):
            return [" ".join(row[: extra + 1]), *row[extra + 1 :]]  # some of GloVe's words hold spaces
        if any(map(str.strip, row[self.width :])) or len(row) < self.least_width:
            raise ValueError(
                f"line {number:,} has {counted(len(row), 'value')}, but the other lines have {self.width}. "
                "Mend or remove it: a title or a comment may stand only above a header."
            )
        return row[: self.width] + [""] * -extra

    def sample(self) -> Sample:
        drawn, row_numbers, n_rows = reservoir((row for _, row in self._rows()), self.row_size)
        if self.promised and self.promised[0] != n_rows:
            raise ValueError(f"its first line promises {self.promised[0]:,} vectors, but it has {n_rows:,}.")
        commas = [value for row in drawn for value in row if "," in value and len(value) < 40 and is_number(value)]
        everything = (value for row in drawn for value in row)
        self.decimal_mark = (decimal_mark(commas) or decimal_mark(everything)) if commas else None
        values = list(zip(*drawn, strict=True))
        columns = [column_of(name, own, self) for name, own in zip(self.names, values, strict=False)]
        if self.promised and self.promised[1] == self.width - 1:  # node2vec's words are all numbers
            columns[0] = Column("id", "text", values[0])
        return columns, row_numbers, n_rows

    def batches(self, places: list[int], *, plain: bool = False) -> Iterator[Batch]:
        for numbers, rows in in_batches(self._rows(), max(self.row_size, self.width)):
            columns = list(zip(*rows, strict=True))
            yield numbers, [columns[place] for place in places]


def _split(source: Iterable[str], separator: str, is_quoted: bool, *, strict: bool = True) -> Iterator[Row]:
    """The rows that hold anything."""
    texts = (text.replace("\t", " ").strip(" \n") for text in source) if separator == " " else source
    dialect = {"delimiter": separator.replace("\n", "\x1f"), "quotechar": '"' if is_quoted else None}
    reader, number = _csv.reader((line := text for text in texts), skipinitialspace=True, strict=strict, **dialect), 1
    try:
        for row in reader:
            if any(map(str.strip, row)) or line.strip() == '""':  # which is how pandas writes a gap in a lone column
                yield number, row
            number = reader.line_num + 1
    except _csv.Error as error:
        raise ValueError(f"line {number:,} has a quotation mark that is not closed or is misplaced.") from error


def _is_quoted(source: Iterable[str], separator: str) -> bool:
    stray = _STRAY_QUOTE.get(separator)
    return stray is None or not any('"' in line and stray.search(line) for line in source)


def _separator_and_head(path: Path, separators: str, is_list: bool) -> tuple[str, list[Row]]:
    """The separator, and the first rows as it cuts them."""
    start, size, heads = [], 0, {}
    for line in lines(path):
        start.append(line)
        if (size := size + len(line)) > HEAD_CHARACTERS and len(start) >= 12:
            break
    for mark in separators:
        rows = list(islice(_split(start, mark, _is_quoted(start, mark), strict=False), 100))
        heads[mark] = rows[:-1] if size > HEAD_CHARACTERS and len(rows) > 2 else rows  # the last may be cut short
    if not all(heads.values()):
        raise ValueError("it is empty.")
    ranks = {mark: _rank([row for _, row in head], mark, is_list) for mark, head in heads.items()}
    best = max(ranks, key=ranks.__getitem__) if any(ranks.values()) else "\n" if is_list else ","
    return best, heads[best]


def _rank(rows: list[list[str]], separator: str, is_list: bool) -> tuple[int, ...]:
    """Empty unless it cuts most rows alike and, but in a list, uncovers numbers. A space is the last resort."""
    tail, width = _tail(rows), _usual_width(rows)
    has_numbers = median_high(map(_count_numbers, tail)) > 0
    if sum(len(row) == width for row in tail) < len(tail) / 2 or not (has_numbers or is_list):
        return ()
    if (width == 1 or separator == ":") and not VECTOR_START.match(tail[-1][-1]):
        return ()
    if is_list and separator == " " and _spaces_lie_within_names(rows):
        return ()
    cuts_a_vector = VECTOR_START.match(tail[-1][0]) and not vector_length(tail[-1][0])
    return separator != " ", width > 1 and not cuts_a_vector, sum(len(row) == width for row in rows), has_numbers


def _names_numbers(names: list[str], data: list[str]) -> bool:
    """Whether the line has names above half the numbers of `data`, and is no damaged row like `doc1,failed`."""
    if len(names) < max(len(data) - 1, min(len(data), 2)) or any("." in name and is_number(name) for name in names):
        return False
    words = set(filter(_is_name, names))
    is_like_data = any(map(is_number, names)) or name_pattern(names[0]) == (name_pattern(data[0]) or ())
    if is_like_data and len(words) < (2 if any(map(is_heading, words)) else 4):
        return False
    names = [""] * (len(data) - len(names)) + names  # R gives its row names no heading
    above = [name for name, value in zip(names, data, strict=False) if _size(value)]
    return 2 * sum(name in words or name.isdecimal() for name in set(above)) >= max(len(above), 1)


def _known_header(rows: list[list[str]], width: int, is_known: Callable[[str], Any]) -> int | None:
    """Among text, a header shows only by its names. A name that comes again further down is a value."""
    is_below_titles = True
    for place, row in enumerate(rows[:30]):
        later = {value for other in rows[place + 1 :] if other != row or len(row) == 1 for value in other}
        known = sum(bool(is_known(value.strip("# "))) and value not in later for value in row)
        is_pandas = row == ["", *map(str, range(max(width - 1, 1)))]
        if len(row) >= width and (known > 1 or (is_below_titles and (known or is_pandas))):
            return place
        is_below_titles &= sum(map(bool, row)) < width or (len(row) == 1 and " " in row[0]) or _is_comment(row)
    return None


def _usual_width(rows: list[list[str]]) -> int:
    return max(multimode(map(len, _tail(rows))))


def _tail(rows: list[list[str]]) -> list[list[str]]:
    """Some of the first rows that lie below any title."""
    return rows[len(rows) // 2 :][-5:]


def _size(value: str) -> int:
    return is_number(value) or vector_length(value)


def _count_numbers(row: list[str]) -> int:
    return sum(map(_size, row))


def _is_name(value: str) -> bool:
    return bool(_NAME.match(value[:200])) and not (is_missing(value) or is_number(value) or VECTOR_START.match(value))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "sep=")) or row[0] == "#"


def _is_a_run(values: list[str]) -> bool:
    """Whether they are consecutive whole numbers, in any order."""
    return bool(values) and all(map(str.isdecimal, values)) and (np.diff(sorted(map(float, values))) == 1).all()


def _word2vec_counts(row: list[str], width: int) -> tuple[int, int] | None:
    """The counts of rows and dimensions in the first line, if that is what it holds."""
    found = re.fullmatch(r"(\d{1,18}) (\d{1,9})", " ".join(row).strip())
    return (int(found[1]), int(found[2])) if found and width > 2 and int(found[2]) in (width, width - 1) else None


def _spaces_lie_within_names(rows: list[list[str]]) -> bool:
    """Whether the lines are like "ankle boot" or "class 3", and unlike "1 0 2", "a b 1" or "cat.jpg 3"."""
    widths = set(map(len, _tail(rows)))
    number_after_id = len({row[0] for row in rows}) == len(rows) and is_number(rows[-1][-1])
    return not all(map(is_number, rows[-1])) and not (len(widths) == 1 and (widths == {3} or number_after_id))
