"""The check that a fitted model's codes tell its own rows apart."""

from collections.abc import Callable

import numpy as np

from evohash.learning.calibration import supervised_targets
from evohash.learning.training import TrainingSet
from evohash.runtime.wording import note

N_PAIRS = 1000
FEWEST_ROWS = 50
MOST_ALIKE = 0.1  # of the pairs that should differ; twice what chance gives a short code is allowed besides


def warn_if_collapsed(train: TrainingSet, codes_of: Callable[[np.ndarray], np.ndarray], n_bits: int, name: str) -> None:
    if len(train.rows) < FEWEST_ROWS:
        return
    rng, count = np.random.default_rng([train.seed, 0, 3]), min(N_PAIRS, 2**22 // train.rows.shape[1])
    first, second = rng.integers(len(train.rows), size=(2, count))
    if train.is_supervised:
        *ends, are_strangers = supervised_targets(train, rng)
        first, second = (end[are_strangers > 0][:count] for end in ends)
    ones, others = train.rows[first], train.rows[second]
    differ = (ones != others).any(axis=1)
    if differ.sum() < FEWEST_ROWS:
        return
    alike = float((codes_of(ones) == codes_of(others)).all(axis=1)[differ].mean())
    if alike > MOST_ALIKE + 2.0 ** (1 - n_bits):
        kind = "unrelated" if train.is_supervised else "different"
        note(
            f"The {n_bits}-bit codes of {name} hardly tell the training rows apart: two {kind} rows have the same code "
            f"{alike:.0%} of the time. One feature may dwarf the others, as a date or an id does: then scale the "
            "features. Or the rows form a few tight groups: then try another method."
        )
