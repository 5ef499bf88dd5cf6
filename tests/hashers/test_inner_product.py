"""metric="dot": the extra coordinate, and all that searches or scores with it."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hashers.small_hashers import ranking, small_hasher

import evohash
from evohash.cli.app import run
from evohash.hashers.description import Description
from evohash.hashers.traits import CODE_RANKS, prepare_queries
from evohash.learning.scaling import Scaling
from evohash.metrics.precision import mean_average_precision
from evohash.vectors.metric import Metric, unit_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")

_rng = np.random.default_rng(0)
ROWS = ((_rng.normal(size=(1060, 16)) + 0.3) * _rng.lognormal(0, 0.5, (1060, 1))).astype(np.float32)
QUERIES, BASE = ROWS[:60], ROWS[60:]
PRODUCTS = QUERIES.astype(float) @ BASE.T
BEST = np.argsort(-PRODUCTS)[:, :10]


@cache
def fitted(method, metric="dot", n_bits=16):
    return small_hasher(method, metric=metric, n_bits=n_bits).fit(BASE[: 300 if n_bits < 16 else None])


def test_the_textbook_query_is_nearest_to_the_largest_products():
    scaling = Scaling.fit(BASE, Metric.named("dot"))
    rows = BASE[np.linalg.norm(BASE, axis=1) < scaling.longest]
    points, query = scaling.apply(rows)[0], scaling.apply(QUERIES[:1], are_queries=True)[0]
    squares = np.square(np.float64(points - query) * scaling.deviation).sum(axis=1)
    products = rows @ unit_rows(QUERIES[:1])[0] * scaling.longest
    np.testing.assert_allclose(squares, 2 * scaling.longest**2 - 2 * products, rtol=1e-4)


@pytest.mark.parametrize("method", list(evohash.METHODS))
def test_every_method_fits_saves_and_ranks(method, tmp_path):
    hasher = fitted(method, n_bits=6)
    hasher.save(tmp_path / "model")
    loaded = evohash.load_hasher(tmp_path / "model")
    assert loaded.n_features_in_ == 16 and len(Description(loaded, True).formulas) == 6
    np.testing.assert_array_equal(loaded.transform(BASE[:50]), hasher.transform(BASE[:50]))
    for rank in CODE_RANKS:
        before, after = (ranking(each, BASE[:50], QUERIES, rank) for each in (hasher, loaded))
        np.testing.assert_equal(after, before)
    np.testing.assert_array_equal(hasher.transform_queries(8 * QUERIES[3:4]), hasher.transform_queries(QUERIES)[3:4])


@pytest.mark.parametrize("method", ["itq", "rank-hash"])
def test_codes_find_more_of_the_largest_products_than_euclidean_ones(method, tmp_path):
    def recalls(metric):
        with evohash.Collection.create(tmp_path / metric, fitted(method, metric), keep_vectors=False) as db:
            db.add(BASE)
            found = np.array([db.search(QUERIES, 50, rank=rank)[1] for rank in CODE_RANKS])
        return (found[..., None] == BEST[:, None]).sum(axis=(1, 2, 3)) / BEST.size

    assert (recalls("dot") > recalls("euclidean") + 0.1).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_only_a_dot_model_has_query_codes(metric):
    hasher = fitted("itq", metric)
    assert np.array_equal(hasher.transform_queries(BASE), hasher.transform(BASE)) == (metric != "dot")


@pytest.mark.parametrize("method", ["itq", "rank-hash", "ece", "agh"])
def test_models_of_format_version_2_give_the_values_that_they_gave(method):
    """The rows are synthetic. These files are never made again: they stand for what users have stored."""
    folder = Path(__file__).parent / "fixtures" / "v2"
    expected, hasher = np.load(folder / "expected.npz"), evohash.load_hasher(folder / f"{method}.safetensors")
    rows = expected["rows"]
    weights = prepare_queries(hasher, rows, "asymmetric").weights
    np.testing.assert_allclose([hasher.decision_function(rows), weights], expected[method], 1e-2, 1e-3)
    np.testing.assert_array_equal(hasher.transform_queries(rows), expected[f"{method} queries"])


def test_a_row_longer_than_any_seen_counts_as_the_longest_of_its_direction():
    hasher = fitted("itq")
    longest = hasher.decision_function(unit_rows(QUERIES) * hasher.dot_lengths_[0] * 1.001)
    for length in (1e3, 1e200):
        np.testing.assert_allclose(hasher.decision_function(unit_rows(QUERIES) * length), longest, atol=1e-4)


def test_zero_vectors_are_taken_and_bad_values_are_named():
    hasher, rows = fitted("itq"), np.zeros((3, 16))
    assert np.isfinite(hasher.decision_function(rows)).all() and hasher.transform_queries(rows).shape == (3, 2)
    for value in (np.nan, np.inf):
        rows[2, 5] = value
        for encode in (hasher.transform, hasher.transform_queries):
            with pytest.raises(ValueError, match="row 2, column 5"):
                encode(rows)


def test_score_searches_with_the_query_codes():
    hasher, rows = fitted("itq"), BASE[:101]
    codes, query_codes, scores = hasher.transform(rows), hasher.transform_queries(rows), []
    for number, row in enumerate(rows):
        best = np.argsort(-np.delete(rows, number, axis=0) @ row)[None, :2]
        scores.append(mean_average_precision(np.delete(codes, number, axis=0), query_codes[number, None], best))
    assert hasher.score(rows) == pytest.approx(np.mean(scores))


def test_a_collection_ranks_by_product_and_finds_copies_by_distance(tmp_path):
    hasher = fitted("itq")
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(BASE)
        distances, ids = db.search(QUERIES, 10, shortlist=1000)
        np.testing.assert_array_equal(ids, BEST)
        np.testing.assert_allclose(distances, -np.take_along_axis(PRODUCTS, BEST, 1), rtol=1e-6)
        bits = np.unpackbits(hasher.transform(BASE) ^ hasher.transform_queries(QUERIES[:1]), axis=1).sum(axis=1)
        assert sorted(db.range_search(QUERIES[:1], 5)[0][1]) == np.flatnonzero(bits <= 5).tolist() != []
        db.add(BASE[7:8])
        assert [group.tolist() for group in db.duplicates(radius=16)] == [[7, 1000]]


def test_the_benchmark_and_its_references_score_by_product():
    pytest.importorskip("faiss")
    options = {"queries": QUERIES, "n_bits": 16, "protocol": "recall", "shortlist": 50, "n_jobs": 1}
    results = evohash.benchmark(BASE, methods=["itq", "faiss-itq", "faiss-pq"], metric="dot", **options)
    assert not results.failures and min(row["recall"] for row in results) > 0.25  # 0.05 by chance
    given = evohash.benchmark(BASE, methods="itq", metric="dot", ground_truth=BEST, **options)
    assert given[0]["recall"] == pytest.approx(results[0]["recall"])
    with pytest.raises(ValueError, match="fits the dot metric"):
        evohash.benchmark(BASE, methods="itq", ground_truth=BEST, **options)


def test_the_benchmark_counts_queries_that_are_in_the_base_though_they_do_not_rank_first():
    with pytest.warns(UserWarning, match="20 of the 20 queries also occur"):
        evohash.benchmark(BASE[:200], queries=BASE[:20], methods="lsh", n_bits=8, metric="dot")


def test_the_command_line_takes_it(tmp_path):
    np.save(tmp_path / "rows.npy", BASE[:100])
    model = str(tmp_path / "model.safetensors")
    assert run(["fit", str(tmp_path / "rows.npy"), "-o", model, "--method", "lsh", "--metric", "dot"]) == 0
    assert evohash.load_hasher(model).metric == "dot" and run(["inspect", model]) == 0
    codes, hasher = str(tmp_path / "codes.npy"), evohash.load_hasher(model)
    for flags, encode in (([], hasher.transform), (["--as-queries"], hasher.transform_queries)):
        assert run(["encode", model, str(tmp_path / "rows.npy"), "-o", codes, "--force", *flags]) == 0
        np.testing.assert_array_equal(np.load(codes), encode(BASE[:100]))
