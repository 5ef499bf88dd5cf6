"""The cell index's kernels, each against plain NumPy."""

import tracemalloc

import numba
import numpy as np
import pytest
from instruction_sets import OTHER_SETS, run_on
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from evohash.search.cells import kmeans
from evohash.search.cells.build import build_cells
from evohash.search.cells.byte_matrix import ByteMatrix, Room, rounded
from evohash.search.cells.centres import Centres, _find_nearest
from evohash.search.cells.codebook import _packed
from evohash.search.cells.index import CellIndex
from evohash.search.cells.panels import as_panels, compare
from evohash.search.cells.products import Multiplier
from evohash.search.cells.residual_code import CodeLearner, ResidualCode, flip_signs
from evohash.search.cells.space import Space
from evohash.search.quickselect import select
from evohash.simd.cell_blocks import BLOCK, LARGEST_ENTRY, block_lows, fill_tables
from evohash.simd.cell_panels import (
    GROUP,
    PANEL,
    add_products_of_group,
    add_products_of_one,
    drop_least,
    equal_in_panel,
    least,
)
from evohash.simd.cell_rows import ROW_TYPES
from evohash.simd.words import either, last_bits, with_last_bits
from evohash.vectors.metric import Metric


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("is_product", [True, False])
def test_panels_give_products_and_distances_whatever_the_batch(is_product):
    points, vectors = normal(43, 7), normal(70, 7, seed=1)
    together, alone = np.empty((43, 96), np.float32), np.empty((1, 96), np.float32)
    compare(points, as_panels(vectors), is_product, together)
    expected = points @ vectors.T if is_product else cdist(points, vectors, "sqeuclidean")
    np.testing.assert_allclose(together[:, :70], expected, rtol=1e-5, atol=1e-5)
    compare(points[3:4], as_panels(vectors), is_product, alone)
    np.testing.assert_array_equal(alone[0], together[3])


@pytest.mark.parametrize("by_product", [True, False])
def test_gaps_are_exact_near_the_least_and_close_elsewhere(by_product):
    points, vectors = normal(43, 7) + 3, normal(70, 7, seed=1) + 3
    points /= np.linalg.norm(points, axis=1, keepdims=True) if by_product else 1
    centres, room = Centres.of(vectors, by_product), Room.of(43, 7)
    gaps, least_gaps = centres.blank_gaps(43)
    _find_nearest(centres.address, room.address, points, gaps, least_gaps, *centres.nearest(points))
    expected = -2 * points @ vectors.T if by_product else cdist(points, vectors, "sqeuclidean")
    beyond = expected - expected.min(axis=1, keepdims=True)
    assert (np.abs(gaps[:, :70] - expected) <= 0.3 * beyond + 1e-5).all()
    assert np.isinf(gaps[:, 70:]).all()
    np.testing.assert_array_equal(least_gaps[:, :3], gaps.reshape(43, 3, -1).min(axis=2))


@numba.njit
def _byte_products(points, own_steps, panel, steps, together, alone):
    add_products_of_group(points, points.shape[1], own_steps, panel, steps, together, PANEL)
    add_products_of_one(points[3], 0, own_steps[3:], panel, steps, alone, 0)


def test_products_with_bytes_are_exact_in_any_batch():
    rng, (together, alone) = np.random.default_rng(0), np.ones((2, GROUP, PANEL), np.float32)
    points, vectors = rng.integers(-999, 999, (GROUP, 25), np.int16), rng.integers(-127, 128, (PANEL, 24), np.int8)
    panel = vectors.reshape(PANEL, 12, 2).transpose(1, 0, 2).reshape(12, -1)
    own_steps, steps = (np.float32(2.0 ** rng.integers(3, size=size)) for size in (GROUP, PANEL))
    _byte_products(points, own_steps, panel, steps, together, alone)
    np.testing.assert_array_equal(together, 1 + np.int64(points[:, :24]) @ vectors.T * np.outer(own_steps, steps))
    np.testing.assert_array_equal(alone[0], together[3])


def test_a_byte_matrix_keeps_small_dimensions_and_each_band_to_itself():
    sizes = np.geomspace(1, 1e-4, 11, dtype=np.float32)
    points, first, second = normal(41, 21) / np.r_[sizes, sizes[:10]], normal(32, 11, seed=1), normal(50, 11, seed=2)
    found = ByteMatrix.of(np.vstack([first, second]) * sizes, 21, np.array([0, 11, 11])).times(points)
    for held, tolerance in (np.asarray, 0.05), (rounded, 1e-4):
        expected = np.hstack([points[:, :11] @ held(first * sizes).T, points[:, 11:] @ held(second * sizes)[:, :10].T])
        assert np.linalg.norm(found - np.pad(expected, [(0, 0), (0, 14)])) < tolerance * np.linalg.norm(expected)


@numba.njit
def _scan_block(own, theirs, weights, tables, block, terms, lows):
    worth = fill_tables(own, theirs, 0.5, len(own), weights, tables)
    passed = block_lows(block, 0, 0, len(own) // 8, tables, terms, 0.0, lows)
    return worth, passed, least(lows, 0, BLOCK), equal_in_panel(lows, 32, lows[40])


@pytest.mark.parametrize("n_bits", [32, 160, 1024])
def test_a_block_gives_the_lows_of_its_rows(n_bits):
    rng = np.random.default_rng(n_bits)
    own, theirs = normal(2, n_bits)
    codes, offsets = rng.integers(256, size=(BLOCK, n_bits // 8), dtype=np.uint8), normal(BLOCK)
    gains, bars = rng.integers(1, 64, size=(2, BLOCK)).astype(np.float32) / 16  # exact as bfloat16
    laid_out = codes.reshape(4, 16, -1).transpose(2, 1, 0)
    words = gains.view(np.uint32) | bars.view(np.uint32) >> 16
    block = np.concatenate([laid_out.ravel(), offsets.view(np.uint8), words.view(np.uint8)])
    terms = np.float32([0.5, 2, -LARGEST_ENTRY * n_bits / 32, 0.25, -0.125])
    tables, lows = np.empty(4 * n_bits, np.uint8), np.empty(BLOCK, np.float32)
    worth, passed, lowest, equal = _scan_block(own, theirs, np.empty_like(own), tables, block, terms, lows)

    signs = 2.0 * np.unpackbits(np.arange(16, dtype=np.uint8)[:, None], axis=1)[:, 4:] - 1
    exact = (own - 0.5 * theirs).reshape(-1, 4) @ signs.T
    assert worth == pytest.approx(2 * exact.max() / LARGEST_ENTRY)
    assert np.abs(tables.reshape(-1, 16) - LARGEST_ENTRY / 2 - exact / worth).max() <= 0.501
    nibbles = np.stack([codes >> 4, codes & 15], axis=2).reshape(BLOCK, -1)
    sums = tables.reshape(-1, 16)[np.arange(n_bits // 4), nibbles].sum(axis=1)
    expected = terms[0] + terms[1] * offsets + gains * (terms[2] + terms[3] * sums) + terms[4] * bars
    np.testing.assert_allclose(lows, expected, rtol=1e-5, atol=1e-4)
    assert [passed >> row & 1 for row in range(BLOCK)] == (lows <= 0).tolist()
    assert (lowest, equal) == (lows.min(), 1 << 8)


@numba.njit
def _in_order(keys, numbers):
    for place in range(PANEL):
        keys[place] = with_last_bits(keys[place], PANEL - 1, place)
    key = least(keys, 0, PANEL)
    for place in range(PANEL):
        numbers[place], key = either(key < 0, -1, last_bits(key, PANEL - 1)), drop_least(keys, 0, key)


def test_keys_name_their_places_in_rising_order():
    values, numbers = np.random.default_rng(0).permutation(PANEL) // 2 + 1, np.empty(PANEL, np.int64)
    _in_order(keys := np.float32(values), numbers)
    assert numbers.tolist() == np.argsort(values, kind="stable").tolist()
    assert np.isinf(keys).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_SETS)
def test_other_instruction_sets_agree(name):
    tests = (
        "test_panels_give_products_and_distances_whatever_the_batch",
        "test_products_with_bytes_are_exact_in_any_batch",
        "test_a_block_gives_the_lows_of_its_rows",
        "test_keys_name_their_places_in_rising_order",
        "test_flipping_ends_where_no_flip_helps_and_going_uphill_only_gains",
        "test_products_of_16_bits_are_close_whatever_the_batch_and_the_scale",
    )
    run_on(name, *(f"{__file__}::{test}" for test in tests))


@pytest.mark.parametrize("name", ROW_TYPES)
def test_rows_of_every_type_are_read(name):
    if name[0] == "f":
        rows = np.array([[0, -0.0, 1.5, -65504, 6e-8], [3e-5, -1, 0.1, 1024, 7]], name)
    else:
        low, high = (0, 1) if name == "b1" else (np.iinfo(name).min, np.iinfo(name).max)
        rows = np.array([[low, high, 0, 1, high // 3], [1, 0, high, low, low // 5]], name)
    scale = 1e-6 if name in ("i8", "u8") else 1.0
    points = Space(0, np.zeros(5), scale).points(rows[::-1])
    np.testing.assert_array_equal(points, (rows[::-1].astype(np.float64) * scale).astype(np.float32))


def test_points_keep_small_differences_far_from_the_origin():
    rows = 1.7e9 + normal(100, 3).astype(np.float64)
    space = Space.fitted(Metric.named("euclidean"), rows)
    points = space.points(rows)
    np.testing.assert_allclose(cdist(points, points) / space.scale, cdist(rows, rows), atol=1e-5)


def test_the_nearest_centre_is_found_on_any_threads():
    points, centres = normal(5000, 9) + 1000, normal(45, 9, seed=1) + 1000
    cells, squares = Centres.of(centres).nearest(points)
    expected = cdist(points, centres, "sqeuclidean")
    np.testing.assert_allclose([squares, expected[np.arange(5000), cells]], [expected.min(axis=1)] * 2, rtol=1e-5)


def test_one_round_moves_centres_to_their_means():
    points = normal(2000, 20)
    cells = cdist(points[8:1608], points[:8]).argmin(axis=1)
    centres = kmeans.learn_centres(points, 8, np.random.default_rng(0), rounds=[200])
    np.testing.assert_allclose(centres, [points[8:1608][cells == cell].mean(axis=0) for cell in range(8)], atol=1e-5)


def test_outliers_drag_no_centre_away():
    points = normal(4000, 8)
    points[100::50, 0] = -9999
    assert np.abs(kmeans.learn_centres(points, 32, np.random.default_rng(0))[:, 0]).clip(max=50).mean() < 5


def errors(signs, decoder, residuals):
    return np.square(signs @ decoder - residuals).sum(axis=-1)


def test_flipping_ends_where_no_flip_helps_and_going_uphill_only_gains():
    residuals, decoder, start = normal(50, 40), normal(64, 40, seed=1) / 8, np.sign(normal(50, 64, seed=2))
    gram, results = decoder @ decoder.T, []
    for uphill_flips in (0, 60):
        signs = start.copy()
        changes = flip_signs(signs, residuals @ decoder.T - signs @ gram, gram, uphill_flips, np.empty((3, 64), "f4"))
        results.append(errors(signs, decoder, residuals))
        np.testing.assert_allclose(changes, results[-1] - errors(start, decoder, residuals), rtol=1e-4)
    twin = start.copy()
    for signs, residual in zip(twin, residuals, strict=True):
        while (after := errors(signs * (1 - 2 * np.eye(64)), decoder, residual)).min() < errors(
            signs, decoder, residual
        ):
            signs[after.argmin()] *= -1
    assert np.isclose(results[0], errors(twin, decoder, residuals), rtol=1e-4).mean() > 0.9  # near ties may part ways
    assert (results[1] <= results[0] + 1e-4).all()
    assert results[1].mean() < 0.9 * results[0].mean()


def test_a_learnt_code_beats_the_signs_of_the_dimensions():
    residuals = normal(4000, 32) * np.geomspace(1, 0.1, 32, dtype=np.float32)
    code, unseen = CodeLearner(residuals[:3000], 32, np.random.default_rng(0)).code(), residuals[3000:]
    plain = ResidualCode(np.diag(np.abs(residuals).mean(axis=0)))
    assert (
        errors(code.signs(unseen).signs, code.decoder, unseen).mean()
        < 0.7 * errors(np.sign(unseen), plain.decoder, unseen).mean()
    )


@pytest.mark.parametrize("shape", [(1, 1, 1), (101, 33, 70), (3, 2000, 32), (5, 0, 3), (5, 3, 0)])
def test_products_of_16_bits_are_close_whatever_the_batch_and_the_scale(shape):
    rows, vectors = normal(*shape[:2]) * np.geomspace(1e-9, 1e9, shape[0])[:, None], normal(shape[2], shape[1], seed=1)
    found, lengths = Multiplier(vectors)(rows), np.outer(*(np.linalg.norm(each, axis=1) for each in (rows, vectors)))
    assert (np.abs(found - rows @ vectors.T) <= 1e-4 * lengths).all()
    np.testing.assert_array_equal(Multiplier(vectors)(rows[-1:])[0], found[-1])


@pytest.mark.parametrize(("n_bits", "n_bands"), [(20, 1), (96, 3)])
def test_signs_come_with_what_decoding_them_gives(n_bits, n_bands):
    residuals = normal(500, 70) * np.geomspace(1, 0.01, 70, dtype=np.float32)
    code = CodeLearner(residuals, n_bits, np.random.default_rng(0), n_bands=n_bands).code()
    signs, along, squares = code.signs(residuals, 8)
    decoded = (signs @ block_diag(*np.split(code.decoder, n_bands)))[:, :70]
    np.testing.assert_allclose([along, squares], np.vecdot([residuals, decoded], decoded), rtol=2e-3)


@pytest.mark.parametrize(("rank", "n_bands"), [(100, 1), (520, 3)])
def test_wide_rows_get_bands_unless_few_axes_hold_their_variance(rank, n_bands):
    rows, metric = normal(1500, rank) @ np.linalg.qr(normal(520, rank, seed=1))[0].T, Metric.named("euclidean")
    index = CellIndex(build_cells(rows, metric), rows, metric)
    assert index.book.n_bands == n_bands
    np.testing.assert_array_equal(index.nearest(rows[:20], 1, 0.99, None, len(rows), 1)[1][:, 0], range(20))


def test_cells_are_ordered_to_reach_into_few_blocks():
    counts = np.r_[np.random.default_rng(0).integers(1, 300, 400), 0]
    order = _packed(counts)
    assert sorted(order) == list(range(400))
    ends = counts[order].cumsum()
    assert (-(-ends // BLOCK) - (ends - counts[order]) // BLOCK).sum() < (-(-counts // BLOCK)).sum() + 400 / 8


def test_an_outlier_does_not_inflate_its_cells_spread():
    cells, squares = np.repeat([0, 2], 100), np.r_[np.full(100, 3.0), np.ones(99), 1e12]
    assert kmeans.spreads(cells, squares, 4) == pytest.approx([3, 0, 1.08, 0])


@pytest.mark.slow
def test_building_an_index_holds_no_sample_of_the_rows(monkeypatch):
    monkeypatch.setattr("evohash.search.cells.codebook.MOST_BITS", 192)
    monkeypatch.setattr("evohash.search.cells.index._BATCH_BYTES", 2**20)
    rows, peaks = normal(24_000, 400), []
    for count in (4000, 4000, len(rows)):  # the first loads the kernels
        tracemalloc.start()
        build_cells(rows[:count], Metric.named("euclidean"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < rows.nbytes / 4


@pytest.mark.parametrize("name", ["euclidean", "dot"])
def test_estimates_lie_within_their_error_bars_in_both_kinds_of_cell(name):
    rows, metric = normal(4000, 32), Metric.named(name)
    rows[::4] = 0.1 * rows[::4] + 5  # a small cloud far out, whose cells need tables of their own
    queries = np.float64(rows[:10] + 0.05 * normal(10, 32, seed=1))
    index, slots = CellIndex(build_cells(rows, metric), rows, metric), np.tile(np.arange(4000), (10, 1))
    lows, owners, scale = index.lows(queries, slots), index.slots.cells_at(slots), index.book.space.scale
    if name == "dot":
        true = -2 * scale * queries @ rows[index.slots.rows].T / np.linalg.norm(queries, axis=1, keepdims=True)
    else:
        true = scale**2 * cdist(queries, rows[index.slots.rows], "sqeuclidean")
    in_errors = (lows[0] - true) / (lows[0] - lows[1])
    for is_central in (0, 1):
        some = in_errors[(index.book.arrays["is_central"][owners] == is_central) & (lows[0] > lows[1])]
        assert len(some) > 5000
        assert abs(some.mean()) < 0.5
        assert 0.3 < some.std() < 1.5


def test_queries_between_clusters_get_their_recall():
    middles, metric = normal(20, 96, seed=1), Metric.named("euclidean")
    rows, unseen = np.split(middles[np.arange(20_800) % 20] + normal(20_800, 96), [20_000])
    index, rng = CellIndex(build_cells(rows, metric), rows, metric), np.random.default_rng(0)
    for queries in unseen[rng.integers(800, size=(800, 8))].mean(axis=1), unseen * (rng.random(unseen.shape) < 0.1):
        tenth = np.partition(cdist(queries, rows), 9)[:, 9:10]
        assert np.mean(index.nearest(queries, 10, 0.9, None, len(rows), 1)[0] <= tenth * (1 + 1e-6)) > 0.87


def test_select_moves_the_lowest_keys_to_the_front():
    run = numba.njit(lambda keys, k: select(keys, len(keys), k))
    for k in (1, 2, 77, 100):
        keys = np.random.default_rng(k).permutation(100) - 50
        assert run(keys, k) == k - 51
        assert sorted(keys[:k]) == list(range(-50, k - 50))
        assert sorted(keys) == list(range(-50, 50))
