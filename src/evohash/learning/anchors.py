"""Rows described by their nearness to a few anchor points. A row's result never depends on its batch."""

import numpy as np
from scipy.sparse import csr_array

from evohash.learning.projection import by_blocks, project

MAX_ANCHORS = 4096
WIDTH_ROWS = 2000
SMALLEST_WIDTH = 1e-6  # squared, in scaled units: below it lies the rounding of a float32 distance


def squared_distances(rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    distances = project(rows, -2 * anchors.T, np.square(anchors).sum(axis=1))
    distances += np.square(rows).sum(axis=1, keepdims=True)
    return np.maximum(distances, 0, out=distances)


def random_anchors(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` different rows of a shuffled sample, or as many as there are."""
    firsts: dict[bytes, np.ndarray] = {}
    for row in rows:
        firsts.setdefault(row.tobytes(), row)
        if len(firsts) == count:
            break
    return np.array(list(firsts.values()))


def central_anchors(rows: np.ndarray, count: int, rng: np.random.Generator, n_jobs: int | None) -> np.ndarray:
    """At most `count` different k-means centres."""
    distinct = random_anchors(rows, count + 1)
    if len(distinct) <= count:
        return distinct
    return random_anchors(k_means(rows, count, rng, n_jobs=n_jobs)[0], count)


def _decay(squared: np.ndarray, width: float) -> np.ndarray:
    """exp(-squared / width) in place, held above float32's slow subnormal numbers."""
    np.minimum(squared, np.float32(60 * width), out=squared)
    squared *= np.float32(-1 / width)
    return np.exp(squared, out=squared)


def gaussian_width(rows: np.ndarray, anchors: np.ndarray, bandwidth: float) -> float:
    """Twice the variance of a kernel whose deviation is `bandwidth` times the typical distance to an anchor."""
    typical = squared_distances(rows[:WIDTH_ROWS], anchors).mean(dtype=np.float64)
    return max(2 * bandwidth**2 * float(typical), SMALLEST_WIDTH)


def gaussian_kernel(rows: np.ndarray, anchors: np.ndarray, width: float) -> np.ndarray:
    return _decay(squared_distances(rows, anchors), width)


def _gaps(rows: np.ndarray, anchors: np.ndarray, n_nearest: int) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances less that to the nearest anchor, and their value at the `n_nearest`-th."""
    gaps = squared_distances(rows, anchors)
    gaps -= gaps.min(axis=1, keepdims=True)
    return gaps, np.partition(gaps, n_nearest - 1, axis=1)[:, n_nearest - 1, None]


def sparse_code_width(rows: np.ndarray, anchors: np.ndarray, n_nearest: int, bandwidth: float) -> float:
    """The width at which a row's last anchor typically weighs exp(-3 / bandwidth^2) times its first.

    Distances in many dimensions are all much alike, so a width taken from the distances themselves
    would weigh the anchors almost equally.
    """
    last_gap = _gaps(rows[:WIDTH_ROWS], anchors, n_nearest)[1].mean(dtype=np.float64)
    return max(bandwidth**2 * float(last_gap) / 3, SMALLEST_WIDTH)


def sparse_code(rows: np.ndarray, anchors: np.ndarray, n_nearest: int, width: float) -> np.ndarray:
    """Gaussian weights that sum to 1 on each row's nearest anchors (and any tied with the last), 0 elsewhere."""
    gaps, last = _gaps(rows, anchors, n_nearest)
    is_near = gaps <= last
    code = _decay(gaps, width)
    code *= is_near
    code /= code.sum(axis=1, keepdims=True)
    return code


def k_means(
    rows: np.ndarray, n_clusters: int, rng: np.random.Generator, n_rounds: int = 10, n_jobs: int | None = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and labels by Lloyd's rounds. Unlike scikit-learn's, the result is the same for any thread count."""
    centres = rows[rng.choice(len(rows), n_clusters, replace=False)]

    def nearest_centres(block: np.ndarray) -> np.ndarray:
        closeness = block @ centres.T
        closeness -= np.einsum("ij,ij->i", centres, centres) / 2
        return closeness.argmax(axis=1)

    labels = by_blocks(nearest_centres, rows, n_jobs, 2048)
    for _ in range(n_rounds):
        members = csr_array((np.ones(len(rows), rows.dtype), (labels, np.arange(len(rows)))), (n_clusters, len(rows)))
        sizes = np.bincount(labels, minlength=n_clusters)
        centres[sizes > 0] = (members @ rows)[sizes > 0] / sizes[sizes > 0, None]
        labels = by_blocks(nearest_centres, rows, n_jobs, 2048)
    return centres, labels
