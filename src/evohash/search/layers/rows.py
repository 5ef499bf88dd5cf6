"""The layered codes of one segment: writing, joining, searching and reading them back."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.runtime.progress import Advance
from evohash.runtime.threads import serial_blas, spans, thread_imap
from evohash.search.cells.index import CellScan
from evohash.search.cells.slots import Records, Slots
from evohash.search.cells.space import block_rows
from evohash.search.layers.codebook import LayerCodebook
from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES
from evohash.vectors.rows import IndexedRows, Rows

Room = Callable[[int], np.ndarray]  # gives so many zero bytes to write in

_BARS_SAMPLE = 1024
_BIAS, _SPREADS = 1.3, 3.0


class Blur(NamedTuple):
    """What the codes of some rows leave unknown, in squared gaps. It is 0 for floats.

    Estimates are fitted to queries at a usual distance. Those of a near copy are too high, by about the code's error.
    """

    errors: np.ndarray  # from a row to its reconstruction
    residuals: np.ndarray  # and to its cell's centre
    excess: np.ndarray  # which 99% of such estimates stay below


def _sections(book: LayerCodebook, n_rows: int) -> tuple[list[tuple[str, tuple[int, ...], int]], int]:
    """The type, shape and start of the file's cells, blocks and second layer, and its size."""
    block_bytes = (book.n_bits // 8 + FACTOR_BYTES) * BLOCK
    shapes = [("<u2", (n_rows,)), ("u1", (-(-n_rows // BLOCK), block_bytes)), ("u1", (n_rows, book.trellis.n_bytes))]
    sections, end = [], 0
    for dtype, shape in shapes:
        sections.append((dtype, shape, end))
        end += -(-prod(shape) * np.dtype(dtype).itemsize // 64) * 64
    return sections, end


class LayeredRows(IndexedRows):
    """As `Rows` they are the reconstructions. The first layer lies in the order of the cells, the second by row."""

    def __init__(self, book: LayerCodebook, data: Any, n_rows: int, dtype: Any = "f4", scattered: Any = None) -> None:
        """`scattered` may be the same bytes as `data`, for what is read here and there."""
        self.book, self.data, self.shape, self.dtype = book, data, (n_rows, book.centres.shape[1]), np.dtype(dtype)
        (self._cells, _, self.second), (_, self._blocks, self.searched) = (
            [np.frombuffer(own, kind, prod(shape), at).reshape(shape) for kind, shape, at in _sections(book, n_rows)[0]]
            for own in (data, data if scattered is None else scattered)
        )

    def _placed(self) -> tuple[Slots, np.ndarray]:
        """A row's cell takes half the bytes of a slot's row, so only that is stored. Damage must not lead outside."""
        slots = Slots(np.zeros(len(self.book.centres) + 1, np.int64), np.empty(len(self), np.uint32), self._blocks)
        return slots, slots.place(np.minimum(self._cells, len(self.book.centres) - 1, dtype=np.int32))

    @cached
    def slots(self) -> Slots:
        return self._placed()[0]

    @cached
    def slot_of(self) -> np.ndarray:
        return self._placed()[1]

    @classmethod
    def _blank(cls, book: LayerCodebook, cells: np.ndarray, room: Room) -> "LayeredRows":
        blank = cls(book, room(_sections(book, len(cells))[1]), len(cells))
        blank._cells[:] = cells
        return blank

    @classmethod
    def of(
        cls, book: LayerCodebook, rows: Rows, cells: np.ndarray, room: Room, n_jobs: int, advance: Advance
    ) -> "LayeredRows":
        coded = cls._blank(book, cells, room)
        laid_out, slots = coded.slots, coded.slot_of

        def encode(span: slice) -> int:
            records, coded.second[span], _ = book.both_layers(book.coded(block := rows[span], cells[span]))
            if book.metric.ignores_length:  # a zero vector is as far from a query as a perpendicular one
                records.offsets[~block.any(axis=1)] += book.space.scale**2
            laid_out.write(slots[span], records)
            return len(block)

        with serial_blas():
            for count in thread_imap(encode, spans(len(rows), block_rows(rows.shape[1])), n_jobs):
                advance(count)
        return coded

    @classmethod
    def joined(cls, sources: Sequence["LayeredRows"], masks: Sequence[np.ndarray | None], room: Room) -> "LayeredRows":
        """The rows that the masks keep, of sources with one codebook. Their bits are copied."""
        kept = [np.arange(len(a)) if b is None else np.flatnonzero(b) for a, b in zip(sources, masks, strict=True)]
        cells = np.concatenate([each._cells[rows] for each, rows in zip(sources, kept, strict=True)])
        whole, end = cls._blank(sources[0].book, cells, room), 0
        for source, rows in zip(sources, kept, strict=True):
            for span in spans(len(rows), 2**14):
                own = slice(end, end := end + span.stop - span.start)
                whole.slots.write(whole.slot_of[own], source.slots.read(source.slot_of[rows[span]]))
                whole.second[own] = source.second[rows[span]]
        return whole

    def records(self, first: int) -> tuple[np.ndarray, Records]:
        """The cells and the first layer of the rows from `first` on."""
        return self._cells[first:], self.slots.read(self.slot_of[first:])

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        rows = np.empty((len(numbers), self.shape[1]), self.dtype)
        for span in spans(len(numbers), block_rows(self.shape[1])):
            slots, second = self.slot_of[numbers[span]], self.second[numbers[span]]
            rows[span] = self.book.reconstructed(self.slots.cells_at(slots), self.slots.read(slots), second)
        return rows

    def blur(self, numbers: np.ndarray) -> Blur:
        _, gains, bars = np.array(self.slots.factors(self.slot_of[numbers]), np.float64) / self.book.space.scale
        errors, residuals = self._error_per_bar * bars**2, (self.book.shrink * gains) ** 2
        return Blur(errors, residuals, _BIAS * errors + _SPREADS * np.sqrt(errors * residuals / self.shape[1]))

    @cached
    def _error_per_bar(self) -> float:
        bars = self.slots.factors(np.arange(_BARS_SAMPLE) * len(self) // _BARS_SAMPLE)[2].astype(np.float64)
        high = np.quantile(bars[bars > 0] ** 2, 0.75) if bars.any() else 1.0
        return float(self.book.arrays["errors"][0] / high)

    def take(self, rows: np.ndarray, axis: int) -> np.ndarray:
        return self[rows]

    @cached
    def scan(self) -> "LayerScan":
        return LayerScan(self)

    def scan_with(self, others: Sequence["LayeredRows"], parts: Sequence[tuple[Slots, int]]) -> "LayerScan":
        return LayerScan(self, *others, parts=parts)


class LayerScan(CellScan):
    book: LayerCodebook

    def __init__(self, *rows: LayeredRows, parts: Sequence[tuple[Slots, int]] = ()) -> None:
        """Several `rows` share a codebook, and need `parts`."""
        book = rows[0].book
        rules = book.arrays["rules"], book.arrays["remoteness"]
        super().__init__(book, parts or [(rows[0].slots, 0)], [each.searched for each in rows], rules, book.n_measured)
