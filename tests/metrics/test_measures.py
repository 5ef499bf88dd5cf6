from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from evohash.metrics.precision import map_among, mean_average_precision
from evohash.metrics.rankings import (
    HammingRanking,
    groups_by_distance,
    spherical_distances,
    weighted_distances,
    word_columns,
)


def random_codes(n_rows, n_bits, seed=0):
    return np.packbits(np.random.default_rng(seed).integers(0, 2, (n_rows, n_bits), dtype=np.uint8), axis=1)


def hamming(codes, code):
    return np.unpackbits(codes ^ code, axis=1).sum(axis=1, dtype=np.int64)


def slow_average_precision(distances, relevant):
    """Walks down the ranking; a place in a tie is a hit with the tie's share of hits."""
    total, seen, hits_seen = 0.0, 0, 0
    for level in np.unique(distances):
        rows, hits = np.sum(distances == level), np.sum(distances[relevant] == level)
        for place in range(rows):
            total += hits / rows * (hits_seen + 1 + place * (hits - 1) / max(rows - 1, 1)) / (seen + place + 1)
        seen, hits_seen = seen + rows, hits_seen + hits
    return total / len(relevant)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=6), st.integers(1, 7))
def test_every_measure_is_the_mean_over_all_orders_of_the_ties(rows, k):
    distances, is_relevant = (np.array(column) for column in zip(*rows, strict=True))
    is_relevant[0] = True
    relevant, n = np.flatnonzero(is_relevant), len(rows)
    orders = [list(order) for order in permutations(range(n)) if (np.diff(distances[list(order)]) >= 0).all()]
    hits = is_relevant[orders]
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, n + 1)
    mean_ranks = np.nonzero(hits)[1].reshape(len(orders), -1).mean(axis=0) + 1
    percents = np.array([1, 50, 100])
    wanted = np.ceil(percents * len(relevant) / 100).astype(int)

    codes = (2**distances - 1).astype(np.uint8)[:, None]
    ranking = HammingRanking(word_columns(codes), word_columns(np.zeros((3, 1), np.uint8)))
    counted = ranking.groups(ranking.hits([np.arange(n), [], relevant]))
    assert counted.average_precision()[:2] == pytest.approx([1, 0])
    for groups in (counted, *groups_by_distance(distances / 3, [relevant])):
        assert groups.average_precision()[-1] == pytest.approx(precisions.sum(axis=1).mean() / len(relevant))
        at_k = precisions[:, :k].sum(axis=1).mean() / min(k, len(relevant))
        assert groups.average_precision(k)[-1] == pytest.approx(at_k)
        by_hits = precisions[:, :k].sum(axis=1) / np.maximum(hits[:, :k].sum(axis=1), 1)
        assert groups.average_precision_by_hits(k)[-1] == pytest.approx(by_hits.mean())
        assert groups.hits_within(np.arange(1, n + 1))[-1] == pytest.approx(hits.cumsum(axis=1).mean(axis=0))
        assert groups.precision_at_recall(percents)[-1] == pytest.approx(wanted / mean_ranks[wanted - 1])


@pytest.mark.parametrize("n_bits", [1, 12, 64, 65, 200, 1024])
def test_counts_per_distance(n_bits):
    base, queries = random_codes(4999, n_bits), random_codes(3, n_bits, seed=1)
    base[0] = np.packbits(1 - np.unpackbits(queries[0], count=n_bits))
    ranking = HammingRanking(word_columns(base), word_columns(queries))
    hits = ranking.hits([np.arange(0, 4999, 7)] * 3)
    for query, rows, relevant in zip(queries, ranking.rows, hits, strict=True):
        np.testing.assert_array_equal(rows, np.bincount(hamming(base, query), minlength=len(rows)))
        np.testing.assert_array_equal(relevant, np.bincount(hamming(base[::7], query), minlength=len(rows)))


def test_map_equals_the_independent_scorer(judge, digits):
    split = judge.Split.of(digits[0], n_queries=100)
    for n_bits in (4, 32):
        codes = judge.itq_codes(split, n_bits)
        assert mean_average_precision(*codes, split.relevant) == pytest.approx(split.map(*codes), abs=1e-9)


def test_identical_codes_score_the_same_in_any_row_order():
    codes = np.zeros((100, 4), np.uint8)
    first, last = (mean_average_precision(codes, codes[:1], [rows]) for rows in (np.arange(50), np.arange(50, 100)))
    assert first == last == pytest.approx(slow_average_precision(np.zeros(100), np.arange(50)))
    assert 0.5 < first < 0.53


def test_a_query_with_nothing_in_the_radius_scores_zero():
    base = np.array([[0b0], [0b11], [0b111]], np.uint8)
    ranking = HammingRanking(word_columns(base), word_columns(np.array([[0], [0b11111000]], np.uint8)))
    precision, is_empty = ranking.radius_precision(ranking.hits([[1, 2], [0]]), 2)
    assert precision.tolist() == [0.5, 0]
    assert is_empty.tolist() == [False, True]


def test_weighted_and_spherical_distances():
    codes, weights = random_codes(200, 21), np.random.default_rng(0).random(21).astype(np.float32)
    bits = np.unpackbits(codes, axis=1, count=21).astype(bool)
    np.testing.assert_allclose(weighted_distances(codes, codes[0], weights), (bits ^ bits[0]) @ weights, rtol=1e-6)
    expected = (bits ^ bits[0]).sum(axis=1) / ((bits & bits[0]).sum(axis=1) + 0.1)
    np.testing.assert_allclose(spherical_distances(codes, codes[0]), expected, rtol=1e-6)


def test_equal_weights_keep_the_ties_of_hamming_distance():
    codes, relevant = random_codes(3000, 40), np.arange(10)
    distances = weighted_distances(codes, codes[0], np.full(40, 0.1, np.float32))
    for chosen in (relevant, np.argsort(distances)[:30:3]):
        score = groups_by_distance(distances, [chosen])[0].average_precision()[0]
        assert score == pytest.approx(slow_average_precision(hamming(codes, codes[0]), chosen))


def test_rows_search_the_others_but_never_themselves():
    rows = np.random.default_rng(0).normal(size=(151, 6)).astype(np.float32)
    codes, scores = np.packbits(rows > 0, axis=1), []
    for own in range(len(rows)):
        nearest = np.argsort(cdist(rows[[own]], np.delete(rows, own, axis=0))[0])[:3]
        scores.append(slow_average_precision(hamming(np.delete(codes, own, axis=0), codes[own]), nearest))
    assert map_among(codes, rows=rows) == pytest.approx(np.mean(scores))


def test_unlabelled_rows_are_left_out_and_a_lone_row_is_no_query():
    codes, labels = random_codes(80, 5), np.random.default_rng(0).integers(-1, 3, 80)
    labels[7], scores = 9, []
    for own in np.flatnonzero((labels != -1) & (labels != 9)):
        others = np.setdiff1d(np.flatnonzero(labels != -1), own)
        relevant = np.flatnonzero(labels[others] == labels[own])
        scores.append(slow_average_precision(hamming(codes[others], codes[own]), relevant))
    assert map_among(codes, labels=labels) == pytest.approx(np.mean(scores))


def test_bad_input_is_refused():
    codes = random_codes(10, 16)
    with pytest.raises(ValueError, match="numbered from 0 to 9"):
        mean_average_precision(codes, codes[:1], np.array([[10]]))
    with pytest.raises(ValueError, match="uint8"):
        mean_average_precision(codes.astype(np.int8), codes[:1], np.array([[1]]))
    with pytest.raises(ValueError, match="2 bytes, but query codes have 1"):
        mean_average_precision(codes, codes[:1, :1], np.array([[1]]))
    with pytest.raises(ValueError, match="two rows with the same label"):
        map_among(codes, labels=np.arange(10))
