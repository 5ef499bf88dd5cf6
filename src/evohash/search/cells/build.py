"""Making a cell index from vectors alone. The same vectors give the same bytes on one machine, on any threads."""

import numpy as np

from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_imap
from evohash.search.cells import layout
from evohash.search.cells.codebook import MOST_BITS_IN_BANDS, bit_count, learn_cells
from evohash.search.cells.index import CellIndex
from evohash.search.cells.rules import fitted_biases, measure_rules, sample_of, unlimited_rules
from evohash.search.cells.slots import Slots
from evohash.search.cells.space import block_rows
from evohash.vectors.metric import Metric


def build_cells(vectors: np.ndarray, metric: Metric, n_jobs: int = 1) -> np.ndarray:
    """The bytes of an index of finite vectors. It learns and measures on distinct ones."""
    n_rows, width = vectors.shape
    with serial_blas(), task("Indexing", 4 * n_rows) as advance:
        book, cells, *_ = learnt = learn_cells(vectors, metric, bit_count(width), MOST_BITS_IN_BANDS, n_jobs, advance)
        band_width = book.arrays["decoder"].shape[1]
        sizes = layout.Sizes(n_rows, width, len(book.centres), book.n_bits, metric.opcode, band_width)
        views = sizes.views(data := layout.blank(sizes))
        for name, array in book.arrays.items():
            views[name][:] = array
        laid_out = Slots(views["starts"], views["rows"], views["blocks"])
        slots = laid_out.place(cells)

        def encode(span: slice) -> int:
            laid_out.write(slots[span], book.coded(vectors[span], cells[span]).records)
            return span.stop - span.start

        for count in thread_imap(encode, spans(n_rows, block_rows(width)), n_jobs):
            advance(count)
        rules = unlimited_rules()
        if len(learnt.held_out):
            sample = sample_of(vectors, learnt, n_jobs)
            views["biases"][:] = fitted_biases(book, learnt.spreads, sample, cells)
            rules = measure_rules(CellIndex(data, vectors, metric, sizes), sample, slots, n_jobs)
        views["rules"][:], views["remoteness"][:] = rules
        advance(n_rows)
    layout.write_header(data, sizes)
    return data
