import numpy as np

from evohash import SpectralHash, SphericalHash
from evohash.hashers.traits import prepare_queries
from evohash.search.indexes import nearest
from evohash.search.segments import Selection


def test_spectral_hashing_takes_the_lowest_modes_of_a_box():
    hasher = SpectralHash(4, random_state=0).fit(np.random.default_rng(0).random((4000, 2)) * [3.5, 1])
    steps = np.linspace(0.05, 0.95, 100)
    along, across = np.column_stack([3.5 * steps, np.full(100, 0.2)]), np.column_stack([np.full(100, 0.2), steps])
    changes = [np.diff(hasher.decision_function(line) > 0, axis=0).sum(axis=0).tolist() for line in (along, across)]
    assert changes == [[1, 2, 3, 0], [0, 0, 0, 1]]


def test_a_long_tail_spoils_only_the_papers_box(digits):
    rows = digits[0][:600].copy()
    rows[:4] += 4 * (rows[:4] - rows.mean(axis=0))  # not so far as to count as outliers
    paper, trimmed = (SpectralHash(16, random_state=0, **params).fit(rows) for params in ({"tail_share": 0}, {}))
    assert trimmed.score(rows[4:]) > 1.1 * paper.score(rows[4:])


def test_spheres_hold_half_of_the_rows_and_share_a_quarter(digits):
    rows = digits[0][:1000]
    hasher = SphericalHash(16, random_state=0).fit(rows)
    inside = (hasher.decision_function(rows) > 0).astype(float)
    overlaps = (inside.T @ inside)[np.triu_indices(16, 1)]
    assert (inside.sum(axis=0) == 500).all()
    assert np.abs(overlaps - 250).mean() < 26 and overlaps.std() < 39  # training stops at 25 and 37.5
    assert (np.diag(hasher._values(hasher.centers_)) > 0).all()  # 1 means inside


def test_spheres_that_can_never_be_independent_do_not_fly_apart(digits):
    rows = np.vstack([digits[0][:200], np.tile(digits[0][0], (400, 1))])
    codes = [SphericalHash(32, random_state=seed).fit_transform(rows) for seed in range(5)]
    assert np.mean([len(np.unique(part, axis=0)) for part in codes]) > 50


def test_the_weighted_rank_is_the_spherical_distance(digits):
    rows = digits[0][:100]
    hasher = SphericalHash(16, random_state=0).fit(rows)
    bits = hasher.decision_function(rows) > 0
    distances, ids = nearest(
        Selection.of([hasher.transform(rows)], 16), prepare_queries(hasher, rows[:1], "weighted"), 100
    )
    expected = (bits ^ bits[0]).sum(axis=1) / ((bits & bits[0]).sum(axis=1) + 0.1)
    np.testing.assert_allclose(distances[0], expected[ids[0]], rtol=1e-6)
