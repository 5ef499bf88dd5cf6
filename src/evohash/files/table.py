"""What a reader is asked for, and what it returns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.spill import spill_blocks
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


def id_array(cells: Sequence[Any] | np.ndarray) -> np.ndarray:
    """int64 if every id is a whole number, else an object array of strings."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iu" and cells.max(initial=0) < 2**63:
        return cells.astype(np.int64)
    texts = []
    for row, cell in enumerate(cells):
        if cell is None or cell == "" or cell != cell:
            raise ValueError(f"row {row:,} (counting from 0) has no id. Fill it in, or pass --id-column none.")
        if isinstance(cell, float | np.floating) and abs(cell) > 2 ** (np.finfo(type(cell)).nmant + 1):
            raise ValueError(_ROUNDED.format(cell))
        texts.append(cell.decode() if isinstance(cell, bytes) else str(cell))
    if all(map(_WHOLE.fullmatch, texts)) and all(-(2**63) <= int(text) < 2**63 for text in texts if len(text) > 18):
        return np.array(texts, np.int64)
    if all(map(_WHOLE_AS_FLOAT.fullmatch, texts)):  # as numpy.savetxt and MATLAB store ids
        numbers = np.array(texts, np.float64)
        if np.abs(numbers).max() >= 2**53:
            raise ValueError(_ROUNDED.format(texts[np.abs(numbers).argmax()]))
        if (numbers == numbers.round()).all():
            return numbers.astype(np.int64)
    return np.array(texts, object)


def without_repeats(path: Path, table: VectorTable) -> VectorTable:
    """Published word vectors list some words twice. The first of each stays, as in gensim."""
    if table.ids is None or len(set(words := table.ids.tolist())) == len(words):
        return table
    firsts = {word: row for row, word in reversed(list(enumerate(words)))}
    repeated = list(dict.fromkeys(repr(word) for row, word in enumerate(words) if firsts[word] != row))
    note(f"{path}: of each repeated word, only the first row was kept: {listed(repeated)}.")
    kept = np.sort(list(firsts.values()))
    blocks = (table.vectors[rows] for rows in np.array_split(kept, len(kept) // 4096 + 1))
    return VectorTable(spill_blocks(blocks), table.ids[kept], table.columns)
