"""Finding the lowest keys inside a kernel."""

from typing import Any

import numpy as np

from evohash.runtime.jit import rare_callee


@rare_callee
def select(keys: np.ndarray, count: int, k: int) -> Any:
    """Move the k lowest of `count` keys to the front, and return the highest of them."""
    low, high, seed = 0, count, count
    while True:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        chosen = low + (seed * (high - low) >> 31)
        pivot = keys[chosen]
        keys[chosen] = keys[high - 1]
        split = low
        for place in range(low, high - 1):  # no branch to mispredict
            key = keys[np.uint64(place)]
            keys[np.uint64(place)] = keys[np.uint64(split)]
            keys[np.uint64(split)] = key
            split += (key < pivot) | (key == pivot) & (place & 1 == 1)  # equal keys go to both sides
        keys[high - 1] = keys[split]
        keys[split] = pivot
        if split == k - 1:
            return pivot
        if split < k:
            low = split + 1
        else:
            high = split
