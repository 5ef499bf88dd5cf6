"""JSON records, one on each line or all in one document. Each path to a value within them is a column."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from evohash.files.column_names import is_heading, is_label_name, names_rows
from evohash.files.opening import lines
from evohash.files.sheet import Batch, OtherValues, Sample, Sheet, column_of, in_batches, list_length, reservoir
from evohash.files.table import Choices
from evohash.runtime.wording import listed, note

MAX_DOCUMENT_CHARACTERS = 1 << 28
MAX_SAMPLED_FIELDS = 3_000_000
_FEATURE = re.compile(r"(f|x|c|pc|feat|feature|dim|col|column|var|component)[ _]?\d+", re.IGNORECASE)
_EITHER_WAY = (
    "its outer keys ({}) may name columns or rows. Pass --key : if they name columns, as in pandas' to_json(), "
    'and also --transpose if they name rows; or save it with orient="records".'
)


class JsonSheet(Sheet):
    def __init__(self, path: Path, choices: Choices) -> None:
        self.path, self.loaded = path, None
        if not _has_a_record_a_line(path):
            self.loaded, self.unit = _records_in(path, _document(path), choices), "record {:,} (counting from 0)"
        self.row_size = len(str(next(self._records(), ""))) // 10 + 1
        drawn, self.row_numbers, self.n_rows = reservoir(self._items(), self.row_size)
        self.drawn = [self._record(*item) for item in drawn]  # only the lines that are drawn are parsed
        self.names = list(dict.fromkeys(key for record in self.drawn for key in record))
        if len(self.names) * len(drawn) > MAX_SAMPLED_FIELDS:
            raise ValueError(f"its records have {len(self.names):,} different fields. Give each record the same ones.")

    def _items(self) -> Iterator[tuple[int, Any]]:
        if self.loaded is not None:
            return enumerate(self.loaded)
        return ((number, line) for number, line in enumerate(lines(self.path), 1) if not line.isspace())

    def _record(self, number: int, item: Any) -> dict[str, Any]:
        return _flattened(_parse(item, number) if self.loaded is None else item)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((number, self._record(number, item)) for number, item in self._items())

    def sample(self) -> Sample:
        columns = [column_of(name, [record.get(name) for record in self.drawn], self) for name in self.names]
        for column in columns:
            column.is_nested = "[" in column.name
        self.drawn = []
        return columns, self.row_numbers, self.n_rows

    def batches(self, places: list[int], *, plain: bool = False) -> Iterator[Batch]:
        known = set(self.names)
        for numbers, records in in_batches(self._records(), self.row_size):
            if rare := min((key for key in set().union(*records) - known if "[" in key), default=None):
                number = next(number for number, own in zip(numbers, records, strict=True) if rare in own)
                raise ValueError(f"{self.unit.format(number)} has {rare}, which the other records lack.")
            yield numbers, [[record.get(key) for record in records] for key in map(self.names.__getitem__, places)]

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """All records are looked through, since the sample may have missed a rare key."""
        skipped, start = {self.names[place] for place in used}, 0
        for numbers, records in in_batches(self._records(), self.row_size):
            for key in dict.fromkeys(key for record in records for key in record if key not in skipped):
                if is_wanted(key):
                    found = [(start + n, own[key], numbers[n]) for n, own in enumerate(records) if key in own]
                    yield OtherValues(key, *zip(*found, strict=True))
            start += len(records)


def _parse(text: str, first_line: int, **options: Any) -> Any:
    try:
        return json.loads(text.rstrip(), **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"line {line:,} is not JSON: {error.msg} at character {error.colno}.") from error
    except RecursionError as error:
        raise ValueError(f"line {first_line:,} is nested too deeply.") from error


def _has_a_record_a_line(path: Path) -> bool:
    start = list(islice((line for line in lines(path, MAX_DOCUMENT_CHARACTERS) if not line.isspace()), 2))
    with suppress(ValueError):
        if len(start) == 2:
            _parse(start[0], 1)  # the first line of a document is not complete
            return True
    return not start


def _document(path: Path) -> Any:
    texts, size = [], 0
    for line in lines(path, MAX_DOCUMENT_CHARACTERS):
        texts.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            raise ValueError(f"it is one JSON document of over {size:,} characters. Save one record per line.")
    return _parse("".join(texts), 1, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):  # json would keep the last, and so lose a row
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice.")
    return found


def _flattened(value: Any, name: str = "") -> dict[str, Any]:
    """Each value under its path, such as data[0].embedding. A list is one value, unless its objects hold vectors."""
    if type(value) is dict:
        kinds = set(map(type, value.values()))
        has_objects = dict in kinds or (list in kinds and any(_is_list_of(dict, item) for item in value.values()))
        if not (name or has_objects):  # most records are flat already
            return value
        inner = [(f"{name}.{key}" if name else key, item) for key, item in value.items()]
    elif _is_list_of(dict, value) and len(value) <= 8 and _holds_vector(value):
        inner = [(f"{name}[{place}]", item) for place, item in enumerate(value)]
    else:
        return {name: value}
    return {path: leaf for key, item in inner for path, leaf in _flattened(item, key).items()}


def _is_list_of(kind: type, value: Any) -> bool:
    return type(value) is list and kind in map(type, value[:8])


def _holds_vector(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value[:8] if isinstance(value, list) else ()
    return list_length(value) > 0 or any(map(_holds_vector, inner))


def _records_in(path: Path, document: Any, choices: Choices) -> list[Any]:
    """A list is the records. An object has one of the layouts below, or is itself one record."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) and not list_length(document) else [document]
    values, lists = list(document.values()), {key: item for key, item in document.items() if type(item) is list}
    holders = [key for key, item in document.items() if _holds_vector(item)]
    if "columns" in lists and _is_list_of(list, lists.get("data")):  # pandas' orient="split"
        columns = zip(map(str, lists["columns"]), zip(*lists["data"], strict=True), strict=True)
        return _zipped(dict(columns), lists.get("index") or lists.get("ids"))
    if values and all(type(item) is dict and item.keys() == values[0].keys() for item in values):  # pandas' default
        by_name = {name: [item[row] for row in values[0]] for name, item in document.items()}
        if choices.key != ":" and not _are_columns(by_name):
            raise ValueError(_EITHER_WAY.format(listed(list(document), 5)))
        return _zipped(by_name, list(values[0]))
    if len(holders) == 1 and _is_list_of(dict, records := document[holders[0]]) and len(records) > 1:
        return records  # a service's {"data": [records], "model": ...}
    matrices = [key for key in holders if _is_list_of(list, document[key])]
    if matrices and set(holders) <= set(lists):  # {"ids": [...], "vectors": [[...]]}
        length = len(lists[matrices[0]])
        return _zipped({key: own for key, own in lists.items() if len(own) == length or key in ("ids", *holders)})
    are_even = len(lists) == len(document) and len(set(map(len, lists.values()))) == 1
    if are_even and (choices.key == ":" or (_are_columns(lists) and not choices.transpose)):
        return _zipped(lists)
    if len(holders) > max(len(document) / 2, 2):  # from ids to vectors
        if choices == Choices() and all(re.fullmatch(r"(d|e|v|emb|embedding)_?\d+", key) for key in document):
            raise ValueError(_EITHER_WAY.format(listed(list(document), 5)))
        if not choices.transpose:
            note(f"{path}: took its keys for ids; if they name columns, pass --key : instead.")
        return [{"id": key, "vector": item} for key, item in document.items()]
    has_records = any("[1]" in key or _is_list_of(dict, item) for key, item in _flattened(document).items())
    has_own_vector = len(holders) == 1 and list_length(document[holders[0]])
    if (has_records and not has_own_vector) or (dict in map(type, values) and not holders and choices.key is None):
        raise ValueError("its records lie within an object. Save them as a list, or one on each line.")
    return [document]


def _are_columns(lists: dict[str, list[Any]]) -> bool:
    """Whether the names or the types show that each list is a column. The rows of a table would all be alike."""
    kinds = {name: set(map(type, values)) - {type(None)} for name, values in lists.items()}
    if any(len(kind) > 1 and kind != {int, float} for kind in kinds.values()):
        return False
    are_unlike = len({frozenset(kind - {int, float}) for kind in kinds.values()}) > 1
    wholes = [name for name in kinds if float not in kinds[name]] if len(lists) < 3 or {float} in kinds.values() else []
    has_vectors = any(all(map(list_length, own[:8])) and (own[1:] or is_heading(name)) for name, own in lists.items())
    has_ids_or_labels = any(names_rows(name) or is_label_name(name) for name in wholes)
    has_features = len(list(filter(_FEATURE.fullmatch, lists))) > max(len(lists) / 2, 1)
    return are_unlike or has_vectors or has_ids_or_labels or has_features


def _zipped(columns: dict[str, Any], index: list[Any] | None = None) -> list[Any]:
    """An `index` gets the name that pandas gives it in Parquet."""
    columns = columns if index is None else {"__index_level_0__": index, **columns}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError(f"its lists differ in length: {listed(list(columns), 5)}. Save a list of records.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
