"""Listing rows with their fields, a page at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from evohash.collection.selecting import select
from evohash.collection.storage.pinned import Pinned
from evohash.collection.storage.store import Store
from evohash.collection.stored_fields import fields_at
from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import spans
from evohash.search.segments import Selection

ROWS_PER_READ = 2**12  # a commit waits for each read


def pages(
    store: Store, where: Any, limit: int | None, offset: int, names: Sequence[str] | None = None
) -> Iterator[list[tuple[Any, dict[str, Any]]]]:
    """In blocks and all from one commit: each row's id, and its named fields or all."""
    offset, limit = check_integer("offset", offset, 0), None if limit is None else check_integer("limit", limit, 0)
    with Pinned(store) as pinned:
        state, rows = select(pinned, where)
        for positions in _positions(rows, offset, rows.n_allowed if limit is None else offset + limit):
            records = pinned.read(partial(fields_at, positions, names))
            yield list(zip(state.ids_at(positions).tolist(), records, strict=True))


def _positions(rows: Selection, start: int, stop: int) -> Iterator[np.ndarray]:
    """Of the allowed rows from the number `start` to before `stop`."""
    for stretch in rows.stretches:
        first = max(start, 0)
        for span in spans(max(min(stop, stretch.n_allowed) - first, 0), ROWS_PER_READ):
            numbers = first + np.arange(span.start, span.stop)
            yield stretch.offset + (numbers if stretch.mask is None else stretch.allowed_rows[numbers])
        start, stop = start - stretch.n_allowed, stop - stretch.n_allowed


def as_record(id: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """A field that is itself called "id" becomes "field.id", as in exports."""
    if "id" not in fields:
        return {"id": id, **fields}
    spare = "field.id"
    while spare in fields:
        spare = f"field.{spare}"
    return {"id": id} | {spare if name == "id" else name: value for name, value in fields.items()}
