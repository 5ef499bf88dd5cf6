"""Bits b of ±1 from which a decoder W gives back a residual: r ≈ W b."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from evohash.runtime.jit import kernel
from evohash.runtime.threads import spans, thread_imap
from evohash.search.cells.panels import place_of
from evohash.search.cells.space import block_rows
from evohash.simd.cell_panels import PANEL, least
from evohash.simd.memory import aligned
from evohash.vectors.rows import Rows

_BlockFunction = Callable[[np.ndarray], np.ndarray]

_DECODER_ROUNDS = 5  # more only learn the sample by heart
_DECODER_RIDGE, _GUESS_RIDGE = 1e-3, 0.7
_RESTING_FLIPS = 8


class ResidualCode:
    """`decoder` is Wᵀ: float32 (bits, dimensions)."""

    def __init__(self, decoder: np.ndarray) -> None:
        self.decoder, self.gram = decoder, decoder @ decoder.T
        self.guesser = _solve_with_ridge(self.gram, decoder, _GUESS_RIDGE)  # its signs are where flipping starts

    def signs(self, residuals: np.ndarray, uphill_flips: int = 0) -> np.ndarray:
        """float32 ±1, of shape (rows, bits)."""
        signs = signs_of(residuals @ self.guesser.T)
        improve_signs(signs, residuals @ self.decoder.T - signs @ self.gram, self.gram, uphill_flips)
        return signs


def signs_of(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.float32(1), values, out=values)


def learn_code(residuals: Rows, n_bits: int, rng: np.random.Generator, n_jobs: int | None = 1) -> ResidualCode:
    """Start from ITQ, then alternate between least squares for the decoder and flipping bits. Takes float32."""
    blocks = spans(len(residuals), block_rows(min(residuals.shape[1], n_bits)))

    def total(term: _BlockFunction) -> np.ndarray:
        return reduce(np.add, thread_imap(lambda span: term(residuals[span]), blocks, n_jobs))

    def fitted_to(signs_for: _BlockFunction) -> ResidualCode:
        def products(rows: np.ndarray) -> np.ndarray:
            signs = signs_for(rows)
            return np.hstack([signs.T @ signs, signs.T @ rows])

        gram, right = np.hsplit(total(products), [n_bits])
        return ResidualCode(_solve_with_ridge(gram, right, _DECODER_RIDGE))

    directions = _itq_directions(total, residuals.shape[1], n_bits, rng)
    code = fitted_to(lambda rows: signs_of(rows @ directions))
    for _ in range(_DECODER_ROUNDS - 1):
        code = fitted_to(code.signs)
    return code


def _solve_with_ridge(gram: np.ndarray, right: np.ndarray, share: float) -> np.ndarray:
    ridge = share * float(np.trace(gram)) / len(gram) + 1e-30
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), right).astype(np.float32)


def _itq_directions(
    total: Callable[[_BlockFunction], np.ndarray], n_dimensions: int, n_bits: int, rng: np.random.Generator
) -> np.ndarray:
    """About the principal axes, turned so that the rows lie near corners of the cube. `total` sums over all rows."""
    n_axes = min(3 * n_bits // 4, n_dimensions)
    axes = np.linalg.qr(rng.normal(size=(n_dimensions, n_axes)))[0].astype(np.float32)

    def spread(rows: np.ndarray) -> np.ndarray:
        return rows.T @ (rows @ axes)

    for _ in range(2 if n_axes < n_dimensions else 0):
        axes = np.linalg.qr(total(spread))[0]
    rotation = np.linalg.qr(rng.normal(size=(n_bits, n_axes)))[0].T.astype(np.float32)

    def correlation(rows: np.ndarray) -> np.ndarray:
        projected = rows @ axes
        return projected.T @ signs_of(projected @ rotation)

    left, _, right = np.linalg.svd(total(correlation), full_matrices=False)  # more turns only learn the sample by heart
    return axes @ (left @ right)


def improve_signs(signs: np.ndarray, pulls: np.ndarray, gram: np.ndarray, uphill_flips: int = 0) -> None:
    """Flip bits in place to lower |r - W b|², given pulls = Wᵀ(r - W b) and gram = WᵀW, all float32.

    The best flip is taken until none helps. Then `uphill_flips` more may leave that valley for a deeper one.
    """
    flip_signs(signs, pulls, gram, uphill_flips, aligned((3, len(gram) + -len(gram) % PANEL), np.float32))


@kernel
def flip_signs(
    all_signs: np.ndarray, all_pulls: np.ndarray, gram: np.ndarray, uphill_flips: int, scratch: np.ndarray
) -> None:
    n_bits, width = len(gram), scratch.shape[1]
    costs, own_costs, signs = scratch[0], scratch[1], scratch[2]  # a cost is a quarter of what a flip adds to the error
    costs[n_bits:] = np.inf
    flips = np.empty(4 * n_bits + uphill_flips, np.int64)
    for row in range(len(all_signs)):
        pulls = all_pulls[row]
        for bit in range(n_bits):
            signs[bit], own_costs[bit] = all_signs[row, bit], gram[bit, bit]
            costs[bit] = signs[bit] * pulls[bit] + own_costs[bit]
        error = lowest = 0.0
        count = best_count = wasted = 0
        while count < len(flips):
            cost = least(costs, 0, width)
            wasted += not error + cost < lowest
            if wasted > uphill_flips:
                break
            bit = place_of(costs, 0, width, cost)
            change, signs[bit], flips[count] = np.float32(2) * signs[bit], -signs[bit], bit
            count, error = count + 1, error + cost
            if error < lowest:
                lowest, best_count = error, count
            if wasted:  # a bit rests after a flip, or the search would only go back
                own_costs[bit] = np.inf
                if count > _RESTING_FLIPS:
                    rested = flips[count - 1 - _RESTING_FLIPS]
                    own_costs[rested] = gram[rested, rested]
            column = gram[bit]
            for other in range(n_bits):
                pulls[other] += change * column[other]
                costs[other] = signs[other] * pulls[other] + own_costs[other]
        for number in range(best_count):
            all_signs[row, flips[number]] *= -1
