"""Whether two aligned pictures differ by more than compression explains, and if so whether they share their detail.

In the second question tone plays no part: each square is judged by the correlation of its fine detail. Where that is
poor, it matters on which side the unexplained detail lies. A mark adds detail to one picture. Other words, or a subject
that has moved, leave about as much in both. So does a sticker, but that is quite plain inside.
"""

from dataclasses import dataclass

import numpy as np

from evohash.pictures.aligning import blurred, opencv, resized

_SQUARE = 8  # pixels a side

# A difference is measured in what compression may do at that place: some levels, and a share of the local contrast.
_LUMA_NOISE, _CHROMA_NOISE = (4.0, 0.08), (6.0, 0.2)
_MOST_ANYWHERE = 1.5
# Noise is spread over all detail, whereas an edit stands out from it.
_FLOOR, _TIMES_THE_USUAL = 0.4, 3.0
_MOST_SHIFT = 1.5  # in levels, on average over areas of 32 pixels a side
_MOST_GAIN, _ROUNDING = 0.03, 0.6  # of saturation, and in levels

_DETAIL_SQUARE = 12
_NOISE = 2.0  # the energy, in squared grey levels, below which a square has no detail
_LEAST_AGREEMENT = 0.87
_MOST_MARKED = 0.3
_MOST_BALANCE = 0.33


def show_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """For RGB arrays of one shape."""
    cv2 = opencv()
    one, other = (cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)) for pixels in (first, second))
    if not _is_noise(one[0], other[0], _LUMA_NOISE):
        return False
    half = (-(-first.shape[1] // 2), -(-first.shape[0] // 2))  # as most files store colour
    return all(_is_noise(resized(one[n], half), resized(other[n], half), _CHROMA_NOISE) for n in (1, 2))


def differ_in_tone(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a change of warmth, contrast or brightness explains how two RGB arrays differ.

    Such a change may be fainter than the noise of compression at every single place, but it has one direction in all.
    """
    tones, change = _tones(first, second)
    terms = np.column_stack([np.ones(len(tones)), tones])
    explained = terms @ np.linalg.lstsq(terms, change, rcond=1e-4)[0]
    return bool(_rms(explained).max() > _ROUNDING + _rms(change - explained).max())


def differ_in_saturation(first: np.ndarray, second: np.ndarray) -> bool:
    """The same for saturation, which in a pale picture may change by less than a level."""
    colour, change = (values[:, 1:].ravel() for values in _tones(first, second))
    gain = colour @ change / max(colour @ colour, 1e-9)
    return bool(abs(gain) > _MOST_GAIN and _rms(gain * colour) > max(0.1, 0.7 * _rms(change - gain * colour)))


def _tones(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the difference of their brightness and two colours, in 24 x 24 areas."""
    areas = (resized(pixels.astype(np.float32), (24, 24)) for pixels in (first, second))
    one, other = (opencv().cvtColor(each, opencv().COLOR_RGB2YCrCb).reshape(-1, 3) - (0, 0.5, 0.5) for each in areas)
    return (one + other) / 2, other - one


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))


def _is_noise(one: np.ndarray, other: np.ndarray, noise: tuple[float, float]) -> bool:
    cv2 = opencv()
    difference = blurred(cv2.subtract(one, other, dtype=cv2.CV_32F), 1)
    areas = (-(-one.shape[1] // 32), -(-one.shape[0] // 32))
    if np.abs(resized(difference[::2, ::2], areas)).mean() > _MOST_SHIFT * noise[0] / _LUMA_NOISE[0]:
        return False
    # The lesser contrast of the two, so that a mark on a plain area does not excuse itself.
    contrast = np.minimum(*(_contrast(values) for values in (one, other)))
    excess = _square_maxima(np.abs(difference, out=difference)) / (noise[0] + noise[1] * contrast)
    usual = np.quantile(excess[contrast >= np.quantile(contrast, 0.9)], 0.5) if contrast.any() else 0.0
    usual = max(usual, np.median(excess[contrast > 16]) if (contrast > 16).any() else 0.0)
    return bool(excess.max() <= min(_MOST_ANYWHERE, _FLOOR + _TIMES_THE_USUAL * usual))


def _contrast(values: np.ndarray) -> np.ndarray:
    """The range of the values in each square and its neighbours."""
    cv2, around = opencv(), np.ones((3, 3), np.uint8)
    highest, lowest = (cv2.dilate(_square_maxima(each), around) for each in (values, ~values))
    return highest - (255 - lowest.astype(np.float32))


def _square_maxima(values: np.ndarray) -> np.ndarray:
    cv2 = opencv()
    rows = cv2.dilate(values, np.ones((_SQUARE, 1), np.uint8), anchor=(0, 0))[::_SQUARE]
    return cv2.dilate(rows, np.ones((1, _SQUARE), np.uint8), anchor=(0, 0))[:, ::_SQUARE]


@dataclass(frozen=True)
class Detail:
    """`agreement` is the share of the plainer picture's detail that the other has too, and `differing` that of all
    squares that differ. `unexplained` is the energy there that only the first has, and that only the second has.
    `covered` is the share of those that are plain only in the first, and only in the second.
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
    one, other, shared = map(_square_means, (a * a, b * b, a * b))
    likeness = (shared + _NOISE) / np.sqrt((one + _NOISE) * (other + _NOISE))
    agrees, in_both = likeness > 0.8, np.minimum(one, other) > _NOISE
    if not (agrees & in_both).any():
        return Detail(0, 1, (0, 0))
    gain = np.median(np.sqrt(other[agrees & in_both] / one[agrees & in_both]))
    one, other = one * gain, other / gain
    # The better the rest matches, the less it takes for a square to stand out.
    differs = 1 - likeness > min(0.3, 0.06 + 8 * (1 - np.median(likeness[in_both])))
    agreement = max(agrees[own > _NOISE].mean() for own in (one, other) if (own > _NOISE).any())
    left, right = (float(np.maximum(own - np.maximum(shared, 0), 0)[differs].sum()) for own in (one, other))
    hidden = [
        np.sum((own < 0.02 * _NOISE) & (rest > _NOISE)) / max(differs.sum(), 1)
        for own, rest in ((one, other), (other, one))
    ]
    return Detail(float(agreement), float(differs.mean()), (left, right), (hidden[0], hidden[1]), float(gain))


def _square_means(values: np.ndarray) -> np.ndarray:
    cv2, (height, width) = opencv(), values.shape
    whole = cv2.copyMakeBorder(values, 0, -height % _DETAIL_SQUARE, 0, -width % _DETAIL_SQUARE, cv2.BORDER_CONSTANT)
    return cv2.resize(
        whole, (whole.shape[1] // _DETAIL_SQUARE, whole.shape[0] // _DETAIL_SQUARE), interpolation=cv2.INTER_AREA
    )
