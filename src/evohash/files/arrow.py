"""Parquet, Arrow and Feather files, and Arrow streams as Hugging Face's datasets writes them, through pyarrow."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from evohash.files.sheet import Batch, Column, OtherValues, Sample, Sheet, as_list, column_of, sample_size
from evohash.runtime.extras import require
from evohash.vectors.rows import MAX_DIMENSIONS

ARROW_MARKS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS = 4096
_UUID = "fixed_size_binary[16]"  # with or without the mark arrow.uuid, which older pyarrow does not know
_NUMBER = r"(u?int\d+|halffloat|float|double|bool|decimal\d+\(.*\))"
_NUMBERS = re.compile(_NUMBER)
_LISTS = re.compile(rf"\w*list\w*<[^:]*: {_NUMBER}( not null)?>(\[\d+\])?")
_PACKED = re.compile(r"\w*binary|\w*list\w*<[^:]*: (large_)?string")
_NESTED_NUMBERS = re.compile(rf"list\w*<[^:]*: {_NUMBER}|^map<.*(float|double)")
_TEXTS = re.compile(r"(dictionary<values=)?(large_)?string.*")


class ArrowSheet(Sheet):
    """A struct's fields are columns too, with names such as data.embedding."""

    unit = "row {:,} (counting from 0)"

    def __init__(self, path: Path, start: bytes) -> None:
        self.arrow = require("pyarrow", "formats", "Reading Parquet and Arrow")
        self.path, self.is_stream, self.parquet = path, not start.startswith(b"ARROW1"), None
        if start.startswith(b"PAR1"):
            library = require("pyarrow.parquet", "formats", "Reading Parquet")
            self.parquet = library.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
        self.fields = list(self._leaves(self.parquet.schema_arrow if self.parquet else self._open_ipc().schema, ()))
        self.names = [".".join(steps) for steps, _ in self.fields]
        if len(set(self.names)) < len(self.names):
            raise ValueError("two of its columns have the same name.")

    def _leaves(self, fields: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
        for field in fields:
            if self.arrow.types.is_struct(field.type):
                yield from self._leaves(field.type, (*above, field.name))
            else:
                kind = str(getattr(field.type, "storage_type", field.type))
                yield (*above, field.name), "string" if kind == _UUID else kind

    def _open_ipc(self) -> Any:
        ipc, source = self.arrow.ipc, self.arrow.memory_map(str(self.path))
        return ipc.open_stream(source) if self.is_stream else ipc.open_file(source)

    def _stored_batches(self, names: list[str], size: int) -> Iterator[Any]:
        if self.parquet:
            yield from self.parquet.iter_batches(size, columns=names, use_threads=False)
            return
        reader = self._open_ipc()
        for whole in reader if self.is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            whole = whole.select(names)
            whole.validate(full=True)  # offsets that point outside the file would crash the interpreter
            yield from (whole.slice(start, size) for start in range(0, len(whole), size))

    def _arrays(self, places: list[int], size: int) -> Iterator[tuple[range, list[Any]]]:
        paths, start = [self.fields[place][0] for place in places], 0
        for batch in filter(len, self._stored_batches(list(dict.fromkeys(steps[0] for steps in paths)), size)):
            yield range(start, start := start + len(batch)), [_follow(batch, steps) for steps in paths]

    def batches(self, places: list[int], *, plain: bool = False) -> Iterator[Batch]:
        for numbers, arrays in self._arrays(places, _BATCH_ROWS):
            yield numbers, list(map(python_values if plain else _values, arrays))

    def other_values(self, used: set[int], names: list[str], is_wanted: Callable[[str], bool]) -> Iterator[OtherValues]:
        """Bytes, such as whole pictures, are not read only to be refused."""
        bulky = {place for place, (_, kind) in enumerate(self.fields) if "binary" in kind} - used
        yield from (OtherValues(names[place], [0], [b""], [0]) for place in sorted(bulky) if is_wanted(names[place]))
        yield from super().other_values(used | bulky, names, is_wanted)

    def sample(self) -> Sample:
        """Numbers and text are sampled all through the file. Of lists and bytes, the first rows do."""
        n_rows = self.parquet.metadata.num_rows if self.parquet else sum(map(len, self._stored_batches([], 1 << 30)))
        plain = [place for place, (_, kind) in enumerate(self.fields) if _NUMBERS.match(kind) or _TEXTS.match(kind)]
        rest = [place for place, (_, kind) in enumerate(self.fields) if _LISTS.fullmatch(kind) or _PACKED.match(kind)]
        rows = np.sort(np.random.default_rng(0).choice(n_rows, min(sample_size(len(plain)), n_rows), replace=False))
        drawn: list[list[Any]] = [[] for _ in self.names]
        for numbers, arrays in self._arrays(plain, _BATCH_ROWS) if plain else ():
            here = rows[(rows >= numbers.start) & (rows < numbers.stop)] - numbers.start
            for place, array in zip(plain, arrays, strict=True) if len(here) else ():
                if _TEXTS.match(self.fields[place][1]):  # `take` refuses Polars' string_view
                    drawn[place] += [python_values(array.slice(row, 1))[0] for row in here]
                else:
                    drawn[place] += as_list(_values(array.take(here)))
        for place, array in zip(rest, next(self._arrays(rest, 20), (0, []))[1] if rest else (), strict=False):
            drawn[place] = as_list(_values(array))
        return [self._column(place, own) for place, own in enumerate(drawn) if n_rows], rows, n_rows

    def _column(self, place: int, values: list[Any]) -> Column:
        column, (steps, kind) = column_of(self.names[place], values, self), self.fields[place]
        column.is_nested = len(steps) > 1 or bool(_PACKED.match(kind))
        column.is_typed = bool(_LISTS.fullmatch(kind) or _NUMBERS.match(kind))
        if _LISTS.fullmatch(kind):
            column.kind = "vector"
        elif _NESTED_NUMBERS.search(kind):
            column.size = MAX_DIMENSIONS
        elif column.is_typed and column.kind != "number":  # all null
            column.kind, column.sample = "number", np.full(len(values), np.nan)
        return column


def _follow(batch: Any, steps: tuple[str, ...]) -> Any:
    array = batch[steps[0]]
    for step in steps[1:]:
        array = array.flatten()[array.type.get_field_index(step)]
    return getattr(array, "storage", array)


def python_values(array: Any) -> list[Any]:
    """An Arrow column in Python's own types, with no need of pandas or a database of time zones."""
    import pyarrow

    array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
    array = getattr(array, "storage", array)
    kind, types = array.type, pyarrow.types
    if str(kind) == _UUID:
        return [value and str(UUID(bytes=value)) for value in array.to_pylist()]
    if types.is_dictionary(kind):
        return python_values(array.dictionary_decode())
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        items = iter(python_values(array.flatten()))
        return [None if size is None else list(islice(items, size)) for size in array.value_lengths().to_pylist()]
    if types.is_float16(kind) or types.is_float32(kind):  # 4.7, not 4.699999809
        return array.to_numpy(zero_copy_only=False).astype(str).astype(float).tolist()
    return _times(array) if types.is_timestamp(kind) or str(kind).endswith("[ns]") else array.to_pylist()


def _times(array: Any) -> list[Any]:
    """Python's types end at microseconds. Finer values become pandas' if it is there, or else ISO text and seconds."""
    import pyarrow

    kind, types = array.type, pyarrow.types
    if types.is_timestamp(kind):
        with suppress(ValueError, KeyError):  # older pyarrow passes on the KeyError of an unknown zone
            return array.to_pylist()
        with suppress(ValueError):  # its zone is unknown here
            return array.cast(pyarrow.timestamp("us", "+00:00")).to_pylist()
        texts = np.datetime_as_string(array.to_numpy(zero_copy_only=False), timezone="UTC" if kind.tz else "naive")
        return [None if text == "NaT" else text for text in texts.tolist()]
    with suppress(ValueError):
        return array.cast((pyarrow.duration if types.is_duration(kind) else pyarrow.time64)("us")).to_pylist()
    if types.is_duration(kind):
        return [count and count / 1e9 for count in array.cast("int64").to_pylist()]
    return array.cast("string").to_pylist()


def _values(array: Any) -> Any:
    """Complete numbers, and complete lists of one length, as an array in their own type. All else as a list."""
    kind = str(array.type)
    if _NUMBERS.match(kind) and not array.null_count:
        values = (array.cast("float64", safe=False) if "decimal" in kind else array).to_numpy(zero_copy_only=False)
        return values.view(np.uint8) if values.dtype == bool else values
    if _LISTS.fullmatch(kind) and not array.null_count:
        lengths, values = array.value_lengths().to_numpy(), array.flatten()  # unlike .values, this heeds a slice
        if lengths.min() == lengths.max() > 0 and not values.null_count:
            return _values(values).reshape(len(array), -1)
    return python_values(array)
