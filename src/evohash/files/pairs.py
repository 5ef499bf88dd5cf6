"""Pairs of rows that are, or are not, neighbours."""

import os
import re
from pathlib import Path

import numpy as np

from evohash.files.column_names import is_index_name
from evohash.files.lists import Lists, plain_text, read_lists, rows_of
from evohash.files.opening import reading
from evohash.files.table import id_array
from evohash.runtime.wording import listed, note

_FIRST = re.compile(r"(first|left|source|from|query|anchor|i|a)([ _-]?(id|row))?|(id|row|item)[ _-]?(1|a|i)", re.I)
_SECOND = re.compile(r"(second|right|target|to|j|b)([ _-]?(id|row))?|(id|row|item)[ _-]?(2|b|j)", re.I)
_VERDICT = re.compile(r"(is[ _-]?)?(neighbou?r|similar|same|match|duplicate|positive)s?|label|y", re.I)
_VERDICTS = dict.fromkeys(("1", "true", "yes", "y", "t"), True)
_VERDICTS |= dict.fromkeys(("0", "-1", "false", "no", "n", "f"), False)


def read_pairs(
    path: str | os.PathLike[str], *, n_rows: int, ids: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(first rows, second rows, is_neighbor). The file names rows by their `ids`, or else by number from 0."""
    path = Path(path)
    with reading(path):
        lists = read_lists(path, _is_heading, prefers=lambda name: "pairs" in name.lower())
        first, second, verdict = map(lists.load, _pair_places(lists))
        if not len(first) == len(second) == len(verdict) > 0:
            raise ValueError("it has no pairs, or its three lists differ in length.")
        words = {cell: plain_text(cell).lower() for cell in set(verdict.tolist())}
        if strange := sorted(set(words.values()) - set(_VERDICTS)):
            raise ValueError(f"is_neighbor must be 1 or 0, or true or false, not {strange[0]!r}.")
        if {"0", "-1"} <= set(words.values()):
            raise ValueError("is_neighbor holds both 0 and -1. Keep only the pairs that are known, as 1 or 0.")
        named = np.concatenate([first, second], dtype=None if first.dtype == second.dtype else object)
        if named.dtype == object and (gaps := [place for place, cell in enumerate(named) if cell in ("", None)]):
            raise ValueError(f"pair {gaps[0] % len(first):,} (counting from 0) lacks one of its rows.")
        if named.dtype == object and (ids is None or ids.dtype != object):
            named = np.array(list(map(plain_text, named)), object)
        rows = _pair_rows(path, id_array(named), n_rows, ids)
        return rows[: len(first)], rows[len(first) :], np.array([_VERDICTS[words[cell]] for cell in verdict.tolist()])


def _is_heading(name: str) -> bool:
    return len(name) > 1 and bool(_FIRST.fullmatch(name) or _VERDICT.fullmatch(name))


def _pair_places(lists: Lists) -> list[int]:
    verdicts = lists.named(_VERDICT.fullmatch)[-1:]
    by_name = lists.named(_FIRST.fullmatch) + lists.named(_SECOND.fullmatch) + verdicts
    if len(by_name) == 3 and verdicts:
        return by_name
    places = [place for place, name in enumerate(lists.names) if not is_index_name(name)]
    if len(places) != 3:
        found = listed(lists.names) if any(lists.names) else len(places)
        raise ValueError(f"pairs need three columns (first, second, is_neighbor), but it has {found}.")
    return sorted(places, key=lambda place: place in verdicts)


def _pair_rows(path: Path, named: np.ndarray, n_rows: int, ids: np.ndarray | None) -> np.ndarray:
    are_rows = named.dtype != object and named.min() >= 0 and named.max() < n_rows
    if ids is not None and (not are_rows or set(map(str, named.tolist())) <= set(map(str, ids.tolist()))):
        rows = rows_of(named, ids)
        if are_rows and not np.array_equal(rows, named):
            note(f"{path}: its numbers were taken for ids, not row numbers; --id-column none does the opposite.")
        return rows
    if named.dtype == object:
        word = next((cell for cell in named if not cell.isdecimal()), named[0])
        raise ValueError(f"it holds {word!r}, but the vectors have no ids, so pairs must name rows by number.")
    if not are_rows:
        hint = " It seems to count from 1." if named.min() >= 1 and named.max() == n_rows else ""
        outside = named.min() if named.min() < 0 else named.max()
        raise ValueError(f"it names row {outside}, but the rows are numbered 0 to {n_rows - 1}.{hint}")
    return named
