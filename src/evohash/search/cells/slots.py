"""Rows in the order of their cells, in blocks as the scan reads them. A *slot* counts the rows in that order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import bare_kernel
from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES
from evohash.simd.memory import aligned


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

    @classmethod
    def of(cls, pieces: Sequence[tuple[np.ndarray, Records]], like: "Slots") -> "Slots":
        """In memory, from the cells and records of consecutive rows. Damaged cells do not lead outside."""
        cells, end = np.concatenate([own for own, _ in pieces], dtype=np.int32), 0
        blocks = aligned((-(-len(cells) // BLOCK), like.blocks.shape[1]), np.uint8)
        slots = cls(np.zeros(len(like.starts), np.int64), np.empty(len(cells), np.uint32), blocks)
        places = slots.place(np.minimum(cells, len(like.starts) - 2))
        for own, records in pieces:
            slots.write(places[end : (end := end + len(own))], records)
        return slots

    def place(self, cells: np.ndarray) -> np.ndarray:
        """Fill `starts` and `rows` for rows of these cells. Returns each row's slot."""
        self.starts[1:] = np.bincount(cells, minlength=len(self.starts) - 1).cumsum()
        _fill_cells(cells, self.starts[:-1].copy(), self.rows, slots := np.empty(len(cells), np.int32))
        return slots

    def cells_at(self, slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, slots, "right") - 1

    def write(self, slots: np.ndarray, records: Records) -> None:
        words = records.gains.view(np.uint32) | records.bars.view(np.uint32) >> 16
        bits, offsets = np.array(records.bits, order="C"), np.array(records.offsets).view(np.uint32)
        _write_rows(bits, words, offsets, slots, self.blocks, self.blocks.view(np.uint32))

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


@bare_kernel
def _fill_cells(cells: np.ndarray, free_slots: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
    for row in range(len(cells)):
        slots[row], rows[free_slots[cells[row]]] = free_slots[cells[row]], row
        free_slots[cells[row]] += 1


@bare_kernel
def _write_rows(
    codes: np.ndarray,
    words: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    as_words: np.ndarray,
) -> None:
    width = codes.shape[1]
    for row in range(len(slots)):
        block, lane = divmod(slots[row], BLOCK)
        for byte in range(width):
            blocks[block, BLOCK * byte + 4 * (lane % 16) + lane // 16] = codes[row, byte]
        as_words[block, BLOCK * width // 4 + lane] = offsets[row]
        as_words[block, BLOCK * width // 4 + BLOCK + lane] = words[row]
