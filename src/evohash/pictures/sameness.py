"""Whether two pictures with one frame differ by no more than scaling and compression explain."""

import numpy as np

from evohash.pictures.aligning import blurred, opencv, resized

_CELL = 8

# A difference is measured in what compression may do at that place: some levels, and a share of the local contrast.
_LUMA_NOISE, _CHROMA_NOISE = (4.0, 0.08), (6.0, 0.2)
_MOST_ANYWHERE = 1.5
# Noise is spread over all detail, whereas an edit stands out from it.
_FLOOR, _TIMES_THE_USUAL = 0.4, 3.0
_MOST_SHIFT = 1.5  # in levels, on average over areas of 32 pixels a side
_MOST_GAIN, _ROUNDING = 0.03, 0.6  # of saturation, and in levels


def show_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """For RGB arrays of one shape."""
    cv2 = opencv()
    one, other = (cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)) for pixels in (first, second))
    if not _is_noise(one[0], other[0], _LUMA_NOISE, _CELL):
        return False
    half = (-(-first.shape[1] // 2), -(-first.shape[0] // 2))  # as most files store colour
    return all(_is_noise(resized(one[n], half), resized(other[n], half), _CHROMA_NOISE, _CELL) for n in (1, 2))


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


def _is_noise(one: np.ndarray, other: np.ndarray, noise: tuple[float, float], cell: int) -> bool:
    cv2 = opencv()
    difference = blurred(cv2.subtract(one, other, dtype=cv2.CV_32F), 1)
    areas = (-(-one.shape[1] // 32), -(-one.shape[0] // 32))
    if np.abs(resized(difference[::2, ::2], areas)).mean() > _MOST_SHIFT * noise[0] / _LUMA_NOISE[0]:
        return False
    # The lesser contrast of the two, so that a mark on a plain area does not excuse itself.
    contrast = np.minimum(*(_contrast(values, cell) for values in (one, other)))
    excess = _cell_maxima(np.abs(difference, out=difference), cell) / (noise[0] + noise[1] * contrast)
    usual = np.quantile(excess[contrast >= np.quantile(contrast, 0.9)], 0.5) if contrast.any() else 0.0
    usual = max(usual, np.median(excess[contrast > 16]) if (contrast > 16).any() else 0.0)
    return bool(excess.max() <= min(_MOST_ANYWHERE, _FLOOR + _TIMES_THE_USUAL * usual))


def _contrast(values: np.ndarray, cell: int) -> np.ndarray:
    """The range of the values in each cell and its neighbours."""
    cv2, around = opencv(), np.ones((3, 3), np.uint8)
    highest, lowest = (cv2.dilate(_cell_maxima(each, cell), around) for each in (values, ~values))
    return highest - (255 - lowest.astype(np.float32))


def _cell_maxima(values: np.ndarray, cell: int) -> np.ndarray:
    cv2 = opencv()
    rows = cv2.dilate(values, np.ones((cell, 1), np.uint8), anchor=(0, 0))[::cell]
    return cv2.dilate(rows, np.ones((1, cell), np.uint8), anchor=(0, 0))[:, ::cell]
