"""The second step of finding duplicates: looking at the candidates themselves, and no more of them than needed."""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

from evohash.pictures.aligning import likely_placements
from evohash.pictures.comparing import Shown, Verdict, compare, may_be_a_copy
from evohash.pictures.folders import picture_path, reason_of, sha256_of, shows_every_change, version_of
from evohash.pictures.holdings import Holdings
from evohash.pictures.loading import UnreadablePictureError, load_holdings, load_picture
from evohash.pictures.remembering import Memory
from evohash.runtime.extras import MissingExtraError

Result = TypeVar("Result")

MOST_REFUSALS = 3

_DECODED_PIXELS = 40_000_000


class _UnreadableError(Exception):
    pass


class Examiner:
    """Verdicts on the pairs within a set of contents. `versions` gives the ids and versions of their files."""

    def __init__(self, memory: Memory, versions: Mapping[int, Mapping[str, str]]) -> None:
        self._memory, self.unreadable = memory, dict[str, str]()
        self.files = files = {number: own for number in versions if (own := self._unchanged(number, versions[number]))}
        ranked = sorted(each for number in files for each in memory.candidates(number) if each[2] in files)
        self._placements = {(first, second): placement for _, first, second, placement in ranked}
        self._verdicts = {pair: verdict for number in files for pair, verdict in memory.verdicts(number).items()}
        self._decoded: OrderedDict[int, Shown] = OrderedDict()
        self.partners: dict[int, list[int]] = {number: [] for number in files}

    def _unchanged(self, number: int, versions: Mapping[str, str]) -> dict[str, os.stat_result]:
        """A file may change during a long run. Where its dates would not tell, its bytes are read again."""
        found = {}
        for id, version in versions.items():
            with suppress(OSError):
                is_current = version_of(facts := (path := picture_path(id)).stat()) == version
                if is_current and (shows_every_change(facts) or self._memory.number_of(sha256_of(path)) == number):
                    found[id] = facts
                    continue
            self.unreadable[id] = "it has changed since it was read. The next run reads it again"
            self._memory.put_file(id, "", "")
        return found

    def groups(self) -> list[list[Sequence[int]]]:
        """The sets of contents that verdicts connect, each split into those that seem to be the same picture."""
        related, same, refusals = DisjointSet(self.files), DisjointSet(self.files), Counter[int]()
        for pair, placement in self._placements.items():
            is_settled = same.connected(*pair) or (related.connected(*pair) and not may_be_a_copy(placement))
            # Among many pictures of one layout, the likeliest few tell whether there is a copy.
            if is_settled or min(refusals[number] for number in pair) >= MOST_REFUSALS:
                continue
            if not (verdict := self.verdict(*pair)):
                refusals.update(() if related.connected(*pair) else pair)
                continue
            related.merge(*pair)
            if verdict.is_same:
                same.merge(*pair)
            self.partners[pair[0]].append(pair[1])
            self.partners[pair[1]].append(pair[0])
        groups: dict[int, list[Sequence[int]]] = {}
        for numbers in map(sorted, same.subsets()):
            groups.setdefault(related[numbers[0]], []).append(numbers)
        return list(groups.values())

    def verdict(self, first: int, second: int) -> Verdict | None:
        if first > second:
            verdict = self.verdict(second, first)
            return verdict and verdict.reversed()
        if (first, second) not in self._verdicts:
            try:
                self._verdicts[first, second] = self._look(first, second)
            except _UnreadableError:
                return None
            self._memory.put_verdict((first, second), self._verdicts[first, second])
        return self._verdicts[first, second]

    def holdings(self, number: int) -> Holdings:
        if (holdings := self._memory.holdings(number)) is None:
            try:
                holdings = self._read(number, load_holdings)
            except _UnreadableError:
                return {str(number): "parts that cannot be read"}
            self._memory.put_holdings(number, holdings)
        return holdings

    def release_pictures(self) -> None:
        """They refer back to the examiner, so they would wait for the garbage collector."""
        self._decoded.clear()

    def _look(self, first: int, second: int) -> Verdict | None:
        if (placement := self._placements.get((first, second))) is None:
            one, other = self._memory.glance(first), self._memory.glance(second)
            if found := likely_placements(one, [other])[0]:
                placement = found[1]
            elif found := likely_placements(other, [one])[0]:
                verdict = compare(self._shown(second), self._shown(first), found[1])
                return verdict and verdict.reversed()
            else:
                return None
        return compare(self._shown(first), self._shown(second), placement)

    def _shown(self, number: int) -> Shown:
        shown = self._decoded.pop(number, None) or Shown(lambda side: self._read(number, load_picture, side))
        self._decoded[number] = shown
        while sum(each.grey.size for each in self._decoded.values()) > _DECODED_PIXELS and len(self._decoded) > 2:
            self._decoded.popitem(last=False)
        return shown

    def _read(self, number: int, read: Callable[..., Result], *arguments: int) -> Result:
        id, facts = next(iter(self.files[number].items()))
        if id not in self.unreadable:
            try:
                result = read(picture_path(id), *arguments)
                if version_of(picture_path(id).stat()) == version_of(facts):
                    return result
                self.unreadable[id] = "changed while it was read"
            except (UnreadablePictureError, MissingExtraError, OSError) as error:
                self.unreadable[id] = reason_of(error)
        raise _UnreadableError
