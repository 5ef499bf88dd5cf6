"""The ranking loss in plain NumPy, and inputs for it."""

import numpy as np

from evohash.learning.ranking_loss import PRESSURE, Batch


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def plain_loss(scores, is_neighbor, emphasis=1):
    """Square scores are those of rows that search each other."""
    e = np.exp(scores) * emphasis
    counts = np.maximum(is_neighbor.sum(axis=1, keepdims=True), 1)
    wrong = (e * (~is_neighbor & ~(np.eye(*e.shape, dtype=bool) & (e.shape[0] == e.shape[1])))).sum(
        axis=1, keepdims=True
    )
    return (np.log1p(PRESSURE / counts * wrong / e) * is_neighbor / counts).sum()


def plain_gradient(scores, is_neighbor):
    """Of `plain_loss`, in float64."""
    e, counts = np.exp(np.float64(scores)), np.maximum(is_neighbor.sum(axis=1, keepdims=True), 1)
    of_others = e * (~is_neighbor & ~(np.eye(*e.shape, dtype=bool) & (e.shape[0] == e.shape[1])))
    wrong = PRESSURE / counts * of_others.sum(axis=1, keepdims=True)
    shares = is_neighbor / counts / (e + wrong)
    return PRESSURE / counts * shares.sum(axis=1, keepdims=True) * of_others - shares * wrong


def slope_along(loss, point, direction):
    return (loss(point + 1e-6 * direction) - loss(point - 1e-6 * direction)) / 2e-6


def some_batch(n):
    is_neighbor = normal(n, n, seed=1) > 1
    is_neighbor[3] = False  # a row with no neighbour adds nothing
    return Batch.of_mask(np.arange(n), is_neighbor), is_neighbor


def batch_with_queries(n_queries, n):
    is_neighbor = normal(n_queries, n, seed=1) > 1
    starts, neighbors = np.cumsum([0, *is_neighbor.sum(axis=1)]), np.nonzero(is_neighbor)[1].astype(np.uint16)
    return Batch(np.arange(n), starts, neighbors, queries=np.arange(n_queries)), is_neighbor
