"""What a cell index learns: the space, the centres and the decoder. With them any row can be coded."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from math import ceil, sqrt
from operator import call
from typing import NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.runtime.progress import Advance
from evohash.runtime.threads import spans, thread_imap, thread_map
from evohash.search.cells import kmeans
from evohash.search.cells.byte_matrix import rounded
from evohash.search.cells.centres import Centres
from evohash.search.cells.panels import as_panels
from evohash.search.cells.prepared import Book
from evohash.search.cells.products import Multiplier
from evohash.search.cells.residual_code import ROUND_ROWS, CodeLearner, ResidualCode, joined
from evohash.search.cells.slots import Records
from evohash.search.cells.space import Space, block_rows
from evohash.simd.cell_blocks import BLOCK
from evohash.simd.cell_panels import PANEL
from evohash.vectors.metric import Metric, copy_marks
from evohash.vectors.rows import ComputedRows, Rows, taken

HELD_OUT_ROWS = 1536
MOST_BITS, MOST_BITS_IN_BANDS = 768, 8192

_SAMPLE_VALUES = 2**26
_MOST_TOLD_APART = 2**20  # rows whose copies are looked for, which takes 50 bytes each
_CODE_ROWS = 4 * ROUND_ROWS
_BAND_DIMENSIONS = 256
_SHARE_IN_ALL_AXES, _SHARE_IN_A_THIRD = 0.85, 0.7  # of the variance, for which one band is worth its cost
_DUE_SHARES = (0.75, 1)  # of those, after each round of learning the axes
_LEAST_GAIN_QUANTILE = 0.02
_CENTRAL_SQUARES = 6  # the most that a central cell's |c|² may be, in units of its median |r|²
_TABLE_NOISE = 0.06  # of rounding the tables, relative to the sum that they hold


class Coded(NamedTuple):
    """Some rows' residuals and codes, whose bits are also there as `signs`."""

    residuals: np.ndarray
    signs: np.ndarray
    records: Records


class CellCodebook:
    """`arrays` has "space", "centres", "is_central", "biases", "decoder" and "least_gain", as in layout.py."""

    uphill_flips = 8

    def __init__(self, metric: Metric, arrays: Mapping[str, np.ndarray]) -> None:
        self.metric, self.arrays = metric, arrays
        self.space = Space(metric.opcode, arrays["space"][:-1].copy(), float(arrays["space"][-1]))
        self.centres, self.n_bits = arrays["centres"], PANEL * len(arrays["decoder"])
        self.n_bands = ceil(self.centres.shape[1] / arrays["decoder"].shape[1])

    @cached
    def for_kernel(self) -> Book:
        """Made at the first search, so that opening a collection stays quick."""
        return Book.of(self.space, self.arrays)

    @cached
    def code(self) -> ResidualCode:
        return ResidualCode(self.arrays["decoder"].transpose(0, 2, 1).reshape(self.n_bits, -1), self.n_bands)

    @cached
    def _for_coding(self) -> tuple[Centres, np.ndarray, float]:
        """The centres, Wᵀc of the central ones, and the noise of the tables for a gain of 1."""
        anchors = self.code.projected(self.centres) * self.arrays["is_central"][:, None]
        return Centres.of(self.centres), anchors, _TABLE_NOISE * float(np.linalg.norm(self.code.decoder))

    @cached
    def _decoders(self) -> list[Multiplier]:
        return [Multiplier(own.T) for own in np.split(self.code.decoder, self.n_bands)]

    def cells_of(self, rows: Rows, n_jobs: int, advance: Advance) -> np.ndarray:
        return _assign(self.space, self._for_coding[0], rows, n_jobs, advance)[0]

    def coded(self, rows: np.ndarray, cells: np.ndarray) -> Coded:
        (_, anchors, noise), residuals = self._for_coding, self.space.points(rows)
        residuals -= (centres := self.centres[cells])
        lengths = _lengths(residuals)
        signs, along, squares = self.code.signs(_directions(residuals), self.uphill_flips)
        # A row that the code hardly describes is estimated from its cell alone, with all of its residual as the error.
        gains = np.divide(1, along, out=np.zeros_like(along), where=along > 0.02)
        errors = np.where(gains > 0, np.maximum(gains**2 * squares - 1, 0), 1)  # |r - gain W b|², for |r| = 1
        bars = _as_bfloat16(np.sqrt((errors + np.square(noise * gains)) / rows.shape[1]) * lengths)
        gains = _as_bfloat16(gains * lengths)
        folded = gains * np.vecdot(anchors[cells], signs)
        offsets = np.vecdot(centres, residuals) - folded if self.metric.is_inner_product else lengths**2 + 2 * folded
        return Coded(residuals, signs, Records(np.packbits(signs > 0, axis=1), offsets, gains, bars))

    def decoded(self, signs: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """gain * W b."""
        bands = list(map(call, self._decoders, np.hsplit(signs, self.n_bands)))
        return joined(bands)[:, : self.centres.shape[1]] * gains[:, None]


class Learnt(NamedTuple):
    """A codebook, and of the rows that it came from: their cells, and the numbers of some distinct ones.

    No row is `held_out` if few are distinct. `allowed` is false for those that are, and for their copies.
    """

    book: CellCodebook
    cells: np.ndarray
    learnt: np.ndarray
    held_out: np.ndarray
    allowed: np.ndarray
    spreads: np.ndarray  # each cell's mean |r|²


def cell_count(n_rows: int) -> int:
    return PANEL * max(1, round(2 * sqrt(n_rows) / PANEL))


def bit_count(n_dimensions: int) -> int:
    """Spare bits save reading vectors, and slow the scan. A quarter more paid at 300 dimensions, but not at 384."""
    return min(MOST_BITS, 128 * ceil(n_dimensions / 128), PANEL * ceil(1.25 * n_dimensions / PANEL))


def learn_cells(rows: Rows, metric: Metric, n_bits: int, most_bits: int, n_jobs: int, advance: Advance) -> Learnt:
    """With `n_bits` in one band, or up to `most_bits` in several. Call it with `serial_blas`.

    It advances by twice the rows.
    """
    (n_rows, width), rng = rows.shape, np.random.default_rng(0)
    n_cells, learnt, held_out, allowed = _drawn(rows, rng, n_jobs)

    space = Space.fitted(metric, taken(rows, learnt[: block_rows(width)]))
    points = partial(_points, space, rows)
    centres = kmeans.learn_centres(ComputedRows(points, learnt, width), n_cells, rng, n_jobs, for_search=True)
    advance(n_rows // 2)
    cells, squares = _assign(space, Centres.of(centres), rows, n_jobs, advance)
    counts = np.bincount(cells, minlength=n_cells)
    order, numbers = _packed(counts), np.zeros(n_cells, np.int32)
    numbers[order] = range(len(order))
    centres, cells = centres[order], numbers[cells]
    is_wide = _CENTRAL_SQUARES * squares >= np.square(_lengths(centres))[cells]
    is_central = (2 * np.bincount(cells[is_wide], minlength=len(centres)) > counts[order]).view(np.uint8)

    some = learnt[:_CODE_ROWS]
    directions = ComputedRows(lambda numbers: _directions(points(numbers) - centres[cells[numbers]]), some, width)
    code = _learn_code(directions, n_bits, min(most_bits, MOST_BITS_IN_BANDS), rng, n_jobs)
    decoder = np.vstack(list(map(rounded, np.split(code.decoder, code.n_bands))))
    least_gain = _least_gain(points(held_out if len(held_out) else some[:HELD_OUT_ROWS]), centres, code, metric)
    advance(n_rows - n_rows // 2)
    is_central.flags.writeable = False  # as in a file, so that one compiled kernel serves both
    arrays = {"space": np.r_[space.origin, space.scale], "centres": centres, "is_central": is_central}
    arrays |= {"decoder": as_panels(decoder), "least_gain": np.array([least_gain])}
    arrays["biases"] = np.zeros(len(centres), np.float32)  # until rules.py has fitted them
    spreads = kmeans.spreads(cells[learnt], squares[learnt], len(centres))
    return Learnt(CellCodebook(metric, arrays), cells, learnt, held_out, allowed, spreads)


def _drawn(rows: Rows, rng: np.random.Generator, n_jobs: int) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The number of cells, and the fields `learnt`, `held_out` and `allowed`."""
    (n_rows, width), is_whole = rows.shape, len(rows) <= _MOST_TOLD_APART

    def by_block(some: Rows, of_marks: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        blocks = spans(len(some), block_rows(width))
        return np.hstack(thread_map(lambda span: of_marks(copy_marks(some[span])), blocks, n_jobs))

    numbers = np.arange(n_rows) if is_whole else np.unique(rng.integers(n_rows, size=_MOST_TOLD_APART))
    marks = by_block(rows if is_whole else ComputedRows(partial(taken, rows), numbers, width), np.asarray)
    distinct = np.sort(np.unique(marks, return_index=True)[1])
    n_cells = cell_count(len(distinct) * n_rows // len(numbers))
    n_held_out = HELD_OUT_ROWS * (len(distinct) >= 2 * HELD_OUT_ROWS)
    n_learnt = max(2 * n_cells, min(sum(kmeans.ROUNDS[-2:]) * n_cells, _SAMPLE_VALUES // width))
    drawn = rng.choice(distinct, min(len(distinct), n_held_out + n_learnt), replace=False)
    held_out, learnt = drawn[:n_held_out], np.resize(drawn[n_held_out:], max(n_cells, len(drawn) - n_held_out))
    is_held_out = partial(np.isin, test_elements=marks[held_out])
    return (
        n_cells,
        numbers[learnt],
        numbers[held_out],
        ~(is_held_out(marks) if is_whole else by_block(rows, is_held_out)),
    )


def _packed(counts: np.ndarray) -> list[int]:
    """The cells that have rows, in an order in which few reach into one more block than their size needs."""
    left, order, room = defaultdict(list), [], BLOCK
    for cell in np.flatnonzero(counts).tolist():
        left[int(counts[cell] - 1) % BLOCK + 1].append(cell)
    while left:
        rest = max((each for each in left if each <= room), default=min(left))
        order.append(left[rest].pop())
        room = (room - rest - 1) % BLOCK + 1
        if not left[rest]:
            del left[rest]
    return order


def _learn_code(directions: Rows, n_bits: int, most_bits: int, rng: np.random.Generator, n_jobs: int) -> ResidualCode:
    """Where the variance is spread over all directions, each needs its bit, and one band gains little over several."""
    learner, width = CodeLearner(directions, n_bits, rng, n_jobs), directions.shape[1]
    n_bands = min(ceil(width / _BAND_DIMENSIONS), most_bits // _BAND_DIMENSIONS)
    for due in _DUE_SHARES if n_bands > 2 else ():
        learner.approach_axes()
        shares = learner.leading_shares()
        if shares[-1] < due * _SHARE_IN_ALL_AXES or shares[: width // 3][-1] < due * _SHARE_IN_A_THIRD:
            own_bits = min(PANEL * ceil(width / n_bands / PANEL), _BAND_DIMENSIONS)
            return CodeLearner(directions, n_bands * own_bits, rng, n_jobs, n_bands).code()
    return learner.code()


def _least_gain(points: np.ndarray, centres: np.ndarray, code: ResidualCode, metric: Metric) -> float:
    """|Wᵀv|² / |v|² that nearly all these points reach as queries, where v is the offset from the nearest cell."""
    own = centres[
        Centres.of(centres, metric.is_inner_product).nearest(
            _directions(points) if metric.is_inner_product else points
        )[0]
    ]
    if metric.is_inner_product:
        own *= (np.vecdot(points, own) / np.maximum(np.vecdot(own, own), 1e-20))[:, None]
    gains = np.square(_lengths(code.projected(_directions(points - own))))
    return float(np.quantile(gains[gains > 0], _LEAST_GAIN_QUANTILE)) if gains.any() else 0.0


def _points(space: Space, rows: Rows, numbers: np.ndarray) -> np.ndarray:
    return space.points(taken(rows, numbers))


def _assign(space: Space, centres: Centres, rows: Rows, n_jobs: int, advance: Advance) -> tuple[np.ndarray, ...]:
    """Each row's cell, and its squared distance from the centre."""
    cells, squares = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)

    def assign(span: slice) -> int:
        cells[span], squares[span] = centres.nearest(space.points(rows[span]))
        return span.stop - span.start

    for count in thread_imap(assign, spans(len(rows), block_rows(rows.shape[1])), n_jobs):
        advance(count)
    return cells, squares


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))


def _directions(residuals: np.ndarray) -> np.ndarray:
    """Of length 1, so that no outlier counts for more than one row."""
    return residuals * (1 / np.maximum(_lengths(residuals), np.float32(1e-18)))[:, None]


def _as_bfloat16(values: np.ndarray) -> np.ndarray:
    """float32 whose lower half is 0."""
    return (values.astype(np.float32).view(np.uint32) + 0x8000 & 0xFFFF0000).view(np.float32)
