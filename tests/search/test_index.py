import doctest
import pickle
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from search_twin import assert_nearest, assert_within, clustered_codes, random_codes

import evohash
from evohash.search import index as index_module
from evohash.search import scan
from evohash.search.queries import Queries


def index_of(codes, n_bits, **options):
    index = evohash.HammingIndex(n_bits=n_bits, **options)
    index.add(codes)
    return index


def test_the_documented_example():
    assert doctest.testmod(index_module) == (0, 3)


@pytest.mark.parametrize("n_bits", [32, 48, 64, 96, 128, 256])
def test_distances_are_those_of_faiss(n_bits):
    codes = random_codes(np.random.default_rng(n_bits), 20_020, n_bits)
    peer = faiss.IndexBinaryFlat(n_bits)
    peer.add(codes[20:])
    for queries in (codes[:20], codes[:1]):
        assert np.array_equal(index_of(codes[20:], n_bits).search(queries, k=100)[0], peer.search(queries, 100)[0])


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("n_queries", [1, 100])
def test_ties_go_to_the_lowest_ids_for_any_thread_count(n_jobs, n_queries, monkeypatch):
    monkeypatch.setattr(scan, "_THREAD_NANOSECONDS", 1)
    codes = np.full((5000, 4), 255, np.uint8)
    codes[7::100] = 0
    distances, ids = index_of(codes, 32, n_jobs=n_jobs).search(np.zeros((n_queries, 4), np.uint8), k=5)
    assert ids.tolist() == [[7, 107, 207, 307, 407]] * n_queries
    assert not distances.any()


@pytest.mark.parametrize("n_rows", [0, 3])
@pytest.mark.parametrize("n_queries", [0, 2])
def test_k_above_the_row_count_invents_no_id(n_rows, n_queries):
    index, queries = index_of(np.zeros((n_rows, 2), np.uint8), 16), np.zeros((n_queries, 2), np.uint8)
    distances, ids = index.search(queries, k=10**20)
    assert (distances.shape, distances.dtype, ids.dtype) == ((n_queries, n_rows), np.int32, np.int64)
    assert ids.tolist() == [ids.tolist() for _, ids in index.range_search(queries, 0)] == [[*range(n_rows)]] * n_queries


def test_every_copy_and_every_row_inside_a_radius_is_found():
    originals = random_codes(np.random.default_rng(0), 10, 64)
    index = index_of(np.tile(originals, (200, 1)), 64)
    assert np.array_equal(index.search(originals, k=200)[1], np.arange(2000).reshape(200, 10).T)
    assert [len(ids) for _, ids in index.range_search(originals, 0)] == [200] * 10
    index.add(np.tile(originals[0] ^ np.uint8([3, 0, 0, 0, 0, 0, 0, 0]), (1300, 1)))
    assert [len(index.range_search(originals[:1], radius)[0][1]) for radius in (1, 2)] == [200, 1500]


def test_padding_never_counts():
    index = index_of(np.uint8([[0xFF, 0xF0], [0xFF, 0xFF], [0x00, 0x0F]]), 12)
    assert index.search(np.uint8([[0xFF, 0xF5]]), k=3)[0].tolist() == [[0, 0, 12]]


def test_small_adds_strided_codes_and_later_changes_to_them():
    codes = clustered_codes(np.random.default_rng(1), 3000, 40)
    index, scratch = evohash.HammingIndex(40), np.asfortranarray(codes)
    for piece in np.array_split(scratch, 700):
        index.add(piece)
    scratch[:] = 0
    index = pickle.loads(pickle.dumps(index))
    assert len(index) == 3000
    assert_nearest(index.search(codes[::500], 20), codes, Queries(codes[::500]), 20)


def test_threads_that_add_lose_no_row():
    codes, index = np.arange(400_000, dtype=">u4").view(np.uint8).reshape(-1, 4), evohash.HammingIndex(32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, np.split(codes, 400)))
    assert len(index) == len(codes)
    assert not index.search(codes[::1000], k=1)[0].any()


def test_tables_are_built_when_they_pay_and_change_no_result():
    rng = np.random.default_rng(2)
    codes = random_codes(rng, 101_000, 32)
    by_radius, by_nearest, queries = index_of(codes[:100_000], 32), index_of(codes, 32), codes[99_990:100_010]
    by_radius.range_search(queries, 9)
    by_nearest.search(codes[:2000], k=100)
    assert by_radius._rows.segments[0].indexes == by_nearest._rows.segments[0].indexes == {}
    by_radius.range_search(queries, 1)
    by_nearest.search(codes[:2000], k=1)
    by_radius.add(codes[100_000:])
    for index in (by_radius, by_nearest):
        assert "tables" in index._rows.segments[0].indexes
        assert_within(index.range_search(queries, 3), codes, queries, 3)
        assert_nearest(index.search(queries, 1), codes, Queries(queries), 1)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (np.zeros((2, 2), np.int8), "int8 is ambiguous"),
        (np.zeros((2, 16), bool), "numpy.packbits"),
        (np.zeros((2, 16), np.uint8), "numpy.packbits"),
        (np.zeros((2, 2), np.float32), "uint8, not float32"),
        (np.zeros((2, 3), np.uint8), r"shape \(rows, 2\) for 16 bits"),
        (np.zeros(4, np.uint8), r"shape \(rows, 2\) for 16 bits"),
    ],
)
def test_other_things_than_codes_are_refused(codes, message):
    index = evohash.HammingIndex(16)
    for call in (index.add, index.search, lambda codes: index.range_search(codes, 1)):
        with pytest.raises(ValueError, match=message):
            call(codes)
    assert len(index) == 0


def test_bad_arguments_are_named():
    index, code = evohash.HammingIndex(8), np.zeros((1, 1), np.uint8)
    for name, call, values in [
        ("n_bits", evohash.HammingIndex, [0, 4097, 8.0, "8"]),
        ("n_jobs", lambda n_jobs: evohash.HammingIndex(8, n_jobs=n_jobs), [0, 1.5]),
        ("k", lambda k: index.search(code, k), [0, -1, 2.5, None, True]),
        ("radius", lambda radius: index.range_search(code, radius), [-1, 0.5]),
    ]:
        for value in values:
            with pytest.raises(ValueError, match=f"^{name} must"):
                call(value)
