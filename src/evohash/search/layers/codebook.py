"""All that layered codes have learnt and measured. It outlives segments, so that no row is ever coded twice."""

from collections.abc import Mapping
from itertools import pairwise
from operator import call
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from evohash.runtime.locks import cached
from evohash.search.cells.codebook import CellCodebook, Coded
from evohash.search.cells.prepared import Book, Second
from evohash.search.cells.products import Multiplier
from evohash.search.cells.residual_code import in_bands, joined
from evohash.search.cells.slots import Records
from evohash.search.layers.trellis import Trellis
from evohash.simd.memory import aligned
from evohash.vectors.metric import Metric


class BothLayers(NamedTuple):
    """Some rows' codes, and the `errors` that those leave in the space of the points."""

    records: Records
    second: np.ndarray
    errors: np.ndarray


def first_errors(coded: Coded, decoded: np.ndarray, shrink: float) -> np.ndarray:
    """What the second layer codes: the first one's error, in units of its error bar."""
    return (coded.residuals - np.float32(shrink) * decoded) / np.maximum(coded.records.bars, 1e-30)[:, None]


class LayerCodebook(CellCodebook):
    """docs/reference/stored-formats.md lists its `arrays`."""

    uphill_flips = 48  # here a better first layer saves bytes

    def __init__(self, metric: Metric, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(metric, arrays)
        self.shrink, self.lean = arrays["factors"].tolist()
        self.trellis = Trellis.for_gaussians(np.array(arrays["runs"]), arrays["variances"])
        self.bits_per_dimension = (self.n_bits + 8 * self.trellis.n_bytes) / self.centres.shape[1]

    @classmethod
    def load(cls, data: Any, metric: Metric) -> "LayerCodebook":
        arrays = safetensors.numpy.load(bytes(data))
        (decoder := aligned(arrays["decoder"].shape, np.float32))[:] = arrays["decoder"]
        decoder.flags.writeable = arrays["is_central"].flags.writeable = False
        return cls(metric, arrays | {"decoder": decoder})

    def to_bytes(self) -> np.ndarray:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return np.frombuffer(safetensors.numpy.save(arrays), np.uint8)

    @property
    def n_measured(self) -> int:
        """The rows that the rules and the recall were measured on."""
        return self.arrays["measured_on"].item(0)

    def _by_band(self, name: str) -> list[np.ndarray]:
        return [self.arrays[name][start:stop].astype(np.float32) for start, stop in pairwise(self.arrays["bands"])]

    @cached
    def _matrices(self) -> tuple[list[Multiplier], list[Multiplier]]:
        encoders, decoders = self._by_band("second_encoder"), self._by_band("second_decoder")
        return list(map(Multiplier, encoders)), [Multiplier(own.T) for own in decoders]

    @cached
    def for_kernel(self) -> Book:
        return Book.of(self.space, self.arrays, Second.of(self.arrays, self.trellis.runs, self.trellis.curves))

    def both_layers(self, coded: Coded) -> BothLayers:
        encoders, decoded = self._matrices[0], self.decoded(coded.signs, coded.records.gains)
        errors = first_errors(coded, decoded, self.shrink)
        second = self.trellis.encode(joined(list(map(call, encoders, in_bands(errors, len(encoders))))))
        errors -= self._rest(second)
        errors *= coded.records.bars[:, None]
        # A near query lies partly along the residual, so that much of the error is known beforehand.
        known = np.float32(self.lean if self.metric.is_inner_product else -2 * self.lean)
        offsets = coded.records.offsets + known * np.vecdot(coded.residuals, errors)
        return BothLayers(coded.records._replace(offsets=offsets), second, errors)

    def reconstructed(self, cells: np.ndarray, records: Records, second: np.ndarray) -> np.ndarray:
        """float64 rows, each the same in any batch."""
        signs = np.unpackbits(records.bits, axis=1) * np.float32(2) - np.float32(1)
        residuals = self.shrink * self.decoded(signs, records.gains) + records.bars[:, None] * self._rest(second)
        return (self.centres[cells].astype(np.float64) + residuals) / self.space.scale + self.space.origin

    def _rest(self, second: np.ndarray) -> np.ndarray:
        """V y."""
        levels = np.hsplit(self.trellis.decode(second), self.arrays["bands"][1:-1])
        return joined(list(map(call, self._matrices[1], levels)))[:, : self.centres.shape[1]]
