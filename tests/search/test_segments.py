import numpy as np
import pytest

from evohash.search.segments import Stretch


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
@pytest.mark.parametrize("n_rows", [0, 5, 4000, 4003])
@pytest.mark.parametrize("start", [0, 3])
def test_the_allowed_rows_are_those_of_the_mask(share, n_rows, start):
    mask = (np.random.default_rng(0).random(start + n_rows) < share)[start:]
    mask[:1] = mask[-1:] = share > 0
    found = Stretch(np.zeros((n_rows, 1), np.uint8), mask, 0).allowed_rows
    assert found.dtype == np.intp and found.tolist() == np.flatnonzero(mask).tolist()
