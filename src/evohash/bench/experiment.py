"""An experiment as its tasks see it: where its data lie, and the settings that decide its scores."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from evohash.bench.cache import write_array
from evohash.bench.split import Split
from evohash.files.shared import SharedFiles
from evohash.vectors.rows import Rows, as_rows


@dataclass(frozen=True)
class Experiment:
    """On a cluster `vectors` names files, so that this holds only paths and numbers."""

    vectors: Rows | SharedFiles
    folder: Path  # named by a digest of the vectors, the split, the metric and the relevance rule
    metric: str
    n_relevant: int | None  # the nearest so many rows are relevant; None where labels decide
    k: int
    map_at: int
    precision_at: int
    radius: int
    n_jobs: int | None

    def rows(self) -> Rows:
        return as_rows(self.vectors.read().vectors) if isinstance(self.vectors, SharedFiles) else self.vectors

    def split(self) -> Split:
        return Split(*(np.asarray(np.load(self.folder / f"{part.name}.npy", "r")) for part in fields(Split)))

    def keep_split(self, split: Split) -> None:
        for part in fields(Split):
            write_array(self.folder / f"{part.name}.npy", getattr(split, part.name))
