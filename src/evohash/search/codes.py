"""Checks of what callers pass to a search. Kernels index unchecked, so nothing reaches them another way."""

from typing import Any

import numpy as np

MAX_BITS = 4096


def code_bytes(n_bits: int) -> int:
    return (n_bits + 7) // 8


def as_codes(codes: Any, n_bits: int, name: str = "codes") -> np.ndarray:
    """A private C-contiguous copy of packed codes, with the padding bits cleared."""
    array, width = np.asarray(codes), code_bytes(n_bits)
    if array.dtype == np.int8:
        raise ValueError(
            f"{name} must be uint8. int8 is ambiguous: pass {name}.view(numpy.uint8) for two's complement, or "
            f"({name}.astype(int) + 128).astype(numpy.uint8) for sentence-transformers' signed 'binary'."
        )
    if array.dtype != np.uint8:
        raise ValueError(
            f"{name} must be packed bits of type uint8, not {array.dtype}. "
            "Use hasher.transform(vectors) or numpy.packbits(bits, axis=1)."
        )
    if array.shape == (width,):
        array = array[None]
    if array.ndim != 2 or array.shape[1] != width:
        remedy = ""
        if array.ndim == 2 and array.shape[1] == n_bits:
            remedy = " Pack single bits with numpy.packbits(bits, axis=1)."
        raise ValueError(f"{name} must have the shape (rows, {width}) for {n_bits} bits, not {array.shape}.{remedy}")
    array = np.array(array, order="C")
    if n_bits % 8:
        array[:, -1] &= 0xFF00 >> n_bits % 8 & 0xFF
    return array


def as_words(codes: np.ndarray) -> np.ndarray:
    """Codes as rows of int64, filled up with zeros."""
    words = np.zeros((len(codes), -(-codes.shape[1] // 8)), np.int64)
    words.view(np.uint8)[:, : codes.shape[1]] = codes
    return words
