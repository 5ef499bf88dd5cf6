"""What every export reads: the live ids and codes, a block at a time."""

import re
from collections.abc import Iterator

import numpy as np

from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.progress import task
from evohash.search.codes import code_bytes
from evohash.vectors.rows import as_slice

_SURROGATES = "\ud800-\udfff"


class ExportRows:
    def __init__(self, state: Snapshot, table: str) -> None:
        self.state, self.table = state, table
        self.n_rows, self.n_bits = len(state), state.hasher.n_bits
        self.width, self.has_text_ids = code_bytes(self.n_bits), state.id_kind == "str"

    def blocks(self, description: str = "Exporting") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with task(description, self.n_rows) as advance:
            for segment, rows, _ in self.state.live_rows():
                yield segment.ids[rows], np.ascontiguousarray(segment.codes[as_slice(rows)])
                advance(len(rows))

    def blocks_for(self, target: str, *, allows_nul: bool = True) -> Iterator[tuple[list, np.ndarray]]:
        """For a target that stores text as UTF-8. An id that it would change is refused."""
        unfit = re.compile(f"[{_SURROGATES}]" if allows_nul else f"[\0{_SURROGATES}]")
        for array, codes in self.blocks():
            ids = array.tolist()
            if self.has_text_ids and unfit.search("".join(ids)):
                name = next(filter(unfit.search, ids))
                cause = "a NUL character" if "\0" in unfit.findall(name) else "bytes that are not UTF-8"
                raise ValueError(
                    f"The id {name!a} has {cause}, which {target} cannot hold. "
                    "Give that row another id, or export to npy or faiss."
                )
            yield ids, codes


def hex_codes(codes: np.ndarray) -> list[str]:
    return codes.tobytes().hex(" ", codes.shape[1]).split()
