"""The exact search over vectors. Its answers depend neither on the batch, the threads nor a sketch."""

from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np

from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search.exact_kernels import Candidates, measure_all, measure_open
from evohash.search.exact_sketch import ROWS_FOR_A_FRAME, Frame, Sketch
from evohash.search.hits import POSITION_MASK, Hits, merged, nearest_first
from evohash.simd.distances import GROUP_QUERIES, PANEL_ROWS
from evohash.vectors.metric import Metric, is_kernel_array, kernel_rows
from evohash.vectors.rows import Rows, as_slice

MAX_ROWS = POSITION_MASK

_QUERIES_WORTH_A_SKETCH = 5
_MAX_BLOCK_QUERIES = 1024
_CANDIDATES_AT_ONCE = 2**25  # for all threads together
_BLOCK_ROWS = 1024
_WORK_OF_A_CALL = 2**33  # in products of two values. Ctrl-C is heard between calls.
_WORK_WORTH_A_THREAD = 2**26
_ROWS_FOR_A_GUESS = 16_384
_EVERY_ROW = np.empty(0, np.int64)


def sketch_of(rows: np.ndarray, metric: Metric) -> Sketch:
    """What `nearest` rules rows out with. It takes a byte a value, and as long to make as about five queries take."""
    return Sketch.of(rows, _Search(rows, metric).frame())


def gains_from_a_sketch(n_allowed: int, n_rows: int) -> bool:
    """A sketch is scanned whole, so few allowed rows are sooner fetched and measured."""
    return 16 * n_allowed > n_rows


def nearest(
    rows: Rows,
    queries: np.ndarray,
    k: int,
    metric: Metric,
    *,
    allowed: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
    sketch: Sketch | None = None,
    n_jobs: int | None = 1,
) -> Hits:
    """float64 distances and int64 row numbers of each query's k nearest rows, or of all if there are fewer.

    Nearest first, ties by row. `allowed` has a bool for each row; where it keeps few, their ascending `numbers` do
    instead. The values must be finite, which is not checked.
    Whoever searches the same rows again should keep their `sketch_of`: a single query is then several times quicker.
    """
    n_rows, n_queries = len(rows), len(queries)
    if queries.shape[1:] != rows.shape[1:] or (allowed is not None and allowed.shape != (n_rows,)):
        raise ValueError(f"The queries or the allowed rows do not match rows of the shape {rows.shape}.")
    if sketch and ((sketch.n_rows, len(sketch.frame.centre)) != rows.shape or sketch.frame.metric != metric):
        raise ValueError("The sketch was made for other rows or another metric.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"An exact search takes at most {MAX_ROWS:,} rows, not {n_rows:,}. Search them in parts.")
    n_allowed = len(numbers) if numbers is not None else n_rows if allowed is None else int(np.count_nonzero(allowed))
    k, queries = max(0, min(k, n_allowed)), np.array(queries, np.float64, order="C")
    if not k or not n_queries:
        return np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)

    if sketch and numbers is None and gains_from_a_sketch(n_allowed, n_rows):
        search = _Search(rows, metric, None, sketch, allowed)
    else:
        search = _Search(rows, metric, numbers if allowed is None else np.flatnonzero(allowed))
    work = len(search) * rows.shape[1] * (n_queries + (3 if search.sketch else 24))
    threads = thread_count(n_jobs, 1 + work // _WORK_WORTH_A_THREAD)
    if threads == 1 and n_queries < _QUERIES_WORTH_A_SKETCH:
        distances, places = search.nearest(queries, k, slice(0, len(search)))
    else:
        distances, places = _shared_out(search, queries, k, threads)
    return distances, places if search.numbers is None else search.numbers[places]


def queries_at_once(k: int, threads: int) -> int:
    """How many queries one thread searches for together."""
    return max(1, min(_MAX_BLOCK_QUERIES, _CANDIDATES_AT_ONCE // (threads * _capacity(k))))


def _capacity(k: int) -> int:
    """With this many candidates, a query keeps its k best and tightens its bound."""
    return k + k // 2 + 4


@dataclass
class _Search:
    """It goes through `rows[numbers]`, or all rows, by place. With a sketch there are no numbers, but may be a mask."""

    rows: Rows
    metric: Metric
    numbers: np.ndarray | None = None
    sketch: Sketch | None = None
    allowed: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows if self.numbers is None else self.numbers)

    def spread(self, count: int) -> np.ndarray:
        """The numbers of `count` evenly spaced rows."""
        places = np.arange(count) * len(self) // count
        return places if self.numbers is None else self.numbers[places]

    def frame(self) -> Frame:
        return Frame.around(self.rows[self.spread(min(len(self), ROWS_FOR_A_FRAME))], self.metric)

    def guessed_bounds(self, queries: np.ndarray, k: int) -> np.ndarray | None:
        """For a large k, bounds from a sample, four standard deviations too wide. They spare measuring early rows."""
        size = min(len(self) // 16, _ROWS_FOR_A_GUESS)
        if (expected := k * size / len(self)) < 4 or self.allowed is not None:
            return None
        depth = min(size, ceil(expected + 4 * sqrt(expected) + 2))
        sample = replace(self, numbers=self.spread(size), sketch=None)
        return np.nextafter(sample.nearest(queries, depth, slice(0, size))[0][:, -1], np.inf)

    def nearest(self, queries: np.ndarray, k: int, part: slice, bounds: np.ndarray | None = None) -> Hits:
        """Distances and places. Where fewer than k rows are below a query's bound, its last distances are infinite."""
        count, shape = len(queries), (len(queries), _capacity(k))
        bounds = np.full(count, np.inf) if bounds is None else bounds
        found = Candidates(
            np.full(shape, np.inf), np.zeros(shape, np.int64), np.zeros(count, np.int64), bounds, np.empty(shape[1]), k
        )
        frame = self.sketch.frame if self.sketch else self.frame() if len(queries) >= _QUERIES_WORTH_A_SKETCH else None
        if frame:
            codes, weights, lines = frame.sketch_queries(queries)
            scratch = np.zeros(len(codes), np.float32), np.empty(GROUP_QUERIES, np.int64)

        step = _BLOCK_ROWS
        if self.numbers is None and (self.sketch or not frame) and is_kernel_array(self.rows):
            step *= 1 + _WORK_OF_A_CALL // (_BLOCK_ROWS * queries.size * (1 if frame else 32))
        for start in range(part.start, part.stop, step):
            span = slice(start, min(start + step, part.stop))
            rows = kernel_rows(self.rows[span if self.numbers is None else as_slice(self.numbers[span])])
            arguments = self.metric.opcode, rows, start, queries, tuple(found)
            if frame:
                measure_open(*arguments, *self._sketched(rows, span, frame), codes, weights, lines, *scratch)
            else:
                measure_all(*arguments)
        return nearest_first(found.distances, found.places, k)

    def _sketched(self, rows: np.ndarray, span: slice, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The allowed bits, panels and terms of a span that starts with a panel."""
        if self.sketch is None:
            sketch = Sketch.of(rows, frame)
            return _EVERY_ROW, sketch.panels, sketch.terms
        panels, bits = slice(span.start // PANEL_ROWS, -(-span.stop // PANEL_ROWS)), _EVERY_ROW
        if self.allowed is not None:
            bits = np.zeros(panels.stop - panels.start, np.int64)
            bits.view(np.uint8)[: -(-len(rows) // 8)] = np.packbits(self.allowed[span], bitorder="little")
        return bits, self.sketch.panels[panels], self.sketch.terms[panels]


def _shared_out(search: _Search, queries: np.ndarray, k: int, threads: int) -> Hits:
    """Threads take blocks of queries or, if those are too few, parts of the rows."""
    blocks = spans(len(queries), min(max(ceil(len(queries) / threads), 96), queries_at_once(k, threads)))
    parts = spans(len(search), PANEL_ROWS * ceil(len(search) / (PANEL_ROWS * max(1, threads // len(blocks)))))

    def nearest_in(piece: tuple[slice, slice]) -> Hits:
        own, part = queries[piece[0]], piece[1]
        guess = search.guessed_bounds(own, k) if len(parts) == 1 else None
        distances, places = search.nearest(own, k, part, guess)
        if guess is not None and (is_short := np.isinf(distances[:, -1])).any():
            distances[is_short], places[is_short] = search.nearest(own[is_short], k, part)
        return distances, places

    found = thread_map(nearest_in, [(block, part) for block in blocks for part in parts], threads)
    distances, places = zip(*(merged(found[span], k) for span in spans(len(found), len(parts))), strict=True)
    return np.vstack(distances), np.vstack(places)
