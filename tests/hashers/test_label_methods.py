"""CCA-ITQ and SDH against their definitions."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import evohash
from evohash.hashers.cca_itq import canonical_axes
from evohash.hashers.sdh import best_codes, classifier

BOTH = pytest.mark.parametrize("method", ["cca-itq", "sdh"])
RNG = np.random.default_rng(0)
CLASSES = RNG.choice(4, 200, p=[0.1, 0.2, 0.3, 0.4])
ROWS = (RNG.normal(size=(200, 6)) * np.arange(1, 7) + 3 * RNG.normal(size=(4, 6))[CLASSES]).astype(np.float32)
TAGS = ROWS[:, :5] + RNG.normal(size=(200, 5)) * 3 > 1


def test_the_correlation_with_one_label_is_that_of_least_squares():
    label = TAGS[:, :1].astype(float)
    fitted = (inputs := np.column_stack([ROWS, np.ones(200)])) @ np.linalg.lstsq(inputs, label)[0]
    correlations, _ = canonical_axes(ROWS, csr_array(label), 2, 1e-6, 1)
    np.testing.assert_allclose(correlations, [np.corrcoef(fitted.T, label.T)[0, 1], 0], atol=1e-3)


@pytest.mark.parametrize("labels", [np.eye(4)[CLASSES], TAGS.astype(float)], ids=["classes", "several labels"])
def test_the_canonical_axes_solve_the_papers_eigenproblem(labels):
    both = np.cov(np.hstack([ROWS, labels]).T, bias=True)
    xx, xy, yy = both[:6, :6] + 0.5 * np.eye(6), both[:6, 6:], both[6:, 6:] + 1e-4 * np.eye(labels.shape[1])
    explained = xy @ np.linalg.solve(yy, xy.T)
    correlations, axes = canonical_axes(ROWS, csr_array(labels), 3, 0.5, 1)
    np.testing.assert_allclose(
        correlations**2, np.sort(np.linalg.eigvals(np.linalg.solve(xx, explained)).real)[:2:-1], 1e-4
    )
    np.testing.assert_allclose(explained @ axes, xx @ axes * correlations**2, atol=1e-4)
    np.testing.assert_allclose(axes.T @ xx @ axes, np.eye(3), atol=1e-4)


def test_cca_itq_rotates_fishers_directions_scaled_by_their_correlations():
    values = evohash.CCAITQ.as_published(5, random_state=0).fit(ROWS, CLASSES).decision_function(ROWS)
    fishers = LinearDiscriminantAnalysis().fit_transform(ROWS, CLASSES)
    class_means = np.array([fishers[one == CLASSES].mean(axis=0) for one in range(4)])[CLASSES]
    scaled = fishers * class_means.std(axis=0) / fishers.var(axis=0)
    np.testing.assert_allclose(cdist(values, values), cdist(scaled, scaled), atol=0.02)


def test_no_one_bit_of_sdhs_codes_can_lower_its_loss():
    rng, labels = np.random.default_rng(1), TAGS[:20].astype(float)
    weights, pulls = rng.normal(size=(6, 5)), rng.normal(size=(20, 6))
    codes = best_codes(csr_array(labels), weights, pulls)

    def losses(codes):
        return np.square(labels - codes @ weights).sum(axis=1) - 2 * (codes * pulls).sum(axis=1)

    assert np.isin(codes, (-1, 1)).all()
    assert all((losses(codes) <= losses(codes * flip)).all() for flip in 1 - 2 * np.eye(6))
    weights = np.eye(6, 5) * 3  # bits that do not interact: then the descent finds the best of all codes
    least = np.min([losses(np.tile(code, (20, 1))) for code in product((-1, 1), repeat=6)], axis=0)
    np.testing.assert_allclose(losses(best_codes(csr_array(labels), weights, pulls)), least)


def test_sdhs_classifier_is_a_ridge_regression():
    from sklearn.linear_model import Ridge

    codes = np.sign(ROWS).astype(float)
    expected = Ridge(7.0, fit_intercept=False).fit(codes, TAGS).coef_.T
    np.testing.assert_allclose(classifier(codes, csr_array(TAGS.astype(float)), 7.0), expected, atol=1e-9)


def test_sdh_gives_each_class_a_code_and_encodes_by_kernel_ridge_regression(digits):
    rows, classes = digits[0][:200], digits[1][:200]
    values = evohash.SDH(24, random_state=0).fit(rows, classes).decision_function(digits[0][:300])
    codes = np.sign(values[:200])
    assert np.mean((cdist(codes, codes, "hamming") < 0.1) == (classes[:, None] == classes)) > 0.97
    squares = cdist(digits[0][:300], rows, "sqeuclidean")
    features = np.column_stack([np.exp(-squares / (2 * 0.4**2 * squares[:200].mean())), np.ones(300)])
    weights = np.linalg.solve(features[:200].T @ features[:200] + 0.01 * np.eye(201), features[:200].T @ codes)
    np.testing.assert_allclose(values, features @ weights, atol=5e-3)


@pytest.mark.parametrize(("method", "least"), [("cca-itq", 0.78), ("sdh", 0.93)])
def test_a_few_labels_rank_unseen_digits_far_better_than_itq(method, least, digits):
    rows, classes = digits[0][:600], np.where(np.arange(600) < 300, digits[1][:600], -1)
    hasher = evohash.make_hasher(method, n_bits=32, random_state=0).fit(rows, classes)
    assert hasher.score(digits[0][600:], digits[1][600:]) > least  # ITQ scores 0.65


@BOTH
def test_pairs_are_refused(method):
    with pytest.raises(ValueError, match=f"{method} learns from labels, and cannot learn from pairs"):
        evohash.make_hasher(method, n_bits=4).fit(ROWS, pairs=([0, 1], [2, 3], [True, False]))


@BOTH
def test_a_stored_model_gives_the_values_that_it_gave(method):
    """The rows are synthetic. These files are never made again."""
    folder = Path(__file__).parent / "fixtures" / "v2"
    expected, hasher = np.load(folder / "label-methods.npz"), evohash.load_hasher(folder / f"{method}.safetensors")
    np.testing.assert_allclose(hasher.decision_function(expected["rows"]), expected[method], 1e-3, 1e-4)
