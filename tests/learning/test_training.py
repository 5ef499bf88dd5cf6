import numpy as np
import pytest

from evohash.learning.anchors import k_means
from evohash.learning.axes import itq_rotation, principal_axes
from evohash.learning.label_spreading import spread_labels
from evohash.learning.neighborhoods import GivenPairs, NearestShare, NearGroups, SameLabel
from evohash.learning.supervision import Pairs, balanced_pairs, check_labels, check_pairs
from evohash.learning.training import draw_training_set
from evohash.vectors.metric import Metric


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "y",
    [
        [7, 9, -1, 7],
        [7.0, 9.0, -1.0, 7.0],
        ["a", "b", "-1", "a"],
        np.array(["a", "b", -1, "a"], object),
        [[0], [1], [-1], [0]],
    ],
)
def test_labels_in_any_form(y):
    np.testing.assert_array_equal(check_labels(y, 4), [0, 1, -1, 0])


@pytest.mark.parametrize(
    "y, message",
    [
        ([-1, -1, -1, -1], "All labels are -1"),
        ([1, -1, 1, -1], "ambiguous.*use 0 and 1"),
        ([3, 3, 3, -1], "only 1 class"),
        ([0, 1, 2, 3], "No two rows share"),
        ([0, 0, 1], "4 rows"),
        ([0, 0, 1, 0.5], "row 3"),
        ([0, 0, np.nan, 1], "row 2"),
        (np.array(["a", None, "b", "a"]), "row 1"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        check_labels(y, 4)


@pytest.mark.parametrize(
    "pairs, message",
    [
        (([0], [4], [1]), "row 4.*0 to 3"),
        (([-1], [2], [1]), "row -1"),
        (([0], [1, 2], [1]), "equally long"),
        (([0], [1], [2]), "is_neighbor"),
        (([0, 1, 2], [1, 2, 3], [1, 0, -1]), "is_neighbor"),
        (([0], [1], [0]), "No pair"),
        (([0], [1]), "three arrays"),
    ],
)
def test_bad_pairs(pairs, message):
    with pytest.raises(ValueError, match=message):
        check_pairs(pairs, 4)


def test_a_sample_keeps_the_labelled_and_paired_rows_with_their_meaning():
    source = np.arange(5000.0)[:, None]
    labels = np.where(np.arange(5000) % 100 == 0, np.arange(5000) // 100, -1)
    train, scaling = draw_training_set(source, labels, None, 200, Metric.named("euclidean"), rng())
    numbers = np.rint(train.rows[:, 0] * scaling.deviation + scaling.mean[0]).astype(int)
    assert len(set(numbers)) == 200 and (train.labels >= 0).sum() == 50 and (np.diff(numbers) < 0).any()
    np.testing.assert_array_equal(train.labels, labels[numbers])

    first = np.arange(0, 4000, 10)
    train, scaling = draw_training_set(
        source, None, Pairs(first, first + 3, first % 20 == 0), 200, Metric.named("euclidean"), rng()
    )
    numbers = np.rint(train.rows[:, 0] * scaling.deviation + scaling.mean[0]).astype(int)
    assert len(train.pairs.first) == 100 and (numbers[train.pairs.second] - numbers[train.pairs.first] == 3).all()
    np.testing.assert_array_equal(train.pairs.is_neighbor, numbers[train.pairs.first] % 20 == 0)


def test_balanced_pairs_are_half_within_a_class():
    labels = np.array([0, 0, 0, 1, 1, 2, -1, -1])
    first, second, is_neighbor = balanced_pairs(labels, 400, rng())
    assert is_neighbor.sum() == 200 and (first != second).all() and max(first.max(), second.max()) == 5
    np.testing.assert_array_equal(labels[first] == labels[second], is_neighbor)


def test_k_means_agrees_with_scikit_learn(digits):
    from sklearn.cluster import KMeans

    rows = digits[0] + rng().random(digits[0].shape, np.float32)  # whole numbers tie, and rounding would decide
    start = k_means(rows, 10, rng(), n_rounds=0)[0]
    theirs = KMeans(10, init=start, max_iter=5, tol=0).fit(rows)
    assert (k_means(rows, 10, rng(), n_rounds=5, n_jobs=2)[1] == theirs.labels_).mean() > 0.99


@pytest.mark.parametrize("width", [64, 2100])
def test_principal_axes_are_orthonormal_and_stop_at_the_rank(width):
    rows = (rng().standard_normal((200, 6)) * [9, 7, 5, 3, 2, 1] @ rng().standard_normal((6, width))).astype("f4")
    variances, axes = principal_axes(rows, 10)
    np.testing.assert_allclose(axes.T @ axes, np.eye(6), atol=1e-4)
    np.testing.assert_allclose(variances, np.linalg.svd(rows, compute_uv=False)[:6] ** 2 / 200, rtol=1e-3)


def test_itq_never_raises_its_quantisation_loss(digits):
    centred = digits[0] - digits[0].mean(axis=0)
    projected = centred @ principal_axes(centred, 16)[1]
    rotations = [itq_rotation(projected, rng(), rounds) for rounds in range(8)]
    losses = [np.square(np.sign(projected @ r) - projected @ r).sum() for r in rotations]
    assert (np.diff(losses) < 0).all()
    np.testing.assert_allclose(rotations[-1].T @ rotations[-1], np.eye(16), atol=1e-5)


def test_spreading_keeps_known_labels_and_guesses_most_others(digits):
    rows, truth = digits
    known = np.where(np.arange(len(truth)) < 100, truth, -1)
    centred = rows - rows.mean(axis=0)
    spread = spread_labels((centred @ principal_axes(centred, 48)[1]).astype("f4"), known, 2)
    assert (spread[:100] == truth[:100]).all() and (spread == truth).mean() > 0.92


def neighbor_pairs(batch):
    return batch.rows[np.repeat(np.arange(len(batch.rows)), np.diff(batch.starts))], batch.rows[batch.neighbors]


def test_batches_leave_out_the_held_out_rows_and_name_true_neighbours(digits):
    rows, labels = digits
    listed = balanced_pairs(labels, 2000, rng())
    sources = [NearestShare(rows, 200, 0.02, 1), NearGroups(rows, 200, 0.001, 64, 1)]
    sources += [SameLabel(labels, 200), GivenPairs(listed, len(rows), 200)]
    batches = [source.draw(128, rng()) for source in sources]
    assert all(batch.rows.min() >= 200 and len(set(batch.rows)) == len(batch.rows) > 100 for batch in batches)
    draws = rng()
    pairs = [np.hstack([neighbor_pairs(source.draw(128, draws)) for _ in range(20)]) for source in sources[:2]]
    wide, near = (np.linalg.norm(rows[first] - rows[second], axis=1).mean() for first, second in pairs)
    assert near < 0.85 * wide
    for batch in batches[2:]:
        first, second = neighbor_pairs(batch)
        assert len(first) > 50 and (labels[first] == labels[second]).all() and (first != second).all()


@pytest.mark.parametrize("n_bits, size, n_neighbors", [(64, 512, 3), (256, 512, 8), (4096, 512, 8), (4096, 32, 3)])
def test_near_groups_grow_with_the_code_as_far_as_the_batch_allows(digits, n_bits, size, n_neighbors):
    batch = NearGroups(digits[0], 0, 0.001, n_bits, 1).draw(size, rng())
    assert size // 4 <= len(set(batch.rows)) == len(batch.rows) <= size
    assert (np.diff(batch.starts) == n_neighbors).all()
