"""SSH, S3PLH and USPLH against their papers' formulas, written out with dense matrices."""

import numpy as np
import pytest

from evohash import LSH, PCAH, S3PLH, SSH, USPLH
from evohash.hashers.ssh import relaxing_factor
from evohash.learning.training import TrainingSet

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(4, size=160)
ROWS = RNG.exponential(size=(160, 8)) * np.arange(1, 9) + 3 * RNG.normal(size=(4, 8))[CLASSES]
ROWS = (ROWS - ROWS.mean(axis=0)).astype(np.float32)
LABELS = np.where(np.arange(160) < 60, CLASSES, -1)
LABELLED = ROWS[:60].astype(np.float64)
LABEL_MATRIX = np.where(CLASSES[:60, None] == CLASSES[:60], 1.0, -1.0)


def directions(hasher, labels=None):
    hasher._learn(TrainingSet(ROWS, labels), np.random.default_rng(0))
    return hasher.directions_


def assert_same_lines(found, expected):
    np.testing.assert_allclose(np.abs((found * expected).sum(axis=0)), 1, atol=1e-4)


def covariance(rows):
    return rows.T.astype(np.float64) @ rows / len(rows)


def label_scale(weight):
    return (
        weight * np.linalg.eigvalsh(covariance(ROWS))[-1] / np.linalg.eigvalsh(LABELLED.T @ LABEL_MATRIX @ LABELLED)[-1]
    )


def test_s3plh_follows_the_dense_update_of_the_label_matrix():
    matrix, rest, expected = LABEL_MATRIX.copy(), ROWS.astype(np.float64), []
    first_eigenvalue = np.linalg.eigvalsh(LABELLED.T @ matrix @ LABELLED)[-1]
    balance = np.where(matrix > 0, (matrix < 0).sum() / (matrix > 0).sum(), 1)
    for _ in range(6):
        direction = np.linalg.eigh(covariance(rest) + label_scale(3) * LABELLED.T @ matrix @ LABELLED)[1][:, -1]
        values = LABELLED @ direction
        wrong = balance * np.outer(values, values) * (matrix * np.outer(values, values) < 0)
        matrix -= 0.7 * first_eigenvalue / (values @ wrong @ values) * wrong
        rest -= np.outer(rest @ direction, direction)
        expected.append(direction)
    assert (np.sign(matrix) == LABEL_MATRIX).all()
    assert_same_lines(directions(S3PLH(6, label_weight=3, step=0.7), LABELS), np.transpose(expected))


def test_usplh_follows_its_dense_pseudo_labels():
    size, decay = 10, 0.25
    regions = [[0, -0.5, 0, 0], [-0.5, 1, 1, 0], [0, 1, 1, -0.5], [0, 0, -0.5, 0]]  # far, near | near, far
    matrix = np.kron(regions, np.ones((size, size))) * (1 - np.eye(4 * size)) / size**2
    agreement, rest, expected = 0, ROWS.astype(np.float64), []
    for _ in range(6):
        direction = np.linalg.eigh(covariance(rest) + agreement)[1][:, -1]
        chosen = ROWS[np.argsort(rest @ direction)[np.r_[:size, 80 - size : 80 + size, -size:0]]]
        agreement = decay * (agreement + chosen.T @ matrix @ chosen)
        rest -= np.outer(rest @ direction, direction)
        expected.append(direction)
    assert_same_lines(directions(USPLH(6, decay=decay, region_size=size)), np.transpose(expected))


@pytest.mark.parametrize("hasher", [SSH(5, label_weight=0), S3PLH(5, label_weight=0), USPLH(5, decay=0)], ids=repr)
def test_without_its_label_term_each_is_pcah(hasher):
    assert_same_lines(directions(hasher, LABELS), directions(PCAH(5)))


def test_orthogonal_ssh_takes_the_top_eigenvectors_of_the_adjusted_covariance():
    adjusted = covariance(ROWS) + label_scale(2) * LABELLED.T @ LABEL_MATRIX @ LABELLED
    assert_same_lines(directions(SSH(5, label_weight=2), LABELS), np.linalg.eigh(adjusted)[1][:, :-6:-1])


def test_non_orthogonal_ssh_factors_the_papers_matrix():
    adjusted = covariance(ROWS) + label_scale(2) * LABELLED.T @ LABEL_MATRIX @ LABELLED
    found = directions(SSH(8, label_weight=2, orthogonal=False, penalty=0.5), LABELS)
    np.testing.assert_allclose(found @ found.T, np.eye(8) + 2 * adjusted / np.linalg.eigvalsh(adjusted)[-1], atol=1e-5)
    assert np.abs(np.triu(found.T @ found, 1)).max() > 0.01  # an orthogonal one gives 1e-7


def test_a_penalty_too_small_for_a_solution_is_raised():
    np.testing.assert_allclose(relaxing_factor(np.diag([1.0, -10]), 0.01) ** 2, np.diag([12 / 11, 1 / 11]))


def test_ssh_spends_no_bit_on_a_constant_feature():
    rows = np.hstack([ROWS, np.ones((160, 3))])
    assert (SSH(8, label_weight=1000).fit(rows, LABELS).decision_function(rows).std(axis=0) > 0.01).all()


def test_s3plh_beats_ssh_and_its_step_needs_no_tuning(digits):
    rows, labels = digits
    scores = [
        hasher.set_params(random_state=0).fit(rows[:800], labels[:800]).score(rows[800:], labels[800:])
        for hasher in (SSH(32), S3PLH(32, step=0.5), S3PLH(32), S3PLH(32, step=5))
    ]
    assert min(scores[1:]) > 0.65 > 0.4 > scores[0]


def test_usplh_has_balanced_bits_and_beats_pcah_and_lsh(digits):
    rows = digits[0][:1000]
    hasher = USPLH(32, random_state=0).fit(rows)
    assert ((hasher.decision_function(rows) > 0).sum(axis=0) == 500).all()
    assert hasher.score(rows) > max(peer(32, random_state=0).fit(rows).score(rows) for peer in (PCAH, LSH))


@pytest.mark.parametrize("method", [S3PLH, USPLH])
def test_the_patent_is_named(method):
    assert "US 8,510,236" in method.__doc__
