"""A column for each bit, and scikit-learn's ways of naming and wrapping columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hashers.small_hashers import small_hasher
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import evohash
from evohash.cli.app import run
from evohash.hashers.model_file import read_model
from evohash.hashers.traits import packed_codes

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("method", ["itq", pytest.param("cell-hash", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:The Hamming distance between codes of cell-hash")
def test_unpacked_columns_are_the_bits_and_change_nothing_else(method, digits):
    X = digits[0][:200]
    packed, bits = (small_hasher(method, packed=flag, metric="dot").fit(X) for flag in (True, False))
    for call in ("transform", "transform_queries"):
        np.testing.assert_array_equal(getattr(bits, call)(X), np.unpackbits(getattr(packed, call)(X), axis=1, count=12))
    np.testing.assert_array_equal(packed_codes(bits.set_output(transform="pandas"), X), packed.transform(X))
    np.testing.assert_array_equal(bits.query_planes(X[:3]), packed.query_planes(X[:3]))
    assert (bits.score(X), bits.fingerprint_) == (packed.score(X), packed.fingerprint_)


def test_the_next_step_learns_from_bits_and_not_from_bytes(digits):
    X, y = digits
    pipelines = (
        make_pipeline(evohash.ITQ(32, packed=flag, random_state=0), RidgeClassifier()) for flag in (True, False)
    )
    of_bytes, of_bits = (pipeline.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for pipeline in pipelines)
    assert of_bits > 0.85 > 0.7 > of_bytes


@pytest.mark.parametrize("packed", [True, False])
def test_scikit_learns_checks_of_names_and_frames(packed):
    checks = ["transformer_get_feature_names_out", "transformer_get_feature_names_out_pandas", "set_output_transform"]
    checks += [
        "get_feature_names_out_error",
        "set_output_transform_pandas",
        *["global_output_transform_pandas"][packed:],
    ]
    for check in checks:
        getattr(estimator_checks, f"check_{check}")("LSH", evohash.LSH(10, packed=packed, random_state=0))


def test_frames_have_named_columns_and_the_inputs_index(digits):
    frame = pd.DataFrame(digits[0][:50], index=range(100, 150)).add_prefix("pixel ")
    pipeline = clone(make_pipeline(StandardScaler(), evohash.LSH(3, packed=False)).set_output(transform="pandas"))
    found = pipeline.fit_transform(frame)
    assert (list(found), list(found.index)) == (["lsh0", "lsh1", "lsh2"], list(frame.index))
    both = make_column_transformer((evohash.LSH(9), ["pixel 20", "pixel 21"])).set_output(transform="pandas")
    assert list(both.fit_transform(frame)) == ["lsh__lsh_byte0", "lsh__lsh_byte1"]
    with pytest.raises(ValueError, match="transform must be"):
        evohash.LSH().set_output(transform="excel")


def test_packed_codes_stay_an_array_under_the_global_setting(digits):
    with config_context(transform_output="pandas"):
        assert type(evohash.LSH(8).fit_transform(digits[0][:50])) is np.ndarray


def test_collections_and_commands_get_packed_codes_whatever_the_model_says(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = digits[0][:100]
    np.save("rows.npy", rows)

    def answers(name, hasher):
        with evohash.Collection.create(name, hasher.fit(rows)) as db:
            db.add(rows)
            found = [db.search(rows[:5], k=3, rank="hamming"), db.range_search(rows[:5], 2)]
            db.refit(clone(hasher).set_params(n_bits=20))
            found.append(db.search(rows[:5], k=3, rank="asymmetric"))
            db.verify()
        assert run(["encode", name, "rows.npy", "-o", f"{name}.npy"]) == 0
        return [*found, np.load(f"{name}.npy")]

    expected = answers("bytes", evohash.LSH(12, random_state=0))
    with config_context(transform_output="pandas"):
        found = answers("bits", evohash.LSH(12, random_state=0, packed=False).set_output(transform="pandas"))
    np.testing.assert_equal(found, expected)


def test_a_dask_array_stays_lazy(digits):
    import dask.array

    hasher = evohash.LSH(11, packed=False).set_output(transform="pandas").fit(digits[0][:50])
    lazy = hasher.transform(dask.array.from_array(digits[0][:50], chunks=20))
    assert lazy.shape == (50, 11)
    np.testing.assert_array_equal(lazy.compute(scheduler="threads"), hasher.transform(digits[0][:50]))


@pytest.mark.parametrize("method", [path.stem for path in sorted(FIXTURES.glob("v1/*.safetensors"))])
def test_a_stored_model_keeps_its_parameters_and_fingerprint_when_saved_again(method, tmp_path):
    stored = evohash.load_hasher(FIXTURES / "v1" / f"{method}.safetensors")
    stored.save(tmp_path / "again")
    again = evohash.load_hasher(tmp_path / "again")
    assert (again.fingerprint_, again.get_params()) == (stored.fingerprint_, stored.get_params())
    assert read_model(tmp_path / "again").params.keys() == stored.get_params().keys()


@pytest.mark.parametrize("params", [{"packed": False}, {"n_rows": 40}, {"n_rows": "all"}])
def test_the_common_parameters_are_saved(params, digits, tmp_path):
    evohash.LSH(8, **params).fit(digits[0][:50]).save(tmp_path / "model")
    assert params.items() <= evohash.load_hasher(tmp_path / "model").get_params().items()
