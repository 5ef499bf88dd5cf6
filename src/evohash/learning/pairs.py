"""Pairs of rows, drawn from labels or added to those that were given."""

import numpy as np

from evohash.learning.supervision import UNLABELLED, Pairs


def balanced_pairs(labels: np.ndarray, n_pairs: int, rng: np.random.Generator) -> Pairs:
    """Random pairs of labelled rows: half within a class, half across classes."""
    order = np.flatnonzero(labels != UNLABELLED)
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise ValueError(f"{len(order)} sample(s) are too few: they must form two groups, one of two or more rows.")
    start, size = np.repeat(starts, sizes), np.repeat(sizes, sizes)

    near = rng.choice(np.flatnonzero(size > 1), (n_pairs + 1) // 2)
    near_partner = start[near] + (near - start[near] + rng.integers(1, size[near])) % size[near]
    far = rng.integers(len(order), size=n_pairs // 2)
    far_partner = (start[far] + size[far] + rng.integers(len(order) - size[far])) % len(order)
    first, second = np.concatenate([near, far]), np.concatenate([near_partner, far_partner])
    return Pairs(order[first], order[second], np.arange(n_pairs) < len(near))


def with_negatives(pairs: Pairs, n_rows: int, rng: np.random.Generator) -> Pairs:
    """Where only neighbours are given, as many random pairs stand for the non-neighbours."""
    if not pairs.is_neighbor.all():
        return pairs
    strangers = (pairs.first + rng.integers(1, n_rows, len(pairs.first))) % n_rows
    is_neighbor = np.repeat([True, False], len(strangers))
    return Pairs(np.tile(pairs.first, 2), np.concatenate([pairs.second, strangers]), is_neighbor)
