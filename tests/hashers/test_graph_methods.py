"""The mathematics of AGH, CH, STH and LLH."""

from itertools import islice

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.sparse import eye_array

from evohash import AGH, CH, LLH, STH
from evohash.hashers import llh, sth
from evohash.hashers.llh import sparse_weights
from evohash.learning.graphs import nearest_others, weight_matrix

ROWS = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
SMALL_GRAPH = {"n_anchors": 30, "n_nearest_anchors": 5, "random_state": 0}


def anchor_graph(hasher):
    code = hasher._sparse_code(((ROWS - hasher.mean_) / hasher.scale_).astype(np.float32)).astype(np.float64)
    return code / code.sum(axis=0) @ code.T


def test_agh_values_are_the_anchor_graphs_top_eigenvectors():
    hasher = AGH(8, **SMALL_GRAPH).fit(ROWS)
    values, graph = hasher.decision_function(ROWS), anchor_graph(hasher)
    np.testing.assert_allclose(values.T @ values / 300, np.eye(8), atol=1e-4)
    np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(graph @ values, values * np.linalg.eigvalsh(graph)[-2:-10:-1], atol=1e-4)


def test_agh_second_layer_is_balanced_and_as_smooth_as_balance_allows():
    hasher = AGH(7, n_layers=2, **SMALL_GRAPH).fit(ROWS)
    values, laplacian = hasher.decision_function(ROWS), np.eye(300) - anchor_graph(hasher)
    first, second = values[:, :3], values[:, 4:]
    np.testing.assert_array_equal(values[:, :4], AGH(4, **SMALL_GRAPH).fit(ROWS).decision_function(ROWS))
    np.testing.assert_allclose(second.mean(axis=0), 0, atol=1e-4)
    balanced_moves = (first > 0) - (first > 0).mean(axis=0)
    np.testing.assert_allclose((balanced_moves * (laplacian @ second)).sum(axis=0), 0, atol=1e-2)


def test_ch_bits_are_balanced():
    assert ((CH(16, **SMALL_GRAPH).fit(ROWS).decision_function(ROWS) > 0).sum(axis=0) == 150).all()


def test_ch_with_one_anchor_a_row_gives_one_code_an_anchor():
    hasher = CH(64, n_anchors=10, n_nearest_anchors=1, random_state=0).fit(ROWS)
    assert len(np.unique(hasher.transform(ROWS), axis=0)) == 10


def test_sth_eigenmap_solves_the_generalised_problem():
    links = nearest_others(ROWS, 10, 1)
    graph, embedding = sth.affinities(*links).toarray(), sth.eigenmap(*links, 5)
    degrees = np.diag(graph.sum(axis=1))
    smallest = eigh(degrees - graph, degrees, eigvals_only=True)[1:6]
    np.testing.assert_array_equal(graph, graph.T)
    np.testing.assert_allclose(embedding.T @ degrees @ embedding, np.eye(5), atol=1e-6)
    np.testing.assert_allclose(embedding.T @ (degrees - graph) @ embedding, np.diag(smallest), atol=1e-6)


@pytest.mark.parametrize("hasher", [STH(1), AGH(1, n_anchors=30, n_nearest_anchors=5), LLH(1, n_anchors=30)], ids=repr)
@pytest.mark.parametrize("gap", [9, 1000])
def test_the_first_bit_parts_two_blobs_linked_or_not(hasher, gap):
    side = np.arange(300) % 2 == 0
    rows = ROWS + np.outer(side, np.eye(6)[0]) * gap
    bit = hasher.set_params(random_state=0).fit(rows).decision_function(rows)[:, 0] > 0
    assert (bit == side).all() or (bit != side).all()


@pytest.fixture(scope="module")
def llh_loss():
    neighbors = nearest_others(ROWS, 10, 1)[1]
    errors = eye_array(300) - weight_matrix(sparse_weights(ROWS, ROWS, neighbors, 1, 0.03, 1), neighbors, 300)
    return errors.T @ errors


def test_llh_starts_at_the_lowest_eigenvectors_that_are_not_constant(llh_loss):
    embedding, eigenvalues = llh.smoothest_embedding(llh_loss, 5), np.linalg.eigvalsh(llh_loss.toarray())
    np.testing.assert_allclose(llh_loss @ np.ones(300), 0, atol=1e-9)
    np.testing.assert_allclose(embedding.T @ llh_loss @ embedding / 300, np.diag(eigenvalues[1:6]), atol=1e-7)


def test_no_round_of_llh_raises_its_objective(llh_loss):
    start = llh.smoothest_embedding(llh_loss, 5)
    objectives = [
        np.sum(embedding * (llh_loss @ embedding)) + 0.5 * np.sum((np.sign(embedding) - embedding) ** 2)
        for embedding in (start, *islice(llh.alternations(start, llh_loss, 0.5), 6))
    ]
    assert (np.diff(objectives) <= 1e-9).all() and objectives[-1] < 0.8 * objectives[0]
