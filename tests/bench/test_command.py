"""`evohash bench`, its files, and the report in a browser."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evohash import benchmark
from evohash.cli.app import run

ODD_NAME = "=<b>$x_1$[red]|&"


def bench(*arguments):
    return run(["bench", *map(str, arguments)])


def read_csv(folder):
    with open(folder / "results.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def folder(digits, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("report"), digits[0][:500]
    codes = {ODD_NAME: rows[:, 20:28] > 4} | {f"tool {n}": rows[:, n : n + 8] > 4 for n in range(6)}
    options = {"n_bits": [8, 80], "n_runs": 2, "protocol": "poster-sift", "target_recall": 0.8}
    with pytest.warns(UserWarning, match="pcah at 80 bits|flatters"):
        benchmark(rows, methods=["lsh", "pcah"], codes=codes, output=folder, **options)
    return folder


@pytest.mark.slow
def test_the_files_carry_the_scores_and_their_protocol(folder):
    rows, setup = read_csv(folder), json.loads((folder / "setup.json").read_text())
    lsh = [row for row in rows if row["method"] == "lsh"]
    assert [(row["bits"], row["seed"]) for row in lsh] == [("8", "0"), ("8", "1"), ("80", "0"), ("80", "1")]
    assert {(row["protocol"], row["split"]) for row in rows} == {("poster-sift", setup["split"])}
    assert (setup["base_rows"], setup["queries"], setup["relevant_rows"], setup["seeds"]) == (450, 50, 9, [0, 1])
    assert setup["versions"]["numpy"] == np.__version__
    assert "pcah at 80 bits" in setup["failures"]
    scores = [float(row["map"]) for row in lsh[2:]]
    mean, spread = f"{np.mean(scores):.3f}", f"{np.std(scores, ddof=1):.3f}"
    assert f"| {mean} ± {spread} |" in (folder / "tables.md").read_text(encoding="utf-8")
    assert f"& {mean} $\\pm$ {spread} \\\\" in (folder / "tables.tex").read_text()
    plots = ["map", "radius-precision", "recall", "shortlist", "train-time", "encode-time"]
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        found = {path.stem for path in folder.glob(f"*.{suffix}") if path.read_bytes().startswith(start)}
        assert found == {*plots, *(f"precision-{curve}-{bits}" for curve in ("recall", "at-n") for bits in (8, 80))}
    assert b"/Type3" not in (folder / "map.pdf").read_bytes()


@pytest.mark.slow
def test_a_name_stays_text_in_every_format(folder):
    assert f"'{ODD_NAME}" in [row["method"] for row in read_csv(folder)]
    assert r"| =\<b\>\$x\_1\$\[red\]\|\& |" in (folder / "tables.md").read_text(encoding="utf-8")
    assert r"=\textless{}b\textgreater{}\$x\_1\${[}red]\textbar{}\& &" in (folder / "tables.tex").read_text()


@pytest.mark.slow
def test_the_report_stands_alone_in_a_browser(folder, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    alone, requests = tmp_path / "report.html", []
    shutil.copy(folder / "report.html", alone)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), timeout=0).new_page()
        page.set_default_timeout(0)
        page.set_viewport_size({"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(alone.as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert ODD_NAME in page.locator("table").first.locator("tbody th").all_inner_texts()
        assert "Fewest bits for a recall of 0.8" in page.inner_text(".verdict")
        assert "pcah at 80 bits" in page.inner_text(".failures")
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]


def test_the_command_gives_the_scores_of_the_function(digits, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.chdir(tmp_path)
    rows, labels = digits[0][:440], np.array(list("abcdefghij"))[digits[1][:440]]
    asked = np.flatnonzero(labels[:40] != "a")  # so that the two files have different sets of classes
    for name, part in {"base": slice(40, None), "queries": asked}.items():
        np.save(f"{name}.npy", rows[part])
        np.save(f"{name}-codes.npy", rows[part, 10:30] > 4)
        (tmp_path / f"{name}.txt").write_text("\n".join(labels[part]))
    command = "base.npy --queries queries.npy --labels base.txt --query-labels queries.txt --methods USPLH, --bits 8"
    assert (
        bench(*f"{command} --param usplh.decay=0.5 --codes [red]=base-codes.npy,queries-codes.npy -o out".split()) == 0
    )
    expected = benchmark(
        rows[40:],
        queries=rows[asked],
        labels=digits[1][40:440],
        query_labels=digits[1][asked],
        methods="usplh",
        n_bits=8,
        params={"usplh": {"decay": 0.5}},
        codes={"[red]": (rows[40:, 10:30] > 4, rows[asked, 10:30] > 4)},
    )
    assert [float(row["map"]) for row in read_csv(tmp_path / "out")] == [row["map"] for row in expected]
    printed = capsys.readouterr()
    assert "[red]" in printed.out
    assert f"{expected[0]['map']:.3f}" in printed.out
    assert 'pip install ".[bench]"' in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "itk"], "Did you mean 'itq'"),
        (["--bits", "32,x"], "whole numbers"),
        (["--methods", "lsh"], "absent.npy"),
    ],
)
def test_a_mistake_is_one_message(arguments, message, capsys):
    assert bench("absent.npy", *arguments) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_shipped_ground_truth_gives_the_recall_of_the_computed_one(real_data):
    base, queries, truth = (next(real_data.glob(f"siftsmall/*_{part}*")) for part in ("base", "query", "ground"))
    options = {"queries": queries, "methods": "lsh", "n_bits": 32, "protocol": "recall"}
    for given, computed in zip(benchmark(base, ground_truth=truth, **options), benchmark(base, **options), strict=True):
        assert given["recall"] == pytest.approx(computed["recall"], abs=2e-3)


def test_an_ann_benchmarks_file_brings_its_queries_truth_and_metric(digits, tmp_path):
    h5py = pytest.importorskip("h5py")
    base, queries = digits[0][30:400], digits[0][:30]
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        file.update(train=base, test=queries, neighbors=np.argsort(cdist(queries, base, "cosine"))[:, :20])
        file.attrs["distance"] = "angular"
    setup = benchmark(tmp_path / "set.hdf5", methods="lsh", n_bits=8, protocol="recall").setup
    assert (setup["queries"], setup["metric"], setup["ground_truth"]) == (30, "cosine", "given")


def test_a_labelled_data_set_is_pooled_for_the_papers_and_split_as_shipped_for_recall(digits, tmp_path, monkeypatch):
    from evohash.files.datasets import Dataset

    rows, labels = digits
    paths = {"base_path": tmp_path / "base.npy", "query_path": tmp_path / "queries.npy"}
    np.save(paths["base_path"], rows[:300])
    np.save(paths["query_path"], rows[300:400])
    parts = {"base": rows[:300], "queries": rows[300:400], "labels": labels[:300], "query_labels": labels[300:400]}
    monkeypatch.setattr("evohash.bench.data.load_dataset", lambda name: Dataset(name=name, **paths, **parts))
    options = {"methods": "lsh", "n_bits": 8}
    assert benchmark("mnist", **options)[0]["map"] == benchmark(rows[:400], labels=labels[:400], **options)[0]["map"]
    assert benchmark("mnist", protocol="recall", **options).setup["queries"] == 100
