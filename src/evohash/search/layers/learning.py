"""Learning layered codes, and measuring them while the rows' floats are still there."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evohash.runtime.parameters import ArgumentError
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_map
from evohash.search import exact
from evohash.search.cells.codebook import MOST_BITS, Coded, Learnt, learn_cells
from evohash.search.cells.index import HIGHEST_RECALL
from evohash.search.cells.layout import MEASURED_KS
from evohash.search.cells.rules import (
    BLENDED_QUERIES,
    MEAN_QUERIES,
    ROW_QUERIES,
    Sample,
    fitted_biases,
    measure_rules,
    sample_of,
    unlimited_rules,
)
from evohash.search.cells.space import block_rows
from evohash.search.layers.axes import Axes
from evohash.search.layers.codebook import LayerCodebook, first_errors
from evohash.search.layers.recall import default_recall, fitted_noise, fitted_query_noise, squared_gaps
from evohash.search.layers.rows import LayeredRows, LayerScan, Room
from evohash.simd.cell_panels import PANEL
from evohash.vectors.metric import Metric, unit_rows
from evohash.vectors.rows import Rows, taken

LEAST_QUERIES = 100

_SAMPLE_ROWS, _SAMPLE_VALUES = 16_384, 2**24
_NEIGHBORS = 8  # of each query that says how errors are weighed
_RIVALS = 32  # the nearest rows of a query that may pass for one of its 10 nearest
_BORDER_LEAN = 0.75  # the rows at the border of the k nearest, which decide the recall, lean less than the nearest
_SHORTFALL = 0.02  # of the recall, that queries which are unlike the rows may have
_BLEND_MARGIN, _MEAN_MARGIN = 1.15, 1.08  # by which such queries may miss more than the blends and means of the sample
_FAIR_PRICE = 0.08  # the most that blends and means may add to the bits
_MOST_TRIES, _CLOSE_ENOUGH = 6, 0.05
_DRIFT_ROWS = 512
_FURTHER_ERROR, _FURTHER_RELATIVE_ERROR = 1.5, 2.5  # both squared


class Aim(NamedTuple):
    """So many bits, or the fewest that give the `recall` of the 10 nearest: to the `queries`, or to unseen rows."""

    bits_per_dimension: float | None = None
    recall: float | None = None
    queries: np.ndarray | None = None


def learn_layers(rows: Rows, metric: Metric, aim: Aim, room: Room, n_jobs: int) -> LayeredRows:
    """The codes of a thousand finite rows or more, with a new codebook."""
    n_rows, width = rows.shape
    n_bits = 8 * width if aim.bits_per_dimension is None else round(aim.bits_per_dimension * width)
    n_first = PANEL * max(1, min(MOST_BITS // PANEL, -(-width // PANEL), n_bits // PANEL))
    with serial_blas(), task("Compressing", 6 * n_rows) as advance:
        # One band leaves the second layer less to code, if it has a bit for each dimension.
        learnt = learn_cells(rows, metric, n_first, n_bits * (width > MOST_BITS), n_jobs, advance)
        learnt.book.uphill_flips = LayerCodebook.uphill_flips
        sample = sample_of(rows, learnt, n_jobs)
        trials, teachers = _own_trials(sample, learnt), None
        if aim.queries is not None:
            teachers, asked = aim.queries[::2][:ROW_QUERIES], aim.queries[1::2][:ROW_QUERIES]
            truth = exact.nearest(rows, asked, MEASURED_KS[-1], metric, n_jobs=n_jobs)
            trials = [Sample(asked, np.ones(n_rows, bool), *truth)]
        trial = trials[0]
        advance(n_rows)

        axes, shrink = _learn_second(rows, learnt, teachers, n_jobs)
        arrays = {**learnt.book.arrays, "factors": np.array([shrink, _lean(rows, learnt, trial)])}
        if len(learnt.held_out):
            arrays["biases"] = fitted_biases(learnt.book, learnt.spreads, sample, learnt.cells)
        n_second = max(0, n_bits - learnt.book.n_bits)
        if aim.recall is not None:
            n_second = _fewest_bits(rows, learnt, trials, axes, arrays, aim.recall, n_jobs)
        book = LayerCodebook(metric, arrays := arrays | axes.arrays(n_second))
        advance(n_rows)
        coded = LayeredRows.of(book, rows, learnt.cells, room, n_jobs, advance)

        arrays["measured_on"] = np.array([n_rows, 0 if aim.queries is None else len(trial.queries)])
        arrays["rules"], arrays["remoteness"] = unlimited_rules()
        if len(learnt.held_out):
            arrays["rules"], arrays["remoteness"] = measure_rules(LayerScan(coded), sample, coded.slot_of, n_jobs)
        arrays["best_recall"] = _measure_recall(rows, coded, trial, n_jobs)
        unseen = learnt.held_out if len(learnt.held_out) else learnt.learnt
        arrays["errors"] = _coding_errors(book, taken(rows, unseen[:_DRIFT_ROWS]))
        arrays["noise"] = fitted_noise(coded, arrays["best_recall"], n_jobs)
        arrays["query_noise"] = fitted_query_noise(coded, trial.queries, trial.allowed, arrays["best_recall"], n_jobs)
        advance(n_rows)
    return coded


def _own_trials(sample: Sample, learnt: Learnt) -> list[Sample]:
    """Unseen rows, blends and means. If no row is unseen, the other two together."""
    ends = np.cumsum([0, ROW_QUERIES, BLENDED_QUERIES, MEAN_QUERIES])
    parts = (slice(*pair) for pair in pairwise(ends if len(learnt.held_out) else ends[1::2]))
    return [Sample(sample.queries[own], sample.allowed, sample.distances[own], sample.rows[own]) for own in parts]


def _coded(rows: Rows, learnt: Learnt, numbers: np.ndarray, n_jobs: int) -> list[Coded]:
    def code(span: slice) -> Coded:
        return learnt.book.coded(taken(rows, numbers[span]), learnt.cells[numbers[span]])

    return thread_map(code, spans(len(numbers), block_rows(rows.shape[1])), n_jobs)


def _levers(rows: Rows, learnt: Learnt, queries: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """q - s c and s r, for each query and its `near` rows. An estimate is off by 2 (q - s c - lean s r) · error."""
    book, centres = learnt.book, learnt.book.centres[learnt.cells[near]]
    residuals = book.space.points(taken(rows, near.ravel())).reshape(centres.shape) - centres
    if not book.metric.is_inner_product:
        return np.subtract(book.space.points(queries)[:, None], centres, out=centres), residuals
    points = unit_rows(queries).astype(np.float32)[:, None]
    shares = (np.vecdot(points, centres) / np.maximum(np.vecdot(centres, centres), 1e-20))[:, :, None]
    return points - shares * centres, shares * residuals


def _lean(rows: Rows, learnt: Learnt, trial: Sample) -> float:
    """How far along a row's residual the queries near it lie."""
    levers, residuals = _levers(rows, learnt, trial.queries[:128], trial.rows[:128, :_NEIGHBORS])
    leans = np.vecdot(levers, residuals) / np.maximum(np.vecdot(residuals, residuals), 1e-30)
    return _BORDER_LEAN * float(np.clip(np.median(leans), 0, 1))


def _learn_second(rows: Rows, learnt: Learnt, teachers: np.ndarray | None, n_jobs: int) -> tuple[Axes, float]:
    """Its axes, and the first layer's shrink. The last rows serve, since that has learnt least of them by heart."""
    book, numbers = learnt.book, learnt.learnt[::-1][: max(2048, min(_SAMPLE_ROWS, _SAMPLE_VALUES // rows.shape[1]))]
    blocks = [(each, book.decoded(each.signs, each.records.gains)) for each in _coded(rows, learnt, numbers, n_jobs)]
    along = np.concatenate([np.vecdot(each.residuals, decoded) for each, decoded in blocks])
    squares = np.concatenate([np.vecdot(decoded, decoded) for _, decoded in blocks])
    shrink = float(np.mean(along[squares > 0] / squares[squares > 0])) if squares.any() else 1.0
    errors = np.vstack([first_errors(*each, shrink) for each in blocks])
    del blocks

    some = taken(rows, numbers)
    queries = some[: len(some) // _NEIGHBORS]
    near = exact.nearest(some, queries, _NEIGHBORS + 1, book.metric, n_jobs=n_jobs)[1][:, 1:]
    if teachers is not None:  # they outnumber the rows' own, or share the weight with those
        own = slice(max(0, rows.shape[1] - len(teachers)))
        near = np.vstack([near[own], exact.nearest(some, teachers, _NEIGHBORS, book.metric, n_jobs=n_jobs)[1]])
        queries = np.vstack([queries[own], teachers])
    levers, residuals = _levers(rows, learnt, queries, numbers[near])
    return Axes(errors, (levers - residuals).reshape(-1, rows.shape[1])), shrink


def _trial_errors(
    rows: Rows, learnt: Learnt, trial: Sample, lean: float, n_jobs: int
) -> Callable[[LayerCodebook], np.ndarray]:
    """Gives the errors of a codebook's estimates for the trial. Only the rows near its queries are coded."""
    numbers, places = np.unique(trial.rows, return_inverse=True)
    blocks, (levers, residuals) = (
        _coded(rows, learnt, numbers, n_jobs),
        _levers(rows, learnt, trial.queries, trial.rows),
    )
    levers -= np.float32(lean) * residuals

    def errors_of(book: LayerCodebook) -> np.ndarray:
        errors = np.vstack(thread_map(lambda each: book.both_layers(each).errors, blocks, n_jobs))
        return 2 * np.array([np.vecdot(line, errors[own]) for line, own in zip(levers, places, strict=True)])

    return errors_of


def _fewest_bits(
    rows: Rows, learnt: Learnt, trials: list[Sample], axes: Axes, arrays: dict, recall: float, n_jobs: int
) -> int:
    """For the second layer, so that the first trial gets the recall. Blends and means may follow it.

    The errors at one number of bits, scaled as the axes' errors are, tell which number to try next.
    """
    book, depth, width = learnt.book, _RIVALS if recall > 0.85 else MEASURED_KS[-1], rows.shape[1]
    counts = [min(len(each.queries), max(LEAST_QUERIES, 2 * _SAMPLE_VALUES // (depth * width))) for each in trials]
    parts = [(a.queries[:b], a.distances[:b, :depth], a.rows[:b, :depth]) for a, b in zip(trials, counts, strict=True)]
    queries, distances, near = map(np.vstack, zip(*parts, strict=True))
    true = squared_gaps(book.metric, distances, queries) * book.space.scale ** (2 - book.metric.is_inner_product)
    errors_of = _trial_errors(
        rows, learnt, Sample(queries, learnt.allowed, distances, near), arrays["factors"][1], n_jobs
    )
    groups = np.split(np.arange(len(true)), np.cumsum(counts)[:-1])
    choices = range(0, max(0, min(axes.most_bits, 8 * width - book.n_bits)) + 1, axes.group)

    def reached(group: np.ndarray, n_bits: int) -> float:
        estimates = true[group] + unit_errors[group] * axes.error(n_bits)
        best = np.mean(np.take_along_axis(true[group], estimates.argsort(axis=1)[:, :10], 1) <= true[group, 9:10])
        return default_recall(float(best))

    def needed(group: np.ndarray, aim: float) -> int:
        return axes.group * bisect_left(choices, aim, key=partial(reached, group))

    aims = [recall, *(1 - (1 - recall + _SHORTFALL) / margin for margin in (_BLEND_MARGIN, _MEAN_MARGIN))]
    tried = choices[len(choices) // 3]
    for _ in range(_MOST_TRIES):
        unit_errors = errors_of(LayerCodebook(book.metric, arrays | axes.arrays(tried))) / axes.error(tried)
        wanted, *for_unlike = map(needed, groups, aims)
        if wanted > tried == choices[-1]:
            highest = f"Even 8 bits a dimension give these rows only {reached(groups[0], tried):.3f}."
            raise ArgumentError(f"{highest} Ask for a lower ", "recall", ", or keep the vectors.")
        if for_unlike:  # blends stand for most real queries. Means are rare, and get their bits only if all are cheap.
            most = wanted + axes.group * round(_FAIR_PRICE * (book.n_bits + wanted) / axes.group)
            wanted = max(wanted, min(for_unlike[0], most), for_unlike[1] * (for_unlike[1] <= most))
        if abs(wanted - tried) <= _CLOSE_ENOUGH * (book.n_bits + tried) and wanted <= choices[-1]:
            return wanted
        before, tried = tried, min(wanted, choices[-1])
    return max(before, tried)


def _measure_recall(rows: Rows, coded: LayeredRows, trial: Sample, n_jobs: int) -> np.ndarray:
    """For each measured k."""
    metric, queries, n_allowed = coded.book.metric, trial.queries, int(trial.allowed.sum())
    depth = trial.rows.shape[1]
    found = coded.scan.nearest(queries, depth, HIGHEST_RECALL, trial.allowed, n_allowed, n_jobs)[1]
    blocks = spans(len(queries), 1 + block_rows(rows.shape[1]) // 16)
    true = np.vstack([metric.distances(queries[span], taken(rows, found[span].ravel())) for span in blocks])
    return np.array([np.mean(true[:, :k] <= trial.distances[:, k - 1 : k]) for k in MEASURED_KS])


def _coding_errors(book: LayerCodebook, rows: np.ndarray) -> np.ndarray:
    """A high squared error among the rows: by itself, and relative to the distance between two of them."""
    errors = book.both_layers(book.coded(rows, book.cells_of(rows, 1, lambda count: None))).errors
    gaps = np.square(np.diff(book.space.points(rows), axis=0), dtype=np.float64).sum(axis=1)
    error = np.quantile(np.square(errors, dtype=np.float64).sum(axis=1), 0.75)
    return np.array([error, error / np.median(gaps[gaps > 0]) if gaps.any() else 0.0])


def has_drifted(book: LayerCodebook, rows: Rows) -> bool:
    """Whether the codebook serves these rows clearly worse than it served its own."""
    numbers = np.random.default_rng(0).choice(len(rows), min(len(rows), _DRIFT_ROWS), replace=False)
    with serial_blas():
        errors = _coding_errors(book, taken(rows, numbers))
    return bool((errors > book.arrays["errors"] * (_FURTHER_ERROR, _FURTHER_RELATIVE_ERROR)).any())
