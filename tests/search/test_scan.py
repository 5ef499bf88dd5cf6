import mmap
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from search_twin import assert_nearest, assert_within, clustered_codes, random_codes

from evohash.search import lookup, scan
from evohash.search.queries import Queries
from evohash.search.segments import Selection

KINDS = ["hamming", "weighted", "spherical"]
LENGTHS = [1, 7, 8, 12, 24, 32, 33, 48, 56, 64, 65, 96, 128, 129, 200, 255, 256, 264, 512, 520, 1023, 1024]
LENGTHS += [2049, 4096]


def queries_of(kind, rng, codes, n_bits):
    weights = rng.exponential(size=(len(codes), n_bits)).astype(np.float32) if kind == "weighted" else None
    return Queries(codes, weights, kind == "spherical")


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(scan, "_THREAD_NANOSECONDS", 1)


@pytest.mark.parametrize("n_bits", LENGTHS)
def test_every_distance_at_every_length(n_bits):
    rng = np.random.default_rng(n_bits)
    codes = np.concatenate([random_codes(rng, 1500, n_bits), clustered_codes(rng, 1101, n_bits)])
    query_codes = np.concatenate([codes[-2:], ~codes[:1] & codes[1:2], random_codes(rng, 2, n_bits)])
    for kind in KINDS:
        queries = queries_of(kind, rng, query_codes, n_bits)
        for k in (1, 70):
            assert_nearest(lookup.nearest(Selection.of([codes], n_bits), queries, k), codes, queries, k)
    for k in (1, 70, len(codes)):  # one query has a loop of its own
        lone = Queries(codes[-1:] ^ np.packbits(np.ones(n_bits, bool)))
        assert_nearest(lookup.nearest(Selection.of([codes], n_bits), lone, k), codes, lone, k)
    mask = (rng.random(len(codes)) < 0.5) & (np.arange(len(codes)) // 600 != 1)  # some tiles have no row left
    for kind in KINDS:
        lone = queries_of(kind, rng, codes[700:701], n_bits)
        assert_nearest(lookup.nearest(Selection.of([codes], n_bits, [mask]), lone, 5), codes, lone, 5, mask)
    for radius in (0, 3, n_bits // 2, 10**30):
        assert_within(lookup.within(Selection.of([codes], n_bits), query_codes, radius), codes, query_codes, radius)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 1, 63, 256, 257, 700, 9000]), max_size=5),
    st.sampled_from([5, 32, 64, 72, 300]),
    st.sampled_from(KINDS),
    st.sampled_from([1, 10, 600]),
    st.sampled_from([0, 0.002, 0.5, 0.99]),
    st.integers(1, 3),
)
def test_segments_masks_and_threads_change_nothing(sizes, n_bits, kind, k, share, n_jobs):
    rng = np.random.default_rng(sum(sizes))
    codes = clustered_codes(rng, sum(sizes) + 3, n_bits)
    queries, codes = queries_of(kind, rng, codes[:3], n_bits), codes[3:]
    segments = np.split(codes, np.cumsum(sizes))[:-1]
    allowed = [rng.random(size) < share if rng.random() < 0.7 else None for size in sizes]
    masks = [np.ones(size, bool) if mask is None else mask for size, mask in zip(sizes, allowed, strict=True)]
    mask = np.concatenate([np.zeros(0, bool), *masks])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "_THREAD_NANOSECONDS", 1)
        found = lookup.nearest(Selection.of(segments, n_bits, allowed), queries, k, n_jobs=n_jobs)
        inside = lookup.within(Selection.of(segments, n_bits, allowed), queries.codes, 4, n_jobs=n_jobs)
    assert_nearest(found, codes, queries, k, mask)
    assert_within(inside, codes, queries.codes, 4, mask)


def test_many_batches_of_queries(eager_threads):
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 1000, 40)
    queries = queries_of("weighted", rng, codes[:601], 40)
    assert_nearest(lookup.nearest(Selection.of([codes], 40), queries, 5, n_jobs=2), codes, queries, 5)
    assert_within(lookup.within(Selection.of([codes], 40), queries.codes, 3, n_jobs=2), codes, queries.codes, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [1, 0.6])
def test_a_sample_that_misleads_costs_no_hit(kind, share):
    rng = np.random.default_rng(1)
    codes = random_codes(rng, 40_000, 64)
    codes[np.arange(len(codes)) % 256 < 1] = codes[0]  # all in the sample, but fewer than k
    queries, mask = queries_of(kind, rng, codes[:4], 64), rng.random(len(codes)) < share
    assert_nearest(lookup.nearest(Selection.of([codes], 64, [mask]), queries, 300), codes, queries, 300, mask)


@pytest.mark.parametrize("n_bits", [20, 64, 400])
def test_extreme_weights(n_bits):
    rng = np.random.default_rng(2)
    codes = clustered_codes(rng, 3000, n_bits)
    weights = np.ones((6, n_bits), np.float32) * np.float32([0, 1, 1e-44, 2.0**126, 1, 1])[:, None]
    weights[4, 0], weights[5, 3:] = 2.0**24, 0
    queries = Queries(codes[:6], weights)
    with np.errstate(over="ignore"):
        assert_nearest(lookup.nearest(Selection.of([codes], n_bits), queries, 200), codes, queries, 200)


def test_rows_that_keep_getting_nearer():
    codes = random_codes(np.random.default_rng(3), 20_000, 64)
    codes = codes[np.argsort(-np.bitwise_count(codes).sum(1, dtype=int))]
    queries = Queries(np.zeros((1, 8), np.uint8))
    assert_nearest(lookup.nearest(Selection.of([codes], 64), queries, 100), codes, queries, 100)


@pytest.mark.parametrize("weights", [np.full((1, 8), np.nan), np.full((1, 8), -1), np.full((1, 8), np.inf), np.ones(8)])
def test_unsound_weights_are_refused(weights):
    codes = np.zeros((1, 1), np.uint8)
    with pytest.raises(ValueError, match="Bit weights"):
        lookup.nearest(Selection.of([codes], 8), Queries(codes, weights), 1)


def test_segments_and_masks_of_another_shape_are_refused():
    codes = np.zeros((5, 2), np.uint8)
    with pytest.raises(ValueError, match="not packed 16-bit codes"):
        lookup.within(Selection.of([codes[:, :1]], 16), codes, 1)
    with pytest.raises(ValueError, match="does not fit 5 rows"):
        lookup.within(Selection.of([codes], 16, [np.ones(4, bool)]), codes, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize("n_bits", [8, 24, 48, 64, 96, 136, 264])
@pytest.mark.parametrize("n_rows", [1, 255, 256, 257, 512])
def test_nothing_is_read_past_the_last_code(n_bits, n_rows):
    import ctypes

    size = 5 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    codes = memory[size - n_rows * n_bits // 8 : size].reshape(n_rows, -1)
    codes[:] = random_codes(np.random.default_rng(0), n_rows, n_bits)
    assert_nearest(lookup.nearest(Selection.of([codes], n_bits), Queries(codes[-1:]), 3), codes, Queries(codes[-1:]), 3)
