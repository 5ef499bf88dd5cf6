"""A distance holds both ways, so a row that was found may have missed the row that found it."""

import numpy as np

from evohash.runtime.jit import bare_kernel


@bare_kernel
def offer_back(distances: np.ndarray, found: np.ndarray, positions: np.ndarray, numbers: np.ndarray) -> None:
    """Put each row in the lines of the rows that it `found`, where it is nearer than their last. Lines stay sorted.

    `positions` has each line's own row, and `numbers` each position's line.
    """
    last = distances.shape[1] - 1
    for line in range(len(found)):
        own = positions[line]
        for column in range(last + 1):
            distance, other = distances[line, column], numbers[found[line, column]]
            if distance >= distances[other, last]:
                continue
            is_known = False
            for place in range(last + 1):
                is_known |= found[other, place] == own
            if is_known:
                continue
            place = last
            while place and (distances[other, place - 1], found[other, place - 1]) > (distance, own):
                distances[other, place], found[other, place] = distances[other, place - 1], found[other, place - 1]
                place -= 1
            distances[other, place], found[other, place] = distance, own
