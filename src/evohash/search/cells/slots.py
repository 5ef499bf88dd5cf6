"""Rows in the order of their cells, in blocks as the scan reads them. A *slot* counts the rows in that order."""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import kernel
from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES


class Records(NamedTuple):
    """What a block holds of some rows: packed bits, and float32. Gains and error bars fit in bfloat16."""

    bits: np.ndarray
    offsets: np.ndarray
    gains: np.ndarray
    bars: np.ndarray


class Slots(NamedTuple):
    starts: np.ndarray  # each cell's first slot, and the end
    rows: np.ndarray  # each slot's row
    blocks: np.ndarray

    def place(self, cells: np.ndarray) -> np.ndarray:
        """Fill `starts` and `rows` for rows of these cells. Returns each row's slot."""
        self.starts[1:] = np.bincount(cells, minlength=len(self.starts) - 1).cumsum()
        return _fill_cells(cells, self.starts[:-1].copy(), self.rows)

    def cells_at(self, slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, slots, "right") - 1

    def write(self, slots: np.ndarray, records: Records) -> None:
        words = records.gains.view(np.uint32) | records.bars.view(np.uint32) >> 16
        _write_rows(np.ascontiguousarray(records.bits), words, records.offsets, slots, self.blocks)

    @property
    def _width(self) -> int:
        return self.blocks.shape[1] // BLOCK - FACTOR_BYTES

    def factors(self, slots: np.ndarray) -> list[np.ndarray]:
        """Their offsets, gains and error bars."""
        first = BLOCK * self._width // 4 + slots % BLOCK
        offsets, words = (self.blocks.view("<u4")[slots // BLOCK, first + at] for at in (0, BLOCK))
        return [each.view(np.float32) for each in (offsets, words & 0xFFFF0000, words << 16)]

    def read(self, slots: np.ndarray) -> Records:
        lines, places = self.blocks.reshape(len(self.blocks), -1, BLOCK), 4 * (slots % 16) + slots % BLOCK // 16
        return Records(lines[slots // BLOCK, : self._width, places], *self.factors(slots))


@kernel
def _fill_cells(cells: np.ndarray, free_slots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    slots = np.empty(len(cells), np.int32)
    for row in range(len(cells)):
        slots[row], rows[free_slots[cells[row]]] = free_slots[cells[row]], row
        free_slots[cells[row]] += 1
    return slots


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
