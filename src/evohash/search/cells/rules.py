"""Measuring an index's stopping rules on rows that it holds but did not learn from."""

from typing import NamedTuple

import numpy as np

from evohash.search import exact
from evohash.search.cells.codebook import HELD_OUT_ROWS, CellCodebook, Learnt
from evohash.search.cells.index import CellScan
from evohash.search.cells.layout import MEASURED_KS, MEASURED_RECALLS
from evohash.search.cells.stopping import NO_LIMIT
from evohash.vectors.metric import Metric, unit_rows
from evohash.vectors.rows import Rows, taken

BLENDED_QUERIES, MEAN_QUERIES, STRAY_QUERIES = 256, 128, 96
ROW_QUERIES = HELD_OUT_ROWS - 2 * BLENDED_QUERIES

_ROWS_IN_A_MEAN = 8
_BIAS_WEIGHTS = (0, 0.15, 0.3, 0.45, 0.6)
_ROWS_SHARE = 0.25  # of the misses, that error bars may cause; unvisited cells cause the others
_ROW_ERRORS, _OTHER_ERRORS = 2.0, 1.5  # standard errors by which the sample must beat the recall that is asked for
_UNLIKE_SHORTFALL = 0.005
_STRAY_SIZE = 0.3
_USUAL, _RARE = 0.85, 0.97  # quantiles of the k-th distance
_NEAR_COPY = 0.01  # times the rare k-th distance, both squared
_LEAST_ERRORS, _UNLIMITED_ERRORS = 0.5, 8.0


class Sample(NamedTuple):
    """Queries, with their true neighbours among the `allowed` rows."""

    queries: np.ndarray
    allowed: np.ndarray
    distances: np.ndarray
    rows: np.ndarray


def sample_of(rows: Rows, learnt: Learnt, n_jobs: int) -> Sample:
    """Rows, then what stands for queries unlike them: blends of two, means of several, and strays around the middle.

    Copies of the rows are not allowed: they would make these queries easier than new ones are.
    """
    numbers = learnt.held_out if len(learnt.held_out) else np.resize(learnt.learnt, HELD_OUT_ROWS)
    points = (metric := learnt.book.metric).points(taken(rows, numbers))
    first, second = np.split(points[ROW_QUERIES:], 2)
    means = points[: MEAN_QUERIES * _ROWS_IN_A_MEAN].reshape(MEAN_QUERIES, _ROWS_IN_A_MEAN, -1).mean(axis=1)
    middle, signs = points.mean(axis=0), np.random.default_rng(0).choice([-1, 1], (STRAY_QUERIES, points.shape[1]))
    strays = middle + _STRAY_SIZE * signs * (points[:STRAY_QUERIES] - middle)
    queries, allowed = np.vstack([points[:ROW_QUERIES], (first + second) / 2, means, strays]), learnt.allowed
    truth = exact.nearest(rows, queries, MEASURED_KS[-1], metric, allowed=allowed, n_jobs=n_jobs)
    return Sample(queries, allowed, *truth)


def fitted_biases(book: CellCodebook, spreads: np.ndarray, sample: Sample, cells: np.ndarray) -> np.ndarray:
    """What to add to each cell's gap, for the sample to reach its neighbours soonest. `cells` has every row's.

    A wide cell's rows are further than its centre says, by a part of its `spread`, their mean |r|². Under the inner
    product they reach further instead.
    """
    centres, queries = book.centres, sample.queries[:ROW_QUERIES]
    if book.metric.is_inner_product:
        gaps, unit = -2 * unit_rows(queries).astype(np.float32) @ centres.T, -np.sqrt(spreads)
    else:
        gaps, unit = np.vecdot(centres, centres) - 2 * book.space.points(queries) @ centres.T, spreads
    sizes, wanted = np.bincount(cells, minlength=len(centres)), cells[sample.rows[:ROW_QUERIES, :10]]

    def cost(weight: float) -> float:
        order, scanned = np.argsort(gaps + np.float32(weight) * unit), np.empty(gaps.shape)
        np.put_along_axis(scanned, order, sizes[order].cumsum(axis=1), 1)
        return float(np.take_along_axis(scanned, wanted, 1).mean())

    return np.float32(min(_BIAS_WEIGHTS, key=cost)) * unit.astype(np.float32)


def unlimited_rules() -> tuple[np.ndarray, np.ndarray]:
    """For rows that leave too few to hold out: scan every cell, and trust no estimate."""
    rules = np.tile([_UNLIMITED_ERRORS, NO_LIMIT, 1], (len(MEASURED_KS), len(MEASURED_RECALLS), 1))
    return rules, np.tile([0.0, 1.0], (len(MEASURED_KS), 1))


def measure_rules(index: CellScan, sample: Sample, slots: np.ndarray, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
    """The index's "rules" and "remoteness", given each row's slot."""
    rules, remoteness = unlimited_rules()
    metric, slots = index.book.metric, slots[sample.rows]
    owners, (estimates, lows) = index.slots.cells_at(slots), index.lows(sample.queries, slots, n_jobs)
    errors, bounds = np.maximum(estimates - lows, 1e-30), _bounds(sample, metric, index.book.space.scale)

    for number, k in enumerate(MEASURED_KS):
        needed_errors = (estimates[:, :k] - bounds[:, k - 1 : k]) / errors[:, :k]
        needed_errors[-STRAY_QUERIES:] = 0  # such queries allow for more by themselves
        lone = _lone_queries(bounds[:ROW_QUERIES, k - 1], metric)
        remoteness[number] = usual_and_rare = _remoteness(bounds[lone, k - 1], metric)
        trace = np.stack([owners[:, :k], np.zeros((len(owners), k))], axis=1)
        rule = _quantile(needed_errors[:ROW_QUERIES], 0.9, _LEAST_ERRORS), NO_LIMIT, *usual_and_rare * 2, 1.0
        index.run(sample.queries, k, rule, sample.allowed, n_jobs, trace)
        log_efforts = np.log(np.clip(trace[:, 1], np.exp(-NO_LIMIT), np.exp(NO_LIMIT)))
        rules[number] = [_rule_for(recall, needed_errors, log_efforts, lone) for recall in MEASURED_RECALLS]
    return rules, remoteness


def _bounds(sample: Sample, metric: Metric, scale: float) -> np.ndarray:
    """The neighbours' distances in the space of the points, with the room for rounding that the search gives them."""
    distances = sample.distances.astype(np.float64)
    if metric.is_inner_product:
        lengths = np.linalg.norm(sample.queries, axis=1, keepdims=True)
        bounds = 2 * scale * distances / np.where(lengths > 0, lengths, 1)
        return bounds + 1e-6 * np.abs(bounds)
    return (metric.gap_of(distances) * scale * (1 + 1e-5) + 1e-18) ** 2


def _lone_queries(bounds: np.ndarray, metric: Metric) -> np.ndarray:
    """Those whose neighbours are not near copies of them. The others are easier than a new query is."""
    return np.flatnonzero(metric.is_inner_product | (bounds >= _NEAR_COPY * np.quantile(bounds, _RARE)))


def _remoteness(bounds: np.ndarray, metric: Metric) -> tuple[float, float]:
    usual, rare = np.quantile(bounds if metric.is_inner_product else np.log(bounds), [_USUAL, _RARE])
    return float(usual), float(max(rare, usual + (1e-3 * abs(usual) + 1e-30 if metric.is_inner_product else 0.05)))


def _quantile(values: np.ndarray, share: float, least: float) -> float:
    return max(float(np.quantile(values, min(share, 1), method="higher")), least)


def _rule_for(recall: float, needed_errors: np.ndarray, log_efforts: np.ndarray, lone: np.ndarray) -> tuple[float, ...]:
    """The errors to allow for, the limit of effort, and the recall that they give the rows among the queries.

    A neighbour is found if its cell is reached and its low beats the true k-th distance.
    """
    rows, *unlike, strays = np.split(
        np.arange(len(log_efforts)), np.cumsum([ROW_QUERIES, BLENDED_QUERIES, MEAN_QUERIES])
    )
    groups = [(rows, recall, _ROW_ERRORS), (lone, recall, _OTHER_ERRORS)]
    groups += [(group, recall - _UNLIKE_SHORTFALL, _OTHER_ERRORS) for group in unlike]
    groups += [(strays, recall + _ROWS_SHARE * (1 - recall), _OTHER_ERRORS)]  # their errors are not counted
    n_errors = max(
        _quantile(needed_errors[group], 1 - _ROWS_SHARE * (1 - aim), _LEAST_ERRORS) for group, aim, _ in groups
    )
    needed = np.where(needed_errors <= n_errors, log_efforts, np.inf)
    limit = -NO_LIMIT
    for group, aim, margin in groups:
        spread = (needed[group] <= _quantile(needed[group], aim, limit)).mean(axis=1).std()
        aim += margin * spread / np.sqrt(len(needed[group]))
        limit = _quantile(needed[group], aim, limit)
    limit = min(limit, float(log_efforts.max()))  # no effort finds a row that its error bar rules out
    return n_errors, limit, float((needed[:ROW_QUERIES] <= limit).mean())
