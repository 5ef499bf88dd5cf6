"""The look at two pictures themselves: are they one picture, is one an edit of the other, or neither?"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from evohash.pictures.aligning import blurred, covered, opencv, refined, resized, warped
from evohash.pictures.glances import TURNS, inside_borders, turn_matrix, turned
from evohash.pictures.loading import RAW, Picture
from evohash.pictures.origins import (
    bears_traces_of,
    blockiness,
    may_be_saved_from,
    may_share_a_source,
    mean_gap,
    reproducible,
    sharpness,
    surplus_detail,
)
from evohash.pictures.sameness import compare_detail, differ_in_saturation, differ_in_tone, show_the_same
from evohash.runtime.locks import cached

LEAST_SIDE = 1000  # a larger picture is reduced, but no further than this

_MOST_SIDE = 2500
_ROUNDING_GAP = 1.0  # in levels
_ALIGNING_PIXELS = 30_000
_COMPARING_PIXELS = 300_000
_READING_PIXELS = 2_100_000
_CORNERS = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]], float)
_TURNED_CORNERS = np.array([turn_matrix(turn) @ _CORNERS for turn in TURNS])


@dataclass(frozen=True)
class Verdict:
    """`changes` name what differs. `lesser` is 0 or 1 if that picture is clearly the softer or the derived one.

    The rest is for two that are the same. `gap` is their mean difference in levels. `is_independent` says of each that
    it cannot be the other, saved again. `surplus` is the `surplus_detail` of the one with more pixels.
    """

    is_same: bool
    changes: tuple[str, ...]
    lesser: int | None = None
    gap: float = 0.0
    is_independent: tuple[bool, ...] = (False, False)
    surplus: float = 1.0

    def reversed(self) -> "Verdict":
        lesser = None if self.lesser is None else 1 - self.lesser
        return replace(self, lesser=lesser, is_independent=self.is_independent[::-1])


class Shown:
    """A decoded picture, with the grey one that most steps use."""

    def __init__(self, load: Callable[[int], Picture], least_side: int = LEAST_SIDE) -> None:
        picture, self._load = load(least_side), load
        self.pixels, self.size, self.taken = np.asarray(picture.image), (picture.width, picture.height), picture.taken
        self.steps, self.is_lossless, self._is_raw = picture.steps, picture.is_lossless, picture.extra == RAW
        self.grey = opencv().cvtColor(self.pixels, opencv().COLOR_RGB2GRAY)

    @property
    def is_reduced(self) -> bool:
        return self.grey.shape[::-1] != self.size

    def enlarged(self, least_side: int) -> "Shown":
        return Shown(self._load, least_side) if self.is_reduced and min(self.grey.shape) < least_side else self

    @cached
    def colours(self) -> np.ndarray:
        return resized(self.pixels, (96, 96)).astype(np.float32)

    @cached
    def box(self) -> np.ndarray:
        """What lies inside any plain border: its left, top, right and bottom as shares of the picture."""
        step = max(1, min(self.grey.shape) // 200)
        return np.divide(inside_borders(sample := self.grey[::step, ::step]), sample.shape[::-1] * 2)

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """1 within the `box`, for the picture at that size."""
        mask, (left, top, right, bottom) = np.zeros(shape, np.uint8), np.rint(self.box * (shape[::-1] * 2)).astype(int)
        mask[top:bottom, left:right] = 1
        return mask

    @cached
    def is_drawn(self) -> bool:
        """Whether much of it has exactly one tone or that of paper, as pages and screenshots have and photos seldom."""
        if self._is_raw:
            return False
        sample = self.grey[::4, ::4]
        counts = np.bincount(sample[self.mask(sample.shape) > 0], minlength=256)
        paper = np.convolve(counts[160:], np.ones(24, int)).max()
        return bool(np.sort(counts)[-3:].sum() > 0.4 * counts.sum() or paper > 0.7 * counts.sum())


def nearest_turn(placement: np.ndarray) -> tuple[int, float]:
    """The turn that a placement most resembles, and how far it moves a corner from there, as a share of the frame."""
    gaps = np.abs(_TURNED_CORNERS - placement @ _CORNERS)
    turn = int((gaps**2).sum(axis=(1, 2)).argmin())
    return turn, float(gaps[turn].max())


def may_share_a_frame(placement: np.ndarray) -> bool:
    return nearest_turn(placement)[1] < 0.04


def may_be_a_copy(placement: np.ndarray) -> bool:
    """One that is turned or mirrored is not: its owner may have put it right, and nothing tells which is."""
    return may_share_a_frame(placement) and nearest_turn(placement)[0] == 0


def compare(first: Shown, second: Shown, placement: np.ndarray) -> Verdict | None:
    """`placement` says roughly where the second lies in the first."""
    if not (first.taken.startswith(second.taken) or second.taken.startswith(first.taken)):  # two shots
        return Verdict(True, ()) if np.array_equal(first.pixels, second.pixels) else None
    if may_share_a_frame(placement) and (verdict := _as_one_picture(first, second, nearest_turn(placement)[0])):
        return verdict
    is_level = nearest_turn(placement)[1] < 0.01 and first.size == second.size
    if is_level and (first.is_drawn or second.is_drawn) and not _is_recoloured(first, second, placement):
        return None
    if abs(np.linalg.det(placement)) <= 1:
        return _as_an_edit(first, second, placement)
    verdict = _as_an_edit(second, first, np.linalg.inv(placement))
    return verdict and verdict.reversed()


def _turn_names(turn: int) -> list[str]:
    return [] if not turn else ["mirrored"] if turn.bit_count() % 2 else ["turned"]


def _as_one_picture(first: Shown, second: Shown, turn: int) -> Verdict | None:
    size = second.size[::-1] if turn & 1 else second.size
    (width, height), large = sorted([first.size, size])
    if abs(width * large[1] - height * large[0]) > 1.01 * max(large):  # more than rounding to whole pixels
        return None
    if (arrays := _if_the_same(first, second, turn)) is None:
        return None
    resizing = ("resized",) * (size != first.size)
    if turn:
        return Verdict(False, (*_turn_names(turn), *resizing))
    if differ_in_tone(first.colours, second.colours) or differ_in_saturation(first.colours, second.colours):
        return Verdict(False, (*resizing, "recoloured"))
    # Reducing hides a single character, a retouched spot, and which of two was saved from the other.
    if (size == first.size or first.is_drawn or second.is_drawn) and not np.array_equal(*arrays):
        closer = [shown.enlarged(min(width, height, _MOST_SIDE)) for shown in (first, second)]
        if closer != [first, second] and (arrays := _if_the_same(closer[0], closer[1], turn)) is None:
            return None
        first, second = closer
    verdict = Verdict(True, resizing, _lower(*map(sharpness, arrays), share=0.75), mean_gap(*arrays))
    if resizing:
        return replace(verdict, surplus=_surplus(first, second))
    return _with_origins(verdict, first, second) if verdict.gap else verdict


def _if_the_same(first: Shown, second: Shown, turn: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Their pixels in one turn and size."""
    arrays = first.pixels, np.ascontiguousarray(turned(second.pixels, turn))
    common = min(pixels.shape[1::-1] for pixels in arrays)
    one, other = (resized(pixels, common) for pixels in arrays)
    return (one, other) if np.array_equal(one, other) or show_the_same(one, other) else None


def _surplus(first: Shown, second: Shown) -> float:
    small, large = sorted([first, second], key=lambda shown: min(shown.size))
    if (needed := round(1.15 * min(small.size))) > min(*large.size, _MOST_SIDE):
        return 1.0
    grey = large.enlarged(needed).grey
    return surplus_detail(grey, min(grey.shape) / min(small.size))


def _with_origins(verdict: Verdict, first: Shown, second: Shown) -> Verdict:
    """For two of one size that differ a little."""
    greys, steps = (first.grey, second.grey), (first.steps, second.steps)
    is_whole, retouched = not (first.is_reduced or second.is_reduced), Verdict(False, ("retouched",))
    share_a_grid = all(steps) and is_whole
    if share_a_grid and (copy := reproducible(greys, steps)) is not None:
        return replace(verdict, lesser=copy)

    def is_saved_from_the_other(number: int) -> bool | None:
        if steps[number] and is_whole:
            return may_be_saved_from(greys[number], steps[number], greys[1 - number])
        return False if (first, second)[number].is_lossless else None

    saved = [is_saved_from_the_other(number) for number in range(2)]
    has_one_source = all(steps) and False in saved and may_share_a_source(greys, steps)
    lesser = _lower(*(1 / blockiness(shown.grey, shown.size[0]) for shown in (first, second)), share=0.85)
    coarser = _lower(*(1 / sum(each) for each in steps), share=0.85) if share_a_grid else None
    rough = coarser if lesser is None else lesser
    if share_a_grid and rough is not None and coarser != 1 - rough:
        # Its own blocks are no sign that it came second: noise or another edit may hide them in the other.
        if bears_traces_of(greys[1 - rough], greys[rough], steps[rough]):
            return replace(verdict, lesser=1 - rough) if saved[1 - rough] or verdict.gap < _ROUNDING_GAP else retouched
        if not (saved[rough] or has_one_source):
            return retouched
    if lesser is None and saved.count(True) == 1:
        lesser = saved.index(True)
    if lesser is None and verdict.lesser is not None:  # nothing tells a blurred copy's original from a sharpened one's
        return retouched
    is_independent = tuple(each is False and not has_one_source for each in saved)
    if share_a_grid and all(is_independent):
        return replace(verdict, lesser=None, is_independent=is_independent)
    return replace(verdict, lesser=coarser if lesser is None else lesser, is_independent=is_independent)


def _lower(first: float, second: float, *, share: float) -> int | None:
    return 0 if first < share * second else 1 if second < share * first else None


def _at_one_scale(holder: np.ndarray, part: np.ndarray, placement: np.ndarray, most: int) -> list[np.ndarray]:
    """The two grey arrays, reduced until the part and its place in the holder have equal pixels: at most `most`."""
    area = abs(np.linalg.det(placement))
    pixels = min(most, part.size, holder.size * area)

    def reduced(grey: np.ndarray, wanted: float) -> np.ndarray:
        width, height = (max(1, round(side * (wanted / grey.size) ** 0.5)) for side in grey.shape[::-1])
        return resized(grey, (width, height))

    return [reduced(holder, pixels / area), reduced(part, pixels)]


def _as_an_edit(holder: Shown, part: Shown, placement: np.ndarray) -> Verdict | None:
    wide, own = _at_one_scale(holder.grey, part.grey, placement, _COMPARING_PIXELS)
    small = _at_one_scale(wide, own, placement, _ALIGNING_PIXELS)
    for _ in range(2):  # again if it has moved far, since the first pass may then have seen a border
        before, (likeness, placement) = placement, refined(small[0], small[1], placement, steps=10)
        if likeness < 0.6 or np.abs((placement - before) @ _CORNERS).max() < 0.01:
            break
    if likeness < 0.6 or (changes := _geometry(holder, part, placement)) is None:
        return None
    beyond = _beyond(small[0], small[1], np.linalg.inv(placement)), _beyond(small[1], small[0], placement)
    if beyond == ("more", "more") or (
        {"border", "background"}.isdisjoint(beyond) and _is_panned(holder, part, placement)
    ):  # two shots
        return None
    turn, gap = nearest_turn(placement)
    valid = covered(wide.shape, placement, own.shape)
    if not may_share_a_frame(placement):  # one's border may lie over the other's picture
        valid &= part.mask(own.shape) & warped(holder.mask(wide.shape), placement, own.shape)
    detail = compare_detail(warped(wide, placement, own.shape), own, valid)
    if detail.is_of_one_picture and part.is_drawn and gap < 0.002 and part.grey.size > _COMPARING_PIXELS:
        # Pages and screenshots may differ in a single character.
        wide, own = _at_one_scale(holder.grey, part.grey, turn_matrix(turn), _READING_PIXELS)
        detail = compare_detail(warped(wide, turn_matrix(turn), own.shape), own, np.ones_like(own))
    # On a page or a screenshot, a mark is another line of text, and so another picture.
    if not (detail.is_alike_everywhere if holder.is_drawn and part.is_drawn else detail.is_of_one_picture):
        return None

    is_recoloured = _is_recoloured(holder, part, placement)
    marked = lesser = None if is_recoloured else detail.marked  # a change of tone burns detail out
    if "more" in beyond:
        changes, lesser = [*changes, "cropped"], 1 - beyond.index("more")
    elif "border" in beyond and "tilted" not in changes:
        changes, lesser = [*changes, "bordered"], beyond.index("border")
    elif "background" in beyond and "tilted" not in changes:  # it may also be a border of the background's colour
        changes, lesser = [*changes, "cropped"], None
    changes += ["recoloured"] * is_recoloured + ["marked"] * (marked is not None)
    is_explained = set(changes) - {"turned", "mirrored"}
    if not is_explained and holder.is_drawn and part.is_drawn:
        return None
    return Verdict(False, tuple(changes if is_explained else [*changes, "retouched"]), lesser)


def _is_panned(holder: Shown, part: Shown, placement: np.ndarray) -> bool:
    """Whether the frame has moved but kept its size, if only by a few pixels, as no edit moves it."""
    moved = np.abs((placement @ [0.5, 0.5, 1])[:2] - 0.5)
    is_moved = moved.max() > 0.001 and (moved * holder.size).max() > 1
    return bool(holder.size == part.size and is_moved and abs(abs(np.linalg.det(placement)) - 1) < moved.max())


def _beyond(own: np.ndarray, other: np.ndarray, placement: np.ndarray) -> str:
    """What a picture that is placed in another shows beyond its frame.

    That is "nothing", a plain "border", the plain "background" that also lies inside the frame, or "more".
    """
    cv2, square = opencv(), np.ones((3, 3), np.uint8)
    inside = covered(other.shape, placement, own.shape)
    outside = own[cv2.dilate(inside, square) == 0].astype(np.int16)
    if outside.size <= 0.002 * own.size:
        return "nothing"
    if np.mean(np.abs(outside - np.median(outside)) <= 3) <= 0.75:
        return "more"
    steps = cv2.morphologyEx(own, cv2.MORPH_GRADIENT, square)[inside > cv2.erode(inside, square)]
    return "background" if steps.size and np.median(steps) <= 3 else "border"


def _geometry(holder: Shown, part: Shown, placement: np.ndarray) -> list[str] | None:
    """The names of the changes, or None for a shear, which a change of viewpoint gives and an edit does not."""
    axes = placement[:2, :2] * np.array(holder.size)[:, None] / part.size
    lengths = np.linalg.norm(axes, axis=0)
    units = axes / lengths
    if abs(units[:, 0] @ units[:, 1]) > 0.02:
        return None
    turn = int(np.argmax([np.sum(turn_matrix(turn)[:2, :2] * units) for turn in TURNS]))
    is_tilted, is_stretched = bool(np.abs(units).min() > 0.008), bool(lengths.max() > 1.025 * lengths.min())
    return _turn_names(turn) + ["tilted"] * is_tilted + ["stretched"] * is_stretched


def _is_recoloured(holder: Shown, part: Shown, placement: np.ndarray) -> bool:
    """Whether the colour differs over more of the picture than a mark would cover."""
    seen = warped(holder.colours, placement, part.colours.shape)
    gaps = np.abs(blurred(seen - part.colours, 3)).max(axis=2)
    inside = covered(holder.colours.shape, placement, gaps.shape) > 0
    if inside.all() and not part.is_drawn and differ_in_saturation(seen, part.colours):
        return True
    return bool(inside.any() and np.quantile(gaps[inside], 0.7) > 5)
