"""The mathematics of SIKH, KLSH and KSH."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from evohash import KLSH, KSH, SIKH
from evohash.hashers.ksh import ListedResidual, Residual, best_bit, smooth_loss
from evohash.learning.similarity import ClassSimilarity, PairSimilarity
from evohash.learning.supervision import Pairs
from evohash.learning.training import TrainingSet

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(200, 10))
CLASSES = RNG.integers(3, size=200)
BITS = RNG.choice(np.float32([-1, 1]), size=(3, 200))
LISTED = np.triu(RNG.random((200, 200)) < 0.05, 1)


@pytest.mark.parametrize(("distance", "share"), [(1, 0.2338), (100, 4 / np.pi**2)])
def test_sikh_bits_differ_as_often_as_the_paper_proves(distance, share):
    hasher = SIKH(20_000)
    hasher.n_features_in_ = 10
    hasher._learn(TrainingSet(ROWS.astype(np.float32)), np.random.default_rng(0))
    bits = hasher._values(np.outer([0, distance * hasher.deviation_], np.eye(10)[0])) > 0
    assert np.mean(bits[0] != bits[1]) == pytest.approx(share, abs=0.012)


def test_klsh_hyperplanes_are_whitened_sums_of_anchors():
    hasher = KLSH(8, n_anchors=40, subset_size=6, random_state=0).fit(ROWS)
    centring = np.eye(40) - 1 / 40
    gram = centring @ np.exp(-cdist(hasher.anchors_, hasher.anchors_, "sqeuclidean") / hasher.width_) @ centring
    np.testing.assert_allclose(hasher.weights_.sum(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(np.diag(hasher.weights_.T @ gram @ hasher.weights_), 6 * (1 - 6 / 40), rtol=1e-4)
    np.testing.assert_allclose(hasher._values(hasher.anchors_).mean(axis=0), 0, atol=1e-5)


def residuals_of(given, classes):
    """KSH's residual after three of five bits, and the same as a dense matrix."""
    dense = 5 * np.where(classes[:, None] == classes, 1.0, -1.0) - BITS.T @ BITS
    if given == "classes":
        residual = Residual(ClassSimilarity(classes), ROWS, 5)
    else:
        first, second = np.nonzero(LISTED)
        residual = ListedResidual(PairSimilarity.of(Pairs(first, second, classes[first] == classes[second])), ROWS, 5)
        dense *= LISTED | LISTED.T
    for bit in BITS:
        residual.subtract(bit)
    return residual, dense


@pytest.fixture(params=["classes", "pairs"])
def residuals(request):
    return residuals_of(request.param, CLASSES)


def test_ksh_residual_equals_the_dense_one(residuals):
    residual, dense = residuals
    np.testing.assert_allclose(residual.times(ROWS[:, 0]), dense @ ROWS[:, 0])
    np.testing.assert_allclose(residual.scatter, ROWS.T @ dense @ ROWS)


def test_ksh_gradient_matches_finite_differences(residuals):
    residual, weights = residuals[0], ROWS[0]
    expected = approx_fprime(weights, lambda point: smooth_loss(point, residual)[0])
    np.testing.assert_allclose(smooth_loss(weights, residual)[1], expected, atol=1e-5)


@pytest.mark.parametrize("given", ["classes", "pairs"])
def test_ksh_refinement_improves_on_the_spectral_start(given):
    gains = []
    for classes in np.random.default_rng(1).integers(3, size=(10, 200)):
        residual, dense = residuals_of(given, classes)
        start, refined = (np.sign(ROWS @ best_bit(residual, n_steps)) for n_steps in (0, 30))
        gains.append(refined @ dense @ refined - start @ dense @ start)
    assert np.mean(gains) > 0


def test_ksh_generalises_with_as_many_anchors_as_labels(digits):
    rows, labels = digits
    hasher = KSH(16, n_anchors=200, random_state=0).fit(rows[:800], np.where(np.arange(800) < 200, labels[:800], -1))
    assert hasher.score(rows[800:], labels[800:]) > 0.8
