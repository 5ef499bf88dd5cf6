"""Segments of layered codes: which codebook new rows get, and their files."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import READ_BYTES, Part, write_part
from evohash.collection.storage.segment import Layout, open_codebook
from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.search.layers.learning import Aim, has_drifted, learn_layers
from evohash.search.layers.rows import LayeredRows
from evohash.simd.memory import aligned
from evohash.vectors.rows import Rows

ROWS_TO_LEARN_FROM = 2**14
LEAST_ROWS_TO_LEARN_FROM = 2**12  # when the floats are to go now, and cannot wait for more
ROWS_TO_CODE = 2**11  # with a codebook that is there. Fewer are searched about as fast as floats.

_OUTGROWN = 4  # times the rows that a codebook learnt from: so many at once deserve their own
# Until then, a second codebook would cost each query more than it saves.
_OUTGROWN_IN_STEPS, _MOST_AWAITED, _AWAITED_BYTES_SHARE = 64, 2**18, 0.2
_ROOM_IN_MEMORY = 2**25


def room_in(folder: Path, size: int) -> np.ndarray:
    """Zeros to write a file in. Many lie in a nameless file, so that memory does not grow with the rows."""
    if size <= _ROOM_IN_MEMORY:
        return aligned((size,), np.uint8)
    with tempfile.TemporaryFile(dir=folder) as file:
        for span in spans(size, READ_BYTES):  # a full disk must fail here: in the mapping it would kill the process
            file.write(bytes(span.stop - span.start))
        file.flush()
        return np.memmap(file, np.uint8, "r+").view(np.ndarray)


def rows_awaited(state: Snapshot) -> int:
    """How many new rows stay floats so that a codebook can be learnt from them. 0 while the last one is to serve."""
    if not (codebook := state.manifest.codebook):
        return ROWS_TO_LEARN_FROM
    coded = [entry for entry in state.manifest.segments if entry.codebook == codebook]
    n_measured = open_codebook(state.layout, codebook).n_measured
    wanted = max(_OUTGROWN * n_measured, ROWS_TO_LEARN_FROM)
    float_bytes = wanted * state.schema.n_dimensions * np.dtype(state.schema.dtype).itemsize
    is_affordable = wanted <= _MOST_AWAITED and float_bytes <= _AWAITED_BYTES_SHARE * sum(each.size for each in coded)
    return wanted if is_affordable and sum(each.n_rows for each in coded) >= _OUTGROWN_IN_STEPS * n_measured else 0


def serves(layout: Layout, codebook: Part, rows: Rows) -> bool:
    """Whether these finite rows are to be coded with it."""
    book = open_codebook(layout, codebook)
    return len(rows) < _OUTGROWN * book.n_measured and not has_drifted(book, rows)


def write_layers(layout: Layout, stem: str, coded: LayeredRows, codebook: Part) -> SegmentEntry:
    dtype = "<f8" if np.dtype(layout.schema.dtype).itemsize > 4 else "<f4"
    layers = write_part(layout.folder, f"{stem}.layered", coded.data)
    return SegmentEntry(len(coded), None, None, dtype, codebook=codebook, layers=layers)


def learnt_segment(layout: Layout, stem: str, rows: Rows, aim: Aim | None = None) -> SegmentEntry:
    """With a new codebook, by default of the collection's bits."""
    aim, room = aim or Aim(layout.schema.bits_per_dimension), partial(room_in, layout.folder)
    coded = learn_layers(rows, layout.metric, aim, room, layout.n_threads)
    codebook = write_part(layout.folder, f"{stem}.codebook", coded.book.to_bytes())
    return write_layers(layout, stem, coded, codebook)


def layered_segment(
    layout: Layout, stem: str, rows: Rows, codebook: Part | None, aim: Aim | None = None
) -> SegmentEntry:
    """With this codebook if it serves or the rows are too few to learn from, and else with a new one."""
    if codebook and (len(rows) < LEAST_ROWS_TO_LEARN_FROM or serves(layout, codebook, rows)):
        return coded_segment(layout, stem, rows, codebook)
    return learnt_segment(layout, stem, rows, aim)


def coded_segment(layout: Layout, stem: str, rows: Rows, codebook: Part) -> SegmentEntry:
    book, room = open_codebook(layout, codebook), partial(room_in, layout.folder)
    with task("Compressing", 2 * len(rows), is_shown=len(rows) > ROWS_TO_LEARN_FROM) as advance:
        cells = book.cells_of(rows, layout.n_threads, advance)
        return write_layers(layout, stem, LayeredRows.of(book, rows, cells, room, layout.n_threads, advance), codebook)
