"""A model as kernels read it, and the form of its codes.

A code is the cell's number, highest bit first, then bits b of ±1. It stands for the *reconstruction* c + W b, with the
cell's centre c and decoder W. In memory b is filled up to a multiple of PANEL with bits that W ignores.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.runtime.threads import serial_blas
from evohash.search.cells.panels import as_panels, compare
from evohash.search.segments import read_only
from evohash.simd.cell_panels import PANEL
from evohash.simd.memory import aligned

_NEVER_FLIPPED = 1e35
_GUESS_RIDGE = 0.7


class Cells(NamedTuple):
    sign_bits: int
    centres: np.ndarray
    centre_panels: np.ndarray
    decoders: np.ndarray  # for each cell, the columns of W in panels
    grams: np.ndarray  # WᵀW
    radius: float  # of the sphere on which all rows lie, or 0 if there is none
    origin: np.ndarray  # its middle
    centre_squares: np.ndarray  # |c - origin|²
    projected_centres: np.ndarray  # Wᵀ(c - origin)


class Codebook:
    """The `decoders` are Wᵀ: (cells, bits, dimensions) whole numbers, in units of `steps`, (cells, bits)."""

    def __init__(
        self, centres: np.ndarray, decoders: np.ndarray, steps: np.ndarray, origin: np.ndarray, radius: float
    ) -> None:
        self.n_cells, self.sign_bits, _ = decoders.shape
        self.cell_bits = self.n_cells.bit_length() - 1
        self.n_bits = self.cell_bits + self.sign_bits
        self._parts = centres, decoders, steps, origin, radius

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        """The uint16 cell of each packed code."""
        leading = codes[:, 0].astype(np.uint16) << 8
        if self.cell_bits > 8:
            leading |= codes[:, 1]
        return leading >> 16 - self.cell_bits

    @cached
    def cells(self) -> Cells:
        centres, decoders, steps, origin, radius = self._parts
        bits, width = self.sign_bits, max(self.sign_bits + -self.sign_bits % PANEL, PANEL)
        panels = aligned((self.n_cells, width // PANEL, centres.shape[1], PANEL), np.float32)
        grams, projected = aligned((self.n_cells, width, width), np.float32), np.empty((self.n_cells, width), "f4")
        shifted, decoder = centres - origin, np.zeros((width, centres.shape[1]), np.float32)
        for cell, own in enumerate(panels):
            np.multiply(decoders[cell], steps[cell, :, None], out=decoder[:bits])
            own[:] = decoder.reshape(len(own), PANEL, -1).transpose(0, 2, 1)
            compare(decoder, _read_only(own), True, grams[cell])
            compare(shifted[cell, None].astype(np.float32), _read_only(own), True, projected[cell, None])
        grams[:, range(bits, width), range(bits, width)] = _NEVER_FLIPPED
        centres, squares = np.array(centres, np.float32), np.square(shifted).sum(axis=1)
        return Cells(bits, centres, as_panels(centres), _read_only(panels), grams, radius, origin, squares, projected)

    @cached
    def guessers(self) -> np.ndarray:
        """For each cell, the matrix that turns Wᵀr into values whose signs are a good first guess of b."""
        guessers, bits = aligned(self.cells.grams.shape, np.float32), self.sign_bits
        with serial_blas():
            for gram, guesser in zip(self.cells.grams[:, :bits, :bits], guessers, strict=True):
                if (mean := np.trace(gram, dtype=np.float64) / max(bits, 1)) > 0:
                    guesser[:bits, :bits] = np.linalg.inv(gram / mean + _GUESS_RIDGE * np.eye(bits))
        return guessers

    @cached
    def separations(self) -> np.ndarray:
        """The squared distances between centres, filled up as the panels are."""
        squares = np.empty((self.n_cells, PANEL * len(self.cells.centre_panels)), np.float32)
        compare(self.cells.centres, self.cells.centre_panels, False, squares)
        return squares


def _read_only(panels: np.ndarray) -> np.ndarray:
    """As `as_panels` gives them, so that `compare` is compiled once."""
    return read_only(panels).reshape(panels.shape)
