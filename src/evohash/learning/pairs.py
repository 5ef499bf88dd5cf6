"""Pairs of rows, drawn from labels or added to those that were given."""

import numpy as np

from evohash.learning.label_sets import LabelMates
from evohash.learning.supervision import Pairs, is_labelled

DRAWS_FOR_STRANGERS = 50


def balanced_pairs(labels: np.ndarray, n_pairs: int, rng: np.random.Generator) -> Pairs:
    """Random pairs of labelled rows: half within a class, half across classes."""
    order = np.flatnonzero(is_labelled(labels))
    if labels.ndim == 2:
        first, second, is_neighbor = _pairs_of_label_sets(labels[order], n_pairs, rng)
        return Pairs(order[first], order[second], is_neighbor)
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


def _pairs_of_label_sets(table: np.ndarray, n_pairs: int, rng: np.random.Generator) -> Pairs:
    mates, marks, apart = LabelMates(table), np.packbits(table, axis=1), np.empty((2, 0), np.int64)
    for _ in range(DRAWS_FOR_STRANGERS):
        ends = rng.integers(len(table), size=(2, n_pairs))
        apart = np.hstack([apart, ends[:, ~(marks[ends[0]] & marks[ends[1]]).any(axis=1)]])
        if apart.shape[1] >= n_pairs // 2:
            break
    if not len(mates.rows) or not apart.shape[1]:
        raise ValueError(f"Of these {len(table):,} labelled rows, some two must share a label and some two must not.")
    near = rng.choice(mates.rows, (n_pairs + 1) // 2)
    first, second = np.hstack([[near, mates.of(near, rng)], apart[:, np.arange(n_pairs // 2) % apart.shape[1]]])
    return Pairs(first, second, np.arange(n_pairs) < len(near))


def with_negatives(pairs: Pairs, n_rows: int, rng: np.random.Generator) -> Pairs:
    """Where only neighbours are given, as many random pairs stand for the non-neighbours."""
    if not pairs.is_neighbor.all():
        return pairs
    strangers = (pairs.first + rng.integers(1, n_rows, len(pairs.first))) % n_rows
    is_neighbor = np.repeat([True, False], len(strangers))
    return Pairs(np.tile(pairs.first, 2), np.concatenate([pairs.second, strangers]), is_neighbor)
