"""What is searched for: codes, and the distance by which stored codes are ranked."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evohash.search.codes import as_codes


@dataclass(slots=True)
class Queries:
    """Packed query codes, uint8 (queries, bytes), and one of three distances to a stored code.

    - Hamming, int32, by default.
    - With `weights`, float32 (queries, n_bits) and not negative: the sum of the query's weights over the bits that
      differ, float32.
    - With `spherical`: differing bits / (shared 1 bits + 0.1), float32.
    """

    codes: np.ndarray
    weights: np.ndarray | None = None
    spherical: bool = False

    index: ClassVar[str] = "tables"

    @property
    def is_hamming(self) -> bool:
        return self.weights is None and not self.spherical

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "Queries":
        return Queries(self.codes[rows], None if self.weights is None else self.weights[rows], self.spherical)

    def checked(self, n_bits: int) -> "Queries":
        """A copy in the exact form that the kernels take."""
        codes = as_codes(self.codes, n_bits, "query_codes")
        if self.weights is None or self.spherical:
            return Queries(codes, None, self.spherical)
        weights = np.array(self.weights, np.float32, order="C")
        if weights.shape != (len(codes), n_bits):
            raise ValueError(f"Bit weights must have the shape {(len(codes), n_bits)}, not {weights.shape}.")
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("Bit weights must be finite and not negative.")
        return Queries(codes, weights)
