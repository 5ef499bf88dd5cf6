"""Learning from rows that have several labels each."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hashers.small_hashers import small_hasher

import evohash
from evohash.hashers.traits import uses_labels
from evohash.learning import similarity
from evohash.learning.supervision import balanced_pairs, check_labels

TABLE = np.array([[1, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 1]])
NAMES = [["cat"], ["sky", "cat"], [], ["dog"], ["dog", "sky"]]


def tagged_rows(seed, n_rows=500):
    """Four labels, each in a column that spreads less than those of noise do."""
    rng = np.random.default_rng(seed)
    table = np.eye(4, dtype=bool)[rng.integers(4, size=n_rows)] | (rng.random((n_rows, 4)) < 0.1)
    return np.hstack([rng.normal(size=(n_rows, 6)) * 1.5, 2 * table + rng.normal(size=table.shape) / 5]), table


@pytest.mark.parametrize(
    "form",
    [
        *(TABLE, TABLE > 0, 2.0 * TABLE - 1, TABLE.tolist(), scipy.sparse.csr_array(TABLE), pd.DataFrame(TABLE)),
        *(NAMES, list(map(set, NAMES)), pd.Series(NAMES), [[4], [9, 4], [-1], 7, (7, 9)]),
    ],
    ids=range(10),
)
def test_every_form_gives_one_table(form):
    np.testing.assert_array_equal(check_labels(form, 5), TABLE > 0)


def test_one_label_a_row_gives_classes():
    assert check_labels([[1, 0], [0, 1], [0, 0], [0, 1]], 4).tolist() == [0, 1, -1, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (TABLE[1:], "5 rows, but the labels have the shape"),
        (TABLE * 0.5, "values other than 0 and 1"),
        (TABLE | [1, 0, 0], "Every labelled row has label 0"),
        ([[2 * row, 2 * row + 1] for row in range(5)], "No two rows share a label"),
        ([["cat", 1]] * 5, "either whole numbers or names"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        check_labels(labels, 5)


def test_drawn_pairs_are_neighbours_just_where_they_share_a_label():
    first, second, is_neighbor = balanced_pairs(TABLE > 0, 400, np.random.default_rng(0))
    np.testing.assert_array_equal(is_neighbor, (TABLE[first] & TABLE[second]).any(axis=1))
    assert (is_neighbor.sum(), 2 in {*first, *second}, (first == second).any()) == (200, False, False)


@pytest.mark.parametrize("balanced", [True, False])
def test_the_similarity_acts_as_the_dense_label_matrix(balanced):
    (rows, table), values = tagged_rows(0, 300), np.random.default_rng(1).normal(size=300)
    dense, products = np.where(table @ table.T, 1.0, -1.0), np.outer(values, values)
    near = (dense < 0).sum() / (dense > 0).sum() if balanced else 1
    wrong = products * (dense * products < 0) * np.where(dense > 0, near, 1)
    found = similarity.SharedLabelSimilarity(table)
    np.testing.assert_allclose(found.scatter(rows), rows.T @ dense @ rows, atol=0.5)
    np.testing.assert_allclose(found.correction(rows, values, balanced=balanced), -rows.T @ wrong @ rows, atol=0.5)


def test_labels_beyond_the_limit_are_not_dropped_in_silence(monkeypatch):
    monkeypatch.setattr(similarity, "MAX_DENSE_ROWS", 100)
    with pytest.warns(UserWarning, match="only 100 of the 500"):
        evohash.SSH(4).fit(*tagged_rows(0))


@pytest.mark.slow
def test_the_score_counts_a_shared_label():
    rows, table = tagged_rows(0, 60)
    hasher = evohash.LSH(4096, random_state=0).fit(rows)
    bits, scores = hasher.decision_function(rows) > 0, []
    for query in range(60):
        order = np.argsort((bits != bits[query]).sum(axis=1))[1:]
        hits = (table[order] & table[query]).any(axis=1)
        scores.append(np.mean((hits.cumsum() / np.arange(1, 60))[hits]))
    assert hasher.score(rows, table) == pytest.approx(np.mean(scores), abs=2e-3)  # so long a code has few ties


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name, kind in evohash.METHODS.items() if uses_labels(kind())])
def test_every_learner_gains_from_them(method):
    larger = {"rank-hash": {"n_steps": 150}, "rank-ece": {"n_steps": 150}}
    larger |= {"ece": {"n_generations": 6}, "rbpl-ece": {"n_generations": 6}}
    gains = []
    for seed in range(3):
        (rows, table), hasher = tagged_rows(seed), small_hasher(method, n_bits=4, **larger.get(method, {}))
        few = table & (np.arange(500) < 250)[:, None]
        plain, taught = (hasher.fit(rows, y).score(rows[250:], table[250:]) for y in (None, few))
        gains.append(taught - plain)
    assert np.mean(gains) > 0.08
