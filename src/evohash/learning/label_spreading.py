"""From a few labels among many unlabelled rows to a guess for every row."""

import numpy as np
import scipy.linalg

from evohash.learning.anchors import gaussian_kernel, gaussian_width
from evohash.learning.graphs import nearest_others, weight_matrix
from evohash.learning.projection import by_blocks
from evohash.learning.supervision import UNLABELLED
from evohash.runtime.threads import thread_map

MAX_LABELLED = 4000  # with more, the labelled rows are enough by themselves
MAX_CLASSES = 256
MAX_ROWS = 20_000
DIMENSIONS = 48
GRAPH_NEIGHBORS = 6
SMOOTHINGS = (0.0, 0.5, 0.8, 0.95)
N_FOLDS = 5


def spread_labels(points: np.ndarray, labels: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The labels, with guesses for unlabelled rows. `points` are coordinates on principal axes.

    Kernel ridge regression gives each row class scores, which then flow along the neighbour graph.
    Cross-validation on the known labels decides how far they flow.
    """
    known, unknown = np.flatnonzero(labels != UNLABELLED), np.flatnonzero(labels == UNLABELLED)
    classes, numbers = np.unique(labels[known], return_inverse=True)
    if not N_FOLDS <= len(known) <= min(MAX_LABELLED, 2 * len(unknown)) or len(classes) > MAX_CLASSES:
        return labels
    chosen = np.concatenate([known, unknown])[:MAX_ROWS]
    points, targets = points[chosen, :DIMENSIONS], np.eye(len(classes), dtype=np.float32)[numbers]
    anchors = points[: len(known)]
    width = gaussian_width(points, anchors, 0.5)
    kernel = by_blocks(lambda block: gaussian_kernel(block, anchors, width), points, n_jobs)

    nearest = nearest_others(points, GRAPH_NEIGHBORS, n_jobs)[1]
    graph = weight_matrix(np.broadcast_to(1 / np.arange(2, nearest.shape[1] + 2), nearest.shape), nearest, len(points))
    graph = graph + graph.T
    graph = (graph / graph.sum(axis=1)[:, None]).tocsr().astype(np.float32)

    def guesses(taught: np.ndarray) -> np.ndarray:
        """(smoothings, rows) classes, from the labels of the rows in `taught`."""
        weights = np.zeros_like(targets)
        gram = kernel[np.ix_(taught, taught)] + 0.03 * np.eye(len(taught))
        weights[taught] = scipy.linalg.solve(gram, targets[taught], assume_a="pos")
        first_scores, found = kernel @ weights, []
        for smoothing in SMOOTHINGS:
            scores = first_scores.copy()
            for _ in range(20 if smoothing else 1):
                scores = (1 - smoothing) * first_scores + smoothing * (graph @ scores)
                scores[taught] = targets[taught]
            found.append(scores.argmax(axis=1))
        return np.array(found)

    def right_in(fold: int) -> np.ndarray:
        is_hidden = np.arange(len(known)) % N_FOLDS == fold
        return (guesses(np.flatnonzero(~is_hidden))[:, np.flatnonzero(is_hidden)] == numbers[is_hidden]).sum(axis=1)

    best = np.argmax(sum(thread_map(right_in, range(N_FOLDS), n_jobs)))
    spread = labels.copy()
    spread[chosen] = classes[guesses(np.arange(len(known)))[best]]
    return spread
