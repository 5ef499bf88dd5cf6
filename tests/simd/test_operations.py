"""Vector operations against NumPy, on this processor's instruction set and then on every other."""

from pathlib import Path

import numba
import numpy as np
import pytest
from instruction_sets import OTHER_SETS, run_on

from evohash.simd import distances, floats, pairs, words

SEARCH_TESTS = Path(__file__).parents[1] / "search"


@numba.njit
def _compare_rows(codes, points, signatures):
    return (
        pairs.near_codes(codes, 1, 3, 63),
        pairs.near_points(points, 1, 3, 40),
        pairs.near_signatures(signatures, 2, 0xABCDEF01, 16),
        words.popcount(codes[0, 0]),
        words.lowest_bit(codes[0, 0] << 9),
        words.load_word(signatures, 1),
    )


def test_rows_are_compared_as_numpy_compares_them():
    rng = np.random.default_rng(0)
    codes, points = rng.integers(2**64, size=(2, 35), dtype=np.uint64), rng.integers(8, size=(4, 35))
    signatures = rng.integers(2**32, size=66, dtype=np.uint32)
    near = [
        np.bitwise_count(codes[:, 3:] ^ codes[:, 1:2]).sum(0) <= 63,
        ((points[:, 3:] - points[:, 1:2]) ** 2).sum(0) <= 40,
        np.bitwise_count(signatures[2::2] ^ 0xABCDEF01) <= 16,
    ]
    first = int(codes[0, 0])
    expected = [int(flags @ (1 << np.arange(pairs.LANES))) for flags in near]
    expected += [first.bit_count(), (first & -first).bit_length() + 8, signatures[1:3].view(np.int64)[0]]
    assert list(_compare_rows(codes.view(np.int64), points.astype(np.float32), signatures)) == expected


@numba.njit
def _compute(tile, transposed, results, marks):
    floats.transpose_tile(tile, 0, 8, transposed, 0, 8)
    a, b = floats.load(tile, 0), floats.load(tile, 8)
    floats.store(results, 0, (a - b) / floats.square_root(floats.splat(1) + b * b))
    floats.store(results, 8, floats.if_negative(a, b, floats.multiply_add(a, b, floats.load_splat(tile, 20))))
    floats.mark_positive(marks, 0, a, 1 << 31)
    return floats.lane_sum(b)


def test_float_lanes_compute_what_numpy_does():
    tile = np.random.default_rng(0).integers(-9, 9, (8, 8)).astype(np.float32)  # whole, so that fusing changes nothing
    tile[0, :4] = np.nan, 0, -3, 5
    transposed, results, marks = np.empty_like(tile), np.empty_like(tile[:2]), np.ones(8, np.uint32)
    a, b = tile[:2]
    assert _compute(tile, transposed, results, marks) == b.sum()
    np.testing.assert_array_equal(transposed, tile.T)
    np.testing.assert_array_equal(results, [(a - b) / np.sqrt(1 + b * b), np.where(a < 0, b, a * b + tile[2, 4])])
    np.testing.assert_array_equal(marks, np.where(a > 0, 2**31 + 1, 1))


@numba.njit
def _open_rows(panel, terms, queries, weights, limits, masks):
    distances.open_rows_of_group(panel, terms, queries, weights, limits, masks)
    distances.open_rows_of_one(panel, terms, queries, weights, limits, masks[-1:])


def test_rows_are_ruled_out_by_their_products():
    rng, n_queries = np.random.default_rng(0), distances.GROUP_QUERIES
    rows, queries = rng.integers(-128, 128, (64, 6), np.int8), rng.integers(-999, 999, (n_queries, 6), np.int16)
    own, step, slack = terms = rng.integers(1, 4, (3, 64)).astype(np.float32)  # small and whole, so nothing is rounded
    weights, limits = np.float32(rng.integers(1, 4, n_queries)), np.float32(rng.integers(-9999, 9999, n_queries))
    masks = np.zeros(n_queries + 1, np.int64)
    _open_rows(rows.view(np.int16).T.copy(), terms, queries, weights, limits, masks)
    is_open = own - weights[:, None] * (step * (queries.astype(int) @ rows.T) + slack) <= limits[:, None]
    expected = np.packbits(np.vstack([is_open, is_open[0]]), axis=1, bitorder="little").view(np.int64)
    np.testing.assert_array_equal(masks, expected.ravel())


@pytest.mark.parametrize("array", [np.zeros(16), np.zeros(16, np.float32)[::2]])
def test_an_array_of_another_type_or_with_gaps_does_not_compile(array):
    with pytest.raises(numba.TypingError):
        numba.njit(lambda array: floats.lane_sum(floats.load(array, 0)))(array)


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_SETS)
def test_other_instruction_sets_get_the_same_results(name):
    run_on(
        name,
        f"{__file__}::test_rows_are_compared_as_numpy_compares_them",
        f"{__file__}::test_float_lanes_compute_what_numpy_does",
        f"{__file__}::test_rows_are_ruled_out_by_their_products",
        f"{SEARCH_TESTS}/test_scan.py::test_every_distance_at_every_length",
        f"{SEARCH_TESTS}/test_scan.py::test_extreme_weights",
    )
