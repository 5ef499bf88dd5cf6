"""The kernels of layered codes, each against plain NumPy."""

from itertools import product

import numba
import numpy as np
import pytest
from instruction_sets import OTHER_SETS, run_on

from evohash.search.cells.slots import Records, Slots
from evohash.search.layers.axes import Axes
from evohash.search.layers.recall import shaken_recall
from evohash.search.layers.trellis import ERRORS, Trellis
from evohash.simd.layers import factor_at, first_product, second_product

MIXED = Trellis.for_gaussians(np.array([[8, 1], [5, 2], [2, 3], [1, 1]]), np.array([9, 4, 1, 0.5]))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def level(curve, numbers):
    places = numbers - np.float64(curve[0])
    return places * (curve[1] + curve[2] * places**4)


def endings(path):
    """The two lowest bits of each level's number, for paths along the last axis."""
    before = np.pad(path, [(0, 0), (5, 0)])
    return 2 * (path ^ before[:, 2:-3] ^ before[:, :-5]) + before[:, 3:-2]


def plain_levels(trellis, codes):
    planes = np.unpackbits(codes, axis=1, bitorder="little").reshape(len(codes), -1, 16).astype(int)
    owners = np.repeat(np.arange(len(trellis.runs)), trellis.runs[:, 1])
    groups = np.split(planes, trellis.runs[owners, 0].cumsum()[:-1], axis=1)
    upper = np.hstack([np.einsum("rpi,p->ri", own[:, :-1], 1 << np.arange(own.shape[1] - 1)[::-1]) for own in groups])
    numbers = 4 * upper + endings(np.hstack([own[:, -1] for own in groups]))
    return level(np.repeat(trellis.curves[owners], 16, axis=0).T, numbers)


@numba.njit
def _second_product(code, runs, curves, own, theirs):
    return second_product(code, runs, curves, own, theirs, 0.5)


def test_any_bytes_decode_to_the_levels_of_their_path():
    codes = np.random.default_rng(0).integers(256, size=(9, MIXED.n_bytes), dtype=np.uint8)
    expected, (own, theirs) = plain_levels(MIXED, codes), normal(2, MIXED.n_axes)
    np.testing.assert_allclose(MIXED.decode(codes), expected, rtol=1e-5)
    found = [_second_product(code, MIXED.runs, MIXED.curves, own, theirs) for code in codes]
    np.testing.assert_allclose(found, expected @ (own - 0.5 * theirs), rtol=1e-4, atol=1e-4)


@numba.njit
def _first_layer(blocks, start, at, own, theirs):
    return first_product(blocks, start, len(own), own, theirs, 0.5), factor_at(blocks, at, 16, -1)


def test_a_row_is_read_back_from_its_block():
    rng, slots = (
        np.random.default_rng(0),
        Slots(np.zeros(4, np.int64), np.zeros(70, np.uint32), np.zeros((2, 1280), "u1")),
    )
    factors = rng.integers(1, 99, (3, 70)).astype(np.float32) / 8  # exact as bfloat16
    records, cells = Records(rng.integers(256, size=(70, 12), dtype=np.uint8), *factors), rng.integers(3, size=70)
    slots.write(places := slots.place(cells.astype(np.int32)), records)
    np.testing.assert_equal(slots.read(places), records)
    np.testing.assert_equal((slots.cells_at(places), slots.rows[places]), (cells, np.arange(70)))
    (own, theirs), row = normal(2, 96), slots.rows[64 + 5]
    found, bar = _first_layer(slots.blocks, 1280 + 4 * 5, 1280 + 64 * 12 + 4 * (64 + 5), own, theirs)
    assert found == pytest.approx((2.0 * np.unpackbits(records.bits[row]) - 1) @ (own - 0.5 * theirs), abs=1e-4)
    assert bar == records.bars[row]


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_SETS)
def test_other_instruction_sets_agree(name):
    tests = ("test_any_bytes_decode_to_the_levels_of_their_path", "test_a_row_is_read_back_from_its_block")
    run_on(name, *(f"{__file__}::{test}" for test in tests))


@pytest.mark.parametrize("width", [1, 2, 5])
def test_the_encoder_finds_the_best_of_all_paths(width):
    trellis, values = Trellis.for_gaussians(np.array([[width, 1]]), np.ones(1)), 1.3 * normal(70, 16)
    squares = np.square(values[:, :, None] - level(trellis.curves[0], np.arange(2 << width)))
    by_ending, paths = squares.reshape(70, 16, -1, 4).min(axis=2), endings(np.array([*product((0, 1), repeat=16)]))
    best = [own[np.arange(16), paths].sum(axis=1).min() for own in by_ending[::9]]
    np.testing.assert_allclose(np.square(trellis.decode(trellis.encode(values)) - values).sum(axis=1)[::9], best, 1e-2)


def test_a_gaussian_is_coded_with_the_errors_that_bits_are_handed_out_by():
    values = normal(300, 256)
    for width in range(1, 9):
        trellis = Trellis.for_gaussians(np.array([[width, 16]]), np.ones(1))
        assert np.square(trellis.decode(trellis.encode(values)) - values).mean() == pytest.approx(
            ERRORS[width], rel=0.15
        )


def test_bits_go_where_errors_are_large_and_queries_look():
    errors, offsets = normal(4000, 48) * np.repeat([4, 1, 1], 16), normal(4000, 48, seed=1) * np.repeat([1, 1, 0], 16)
    arrays = Axes(np.float32(errors), np.float32(offsets)).arrays(6 * 16)
    assert arrays["runs"].tolist() == [[4, 1], [2, 1]]
    kept = errors @ arrays["second_encoder"].T @ arrays["second_decoder"]
    assert np.square(kept - errors).mean(axis=0).reshape(3, 16).mean(axis=1) == pytest.approx([0, 0, 1], abs=0.15)


def test_shaking_swaps_near_estimates_but_never_copies():
    pairs = np.tile(np.repeat(np.arange(11.0) * 100, 2), (2000, 1))
    assert shaken_recall(pairs, np.ones(pairs.shape), 1) == 1
    pairs[:, 1::2] += 2**0.5  # one standard deviation of their difference
    assert shaken_recall(pairs, np.ones(pairs.shape), 1) == pytest.approx(0.841, abs=0.02)
