"""The user's own methods, and one method in several configurations."""

import csv
import sys

import numpy as np
import pytest
from hashers.test_subclasses import SOURCE, Planes

import evohash
from evohash import benchmark
from evohash.cli.app import run

ROWS = np.random.default_rng(0).normal(size=(330, 16)).astype(np.float32) * np.linspace(1, 4, 16, dtype="f4")
BASE, QUERIES = ROWS[30:], ROWS[:30]


class Plain:
    """Knows nothing of evohash."""

    def __init__(self, n_bits=8, shift=0, seed=0):
        self.n_bits, self.shift, self.seed = n_bits, shift, seed

    def fit(self, X):
        self.planes = np.random.default_rng(self.seed).normal(size=(X.shape[1], self.n_bits))
        X[:] = 0

    def transform(self, X):
        return np.packbits(X @ self.planes > self.shift, axis=1)


def compare(methods, **options):
    return benchmark(BASE, **{"queries": QUERIES, "methods": methods, "n_bits": 8} | options)


def names(results):
    return [row["method"] for row in results]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("evohash.bench.report.can_draw", lambda: False)


@pytest.mark.parametrize("method", [Plain, Plain(shift=1), Planes, Planes(alpha=2)], ids=range(4))
def test_a_method_scores_as_its_codes_do_at_every_length_and_seed(method):
    results = compare(method, n_bits=[5, 12], n_runs=2)
    kind = method if isinstance(method, type) else type(method)
    assert [(row["method"], row["bits"], row["seed"]) for row in results] == [
        (kind.__name__, bits, seed) for bits in (5, 12) for seed in (0, 1)
    ]
    for row in results:
        model = kind(row["bits"], **{"seed" if kind is Plain else "random_state": row["seed"]}, **row["params"])
        model.fit(BASE.copy())
        codes = {"again": (model.transform(BASE), model.transform(QUERIES))}
        assert compare([], codes=codes, n_bits=row["bits"])[0]["map"] == row["map"]
    assert not {"planes", "planes_"} & set(vars(method))


def test_instances_bring_their_lengths():
    results = compare([Plain(6), Plain(10), "lsh"], n_bits=None)
    assert [(row["method"], row["bits"]) for row in results] == [("Plain", 6), ("Plain", 10), ("lsh", 6), ("lsh", 10)]
    assert [row["bits"] for row in compare([Plain(6), Plain()], n_bits=None)] == [6, Plain().n_bits]


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        ([Plain(shift=0), Plain(shift=1)], ["Plain(shift=0)", "Plain(shift=1)"]),
        ([evohash.ITQ(n_rounds=n) for n in (0, 50)], ["itq(n_rounds=0)", "itq(n_rounds=50)"]),
        (["itq", "itq(n_rounds=0)", evohash.ITQ], ["itq", "itq(n_rounds=0)"]),
        (["spectral", evohash.SpectralHash.as_published()], ["spectral", "spectral(as_published=True)"]),
        (["spectral", "spectral(as_published=true)"], ["spectral", "spectral(as_published=True)"]),
        ({"Ours": Planes(), "ITQ [4]": "itq"}, ["Ours", "ITQ [4]"]),
    ],
    ids=range(6),
)
def test_configurations_are_told_apart(methods, expected):
    results = compare(methods)
    assert names(results) == expected
    assert results[0]["map"] != results[1]["map"]
    assert results[0]["params"] != results[1]["params"]


def test_settings_come_from_the_protocol_or_the_paper_and_then_the_user():
    methods = ["sth", "sth(as_published=true)", "sth(as_published=true, svm_cost=2)"]
    results = benchmark(BASE, labels=BASE[:, -1] > 0, methods=methods, n_bits=4, params={"keep_codes": False})
    found = [[row["params"][name] for name in ("n_neighbors", "svm_cost", "keep_codes", "n_rows")] for row in results]
    assert found == [[10, 1, False, "all"], [25, 1, False, "all"], [25, 2, False, "all"]]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ([object()], "object has no fit"),
        ("absent_module:Class", "neither installed nor in"),
        ("json:Absent", "has no class 'Absent'"),
        ("itq(5)", r"as in itq\(n_rounds=5\)"),
        ("itq(n_round=5)", "Did you mean 'n_rounds'"),
        ("itq(n_bits=5)", "for the whole benchmark"),
        ([evohash.ITQ(metric="cosine")], "has the metric cosine"),
        ([Plain, type("Plain", (Plain,), {})], "both be called 'Plain'"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(methods, message):
    with pytest.raises(ValueError, match=message):
        compare(methods)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda self, X: X[:, :6], "must return uint8 of the shape (300, 1)"),
        (lambda self, X: np.packbits(X[:, :8] > 0, axis=1), "sets more than its 6 bits"),
        (lambda self, X: 1 / 0, "ZeroDivisionError: division by zero (test_own_methods.py, line"),
    ],
    ids=range(3),
)
def test_a_faulty_method_fails_alone(transform, message):
    with pytest.warns(UserWarning, match="Faulty at 6 bits failed"):
        results = compare([type("Faulty", (Plain,), {"transform": transform}), "lsh"], n_bits=6)
    assert names(results) == ["lsh"]
    assert message in results.failures["Faulty at 6 bits"]


def test_the_users_method_is_set_against_the_others(tmp_path):
    for own in ({"methods": ["itq", "lsh", Plain]}, {"methods": ["itq", "lsh"], "codes": {"Plain": ROWS[:, :8] > 0}}):
        compare(**own, output=tmp_path)
        assert "## Plain against the best others at 8 bits" in (tmp_path / "tables.md").read_text(encoding="utf-8")


def test_the_command_imports_a_class_and_runs_it_again_only_once_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.save("rows.npy", ROWS)

    def rows_after(source):
        (tmp_path / "edited.py").write_text(source)
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        methods = "lsh,edited:Columns,edited.py:Columns(skip=2, n_rows=99)"
        assert run(["bench", "rows.npy", "--methods", methods, "--bits", "8", "-o", "out"]) == 0
        with open("out/results.csv", newline="") as file:
            return list(csv.DictReader(file))

    first, again, edited = map(rows_after, [SOURCE, SOURCE, SOURCE.replace("[::-1]", "")])
    assert names(first) == ["lsh", "Columns", "Columns(skip=2, n_rows=99)"]
    assert [row["training_rows"] for row in first] == ["297", "297", "99"]
    assert again == first  # the times too
    assert edited[0] == first[0] and float(edited[1]["map"]) < float(first[1]["map"])
