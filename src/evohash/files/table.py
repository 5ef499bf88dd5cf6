"""What a reader is asked for, and what it returns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.runtime.wording import listed, note
from evohash.vectors.rows import LazyRows

# A number as a program writes it. "007" and "+7" stay text, so that they are printed as they were given.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_WHOLE_AS_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.0+)?|-?[0-9]\.[0-9]{6,}e\+[01][0-9]|[0-9]\.[0-9]+[eE]\+1[6-9]")
_ROUNDED = "the id {} was saved as a float, which has lost its last digits. Save ids as whole numbers or as text."


@dataclass(frozen=True, eq=False)
class VectorTable:
    """The contents of a vector file.

    Attributes:
        vectors: shape (n, d), in the file's own number type. One file gives a read-only NumPy array, mapped
            from disk; several files give an array-like that reads the rows that it is indexed for.
        ids: n int64 numbers or n strings, or None if the file has no ids.
        columns: the d names of the features, or None.
    """

    vectors: Any
    ids: np.ndarray | None = None
    columns: list[str] | None = None


@dataclass(frozen=True)
class Choices:
    """The user's answers to what a file leaves open."""

    key: str | None = None
    id_column: str | None = None
    transpose: bool = False

    @property
    def no_ids(self) -> bool:
        return self.id_column is not None and self.id_column.lower() == "none"


class NamedRows(LazyRows):
    """Rows that carry their column names to a hasher, as a DataFrame does."""

    def __init__(self, rows: Any, columns: list[str]) -> None:
        self.rows, self.columns, self.shape, self.dtype = rows, columns, rows.shape, rows.dtype

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.rows[rows]


def named_rows(table: VectorTable) -> Any:
    """What to give a hasher or a collection, so that it can check the order of named columns."""
    return table.vectors if table.columns is None else NamedRows(table.vectors, table.columns)


def id_array(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """int64 if every id is a whole number, else an object array of strings."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.max(initial=0) < 2**63:
        return values.astype(np.int64)
    texts = []
    for row, value in enumerate(values):
        if value is None or value == "" or value != value:
            raise ValueError(f"row {row:,} (counting from 0) has no id. Fill it in, or pass --id-column none.")
        if isinstance(value, float | np.floating) and abs(value) > 2 ** (np.finfo(type(value)).nmant + 1):
            raise ValueError(_ROUNDED.format(value))
        texts.append(value.decode() if isinstance(value, bytes) else str(value))
    if all(map(_WHOLE.fullmatch, texts)) and all(-(2**63) <= int(text) < 2**63 for text in texts if len(text) > 18):
        return np.array(texts, np.int64)
    if all(map(_WHOLE_AS_FLOAT.fullmatch, texts)):  # as numpy.savetxt and MATLAB store ids
        numbers = np.array(texts, np.float64)
        if np.abs(numbers).max() >= 2**53:
            raise ValueError(_ROUNDED.format(texts[np.abs(numbers).argmax()]))
        if (numbers == numbers.round()).all():
            return numbers.astype(np.int64)
    return np.array(texts, object)


def numbering_repeats(path: Path, words: list[str]) -> list[str]:
    """Published word vectors list some words twice. The first keeps its name, as in gensim, and no row is lost."""
    if len(set(words)) == len(words):
        return words
    seen: Counter[str] = Counter()
    named = []
    for word in words:
        seen[word] += 1
        named.append(f"{word}#{seen[word]}" if seen[word] > 1 else word)
    note(f"{path}: numbered the repeats of a word: {listed(sorted(set(named) - set(seen)))}.")
    return named
