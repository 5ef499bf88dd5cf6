"""What the comparison methods promise beyond the contract: supervision, limits, parameters and resuming."""

from contextlib import nullcontext
from pkgutil import resolve_name
from unittest import mock

import numpy as np
import pytest
from hashers.quick_params import QUICK_PARAMS

import evohash
from evohash.learning.supervision import balanced_pairs
from evohash.runtime.progress import reporting_to

METHODS = [
    *("s3plh", "usplh", "ssh", "sikh", "klsh", "spectral", "spherical"),
    *("agh", "ch", "ksh", "sth", "bssc", "rbm", "llh", "cca-itq", "sdh"),
]


def quick(method, **params):
    return evohash.make_hasher(method, **{"n_bits": 8, "random_state": 0} | QUICK_PARAMS.get(method, {}) | params)


def map_of_a_hidden_class(method, given, seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, size=600)
    rows = np.column_stack([rng.normal(size=(600, 3)) * 1.5, classes * 2 + rng.normal(size=600) / 5])
    labels = np.where(np.arange(600) < 150, classes, -1)
    pairs = balanced_pairs(labels, 2000, rng)
    known = {
        "few labels": {"y": labels},
        "pairs": {"pairs": pairs},
        "neighbours only": {"pairs": [part[pairs.is_neighbor] for part in pairs]},
    }
    hasher = quick(method, n_bits=1)
    return hasher.fit(rows, **known[given]).score(rows[150:], classes[150:])


@pytest.mark.parametrize("method", ["s3plh", "ssh", "ksh", "bssc"])
@pytest.mark.parametrize("given", ["few labels", "pairs", "neighbours only"])
def test_supervision_finds_a_class_that_distances_hide(method, given):
    assert np.mean([map_of_a_hidden_class(method, given, seed) for seed in range(6)]) > 0.88  # chance is 0.5


@pytest.mark.parametrize("method", METHODS)
def test_every_parameter_is_checked(method, digits):
    for name in quick(method).get_params().keys() - evohash.LSH().get_params().keys():
        for value in (-1, "many", np.nan):
            with pytest.raises(ValueError, match=f"^{name} must be"):
                quick(method, **{name: value}).fit(digits[0][:50])


@pytest.mark.parametrize("method", METHODS)
def test_defaults_adapt_to_a_hundred_rows(method, digits):
    rows = digits[0][:100]
    params = {"rbm": {"n_steps": 200}}.get(method, {})
    hasher = evohash.make_hasher(method, n_bits=32, random_state=0, **params).fit(rows)
    bits = hasher.decision_function(rows) > 0
    assert np.unique(bits ^ bits[0], axis=1).shape[1] >= 28  # hardly a bit is constant or a copy
    assert hasher.score(digits[0][100:700]) > 0.2  # random codes give 0.03


@pytest.mark.parametrize(
    ("method", "params", "limit"),
    [
        ("ssh", {}, "one bit per independent dimension: 29 for these 30"),
        ("agh", {"n_anchors": 10}, "at most 9 bits from its 10 anchors"),
        ("agh", {"n_anchors": 10, "n_layers": 2}, "at most 18 bits from its 10 anchors"),
        ("sth", {}, "at most 29 bits from 30 training rows"),
        ("llh", {}, "at most 29 bits from 30 training rows"),
    ],
)
def test_too_many_bits_are_refused_with_the_limit(method, params, limit, digits):
    with pytest.raises(ValueError, match=limit):
        quick(method, n_bits=30, **params).fit(digits[0][:30])


def interrupted_after(n_steps):
    steps = []

    def advance(amount):
        steps.append(amount)
        if sum(steps) == n_steps:
            raise KeyboardInterrupt

    def listener(description, total):
        return nullcontext(advance if description in ("Learning bits", "Training layers") else lambda amount: None)

    return reporting_to(listener)


@pytest.mark.parametrize(
    ("method", "params", "step"),
    [
        ("s3plh", {}, "evohash.hashers.s3plh.top_direction"),
        ("ksh", {}, "evohash.hashers.ksh.best_bit"),
        ("sth", {"n_jobs": 1}, "sklearn.svm.LinearSVC"),
        ("bssc", {}, "evohash.hashers.bssc.regression_stumps"),
        ("rbm", {"n_steps": 210, "n_hidden_units": 8}, "evohash.hashers.rbm.contrastive_step"),
    ],
)
def test_an_interrupted_fit_resumes_to_the_same_model_and_repeats_no_work(method, params, step, digits, tmp_path):
    rows, path = digits[0][:200], tmp_path / "checkpoint"
    with mock.patch(step, wraps=resolve_name(step)) as work:
        whole = quick(method, **params).fit(rows)
        all_work = work.call_count
        with interrupted_after(3), pytest.raises(KeyboardInterrupt):
            quick(method, **params).fit(rows, checkpoint=path)
        resumed = quick(method, **params).fit(rows, checkpoint=path)
    assert work.call_count == 2 * all_work
    np.testing.assert_array_equal(resumed.decision_function(rows), whole.decision_function(rows))
