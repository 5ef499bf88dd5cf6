"""Which columns of a table are the features, and which one holds the ids. One rule for text, JSON and Arrow."""

import re
from collections import Counter
from collections.abc import Set

import numpy as np

from evohash.files import column_names as named
from evohash.files.sheet import Column, whole
from evohash.files.spelling import is_number
from evohash.files.table import Choices
from evohash.runtime.wording import listed

_LONGEST_GUESSED_ID = 1000
_SHORTEST_RIVAL = 4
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
        self.counters: list[int] = []
        self.remarks: list[str] = []
        self.ids: int | None = None
        self.ids_are_guessed, self.id_remark = False, ""
        if choices.id_column is not None and not choices.no_ids:
            self.ids = named.find_column(self.names, choices.id_column, "--id-column")
        self.features = self._found_features() if choices.key is None else self._chosen_features(choices.key)
        self.in_one_column = self.columns[self.features[0]].kind != "number" and len(self.features) == 1
        if choices.id_column is None:
            self.ids = self._guess_ids()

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

    def _counts(self, place: int, fewest: int = 3) -> bool:
        values = self.columns[place].sample
        return len(values) >= fewest and bool(whole(values)) and np.ptp(values - self.row_numbers) == 0 < np.ptp(values)

    def _chosen_features(self, key: str) -> list[int]:
        chosen = [place for place in named.select_columns(self.names, key) if place != self.ids]
        if len(vectors := sorted(set(chosen) & set(self._of_kind("vector")))) == 1 and key not in self.names:
            chosen = vectors if ":" not in key and "," not in key else chosen  # an object around the vector
        if not chosen or (len(chosen) > 1 and vectors):
            usable = self._listed(self._of_kind("vector") or self._of_kind("number"))
            raise ValueError(f"--key must name one column of vectors, or columns of numbers. Choose from: {usable}.")
        return [place for place in chosen if key != ":" or not self.names[place].startswith("__index_level_")]

    def _found_features(self) -> list[int]:
        vectors = self._outermost(self._of_kind("vector"))
        if len(vectors) > 1:
            raise ValueError(f"several columns hold vectors. Choose one with --key: {self._listed(vectors)}.")
        numbers = self._outermost([place for place in self._of_kind("number") if not self._is_named_otherwise(place)])
        self._refuse_rivals(vectors, numbers)
        if not vectors and not numbers:
            names = f" Its columns are {listed(self.names)}." if any(self.names) else ""
            raise ValueError(f"it has no columns of numbers or of vectors to take as features.{names}")
        return vectors or self._number_features(numbers)

    def _is_named_otherwise(self, place: int) -> bool:
        is_id = (named.is_id_name(self.names[place]) or self._is_index(place)) and whole(self.columns[place].sample)
        return bool(is_id) or place in self.labels or self.names[place] in self.fields

    def _refuse_rivals(self, vectors: list[int], numbers: list[int]) -> None:
        """Never take some numbers while something else in the file may be its real vectors."""
        size = self.columns[vectors[0]].size if vectors else len(numbers)
        is_sure = bool(vectors) and named.is_vector_name(self.names[vectors[0]])
        quoted = [place for place in self._of_kind("text") if all(map(is_number, self.columns[place].sample))]
        for place in sorted(set(self._of_kind("vector", "text", "other")) - set(vectors)):
            name, hidden = self.names[place], self.columns[place].size
            is_large = hidden >= max(min(size, _SHORTEST_RIVAL), 1) and not is_sure and not named.names_a_code(name)
            is_quoted = not vectors and place in quoted and len(quoted) > max(size, 1)
            if is_large or is_quoted or (named.is_vector_name(name) and (hidden or not vectors)) or self._is_cut(place):
                instead = f", or --key {self._key(vectors or numbers)} if those are the vectors" if size else ""
                raise ValueError(
                    f"{self.called(place)} looks like vectors, or a part of them, in a form that is not read unasked. "
                    f"Save each as one list of numbers, or try --key {self._key(quoted if is_quoted else [place])}"
                    f"{instead}."
                )
        fractions = [place for place in self._of_kind("number") if not whole(self.columns[place].sample)]
        series = self._series(fractions) if any(self.names) else fractions
        if size and not is_sure and len(series) >= _SHORTEST_RIVAL and (vectors or not set(series) & set(numbers)):
            keys = f"{self._key(vectors or numbers)} or {self._key(series)}"
            raise ValueError(f"it holds two sets of vectors. Choose with --key {keys}.")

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
        patterns = {place: named.name_pattern(self.names[place]) for place in places}
        counts = Counter(filter(None, patterns.values()))
        commonest = max(counts, key=counts.__getitem__, default=())
        return [place for place in places if patterns[place] == commonest]

    def _number_features(self, numbers: list[int]) -> list[int]:
        series = self._series(numbers)
        # Beside f0, f1, f2 and so on, a column called "year" is seldom a feature.
        for place in sorted(set(numbers) - set(series)) if len(series) >= max(4, 0.75 * len(numbers)) else ():
            if not whole(self.columns[place].sample):
                self.remarks.append(f"took {self.called(place)} for a feature; --key chooses the features")
            elif self._counts(place):
                self.counters.append(place)
                numbers.remove(place)
            else:
                raise self._ambiguous(place, "ids or labels", series, numbers)
        # A gap or a word where a feature should be is then reported with its line, not left out.
        pattern = named.name_pattern(self.names[series[0]]) if len(series) > 1 else ()
        for place in self._of_kind("text", "other"):
            inside, is_text = numbers[0] < place < numbers[-1], self.columns[place].kind == "text"
            in_series = named.name_pattern(self.names[place]) == pattern
            has_numbers = any("." in value and is_number(value) for value in self.columns[place].sample)
            if (in_series and (inside or has_numbers or not is_text)) or (inside and is_text and not any(self.names)):
                return sorted([*numbers, place])
        return numbers if self.choices.transpose else self._without_edges(numbers)

    def _without_edges(self, numbers: list[int]) -> list[int]:
        """Ids and labels with no telling name stand first or last, and there may be one of each."""
        for place in (numbers[0], numbers[-1]) if len(numbers) > 1 else ():
            rest = [other for other in numbers if other != place]
            inner = rest[1:-1] if len(rest) > 8 else rest  # the other end may be suspect too
            values, others = self.columns[place].sample, np.array([self.columns[other].sample for other in inner]).T
            is_no_chance = len(values) >= 4 or _has_fractions(others) or _far_above(values, others)
            if self._counts(place, 2) and is_no_chance and np.mean([self._counts(other, 2) for other in inner]) < 0.5:
                self.counters.append(place)
                return self._without_edges(rest)
            if what := _looks_like(values, others, bool(self.names[place]) and not self.names[place].isdigit()):
                raise self._ambiguous(place, what, rest, numbers)
        return numbers

    def _ambiguous(self, place: int, what: str, without: list[int], within: list[int]) -> ValueError:
        as_ids = f", or --id-column {self._listed([place])} to take it as the ids"
        return ValueError(
            f"{self.called(place)} looks like {what} rather than a feature. Pass --key {self._key(without)} to leave "
            f"it out, --key {self._key(within)} to keep it{as_ids if what != 'labels' and self.ids is None else ''}."
        )

    def _guess_ids(self) -> int | None:
        free = sorted(set(range(len(self.columns))) - set(self.features))
        if "custom_id" in self.names and self.names[self.features[0]].startswith("response."):
            return self.names.index("custom_id")  # in the results of a batch service, "id" is the request's
        if len(by_name := [place for place in free if self.names[place].lower() in ("id", "ids", "_id")]) == 1:
            return by_name[0]
        self.ids_are_guessed = True
        distinct = self._outermost([p for p in free if self.columns[p].could_be_ids and p not in self.labels])
        if len(by_name := [place for place in distinct if named.is_id_name(self.names[place])]) > 1:
            raise ValueError(
                f"several columns could be the ids. Choose with --id-column: {self._listed(by_name)}, or none."
            )
        indexes = [place for place in distinct if self._is_index(place)] + self.counters
        samples = {place: self.columns[place].sample for place in distinct if self.columns[place].kind == "text"}
        texts = [place for place, own in samples.items() if max(map(len, own)) <= _LONGEST_GUESSED_ID]
        texts = [place for place in texts if place not in indexes or not all(map(str.isdigit, samples[place]))]
        by_name += [place for place in texts if named.is_row_name(self.names[place]) or place in indexes]
        if not by_name and len(texts) > 1:
            self.remarks.append(f"took no column for the ids; --id-column chooses one of {self._listed(texts)}")
            texts = []
        # Beside a column of vectors, whole numbers that all differ are ids, unless a name says otherwise.
        numbers = [p for p in distinct if p not in samples and (not self.names[p] or self._counts(p))]
        ids = next(iter(by_name + texts + indexes + numbers), None)
        if ids in self.counters:
            self.id_remark = f"took {self.called(ids)}, which counts the rows, for the ids"
        elif ids in texts and not by_name and self.names[ids]:
            self.id_remark = f"took {self.called(ids)} for the ids; --id-column none numbers the rows instead"
        return ids

    def all_remarks(self, *, names_unused: bool) -> list[str]:
        """What was decided on a hint, and the columns that are lost."""
        unused = set(range(len(self.columns))) - {self.ids, *self.features}
        inside = range(self.features[0], self.features[-1])
        lost = [p for p in sorted(unused) if self.names[p] or self.columns[p].kind != "other" or p in inside]
        names = listed([self.called(place) for place in lost if not self._is_index(place)])
        left_out = f"left out {names}; --key chooses the features" if names and names_unused else ""
        return list(filter(None, [*self.remarks, self.id_remark, left_out]))


def _looks_like(values: np.ndarray, others: np.ndarray, has_name: bool) -> str | None:
    """Says "ids" or "labels" if the sampled column stands out from the `others` as those do."""
    classes, sizes = np.unique(values, return_counts=True)
    if len(classes) < 2 or not whole(values) or np.isnan(values).any():
        return None
    all_differ, alone, is_wide = len(classes) == len(values), _has_fractions(others), others.shape[1] >= 8
    if alone and not has_name and others.shape[1] >= 4 and (len(values) >= 8 or whole(others).sum() == 0):
        return "ids" if all_differ else "labels"
    if all_differ and not has_name and is_wide and _far_above(values, others):
        return "ids"
    if len(values) < 20:
        return None
    if all_differ:
        ascending = (np.diff(values) > 0).all() and (np.diff(others, axis=0) > 0).all(axis=0).mean() < 0.5
        others_repeat = (np.diff(np.sort(others, axis=0), axis=0) == 0).any(axis=0).mean() > 0.9
        return "ids" if ascending or alone or (others_repeat and _far_above(values, others, 1.5)) else None
    # Classes are a few consecutive small numbers. Among whole-numbered features they must have a range of their own.
    are_few = classes[0] in (-1, 0, 1) and len(classes) <= len(values) / 2 and np.ptp(classes) < len(classes) * 1.2 + 1
    highest = others.max(axis=0)
    is_apart = (highest == classes[-1]).mean() < 0.1 and abs(np.median(highest) - classes[-1]) > 2
    is_balanced = sizes.max() <= len(values) * min(3 / len(classes), 0.8)  # unlike a picture's corner pixel
    stands_out = alone or (is_wide and (highest.min() > 4 * classes[-1] or (is_apart and is_balanced)))
    return "labels" if are_few and stands_out else None


def _has_fractions(columns: np.ndarray) -> bool:
    varying = columns[:, np.ptp(columns, axis=0) != 0]
    return varying.size > 0 and bool(whole(varying).mean() <= 0.1)


def _far_above(values: np.ndarray, others: np.ndarray, factor: float = 10) -> bool:
    return bool(values.max() > factor * np.abs(np.nan_to_num(others)).max())
