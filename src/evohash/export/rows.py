"""What every export reads: the live rows, a block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evohash.collection.storage.segment import StoredSegment
from evohash.collection.storage.snapshot import Snapshot
from evohash.export.fields import ShownFields
from evohash.files.fields import Value, headings
from evohash.runtime.progress import task
from evohash.search.codes import code_bytes
from evohash.vectors.rows import as_slice

_SURROGATES = "\ud800-\udfff"


@dataclass(frozen=True)
class Block:
    ids: list
    codes: np.ndarray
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
    def __init__(self, state: Snapshot, table: str, has_vectors: bool, fields: ShownFields) -> None:
        if has_vectors:
            state.need_vectors("This export")
        self.state, self.table, self.has_vectors, self.fields = state, table, has_vectors, fields
        self.n_rows, self.n_bits = len(state), state.hasher.n_bits
        self.width, self.has_text_ids = code_bytes(self.n_bits), state.id_kind == "str"

    def check_dimensions(self, target: str, most: int) -> None:
        if (count := self.state.hasher.n_features_in_) > most:
            raise ValueError(f"The vectors have {count:,} dimensions, and {target} holds {most:,}. Export no vectors.")

    def field_headings(self, target: str, reserved: Sequence[str] = ()) -> list[str]:
        for name in self.fields.names:
            if re.search(f"[\0{_SURROGATES}]", name):
                raise ValueError(f"The field {name!a} has a name that {target} cannot hold. Leave it out.")
        return headings(self.fields.names, ["id", "code", "embedding", *reserved])

    def blocks(self, description: str = "Exporting") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ids and codes alone."""
        for segment, rows, _ in self._live_rows(description):
            yield segment.ids[rows], np.ascontiguousarray(segment.codes[as_slice(rows)])

    def _live_rows(self, description: str) -> Iterator[tuple[StoredSegment, np.ndarray, int]]:
        with task(description, self.n_rows) as advance:
            for segment, rows, start in self.state.live_rows():
                yield segment, rows, start
                advance(len(rows))

    def blocks_for(self, target: str, *, allows_nul: bool = True) -> Iterator[Block]:
        """For a target that stores text as UTF-8. An id or a field that it would change is refused."""
        unfit = re.compile(f"[{_SURROGATES}]" if allows_nul else f"[\0{_SURROGATES}]")
        for segment, rows, start in self._live_rows("Exporting"):
            vectors = segment.vectors[as_slice(rows)] if self.has_vectors and segment.vectors is not None else None
            codes = np.ascontiguousarray(segment.codes[as_slice(rows)])
            block = Block(segment.ids[rows].tolist(), codes, vectors, self.fields.columns(rows + start))
            if self.has_text_ids and unfit.search("".join(block.ids)):
                name = next(filter(unfit.search, block.ids))
                cause = "a NUL character" if "\0" in unfit.findall(name) else "bytes that are not UTF-8"
                raise ValueError(
                    f"The id {name!a} has {cause}, which {target} cannot hold. "
                    "Give that row another id, or export to npy or faiss."
                )
            for name, values in () if allows_nul else zip(self.fields.names, block.fields, strict=True):
                for id, value in zip(block.ids, values, strict=True):
                    if any(
                        isinstance(each, str) and "\0" in each
                        for each in (value if isinstance(value, list) else [value])
                    ):
                        raise ValueError(
                            f"The field {name!a} of the id {id!a} has a NUL character, which {target} cannot hold. "
                            "Update it, leave the field out, or export to parquet."
                        )
            yield block


def hex_codes(codes: np.ndarray) -> list[str]:
    return codes.tobytes().hex(" ", codes.shape[1]).split()


def vector_texts(vectors: np.ndarray) -> list[str]:
    """As JSON and pgvector write them, with the digits that give each number back."""
    number = "%d" if vectors.dtype.kind in "biu" else "%.9g" if vectors.dtype.itemsize <= 4 else "%r"
    template = "[" + ",".join([number] * vectors.shape[1]) + "]"
    return [template % tuple(row.tolist()) for row in vectors]
