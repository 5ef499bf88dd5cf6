"""Codes in the order of their cells, as docs/reference/stored-formats.md describes them.

A *slot* is a row's place in that order. Each cell begins a new block, and its rows ascend by size, so that the sizes
within a block are nearly equal: a search tests the whole block against one limit.
"""

import zlib
from math import prod

import numpy as np

from evohash.runtime.threads import spans, thread_map
from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.scores import measure_sizes
from evohash.search.segments import read_only
from evohash.simd.cell_blocks import BLOCK, WORD_BYTES
from evohash.simd.memory import aligned

VERSION = 1
ROW_BYTES = 3
MAX_ROWS = 1 << 8 * ROW_BYTES

_HEADER_BYTES = 64
_LEVELS = 256
_ROWS_AT_ONCE = 2**16


def _sections(data: np.ndarray | None, book: Codebook, n_blocks: int) -> tuple[dict[str, np.ndarray], int, int]:
    """The views of `data`, where its checksum ends, and the size that it must have."""
    lines = n_blocks * ((book.sign_bits + 7) // 8 + 1) + WORD_BYTES  # a scan reads whole words
    shapes = {
        "counts": ("<i8", (book.n_cells,)),
        "ranges": ("<f8", (n_blocks, 2)),
        "blocks": ("u1", (lines * BLOCK,)),
        "rows": ("u1", (n_blocks * BLOCK, ROW_BYTES)),
    }
    views, starts, end = {}, {}, _HEADER_BYTES
    for name, (dtype, shape) in shapes.items():
        starts[name], size = end, prod(shape) * np.dtype(dtype).itemsize
        if data is not None:
            views[name] = data[end : end + size].view(dtype).reshape(shape)
        end += size + -size % 64
    return views, starts["blocks"], end


def _header(book: Codebook, n_rows: int, n_blocks: int) -> list[int]:
    return [VERSION, n_rows, book.cell_bits, book.sign_bits, n_blocks]


def _first_blocks(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], (-(-counts // BLOCK)).cumsum()])


def sign_bits_of(book: Codebook, codes: np.ndarray) -> np.ndarray:
    """A byte for each bit of b."""
    return np.ascontiguousarray(np.unpackbits(codes, axis=1)[:, book.cell_bits : book.n_bits])


def lay_out(book: Codebook, codes: np.ndarray, n_jobs: int = 1) -> np.ndarray:
    """The bytes for at most MAX_ROWS packed codes."""
    owners, fields, n_bytes = book.cells_of(codes), tuple(book.cells), (book.sign_bits + 7) // 8
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=book.n_cells)
    firsts, ends = _first_blocks(counts), counts.cumsum()
    n_blocks = int(firsts[-1])
    data = aligned((_sections(None, book, n_blocks)[2],), np.uint8)
    views, checked, _ = _sections(data, book, n_blocks)
    blocks = views["blocks"][: n_blocks * (n_bytes + 1) * BLOCK].reshape(n_blocks, n_bytes + 1, BLOCK // 4, 4)

    def fill(cell: int) -> None:
        rows, own = order[ends[cell] - counts[cell] : ends[cell]], slice(firsts[cell], firsts[cell + 1])
        lines, sizes = np.empty((len(rows), n_bytes + 1), np.uint8), np.empty(len(rows))
        for part in spans(len(rows), _ROWS_AT_ONCE):
            bits = sign_bits_of(book, codes.take(rows[part], axis=0))
            measure_sizes(fields, cell, bits, sizes[part])
            lines[part, :n_bytes] = np.packbits(bits, axis=1)
        ascending = np.argsort(sizes, kind="stable")
        ascending = ascending.take(np.arange(BLOCK * (own.stop - own.start)), mode="clip")  # the last row fills up
        lines, by_block = lines.take(ascending, axis=0), sizes[ascending].reshape(-1, BLOCK)
        lowest, steps = by_block[:, :1], (by_block[:, -1:] - by_block[:, :1]) / (_LEVELS - 1) + 1e-300
        lines[:, n_bytes] = np.rint((by_block - lowest) / steps).ravel()
        views["ranges"][own] = np.hstack([lowest, steps])
        blocks[own] = lines.reshape(-1, 4, BLOCK // 4, n_bytes + 1).transpose(0, 3, 2, 1)
        numbers = rows[ascending].astype("<u4").view(np.uint8).reshape(-1, 4)
        views["rows"][BLOCK * own.start : BLOCK * own.stop] = numbers[:, :ROW_BYTES]

    thread_map(fill, np.flatnonzero(counts).tolist(), n_jobs if len(codes) > _ROWS_AT_ONCE else 1)
    views["counts"][:], header = counts, data[:_HEADER_BYTES].view("<i8")
    header[1:6] = _header(book, len(codes), n_blocks)
    header[0] = zlib.crc32(data[8:checked].data)
    return data


class CellOrder:
    """The bytes of `lay_out`, opened. Kernels index by what the first sections say, so those are checked."""

    def __init__(self, data: np.ndarray, book: Codebook, n_rows: int) -> None:
        data = read_only(data)
        checksum, *header = data[:48].view("<i8").tolist() if len(data) >= _HEADER_BYTES else [0, 0]
        _, checked, size = _sections(None, book, header[-1])
        if (
            header != _header(book, n_rows, header[-1])
            or size != len(data)
            or zlib.crc32(data[8:checked].data) != checksum
        ):
            raise ValueError("The codes in cell order are damaged, or of another version.")
        views = _sections(data, book, header[-1])[0]
        self.n_rows, self.counts, self.firsts = n_rows, views["counts"], _first_blocks(views["counts"])
        self.ranges, self.blocks, self.rows = views["ranges"], views["blocks"], views["rows"]

    @property
    def for_kernel(self) -> tuple:
        return self.n_rows, self.counts, self.firsts, self.ranges, self.blocks, self.rows
