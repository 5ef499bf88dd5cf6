import numpy as np
import pytest

import evohash
from evohash.hashers import rank_hash as tuning
from evohash.hashers.rank_hash_judge import Judge, Quality
from evohash.learning.calibration import recall_by_votes
from evohash.learning.supervision import balanced_pairs
from evohash.metrics.neighbors import exact_neighbors


def rank_hash(n_bits=16, **params):
    return evohash.RankHash(n_bits, **{"n_steps": 150, "n_terms": 64, "batch_size": 256, "random_state": 0} | params)


def mean_score(hasher, n_seeds, train, test):
    return np.mean([hasher.set_params(random_state=seed).fit(train).score(test) for seed in range(n_seeds)])


def test_rank_hash_beats_itq_on_rows_that_it_has_not_seen(digits):
    train, test = digits[0][:1200], digits[0][1200:]
    hashers = [rank_hash(random_state=seed).fit(train) for seed in range(3)]
    assert any(hasher.is_tuned_ for hasher in hashers)  # on so few rows, one fit in twenty keeps its start
    assert np.median([hasher.score(test) for hasher in hashers]) > 1.03 * mean_score(evohash.ITQ(16), 10, train, test)


def test_rank_hash_gives_more_bits_than_dimensions(digits):
    train, test = digits[0][:200, 18:22], digits[0][200:, 18:22]
    assert rank_hash(70, n_steps=50).fit(train).score(test) > 0.75
    assert rank_hash(70, n_steps=0).fit(train).score(test) < 0.6


def test_rank_hash_keeps_its_start_where_tuning_does_harm_and_says_so(digits, monkeypatch):
    descend = tuning.adam
    monkeypatch.setattr(tuning, "adam", lambda state, gradients, *rest: descend(state, -gradients, *rest))
    rows, n_bits = digits[0][:200], 32
    with pytest.warns(UserWarning, match=r"worse on held-out rows \(MAP 0.*100% of it was undone"):
        ruined = rank_hash(n_bits, n_steps=30).fit(rows)
    assert ruined.tuned_map_ < ruined.start_map_ and not ruined.is_tuned_
    np.testing.assert_array_equal(ruined.transform(rows), rank_hash(n_bits, n_steps=0).fit(rows).transform(rows))


def test_tuning_that_overflows_is_an_error(digits, monkeypatch):
    monkeypatch.setattr(tuning, "adam", lambda state, *_: state.fill(np.nan))
    with pytest.raises(ValueError, match="learning_rate"):
        rank_hash(n_steps=1).fit(digits[0][:200], digits[1][:200])


@pytest.mark.parametrize(
    "first_trial, neighborhood, share, is_noted",
    [
        (Quality(0.6, 0.6, 0.6), None, 1, False),
        (Quality(0.9, 0.49, 0.9), None, 0.7, False),
        (Quality(0.9, 0.9, 0.49), None, 0.7, False),
        (Quality(0.49, 0.9, 0.9), None, 0.7, False),
        (Quality(0.2, 0.2, 0.2), None, 0.7, True),
        (Quality(0.6, 0.4, 0.4), 0.02, 1, False),  # the nearest rows are no goal
    ],
)
def test_a_loss_in_any_measure_undoes_some_tuning(
    digits, monkeypatch, recwarn, first_trial, neighborhood, share, is_noted
):
    figures, seen = [Quality(0.5, 0.5, 0.5), first_trial, Quality(0.6, 0.6, 0.6)], []

    def hamming_quality(*_):
        seen.append(figures[len(seen)])
        return seen[-1]._replace(asymmetric=None)

    monkeypatch.setattr(Judge, "hamming_quality", hamming_quality)
    monkeypatch.setattr(Judge, "best_votes", lambda *_, is_tuned: (seen[-1].asymmetric if is_tuned else 0.5, {}))
    hasher = rank_hash(n_steps=2, neighborhood=neighborhood).fit(digits[0][:200])
    assert (hasher.tuned_share_, hasher.tuned_map_) == (share, first_trial.map)
    assert any("30% of it was undone" in str(note.message) for note in recwarn) == is_noted


@pytest.mark.filterwarnings("ignore:Tuning made")
def test_a_harmful_tuning_still_ranks_asymmetrically_as_well_as_itq_also_after_loading(tmp_path):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((3500, 48)) * np.geomspace(1, 0.3, 48), [2000])
    truth = exact_neighbors(rows, queries, 10)[1]

    def recall(hasher):
        asked = hasher._asymmetric_queries(queries)
        votes = asked.weights * np.where(np.unpackbits(asked.codes, axis=1), 1, -1)
        return recall_by_votes(hasher.decision_function(rows), votes, truth, 30)

    ours = rank_hash(48, n_steps=30, learning_rate=0.1).fit(rows)
    ours.save(tmp_path / "model")
    assert recall(evohash.load_hasher(tmp_path / "model")) == recall(ours)
    assert recall(ours) > 0.96 * recall(evohash.ITQ(48, random_state=0).fit(rows))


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
    one, two, wide = [
        rank_hash(n_steps=40, neighborhood=share, n_jobs=jobs).fit(rows)
        for share, jobs in [(0.001, 1), (0.001, 2), (0.02, 2)]
    ]
    assert one.fingerprint_ == two.fingerprint_ and one.tuned_recall_ != wide.tuned_recall_
