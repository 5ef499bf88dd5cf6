"""How many labels the methods see, a new split for each run, the curve of precision at N, and the timings."""

import csv
from itertools import accumulate, chain, count

import numpy as np
import pytest

import evohash
from evohash import benchmark
from evohash.bench.rankers import timed
from evohash.cli.app import run

ROWS = np.random.default_rng(0).normal(size=(300, 12)).astype(np.float32)
CLASSES = np.repeat([0, 1, 2], [150, 120, 30])
TAGS = ROWS[:, :4] > [0, 0, 0.5, 1.2]


def compare(**options):
    return benchmark(ROWS, **{"methods": "ssh", "n_bits": 8, "plots": False} | options)


def numbers(folder, name):
    return np.loadtxt(folder / "split" / f"{name}.txt", int)


def test_no_labels_is_a_fit_without_them_that_is_scored_by_them(tmp_path):
    results = compare(labels=CLASSES, n_labels=0, output=tmp_path)
    codes = evohash.SSH(8, random_state=0, **results[0]["params"]).fit(ROWS[numbers(tmp_path, "train")]).transform(ROWS)
    assert results[0]["map"] == compare(labels=CLASSES, methods=[], codes={"plain": codes})[0]["map"]
    assert not results[0]["uses_labels"]
    assert not (tmp_path / "split" / "labelled.txt").exists()
    assert "relevant: the same label; methods see 0 labels" in str(results)


@pytest.mark.parametrize(("n_labels", "seen"), [("all", 270), (" ALL", 270), (40, 40), ("40", 40), ("1,000", 270)])
def test_the_caption_counts_the_labels_that_were_seen(n_labels, seen, tmp_path):
    compare(labels=CLASSES, n_labels=n_labels, output=tmp_path)
    assert len(numbers(tmp_path, "labelled")) == seen
    assert f"methods see {seen} labels" in (tmp_path / "tables.tex").read_text()


@pytest.mark.parametrize("spelling", ["20/class", "20 per class", "20-per-class"])
def test_a_count_for_each_class(spelling, tmp_path):
    results = compare(labels=CLASSES, n_labels=spelling, output=tmp_path)
    assert np.bincount(CLASSES[numbers(tmp_path, "labelled")]).tolist() == [20, 20, 20]
    assert "methods see 60 labels (20 a class)" in str(results)


def test_a_class_with_too_few_rows_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="1 of the 3 classes have fewer than 50"):
        compare(labels=CLASSES, n_labels="50/class", output=tmp_path)
    small = np.count_nonzero(CLASSES[numbers(tmp_path, "train")] == 2)
    assert np.bincount(CLASSES[numbers(tmp_path, "labelled")]).tolist() == [50, 50, small]


@pytest.mark.filterwarnings("ignore:.*base rows have no label")
def test_with_several_labels_a_row_each_label_brings_its_own_rows(tmp_path):
    compare(labels=TAGS, n_labels="15/class", output=tmp_path)
    seen = TAGS[numbers(tmp_path, "labelled")]
    assert len(seen) == 60
    assert seen.sum(axis=0).min() >= 15


@pytest.mark.parametrize("n_labels", [-1, "-1", "most", "all/class", 0.5, "1,5", True, None])
def test_another_count_of_labels_is_refused(n_labels):
    with pytest.raises(ValueError, match="must be a whole number"):
        compare(labels=CLASSES, n_labels=n_labels)


def test_each_new_split_is_that_of_its_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evohash.bench.report.can_draw", lambda: False)
    np.save("rows.npy", ROWS)
    np.savetxt("labels.txt", CLASSES, "%d")
    command = "bench rows.npy --labels labels.txt --n-labels 9/class --methods ssh --bits 8 --seed 5 -o out --runs"
    assert run(f"{command} 2 --new-splits".split()) == run(f"{command} 3 --new-splits".split()) == 0
    with open("out/results.csv", newline="") as file:
        found = [(row["split"], float(row["map"])) for row in csv.DictReader(file)]
    alone = [compare(labels=CLASSES, n_labels="9/class", random_state=seed)[0] for seed in (5, 6, 7)]
    assert found == [(row["split"], row["map"]) for row in alone]
    assert len({tuple(numbers(tmp_path / "out", f"queries-{seed}")) for seed in (5, 6, 7)}) == 3
    assert "a new split for each run" in (tmp_path / "out" / "tables.md").read_text(encoding="utf-8")
    assert run(f"{command} 3".split()) == 1


def test_given_codes_need_a_set_for_each_new_split():
    sets, options = [ROWS[:, :8] > 0, ROWS[:, 4:] > 0], {"methods": [], "n_runs": 2, "new_splits": True}
    found = compare(codes={"mine": sets}, random_state=3, **options)
    alone = [compare(methods=[], codes={"mine": one}, random_state=seed)[0] for seed, one in enumerate(sets, 3)]
    assert [row["map"] for row in found] == [row["map"] for row in alone]
    with pytest.raises(ValueError, match="a set of 8-bit codes for each of the 2 runs"):
        compare(codes={"mine": sets[0]}, **options)


def test_new_splits_of_nothing_random_are_refused():
    with pytest.raises(ValueError, match="need something to draw"):
        compare(queries=ROWS[:9] + 1, n_runs=2, new_splits=True)


def test_the_curve_of_precision_at_n_has_the_known_values(tmp_path):
    """Thirty relevant rows come first, and the other 120 tie with the remaining 150 rows."""
    codes = np.tile(np.arange(300)[:, None] >= 30, 8), np.zeros((1, 8), bool)
    given = {"queries": ROWS[:1] + 1, "labels": CLASSES, "query_labels": [0], "codes": {"mine": codes}}
    results = compare(methods=[], precision_at=77, output=tmp_path, **given)
    curve = {point["n"]: point["precision"] for point in results.precision_curves}
    assert curve == pytest.approx({n: (min(n, 30) + max(n - 30, 0) * 120 / 270) / n for n in curve})
    assert (min(curve), max(curve), curve[77]) == (1, 300, results[0]["precision_at_n"])
    written = np.loadtxt(tmp_path / "precision-at-n.csv", delimiter=",", skiprows=1, usecols=(4, 5))
    assert dict(written.tolist()) == curve


@pytest.mark.parametrize(("seconds", "expected"), [([0.45, 0.1, 0.2], 0.2), ([4.0], 4.0), ([0.001] * 15, 0.001)])
def test_short_work_is_repeated_and_its_median_taken(seconds, expected, monkeypatch):
    clock, calls = accumulate(chain.from_iterable((0, one) for one in seconds)), []
    monkeypatch.setattr("evohash.bench.rankers.perf_counter", lambda: next(clock))
    assert timed(lambda: calls.append(1) or len(calls)) == (1, pytest.approx(expected))
    assert len(calls) == len(seconds)


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_times_from_a_busy_machine_are_pointed_out(share, monkeypatch):
    wall, used = count(0, 10), count(0, 10 * share)
    monkeypatch.setattr("evohash.bench.rankers.perf_counter", wall.__next__)
    monkeypatch.setattr("evohash.bench.rankers.process_time", lambda: next(used) * 5)  # two timings lie between
    assert ("kept this process waiting" in str(compare().summary.timing_doubts())) == (share < 1)


def test_times_from_different_thread_counts_are_pointed_out(tmp_path):
    assert "threads" not in str(compare(n_jobs=1, output=tmp_path).summary.timing_doubts())
    compare(methods=["ssh", "lsh"], n_jobs=2, output=tmp_path)
    assert "on 1 and 2 threads" in (tmp_path / "tables.md").read_text(encoding="utf-8")


def test_a_repeated_fit_has_a_new_object_and_changes_no_score():
    class Spoiler:
        def __init__(self, n_bits):
            self.n_bits, self.mean = n_bits, 0

        def fit(self, X):
            self.mean += X[:5].mean(axis=0)
            fits.append(self.mean)
            X[:] = 9

        def transform(self, X):
            return (self.mean < X)[:, : self.n_bits]

    fits = []
    repeated = compare(methods=[Spoiler, "itq"], n_bits=4)
    assert len(fits) > 0 and all(np.array_equal(mean, fits[0]) for mean in fits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evohash.bench.rankers.MOST_TIMINGS", 1)
        assert [row["map"] for row in compare(methods=[Spoiler, "itq"], n_bits=4)] == [row["map"] for row in repeated]
