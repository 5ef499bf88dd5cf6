"""Memory for vectors."""

import numpy as np

from evohash.runtime.jit import kernel


@kernel
def aligned_bytes(size: int) -> np.ndarray:
    """Scratch that starts on a cache line, since a vector across two lines costs double."""
    memory = np.empty(size + 64, np.uint8)
    return memory[-np.int64(memory.ctypes.data) % 64 :][:size]
