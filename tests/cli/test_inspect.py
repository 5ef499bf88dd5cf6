import json
import runpy

import numpy as np
import pandas as pd
import pytest
from hashers.small_hashers import small_hasher

import evohash
from evohash.cli.app import run
from evohash.gp.expressions import FEATURE, IF, MULTIPLY, Forest
from evohash.gp.rendering import draw_trees
from evohash.gp.sums import Sum, constant

OPERATORS = {"AQ": lambda a, b: a / np.sqrt(1 + b * b), "IF": lambda a, b, c: np.where(a < 0, b, c)}


@pytest.mark.parametrize("method", ["rbpl-ece", "rank-ece", "rank-hash", "itq"])
def test_the_full_formulas_reproduce_the_model(method, digits, tmp_path, capsys):
    rows = digits[0][:1000]
    hasher = small_hasher(method, n_bits=5, **{"n_steps": 60} if method == "rank-hash" else {}).fit(rows)
    hasher.save(tmp_path / "model")
    assert run(["inspect", str(tmp_path / "model"), "--full", "--format", "json"]) == 0
    told = json.loads(capsys.readouterr().out)

    names = OPERATORS | {f"x{n}": column for n, column in enumerate(((rows - told["mean"]) / told["scale"]).T)}
    for name, formula in told["definitions"].items():
        names[name] = eval(formula, names)
    for bit, expected in zip(told["bits"], hasher.decision_function(rows).T, strict=True):
        np.testing.assert_allclose(eval(bit["formula"], names), expected, rtol=1e-3, atol=1e-3)
        assert bit["balance"] == pytest.approx((expected > 0).mean())
        names[f"b{bit['bit']}"] = np.where(expected > 0, 1, -1)


def test_a_collection_is_described_and_its_trees_are_drawn_with_their_column_names(digits, tmp_path, capsys):
    frame = pd.DataFrame(digits[0][:200, 20:23], columns=["$a_$", "[red]b", "c\x1b"])
    with evohash.Collection.create(tmp_path / "db", small_hasher("ece", n_bits=6).fit(frame)) as db:
        db.add(frame)
    arguments = ["inspect", str(tmp_path / "db"), "--draw", str(tmp_path / "trees.svg")]
    assert run(arguments) == 0
    printed = capsys.readouterr().out
    assert (
        "x['[red]b']" in printed and "\x1b" not in printed and ["rows", "200"] in map(str.split, printed.splitlines())
    )
    assert "bit 5" in (tmp_path / "trees.svg").read_text()

    for more, message in [([], "--force"), (["--force", "--bit", "6"], "no bit 6")]:
        assert run(arguments + more) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize("method", ["ece", "rbpl-ece", "rank-ece"])
def test_trees_are_shown_and_exported_without_a_branch_that_no_row_takes(method, digits, tmp_path, capsys):
    rows = digits[0][:200]
    hasher = small_hasher(method, n_bits=1, **{"leaves": "features"} if method == "rank-ece" else {}).fit(rows)
    hasher.opcodes_ = np.uint8([FEATURE, FEATURE, MULTIPLY, FEATURE, FEATURE, IF])  # IF(x20 * x20, x33, x42)
    hasher.operands_ = np.float32([20, 20, 0, 33, 42, 0])
    hasher.save(model := str(tmp_path / "model"))
    assert run(["inspect", model, "--format", "json", "--draw", str(tmp_path / "tree.svg")]) == 0
    assert json.loads(capsys.readouterr().out)["bits"][0]["formula"] == "x42"
    assert "x42" in (drawing := (tmp_path / "tree.svg").read_text()) and "x33" not in drawing
    hasher.export(tmp_path / "encoder.py")
    assert "values[:, 0] = x[42]\n" in (tmp_path / "encoder.py").read_text()
    np.testing.assert_array_equal(runpy.run_path(str(tmp_path / "encoder.py"))["encode"](rows), hasher.transform(rows))


def test_a_long_sum_is_drawn_whole_in_lines(tmp_path):
    terms = [constant(1), *Forest.of_features(range(20)).trees()]
    draw_trees(tmp_path / "sum.svg", [Sum(terms, np.ones(21)).tree()], ["sum"], "x{}".format)
    drawing = (tmp_path / "sum.svg").read_text()
    assert all(f"<!-- x{feature} -->" in drawing for feature in range(20)) and drawing.count("<!-- + -->") == 20
