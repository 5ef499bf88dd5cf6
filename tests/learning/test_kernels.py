"""The kernels of learning, each beside a plain NumPy twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning.loss_twin import batch_with_queries, normal, plain_gradient, plain_loss, slope_along, some_batch

from evohash.learning.neighborhoods import nearest_columns
from evohash.learning.projection import project
from evohash.learning.ranking_loss import (
    LISTED_STRANGER_WEIGHT,
    Batch,
    agreement_gradient,
    loss_gradient,
    query_gradient,
)
from evohash.learning.scaling import Scaling
from evohash.vectors.metric import Metric


@given(st.integers(0, 210), st.integers(0, 40), st.integers(0, 40))
def test_project_is_a_matrix_product(n_rows, n_inputs, n_outputs):
    rows, weights, bias = normal(n_rows, n_inputs), normal(n_inputs, n_outputs), normal(n_outputs)
    np.testing.assert_allclose(project(rows, weights, bias), rows @ weights + bias, atol=1e-4)


@pytest.mark.parametrize("dtype, offset", [("u1", 100), ("f4", -1e4), ("f8", 1e12), ("i8", 10**12)])
def test_scaling_centres_and_divides_by_one_deviation(dtype, offset):
    rows = (np.float64(normal(500, 9)) * np.arange(1, 10) + offset).astype(dtype)
    centred = np.float64(rows) - offset - (np.float64(rows) - offset).mean(axis=0)
    scaled, in_range = Scaling.fit(rows, Metric.named("euclidean")).apply(rows)
    assert in_range
    np.testing.assert_allclose(scaled, centred / centred.std(), atol=1e-4)


@pytest.mark.parametrize("n_queries, skips_own", [(70, True), (9, False)])
def test_nearest_columns(n_queries, skips_own):
    points = np.round(normal(70, 5) * 64)  # whole numbers, so that every sum is exact
    queries = points if skips_own else np.round(normal(n_queries, 5) * 64)
    distances = np.square(queries[:, None] - points).sum(axis=2)
    nearest = nearest_columns(queries @ points.T, np.square(points).sum(axis=1) / 2, 6, skips_own)
    np.testing.assert_array_equal(np.take_along_axis(distances, nearest, 1), np.sort(distances)[:, skips_own:][:, :6])


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_loss_gradient_matches_finite_differences(symmetric):
    batch, is_neighbor = some_batch(29)
    scores, direction, listed = normal(29, 29), np.float64(normal(29, 29, seed=2)), normal(29, 29, seed=3) > 2
    listed = (listed | listed.T) & ~is_neighbor & ~is_neighbor.T
    if symmetric:
        scores, direction = scores + scores.T, direction + direction.T
    batch = Batch(batch.rows, batch.starts, batch.neighbors, np.nonzero(listed))
    gradient = loss_gradient(scores.copy(), batch, symmetric)
    emphasis = np.where(listed, LISTED_STRANGER_WEIGHT, 1)
    expected = slope_along(lambda s: plain_loss(s, is_neighbor, emphasis), scores, direction)
    assert (gradient * direction).sum() / (1 + symmetric) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("has_queries", [False, True])
@pytest.mark.parametrize("lead", [0, 15, 25, 60])
def test_a_neighbour_far_ahead_of_the_others_leaves_the_gradient_right(lead, has_queries):
    batch, is_neighbor = batch_with_queries(25, 40) if has_queries else some_batch(40)
    scores = normal(*is_neighbor.shape)
    scores[np.arange(len(scores)), is_neighbor.argmax(axis=1)] += lead
    gradient = query_gradient(scores.T, np.eye(40, dtype=np.float32), batch)
    np.testing.assert_allclose(gradient, plain_gradient(scores, is_neighbor), atol=1e-5)


@pytest.mark.parametrize("n_bits", [16, 256, 1024, 4096])
def test_rows_with_equal_codes_leave_the_gradient_right(n_bits):
    codes, sharp = np.sign(normal(n_bits, 20)).repeat(2, axis=1), np.float32(4 / np.sqrt(n_bits))
    is_neighbor = some_batch(40)[1] | (np.arange(40)[:, None] // 2 == np.arange(40) // 2)
    batch = Batch.of_mask(np.arange(40), is_neighbor)
    expected = plain_gradient(sharp * codes.T @ codes, is_neighbor)
    np.testing.assert_allclose(agreement_gradient(codes, sharp, batch), expected + expected.T, atol=1e-4)
