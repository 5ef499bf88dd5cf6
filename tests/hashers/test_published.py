"""The papers' own settings, and how many rows a method learns from."""

from pathlib import Path

import numpy as np
import pytest
from hashers.small_hashers import small_hasher

import evohash
from evohash.gp.evaluator import to_blocks
from evohash.hashers.boosted import PairList
from evohash.hashers.parameters import declared
from evohash.hashers.traits import published_params, rows_learned_from
from evohash.learning.supervision import Pairs

DEPARTING = {"ece", "rbpl-ece", "agh", "ch", "ksh", "sth", "bssc", "rbm", "llh", "spectral", "ssh", "s3plh", "usplh"}
DEPARTING |= {"cca-itq"}


def test_the_methods_that_depart_from_their_papers_have_other_settings():
    changed = {
        name for name, kind in evohash.METHODS.items() if kind.as_published().get_params() != kind().get_params()
    }
    assert changed == DEPARTING
    assert evohash.USPLH.as_published(8, decay=0.5).get_params().items() >= {"region_size": 2000, "decay": 0.5}.items()


@pytest.mark.parametrize("method", sorted(DEPARTING - {"ece", "rbpl-ece"}))
def test_a_published_model_differs_and_is_saved_whole(method, digits, tmp_path):
    rows = digits[0][: 1000 if method == "usplh" else 300]
    quick = {"ksh": {"n_steps": 2}, "bssc": {"n_bits": 80, "n_thresholds": 1}}.get(method, {})
    hasher = small_hasher(method, **published_params(evohash.METHODS[method]) | quick).fit(rows)
    assert not np.array_equal(hasher.transform(rows), small_hasher(method, **quick).fit_transform(rows))
    hasher.save(tmp_path / "model")
    loaded = evohash.load_hasher(tmp_path / "model")
    assert loaded.get_params() == hasher.get_params()
    np.testing.assert_array_equal(loaded.decision_function(rows[7:9]), hasher.decision_function(rows)[7:9])


def test_published_s3plh_follows_the_posters_update_of_the_label_matrix():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=80)
    X = rng.normal(size=(80, 6)) * np.arange(1, 7) + 3 * rng.normal(size=(3, 6))[labels]
    hasher = evohash.S3PLH.as_published(4, step=30).fit(X, labels)
    rows = X - X.mean(axis=0)
    signs, rest, alpha = np.where(labels[:, None] == labels, 1.0, -1.0), rows, 30 / np.square(rows).sum(axis=1).max()
    for found in hasher.directions_.T:
        direction = np.linalg.eigh(rest.T @ rest + 0.2 * rows.T @ signs @ rows)[1][:, -1]
        assert abs(direction @ found) == pytest.approx(1, abs=1e-4)
        products = np.outer(rows @ direction, rows @ direction)
        signs = signs - alpha * products * (signs * products < 0)
        rest = rest - np.outer(rest @ direction, direction)


def test_published_sth_keeps_the_eigenmaps_bits_for_its_training_rows_alone(digits):
    rows, others = digits[0][:300], digits[0][300:400]
    kept, plain = (evohash.STH.as_published(16, keep_codes=flag, random_state=0).fit(rows) for flag in (True, False))
    assert (kept.decision_function(rows) > 0).sum(axis=0).tolist() == [150] * 16  # cut at the medians
    assert 0.8 < np.mean((kept.decision_function(rows) > 0) == (plain.decision_function(rows) > 0)) < 1
    np.testing.assert_array_equal(kept.decision_function(others), plain.decision_function(others))


@pytest.mark.parametrize(("n_rows", "seen"), [(None, 50), (120, 120), (10**6, 300), ("all", 300)])
def test_n_rows_is_the_size_of_the_sample(n_rows, seen, digits, monkeypatch):
    sizes, learn = [], evohash.ITQ._learn
    monkeypatch.setattr(evohash.ITQ, "_usual_rows", 50)
    monkeypatch.setattr(evohash.ITQ, "_learn", lambda *call: sizes.append(len(call[1].rows)) or learn(*call))
    hasher = evohash.ITQ(8, n_rows=n_rows).fit(digits[0][:300])
    assert sizes == [seen] == [rows_learned_from(hasher)]


@pytest.mark.parametrize("method", list(evohash.METHODS))
def test_every_method_takes_and_checks_n_rows(method, digits):
    with pytest.raises(ValueError, match='n_rows, unless it is "all",'):
        small_hasher(method, n_rows="most").fit(digits[0][:50])


def test_rbpl_ece_learns_from_more_rows_than_its_pairs_touch(digits):
    hasher = small_hasher("rbpl-ece", n_rows="all", n_pairs=800, n_clusters=30).fit(digits[0])
    assert rows_learned_from(hasher) == len(digits[0])
    assert hasher.score(digits[0][:300]) > 0.2  # random codes give 0.035


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("given", ["labels", "pairs"])
def test_the_ensemble_loss_is_the_weight_of_the_pairs_that_the_vote_gets_wrong(given, balanced, digits):
    rows, labels = digits[0][:150], digits[1][:150]
    first, second = np.tril_indices(150, -1)
    is_neighbor = labels[first] == labels[second]
    known = {"y": labels} if given == "labels" else {"pairs": (first, second, is_neighbor)}
    hasher = small_hasher("ece", n_bits=6, balanced=balanced).fit(rows, **known)
    bits = hasher.decision_function(rows) > 0
    votes = np.cumsum(np.where(bits[first] == bits[second], 1, -1) * hasher.coefficients_, axis=1)
    weights = np.abs(PairList(to_blocks(rows), Pairs(first, second, is_neighbor), balanced).weights)
    np.testing.assert_allclose(hasher.ensemble_losses_, weights @ ((votes > 0) != is_neighbor[:, None]), atol=1e-4)
    assert hasher.ensemble_losses_[0] == pytest.approx((1 - hasher.coefficients_[0]) / 2, abs=1e-4)


@pytest.mark.parametrize("method", evohash.METHODS)
def test_the_manual_gives_each_parameter_with_its_default(method):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "hashers.md").read_text(encoding="utf-8")
    written = [f"`{name}={one.default!r}`".replace("'", '"') for name, one in declared(evohash.METHODS[method]).items()]
    assert [text for text in written if text not in page and not text.startswith("`n_rows=")] == []
