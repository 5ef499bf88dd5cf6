"""Encoders as NumPy and as ONNX."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from export.encoder_cases import ROWS, TRAIN, assert_encodes_alike, every_case, model
from hashers.small_hashers import small_hasher
from onnx.reference import ReferenceEvaluator
from sklearn.exceptions import NotFittedError

import evohash
from evohash.cli.app import run
from evohash.export import onnx_model, postgres_encoder, python_source
from evohash.export.encoder import EXPORTED_METHODS

NODE_MODULES = os.environ.get("EVOHASH_TEST_NODE_MODULES")
ENCODERS = ("encoder.py", "encoder.onnx", "encoder.sql")


def as_python(hasher, folder):
    hasher.export(folder / "encoder.py")
    return runpy.run_path(str(folder / "encoder.py"))


def as_onnx(hasher, folder):
    hasher.export(folder / "encoder.onnx")
    return onnxruntime.InferenceSession(folder / "encoder.onnx")


@every_case
def test_numpy_gives_the_models_codes(name, tmp_path):
    hasher, module = model(name), as_python(model(name), tmp_path)
    functions = [module[function] for function in ("encode", "encode_queries", "query_planes")]
    assert_encodes_alike(hasher, ROWS, *(function(ROWS) for function in functions))
    assert (module["query_planes"](ROWS, 2) == hasher.query_planes(ROWS, 2)).mean() > 0.99
    assert (module["FINGERPRINT"], module["N_BITS"]) == (hasher.fingerprint_, hasher.n_bits)
    for function in functions:
        np.testing.assert_array_equal(function(ROWS[7]), function(ROWS)[7:8])
        assert len(function(ROWS[:0])) == 0
        for bad in (ROWS[:, 1:], ROWS * np.nan):
            with pytest.raises(ValueError, match="rows of 24 finite"):
                function(bad)


def test_numpy_rounds_as_the_model_does_where_that_decides_a_bit(tmp_path):
    hasher = evohash.ITQ(8, random_state=0).fit(TRAIN)
    direction = hasher.directions_[:, 0].astype(np.float64)
    offsets = ROWS - hasher.mean_
    on_the_plane = hasher.mean_ + offsets - np.outer(offsets @ direction, direction) / (direction @ direction)
    assert 0.3 < (hasher.decision_function(on_the_plane)[:, 0] > 0).mean() < 0.7
    assert (as_python(hasher, tmp_path)["encode"](on_the_plane) == hasher.transform(on_the_plane)).mean() > 0.995


@pytest.mark.slow
def test_the_numpy_encoder_imports_nothing_of_ours(tmp_path):
    model("rank-hash").export(tmp_path / "encoder.py")
    script = "import sys, encoder; encoder.query_planes([0] * 24); print({'evohash', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"


@every_case
def test_onnx_gives_the_models_codes(name, tmp_path):
    hasher, session = model(name), as_onnx(model(name), tmp_path)
    *results, fingerprint = session.run(None, {"vectors": ROWS})
    assert [output.name for output in session.get_outputs()] == ["codes", "query_codes", "query_planes", "fingerprint"]
    assert_encodes_alike(hasher, ROWS, *results)
    assert fingerprint[0] == session.get_modelmeta().custom_metadata_map["fingerprint"] == hasher.fingerprint_
    assert session.run(None, {"vectors": ROWS[7:8]})[0].tolist() == results[0][7:8].tolist()
    assert [part.shape for part in session.run(None, {"vectors": ROWS[:0]})[:3]] == [r[:0].shape for r in results]

    stored = onnx.load(tmp_path / "encoder.onnx")
    onnx.checker.check_model(stored, full_check=True)
    assert {each.domain for each in [*stored.graph.node, *stored.opset_import]} == {""}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rank-hash-dot", "rank-ece-cosine"])
def test_onnx_means_the_same_to_the_standards_own_evaluator(name, tmp_path):
    model(name).export(tmp_path / "encoder.onnx")
    results = ReferenceEvaluator(str(tmp_path / "encoder.onnx")).run(None, {"vectors": ROWS})
    assert_encodes_alike(model(name), ROWS, *results[:3])


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_onnx_never_encodes_nan_or_infinity(bad, tmp_path):
    rows = ROWS[:5].copy()
    rows[3, 2] = bad
    with pytest.raises(Exception, match="must_not_hold_NaN_or_infinity"):
        as_onnx(model("itq-dot"), tmp_path).run(["codes"], {"vectors": rows})


@pytest.mark.slow
@pytest.mark.skipif(not NODE_MODULES, reason="EVOHASH_TEST_NODE_MODULES is not set; see .ci/node.sh")
@pytest.mark.parametrize("name", ["rank-hash-dot", "rank-ece-cosine"])
def test_onnx_in_node(name, tmp_path):
    model(name).export(tmp_path / "encoder.onnx")
    ROWS.tofile(tmp_path / "rows")
    command = ["node", Path(__file__).with_name("encode.cjs"), tmp_path / "encoder.onnx", tmp_path / "rows", "24"]
    printed = subprocess.check_output(command, env=os.environ | {"NODE_PATH": NODE_MODULES})
    outputs = {name: np.reshape(data, dims) for name, (data, dims) in json.loads(printed).items()}
    assert outputs.pop("fingerprint")[0] == model(name).fingerprint_
    assert_encodes_alike(
        model(name), ROWS, *(outputs[n].astype("u1") for n in ("codes", "query_codes", "query_planes"))
    )


def test_column_names_stay_text(tmp_path):
    names = ['"""\nraise SystemExit', "{x}'\\", *map("é{}".format, range(22))]
    hasher = evohash.LSH(8, random_state=0).fit(pd.DataFrame(TRAIN, columns=names))
    assert as_python(hasher, tmp_path)["COLUMNS"] == names
    assert json.loads(as_onnx(hasher, tmp_path).get_modelmeta().custom_metadata_map["columns"]) == names


@pytest.mark.slow
@pytest.mark.parametrize("method", [method for method in evohash.METHODS if method not in EXPORTED_METHODS])
def test_other_methods_are_refused_by_name(method, tmp_path):
    hasher = small_hasher(method, n_bits=4).fit(TRAIN[:100])
    for name in ENCODERS:
        with pytest.raises(ValueError, match=f"encoder of {method} cannot be exported.*rank-hash"):
            hasher.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_bad_requests_are_named(tmp_path, monkeypatch):
    class Mirrored(evohash.ITQ):
        def _values(self, rows):
            return -super()._values(rows)

    with pytest.raises(ValueError, match="Mirrored cannot be exported"):
        Mirrored(4).fit(TRAIN).export(tmp_path / "encoder.onnx")
    with pytest.raises(NotFittedError):
        evohash.ITQ().export(tmp_path / "encoder.onnx")
    with pytest.raises(ValueError, match="cannot be named"):
        model("itq-dot").export(tmp_path / "encoder.sql", table="a$$; DROP TABLE b")
    with pytest.raises(ValueError, match="too large or too small for pgvector"):
        evohash.LSH(4).fit(np.float64(TRAIN) * 1e100).export(tmp_path / "encoder.sql")
    for module, name in zip((python_source, onnx_model, postgres_encoder), ENCODERS, strict=True):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match="holds at most 100"):
            patch.setattr(module, "MOST_WEIGHTS", 100)
            model("itq-dot").export(tmp_path / name)
    assert not list(tmp_path.iterdir())

    (tmp_path / "encoder.onnx").write_text("mine")
    with pytest.raises(FileExistsError, match="force=True"):
        model("itq-dot").export(tmp_path / "encoder.onnx")
    model("itq-dot").export(tmp_path / "encoder.onnx", force=True)
    onnx.checker.check_model(tmp_path / "encoder.onnx")


@pytest.mark.parametrize("name", ENCODERS)
def test_the_command_writes_what_the_method_does(name, tmp_path, capsys):
    hasher, stored = model("itq-dot"), str(tmp_path / "model.safetensors")
    hasher.save(stored)
    hasher.export(tmp_path / f"own-{name}", table="items")
    assert run(["export", stored, "-o", str(tmp_path / name), "--table", "items"]) == 0
    printed = capsys.readouterr().err
    assert "Wrote the encoder" in printed and hasher.fingerprint_ in printed
    assert (tmp_path / name).read_bytes() == (tmp_path / f"own-{name}").read_bytes()
    assert run(["export", stored, "-o", str(tmp_path / name), "--force", "--vectors"]) == 1
    assert "--vectors needs a collection" in capsys.readouterr().err
    assert run(["export", str(tmp_path / "absent.safetensors"), "-o", str(tmp_path / name), "--force"]) == 1
    assert "no collection or model file" in capsys.readouterr().err
