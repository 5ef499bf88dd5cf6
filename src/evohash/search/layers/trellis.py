"""Trellis-coded quantisation (Marcellin and Fischer, 1990): k bits a value choose among 2 ** (k + 1) levels.

One of the bits belongs to a *path* p through all of a row's values. Value i may take the levels whose number ends in
the bits p[i] ^ p[i - 3] ^ p[i - 5] and p[i - 2], and the other k - 1 bits say which. So decoding needs only shifts.
Level n lies at x (a + b x⁴), where x = n - middle. Values come in groups of 16, and groups of equal k form a *run*.
A group is stored as k words of 16 bits, one bit for each value: the level's highest bits first, and the path last.
"""

from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.jit import callee, kernel
from evohash.simd.layers import GROUP_AXES, write_levels

# For k from 0, the squared error of a Gaussian of variance 1.
ERRORS = 10 ** -(np.array([0, 5.28, 10.77, 16.38, 22.1, 27.91, 33.75, 39.63, 45.52]) / 10)

# For k from 1, the two terms of the highest level, by Lloyd's method.
_GAUSSIAN_CURVES = np.array(
    [[1.06, 1.38, 1.65, 1.82, 1.9, 1.93, 1.94, 1.95], [0.14, 0.49, 0.87, 1.23, 1.55, 1.88, 2.26, 2.65]]
).T
_STATES, _LANES = 32, 64  # a lane is a row, so that loops over lanes become vector instructions
_OLDEST = _STATES // 2  # of a state's bits
_NEWTON_STEPS = 4


class Trellis(NamedTuple):
    runs: np.ndarray  # int64 (runs, 2): k, and the number of groups
    curves: np.ndarray  # float32 (runs, 3): middle, a and b
    weights: np.ndarray  # float32: what a squared error costs in each run

    @classmethod
    def for_gaussians(cls, runs: np.ndarray, weights: np.ndarray) -> "Trellis":
        """Levels for values of variance 1."""
        middles, (linear, steep) = 2.0 ** runs[:, 0] - 0.5, _GAUSSIAN_CURVES[runs[:, 0] - 1].T
        curves = np.column_stack([middles, linear / middles, steep / middles**5])
        return cls(runs, curves.astype(np.float32), weights.astype(np.float32))

    @property
    def n_axes(self) -> int:
        return GROUP_AXES * int(self.runs[:, 1].sum())

    @property
    def n_bytes(self) -> int:
        return GROUP_AXES // 8 * int(self.runs.prod(axis=1).sum())

    def encode(self, values: np.ndarray) -> np.ndarray:
        """For float32 rows, the bytes whose levels are nearest."""
        words = np.zeros((len(values), self.n_bytes // 2), np.uint16)
        _encode(np.ascontiguousarray(values), *self, words)
        return words.view(np.uint8)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        levels = np.empty((len(codes), self.n_axes), np.float32)
        _decode(np.array(codes, order="C"), self.runs, self.curves, levels)
        return levels


@kernel
def _decode(codes: np.ndarray, runs: np.ndarray, curves: np.ndarray, levels: np.ndarray) -> None:
    for row in range(len(codes)):
        write_levels(codes[row], runs, curves, levels[row])


@callee
def _find_places(values: np.ndarray, curve: np.ndarray, places: np.ndarray) -> None:
    """For each value the number, with a fraction, such that it lies midway between the levels 2 below and 2 above."""
    middle, linear, cubic, steep = curve[0], curve[1] + np.float32(80) * curve[2], np.float32(40) * curve[2], curve[2]
    for lane in range(_LANES):
        place = min(max(values[lane] / linear, -middle), middle)
        for _ in range(_NEWTON_STEPS):
            third, fifth = cubic * (place * place), steep * (place * place) * (place * place)
            slope = linear + np.float32(3) * third + np.float32(5) * fifth
            place -= (place * (linear + third + fifth) - values[lane]) / slope
            place = min(max(place, -middle), middle)
        places[lane] = place + middle


@callee
def _upper_bits(place: float, ending: Any, middle: float) -> Any:
    """Of the nearest level whose number ends in the two bits `ending`."""
    nearest = np.floor((place - np.float32(ending)) * np.float32(0.25) + np.float32(0.5))
    return min(max(nearest, np.float32(0)), np.float32(0.5) * middle - np.float32(0.75))


@callee
def _ending(state: int, bit: int) -> int:
    """A state is the path's last five bits, the latest lowest."""
    return (bit ^ state >> 2 ^ state >> 4) << 1 & 2 | state >> 1 & 1


@callee
def _find_errors(values: np.ndarray, places: np.ndarray, curve: np.ndarray, weight: float, errors: np.ndarray) -> None:
    middle, linear, steep = curve[0], curve[1], curve[2]
    for ending in range(4):
        for lane in range(_LANES):
            place = np.float32(4) * _upper_bits(places[lane], ending, middle) + (np.float32(ending) - middle)
            gap = place * (linear + steep * (place * place) * (place * place)) - values[lane]
            errors[ending, lane] = weight * gap * gap


@callee
def _step(before: np.ndarray, errors: np.ndarray, after: np.ndarray, choices: np.ndarray) -> None:
    """One step of Viterbi's method. A choice has a bit for each state: the oldest bit of the best path to it."""
    for lane in range(_LANES):
        choices[lane] = 0
    for state in range(_STATES):
        low, high = before[state >> 1], before[state >> 1 | _OLDEST]
        low_errors, high_errors = (
            errors[_ending(state >> 1, state & 1)],
            errors[_ending(state >> 1 | _OLDEST, state & 1)],
        )
        best, bit = after[state], np.int32(1 << state)
        for lane in range(_LANES):
            first, second = low[lane] + low_errors[lane], high[lane] + high_errors[lane]
            best[lane] = second if second < first else first
            choices[lane] |= bit if second < first else np.int32(0)


@callee
def _step_back(states: np.ndarray, choices: np.ndarray, places: np.ndarray, middle: float, bits: np.ndarray) -> None:
    """Sets each lane's stored `bits`: the level's upper ones above the path's."""
    for lane in range(_LANES):
        state = states[lane]
        earlier = np.int32(state >> 1 | (choices[lane] >> state & 1) * _OLDEST)
        upper = _upper_bits(places[lane], np.int32(_ending(earlier, state & 1)), middle)
        states[lane], bits[lane] = earlier, np.int32(upper) << 1 | state & 1


@kernel
def _encode(rows: np.ndarray, runs: np.ndarray, curves: np.ndarray, weights: np.ndarray, words: np.ndarray) -> None:
    n_axes = rows.shape[1]
    values, places = np.zeros((n_axes, _LANES), np.float32), np.empty((n_axes, _LANES), np.float32)
    choices, planes = np.empty((n_axes, _LANES), np.int32), np.empty((words.shape[1], _LANES), np.int32)
    costs, errors = np.empty((2, _STATES, _LANES), np.float32), np.empty((4, _LANES), np.float32)
    states, bits = np.empty(_LANES, np.int32), np.empty(_LANES, np.int32)
    for first in range(0, len(rows), _LANES):
        count, axis, end = min(_LANES, len(rows) - first), 0, len(planes)
        for lane in range(count):
            for column in range(n_axes):
                values[column, lane] = rows[first + lane, column]
        costs[0], costs[0, 0], planes[:] = np.inf, 0, 0
        for run in range(len(runs)):
            for _ in range(GROUP_AXES * runs[run, 1]):
                _find_places(values[axis], curves[run], places[axis])
                _find_errors(values[axis], places[axis], curves[run], weights[run], errors)
                _step(costs[axis & 1], errors, costs[~axis & 1], choices[axis])
                axis += 1
        for lane in range(_LANES):
            states[lane] = costs[0, :, lane].argmin()
        for run in range(len(runs) - 1, -1, -1):
            for _ in range(GROUP_AXES * runs[run, 1]):
                axis -= 1
                _step_back(states, choices[axis], places[axis], curves[run, 0], bits)
                for plane in range(runs[run, 0]):
                    own, shift, at = planes[end - 1 - plane], np.int32(plane), np.int32(axis % GROUP_AXES)
                    for lane in range(_LANES):
                        own[lane] |= (bits[lane] >> shift & 1) << at
                end -= runs[run, 0] * (axis % GROUP_AXES == 0)
        for lane in range(count):
            for word in range(len(planes)):
                words[first + lane, word] = planes[word, lane]
