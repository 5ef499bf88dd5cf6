"""What `benchmark` reports, against slow and obvious calculations."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import evohash
from evohash import benchmark
from evohash.bench.experiment import RowsWithout
from evohash.hashers.traits import prepare_queries


@pytest.fixture(scope="module")
def vectors(digits):
    """A base and queries with no ties in their true distances."""
    rows = digits[0] + np.random.default_rng(0).normal(0, 0.1, digits[0].shape).astype(np.float32)
    return rows[40:640], rows[:40]


def itq(base, n_bits=12, seed=0, **params):
    return evohash.make_hasher("itq", n_bits=n_bits, random_state=seed, **params).fit(base)


def differing_bits(hasher, base, query_codes):
    return np.unpackbits(query_codes[:, None] ^ hasher.transform(base), axis=2, count=hasher.n_bits)


def expected_recall(distances, nearest, shortlist):
    """A row whose tie straddles the end of the shortlist is in it with the share of the tie that fits."""
    own = np.take_along_axis(distances, nearest, axis=1)[..., None]
    before, tied = (distances[:, None] < own).sum(axis=2), (distances[:, None] == own).sum(axis=2)
    return np.clip((shortlist - before) / tied, 0, 1).mean()


def test_measures_agree_with_ranking_in_many_random_orders(vectors):
    base, queries = vectors
    (row,) = benchmark(base, queries=queries, methods="itq", n_bits=12, shortlist=25, map_at=20, radius=0)
    hasher, order = itq(base), np.argsort(cdist(queries, base))
    distances = differing_bits(hasher, base, hasher.transform(queries)).sum(axis=2)
    is_relevant = np.argsort(order) < 12
    jitter = np.random.default_rng(0).random((200, *distances.shape))
    hits = np.take_along_axis(is_relevant[None], np.argsort(distances + jitter), axis=2)
    precisions = hits * hits.cumsum(axis=2) / np.arange(1, len(base) + 1)
    assert row["map"] == pytest.approx(precisions.sum(axis=2).mean() / 12, abs=3e-3)
    assert row["map_at_k"] == pytest.approx(precisions[..., :20].sum(axis=2).mean() / 12, abs=3e-3)
    assert row["recall"] == pytest.approx(expected_recall(distances, order[:, :10], 25))
    found = (distances == 0).sum(axis=1)
    assert 0 < row["empty_share"] == pytest.approx(np.mean(found == 0))
    assert row["radius_precision"] == pytest.approx(np.mean((is_relevant & (distances == 0)).sum(1) / found.clip(1)))
    assert row["map"] != row["pr_area"] == pytest.approx(row["map"], abs=0.05)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_each_rank_has_its_row_and_the_target_is_the_least_that_reaches_it(vectors, metric):
    base, queries = vectors
    options = {"methods": "itq", "n_bits": [4, 16, 32], "metric": metric, "shortlist": 60}
    results = benchmark(
        base, queries=queries, ranks=["hamming", "weighted", "asymmetric"], target_recall=0.9, **options
    )
    nearest, enough = np.argsort(cdist(queries, base, metric))[:, :10], []
    assert len(results) == 9
    for row in results:
        hasher = itq(base, row["bits"], metric=metric)
        asked = prepare_queries(hasher, queries, row["rank"])
        weights = 1 if asked.weights is None else asked.weights[:, None].astype(float)
        distances = (differing_bits(hasher, base, asked.codes) * weights).sum(axis=2).astype(np.float32)
        assert row["recall"] == pytest.approx(expected_recall(distances, nearest, 60))
        lengths = (n for n in range(10, 61) if expected_recall(distances, nearest, n) >= 0.9 - 1e-9)
        enough += [(row["bits"], next(lengths))] if row["recall"] >= 0.9 else []
    assert (results.target["bits"], results.target["shortlist"]) == min(enough)
    assert results.target["bits"] > 4


def test_a_target_out_of_reach_is_said_to_be(vectors):
    results = benchmark(vectors[0], queries=vectors[1], methods="lsh", n_bits=2, target_recall=0.99, shortlist=10)
    assert results.target is None
    assert "none of those tried" in str(results)


def test_map_equals_the_independent_scorer(judge, vectors):
    split = judge.Split.of(np.concatenate(vectors[::-1]), n_queries=40)
    codes = judge.itq_codes(split, 20)
    (row,) = benchmark(split.base, queries=split.queries, methods=[], codes={"theirs": codes}, n_bits=20)
    assert (row["bits"], row["map"]) == (20, pytest.approx(split.map(*codes), abs=1e-9))


def test_any_copy_counts_as_one_of_the_nearest():
    rows = np.repeat(np.eye(8, dtype=np.float32), 50, axis=0)
    codes = {"exact": (rows, np.eye(8, dtype=np.float32))}
    (row,) = benchmark(rows, queries=0.9 * np.eye(8), methods=[], codes=codes, protocol="recall", shortlist=10)
    assert row["recall"] == pytest.approx(1)


def test_sorted_labels_do_not_flatter_identical_codes():
    rows, labels = np.random.default_rng(0).normal(size=(101, 4)), ["cat"] * 50 + ["dog"] * 50
    options = {"queries": rows[:1], "labels": labels, "methods": [], "codes": {"same": np.ones((101, 8))}}
    first, last = (benchmark(rows[1:], query_labels=[label], **options)[0]["map"] for label in ("cat", "dog"))
    assert 0.5 < first == last < 0.53


def test_methods_see_only_the_training_labels_and_never_the_queries(digits, monkeypatch):
    rows, labels, seen = digits[0][:600], digits[1][:600], {}
    fit = evohash.SSH.fit
    monkeypatch.setattr(
        evohash.SSH, "fit", lambda self, X, y: fit(self, seen.setdefault("X", X), seen.setdefault("y", y))
    )
    results = benchmark(rows, labels=labels, methods=["ssh", "pcah"], n_bits=8, n_labels=200, n_queries=50)
    assert [(row["protocol"], row["uses_labels"]) for row in results] == [("poster-mnist", flag) for flag in (1, 0)]
    kept = cdist(seen["X"][:], rows).argmin(axis=1)
    assert len(set(kept)) == 550
    assert np.count_nonzero(seen["y"] == labels[kept]) == np.count_nonzero(seen["y"] >= 0) == 200

    from evohash.metrics.precision import mean_average_precision

    pcah, asked = evohash.make_hasher("pcah", n_bits=8, random_state=0).fit(rows[kept]), np.setdiff1d(range(600), kept)
    relevant = [np.flatnonzero(labels[kept] == label) for label in labels[asked]]
    expected = mean_average_precision(pcah.transform(rows[kept]), pcah.transform(rows[asked]), relevant)
    assert results[1]["map"] == pytest.approx(expected)


def test_given_codes_score_alike_in_every_form(vectors, tmp_path):
    packed = itq(vectors[0]).transform(vectors[0])
    bits = np.unpackbits(packed, axis=1, count=12)
    np.save(tmp_path / "codes.npy", packed)
    forms = [
        packed,
        tmp_path / "codes.npy",
        bits,
        bits > 0,
        2.0 * bits - 1,
        np.where(bits, 1, -(np.arange(len(bits)) % 2)[:, None]),
        packed.view(np.int8),
        packed.astype(int) - 128,
    ]
    results = benchmark(vectors[0], methods=[], codes={f"form {n}": form for n, form in enumerate(forms)}, n_bits=12)
    assert len(results) == len(forms)
    assert {(row["bits"], row["map"]) for row in results} == {(12, results[0]["map"])}


def test_only_some_methods_have_a_distance_of_their_own(vectors):
    results = benchmark(vectors[0], methods=["spherical", "lsh"], n_bits=8, ranks=["hamming", "own"])
    assert [(row["method"], row["rank"]) for row in results] == [
        ("spherical", "hamming"),
        ("spherical", "weighted"),
        ("lsh", "hamming"),
    ]
    assert results[1]["map"] != results[0]["map"]
    assert results[1]["radius_precision"] is None


def test_faiss_references(vectors):
    faiss = pytest.importorskip("faiss")
    base, queries = (part[:, 18:24].copy() for part in vectors)
    options = {"queries": queries, "protocol": "recall", "shortlist": 10}
    by_method = {row["method"]: row for row in benchmark(base, methods=["faiss-pq", "faiss-opq"], n_bits=8, **options)}
    index = faiss.IndexPQ(6, 1, 8)
    index.pq.cp.seed, index.pq.cp.min_points_per_centroid = 0, 1
    index.train(base)
    distances = cdist(queries, index.sa_decode(index.sa_encode(base)))
    expected = expected_recall(distances, np.argsort(cdist(queries, base))[:, :10], 10)
    assert by_method["faiss-pq"]["recall"] == pytest.approx(expected, abs=1e-3)
    assert by_method["faiss-opq"]["recall"] == pytest.approx(expected, abs=0.1)
    theirs, ours = benchmark(vectors[0], methods=["faiss-itq", "itq"], n_bits=16)
    assert theirs["map"] == pytest.approx(ours["map"], abs=0.12)  # Faiss's is about 0.06 lower
    assert benchmark(base, methods="faiss-pq", n_bits=32, **options)[0]["recall"] > 0.9  # 6 dimensions in 4 bytes


def test_rows_without_some():
    rows = np.arange(40).reshape(20, 2)
    rest, expected = RowsWithout(rows, np.array([0, 1, 7, 19])), np.delete(rows, [0, 1, 7, 19], axis=0)
    for wanted in (slice(None), slice(3, 9), slice(5, 5), slice(2, 99, 3), np.array([0, 4, 5, 15])):
        np.testing.assert_array_equal(rest[wanted], expected[wanted])
