"""What every export reads: the live rows, a block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evohash.collection.collection import BaseCollection, read_in, snapshot_of
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import field_values
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.stored_fields import fields_at
from evohash.export.fields import Column, column_of
from evohash.files.fields import Value, headings
from evohash.runtime.progress import task
from evohash.search.codes import code_bytes
from evohash.vectors.rows import as_slice

_SURROGATES = "\ud800-\udfff"


@dataclass(frozen=True)
class Block:
    ids: list
    codes: np.ndarray | None
    vectors: np.ndarray | None
    fields: list[list[Value]]

    def float32_vectors(self, target: str) -> np.ndarray:
        assert self.vectors is not None
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(self.vectors, "<f4")
        if len(too_large := np.flatnonzero(np.isinf(vectors).any(axis=1))):
            raise ValueError(
                f"The vector of the id {self.ids[too_large[0]]!a} is too large for float32, in which {target} stores "
                "it. Export no vectors, or export to parquet."
            )
        return vectors


class ExportRows:
    def __init__(self, view: BaseCollection, names: list[str], table: str, has_vectors: bool) -> None:
        """The `view` is a snapshot."""
        state = snapshot_of(view)
        if has_vectors:
            state.need_vectors("This export")
        self.state, self._view, self.names, self.table, self.metric = state, view, names, table, state.metric.name
        self.has_codes, self.has_vectors, self.has_text_ids = state.has_model, has_vectors, state.id_kind == "str"
        self.n_rows, self.n_bits, self.n_dimensions = len(state), state.n_bits, state.schema.n_dimensions
        self.width = code_bytes(self.n_bits)
        if has_vectors and not self.n_dimensions:
            raise ValueError(f"{state.folder} has had no rows yet, so the width of its vectors is unknown.")

    def field_headings(self, target: str, reserved: Sequence[str] = ()) -> list[str]:
        for name in self.names:
            if re.search(f"[\0{_SURROGATES}]", name):
                raise ValueError(f"The field {name!a} has a name that {target} cannot hold. Leave it out.")
        return headings(self.names, ["id", *["code"] * self.has_codes, "embedding", *reserved])

    def field_columns(self) -> list[Column]:
        def scanned(name: str, state: Snapshot, catalog: Catalog) -> Column:
            return column_of(values for _, values in field_values(catalog, state.manifest.fields.numbers[name]))

        return [read_in(self._view, partial(scanned, name)) for name in self.names]

    def blocks(self) -> Iterator[Block]:
        with task("Exporting", self.n_rows) as advance:
            for segment, rows, start in self.state.live_rows():
                codes = np.ascontiguousarray(segment.codes[as_slice(rows)]) if self.has_codes else None
                vectors = segment.vectors[as_slice(rows)] if self.has_vectors and segment.vectors is not None else None
                records = read_in(self._view, partial(fields_at, rows + start, self.names)) if self.names else []
                fields = [[record.get(name) for record in records] for name in self.names]
                yield Block(segment.ids[rows].tolist(), codes, vectors, fields)
                advance(len(rows))

    def blocks_for(self, target: str, *, allows_nul: bool = False) -> Iterator[Block]:
        """For a target that stores text as UTF-8. An id or a field that it would change is refused."""
        unfit = re.compile(f"[{_SURROGATES}]" if allows_nul else f"[\0{_SURROGATES}]")
        for block in self.blocks():
            if self.has_text_ids and unfit.search("".join(block.ids)):
                name = next(filter(unfit.search, block.ids))
                cause = "a NUL character" if "\0" in unfit.findall(name) else "bytes that are not UTF-8"
                raise ValueError(
                    f"The id {name!a} has {cause}, which {target} cannot hold. "
                    "Give that row another id, or export to npy or faiss."
                )
            for name, values in () if allows_nul else zip(self.names, block.fields, strict=True):
                for id, value in zip(block.ids, values, strict=True):
                    if _has_nul(value):
                        raise ValueError(
                            f"The field {name!a} of the id {id!a} has a NUL character, which {target} cannot hold. "
                            "Update it, leave the field out, or export to parquet."
                        )
            yield block


def _has_nul(value: Value) -> bool:
    return "\0" in value if isinstance(value, str) else isinstance(value, list) and any(map(_has_nul, value))


def hex_codes(codes: np.ndarray) -> list[str]:
    return codes.tobytes().hex(" ", codes.shape[1]).split()


def vector_texts(vectors: np.ndarray) -> list[str]:
    """As JSON and pgvector write them, with the digits that give each number back."""
    number = "%d" if vectors.dtype.kind in "biu" else "%.9g" if vectors.dtype.itemsize <= 4 else "%r"
    template = "[" + ",".join([number] * vectors.shape[1]) + "]"
    return [template % tuple(row.tolist()) for row in vectors]
