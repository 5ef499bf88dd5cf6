"""What every method in the registry promises."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hashers.small_hashers import ranking, small_hasher
from sklearn.utils.estimator_checks import check_estimator

import evohash

N_BITS = 12
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")
every_method = pytest.mark.parametrize("method", list(evohash.METHODS))


@cache
def rows():
    from sklearn.datasets import load_digits

    X = load_digits().data[:300].astype(np.float32)
    X.flags.writeable = False
    return X


@cache
def fitted(method):
    return small_hasher(method).fit(rows())


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=() if name in ("itq", "ksh") else pytest.mark.slow) for name in evohash.METHODS]
)
def test_scikit_learn_estimator_checks(method):
    differences = {"check_fit2d_predict1d": "one vector is a batch of one"}
    check_estimator(small_hasher(method, n_bits=2, n_jobs=1), expected_failed_checks=differences, on_skip=None)


@every_method
def test_codes_are_the_packed_signs_of_the_values(method):
    codes, values = fitted(method).transform(rows()), fitted(method).decision_function(rows())
    assert (codes.dtype, codes.shape) == (np.uint8, (300, 2))
    assert (values.dtype, values.shape) == (np.float32, (300, N_BITS))
    np.testing.assert_array_equal(codes, np.packbits(values > 0, axis=1))
    assert fitted(method).transform(rows()[:0]).shape == (0, 2)


# Random codes give 0.035. Each floor is five standard deviations or more below the method's mean over 12 seeds.
LEAST_MAP = {
    **dict.fromkeys(["rank-hash", "rank-ece", "itq", "ksh", "ssh", "agh", "usplh", "pcah", "spectral"], 0.4),
    **dict.fromkeys(["ece", "s3plh", "sth", "bssc"], 0.31),
    **dict.fromkeys(["ch", "klsh", "llh"], 0.27),
    "rbm": 0.18,
}


@every_method
def test_codes_rank_far_better_than_chance(method):
    if method == "sikh":  # its bits ignore the data, so twelve of them are mostly luck
        assert small_hasher(method, n_bits=96).fit(rows()).score(rows()) > 0.55
    elif method == "sign":  # twelve bits would be the top edge of each picture
        assert small_hasher(method, n_bits=64).fit(rows()).score(rows()) > 0.45
    else:
        assert fitted(method).score(rows()) > LEAST_MAP.get(method, 0.22)


@every_method
def test_one_seed_gives_one_model_whatever_the_threads(method):
    again = small_hasher(method, n_jobs=3).fit(rows())
    assert again.fingerprint_ == fitted(method).fingerprint_
    np.testing.assert_array_equal(again.decision_function(rows()), fitted(method).decision_function(rows()))
    np.testing.assert_equal(ranking(again, rows(), rows()[:9]), ranking(fitted(method), rows(), rows()[:9]))


@every_method
def test_a_row_has_the_same_values_in_any_batch(method):
    whole = fitted(method).decision_function(rows())
    for part in (slice(0, 1), slice(7, 8), slice(3, 40), slice(None, None, -7)):
        np.testing.assert_array_equal(fitted(method).decision_function(rows()[part]), whole[part])


@every_method
def test_the_container_and_type_of_the_input_change_nothing(method):
    X, hasher = rows(), fitted(method)
    forms = [X.astype(kind) for kind in ("u1", "f2", ">f8", "i8")]
    for form in (*forms, np.asfortranarray(X), X.tolist(), pd.DataFrame(X), scipy.sparse.coo_matrix(X)):
        np.testing.assert_array_equal(hasher.transform(form), hasher.transform(X))


@every_method
def test_scaling_by_a_power_of_two_changes_no_code(method):
    X = rows().astype(np.float64) * 2.0**200
    np.testing.assert_array_equal(small_hasher(method).fit(X).transform(X), fitted(method).transform(rows()))


@every_method
def test_cosine_ignores_length_and_takes_rows_of_zeros(method):
    X = np.vstack([rows(), np.zeros((2, 64), np.float32)])
    hasher = small_hasher(method, metric="cosine").fit(X)
    lengths = 2.0 ** np.random.default_rng(0).integers(-900, 900, (len(X), 1))
    np.testing.assert_array_equal(hasher.transform(X * lengths), hasher.transform(X))
    assert np.isfinite(hasher.decision_function(X)).all()


@every_method
def test_huge_input_has_defined_values_and_votes(method):
    X = rows()[:20].astype(np.float64) * 1e300
    assert np.isfinite(fitted(method).decision_function(X)).all()
    assert np.isfinite(ranking(fitted(method), rows(), X)[0]).all()


@every_method
def test_bad_input_is_named(method):
    X = rows().copy()
    X[17, 3] = np.nan
    for call in (small_hasher(method).fit, fitted(method).transform):
        with pytest.raises(ValueError, match="NaN in row 17"):
            call(X)
    with pytest.raises(ValueError, match=r"10 features.*expecting 64"):
        fitted(method).transform(rows()[:, :10])
    with pytest.raises(ValueError, match="constant"):
        small_hasher(method).fit(np.full((50, 64), 0.1))
    with pytest.raises(ValueError, match="too few rows"):
        small_hasher(method).fit(rows()[:1])
    for name, value in [("n_bits", 0), ("n_bits", 4097), ("n_bits", 2.5), ("metric", "l1"), ("n_jobs", 0)]:
        with pytest.raises(ValueError, match=name):
            small_hasher(method, **{name: value}).fit(rows())


AWKWARD = {
    "three rows": lambda X: X[:3],
    "five distinct rows": lambda X: np.tile(X[:5], (20, 1)),
    "one huge feature": lambda X: X[:100] * np.where(np.arange(64) == 20, 1e9, 1),
    "one feature": lambda X: X[:100, 20:21],
}
# The only refusals: these methods cannot get 12 bits from so little.
TOO_MANY_BITS = {
    "three rows": {"pcah", "itq", "ssh", "agh", "sth", "llh"},
    "five distinct rows": {"pcah", "itq", "ssh", "agh"},
    "one huge feature": {"pcah", "itq", "ssh"},
    "one feature": {"pcah", "itq", "cca-itq", "ssh", "sign"},
}


@every_method
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_a_sound_model_or_the_limit_on_bits(method, case):
    X = AWKWARD[case](rows())
    if method in TOO_MANY_BITS[case]:
        with pytest.raises(ValueError, match=f"^{method} .* at most .* n_bits is {N_BITS}. Ask for fewer bits"):
            small_hasher(method).fit(X)
    else:
        hasher = small_hasher(method).fit(X)
        assert np.isfinite(hasher.decision_function(X)).all()
        assert len(np.unique(hasher.transform(X), axis=0)) > 1


@pytest.mark.slow
def test_every_model_loads_in_a_fresh_process(tmp_path):
    np.save(tmp_path / "rows.npy", rows())
    for method in evohash.METHODS:
        fitted(method).save(tmp_path / f"{method}.safetensors")
    script = """
import evohash, numpy
for method in evohash.METHODS:
    numpy.save(method, evohash.load_hasher(method + ".safetensors").decision_function(numpy.load("rows.npy")))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for method in evohash.METHODS:
        np.testing.assert_array_equal(np.load(tmp_path / f"{method}.npy"), fitted(method).decision_function(rows()))


@every_method
def test_a_loaded_model_has_the_same_parameters_and_ranks(method, tmp_path):
    fitted(method).save(tmp_path / "model")
    loaded = evohash.load_hasher(tmp_path / "model")
    assert type(loaded) is getattr(evohash, type(loaded).__name__) is evohash.METHODS[method]
    assert loaded.get_params() == fitted(method).get_params()
    assert loaded.fingerprint_ == fitted(method).fingerprint_
    for rank in ("weighted", "asymmetric"):
        before, after = (ranking(hasher, rows(), rows()[:9], rank) for hasher in (fitted(method), loaded))
        np.testing.assert_equal(after, before)
