"""Which files of a group to keep. A file may go only if a look at it and at one that stays found the same picture."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evohash.pictures import raw
from evohash.pictures.comparing import Verdict
from evohash.pictures.confirming import Examiner
from evohash.pictures.folders import is_in_a_bin, picture_path
from evohash.pictures.remembering import Content

BEST, LINK, SAME_BYTES, SAME_PICTURE, EDITED = "best", "link", "same bytes", "same picture", "edited"

_UNSEEN_GAP = 1.5  # in grey levels
_NO_SURPLUS, _THIN_SURPLUS = 0.15, 0.3


@dataclass(frozen=True)
class Copy:
    """One file of a group of duplicates. It serves wherever a path does. See docs/reference/pictures.md."""

    id: str
    keep: bool
    kind: str
    copy_of: str | None = None
    changes: tuple[str, ...] = ()
    kept_because: str | None = None
    frees: int = 0

    def __fspath__(self) -> str:
        return os.fspath(picture_path(self.id))

    def __str__(self) -> str:
        return self.id


@dataclass(frozen=True)
class Stored:
    """Bytes on a disk, and the ids that name them: the best first, symbolic links last."""

    ids: list[str]
    facts: os.stat_result
    content: Content

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def is_secure(self) -> bool:
        """Whether it can be relied on to keep a picture."""
        return not any(_weaknesses(self.id)[:2])

    @property
    def bytes_freed(self) -> int:
        """Nothing is freed while another hard link remains."""
        names = {os.path.realpath(path) for path in map(picture_path, self.ids) if not path.is_symlink()}
        return self.facts.st_size if len(names) >= max(self.facts.st_nlink, 1) else 0


def stored_files(content: Content, files: Mapping[str, os.stat_result]) -> list[Stored]:
    """The files with one content, best first, without counting links twice."""
    names: dict[Any, list[str]] = {}
    for id in sorted(files, key=lambda id: (_weaknesses(id), files[id].st_mtime_ns, len(id), id)):
        # A share that is mounted twice is two devices, and some network drives give every file the number 0.
        facts = files[id]
        names.setdefault((facts.st_ctime_ns, facts.st_ino or os.path.realpath(picture_path(id))), []).append(id)
    return [Stored(ids, files[ids[0]], content) for ids in names.values()]


def _weaknesses(id: str) -> tuple[bool, bool, bool]:
    path = picture_path(id)
    return is_in_a_bin(real := path.resolve()), path.is_symlink(), real != path


def advise(pictures: Sequence[Sequence[int]], files: Mapping[int, list[Stored]], examiner: Examiner) -> list[Copy]:
    """`pictures` are the sets of contents that seem the same. Each version is followed by its own copies."""

    def verdict(one: Stored, other: Stored) -> Verdict | None:
        return examiner.verdict(one.content.number, other.content.number)

    def winner(rivals: list[Stored], *, among_equals: bool) -> Stored:
        """The first, unless a look shows it to be derived from another."""
        best = rivals[0]
        for rival in rivals[1:]:
            is_rival = rival.is_secure >= best.is_secure and best.content.extra != raw.EXTRA
            if is_rival and (not among_equals or rival.content.pixels == best.content.pixels):
                best = rival if _is_derived(best, rival, verdict(best, rival)) else best
        return best

    copies: dict[str, list[tuple[Stored, Verdict]]] = {}
    versions = []
    for numbers in pictures:
        ranked = _by_merit([files[number][0] for number in numbers])
        versions.append(keeper := winner(ranked, among_equals=True))
        for other in (each for each in ranked if each is not keeper):
            if (found := verdict(keeper, other)) and found.is_same:
                copies.setdefault(keeper.id, []).append((other, found))
            else:  # the same as one that is the same is not enough
                versions.append(other)

    best, advice = winner(versions := _by_merit(versions), among_equals=False), list[Copy]()
    for version in sorted(versions, key=lambda each: each is not best):
        entry = Copy(best.id, True, BEST)
        if version is not best:
            sources = best, *(files[number][0] for number in examiner.partners[version.content.number])
            source, found = next((source, found) for source in sources if (found := verdict(source, version)))
            kind, reason = (SAME_PICTURE, "it differs from the one to keep") if found.is_same else (EDITED, None)
            entry = Copy(version.id, True, kind, source.id, found.changes, reason)
        advice += _with_equal_files(entry, files[version.content.number], version)
        for other, found in copies.get(version.id, ()):
            reason = _reason_to_keep(other, version, found)
            entry = _entry(other, SAME_PICTURE, version, found.changes, reason)
            advice += _with_equal_files(entry, files[other.content.number], other if entry.keep else version)
    return advice


def _is_derived(file: Stored, other: Stored, verdict: Verdict | None) -> bool:
    """Of two that differ, it is the younger if a look does not tell: saving it again may have made it larger."""
    if verdict is None or verdict.lesser is not None:
        return verdict is not None and verdict.lesser == 0
    is_peer = len({(each.extra, each.taken, each.tags) for each in (file.content, other.content)}) == 1
    is_peer = is_peer and "resized" not in verdict.changes
    if is_peer and verdict.is_same and file.content.is_lossless != other.content.is_lossless:
        # A page's JPEG is often larger than its PNG. But a PNG with a JPEG's very pixels was made from that.
        return other.content.is_lossless == (verdict.gap > 0)
    is_older = other.facts.st_mtime_ns < file.facts.st_mtime_ns
    return is_peer and is_older and (bool(verdict.changes) or not verdict.is_same)


def _by_merit(files: list[Stored]) -> list[Stored]:
    largest: dict[int, int] = {}
    for file in files:
        largest[file.content.pixels] = max(largest.get(file.content.pixels, 1), file.facts.st_size)

    def flaws(file: Stored) -> tuple[Any, ...]:
        content, size = file.content, file.facts.st_size
        # An edit often makes a file a little larger than its original, so only a clear gap in size counts.
        share = min(size / largest[content.pixels], 0.8)
        holdings: tuple[Any, ...] = content.extra != raw.EXTRA, -content.pixels, not content.extra, not content.taken
        holdings += -len(content.tags.split()), -share
        return not file.is_secure, *holdings, file.facts.st_mtime_ns, -size, len(file.id), file.id

    return sorted(files, key=flaws)


def _reason_to_keep(file: Stored, keeper: Stored, verdict: Verdict) -> str | None:
    own, other = file.content, keeper.content
    is_older = file.facts.st_mtime_ns < keeper.facts.st_mtime_ns
    is_less_compressed = verdict.gap > _UNSEEN_GAP and file.facts.st_size > 2 * keeper.facts.st_size
    # Turning a JPEG and saving it again blurs its blocks, so the copy passes for the better of the two.
    was_turned = is_older and verdict.gap > 0 and verdict.changes in {("turned",), ("mirrored",)}
    may_be_first = verdict.lesser != 1 and (verdict.is_independent[1] or is_less_compressed)
    reasons = {
        f"it has {own.extra}": own.extra,
        "the other is a raw file": other.extra == raw.EXTRA,
        "it has more pixels": own.pixels > other.pixels,
        "it has finer detail": verdict.lesser == 0,
        "it has the camera's data": own.taken and not other.taken,
        "it has tags that the other lacks": set(own.tags.split()) - set(other.tags.split()),
        "the other may be an enlargement": verdict.surplus < (_THIN_SURPLUS if is_older else _NO_SURPLUS),
        "it may be the original": may_be_first or was_turned,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _entry(file: Stored, kind: str, keeper: Stored, changes: tuple[str, ...], reason: str | None) -> Copy:
    if not reason and not keeper.is_secure:
        reason = "the other is a link or in a bin"
    if not reason and any(picture_path(id).is_symlink() for id in file.ids[1:]):
        reason = "a link points to it"
    return Copy(file.id, bool(reason), kind, keeper.id, changes, reason, 0 if reason else file.bytes_freed)


def _with_equal_files(first: Copy, files: list[Stored], keeper: Stored) -> Iterator[Copy]:
    """The entry of a content's best file, and those of its other files and links. `copy_of` never names one to drop."""
    kind, changes = (SAME_BYTES, ()) if keeper is files[0] else (first.kind, first.changes)
    for file in files:
        yield (entry := first if file is files[0] else _entry(file, kind, keeper, changes, None))
        for id in file.ids[1:]:
            yield Copy(id, True, LINK, file.id) if entry.keep else Copy(id, False, kind, keeper.id, changes)
