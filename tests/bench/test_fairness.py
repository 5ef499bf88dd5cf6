"""The training rows, the written split, the lengths and seeds of given codes, and the strength of the baselines."""

import warnings

import numpy as np
import pytest

import evohash
from evohash import benchmark
from evohash.cli.app import run

ROWS = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)
LABELS, TRAIN = np.arange(300) % 3, np.arange(10, 300, 4)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("evohash.bench.report.can_draw", lambda: False)


@pytest.fixture
def seen(monkeypatch):
    """What the last `ssh` was fitted on."""
    seen, fit = {}, evohash.SSH.fit
    monkeypatch.setattr(evohash.SSH, "fit", lambda self, X, y: seen.update(X=X[:], y=y) or fit(self, X, y))
    return seen


def split_in(folder):
    return {path.stem: np.loadtxt(path, int) for path in (folder / "split").iterdir()}


@pytest.mark.filterwarnings("ignore:The methods see the labels of only")
@pytest.mark.parametrize("train", [None, TRAIN], ids=["base", "given"])
def test_the_written_split_is_what_the_methods_saw_and_were_scored_on(train, seen, tmp_path):
    options = {"methods": "ssh", "n_bits": 8, "n_labels": 50}
    (row,) = benchmark(ROWS, labels=LABELS, train=train, output=tmp_path, **options)
    split = split_in(tmp_path)
    base = np.setdiff1d(range(300), split["queries"])
    np.testing.assert_array_equal(split["train"], base if train is None else train)
    np.testing.assert_array_equal(seen["X"], ROWS[split["train"]])
    np.testing.assert_array_equal(split["train"][seen["y"] >= 0], split["labelled"])
    np.testing.assert_array_equal(seen["y"][seen["y"] >= 0], LABELS[split["labelled"]])
    assert (len(split["labelled"]), row["training_rows"]) == (50, len(split["train"]))
    assert not {*split["queries"]} & {*split["train"]}

    codes = {"elsewhere": evohash.SSH(8, random_state=0, **row["params"]).fit(seen["X"], seen["y"]).transform(ROWS)}
    again = benchmark(ROWS, labels=LABELS, train=train, codes=codes, output=tmp_path, **options)
    assert again[0]["map"] == again[1]["map"] == row["map"]


def test_the_training_rows_may_be_numbers_a_mask_or_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forms = [TRAIN[::-1], TRAIN.tolist(), np.isin(range(300), TRAIN), ROWS[TRAIN].astype(float)]
    (row,), *others = (benchmark(ROWS, methods="itq", n_bits=8, train=form) for form in forms)
    assert {(other[0]["map"], other[0]["split"]) for other in others} == {(row["map"], row["split"])}
    np.save("rows.npy", ROWS)
    np.save("vectors.npy", ROWS[TRAIN])
    np.savetxt("numbers.txt", TRAIN)
    for name in ("vectors.npy", "numbers.txt"):
        assert run(f"bench rows.npy --methods itq --bits 8 --train {name} -o out".split()) == 0
        assert f",{row['map']}," in (tmp_path / "out" / "results.csv").read_text()


def test_training_vectors_may_come_from_elsewhere(seen):
    results = benchmark(ROWS[:200], methods="ssh", n_bits=8, train=ROWS[200:])
    np.testing.assert_array_equal(seen["X"], ROWS[200:])
    assert "180 base rows, 100 given training rows" in str(results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": [1, 2, 300]}, "count from 1, as MATLAB's do"),
        ({"train": [5, 6, 5]}, "row 5 twice"),
        ({"train": [0.5, 3]}, "Give row numbers from 0"),
        ({"train": np.ones(299, bool)}, "299 entries"),
        ({"train": range(300)}, "A query may not be a training row"),
        ({"train": ROWS[:50, 1:]}, "39 dimensions"),
        ({"train": ROWS[:50] + 1, "labels": LABELS}, "have no labels"),
    ],
)
def test_a_bad_training_set_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        benchmark(ROWS, methods="lsh", n_bits=8, **options)


def test_withheld_training_labels_are_pointed_out():
    with pytest.warns(UserWarning, match="only 20 of the 73 labelled training rows"):
        benchmark(ROWS, labels=LABELS, methods="lsh", n_bits=8, train=TRAIN, n_labels=20)


def test_the_papers_protocols_train_on_the_whole_base_where_a_method_can(monkeypatch):
    monkeypatch.setattr(evohash.ITQ, "_usual_rows", 100)
    options = {"methods": ["itq", "itq(n_rows=60)", "sth(n_rows=80)"], "n_bits": 4, "ranks": "hamming"}
    for protocol, first in {"ece": 270, "poster-sift": 270, "recall": 100}.items():
        assert [row["training_rows"] for row in benchmark(ROWS, protocol=protocol, **options)] == [first, 60, 80]


def test_a_last_bit_that_is_always_zero_still_counts():
    bits = (ROWS[:, :32] > 0) & (np.arange(32) < 31)
    with pytest.warns(UserWarning, match="counts as 32 bits"):
        unstated = benchmark(ROWS, methods="itq", codes={"mine": np.packbits(bits, axis=1)})
    with warnings.catch_warnings(action="error"):
        by_column = benchmark(ROWS, methods="itq", codes={"mine": bits})
        stated = benchmark(ROWS, methods="itq", codes={"mine": np.packbits(bits, axis=1)}, n_bits=31)
    assert [[row["bits"] for row in one] for one in (unstated, by_column, stated)] == [[32, 32], [32, 32], [31, 31]]


def test_a_stated_length_takes_either_order_of_bits():
    codes = {order: np.packbits(ROWS[:, :12] > 0, axis=1, bitorder=order) for order in ("big", "little")}
    big, little = benchmark(ROWS, methods=[], codes=codes, n_bits=12)
    assert (little["bits"], little["map"]) == (12, big["map"])


def test_codes_of_one_name_and_length_are_its_seeds():
    sets = [ROWS[:, :8] > 0, ROWS[:, 8:16] > 0, ROWS[:, :16] > 0]
    results = benchmark(ROWS, methods=[], codes={"mine": sets})
    assert [(row["bits"], row["seed"]) for row in results] == [(8, 0), (8, 1), (16, None)]
    scores = [row["map"] for row in results[:2]]
    assert f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}" in str(results)
    with pytest.raises(ValueError, match="are the same"):
        benchmark(ROWS, methods=[], codes={"mine": sets[:1] * 2})


def test_ece_ranks_by_hamming_distance_and_reports_its_loss(tmp_path):
    hasher = evohash.BatchECE(5, population_size=20, n_generations=2, n_pairs=300, n_clusters=5, random_state=0)
    (row,) = benchmark(ROWS[20:], queries=ROWS[:20], methods=hasher, ranks="own", output=tmp_path)
    assert row["rank"] == "hamming"
    written = np.loadtxt(tmp_path / "ensemble-loss.csv", delimiter=",", skiprows=1, usecols=(3, 4))
    np.testing.assert_allclose(written.T, [range(5), hasher.fit(ROWS[20:]).ensemble_losses_])


@pytest.mark.slow
def test_baselines_by_class_are_as_strong_as_their_authors_made_them(real_data):
    images, labels = (next(real_data.glob(f"mnist/*-{part}-*")) for part in ("images", "labels"))
    agh, ssh, sth = (row["map"] for row in benchmark(images, labels=labels, methods=["agh", "ssh", "sth"], n_bits=32))
    assert agh > 0.55 and ssh > 0.37 and sth > 0.38  # their defaults score about 0.36, 0.23 and 0.33
