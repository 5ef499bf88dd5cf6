"""CSV, TSV, GloVe and word2vec text as people save them: where the data starts, and what its columns are called."""

from collections.abc import Callable, Iterator
from itertools import dropwhile
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from evohash.files import splitting
from evohash.files.column_names import is_id_name, is_label_name, is_row_name
from evohash.files.sheet import Batch, Column, Sheet, column_of, in_batches, reservoir, sample_size
from evohash.files.spelling import decimal_mark, is_missing, is_number
from evohash.files.splitting import Row, count_numbers, usual_width
from evohash.runtime.wording import note

_TOTALS = ("total", "totals", "grand total", "sum")


class TextSheet(Sheet):
    """Vectors are told from what stands above them by their numbers. A list may have none, but has `is_heading`."""

    pads_cells = spells_values = True

    def __init__(
        self, path: Path, is_heading: Callable[[str], Any] | None = None, separators: str = splitting.SEPARATORS
    ) -> None:
        self.path, self.is_heading, self.separator = path, is_heading, splitting.find_separator(path, separators)
        if is_heading and self.separator == " " and _spaces_lie_within_names(splitting.head(path, " ")):
            self.separator = "\n"
        line_numbers, head = map(list, zip(*splitting.head(path, self.separator), strict=True))
        tail = [row for row in head[len(head) // 2 :] if not row[0].startswith("# ")] or head
        counts = sorted(map(count_numbers, tail))
        self.usual_numbers, self.width = counts[len(counts) * 3 // 4], usual_width(tail)
        if is_heading:
            self.usual_numbers = min(map(count_numbers, [row for row in tail if not any(map(is_missing, row))] or tail))
        elif self.usual_numbers == 0:
            raise ValueError("it has no rows of numbers.")
        self.promised = None if is_heading else _word2vec_counts(head)
        start, self.header = self._find_header(head)
        body = [row for row in head[start:] if self._is_data(row)] or head[start:] or [self.header]
        self.first_line = line_numbers[start] if start < len(head) else line_numbers[-1] + 1
        self.width = usual_width(body)
        self.names = self._names(body)
        self.lists_words = self.separator == " " and not self.header
        # A row may end early only where no number is lost, for then nothing can have slid left.
        ends = [len(list(dropwhile(lambda cell: not count_numbers([cell, ""]), row[::-1]))) for row in body]
        self.least_width = 0 if is_heading else min(median_low(ends), self.width)

    def _is_data(self, row: list[str]) -> bool:
        """A row of data, sound or damaged, as opposed to a title, a comment or a header."""
        numbers, usual = count_numbers(row), self.usual_numbers
        if self.is_heading and row[0].startswith("#"):
            return row[0].rstrip() != "#" and not row[0].startswith("# ")
        if row[0].lstrip().startswith("#"):  # a hashtag, a word of GloVe or a spreadsheet's error, if numbers follow
            return numbers >= max(usual - 1, 1) and (len(row) < 3 * numbers or numbers >= usual)
        gaps = sum(is_missing(cell) for cell in row if cell.strip())
        words = sum(bool(cell.strip()) for cell in row) - gaps - numbers
        return usual == 0 or numbers + gaps > (0 if self.is_heading else min(words, usual / 2))

    def _find_header(self, head: list[list[str]]) -> tuple[int, list[str]]:
        """The place of the first row of data, and the header."""
        if self.promised:
            return 1, []
        for place, row in enumerate(head[:30] if self.is_heading else ()):
            later = {cell for other in head[place + 1 :] if other != row or len(row) == 1 for cell in other}
            known = [
                cell for cell in row if self.is_heading and self.is_heading(cell.strip("# ")) and cell not in later
            ]
            is_pandas = row == ["", *map(str, range(max(self.width - 1, 1)))]
            is_below_names = any(len(set(filter(None, other))) >= max(self.width, 2) for other in head[:place])
            if (known and len(row) >= self.width) or (is_pandas and not is_below_names):
                return place + 1, row
            if self._is_data(row) and len(set(filter(None, row))) >= self.width and (len(row) > 1 or " " not in row[0]):
                break  # no title looks like this, so no header follows
        start = next((place for place, row in enumerate(head) if self._is_data(row)), 0)
        header = max(reversed(head[:start]), key=lambda row: len(set(filter(None, row))), default=[])
        is_title = len(set(header)) <= len(head[start]) / 2 or header[0].startswith("#")
        if is_title and not self.is_heading and _numbers_its_columns(head[start], head[start + 1 :]):
            return start + 1, head[start]
        return start, header

    def _names(self, body: list[list[str]]) -> list[str]:
        header, unnamed = self.header, [""] * self.width
        names = [" ".join(_unquoted(cell.strip()).split()) for cell in header]
        is_comment = bool(names) and names[0].startswith("#")
        if is_comment and (names[0] != "#" or self.separator == " "):  # numpy.savetxt's header
            names = [names[0].lstrip("# "), *names[1:]] if names[0] != "#" else names[1:]
        while names and not names[-1]:
            names.pop()
        used = min(max(place for row in body for place, cell in enumerate(row) if cell.strip()) + 1, self.width)
        if len(names) == used - 1 > 1 and len(header) < self.width and not (is_comment or self.is_heading):
            firsts = [row[0] for row in body]
            if len(set(firsts)) == len(firsts) and not any("." in cell and is_number(cell) for cell in firsts):
                names = ["", *names]  # R gives its column of row names no heading
        is_title = len(set(filter(None, names))) <= used / 2 and not used == len(names) == 2
        fits = used <= max(len(names), len(header)) and (len(names) <= self.width or self.is_heading)
        if is_title or (not fits and (is_comment or self.separator == " " or self.is_heading)):
            self.header = []
            return unnamed
        if not fits:
            raise ValueError(f"its header has {len(names)} names, but line {self.first_line:,} has {used} cells.")
        self.width = max(self.width, len(names))
        return names + unnamed[len(names) :]

    def _rows(self) -> Iterator[Row]:
        held: Row | None = None
        for number, row in splitting.rows(self.path, self.separator):
            if number < self.first_line or row == self.header or (row[0][:1] == "#" and not self._is_data(row)):
                continue
            if held:
                yield held
            held = number, row if len(row) == self.width else self._fitted(number, row)
        self.ends_in_total = bool(held and len(self.header) > 1 and held[1][0].strip(" :").lower() in _TOTALS)
        if held and not self.ends_in_total:
            yield held

    def _fitted(self, number: int, row: list[str]) -> list[str]:
        extra = len(row) - self.width
        if extra > 0 and self.separator == " " and not is_number(row[extra]):  # some of GloVe's words hold spaces
            return [" ".join(row[: extra + 1]), *row[extra + 1 :]]
        is_total = row[0].strip(" :").lower() in _TOTALS
        if any(map(str.strip, row[self.width :])) or (len(row) < self.least_width and not is_total):
            raise ValueError(f"line {number:,} has {len(row)} cells, but the other lines have {self.width}.")
        return row[: self.width] + [""] * -extra

    def sample(self) -> tuple[list[Column], np.ndarray, int]:
        drawn, row_numbers, n_rows = reservoir((row for _, row in self._rows()), sample_size(self.usual_numbers))
        if self.ends_in_total:
            note(f"{self.path}: left out its last row, a total.")
        if self.promised and self.promised[0] != n_rows:
            raise ValueError(f"its first line promises {self.promised[0]:,} vectors, but it has {n_rows:,}.")
        commas = [cell for row in drawn for cell in row if "," in cell and len(cell) < 40 and is_number(cell)]
        if commas:
            self.decimal_mark = decimal_mark(commas) or decimal_mark(cell for row in drawn for cell in row)
        else:
            self.decimal_mark = None
        cells = list(zip(*drawn, strict=True))
        columns = [
            column_of(name, own, spells_numbers=True, mark=self.decimal_mark)
            for name, own in zip(self.names, cells, strict=False)
        ]
        if self.promised and self.promised[1] == self.width - 1:  # node2vec's words are all numbers
            columns[0] = Column("id", "text", cells[0])
        return columns, row_numbers, n_rows

    def batches(self, places: list[int]) -> Iterator[Batch]:
        for batch in in_batches(self._rows(), max(self.usual_numbers, self.width)):
            numbers, rows = zip(*batch, strict=True)
            columns = list(zip(*rows, strict=True))
            if self.separator == " " and self.header:  # R quotes its row names
                columns[0] = tuple(map(_unquoted, columns[0]))
            yield numbers, [columns[place] for place in places]


def _unquoted(cell: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _word2vec_counts(head: list[list[str]]) -> tuple[int, int] | None:
    """The counts of rows and dimensions in the first line, if that is what it holds."""
    first, width = " ".join(head[0]).split(), usual_width(head[1:])
    if len(first) == 2 and all(cell.isdecimal() and len(cell) < 19 for cell in first) and width > 2:
        return (int(first[0]), int(first[1])) if int(first[1]) in (width, width - 1) else None
    return None


def _spaces_lie_within_names(head: list[Row]) -> bool:
    """Whether the lines are like "ankle boot" or "class 3", and unlike "1 0 2", "a b 1" or "cat.jpg 3"."""
    rows = [row for _, row in head]
    width = usual_width(rows)
    regular = all(len(row) == width for row in rows[len(rows) // 2 :])
    number_after_id = len({row[0] for row in rows}) == len(rows) and is_number(rows[-1][-1])
    return not all(map(is_number, rows[-1])) and not (regular and (width == 3 or number_after_id))


def _numbers_its_columns(row: list[str], below: list[list[str]]) -> bool:
    """A header of numbers: pandas' 0,1,2,... or wavelengths after "id"."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    if row == ["", "0"] or len(numbers) < 2 or not below:
        return row == ["", "0"] and bool(below)
    announced = any(is_id_name(cell) or is_label_name(cell) or is_row_name(cell) for cell in map(str.strip, row))
    announced |= not row[0].strip() and bool(below[0][0].strip())
    plain = [float(cell) for cell in numbers if cell.replace(".", "", 1).isdecimal()]
    if announced and len(plain) == len(numbers) >= 8 and (np.diff(plain) > 0).all():
        return True
    if not all(map(str.isdecimal, numbers)) or min(plain) > 1 or (np.diff(sorted(plain)) != 1).any():
        return False
    later = [[cell.strip() for cell in other if is_number(cell)] for other in below[:5]]
    if announced or not all(cell.lstrip("-").isdecimal() for other in later for cell in other):
        return True
    # Whole numbers all through: it is a header unless the next row also ranks or counts.
    return len(plain) >= 5 and not (np.diff(sorted(map(float, later[0]))) == 1).all()
