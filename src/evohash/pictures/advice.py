"""Which files of a group to keep.

A file may go only for one that stays, that shows the same picture, and that has all its holdings and companions too.
"""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evohash.pictures.companions import Companions
from evohash.pictures.comparing import Verdict
from evohash.pictures.confirming import Examiner
from evohash.pictures.folders import is_in_a_bin, picture_path
from evohash.pictures.holdings import Holdings
from evohash.pictures.loading import RAW
from evohash.pictures.remembering import Content

BEST, LINK, SAME_BYTES, SAME_PICTURE, EDITED = "best", "link", "same bytes", "same picture", "edited"
PROTECTED = "it is in a folder to keep"

_UNSEEN_GAP = 1.5  # in grey levels
_NO_SURPLUS, _THIN_SURPLUS = 0.15, 0.3
_MOST_KEEPERS = 4  # that a copy is compared with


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
    _digest: str = field(default="", repr=False, compare=False)  # of the bytes that were compared
    _is_protected: bool = field(default=False, repr=False, compare=False)
    _outranked_because: str = field(default="", repr=False, compare=False)  # said of the file that it is a copy of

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
    holdings: Holdings
    is_secure: bool  # whether it can be relied on to keep a picture
    is_protected: bool

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def bytes_freed(self) -> int:
        """Nothing is freed while another hard link remains."""
        names = {os.path.realpath(path) for path in map(picture_path, self.ids) if not path.is_symlink()}
        return self.facts.st_size if len(names) >= max(self.facts.st_nlink, 1) else 0


def stored_files(
    content: Content,
    holdings: Holdings,
    files: Mapping[str, os.stat_result],
    companions: Companions,
    protected: Container[str],
) -> list[Stored]:
    """The files with one content, best first, without counting links twice."""
    weaknesses = {id: _weaknesses(id, protected) for id in files}

    def flaws(id: str) -> tuple[Any, ...]:
        return weaknesses[id], not companions.exist(picture_path(id)), files[id].st_mtime_ns, len(id), id

    names: dict[Any, list[str]] = {}
    for id in sorted(files, key=flaws) if len(files) > 1 else files:
        # A share that is mounted twice is two devices, and some network drives give every file the number 0.
        facts = files[id]
        names.setdefault((facts.st_ctime_ns, facts.st_ino or os.path.realpath(picture_path(id))), []).append(id)
    return [
        Stored(ids, files[ids[0]], content, holdings, not any(weaknesses[ids[0]][:2]), any(i in protected for i in ids))
        for ids in names.values()
    ]


def _weaknesses(id: str, protected: Container[str]) -> tuple[bool, ...]:
    path = picture_path(id)
    return is_in_a_bin(real := path.resolve()), path.is_symlink(), id not in protected, real != path


def advise(
    pictures: Sequence[Sequence[int]], files: Mapping[int, list[Stored]], examiner: Examiner, companions: Companions
) -> list[Copy]:
    """`pictures` are the sets of contents that seem the same. Each version is followed by its own copies."""

    def verdict(one: Stored, other: Stored) -> Verdict | None:
        return examiner.verdict(one.content.number, other.content.number)

    def winner(rivals: list[Stored], *, among_equals: bool) -> Stored:
        """The first, unless a look shows it to be derived from another."""
        best = rivals[0]
        for rival in rivals[1:]:
            is_rival = rival.is_secure >= best.is_secure and best.content.extra != RAW
            if is_rival and (not among_equals or rival.content.pixels == best.content.pixels):
                best = rival if _is_derived(best, rival, verdict(best, rival)) else best
        return best

    def preferred(best: Stored, rivals: list[Stored]) -> Stored:
        """One in a folder to keep, unless the best holds more."""
        for rival in [each for each in rivals if each.is_protected > best.is_protected][:_MOST_KEEPERS]:
            found = verdict(rival, best) if rival.is_secure else None
            if found and found.is_same and not _reason_to_keep(best, rival, found):
                return rival
        return best

    def explained(copy: Copy) -> Copy:
        own, advantage = stored[copy.id], ""
        if copy.kind in (SAME_BYTES, SAME_PICTURE):
            other = stored[str(copy.copy_of)]
            is_compared = other.content != own.content and not copy.keep
            advantage = _advantage(other, own, verdict(other, own) if is_compared else None, companions)
        return replace(copy, _digest=own.content.digest, _is_protected=own.is_protected, _outranked_because=advantage)

    stored = {id: file for own in files.values() for file in own for id in file.ids}
    copies: dict[str, list[Stored]] = {}
    versions = []
    for numbers in pictures:
        ranked = _by_merit([files[number][0] for number in numbers])
        versions.append(keeper := preferred(winner(ranked, among_equals=True), ranked))
        for other in (each for each in ranked if each is not keeper):
            if (found := verdict(keeper, other)) and found.is_same:
                copies.setdefault(keeper.id, []).append(other)
            else:  # the same as one that is the same is not enough
                versions.append(other)
    version_of = {
        each.content.number: version for version in versions for each in (version, *copies.get(version.id, ()))
    }

    def origin(version: Stored) -> tuple[Stored, Verdict]:
        """Another version and how the two differ, which perhaps only a copy of each has shown."""
        if found := verdict(best, version):
            return best, found
        return next(
            (version_of[partner], found)
            for own in (version, *copies.get(version.id, ()))
            for partner in examiner.partners[own.content.number]
            if version_of[partner] is not version and (found := examiner.verdict(partner, own.content.number))
        )

    def judged(copy: Stored, keepers: list[Stored]) -> tuple[Copy, Stored]:
        """Its entry, and the file that stays for its bytes. What the first keeper lacks, another may have."""
        entries = []
        for keeper in keepers[:1] + [each for each in keepers[1:] if not _lacking(copy, each)][: _MOST_KEEPERS - 1]:
            if (found := verdict(keeper, copy)) and found.is_same:
                reason = _reason_to_keep(copy, keeper, found)
                entries.append(_entry(copy, SAME_PICTURE, keeper, found.changes, reason, companions))
                if not entries[-1].keep:
                    return entries[-1], keeper
        return entries[0], copy

    best, advice = winner(versions := _by_merit(versions), among_equals=False), list[Copy]()
    for version in sorted(versions, key=lambda each: each is not best):
        entry, keepers = Copy(best.id, True, BEST), [version]
        if version is not best:
            source, found = origin(version)
            kind, reason = (SAME_PICTURE, "it differs from the one to keep") if found.is_same else (EDITED, None)
            entry = Copy(version.id, True, kind, source.id, found.changes, reason)
        advice += _with_equal_files(entry, files[version.content.number], version, companions)
        for other in copies.get(version.id, ()):
            entry, keeper = judged(other, keepers)
            advice += _with_equal_files(entry, files[other.content.number], keeper, companions)
            keepers += [other] * entry.keep
    return list(map(explained, advice))


def _is_derived(file: Stored, other: Stored, verdict: Verdict | None) -> bool:
    """Of two that differ, it is the younger if a look does not tell: saving it again may have made it larger."""
    if verdict is None or verdict.lesser is not None:
        return verdict is not None and verdict.lesser == 0
    is_peer = (file.content.extra, file.content.taken) == (other.content.extra, other.content.taken)
    is_peer = is_peer and "resized" not in verdict.changes and not (verdict.is_same and _lacking(file, other))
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
        merits = content.extra != RAW, -content.pixels, not content.extra, not content.taken, -len(file.holdings)
        return not file.is_secure, *merits, -share, file.facts.st_mtime_ns, -size, len(file.id), file.id

    return sorted(files, key=flaws)


def _reason_to_keep(file: Stored, keeper: Stored, verdict: Verdict) -> str | None:
    own, other = file.content, keeper.content
    is_older = file.facts.st_mtime_ns < keeper.facts.st_mtime_ns
    is_less_compressed = verdict.gap > _UNSEEN_GAP and file.facts.st_size > 2 * keeper.facts.st_size
    # The keeper may have won by its holdings alone.
    seems_first = is_older and verdict.gap > 0 and _lacking(keeper, file)
    may_be_first = verdict.lesser != 1 and (verdict.is_independent[1] or is_less_compressed or seems_first)
    reasons = {
        f"it has {own.extra}": own.extra,
        "the other is a raw file": other.extra == RAW,
        "it has more pixels": own.pixels > other.pixels,
        "it has finer detail": verdict.lesser == 0,
        "it has the camera's data": own.taken and not other.taken,
        f"it has {_lacking(file, keeper)}": _lacking(file, keeper),
        "the other may be an enlargement": verdict.surplus < (_THIN_SURPLUS if is_older else _NO_SURPLUS),
        "it may be the original": may_be_first,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _advantage(keeper: Stored, file: Stored, verdict: Verdict | None, companions: Companions) -> str:
    """The weightiest thing that is true of the keeper and not of the other file."""
    own, other = keeper.content, file.content
    reasons = {
        PROTECTED: keeper.is_protected > file.is_protected,
        "it is neither a link nor in a bin": keeper.is_secure > file.is_secure,
        f"it has {own.extra}": own.extra and own.extra != other.extra,
        "it has more pixels": own.pixels > other.pixels,
        "it has the camera's data": own.taken and not other.taken,
        f"it has {_lacking(keeper, file)}": _lacking(keeper, file),
        "it has finer detail": verdict and verdict.lesser == 1,
        "other files or tags belong to it": companions.exist(picture_path(keeper.id))
        and not companions.exist(picture_path(file.id)),
        "it is less compressed": keeper.facts.st_size > 1.25 * file.facts.st_size,
        "it is older": keeper.facts.st_mtime_ns < file.facts.st_mtime_ns,
    }
    return next((reason for reason, holds in reasons.items() if holds), "it is as good")


def _lacking(file: Stored, other: Stored) -> str:
    """Words for what only the first file holds."""
    names = list(dict.fromkeys(words for digest, words in file.holdings.items() if digest not in other.holdings))
    names.sort(key=lambda words: words.startswith("the tag "))
    names[3:] = ["more"] * (len(names) > 3)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _entry(
    file: Stored, kind: str, keeper: Stored, changes: tuple[str, ...], reason: str | None, companions: Companions
) -> Copy:
    if not reason and file.is_protected:
        reason = PROTECTED
    if not reason and not keeper.is_secure:
        reason = "the other is a link or in a bin"
    if not reason and any(picture_path(id).is_symlink() for id in file.ids[1:]):
        reason = "a link points to it"
    for id in file.ids:
        reason = reason or companions.lost(picture_path(id), list(map(picture_path, keeper.ids)))
    return Copy(file.id, bool(reason), kind, keeper.id, changes, reason, 0 if reason else file.bytes_freed)


def _with_equal_files(first: Copy, files: list[Stored], keeper: Stored, companions: Companions) -> Iterator[Copy]:
    """The entry of a content's best file, and those of its other files and links. `copy_of` never names one to drop."""
    kind, changes = (SAME_BYTES, ()) if keeper is files[0] else (first.kind, first.changes)
    kept: list[Stored] = []
    for file in files:
        entry = first if file is files[0] else _entry(file, kind, keeper, changes, None, companions)
        if entry.keep:  # perhaps for a companion that an equal file has too
            others = (
                _entry(file, SAME_BYTES, each, (), None, companions)
                for each in kept[:_MOST_KEEPERS]
                if each is not keeper
            )
            entry = next((each for each in others if not each.keep), entry)
        kept += [file] * entry.keep
        yield entry
        for id in file.ids[1:]:
            yield Copy(id, True, LINK, file.id) if entry.keep else replace(entry, id=id, frees=0)
