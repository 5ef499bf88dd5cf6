import numpy as np
import pytest

import evohash
from evohash.export.python_source import python_source
from evohash.gp.evaluator import to_blocks
from evohash.gp.evolution import Settings
from evohash.hashers.boosted import Booster, PairList, bits_of
from evohash.hashers.ece import EveryPair
from evohash.learning.supervision import Pairs
from evohash.runtime.threads import ThreadTeam

SMALL = {"population_size": 40, "n_generations": 5, "random_state": 0}
ROWS = np.random.default_rng(0).standard_normal((300, 5), np.float32)
LABELS = (ROWS[:, 0] > 0) + 2 * (ROWS[:, 1] + ROWS[:, 2] > 0.5)
FIRST, SECOND = np.tril_indices(300, -1)
EVERY_PAIR = Pairs(FIRST, SECOND, LABELS[FIRST] == LABELS[SECOND])


@pytest.mark.parametrize("balanced", [True, False])
def test_the_boosting_update_is_the_papers(balanced):
    y = np.where(EVERY_PAIR.is_neighbor, 1, -1)
    w = np.where(y > 0, 0.5 / (y > 0).sum(), 0.5 / (y < 0).sum()) if balanced else np.full(len(y), 1 / len(y))
    listed = Booster(lambda _: PairList(to_blocks(ROWS), EVERY_PAIR, balanced), Settings(30, 2), 0.7, [0])
    dense = EveryPair(ROWS, LABELS, balanced)
    for _ in range(4):
        listed.add_bit(ThreadTeam(1))
        bits = bits_of(listed.trees[-1], dense.blocks)
        F = np.where(bits[FIRST] == bits[SECOND], 1, -1)
        error = w[y != F].sum()
        assert listed.errors[-1] == pytest.approx(error, abs=5e-5)
        w *= np.exp(-0.7 * (1 - 2 * error) * y * F)
        w /= w.sum()
        dense.reweigh(bits, 0.7 * (1 - 2 * error))
        np.testing.assert_allclose(listed.pairs.weights, y * w, rtol=1e-3)
        np.testing.assert_allclose(dense.weights[FIRST, SECOND], y * w, rtol=1e-3)


@pytest.mark.parametrize("kind", [evohash.ECE, evohash.BatchECE])
def test_as_published_has_table_two(kind):
    params = kind.as_published(32, random_state=1).get_params()
    table = {"population_size": 300, "n_generations": 50, "crossover_rate": 0.75, "mutation_rate": 0.2}
    table |= {"elitism_rate": 0.05, "selection": "lexictour", "survival": "totalelitism", "stop_error": 0.001}
    assert params.items() >= (table | {"n_bits": 32, "learning_rate": 1, "n_clusters": 1000, "random_state": 1}).items()
    assert kind.as_published(32)._settings() == Settings()


def test_sets_share_bits_that_they_do_not_divide(digits):
    hasher = evohash.BatchECE(7, n_sets=3, n_pairs=2000, **SMALL).fit(digits[0][:300])
    assert hasher._bits_per_set() == [3, 2, 2] and len(hasher._forest.trees()) == 7
    assert ((hasher.coefficients_ > 0) & (hasher.coefficients_ <= 1)).all()
    np.testing.assert_allclose(hasher.bit_weights_, hasher.coefficients_, rtol=1e-6)


@pytest.mark.parametrize("method", ["ece", "rbpl-ece", "rank-ece"])
def test_labels_and_pairs_replace_clusters(method):
    small = SMALL | (
        {"n_pairs": 4000, "leaves": "features", "n_passes": 2, "n_steps": 30} if method == "rank-ece" else {}
    )
    hashers = [evohash.make_hasher(method, n_bits=4, **small | {"random_state": seed}) for seed in range(3)]
    plain, labelled, paired = (
        np.mean([hasher.fit(ROWS, **known).score(ROWS, LABELS) for hasher in hashers])
        for known in ({}, {"y": LABELS}, {"pairs": tuple(part[::5] for part in EVERY_PAIR)})
    )
    assert min(labelled, paired) > plain + 0.05


def test_pairs_that_nothing_can_learn_still_give_every_bit():
    contradictory = ([0, 0], [1, 1], [True, False])
    with pytest.warns(UserWarning, match="3 of 3 bits.*no better than chance"):
        hasher = evohash.ECE(3, **SMALL).fit(ROWS, pairs=contradictory)
    assert hasher.decision_function(ROWS).shape == (300, 3)


def test_cross_validation_picks_the_best_cluster_count(digits, tmp_path):
    params = SMALL | {"n_pairs": 1000, "n_generations": 1}
    hasher = evohash.BatchECE(4, n_clusters="cv", cluster_grid=(2, 30), n_folds=2, **params).fit(digits[0][:400])
    counts, scores = hasher.cluster_scores_.T
    assert list(counts) == [2, 30] and scores[0] != scores[1] and hasher.n_clusters_ == counts[scores.argmax()]
    direct = evohash.BatchECE(4, n_clusters=hasher.n_clusters_, **params).fit(digits[0][:400])
    np.testing.assert_array_equal(hasher.transform(digits[0]), direct.transform(digits[0]))
    hasher.save(tmp_path / "model")
    assert evohash.load_hasher(tmp_path / "model").get_params() == hasher.get_params()


def test_a_models_size_does_not_depend_on_the_budget(tmp_path):
    for name, budget in (("small", SMALL), ("large", {"population_size": 300, "n_generations": 30})):
        evohash.BatchECE(2, n_pairs=500, max_nodes=7, **budget).fit(ROWS).save(tmp_path / name)
    assert abs((tmp_path / "large").stat().st_size - (tmp_path / "small").stat().st_size) < 150


@pytest.mark.parametrize(
    "method, params",
    [
        ("ece", {}),
        ("rbpl-ece", {"metric": "cosine", "max_nodes": 300}),
        ("rank-ece", {"n_passes": 1, "n_pairs": 4000, "n_steps": 9}),
    ],
)
def test_the_exported_function_gives_the_models_bits(method, params):
    hasher = evohash.make_hasher(method, n_bits=11, **SMALL | params).fit(ROWS)
    exec(python_source(hasher), module := {})
    X = np.vstack([np.float64(ROWS) * scale for scale in (1, -1, 0, 1e-30, 1e12, 1e300)] + [hasher.mean_])
    np.testing.assert_array_equal(module["encode"](X), hasher.transform(X))
    with pytest.raises(ValueError, match="finite"):
        module["encode"](X * np.nan)
