"""The eight ways to turn and mirror a picture. Bit 0 of a turn swaps the axes, then bit 1 flips x and bit 2 flips y."""

import numpy as np

TURNS = range(8)


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    """A view of an array whose first axes are y and x."""
    pixels = pixels.swapaxes(0, 1) if turn & 1 else pixels
    return pixels[:: -1 if turn & 4 else 1, :: -1 if turn & 2 else 1]


def turn_matrix(turn: int) -> np.ndarray:
    """Where a point (x, y, 1) of the unit square goes."""
    matrix = np.eye(3)[[1, 0, 2] if turn & 1 else [0, 1, 2]]
    for axis in (0, 1):
        if turn & 2 << axis:
            matrix[axis] = matrix[2] - matrix[axis]
    return matrix
