"""Memory for vectors."""

import numpy as np

from evohash.runtime.jit import kernel


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that begin on a cache line: a wide load that straddles two costs double."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@kernel
def aligned_bytes(size: int) -> np.ndarray:
    """The same within a kernel, and not cleared."""
    memory = np.empty(size + 64, np.uint8)
    return memory[-np.int64(memory.ctypes.data) % 64 :][:size]
