"""Collections of formats 1 to 3, seen as today's. No other module knows them. Their first change makes them today's.

They keep the schema in the model, if there is one, and each index under a key of its own. Formats 1 and 2 have no
fields or serials.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.ids import IntegerIds
from evohash.collection.storage.manifest import Manifest, Schema
from evohash.collection.storage.parts import Part
from evohash.collection.storage.segment import load_coder
from evohash.collection.storage.snapshot import Snapshot

_EXACT_FLOATS = 2**53


def manifest_of(folder: Path, text: bytes) -> Manifest:
    own = json.loads(text)
    return Manifest.from_dict(own if "schema" in own else _upgraded(folder, own))


def _upgraded(folder: Path, old: dict[str, Any]) -> dict[str, Any]:
    if coder := load_coder(folder, old["model"] and Part(*old["model"]), 1):
        schema = vars(Schema.of(coder.hasher))
    else:
        schema = dict(zip(("metric", "n_dimensions", "columns"), old.pop("vectors"), strict=True))
    for segment in old["segments"]:
        segment["indexes"] = [part for name in ("cells", "ordered", "tables") if (part := segment.pop(name, None))]
    largest = max(old["segments"], key=lambda segment: segment["n_rows"], default={"dtype": None})
    schema |= {"keeps_vectors": old.pop("keeps_vectors"), "id_kind": old.pop("id_kind"), "dtype": largest["dtype"]}
    has_exact_index = old.pop("has_exact_index", False) or schema["id_kind"] != "int"
    return {"schema": schema, "fields": {}, "serials": {}, "has_exact_index": has_exact_index, **old}


def snapshot_at(catalog: Catalog, text: bytes, n_threads: int, old: Snapshot | None) -> Snapshot:
    manifest = manifest_of(catalog.folder, text)
    return (Snapshot if manifest.has_exact_index else RoundedSnapshot)(catalog, manifest, text, n_threads, old)


class RoundedSnapshot(Snapshot):
    """Format 1 removed ids beyond 2 ** 53 from the catalog's index as floats. That stays until the first `compact`.

    The id that was meant stayed listed, and after a `compact` named another row or none. The id that it was rounded to
    left the index though its row was live, and could then be added a second time. The segments' own ids were never
    wrong. So a listed id counts only if its row bears it, and ids that others round to are found without the index.
    """

    def _read_removals(self, catalog: Catalog) -> np.ndarray:
        """Of the rows with one such id the last counts, as if it had replaced the others."""
        found = [np.empty((2, 0), np.int64)]
        for segment, start in zip(self.segments, self.starts, strict=False):
            assert isinstance(segment.ids, IntegerIds)
            lengths, firsts = segment.ids.runs
            if firsts.min() <= -_EXACT_FLOATS or (firsts + (lengths - 1)).max() >= _EXACT_FLOATS:
                ids = segment.ids[np.arange(len(segment))]
                rounded = ids.astype(np.float64).clip(max=np.nextafter(2.0**63, 0))
                rows = np.flatnonzero((abs(rounded) >= _EXACT_FLOATS) & (rounded.astype(np.int64) == ids))
                found.append(np.stack([ids[rows], rows + start]))
        ids, positions = np.hstack(found)[:, ::-1]
        self._rounded_ids, last = np.unique(ids, return_index=True)
        self._rounded_positions, replaced = positions[last], np.delete(positions, last)
        bits = super()._read_removals(catalog)
        np.bitwise_or.at(bits, replaced >> 3, (128 >> (replaced & 7)).astype(np.uint8))
        return bits

    def _positions(self, catalog: Catalog, ids: np.ndarray) -> np.ndarray:
        positions = self.serials.positions(catalog.listed_serials(ids))
        positions[(positions < -1) | (positions >= self.n_positions)] = -1
        if len(listed := np.flatnonzero(positions >= 0)):
            positions[listed[self.ids_at(positions[listed]) != ids[listed]]] = -1
        positions = self.with_counted(ids, positions)
        is_rounded = np.isin(ids, self._rounded_ids)
        positions[is_rounded] = self._rounded_positions[np.searchsorted(self._rounded_ids, ids[is_rounded])]
        return positions


def mend_index(state: Snapshot, catalog: Catalog) -> None:
    """Within a commit that leaves `has_exact_index` true."""
    if not state.manifest.has_exact_index:
        catalog.sql.execute("DELETE FROM ids")
        for segment, rows, start in state.live_rows():
            ids, positions = segment.ids[rows], rows + start
            is_needed = state.with_counted(ids, np.full(len(ids), -1)) != positions
            catalog.list_ids(ids[is_needed], state.serials.at(positions[is_needed]))
