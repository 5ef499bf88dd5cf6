import numpy as np
import pytest
from scipy.spatial.distance import cdist

import evohash
from evohash import Collection
from evohash.collection.collection import snapshot_of
from evohash.collection.searching import RANKS
from evohash.vectors.metric import Metric


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "f2", "f4", "f8"])
def test_the_distance_kernel_equals_scipy(metric, dtype):
    rows = np.random.default_rng(0).uniform(0, 120, (4 + 4 * 5, 37)).astype(dtype)
    expected = [cdist(rows[[n]], rows[4 + 5 * n :][:5], metric)[0] for n in range(4)]
    np.testing.assert_allclose(Metric.named(metric).distances(rows[:4], rows[4:]), expected, rtol=1e-6)


def test_a_zero_vector_is_at_cosine_distance_one():
    assert Metric.named("cosine").distances(np.eye(2) * [0, 1], np.zeros((2, 2))).tolist() == [[1], [1]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_after_reranking_each_id_carries_its_own_distance(tmp_path, digits, metric, small_segments):
    base, queries = digits[0][50:], digits[0][:50]
    hasher = evohash.make_hasher("itq", n_bits=32, metric=metric, random_state=0).fit(base)
    true = cdist(queries, base, metric)
    with Collection.create(tmp_path, hasher) as db:
        db.add(base, ids=-np.arange(len(base)))
        distances, ids = db.search(queries)
        assert distances.dtype == np.float32
        np.testing.assert_allclose(distances, np.take_along_axis(true, -ids, 1), rtol=1e-6)
        np.testing.assert_allclose(distances, np.sort(true)[:, :10], rtol=1e-6)
        np.testing.assert_allclose(db.search(queries, shortlist=10**9)[0], np.sort(true)[:, :10], rtol=1e-6)
        shortlisted = db.search(queries, rank="asymmetric")[1]
        assert np.array_equal(np.sort(db.search(queries, shortlist=10)[1]), np.sort(shortlisted))


def test_codes_only_ranks_asymmetrically_by_default(tmp_path, digits, hasher):
    with Collection.create(tmp_path, hasher, keep_vectors=False) as db:
        db.add(digits[0])
        np.testing.assert_equal(db.search(digits[0][:5]), db.search(digits[0][:5], rank="asymmetric"))


@pytest.mark.parametrize("rank", RANKS)
def test_tied_rows_are_the_same_for_any_threads_or_filter(db, digits, rank):
    query = digits[0][:1]
    for _ in range(5):
        db.add(np.repeat(query, 10, axis=0))
    for n_jobs in (1, 2, 5):
        with Collection.open(db.path, n_jobs=n_jobs) as reader:
            for among in (None, range(49, -1, -1), {40, 4, 3, 2, 1, 0, 999}):
                assert reader.search(query, k=5, rank=rank, among=among)[1].tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("rank", RANKS)
def test_k_above_the_row_count_invents_no_id(db, digits, rank):
    X = digits[0][:4]
    assert db.search(X, rank=rank)[1].shape == (4, 0)
    db.add(X, ids=list("abcd"))
    db.remove("b")
    distances, ids = db.search(X, k=10**12, rank=rank)
    assert distances.dtype == (np.int32 if rank == "hamming" else np.float32)
    assert np.sort(ids).tolist() == [list("acd")] * 4
    assert db.search(X, rank=rank, among=["b", "d", "d"])[1].tolist() == [["d"]] * 4
    assert db.search(X, rank=rank, among=[])[1].shape == (4, 0)
    assert db.search(X[:0], rank=rank)[1].shape == (0, 3)


def test_every_copy_is_found(db, digits, small_segments):
    X = digits[0][:10]
    db.add(np.tile(X, (200, 1)))
    copies = np.arange(2000).reshape(200, 10).T.tolist()
    assert db.search(X, k=200, rank="hamming")[1].tolist() == db.search(X, k=200)[1].tolist() == copies
    assert [ids.tolist() for _, ids in db.range_search(X, 0)] == copies


def test_all_1500_rows_inside_a_radius_are_returned(db, digits, small_segments):
    assert [len(ids) for _, ids in db.range_search(digits[0][:2], 32)] == [0, 0]
    db.add(digits[0][:1500])
    [(distances, ids)] = db.range_search(digits[0][:1], 32)
    assert sorted(ids) == list(range(1500))
    assert (np.diff(distances) >= 0).all()


def test_padding_never_counts(tmp_path, digits):
    X = digits[0][:300]
    hasher = evohash.make_hasher("lsh", n_bits=12, random_state=0).fit(X)
    bits = hasher.decision_function(X) > 0
    with Collection.create(tmp_path, hasher) as db:
        db.add(X)
        distances, ids = db.search(X[:5], k=300, rank="hamming")
    assert np.array_equal(distances, (bits[ids] != bits[:5, None]).sum(axis=2))


def test_codes_are_not_taken_for_queries(db, digits, hasher):
    with pytest.raises(ValueError, match="4 dimensions"):
        db.search(hasher.transform(digits[0]).view(np.int8))


@pytest.mark.parametrize("are_stored", [True, False])
def test_look_up_tables_change_no_result(tmp_path, are_stored):
    X = np.random.default_rng(0).integers(256, size=(140_000, 12), dtype=np.uint8)
    hasher = evohash.make_hasher("lsh", n_bits=32, random_state=0).fit(X[:500])
    codes = hasher.transform(X).view(np.uint32).ravel()
    with Collection.create(tmp_path, hasher, keep_vectors=False) as db:
        db.add(X)
        db.compact(tables=are_stored)
        db.remove(range(0, 140_000, 2))
        hits = db.range_search(X[:3000], 1)
        assert "tables" in snapshot_of(db).segments[0].indexes
        assert len(list(tmp_path.glob("*.tables"))) == are_stored
    for code, (_, ids) in zip(codes[:100], hits, strict=False):
        assert sorted(ids) == (2 * np.flatnonzero(np.bitwise_count(codes[1::2] ^ code) <= 1) + 1).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"rank": "best"}, "rank"),
        ({"shortlist": 5}, "Raise the shortlist"),
        ({"recall": 0}, "recall must be"),
        ({"recall": 95}, "at most 1"),
        ({"recall": 0.9, "shortlist": 15}, "one of the two"),
        ({"recall": 0.9, "rank": "hamming"}, "Codes alone"),
        ({"among": ["a"]}, "ids are integers"),
        ({"among": np.ones(19, bool)}, "19"),
    ],
)
def test_bad_options_are_named(db, digits, options, message):
    db.add(digits[0][:20])
    with pytest.raises(ValueError, match=message):
        db.search(digits[0][:1], **options)


def test_siftsmall_from_a_shortlist(tmp_path, real_data):
    base, queries, truth = (
        evohash.read_vectors(real_data / f"siftsmall/siftsmall_{name}").vectors
        for name in ("base.fvecs", "query.fvecs", "groundtruth.ivecs")
    )
    with Collection.create(tmp_path, evohash.make_hasher("itq", n_bits=64, random_state=0).fit(base)) as db:
        db.add(base)
        found = db.search(queries, shortlist=500)[1]
    assert np.mean([np.isin(true[:10], row) for true, row in zip(truth, found, strict=True)]) > 0.97
