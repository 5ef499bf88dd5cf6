"""Bits b of ±1 from which a decoder W gives back a residual: r ≈ W b.

W may have a part for each of some *bands* of the dimensions, so that its size and its cost grow only as they do.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans, thread_imap
from evohash.search.cells.products import Multiplier
from evohash.simd.cell_panels import PANEL
from evohash.simd.flips import cheapest_flip
from evohash.simd.memory import aligned
from evohash.vectors.rows import Rows

ROUND_ROWS = 8192

_BLOCK_ROWS = 1024
_AXES_A_BIT, _AXIS_ROUNDS = 0.85, 2
_KEPT_SUMS = (0, 0, 0.5, 0.7, 1)  # how much the earlier rounds count in each, which is more as the decoder settles
_DECODER_RIDGE, _GUESS_RIDGE = 1e-3, 0.7
_RESTING_FLIPS = 8


class Signs(NamedTuple):
    """Some rows' b, as float32 ±1, with r · W b and |W b|²."""

    signs: np.ndarray
    along: np.ndarray
    squares: np.ndarray


class _Band:
    def __init__(self, decoder: np.ndarray) -> None:
        self._n_bits, whole = len(decoder), np.pad(decoder, [(0, -len(decoder) % PANEL), (0, 0)])
        self._gram, filling = aligned((len(whole), len(whole)), np.float32), range(len(decoder), len(whole))
        np.matmul(whole, whole.T, out=self._gram)
        guesser = _inverse_with_ridge(self._gram, _GUESS_RIDGE * len(whole) / len(decoder))  # where flipping starts
        self.projected, self._guessed, self._pulled = map(Multiplier, (whole, guesser, self._gram))
        self._gram[filling, filling] = 1e30  # so that it is never flipped

    def signs(self, residuals: np.ndarray, uphill_flips: int) -> Signs:
        projected = self.projected(residuals)
        pulls = self._pulled(signs := signs_of(self._guessed(projected)))
        np.subtract(projected, pulls, out=pulls)
        errors = -np.vecdot(signs, projected) - np.vecdot(signs, pulls)  # less |r|²
        errors += flip_signs(signs, pulls, self._gram, uphill_flips, aligned((3, len(self._gram)), np.float32))
        along = np.vecdot(signs, projected)
        return Signs(signs[:, : self._n_bits], along, errors + 2 * along)


class ResidualCode:
    """`decoder` is Wᵀ: float32 (bits, dimensions of a band). Each of the equal bands has equally many of the bits."""

    def __init__(self, decoder: np.ndarray, n_bands: int = 1) -> None:
        self.decoder, self.n_bands, self._bands = decoder, n_bands, list(map(_Band, np.split(decoder, n_bands)))

    def signs(self, residuals: np.ndarray, uphill_flips: int = 0) -> Signs:
        parts = zip(self._bands, in_bands(residuals, self.n_bands), strict=True)
        signs, along, squares = zip(*(band.signs(own, uphill_flips) for band, own in parts), strict=True)
        return Signs(joined(signs), reduce(np.add, along), reduce(np.add, squares))

    def projected(self, rows: np.ndarray) -> np.ndarray:
        """Wᵀ times each."""
        return joined([a.projected(b) for a, b in zip(self._bands, in_bands(rows, self.n_bands), strict=True)])


def in_bands(rows: np.ndarray, n_bands: int) -> list[np.ndarray]:
    """The columns in bands of one width. The last is filled up with zeros."""
    return np.hsplit(np.pad(rows, [(0, 0), (0, spare)]) if (spare := -rows.shape[1] % n_bands) else rows, n_bands)


def joined(bands: Sequence[np.ndarray]) -> np.ndarray:
    return bands[0] if len(bands) == 1 else np.hstack(bands)


def signs_of(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.float32(1), values, out=values)


class CodeLearner:
    """It learns from float32 residuals in random order. Each round takes fresh ones while they last."""

    def __init__(
        self, shuffled: Rows, n_bits: int, rng: np.random.Generator, n_jobs: int | None = 1, n_bands: int = 1
    ) -> None:
        self._rows, self._rng, self._n_jobs, self._n_bits = shuffled, rng, n_jobs, n_bits // n_bands
        self._size, self._next = min(len(shuffled), ROUND_ROWS // min(n_bands, 2)), 0  # bands have less to learn
        width, self._axis_rounds = ceil(shuffled.shape[1] / n_bands), 0
        self._axes = rng.standard_normal((n_bands, width, min(ceil(_AXES_A_BIT * self._n_bits), width)), np.float32)

    def _total(self, term: Callable[[int, np.ndarray], np.ndarray], size: int) -> np.ndarray:
        """For each band, the sum of term(band, rows) over so many rows."""
        numbers, self._next = (self._next + np.arange(size)) % len(self._rows), self._next + size

        def terms(span: slice) -> np.ndarray:
            return np.stack([term(*each) for each in enumerate(in_bands(self._rows[numbers[span]], len(self._axes)))])

        return reduce(np.add, thread_imap(terms, spans(size, _BLOCK_ROWS), self._n_jobs))

    def approach_axes(self) -> None:
        """Turn the axes that the code starts from towards the principal ones."""
        along = [Multiplier(own.T) for own in self._axes]
        self._axes = np.linalg.qr(self._total(lambda band, rows: rows.T @ along[band](rows), self._size))[0]
        self._axis_rounds += 1

    def leading_shares(self) -> np.ndarray:
        """The share of the first band's variance in its first axis, in its first two, and so on."""
        axes, size = self._axes[0], min(self._size, _BLOCK_ROWS)
        squares = self._total(lambda _, rows: np.square(np.hstack([rows @ axes, rows])).sum(axis=0), size)[0]
        return (squares[: axes.shape[1]].cumsum() + 1e-30) / (squares[axes.shape[1] :].sum() + 1e-30)

    def code(self) -> ResidualCode:
        """From the signs of the leading axes, turned at random, least squares for W alternates with flipping bits."""
        while self._axis_rounds < _AXIS_ROUNDS:
            self.approach_axes()
        n_bits = self._n_bits
        turn = np.linalg.qr(self._rng.standard_normal((n_bits, self._axes.shape[2]), np.float32))[0]
        directions, bands = [Multiplier(turn @ own.T) for own in self._axes], list[_Band]()

        def products(band: int, rows: np.ndarray) -> np.ndarray:
            signs = bands[band].signs(rows, 0).signs if bands else signs_of(directions[band](rows))
            return np.hstack([signs.T @ signs, signs.T @ rows])

        sums, decoders = np.zeros((), np.float32), list[np.ndarray]()
        for kept in _KEPT_SUMS:
            bands[:] = map(_Band, decoders)
            sums = kept * (self._size < len(self._rows)) * sums + self._total(products, self._size)
            decoders = [_inverse_with_ridge(own[:, :n_bits], _DECODER_RIDGE) @ own[:, n_bits:] for own in sums]
        return ResidualCode(np.vstack(decoders), len(decoders))


def _inverse_with_ridge(gram: np.ndarray, share: float) -> np.ndarray:
    ridge = share * float(np.trace(gram)) / len(gram) + 1e-12
    return np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32)


@kernel
def flip_signs(
    all_signs: np.ndarray, all_pulls: np.ndarray, gram: np.ndarray, uphill_flips: int, scratch: np.ndarray
) -> np.ndarray:
    """Flip bits in place to lower |r - W b|², given pulls = Wᵀ(r - W b) and gram = WᵀW. Returns each row's change.

    The best flip is taken until none helps. Then `uphill_flips` more may leave that valley for a deeper one.
    The bits are a multiple of PANEL, and `scratch` has three lines of as many.
    """
    n_bits, (pulls, own_costs, signs) = len(gram), (scratch[0], scratch[1], scratch[2])
    flips, changes = np.empty(4 * n_bits + uphill_flips, np.int64), np.empty(len(all_signs), np.float32)
    for bit in range(n_bits):
        own_costs[bit] = gram[bit, bit]
    for row in range(len(all_signs)):
        for bit in range(n_bits):
            signs[bit], pulls[bit] = all_signs[row, bit], all_pulls[row, bit]
        error = lowest = 0.0
        count = best_count = wasted = bit = 0
        change = np.float32(0)
        while count < len(flips):
            bit = cheapest_flip(pulls, gram[bit], change, signs, own_costs, n_bits)
            cost = signs[bit] * pulls[bit] + own_costs[bit]  # a quarter of what the flip adds to the error
            wasted += not error + cost < lowest
            if wasted > uphill_flips:
                break
            change, signs[bit], flips[count] = np.float32(2) * signs[bit], -signs[bit], bit
            count, error = count + 1, error + cost
            if error < lowest:
                lowest, best_count = error, count
            if wasted:  # a bit rests after a flip, or the search would only go back
                own_costs[bit] = np.inf
                if count > _RESTING_FLIPS:
                    rested = flips[count - 1 - _RESTING_FLIPS]
                    own_costs[rested] = gram[rested, rested]
        for number in range(count):
            all_signs[row, flips[number]] *= -1 if number < best_count else 1
        for number in range(max(0, count - _RESTING_FLIPS), count):
            own_costs[flips[number]] = gram[flips[number], flips[number]]
        changes[row] = 4 * lowest
    return changes
