"""Rows far beyond the others do not ruin a fit, and a fit that is ruined says so."""

import numpy as np
import pytest
from hashers.small_hashers import small_hasher

import evohash
from evohash.learning.training import find_outliers
from evohash.vectors.metric import Metric

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")


def spoiled(rows, how):
    rows = rows / 16
    if how == "row":
        rows[123] = -9999
    else:
        rows[np.arange(123, len(rows), 50), np.random.default_rng(0).integers(64, size=34)] = -9999
    return rows


@pytest.mark.parametrize("how", ["row", "cells"])
@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_marks_of_missing_values_cost_the_clean_rows_little(digits, how, metric):
    clean, hashers = digits[0] / 16, [evohash.ITQ(16, metric=metric, random_state=seed) for seed in range(5)]
    expected = np.mean([hasher.fit(clean).score(clean) for hasher in hashers])
    with pytest.warns(UserWarning, match=r"far beyond the others, such as row 123 \(from 0\)"):
        assert np.mean([hasher.fit(spoiled(digits[0], how)).score(clean) for hasher in hashers]) > 0.9 * expected


@pytest.mark.parametrize("method", list(evohash.METHODS))
def test_no_method_collapses_on_one_far_row(digits, method):
    rows = digits[0][:300]
    with pytest.warns(UserWarning, match="1 of the 300 training rows"):
        hasher = small_hasher(method, n_bits=8).fit(spoiled(rows, "row"))
    assert len(np.unique(hasher.transform(rows / 16))) >= 8


@pytest.mark.parametrize("kind", ["normal", "one dimension", "mostly copies", "two far groups", "counts"])
def test_ordinary_rows_are_no_outliers(kind):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(2000, 16))
    rows = {
        "normal": normal,
        "one dimension": normal[:, :1],
        "mostly copies": normal * (rng.random((2000, 1)) < 0.05),
        "two far groups": normal + 1000 * (rng.random((2000, 1)) < 0.4),
        "counts": rng.poisson(0.3, (2000, 16)),
    }[kind]
    assert not find_outliers(rows, Metric.named("euclidean")).any()


def test_a_model_that_hardly_tells_its_rows_apart_says_so(recwarn):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 16))
    evohash.LSH(16, random_state=0).fit(rows)
    assert not recwarn
    rows[:, 0] = rng.uniform(1.7e9, 1.73e9, 1000)
    with pytest.warns(UserWarning, match="hardly tell the training rows apart"):
        evohash.LSH(16, random_state=0).fit(rows)
