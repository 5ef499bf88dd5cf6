"""The nearest stored vectors: through a segment's cell index where it has one, and otherwise exactly."""

import numpy as np

from evohash.search import exact, hits
from evohash.search.cells.index import HIGHEST_RECALL
from evohash.search.hits import Hits
from evohash.search.segments import Segment, Selection, Stretch
from evohash.vectors.metric import Metric

DEFAULT_RECALL = 0.99

# Below these, measuring every allowed row is about as quick as looking for them in the cells.
_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE, _LEAST_ALLOWED_PER_HIT = 2048, 1 / 256, 16
_SKETCHED_UP_TO_VALUES = 2**27
_QUERIES_WORTH_A_SKETCH = 4


def nearest(rows: Selection, queries: np.ndarray, k: int, metric: Metric, recall: float, n_jobs: int = 1) -> Hits:
    """Distances and positions, nearest first, ties by position. k and the allowed rows are 1 or more."""
    found = []
    for segment, stretch in zip(rows.segments, rows.stretches, strict=True):
        if stretch.n_allowed:
            distances, places = _nearest_in(segment, stretch, queries, k, metric, recall, n_jobs)
            found.append((distances, places + stretch.offset if stretch.offset else places))
    return hits.merged(found, k)


def _nearest_in(
    segment: Segment, stretch: Stretch, queries: np.ndarray, k: int, metric: Metric, recall: float, n_jobs: int
) -> Hits:
    index, vectors = segment.sides.get("cells"), segment.vectors
    assert vectors is not None
    least = max(_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE * len(segment), _LEAST_ALLOWED_PER_HIT * k)
    if index and recall <= HIGHEST_RECALL and stretch.n_allowed >= least:
        return index.nearest(queries, k, recall, stretch.mask, stretch.n_allowed, n_jobs)
    if not exact.gains_from_a_sketch(stretch.n_allowed, len(segment)):
        return exact.nearest(vectors, queries, k, metric, numbers=stretch.allowed_rows, n_jobs=n_jobs)
    if "sketch" not in segment.sides and vectors.size <= _SKETCHED_UP_TO_VALUES:
        segment.rows_measured += len(queries) * stretch.n_allowed
        if segment.rows_measured > _QUERIES_WORTH_A_SKETCH * len(segment):
            segment.sides["sketch"] = exact.sketch_of(vectors, metric)
    sketch = segment.sides.get("sketch")
    return exact.nearest(vectors, queries, k, metric, allowed=stretch.mask, sketch=sketch, n_jobs=n_jobs)
