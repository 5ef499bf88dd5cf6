"""The bytes of a cell index, as docs/reference/stored-formats.md describes them."""

import struct
import zlib
from dataclasses import astuple, dataclass
from math import prod
from typing import Any

import numpy as np

from evohash.simd.cell_blocks import BLOCK, FACTOR_BYTES
from evohash.simd.cell_panels import PANEL
from evohash.simd.memory import aligned

# It changes with the layout, and with anything in the search that the stored stopping rules were measured under.
# Rules of version 1 were measured for a narrower search, so they still hold, at some cost in time.
VERSION = 2
MEASURED_KS = (1, 3, 10, 30, 100)
MEASURED_RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)

_HEADER, _HEADER_BYTES = struct.Struct("<6q2i"), 64


@dataclass(frozen=True)
class Sizes:
    n_rows: int
    n_dimensions: int
    n_cells: int
    n_bits: int
    opcode: int
    band_width: int  # 0 in version 1, which has one band and no biases

    def sections(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """In stored order. The header's checksum covers all before "rows"."""
        rules = (len(MEASURED_KS), len(MEASURED_RECALLS))
        return {
            "space": ("<f8", (self.n_dimensions + 1,)),
            "rules": ("<f8", (*rules, 3)),
            "remoteness": ("<f8", (len(MEASURED_KS), 2)),
            "starts": ("<i8", (self.n_cells + 1,)),
            "centres": ("<f4", (self.n_cells, self.n_dimensions)),
            "is_central": ("u1", (self.n_cells,)),
            "biases": ("<f4", (self.n_cells if self.band_width else 0,)),
            "decoder": ("<f4", (self.n_bits // PANEL, self.band_width or self.n_dimensions, PANEL)),
            "rows": ("<u4", (self.n_rows,)),
            "blocks": ("u1", (-(-self.n_rows // BLOCK), (self.n_bits // 8 + FACTOR_BYTES) * BLOCK)),
        }

    def offsets(self) -> dict[str, int]:
        """Where each section starts, on a cache line, and where the last one ends."""
        offsets, end = {}, _HEADER_BYTES
        for name, (dtype, shape) in self.sections().items():
            offsets[name] = end
            end += -(-prod(shape) * np.dtype(dtype).itemsize // 64) * 64
        return offsets | {"end": end}

    def views(self, data: np.ndarray) -> dict[str, np.ndarray]:
        offsets = self.offsets()
        views = {"least_gain": np.frombuffer(data, "<f8", 1, _HEADER_BYTES - 8)} | {
            name: np.frombuffer(data, dtype, prod(shape), offsets[name]).reshape(shape)
            for name, (dtype, shape) in self.sections().items()
        }
        return views if self.band_width else views | {"biases": np.zeros(self.n_cells, np.float32)}


def blank(sizes: Sizes) -> np.ndarray:
    return aligned((sizes.offsets()["end"],), np.uint8)


def write_header(data: np.ndarray, sizes: Sizes) -> None:
    _HEADER.pack_into(data.data, 0, 0, VERSION, *astuple(sizes))
    data[:8].view("<i8")[0] = zlib.crc32(data[8 : sizes.offsets()["rows"]].data)


def has_old_rules(data: Any) -> bool:
    return int(np.frombuffer(data, "<i8", 2)[1]) == 1


def read_header(data: Any) -> Sizes:
    """Kernels index by what the first sections say, so those are checked here."""
    if len(data) >= _HEADER_BYTES:
        checksum, version, *numbers = _HEADER.unpack_from(data)
        offsets = (sizes := Sizes(*numbers)).offsets()
        is_whole = version in (1, VERSION) and offsets["end"] == len(data)
        if is_whole and zlib.crc32(memoryview(data)[8 : offsets["rows"]]) == checksum:
            return sizes
    raise ValueError("The cell index is damaged, or of another version.")
