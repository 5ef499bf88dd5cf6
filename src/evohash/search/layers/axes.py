"""Where the second layer spends its bits: on the principal axes of the first one's error, as queries weigh it."""

from math import ceil
from typing import NamedTuple

import numpy as np

from evohash.search.cells.byte_matrix import rounded
from evohash.search.cells.residual_code import in_bands
from evohash.search.layers.trellis import ERRORS
from evohash.simd.cell_panels import PANEL
from evohash.simd.layers import GROUP_AXES

BAND_DIMENSIONS = 1024  # wider rows are cut into bands, each with axes of its own

_EVEN_WEIGHT = 0.25  # the share that all directions get alike, for queries that are unlike the sample
_LEAST_VARIANCE = 1e-6


class _Band(NamedTuple):
    """A line for each axis, by falling variance. Empty ones fill the last group."""

    encoder: np.ndarray
    decoder: np.ndarray
    variances: np.ndarray


class Axes:
    def __init__(self, errors: np.ndarray, offsets: np.ndarray) -> None:
        """Samples of errors, and of the `offsets` from rows to the queries that they are near."""
        self.group = GROUP_AXES if errors.shape[1] <= BAND_DIMENSIONS else PANEL  # a band must end with a panel
        size = np.sqrt(np.square(offsets).sum(axis=1, keepdims=True) * (len(offsets) / offsets.shape[1]))
        n_bands, offsets = ceil(errors.shape[1] / BAND_DIMENSIONS), offsets / np.maximum(size, np.float32(1e-18))
        self._bands = list(map(self._band, in_bands(errors, n_bands), in_bands(offsets, n_bands)))
        variances = np.concatenate([band.variances.reshape(-1, self.group).mean(axis=1) for band in self._bands])
        # The groups in the order in which they get another bit: each time the one whose error falls most.
        gains = np.outer(variances, np.diff(ERRORS))
        self._order, self._variances = gains.argsort(axis=None, kind="stable") // gains.shape[1], variances

    def _band(self, errors: np.ndarray, offsets: np.ndarray) -> _Band:
        width = errors.shape[1]
        root = np.linalg.cholesky((1 - _EVEN_WEIGHT) * (offsets.T @ offsets) + _EVEN_WEIGHT * np.eye(width))
        some, others = np.split(errors, [3 * len(errors) // 4])  # a sample overrates the variances of its own axes
        axes = np.linalg.eigh(root.T @ (some.T @ some) @ root)[1]
        encoder, decoder = (root @ axes).T, np.linalg.solve(root.T, axes).T
        variances = np.square(others @ encoder.T.astype(np.float32)).mean(axis=0, dtype=np.float64)
        order, spare = np.argsort(-variances, kind="stable"), (0, -width % self.group)
        matrices = (np.pad(matrix[order], [spare, (0, 0)]) for matrix in (encoder, decoder))
        return _Band(next(matrices), next(matrices), np.pad(variances[order], spare))

    @property
    def most_bits(self) -> int:
        return self.group * len(self._order)

    def _widths(self, n_bits: int) -> np.ndarray:
        return np.bincount(self._order[: n_bits // self.group], minlength=len(self._variances))

    def error(self, n_bits: int) -> float:
        """What the error of an estimate is in proportion to, with so many bits."""
        return float(np.sqrt(self._variances @ ERRORS[self._widths(n_bits)])) + 1e-15

    def arrays(self, n_bits: int) -> dict[str, np.ndarray]:
        """Those of a `LayerCodebook` whose second layer has at most so many bits.

        The axes that get equally many are turned at random, so that they are alike and near Gaussian.
        """
        runs, variances, ends, rng = [], [], [0], np.random.default_rng(0)
        all_encoders, all_decoders = [], []
        for band, groups in zip(self._bands, np.split(self._widths(n_bits), len(self._bands)), strict=True):
            widths, encoders, decoders = np.repeat(groups, self.group), [band.encoder[:0]], [band.decoder[:0]]
            for width in np.unique(widths[widths > 0])[::-1]:
                own = np.flatnonzero(widths == width)
                runs.append((width, len(own) // GROUP_AXES))
                variances.append(max(band.variances[own].mean(), _LEAST_VARIANCE))
                turn = np.linalg.qr(rng.normal(size=(len(own), len(own))))[0]
                encoders.append(turn @ band.encoder[own] / np.sqrt(variances[-1]))
                decoders.append(turn @ band.decoder[own] * np.sqrt(variances[-1]))
            encoder, decoder = np.vstack(encoders), np.vstack(decoders)
            if len(decoder):  # a search holds the decoder in bytes, and the encoder makes up for that
                change = rounded(decoder) - decoder
                encoder, decoder = np.linalg.solve(np.eye(len(encoder)) + encoder @ change.T, encoder), decoder + change
            all_encoders.append(encoder)
            all_decoders.append(decoder)
            ends.append(ends[-1] + len(decoder))
        return {
            "runs": np.array(runs, np.int64).reshape(-1, 2),
            "variances": np.array(variances, np.float32),
            "bands": np.array(ends),
            "second_encoder": np.vstack(all_encoders, dtype=np.float16),
            "second_decoder": np.vstack(all_decoders, dtype=np.float16),
        }
