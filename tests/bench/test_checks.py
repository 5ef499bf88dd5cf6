"""Mistakes are named before any long work, and kept work is reused only where it still holds."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import evohash
from evohash import benchmark
from evohash.bench import runs, scoring

ROWS = np.random.default_rng(0).normal(size=(320, 12)).astype(np.float32) * np.geomspace(1, 9, 320, dtype="f4")[:, None]
BASE, QUERIES = ROWS[np.arange(320) % 16 > 0], ROWS[::16]
TRUTH = np.argsort(cdist(QUERIES, BASE))[:, :20]
LABELS = np.arange(len(BASE)) % 3


@pytest.fixture
def work(monkeypatch):
    """The list of the long work that was started."""
    started, code, find = [], runs.Run._code, scoring.TruthBlock.__call__
    monkeypatch.setattr(runs.Run, "_code", lambda run, *given: started.append(str(run.entry)) or code(run, *given))
    monkeypatch.setattr(scoring.TruthBlock, "__call__", lambda block: started.append("truth") or find(block))
    return started


def given(ground_truth, **options):
    return {"queries": QUERIES, "ground_truth": ground_truth, **options}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["itq", "sperical"]}, "Did you mean 'spherical'"),
        ({"methods": []}, "nothing to run"),
        ({"protocol": "recal"}, "Did you mean 'recall'"),
        ({"ranks": "exact"}, "Unknown rank"),
        ({"n_bits": [8, 0]}, "n_bits must be"),
        ({"target_recall": 95}, "target_recall must be"),
        ({"k": 1000}, "k must be a whole number from 1 to 270"),
        ({"n_queries": 200}, "At most half"),
        ({"params": {"lsh": {"colour": 1}}}, "lsh has no parameter 'colour'"),
        ({"params": {"colour": 1}}, "None of the methods has"),
        ({"params": {"itq": {}}}, "not among the methods"),
        ({"params": {"n_bits": 8}}, "for the whole benchmark"),
        ({"labels": LABELS[1:]}, "300 rows, but the labels"),
        ({"labels": LABELS, "protocol": "ece"}, "uses no labels"),
        ({"labels": LABELS, "queries": QUERIES}, "go together"),
        ({"labels": LABELS, "queries": QUERIES, "query_labels": LABELS[:19]}, "20 queries, but their labels"),
        ({"labels": LABELS, "queries": QUERIES, "query_labels": LABELS[:20] + 7}, "No query has a label that occurs"),
        ({"protocol": "poster-mnist"}, "needs labels"),
        ({"queries": QUERIES[:, 1:]}, "11 dimensions"),
        ({"queries": QUERIES * np.nan}, "NaN in row 0"),
        ({"ground_truth": TRUTH}, "needs the queries"),
        (given(TRUTH + 1), "1-based"),
        (given(TRUTH[1:]), "20 queries, but the ground truth"),
        (given(TRUTH + 1000), "another base"),
        (given(TRUTH[::-1]), "another base or other queries"),
        (given(np.argsort(cdist(QUERIES, BASE[:150]))[:, :20]), "another base"),
        (given(np.argsort(cdist(QUERIES, BASE, "cosine"))[:, :20]), "fits the cosine metric"),
        (given(np.sort(cdist(QUERIES, BASE))[:, :20]), "Are these the distances"),
        (given(TRUTH[:, [0] * 20]), "lists a row twice"),
        (given(TRUTH[:, :5]), "needs the nearest 10"),
        ({"codes": {"mine": np.ones((299, 8))}}, "299 codes. It needs one for each of the 300 rows"),
        ({"codes": {"mine": np.ones((300, 8))}, "queries": QUERIES}, "for each of the 20 queries"),
        ({"codes": {"mine": BASE}}, "must hold packed bytes"),
        ({"codes": {"lsh": BASE > 0}}, "named like a method"),
    ],
)
def test_a_mistake_is_named_before_any_work(options, message, work, tmp_path):
    with pytest.raises(ValueError, match=message):
        benchmark(BASE, **{"methods": "lsh", "n_bits": 8, "output": tmp_path / "out"} | options)
    assert not work
    assert not (tmp_path / "out").exists()


def test_given_ground_truth_scores_as_the_computed_one(work):
    options = {"methods": "lsh", "n_bits": 8, "n_queries": 15}
    theirs = benchmark(BASE, **given(TRUTH.astype(float)), **options)
    assert "truth" not in work
    ours = benchmark(BASE, queries=QUERIES, protocol="recall", **options)
    assert [(row["map"], row["recall"]) for row in theirs] == [(row["map"], row["recall"]) for row in ours]


def test_queries_among_the_training_rows_are_pointed_out():
    with pytest.warns(UserWarning, match="7 of the 27 queries also occur in the base"):
        benchmark(BASE, queries=np.concatenate([QUERIES, BASE[:7]]), methods="lsh", n_bits=8)


def test_failing_methods_are_reported_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(evohash.ITQ, "_learn", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="failed|cannot run") as warned:
        results = benchmark(BASE, methods=["itq", "usplh", "lsh"], n_bits=8, params={"usplh": {"decay": -1}})
    assert [row["method"] for row in results] == ["lsh"]
    assert results.failures["itq at 8 bits"] == "ZeroDivisionError: division by zero"
    assert "decay must be" in results.failures["usplh at 8 bits"]
    assert len(warned) == 2
    with pytest.warns(UserWarning, match="failed"), pytest.raises(ValueError, match="Every run failed"):
        benchmark(BASE, methods="itq", n_bits=8)


@pytest.fixture
def resume(tmp_path, monkeypatch):
    monkeypatch.setattr("evohash.bench.report.can_draw", lambda: False)  # plots take a second
    return lambda rows=BASE, **options: benchmark(
        rows, **{"methods": "usplh", "n_bits": 8, "output": tmp_path} | options
    )


def test_an_interrupted_benchmark_resumes(resume, work, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(evohash.ITQ, "_learn", interrupt)
        with pytest.raises(KeyboardInterrupt):
            resume(methods=["usplh", "itq"])
    results = resume(methods=["usplh", "itq"])
    assert resume(methods=["usplh", "itq"], n_jobs=1) == results
    assert work == ["truth", "usplh at 8 bits", "itq at 8 bits", "itq at 8 bits"]
    with pytest.warns(UserWarning, match="flatters"):
        resume(methods=["usplh", "itq"], target_recall=0.5, protocol="ece", shortlist=33)
    assert len(work) == 4


@pytest.mark.parametrize(
    "change", [{"params": {"decay": 0.5}}, {"k": 3}, {"radius": 1}, {"map_at": 5}, {"ranks": "weighted"}, {"n_runs": 2}]
)
def test_other_settings_are_another_run(resume, work, change):
    resume()
    work.clear()
    resume(**change)
    assert len([name for name in work if name != "truth"]) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"rows": np.concatenate([BASE[:-1], 2 * BASE[-1:]])},
        {"metric": "cosine"},
        {"random_state": 1},
        {"n_queries": 20},
        {"protocol": "recall"},
        {"labels": LABELS},
    ],
)
def test_another_experiment_needs_force_and_reuses_nothing(resume, work, change, tmp_path):
    resume()
    before = (tmp_path / "results.csv").read_text()
    with pytest.raises(FileExistsError, match="holds results for"):
        resume(**change)
    assert (tmp_path / "results.csv").read_text() == before
    resume(force=True, **change)
    assert work.count("truth") == len(work) / 2 == 2


def test_changed_codes_under_one_name_are_scored_again(resume):
    scores = [resume(methods=[], codes={"mine": BASE[:, columns] > 0})[0]["map"] for columns in ([0, 1], [2, 3])]
    assert scores[0] != scores[1]


def test_a_damaged_cache_is_made_again(resume, tmp_path):
    (row,) = resume()
    for path in tmp_path.glob("cache/*/*"):
        path.write_bytes(path.read_bytes()[:200])
    assert resume()[0]["map"] == row["map"]


def test_files_that_are_not_ours_stay(resume, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="--force"):
        resume()
    assert (tmp_path / "results.csv").read_text() == "mine"
