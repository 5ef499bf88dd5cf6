"""Signs that tell which of two files with the same picture was made from the other. Size and date often mislead."""

import io
from collections.abc import Sequence

import numpy as np
import scipy.fft

from evohash.pictures.aligning import opencv, resized
from evohash.pictures.loading import pillow

Steps = tuple[int, ...]

_SAMPLE_SIDE = 1024


def sharpness(pixels: np.ndarray) -> float:
    cv2 = opencv()
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.norm(cv2.Laplacian(grey, cv2.CV_16S), cv2.NORM_L1) / grey.size + 1


def blockiness(grey: np.ndarray, full_width: int) -> float:
    """How much larger the steps are at the edges of a JPEG's blocks than within them. About 1 without such blocks."""
    cv2, period = opencv(), round(8 * grey.shape[1] / full_width)
    if period < 2 or min(grey.shape) < 32:
        return 1.0
    ratios = []
    for values in (grey, cv2.transpose(grey)):
        steps = cv2.reduce(np.minimum(cv2.absdiff(values[1:], values[:-1]), 16), 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
        phases = [steps[phase::period].mean() + 0.3 for phase in range(period)]
        ratios.append(max(phases) / np.mean(phases))
    return float(min(ratios))


def mean_gap(first: np.ndarray, second: np.ndarray) -> float:
    return float(opencv().norm(first, second, opencv().NORM_L1) / first.size)


def may_be_saved_from(jpeg: np.ndarray, steps: Steps, source: np.ndarray) -> bool:
    """Whether saving the grey `source` with a JPEG's quantisation `steps` changes it as much as that JPEG differs."""
    jpeg, source = _middle(jpeg), _middle(source)
    return _is_within(_gaps(source, jpeg), _gaps(source, _saved(source, steps)))


def may_share_a_source(jpegs: Sequence[np.ndarray], steps: Sequence[Steps]) -> bool:
    """Whether the losses of two grey JPEGs together explain how they differ."""
    first, second = map(_middle, jpegs)
    return _is_within(_gaps(first, second), np.hypot(_fresh_loss(first, steps[0]), _fresh_loss(second, steps[1])))


def reproducible(jpegs: Sequence[np.ndarray], steps: Sequence[Steps]) -> int | None:
    """Which of two grey JPEGs results, almost exactly, from saving the other. That one holds nothing of its own."""
    misses = []
    for own, other, own_steps in zip(jpegs, jpegs[::-1], steps, strict=True):
        jpeg, source = _middle(own), _middle(other)
        misses.append(mean_gap(_saved(source, own_steps), jpeg) / max(mean_gap(source, jpeg), 1e-9))
    return int(np.argmin(misses)) if min(misses) < 0.5 and misses[0] != misses[1] else None


def bears_traces_of(grey: np.ndarray, jpeg: np.ndarray, steps: Steps) -> bool:
    """Whether a picture is nearer to a JPEG than that JPEG's source can have been."""
    grey, jpeg = _middle(grey), _middle(jpeg)
    return bool(mean_gap(grey, jpeg) < 0.9 * _fresh_loss(grey, steps)[0])


def _gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of single pixels, and of squares of 4 x 4, which compression changes much less than added noise does."""
    difference = opencv().subtract(first, second, dtype=opencv().CV_32F)
    squares = resized(difference, (-(-first.shape[1] // 4), -(-first.shape[0] // 4)))
    return np.array([np.abs(difference).mean(), np.abs(squares).mean()])


def _is_within(gaps: np.ndarray, losses: np.ndarray) -> bool:
    return bool((gaps <= 1.2 * losses + (0.1, 0.2)).all())


def _fresh_loss(grey: np.ndarray, steps: Steps) -> np.ndarray:
    """Off the grid of its blocks, since a JPEG that is saved again as it was loses nothing."""
    return _gaps(moved := np.roll(grey, 3, (0, 1)), _saved(moved, steps))


def _saved(grey: np.ndarray, steps: Steps) -> np.ndarray:
    baseline = [min(step, 255) for step in steps]  # of larger ones, libjpeg warns on standard error
    pillow().fromarray(grey).save(file := io.BytesIO(), "JPEG", qtables=[baseline])
    return np.asarray(pillow().open(file))


def surplus_detail(large: np.ndarray, scale: float) -> float:
    """How strong the detail is that a copy `scale` times smaller must lack, as a share of what it can still hold.

    About 0.35 in a photo, and 0.15 in an enlargement of that copy.
    """
    if scale > 3:
        large, scale = resized(large, (round(large.shape[1] * 3 / scale), round(large.shape[0] * 3 / scale))), 3
    power = scipy.fft.dctn(_middle(large).astype(np.float32), norm="ortho") ** 2
    frequency = np.maximum.outer(*(np.arange(side, dtype=np.float32) * scale / side for side in power.shape))
    held, beyond = (power[(low <= frequency) & (frequency < high)] for low, high in ((0.5, 0.7), (1, 1.4)))
    return float(np.sqrt(beyond.mean() / held.mean())) if held.any() and beyond.size else 1.0


def _middle(grey: np.ndarray) -> np.ndarray:
    """It begins where a JPEG's block does."""
    top, left = (max(side - _SAMPLE_SIDE, 0) // 16 * 8 for side in grey.shape)
    return np.ascontiguousarray(grey[top : top + _SAMPLE_SIDE, left : left + _SAMPLE_SIDE])
