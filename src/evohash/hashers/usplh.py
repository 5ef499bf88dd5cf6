from functools import partial
from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import number, whole
from evohash.learning.axes import covariance
from evohash.learning.graphs import deflated, top_direction
from evohash.learning.projection import medians, project
from evohash.learning.training import TrainingSet
from evohash.metrics.precision import map_among
from evohash.runtime.progress import Advance, task
from evohash.runtime.threads import thread_map

DECAYS = [0.06, 0.125, 0.25, 0.5]
VALIDATION_ROWS = 4000


class USPLH(Hasher):
    """Unsupervised sequential projection learning (Wang, Kumar & Chang, ICML 2010).

    Each bit makes pseudo-labels for the next ones: rows just either side of its threshold belong together, and
    apart from the rows at the far ends. Those four regions hold `region_size` rows each, or an eighth of the rows
    if that is fewer. A bit's labels fade by `decay` (lambda) with every later bit. The best decay differs between
    data sets, so by default four are tried and scored on training rows. Thresholds are medians.

    Patent notice: the authors' code release says that this method is patented. US 8,510,236 (Kumar and Wang,
    assigned to Google) describes it, and a patent listing shows it as active. No default of evohash uses it.
    """

    _published: ClassVar = {"decay": 0.125, "region_size": 2000}

    decay: float | None = number(None, 0, 1)
    region_size: int = whole(100, 1)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        rows = train.rows
        spread = covariance(rows, self.n_jobs)
        size = rows_in_a_region(self.region_size, len(rows))
        decays = DECAYS if self.decay is None else [self.decay]
        with task("Learning bits", len(decays) * self.n_bits) as advance:
            learn = partial(sequential_directions, rows, spread, self.n_bits, region_size=size, advance=advance)
            candidates = thread_map(learn, decays, self.n_jobs)
        thresholds = [medians(partial(project, weights=directions), rows, self.n_jobs) for directions in candidates]
        best = 0
        if len(decays) > 1:
            sample = rows[:VALIDATION_ROWS]
            codes = [np.packbits(sample @ w > t, axis=1) for w, t in zip(candidates, thresholds, strict=True)]
            best = int(np.argmax([map_among(code, rows=sample, n_jobs=self.n_jobs) for code in codes]))
        self.decay_, self.directions_, self.thresholds_ = float(decays[best]), candidates[best], thresholds[best]

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return project(rows, self.directions_) - self.thresholds_


def rows_in_a_region(region_size: int, n_rows: int) -> int:
    return max(1, min(region_size, n_rows // 8))


def sequential_directions(
    rows: np.ndarray, spread: np.ndarray, count: int, decay: float, region_size: int, advance: Advance
) -> np.ndarray:
    agreement = np.zeros_like(spread)
    directions: list[np.ndarray] = []
    for _ in range(count):
        direction = residual = top_direction(spread + agreement)[1]
        for earlier in reversed(directions):  # as if the rows had been deflated
            residual = residual - earlier * (earlier @ residual)
        agreement = decay * (agreement + boundary_scatter(rows, rows @ residual.astype(np.float32), region_size))
        spread = deflated(spread, direction)
        directions.append(direction)
        advance(1)
    return np.array(directions, np.float32).T


def boundary_scatter(rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """X' S X for one bit's pseudo-labels, weighted as in the authors' code, from the means of the four regions."""
    order, middle = np.argsort(values), len(values) // 2
    near = rows[order[middle - size : middle + size]].astype(np.float64)
    below, above = near[:size].mean(axis=0), near[size:].mean(axis=0)
    lowest, highest = (rows[end].mean(axis=0, dtype=np.float64) for end in (order[:size], order[-size:]))
    apart = np.outer(below, lowest) + np.outer(above, highest)
    return np.outer(below + above, below + above) - near.T @ near / size**2 - (apart + apart.T) / 2
