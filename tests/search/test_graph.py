import numpy as np
from awkward_data import clustered
from scipy.spatial.distance import cdist

from evohash.search.graph_kernel import offer_back


def test_rows_are_offered_back_as_numpy_would():
    rng, true = np.random.default_rng(0), cdist(*[clustered(60)] * 2)
    some = np.array([rng.choice(np.delete(np.arange(60), own), 6, replace=False) for own in range(60)])
    found = np.take_along_axis(some, np.take_along_axis(true, some, 1).argsort(), 1)
    distances, expected = np.take_along_axis(true, found, 1).astype(np.float32), found.copy()
    for own in range(60):
        for other in expected[own].copy():
            offered = np.union1d(expected[other], own)
            expected[other] = offered[true[other, offered].argsort()[:6]]
    assert (expected != found).mean() > 0.3
    offer_back(distances, positions := 2 * found, 2 * np.arange(60), np.arange(120) // 2)
    np.testing.assert_equal((positions, distances), (2 * expected, np.float32(np.take_along_axis(true, expected, 1))))
