import numpy as np
import pytest
from search_twin import assert_nearest, assert_within, clustered_codes, random_codes

from evohash.search import hits, lookup, multi_index, scan
from evohash.search.queries import Queries
from evohash.search.segments import Segment, Selection, Stretch, TablePolicy


def with_tables(arrays, n_bits, tables, masks=None):
    rows = Selection.of(arrays, n_bits, masks)
    for segment, table in zip(rows.segments, tables, strict=True):
        segment.indexes["tables"] = table
    return rows


def skewed_codes(rng, n_rows, n_bits):
    """Half of the rows share every key, and a tenth are one code."""
    codes = clustered_codes(rng, n_rows, n_bits, centres=n_rows // 30)
    codes[::2, : codes.shape[1] * 3 // 4] = 0
    codes[::10] = codes[0]
    return codes


@pytest.mark.parametrize("n_bits", [1, 5, 12, 20, 32, 45, 64, 100, 1024, 4096])
@pytest.mark.parametrize("make", [clustered_codes, skewed_codes])
def test_tables_alone_find_every_row_once(n_bits, make):
    rng = np.random.default_rng(n_bits)
    codes = make(rng, 3000, n_bits)
    mask, query_codes = rng.random(len(codes)) < 0.8, codes[:7] ^ random_codes(rng, 7, n_bits, 0.5 / n_bits)
    segment, tables = Stretch(codes, mask, 0), multi_index.build_tables(codes, n_bits, n_jobs=2)
    for radius in {min(radius, n_bits) for radius in (0, 1, 2, 3, 7, 1024)}:
        keys, answered = multi_index.look_up(segment, tables, n_bits, query_codes, 0, radius, 1e12)
        assert answered.all()
        assert_within(hits.unpack_within([keys], 7), codes, query_codes, radius, mask)
    for k in (1, 10, 500):
        keys, answered = multi_index.look_up(segment, tables, n_bits, query_codes, k, n_bits, 1e12)
        assert answered.all()
        found = hits.unpack_nearest(hits.first_of_each(keys, np.arange(7), k), True)
        assert_nearest(found, codes, Queries(query_codes), k, mask)


@pytest.mark.parametrize("budget", [10, 3e3, 3e4, 1e7])
@pytest.mark.parametrize("share", [1, 0.001])
def test_any_mix_of_tables_and_scan_gives_the_scan_s_result(budget, share, monkeypatch):
    monkeypatch.setattr(scan, "nanoseconds", lambda *_: budget)
    rng = np.random.default_rng(0)
    segments = [skewed_codes(rng, size, 64) for size in (4000, 40, 2000, 60)]
    segments[2] ^= segments[0][1]
    tables = [multi_index.build_tables(codes, 64) if len(codes) > 50 else None for codes in segments]
    allowed = [rng.random(len(codes)) < share for codes in segments]
    codes, mask = np.concatenate(segments), np.concatenate(allowed)
    rows = with_tables(segments, 64, tables, allowed)
    queries = Queries(codes[np.arange(300) % 4 * 2 + np.arange(300) * 3])
    for k in (1, 80):
        assert_nearest(lookup.nearest(rows, queries, k, n_jobs=2), codes, queries, k, mask)
    assert_within(lookup.within(rows, queries.codes, 3, n_jobs=2), codes, queries.codes, 3, mask)


def test_only_a_query_in_a_huge_bucket_is_given_up():
    codes = random_codes(np.random.default_rng(1), 70_000, 64)
    codes[:40_000, :4] = 0
    tables, budget = multi_index.build_tables(codes, 64), scan.nanoseconds(len(codes), 64, 256)
    _, answered = multi_index.look_up(Stretch(codes, None, 0), tables, 64, codes[[0, -1]], 0, 2, budget)
    assert answered.tolist() == [False, True]


def test_damaged_tables_never_crash_or_invent_a_hit(monkeypatch):
    monkeypatch.setattr(scan, "nanoseconds", lambda *_: 1e7)
    rng = np.random.default_rng(2)
    codes = clustered_codes(rng, 2000, 32)
    for share, top in [(0.01, 2**32), (1, 2**32), (0.3, 2000), (1, 2)]:
        tables = multi_index.build_tables(codes, 32)
        damaged = 3 + np.flatnonzero(rng.random(len(tables) - 3) < share)
        tables[damaged] = rng.integers(top, size=len(damaged))
        found = lookup.within(with_tables([codes], 32, [tables]), codes[:50], 4)
        found += zip(*lookup.nearest(with_tables([codes], 32, [tables]), Queries(codes[:50]), 5), strict=True)
        for number, (distances, positions) in enumerate(found):
            assert np.array_equal(distances, np.bitwise_count(codes[positions] ^ codes[number % 50]).sum(1))


def test_tables_that_do_not_fit_are_passed_over(monkeypatch):
    monkeypatch.setattr(scan, "nanoseconds", lambda *_: 1e7)
    codes = clustered_codes(np.random.default_rng(3), 500, 32)
    good = multi_index.build_tables(codes, 32)
    assert multi_index.fits(good, 500, 32)
    for tables in (good[:-1], good[:0], good + 1, good.view(np.int32), multi_index.build_tables(codes[:400], 32)):
        assert not multi_index.fits(tables, 500, 32)
        assert_within(lookup.within(with_tables([codes], 32, [tables]), codes[:5], 2), codes, codes[:5], 2)


def test_the_stored_layout_is_fixed():
    assert multi_index.layout(10**7, 64) == (3, 21)
    assert multi_index.layout(10**6, 32) == (2, 16)
    assert multi_index.layout(10**5, 256) == (4, 16)
    tables = multi_index.build_tables(np.uint8([[0x41], [0x13]]), 8)
    header, by_first, by_second = [1, 2, 8], [0] * 2 + [1] * 3 + [2] * 12, [0] * 2 + [1] * 2 + [2] * 13
    assert tables.tolist() == [*header, *by_first, 3 << 28, 1, 1 << 28, 0, *by_second, 4 << 28, 0, 1 << 28, 1]


def test_tables_are_built_once_scans_of_a_small_radius_have_cost_as_much():
    codes = random_codes(np.random.default_rng(4), 200_000, 32)
    first, second = segments = [Segment(half) for half in np.split(codes, 2)]
    rows = Selection(segments, 32, policy=TablePolicy(n_rows=150_000))
    for n_queries, radius in [(1, 1), (3000, 7)]:
        lookup.within(rows, codes[:n_queries], radius)
        assert not first.indexes
    lookup.within(rows, codes[:3000], 1)
    assert (list(first.indexes), list(second.indexes)) == (["tables"], [])
