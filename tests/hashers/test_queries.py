"""Bits of their own for queries, learning from real queries, and planes."""

import json
import pickle
import runpy
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hashers.small_hashers import ranking, small_hasher

import evohash
from evohash.cli.app import run
from evohash.hashers.traits import prepare_queries
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import mean_average_precision
from evohash.runtime.progress import reporting_to

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")

LEARNERS = {
    "rank-hash": {"n_steps": 150, "n_terms": 32, "batch_size": 128},
    "rank-ece": {"population_size": 60, "n_generations": 2, "n_pairs": 8000, "n_passes": 2, "n_steps": 60},
}
_rng = np.random.default_rng(0)
# The queries vary most where the rows vary least.
ROWS = (_rng.normal(size=(1500, 12)) * np.repeat([1.5, 1], 6)).astype(np.float32)
SAMPLE, QUERIES = np.split((_rng.normal(size=(1300, 12)) * np.repeat([0.1, 3], 6)).astype(np.float32), [1000])


@cache
def two_sided(method):
    from sklearn.datasets import load_digits

    return small_hasher(method, n_bits=8, separate_queries=True, **LEARNERS[method]).fit(load_digits().data)


def map_of(hasher, rows, queries):
    relevant = exact_neighbors(rows, queries, len(rows) // 50, metric=hasher.metric)[1]
    return mean_average_precision(hasher.transform(rows), hasher.transform_queries(queries), relevant)


def hamming(first, second):
    return np.bitwise_count(first[:, None] ^ second).sum(axis=2, dtype=np.int64)


def test_two_networks_rank_rows_of_many_lengths_better_than_one():
    rows, queries = np.split(
        np.random.default_rng(1).normal(size=(3000, 12)) * np.random.default_rng(2).lognormal(0, 0.5, (3000, 1)), [2500]
    )
    one, two = (
        map_of(
            small_hasher("rank-hash", n_bits=8, separate_queries=apart, **LEARNERS["rank-hash"]).fit(rows),
            rows,
            queries,
        )
        for apart in (False, True)
    )
    assert two > 1.1 * one


@pytest.mark.parametrize("method", LEARNERS)
def test_they_are_saved_pickled_and_used_by_a_collection(method, digits, tmp_path):
    hasher, rows = two_sided(method), digits[0][:300]
    codes, query_codes = hasher.transform(rows), hasher.transform_queries(rows)
    assert not np.array_equal(codes, query_codes)
    np.testing.assert_array_equal(hasher.transform_queries(rows[7:8]), query_codes[7:8])
    hasher.save(tmp_path / "model")
    for copy in (evohash.load_hasher(tmp_path / "model"), pickle.loads(pickle.dumps(hasher))):
        np.testing.assert_array_equal(copy.transform_queries(rows), query_codes)
        np.testing.assert_equal(ranking(copy, rows, rows[:9]), ranking(hasher, rows, rows[:9]))
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(rows)
        expected = hamming(query_codes, codes)
        np.testing.assert_array_equal(db.search(rows, 300, rank="hamming")[0], np.sort(expected))
        assert [len(ids) for _, ids in db.range_search(rows, 1)] == (expected <= 1).sum(axis=1).tolist()


@pytest.mark.parametrize("method", LEARNERS)
def test_stored_models_with_query_bits_give_the_codes_that_they_gave(method):
    """The rows are synthetic. These files are never made again: they stand for what users have stored."""
    folder = Path(__file__).parent / "fixtures" / "v2"
    expected, hasher = np.load(folder / "separate.npz"), evohash.load_hasher(folder / f"separate-{method}.safetensors")
    found = np.array([encode(expected["rows"]) for encode in (hasher.transform, hasher.transform_queries)])
    assert (found == expected[method]).mean() > 0.99 > (found[0] == found[1]).mean()


@pytest.mark.parametrize("method", LEARNERS)
def test_one_model_whatever_the_threads_and_after_an_interruption(method, tmp_path):
    settings = {"n_bits": 4, "separate_queries": True}
    settings |= {"n_passes": 2} if method == "rank-ece" else {"n_steps": 60, "batch_size": 32}
    whole = small_hasher(method, n_jobs=1, **settings).fit(ROWS[:400], queries=SAMPLE)
    left = [55 if method == "rank-hash" else 2]

    @contextmanager
    def interrupting(description, total):
        def advance(count):
            left[0] -= count * description.startswith(("Tuning bits", "Evolving"))
            if not left[0]:
                raise KeyboardInterrupt

        yield advance

    resumed, options = small_hasher(method, n_jobs=2, **settings), {"queries": SAMPLE, "checkpoint": tmp_path / "kept"}
    with reporting_to(interrupting), pytest.raises(KeyboardInterrupt):
        resumed.fit(ROWS[:400], **options)
    assert (tmp_path / "kept").exists()
    resumed.fit(ROWS[:400], **options)
    for encode in ("transform", "transform_queries"):
        np.testing.assert_array_equal(getattr(resumed, encode)(QUERIES), getattr(whole, encode)(QUERIES))


@pytest.mark.parametrize("method", LEARNERS)
def test_real_queries_help_where_they_are_unlike_the_rows(method):
    hasher = small_hasher(method, n_bits=6, **LEARNERS[method])
    without = map_of(hasher.fit(ROWS), ROWS, QUERIES)
    assert map_of(hasher.fit(ROWS, queries=SAMPLE), ROWS, QUERIES) > 1.5 * without
    assert map_of(hasher.fit(ROWS, queries=SAMPLE[:200]), ROWS, QUERIES) > 1.2 * without


@pytest.mark.parametrize("method", LEARNERS)
@pytest.mark.parametrize("queries", [ROWS[1000:1300], SAMPLE[:1], SAMPLE[:30]], ids=["alike", "one", "few"])
def test_queries_that_are_few_or_like_the_rows_leave_the_bits_alone(method, queries):
    plain, given = (small_hasher(method).fit(ROWS[:1000], queries=each) for each in (None, queries))
    np.testing.assert_array_equal(given.transform(QUERIES), plain.transform(QUERIES))


@pytest.mark.parametrize("method", LEARNERS)
@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_real_queries_under_other_metrics(method, metric):
    hasher = small_hasher(method, n_bits=6, metric=metric, **LEARNERS[method])
    without = map_of(hasher.fit(ROWS), ROWS, QUERIES)
    assert map_of(hasher.fit(ROWS, queries=SAMPLE), ROWS, QUERIES) > 1.3 * without


@pytest.mark.parametrize("method", list(evohash.METHODS))
def test_every_method_takes_queries_and_gives_planes(method, recwarn):
    hasher = small_hasher(method, n_bits=6).fit(ROWS[:300], queries=SAMPLE[:120])
    planes = hasher.query_planes(QUERIES[:20], n_planes=3)
    assert (planes.shape, planes.dtype) == ((20, 3, 1), np.uint8) and not (planes & 3).any()
    np.testing.assert_array_equal(hasher.query_planes(QUERIES[4:5], 3), planes[4:5])
    assert any("planes find few" in str(note.message) for note in recwarn) == (method == "cell-hash")


def test_other_methods_calibrate_their_asymmetric_ranking_on_queries():
    plain, given = (evohash.ITQ(8, random_state=0).fit(ROWS, queries=each) for each in (None, SAMPLE))
    np.testing.assert_array_equal(given.transform(ROWS), plain.transform(ROWS))
    assert not np.allclose(given.vote_matrix_, plain.vote_matrix_)


def test_planes_come_ever_nearer_to_asymmetric_ranking(digits):
    hasher, rows = evohash.ITQ(27, random_state=0).fit(digits[0]), digits[0][:400]
    codes, wanted = hasher.transform(rows), prepare_queries(hasher, rows[:30], "asymmetric")
    differs = np.unpackbits(wanted.codes[:, None] ^ codes, axis=2, count=27)
    asymmetric, gaps = np.einsum("qrb,qb->qr", differs, wanted.weights), []
    for n_planes in (1, 2, 4, 8):
        planes = hasher.query_planes(rows[:30], n_planes)
        sums = sum(2**j * hamming(planes[:, j], codes) for j in range(n_planes))
        gaps.append(1 - np.mean([np.corrcoef(pair)[0, 1] for pair in zip(sums, asymmetric, strict=True)]))
    assert gaps == sorted(gaps, reverse=True) and gaps[2] < 0.005 and gaps[3] < 1e-4
    np.testing.assert_array_equal(hasher.query_planes(rows[:30], 1)[:, 0], wanted.codes)


@pytest.mark.parametrize(
    "given, message",
    [
        ({"queries": SAMPLE[:, :5]}, "queries has 5 features"),
        ({"queries": SAMPLE[:0]}, "queries has no rows"),
        ({"queries": np.full((2, 12), np.nan)}, "queries.*row 0"),
        ({"queries": SAMPLE, "y": np.arange(1500) % 3}, "not both"),
    ],
)
def test_bad_queries_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        small_hasher("rank-hash").fit(ROWS, **given)


@pytest.mark.parametrize("n_planes", [0, 9, 2.5])
def test_a_bad_number_of_planes_is_named(n_planes):
    with pytest.raises(ValueError, match="n_planes"):
        evohash.LSH(8).fit(ROWS).query_planes(QUERIES, n_planes)


def test_the_python_export_and_inspect_have_both_formulas(digits, tmp_path, capsys):
    hasher, model = two_sided("rank-ece"), str(tmp_path / "model.safetensors")
    hasher.save(model)
    assert run(["export", model, "-o", str(tmp_path / "encoder.py")]) == 0
    exported = runpy.run_path(str(tmp_path / "encoder.py"))
    for name, encode in (("encode", hasher.transform), ("encode_queries", hasher.transform_queries)):
        assert (exported[name](digits[0]) == encode(digits[0])).mean() > 0.995
    for method in LEARNERS:
        two_sided(method).save(model)
        capsys.readouterr()
        assert run(["inspect", model, "--format", "json"]) == 0
        assert any(bit["formula"] != bit["query_formula"] for bit in json.loads(capsys.readouterr().out)["bits"])


def test_the_benchmark_marks_and_uses_separate_queries():
    params = {"rank-hash": LEARNERS["rank-hash"] | {"separate_queries": True}}
    results = evohash.benchmark(ROWS, queries=QUERIES, methods=["rank-hash", "itq"], n_bits=8, params=params)
    assert "rank-hash (separate queries)" in str(results) and "itq (" not in str(results)
    hasher = evohash.RankHash(8, random_state=0, **params["rank-hash"]).fit(ROWS)
    assert results[0]["map"] == pytest.approx(map_of(hasher, ROWS, QUERIES))


def test_the_command_line_learns_from_queries(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"rows": ROWS, "sample": SAMPLE, "narrow": SAMPLE[:, :5]}.items():
        np.save(f"{name}.npy", rows)
    settings = ["--bits", "6", "--param", "n_steps=30", "--param", "separate_queries=true"]
    expected = evohash.RankHash(6, n_steps=30, separate_queries=True, random_state=0).fit(ROWS, queries=SAMPLE)

    def check(model):
        assert run(["encode", model, "sample.npy", "-o", "codes.npy", "--as-queries", "--force"]) == 0
        np.testing.assert_array_equal(np.load("codes.npy"), expected.transform_queries(SAMPLE))

    for command, output in (("fit", "model"), ("build", "db")):
        assert run([command, "rows.npy", "-o", output, "--queries", "sample.npy", *settings]) == 0
        check(output)
    assert run(["refit", "db", "--queries", "sample.npy"]) == 0 and "not stored" not in capsys.readouterr().err
    check("db")
    assert run(["refit", "db"]) == 0 and "not stored" in capsys.readouterr().err
    for command in (["fit", "rows.npy", "-o", "other"], ["refit", "db"]):
        assert run([*command, "--queries", "narrow.npy"]) != 0
        assert "narrow.npy has 5 features" in capsys.readouterr().err
