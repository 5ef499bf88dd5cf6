"""Whether two aligned pictures have the same detail, apart from marks on one of them.

Tone plays no part: each cell is judged by the correlation of its fine detail. Where that is poor, it matters on which
side the unexplained detail lies. A mark adds detail to one picture. Other words, or a subject that has moved, leave
about as much in both. So does a sticker, but that is quite plain inside.
"""

from dataclasses import dataclass

import numpy as np

from evohash.pictures.aligning import blurred, opencv

_CELL = 12
_NOISE = 2.0  # the energy, in squared grey levels, below which a cell has no detail
_LEAST_AGREEMENT = 0.87
_MOST_MARKED = 0.3
_MOST_BALANCE = 0.33


@dataclass(frozen=True)
class Detail:
    """`agreement` is the share of the plainer picture's detail that the other has too, and `differing` that of all
    cells that differ. `unexplained` is the energy there that only the first has, and that only the second has.
    `covered` counts the cells that are plain only in the first, and only in the second, as shares of those that differ.
    `gain` is how much stronger the second's detail usually is.
    """

    agreement: float
    differing: float
    unexplained: tuple[float, float]
    covered: tuple[float, float] = (0, 0)
    gain: float = 1

    @property
    def is_of_one_picture(self) -> bool:
        less, more = sorted(self.unexplained)
        is_one_sided = less <= max(5 * _NOISE, _MOST_BALANCE * more) or self._stickered is not None
        return self.agreement >= _LEAST_AGREEMENT and self.differing <= _MOST_MARKED and is_one_sided

    @property
    def is_alike_everywhere(self) -> bool:
        return self.agreement >= _LEAST_AGREEMENT and max(self.unexplained) <= 5 * _NOISE

    @property
    def _stickered(self) -> int | None:
        less, more = sorted(self.covered)
        return int(np.argmax(self.covered)) if more > 0.12 and less < 0.1 * more and self.agreement > 0.9 else None

    @property
    def marked(self) -> int | None:
        """Which of the two has marks, if one has."""
        if min(self.unexplained) > _MOST_BALANCE * max(self.unexplained):
            return self._stickered
        is_marked = max(self.unexplained) > 50 * _NOISE and 0.85 < self.gain < 1 / 0.85  # else it is merely sharper
        return int(np.argmax(self.unexplained)) if is_marked else None


def compare_detail(first: np.ndarray, second: np.ndarray, valid: np.ndarray) -> Detail:
    """For grey arrays of one shape, where `valid` is 1."""
    cv2 = opencv()
    inside = cv2.erode(valid, np.ones((11, 11), np.uint8), borderValue=0)  # the filters reach that far
    fine = (blurred(grey.astype(np.float32), 1) for grey in (first, second))
    a, b = ((values - blurred(values, 2.5)) * inside for values in fine)
    one, other, shared = map(_cell_means, (a * a, b * b, a * b))
    likeness = (shared + _NOISE) / np.sqrt((one + _NOISE) * (other + _NOISE))
    agrees, in_both = likeness > 0.8, np.minimum(one, other) > _NOISE
    if not (agrees & in_both).any():
        return Detail(0, 1, (0, 0))
    gain = np.median(np.sqrt(other[agrees & in_both] / one[agrees & in_both]))
    one, other = one * gain, other / gain
    # The better the rest matches, the less it takes for a cell to stand out.
    differs = 1 - likeness > min(0.3, 0.06 + 8 * (1 - np.median(likeness[in_both])))
    agreement = max(agrees[own > _NOISE].mean() for own in (one, other) if (own > _NOISE).any())
    left, right = (float(np.maximum(own - np.maximum(shared, 0), 0)[differs].sum()) for own in (one, other))
    hidden = [
        np.sum((own < 0.02 * _NOISE) & (rest > _NOISE)) / max(differs.sum(), 1)
        for own, rest in ((one, other), (other, one))
    ]
    return Detail(float(agreement), float(differs.mean()), (left, right), (hidden[0], hidden[1]), float(gain))


def _cell_means(values: np.ndarray) -> np.ndarray:
    cv2, (height, width) = opencv(), values.shape
    whole = cv2.copyMakeBorder(values, 0, -height % _CELL, 0, -width % _CELL, cv2.BORDER_CONSTANT)
    return cv2.resize(whole, (whole.shape[1] // _CELL, whole.shape[0] // _CELL), interpolation=cv2.INTER_AREA)
