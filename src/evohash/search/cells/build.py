"""Making a cell index from vectors alone. The same vectors give the same bytes on one machine, on any threads."""

from functools import partial
from math import ceil, sqrt

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_imap, thread_map
from evohash.search import exact
from evohash.search.cells import kmeans, layout
from evohash.search.cells.centres import Centres
from evohash.search.cells.index import CellIndex
from evohash.search.cells.panels import as_panels
from evohash.search.cells.residual_code import ResidualCode, learn_code
from evohash.search.cells.rules import HELD_OUT_ROWS, Sample, measure_rules, sample_queries, unlimited_rules
from evohash.search.cells.space import Space, StoredRows, block_rows
from evohash.simd.cell_blocks import BLOCK
from evohash.simd.cell_panels import PANEL
from evohash.vectors.metric import Metric, copy_marks
from evohash.vectors.rows import ComputedRows

_SAMPLE_VALUES = 2**26
_CODE_ROWS_PER_BIT, _CODE_ROWS = 100, 32_768
_UPHILL_FLIPS = 8
_MOST_BITS = 768
_CENTRAL_SQUARES = 6  # the most that a central cell's |c|² may be, in units of its median |r|²
_TABLE_NOISE = 0.06  # of rounding the tables, relative to the sum that they hold


def cell_count(n_rows: int) -> int:
    return PANEL * max(1, round(2 * sqrt(n_rows) / PANEL))


def bit_count(n_dimensions: int) -> int:
    """Spare bits save reading vectors, and slow the scan. A quarter more paid at 300 dimensions, but not at 384."""
    return min(_MOST_BITS, 128 * ceil(n_dimensions / 128), PANEL * ceil(1.25 * n_dimensions / PANEL))


def build_cells(vectors: np.ndarray, metric: Metric, n_jobs: int = 1) -> np.ndarray:
    """The bytes of an index of up to MAX_ROWS finite vectors. It learns and measures on distinct ones."""
    (n_rows, n_dimensions), rng, stored = vectors.shape, np.random.default_rng(0), StoredRows.of(vectors)
    blocks = spans(n_rows, block_rows(n_dimensions))
    marks = np.hstack(thread_map(lambda span: copy_marks(vectors[span]), blocks, n_jobs))
    distinct = np.sort(np.unique(marks, return_index=True)[1])
    n_cells, n_held_out = cell_count(len(distinct)), HELD_OUT_ROWS * (len(distinct) >= 2 * HELD_OUT_ROWS)
    n_learnt = max(2 * n_cells, min(sum(kmeans.ROUNDS[-2:]) * n_cells, _SAMPLE_VALUES // n_dimensions))
    drawn = rng.choice(distinct, min(len(distinct), n_held_out + n_learnt), replace=False)
    held_out, learnt = drawn[:n_held_out], np.resize(drawn[n_held_out:], max(n_cells, len(drawn) - n_held_out))
    del distinct
    with serial_blas(), task("Indexing", 3 * n_rows) as advance:
        space = Space.fitted(metric, vectors[learnt[blocks[0]]])
        points = ComputedRows(partial(space.points, stored), learnt, n_dimensions)
        centres = kmeans.learn_centres(points, n_cells, rng, n_jobs)
        advance(n_rows // 2)
        all_centres = Centres.of(centres)

        def assign(span: slice) -> int:
            points = space.points(stored, np.arange(span.start, span.stop))
            cells[span], squares[span] = kmeans.nearest_centres(points, all_centres)
            return len(points)

        cells, squares = np.empty(n_rows, np.int32), np.empty(n_rows, np.float32)
        for count in thread_imap(assign, blocks, n_jobs):
            advance(count)
        counts = np.bincount(cells, minlength=n_cells)
        centres, cells = centres[counts > 0], (np.cumsum(counts > 0, dtype=np.int32) - 1)[cells]

        sizes = layout.Sizes(n_rows, n_dimensions, len(centres), bit_count(n_dimensions), metric.opcode)
        data = layout.blank(sizes)
        views = sizes.views(data)
        views["starts"][1:] = counts[counts > 0].cumsum()
        slots = _fill_cells(cells, views["starts"][:-1].copy(), views["rows"])

        def residuals_of(rows: np.ndarray) -> np.ndarray:
            return space.points(stored, rows) - centres[cells[rows]]

        some = learnt[: min(_CODE_ROWS, _CODE_ROWS_PER_BIT * sizes.n_bits)]
        directions = ComputedRows(lambda rows: _directions(residuals_of(rows)), some, n_dimensions)
        code = learn_code(directions, sizes.n_bits, rng, n_jobs)
        views["space"][:] = *space.origin, space.scale
        views["centres"][:], views["decoder"][:] = centres, as_panels(code.decoder)
        centre_squares = np.square(_lengths(centres))
        n_wide = np.bincount(cells[_CENTRAL_SQUARES * squares >= centre_squares[cells]], minlength=len(centres))
        views["is_central"][:] = 2 * n_wide > np.diff(views["starts"])
        anchors = centres @ code.decoder.T * views["is_central"][:, None]

        def encode(span: slice) -> int:
            own, residuals = cells[span], residuals_of(np.arange(span.start, span.stop))
            signs, gains, bars = _encoded(code, residuals)
            folded = gains * np.einsum("ij,ij->i", anchors[own], signs)
            if metric.is_inner_product:
                offsets = np.einsum("ij,ij->i", centres[own], residuals) - folded
            else:
                offsets = squares[span] + 2 * folded
            words = gains.view(np.uint32) | bars.view(np.uint32) >> 16
            _write_rows(np.packbits(signs > 0, axis=1), words, offsets, slots[span], views["blocks"])
            return len(residuals)

        for count in thread_imap(encode, blocks, n_jobs):
            advance(count)
        if n_held_out:
            allowed = ~np.isin(marks, marks[held_out])  # a copy of a query would make it easier than a new query is
            queries = sample_queries(vectors[held_out], metric)
            truth = exact.nearest(vectors, queries, layout.MEASURED_KS[-1], metric, allowed=allowed, n_jobs=n_jobs)
            sample, index = Sample(queries, allowed, *truth), CellIndex(data, vectors, metric, sizes)
            views["rules"][:], views["remoteness"][:] = measure_rules(index, metric, sample, slots[sample.rows], n_jobs)
        else:
            views["rules"][:], views["remoteness"][:] = unlimited_rules(), (0, 1)
        advance(n_rows - n_rows // 2)
    layout.write_header(data, sizes)
    return data


@kernel
def _fill_cells(cells: np.ndarray, free_slots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Set each slot's row, and return each row's slot."""
    slots = np.empty(len(cells), np.int32)
    for row in range(len(cells)):
        slots[row], rows[free_slots[cells[row]]] = free_slots[cells[row]], row
        free_slots[cells[row]] += 1
    return slots


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _directions(residuals: np.ndarray) -> np.ndarray:
    """Of length 1, so that no outlier counts for more than one row."""
    return residuals * (1 / np.maximum(_lengths(residuals), np.float32(1e-18)))[:, None]


def _encoded(code: ResidualCode, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's signs, gain and error bar."""
    directions, lengths = _directions(residuals), _lengths(residuals)
    signs = code.signs(directions, _UPHILL_FLIPS)
    decoded = signs @ code.decoder
    along = np.einsum("ij,ij->i", decoded, directions)
    # A row that the code hardly describes is estimated from its cell alone, with all of its residual as the error.
    gains = np.divide(1, along, out=np.zeros_like(along), where=along > 0.02)
    decoded *= gains[:, None]
    decoded -= directions
    bars = np.hypot(_lengths(decoded), _TABLE_NOISE * sqrt(np.trace(code.gram)) * gains) / sqrt(residuals.shape[1])
    return signs, _as_bfloat16(gains * lengths), _as_bfloat16(bars * lengths)


def _as_bfloat16(values: np.ndarray) -> np.ndarray:
    """float32 whose lower half is 0."""
    return (values.astype(np.float32).view(np.uint32) + 0x8000 & 0xFFFF0000).view(np.float32)


@kernel
def _write_rows(
    codes: np.ndarray, words: np.ndarray, offsets: np.ndarray, slots: np.ndarray, blocks: np.ndarray
) -> None:
    width = codes.shape[1]
    as_floats, as_words = blocks.view(np.float32), blocks.view(np.uint32)
    for row in range(len(slots)):
        block, lane = divmod(slots[row], BLOCK)
        for byte in range(width):
            blocks[block, BLOCK * byte + 4 * (lane % 16) + lane // 16] = codes[row, byte]
        as_floats[block, BLOCK * width // 4 + lane] = offsets[row]
        as_words[block, BLOCK * width // 4 + BLOCK + lane] = words[row]
