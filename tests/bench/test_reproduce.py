"""`evohash reproduce`, with budgets far below the papers'."""

import csv
import html
import json
import re
import sys

import numpy as np
import pytest

import evohash
from evohash.bench.papers import experiments
from evohash.bench.papers.comparing import place
from evohash.bench.papers.stand_ins import PATCHES, patch_descriptors
from evohash.cli.app import run
from evohash.hashers.traits import published_params

TINY = ["population_size=10", "n_generations=1", "rbm.n_steps=5", "ksh.n_steps=0", "llh.n_rounds=1", "n_pairs=500"]
ODD_NAME = "a&b$x_1$'s {{7}}.npy" if sys.platform == "win32" else "<b>$x_1$&{{7}}.npy"


def reproduce(*arguments, params=()):
    return run(["reproduce", *map(str, arguments), *(f"--param={one}" for one in params)])


def page_in(folder):
    return re.sub('src="data:[^"]*"', "", (folder / "report.html").read_text(encoding="utf-8"))


def runs_in(folder):
    with open(folder / "results.csv", newline="") as file:
        return {(row["method"], int(row["bits"])): row for row in csv.DictReader(file)}


def test_the_printed_gains_follow_from_table_3_but_for_two_that_the_paper_swapped():
    for table, column in ((experiments.TABLE_4, 1), (experiments.TABLE_5, 2)):
        ours = np.array(experiments.TABLE_3["RBPL-ECE"][column])
        derived = {name: (ours / experiments.TABLE_3[name][column] - 1) * [100, -100, -100] for name in table}
        if table is experiments.TABLE_4:
            derived["KSH"][1], derived["SpherH"][1] = derived["SpherH"][1], derived["KSH"][1]
        np.testing.assert_allclose(list(derived.values()), list(table.values()), atol=0.3)


def test_places():
    scores = {number: -float(number) for number in range(1, 23)} | {"tied": -2.0}
    assert [place(one, scores) for one in (1, 2, "tied", 3, 10, 11, 20)] == [
        "1st",
        "2nd",
        "2nd",
        "4th",
        "11th",
        "12th",
        "21st",
    ]


def test_a_ramp_has_one_direction_in_every_square():
    ramp = np.tile(np.arange(32.0), (16, 1))
    across, down = patch_descriptors(ramp), patch_descriptors(ramp.T)
    np.testing.assert_allclose(across.reshape(2, 8, 16).mean(axis=(0, 2)), 128 * np.eye(8)[0], atol=1)
    np.testing.assert_allclose(down.reshape(2, 8, 16).mean(axis=(0, 2)), 128 * np.eye(8)[2], atol=1)
    assert PATCHES.load()[0].shape[1] == experiments.SIFT_1M.n_dimensions


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ecee"], "Did you mean 'ece'"),
        (["ece", "absent.npy"], "absent.npy"),
        (["ece", "a.npy", "b.npy", "c.npy"], "two data sets, not 3"),
        (["ece", "--labels", "labels.txt"], "Labels serve only"),
        (["poster", "--key", "X"], "--key needs a file"),
        (["poster", "--bits", "0"], "must be a whole number"),
        (["poster", "--param", "colour=1"], "None of the methods has"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(arguments, message, tmp_path, capsys):
    assert reproduce(*arguments, "-o", tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert reproduce("ece", "-o", tmp_path / "out") == 1
    assert 'pip install ".[bench]"' in capsys.readouterr().err


@pytest.mark.parametrize("name", ["report.html", "figure-5-data-1.pdf", "data-2/results.csv"])
def test_nothing_is_overwritten(name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert reproduce("ece", "-o", tmp_path) == 1
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.slow
def test_the_ece_page_has_the_papers_order_and_this_runs_figures(digits, tmp_path):
    np.save(tmp_path / ODD_NAME, digits[0][:200])
    params = [*TINY, "cluster_grid=(5,9)", "n_folds=2"]
    assert reproduce("ece", tmp_path / ODD_NAME, "-o", tmp_path, "--runs", 1, "--bits", 48, params=params) == 0
    page, runs = page_in(tmp_path), runs_in(tmp_path / "data-1")
    order = ["V", "Figure 5", "Table III", "Figure 6", "Figure 7", "Table IV", "Table V", "Methods"]
    assert re.findall("<h2[^>]*>([^.<]*)", page) == order
    assert page.count("<img") == 2 + 8
    assert ODD_NAME not in page
    assert ODD_NAME in html.unescape(page)

    exact = {method: float(runs[method, 48]["map"]) for method in experiments.TABLE_3}
    scores = {method: round(score, 3) for method, score in exact.items()}
    assert f"{max(exact, key=exact.get)} comes 1st of 15 with {max(scores.values()):.3f}" in page
    assert f"ECE comes {place('ECE', scores)} of 15 with {scores['ECE']:.3f} (paper: 1st, 0.412)" in page
    assert f"<td>{exact['RBPL-ECE'] / exact['ITQ'] - 1:+.1%}</td><td>+21.31%</td>" in page
    assert "32 bits: not run" in page
    assert re.search("from [59] clusters, chosen by cross-validation", page)
    assert "RBM was given n_steps=5" in page
    assert '"n_nearest_anchors": 50' in runs["AGH", 48]["params"]


@pytest.mark.slow
def test_the_poster_runs_on_what_comes_with_scikit_learn_as_published(tmp_path, capsys):
    (tmp_path / "figure-7-data-1.png").touch()
    assert reproduce("Poster", "-o", tmp_path, "--bits", 12, "--force", params=["rbm.n_steps=5"]) == 0
    page, runs = page_in(tmp_path), runs_in(tmp_path / "data-1") | runs_in(tmp_path / "data-2")
    assert re.findall("<h2[^>]*>([^:<]*)", page)[1:4] == ["Hash look-up", "Hamming ranking", "Computational cost"]
    for name in ("S3PLH", "USPLH"):
        published = published_params(evohash.METHODS[name.lower()])
        assert json.loads(runs[name, 12]["params"]).items() >= published.items()
        assert f">{float(runs[name, 12]['radius_precision']):.3f}</td>" in page
    assert "1,797 rows of 64 numbers, against 70,000 of 784" in capsys.readouterr().out
    assert not (tmp_path / "figure-7-data-1.png").exists()
