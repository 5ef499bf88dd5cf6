"""Which columns of a table are the features, and which one holds the ids. One rule for text, JSON and Arrow.

The features are the one column of vectors, or else the columns of numbers that are not named as something else.
Where another column may be the vectors, or a feature may be ids or labels, the user must choose with --key.
"""

import re
from collections.abc import Set
from statistics import mode

import numpy as np

from evohash.files import column_names as named
from evohash.files.sheet import Column, whole
from evohash.files.spelling import is_number
from evohash.files.table import Choices
from evohash.runtime.wording import listed

_LONGEST_GUESSED_ID = 1000
_SHORTEST_RIVAL = 4
_CHECKSUM = re.compile(r"hash|digest|checksum|etag|sha\d|md5", re.IGNORECASE)
# What is left in a value when a line was cut at the wrong mark: "a;0.5", or "0.5]".
_CUT_FRACTION = re.compile(r"[;|,:= \t]-?\d*\.\d+(e[-+]?\d+)?$|[\[({=]\s*-?[\d.]+$|^-?[\d.]+[\])}]|^-?\d*\.\d+[;|,\t]")
_CUT_WHOLE = re.compile(r"[;|,: \t]-?\d+$|^-?\d+[;|,\t]")


class Roles:
    """The places of the `features` and of the `ids`. The columns called as in `fields` are known to be no features."""

    def __init__(self, columns: list[Column], row_numbers: np.ndarray, choices: Choices, fields: Set[str]) -> None:
        self.columns, self.row_numbers, self.choices, self.fields = columns, row_numbers, choices, fields
        self.names = [column.name for column in columns]
        has_x = "x" in map(str.lower, self.names)
        self.labels = {place for place, name in enumerate(self.names) if named.is_label_name(name, has_x)}
        self.remarks: list[str] = []
        self.ids: int | None = None
        self.ids_are_guessed, self.id_remark = False, ""
        if choices.id_column is not None and not choices.no_ids:
            self.ids = named.find_column(self.names, choices.id_column, "--id-column")
        self.features = self._found_features() if choices.key is None else self._chosen_features(choices.key)
        self.in_one_column = self.columns[self.features[0]].kind != "number" and len(self.features) == 1
        if choices.id_column is None:
            self.ids = self._found_ids()

    def called(self, place: int) -> str:
        return repr(self.names[place]) if self.names[place] else f"column {place}"

    def _listed(self, places: list[int]) -> str:
        return listed([self.names[place] or str(place) for place in places])

    def _key(self, places: list[int]) -> str:
        """What to pass as --key for these columns."""
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return (len(places) == 1 and self.names[places[0]]) or ",".join(f"{run[0]}:{run[-1] + 1}" for run in runs)

    def _of_kind(self, *kinds: str) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.kind in kinds and place != self.ids]

    def _outermost(self, places: list[int]) -> list[int]:
        return [place for place in places if not self.columns[place].is_nested] or places

    def _is_index(self, place: int) -> bool:
        return (not any(self.names[: place + 1]) and any(self.names)) or named.is_index_name(self.names[place])

    def _counts(self, place: int) -> bool:
        values = self.columns[place].sample
        return bool(whole(values)) and np.ptp(values - self.row_numbers) == 0 < np.ptp(values)

    def _chosen_features(self, key: str) -> list[int]:
        chosen = [place for place in named.select_columns(self.names, key) if place != self.ids]
        if not chosen or (len(chosen) > 1 and set(chosen) & set(self._of_kind("vector"))):
            usable = self._listed(self._of_kind("vector") or self._of_kind("number"))
            raise ValueError(f"--key must name one column of vectors, or columns of numbers. Choose from: {usable}.")
        return [place for place in chosen if key != ":" or not self.names[place].startswith("__index_level_")]

    def _found_features(self) -> list[int]:
        vectors = self._outermost(self._of_kind("vector"))
        if len(vectors) > 1:
            raise ValueError(f"several columns hold vectors. Choose one with --key: {self._listed(vectors)}.")
        numbers = [place for place in self._of_kind("number") if not self._is_named_otherwise(place)]
        found = vectors or self._outermost(numbers)
        self._refuse_rivals(found, self.columns[vectors[0]].size if vectors else len(found))
        if not found:
            names = f" Its columns are {listed(self.names)}." if any(self.names) else ""
            raise ValueError(f"it has no columns of numbers or of vectors to take as features.{names}")
        return vectors or self._with_damaged(found if self.choices.transpose else self._without_strays(found))

    def _is_named_otherwise(self, place: int) -> bool:
        is_id = (named.is_id_name(self.names[place]) or self._is_index(place)) and whole(self.columns[place].sample)
        return bool(is_id) or place in self.labels or self.names[place] in self.fields

    def _refuse_rivals(self, found: list[int], size: int) -> None:
        """Never take some numbers while something else in the file may be its real vectors."""
        is_sure = len(found) == 1 and named.is_vector_name(self.names[found[0]])
        fewest = max(min(size, _SHORTEST_RIVAL), 1)
        for place in sorted(set(self._of_kind("vector", "text", "other")) - set(found)):
            name, hidden = self.names[place], self.columns[place].size
            is_large = hidden >= fewest and not (is_sure or named.is_id_name(name) or _CHECKSUM.search(name))
            if is_large or (named.is_vector_name(name) and (hidden or not is_sure)) or self._is_cut(place):
                instead = f", or --key {self._key(found)} if those are the vectors" if found else ""
                raise ValueError(
                    f"{self.called(place)} looks like vectors, or a part of them, in a form that is not read unasked. "
                    f"Save each as one list of numbers, or try --key {self._key([place])}{instead}."
                )
        fractions = [place for place in self._of_kind("number") if not whole(self.columns[place].sample)]
        quoted = [place for place in self._of_kind("text") if all(map(is_number, self.columns[place].sample))]
        series = self._series(fractions) if any(self.names) else fractions
        rivals = series if len(series) >= _SHORTEST_RIVAL and not set(series) & set(found) else []
        rivals = quoted if len(quoted) > max(size, 1) else rivals
        if found and rivals and not is_sure:
            raise ValueError(f"it holds two sets of vectors. Pass --key {self._key(found)} or {self._key(rivals)}.")

    def _is_cut(self, place: int) -> bool:
        column, beside = self.columns[place], self.columns[max(place - 1, 0) : place + 2]
        samples = [other.sample for other in beside if other.kind == "number"]
        if column.name or column.kind != "text" or not samples:
            return False
        rests = {_CUT_WHOLE.sub("", value) for value in column.sample} - set(column.sample)
        if whole(samples[0]) and len(rests) == len(column.sample) > 2:  # unlike "row 7", "ant 7" needs no number
            return True
        return sum(map(bool, map(_CUT_FRACTION.search, column.sample))) > len(column.sample) / 2

    def _series(self, places: list[int]) -> list[int]:
        """The most columns that are named alike but for a number, as f0, f1 and f2 are."""
        patterns = {place: found for place in places if (found := named.name_pattern(self.names[place]))}
        commonest = mode(patterns.values()) if patterns else None
        return [place for place, pattern in patterns.items() if pattern == commonest]

    def _with_damaged(self, numbers: list[int]) -> list[int]:
        """Text where a feature should be is kept, so that it is reported with its line."""
        series = self._series(numbers)
        pattern = named.name_pattern(self.names[series[0]]) if len(series) > 1 else ()
        for place in self._of_kind("text", "other"):
            column, is_inside = self.columns[place], numbers[0] < place < numbers[-1]
            is_in_series = named.name_pattern(column.name) == pattern
            if is_in_series and (is_inside or column.kind == "other" or any(map(is_number, column.sample))):
                return sorted([*numbers, place])
            if is_inside and column.kind == "text" and not any(self.names):
                return sorted([*numbers, place])
        return numbers

    def _without_strays(self, numbers: list[int]) -> list[int]:
        """Ids and labels with no telling name stand first, last, or beside a series such as f0, f1, f2."""
        series = self._series(numbers)
        strays = sorted(set(numbers) - set(series)) if len(series) >= max(4, 0.75 * len(numbers)) else []
        for place in (*strays, numbers[0], numbers[-1]) if len(numbers) > 1 else ():
            rest = [other for other in numbers if other != place]
            inner = rest[1:-1] if len(rest) > 8 else rest  # the other end may be suspect too
            values, others = self.columns[place].sample, np.array([self.columns[other].sample for other in inner]).T
            is_no_chance = len(values) >= 4 or place in strays or _has_fractions(others) or _far_above(values, others)
            if self._counts(place) and is_no_chance and np.mean(list(map(self._counts, inner))) < 0.5:
                return self._without_strays(rest)
            has_name = bool(self.names[place]) and not self.names[place].isdigit()
            may_be_ids = not has_name and _may_be_ids(values, others, is_first=place == numbers[0])
            if whole(values) and (place in strays or may_be_ids or _stands_out(values, others, has_name)):
                raise ValueError(
                    f"{self.called(place)} looks like ids or labels rather than a feature. "
                    f"Pass --key {self._key(rest)} to leave it out, --key {self._key(numbers)} to keep it, "
                    f"or --id-column {self._listed([place])} to take it as the ids."
                )
        self.remarks += [f"took {self.called(place)} for a feature; --key chooses the features" for place in strays]
        return numbers

    def _found_ids(self) -> int | None:
        """By preference: a column named as ids, the only text that never repeats, an index, a count of the rows."""
        free = sorted(set(range(len(self.columns))) - set(self.features))
        if "custom_id" in self.names and self.names[self.features[0]].startswith("response."):
            return self.names.index("custom_id")  # in the results of a batch service, "id" is the request's
        if len(by_name := [place for place in free if self.names[place].lower() in ("id", "ids", "_id")]) == 1:
            return by_name[0]
        self.ids_are_guessed = True
        distinct = self._outermost([p for p in free if self.columns[p].could_be_ids and p not in self.labels])
        if len(by_name := [place for place in distinct if named.is_id_name(self.names[place])]) > 1:
            raise ValueError(f"several columns could be the ids. Pass --id-column: {self._listed(by_name)}, or none.")
        indexes = [place for place in distinct if self._is_index(place)]
        samples = {place: self.columns[place].sample for place in distinct if self.columns[place].kind == "text"}
        texts = [place for place, own in samples.items() if max(map(len, own)) <= _LONGEST_GUESSED_ID]
        texts = [place for place in texts if place not in indexes or not all(map(str.isdigit, samples[place]))]
        by_name += [place for place in texts if named.is_row_name(self.names[place]) or place in indexes]
        if not by_name and len(texts) > 1:
            self.remarks.append(f"took no column for the ids; --id-column chooses one of {self._listed(texts)}")
            texts = []
        numbers = [p for p in distinct if p not in samples and (not self.names[p] or self._counts(p))]
        ids = next(iter(by_name + texts + indexes + numbers), None)
        if ids is not None and ids not in by_name + indexes and (self.names[ids] or ids in numbers):
            self.id_remark = f"took {self.called(ids)} for the ids; --id-column none numbers the rows instead"
        return ids

    def left_out(self) -> str:
        """The columns that are lost."""
        unused = set(range(len(self.columns))) - {self.ids, *self.features}
        inside = range(self.features[0], self.features[-1])
        lost = [p for p in sorted(unused) if self.names[p] or self.columns[p].kind != "other" or p in inside]
        return listed([self.called(place) for place in lost if not self._is_index(place)])


def _may_be_ids(values: np.ndarray, others: np.ndarray, *, is_first: bool) -> bool:
    """Of whole numbers with no name, in a table of any length: whether they are more like ids than like `others`."""
    width = others.shape[1]
    if len(set(values)) < len(values) or width < 2 or not values.min() >= 0:
        return False
    if _far_above(values, others) or _far_above(values.min(), others, 2 if width >= 8 else 4):
        return True
    if len(values) == 1:  # a typed row, such as 5,3.5,1.4, has few digits
        return not whole(others).any() and whole(10 * others).mean() < 0.5
    # Among whole numbers only their order tells: they count the rows, or ascend for longer than chance would have it.
    steps = np.diff(np.c_[values, others], axis=0)
    ascends = (steps > 0 if len(values) >= 5 else steps == 1).all(axis=0)
    return _has_fractions(others) or bool(is_first and ascends[0] and ascends[1:].mean() < 0.05)


def _stands_out(values: np.ndarray, others: np.ndarray, has_name: bool) -> bool:
    """Whether these whole numbers differ from the `others` as ids or labels do. A name is trusted in a small table."""
    classes, sizes = np.unique(values, return_counts=True)
    all_differ, is_alone, is_wide = len(classes) == len(values), _has_fractions(others), others.shape[1] >= 8
    if len(classes) < 2:
        return False
    if not has_name and is_alone and others.shape[1] >= 4:
        return True
    if len(values) < 20:
        return False
    if all_differ:
        ascends = (np.diff(values) > 0).all() and (np.diff(others, axis=0) > 0).all(axis=0).mean() < 0.5
        return is_alone or ascends or _far_above(values, others, 1.5)
    # Classes are a few consecutive small numbers. Among whole-numbered features they must have a range of their own.
    are_few = classes[0] in (-1, 0, 1) and len(classes) <= len(values) / 2 and np.ptp(classes) < len(classes) * 1.2 + 1
    highest = others.max(axis=0)
    is_apart = (highest == classes[-1]).mean() < 0.1 and abs(np.median(highest) - classes[-1]) > 2
    is_balanced = sizes.max() <= len(values) * min(3 / len(classes), 0.8)  # unlike a picture's corner pixel
    return are_few and (is_alone or (is_wide and is_apart and (is_balanced or highest.min() > 4 * classes[-1])))


def _far_above(values: np.ndarray, others: np.ndarray, factor: float = 10) -> bool:
    return bool(values.max() > factor * np.abs(np.nan_to_num(others)).max())


def _has_fractions(columns: np.ndarray) -> bool:
    varying = columns[:, np.ptp(columns, axis=0) != 0]
    return varying.size > 0 and bool(whole(varying).mean() <= 0.1)
