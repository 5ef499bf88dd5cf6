import numpy as np

import evohash
from evohash.hashers import rank_hash as tuning
from evohash.learning.supervision import balanced_pairs


def rank_hash(n_bits=16, **params):
    return evohash.RankHash(n_bits, **{"n_steps": 150, "n_terms": 64, "batch_size": 256, "random_state": 0} | params)


def mean_score(hasher, n_seeds, train, test):
    return np.mean([hasher.set_params(random_state=seed).fit(train).score(test) for seed in range(n_seeds)])


def test_rank_hash_beats_itq_on_rows_that_it_has_not_seen(digits):
    train, test = digits[0][:1200], digits[0][1200:]
    hashers = [rank_hash(random_state=seed).fit(train) for seed in range(3)]
    assert any(hasher.is_tuned_ for hasher in hashers)  # on so few rows, one fit in twenty keeps its start
    assert np.median([hasher.score(test) for hasher in hashers]) > 1.05 * mean_score(evohash.ITQ(16), 10, train, test)


def test_rank_hash_gives_more_bits_than_dimensions(digits):
    train, test = digits[0][:200, 18:22], digits[0][200:, 18:22]
    assert rank_hash(70, n_steps=50).fit(train).score(test) > 0.75
    assert rank_hash(70, n_steps=0).fit(train).score(test) < 0.6


def test_rank_hash_keeps_its_start_where_tuning_does_harm(digits, monkeypatch):
    descend = tuning.adam
    monkeypatch.setattr(tuning, "adam", lambda state, gradients, *rest: descend(state, -gradients, *rest))
    rows, n_bits = digits[0][:200], 32
    ruined = rank_hash(n_bits, n_steps=30).fit(rows)
    assert ruined.tuned_map_ < ruined.start_map_ and not ruined.is_tuned_
    np.testing.assert_array_equal(ruined.transform(rows), rank_hash(n_bits, n_steps=0).fit(rows).transform(rows))


def test_rank_hash_learns_from_all_labels_a_few_or_pairs(digits):
    rows, labels = digits[0][:1200], digits[1][:1200].copy()
    test = digits[0][1200:], digits[1][1200:]
    few = np.where(np.arange(1200) < 100, labels, -1)
    few[5] = 99  # a class with one member
    pairs = balanced_pairs(labels, 3000, np.random.default_rng(0))
    assert rank_hash().fit(rows).score(*test) < 0.8
    assert rank_hash().fit(rows, labels).score(*test) > 0.9
    assert rank_hash().fit(rows, few).score(*test) > 0.82
    assert rank_hash().fit(rows, pairs=pairs).score(*test) > 0.8


def test_a_small_neighborhood_changes_the_batches_but_not_with_the_threads():
    rows = np.random.default_rng(0).standard_normal((4500, 12), np.float32)
    values = [
        rank_hash(n_steps=40, neighborhood=share, n_jobs=jobs).fit(rows).vote_matrix_
        for share, jobs in [(0.001, 1), (0.001, 2), (0.02, 2)]
    ]
    assert np.array_equal(values[0], values[1]) and not np.array_equal(values[0], values[2])
