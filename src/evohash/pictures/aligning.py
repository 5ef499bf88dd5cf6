"""Where one picture lies in another: a search over crops and turns, then OpenCV's ECC (Evangelidis and Psarakis, 2008).

A *placement* is a 3 x 3 matrix. It takes a point (x, y, 1) of the part to the holder, each being the unit square.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from evohash.pictures.glances import SIDE, TURNS, Glance, turn_matrix, turned
from evohash.runtime.extras import require

# Correlations of two glances: as they are, at the best window, and once they are aligned.
_SURE_PLAIN_LIKENESS, _LEAST_PLAIN_LIKENESS, _LEAST_ROUGH_LIKENESS, _LEAST_LIKENESS = 0.98, 0.65, 0.77, 0.7
_LEAST_FRAME_LIKENESS = 0.9
_GRID = 8
_RIM = 0.05
_PROBE = (0.1, 0.8)  # the start and length of the part's middle, which is looked for in the holder
_WINDOW_LENGTHS = (0.45, 0.5, 0.56, 0.63, 0.71, 0.8, 0.9)


@cache
def opencv() -> Any:
    return require("cv2", "images", "Comparing pictures")


def likely_placements(holder: Glance, parts: Sequence[Glance]) -> list[tuple[float, np.ndarray] | None]:
    """For each part that seems to show all or most of the holder, how alike they are, and its placement.

    Two that are alike without any aligning have a likeness above 1.
    """
    views = np.array([[turned(part.pixels, turn) for turn in TURNS] for part in parts], np.float32)
    plain = _edges(views) @ _edges(holder.pixels.astype(np.float32))
    found: list[tuple[float, np.ndarray] | None] = []
    for part, alike, rough, choice in zip(parts, plain, *_rough_placements(holder, views), strict=True):
        with_borders, frame_turn = _frame_likeness(holder, part)
        if with_borders >= _SURE_PLAIN_LIKENESS:
            found.append((1 + with_borders, turn_matrix(frame_turn)))
            continue
        turn = _best_turn(alike)
        likeness, placement = 0.0, turn_matrix(turn)
        if alike[turn] >= _SURE_PLAIN_LIKENESS:
            likeness = 1 + float(alike[turn])
        elif rough >= _LEAST_ROUGH_LIKENESS:
            likeness, placement = _refined_at_a_glance(holder, part, _placement_of(choice))
        elif alike[turn] >= _LEAST_PLAIN_LIKENESS:  # something covers the middle
            likeness, placement = _refined_at_a_glance(holder, part, placement)
        if likeness >= _LEAST_LIKENESS:
            found.append((likeness, box_matrix(holder.box) @ placement @ np.linalg.inv(box_matrix(part.box))))
        else:
            found.append((with_borders, turn_matrix(frame_turn)) if with_borders >= _LEAST_FRAME_LIKENESS else None)
    return found


def _best_turn(alike: np.ndarray) -> int:
    return int(np.argmax(alike >= alike.max() - 1e-4))  # a symmetric picture is not turned


def _frame_likeness(holder: Glance, part: Glance) -> tuple[float, int]:
    """How alike two pictures are with their borders left on, if they have any, and in which turn."""
    if not (holder.has_border or part.has_border):
        return 0.0, 0
    alike = _edges(np.array([turned(part.frame, turn) for turn in TURNS])) @ _edges(holder.frame)
    return float(alike.max()), _best_turn(alike)


def _edges(pixels: np.ndarray) -> np.ndarray:
    """A unit vector of the steps between 16 x 16 blocks, along the last two axes."""
    means = np.repeat(np.eye(16, dtype=np.float32), pixels.shape[-1] // 16, axis=1) * 16 / pixels.shape[-1]
    blocks = means @ pixels @ means.T
    steps = np.concatenate([np.diff(blocks, axis=axis).reshape(*blocks.shape[:-2], -1) for axis in (-1, -2)], axis=-1)
    return steps / np.sqrt(np.sum(steps * steps, axis=-1, keepdims=True) + 1e-6)


def _rough_placements(holder: Glance, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each part, the best correlation of slopes over all windows and turns, and the number of that choice."""
    windows = _slopes(holder.pixels[None], _windows())[0]
    probes = _slopes(views.reshape(-1, SIDE, SIDE), (_PROBE,))[:, 0]
    likeness = (probes @ windows.T).reshape(len(views), -1)
    return likeness.max(axis=1), likeness.argmax(axis=1)


def _placement_of(choice: int) -> np.ndarray:
    turn, row, column = np.unravel_index(choice, (len(TURNS), len(_windows()), len(_windows())))
    (top, height), (left, width), (start, length) = _windows()[row], _windows()[column], _PROBE
    probe = box_matrix((start, start, start + length, start + length))
    return box_matrix((left, top, left + width, top + height)) @ np.linalg.inv(probe) @ turn_matrix(int(turn))


def _refined_at_a_glance(holder: Glance, part: Glance, placement: np.ndarray) -> tuple[float, np.ndarray]:
    for side, steps, least in ((SIDE // 2, 8, 0.55), (SIDE, 4, 0)):
        wide, own = (resized(glance.pixels, (side, side)) for glance in (holder, part))
        likeness, placement = refined(wide, own, placement, steps=steps)
        if likeness < least:
            break
    return likeness, placement


def refined(holder: np.ndarray, part: np.ndarray, placement: np.ndarray, *, steps: int) -> tuple[float, np.ndarray]:
    """How well two grey arrays correlate and the placement that is best for that, or 0 and the one given."""
    cv2, (height, width) = opencv(), part.shape
    seen, own = _texture(warped(holder.astype(np.float32), placement, part.shape)), _texture(part)
    left, top = round(_RIM * width), round(_RIM * height)  # where a border or the holder's end may show
    inner = np.ascontiguousarray(own[top : height - top, left : width - left])
    start = np.array([[1, 0, left], [0, 1, top]], np.float32)
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 3e-4)
    try:
        likeness, warp = cv2.findTransformECC(inner, seen, start, cv2.MOTION_AFFINE, until, None, 1)
    except cv2.error:  # its way to say that the two have nothing in common
        return 0.0, placement
    if not 0.5 < np.linalg.det(warp[:, :2]) < 2:
        return 0.0, placement
    step = np.vstack([warp, [0, 0, 1]]) @ box_matrix((-left, -top, 1 - left, 1 - top))
    return likeness, placement @ np.linalg.inv(_to_pixels(part.shape)) @ step @ _to_pixels(part.shape)


def warped(holder: np.ndarray, placement: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """What the holder shows in the frame of a part of that shape."""
    cv2, matrix = opencv(), _in_pixels(placement, holder.shape, shape)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(holder, matrix, (shape[1], shape[0]), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def covered(holder_shape: tuple[int, ...], placement: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """1 where the part lies within the holder, else 0."""
    cv2, matrix = opencv(), _in_pixels(placement, holder_shape, shape)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(np.ones(holder_shape[:2], np.uint8), matrix, (shape[1], shape[0]), flags=flags)


def _texture(grey: np.ndarray) -> np.ndarray:
    """Detail divided by the local contrast, so that neither a change of tone nor a bold mark decides an alignment."""
    fine = blurred(grey.astype(np.float32), 0.8)
    detail = fine - blurred(fine, 3)
    return detail / np.sqrt(blurred(detail * detail, 3) + 0.1 * np.mean(detail * detail) + 0.25)


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * round(2.5 * sigma) + 1
    return opencv().GaussianBlur(values, (side, side), sigma)


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`size` is the width and the height."""
    cv2 = opencv()
    while all(own % 2 == 0 and own >= 2 * wanted for own, wanted in zip(pixels.shape[1::-1], size, strict=True)):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # far quicker than any other
    if pixels.shape[1::-1] == size:
        return pixels
    grows = size[0] > pixels.shape[1] or size[1] > pixels.shape[0]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR if grows else cv2.INTER_AREA)


def box_matrix(box: Any) -> np.ndarray:
    left, top, right, bottom = box
    return np.array([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]], float)


def _in_pixels(placement: np.ndarray, holder_shape: tuple[int, ...], part_shape: tuple[int, ...]) -> np.ndarray:
    """The 2 x 3 matrix that OpenCV takes."""
    return (_to_pixels(holder_shape) @ placement @ np.linalg.inv(_to_pixels(part_shape)))[:2]


def _to_pixels(shape: tuple[int, ...]) -> np.ndarray:
    return box_matrix((-0.5, -0.5, shape[1] - 0.5, shape[0] - 0.5))


@cache
def _windows() -> tuple[tuple[float, float], ...]:
    """Starts and lengths along one axis, about a tenth of their length apart."""
    return tuple(
        (float(start), length)
        for length in _WINDOW_LENGTHS
        for start in np.linspace(0, 1 - length, 2 * round(5 * (1 - length) / length) + 1)
    )


@cache
def _samplers(windows: tuple[tuple[float, float], ...]) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that take a line of pixels to the means of each window's parts, and to the steps between those."""
    starts, lengths = np.array(windows).T[..., None, None]
    centres = starts + lengths * (np.arange(_GRID)[:, None] + 0.5) / _GRID
    weights = np.exp(-2 * (((np.arange(SIDE) + 0.5) / SIDE - centres) * _GRID / lengths) ** 2)
    weights = np.where(weights < 1e-6, 0, weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
    return weights.reshape(-1, SIDE), np.diff(weights, axis=1).reshape(-1, SIDE)


def _slopes(pixels: np.ndarray, windows: tuple[tuple[float, float], ...]) -> np.ndarray:
    """From (pictures, y, x) to a unit vector for each picture and each pair of windows."""
    (means, steps), values, count = _samplers(windows), pixels.astype(np.float32), len(windows)
    down, across = steps @ values @ means.T, means @ values @ steps.T
    slopes = np.empty((len(pixels), count, count, 2, _GRID - 1, _GRID), np.float32)
    slopes[:, :, :, 0] = down.reshape(-1, count, _GRID - 1, count, _GRID).transpose(0, 1, 3, 2, 4)
    slopes[:, :, :, 1] = across.reshape(-1, count, _GRID, count, _GRID - 1).transpose(0, 1, 3, 4, 2)
    vectors = slopes.reshape(len(pixels), count * count, -1)
    vectors /= np.sqrt(np.einsum("pwd,pwd->pw", vectors, vectors) + 1e-2)[..., None]
    return vectors
