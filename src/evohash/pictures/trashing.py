"""Acting on the advice, or on a user's edit of it: which file goes for which, a last check, and a list of the moves."""

import csv
import io
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import BinaryIO

from scipy.cluster.hierarchy import DisjointSet

from evohash.collection.collection import BaseCollection, alone_in
from evohash.collection.storage.parts import FILE_NAME
from evohash.files.lists import read_lists
from evohash.files.opening import reading
from evohash.files.spelling import plain_text
from evohash.files.spreadsheet import as_text
from evohash.pictures.advice import BEST, EDITED, PROTECTED, Copy
from evohash.pictures.bins import move_to_bin, send2trash
from evohash.pictures.companions import Companions
from evohash.pictures.folders import id_of, is_in_a_bin, picture_id, picture_path, reason_of, sha256_of, version_of
from evohash.pictures.updating import forget_pictures, stored_pictures
from evohash.runtime.atomic import restrict, sync_folder
from evohash.runtime.progress import task
from evohash.runtime.wording import counted, note

Groups = Sequence[Sequence[Copy]]

_COLUMNS = ("id", "keep", "group")
# A spreadsheet saves True and False in its own language.
_YES = re.compile(r"1|y|yes|true|keep|wahr|vrai|verdadero|verdadeiro|vero|waar|sann?t|prawda|истина")
_NO = re.compile(r"0|n|no|false|falsch|faux|falso|onwaar|falskt|fałsz|ложь")


@dataclass
class Plan:
    """Each file that is to go, with the one that stays for it, and why the others that were to go do not."""

    moves: list[tuple[Copy, Copy]] = field(default_factory=list)
    stayed: dict[str, str] = field(default_factory=dict)


@dataclass
class Trashed:
    """`moved` gives each file's place in the bin, if that can be told. `stayed` gives reasons. `log` lists both."""

    moved: dict[str, Path | None] = field(default_factory=dict)
    stayed: dict[str, str] = field(default_factory=dict)
    log: Path | None = None


@dataclass
class Table:
    """The ids that it does not keep, each with whether it keeps another of that group."""

    path: Path
    going: dict[str, bool]


def read_table(path: Path, db: BaseCollection) -> Table:
    with reading(path):
        lists = read_lists(path, lambda name: name.lower() in _COLUMNS, separators="\t;|,")
        places = [lists.named(lambda name, own=own: name.lower() == own) for own in _COLUMNS]  # type: ignore[misc]
        if any(len(own) != 1 for own in places[:2]):
            raise ValueError('it needs one column "id" and one "keep", as `duplicates --format csv` writes them.')
        typed, words, *groups = (lists.load(own[0]).tolist() for own in places if own)
        words = [plain_text(word).lower() for word in words]
        lists.refuse(typed, lambda id: not id or not isinstance(id, str), "has no path as its id.")
        lists.refuse(
            words, lambda own: not (_YES.fullmatch(own) or _NO.fullmatch(own)), "has {} for keep. Give yes or no."
        )
        known = set(db)
        ids, keeps = [id_of(id, known) for id in typed], [bool(_YES.fullmatch(word)) for word in words]
        kept = {id for id, keep in zip(ids, keeps, strict=True) if keep}
        unwanted = [id * (not keep) for id, keep in zip(ids, keeps, strict=True)]
        lists.refuse(unwanted, kept.__contains__, "drops a file that another row keeps. Remove one of the two.")
    numbers = list(map(plain_text, groups[0])) if groups else ids
    covered = {number for number, keep in zip(numbers, keeps, strict=True) if keep}
    return Table(path, {id: number in covered for id, number in zip(unwanted, numbers, strict=True) if id})


def plan_of_table(db: BaseCollection, groups: Groups, table: Table) -> Plan:
    """`groups` are of the files as they are now, which may not be what the table's editor saw."""
    copies, stored = {copy.id: copy for group in groups for copy in group}, stored_pictures(db)
    saved, now, going = table.path.stat().st_mtime, time.time(), dict(table.going)
    if gone := [id for id in going if not os.path.lexists(picture_path(id))]:
        note(f"Passed over, as not there: {counted(len(gone), 'file')} of {table.path}, such as {gone[0]}.")
        going = {id: going[id] for id in going.keys() - gone}

    def has_changed(copy: Copy) -> bool:
        old = stored.get(copy.id)
        is_as_added = old and (old.digest == copy._digest if old.digest else old.file.is_current())
        return not is_as_added or saved < os.path.getmtime(copy) <= now

    plan = plan_of([group for group in groups if any(copy.id in going for copy in group)], going.keys(), has_changed)
    for id in sorted(going.keys() - copies.keys()):
        if id in stored and not going[id] and stored[id].file.is_current():
            raise _none_stays(id)
        plan.stayed[id] = "no copy of it is found now" if id in stored else "it is not in the collection"
    return plan


def plan_of(
    groups: Groups, going: Set[str] | None = None, has_changed: Callable[[Copy], bool] = lambda _: False
) -> Plan:
    """By default, the files go that the groups do not `keep`.

    An edited version may go for the best of its group. Any other file goes only for one with the same picture.
    """
    plan = Plan()
    if going is None:
        going = {copy.id for group in groups for copy in group if not copy.keep}
    for group in groups:
        by_id = {copy.id: copy for copy in group}
        same, changed = DisjointSet(by_id), {copy.id for copy in group if has_changed(copy)}
        for copy in group:
            if copy.kind != EDITED and copy.copy_of in by_id:
                same.merge(copy.id, copy.copy_of)
        staying = {copy.id: copy for copy in group if (copy.id not in going or copy._is_protected) and _is_secure(copy)}
        # The first that stays of each picture, and of each content.
        firsts = {key: each for each in reversed(staying.values()) for key in (same[each.id], each._digest)}
        best = next((same[copy.id] for copy in group if copy.kind == BEST), "")
        for copy in (copy for copy in group if copy.id in going):
            advised = staying.get(str(copy.copy_of)) if copy.kind != EDITED else None
            keeper = advised or firsts.get(copy._digest) or firsts.get(same[copy.id]) or firsts.get(best)
            if copy._is_protected:
                plan.stayed[copy.id] = PROTECTED
            elif changed and not (keeper and changed.isdisjoint((copy.id, keeper.id))):
                plan.stayed[copy.id] = "it or its copy has changed. Update the collection, and make the table anew"
            elif keeper:
                plan.moves.append((copy, keeper))
            else:
                raise _none_stays(copy.id)
    return plan


def _is_secure(copy: Copy) -> bool:
    return not os.path.islink(copy) and not is_in_a_bin(Path(copy).resolve())


def _none_stays(id: str) -> ValueError:
    return ValueError(
        f"No copy of {id} would stay, so nothing was moved. Keep one file of each picture: a link or an edit is none."
    )


def carry_out(db: BaseCollection, plan: Plan) -> Trashed:
    """The collection forgets what is moved."""
    send2trash()
    done, companions = Trashed(stayed=dict(plan.stayed)), Companions()
    with alone_in(db, "Moving pictures to the bin"):  # or two runs might each take the copy that the other keeps
        if not plan.moves:
            return done
        with _new_log(db.path) as log, task("Moving to the bin", len(plan.moves)) as advance:
            done.log = Path(log.name)
            for id, reason in plan.stayed.items():
                _write(log, id, "", "stayed", reason)
            try:
                for copy, keeper in plan.moves:
                    start = log.tell()
                    _write(log, copy.id, keeper.id, "moving", "")  # it is here or in the bin, whenever we are killed
                    os.fsync(log.fileno())
                    try:
                        _check(copy, keeper, companions)
                        done.moved[copy.id] = place = move_to_bin(Path(copy))
                        outcome = "moved", picture_id(place) if place else "the bin"
                    except OSError as error:
                        done.stayed[copy.id] = reason_of(error) if error.strerror else str(error)
                        outcome = "stayed", done.stayed[copy.id]
                    log.seek(start)  # the new line is the longer one
                    _write(log, copy.id, keeper.id, *outcome)
                    advance(1)
                os.fsync(log.fileno())
            finally:
                forget_pictures(db, list(done.moved), missing_ok=True)
    return done


def _check(copy: Copy, keeper: Copy, companions: Companions) -> None:
    """Raises an OSError with the reason for the file to stay."""
    path, other = Path(copy), Path(keeper)
    if not other.is_file() or not _is_secure(keeper):
        raise OSError(f"its copy {keeper} is gone")
    before = other.stat(), path.stat()
    if _is_one_file(path, other):
        raise OSError(f"it and {keeper} are one file")
    if not copy.kept_because and (reason := companions.lost(path, [other])):
        raise OSError(reason)
    digests = sha256_of(other), sha256_of(path)
    for each, digest, facts in zip((keeper, copy), digests, before, strict=True):
        if digest != each._digest or version_of(os.stat(each)) != version_of(facts):
            raise OSError(f"{'it' if each is copy else f'its copy {keeper}'} has changed since it was compared")


def _is_one_file(path: Path, other: Path) -> bool:
    """A share that is mounted twice may give a file two numbers, so a file made beside one is sought by the other."""
    if path.resolve() == other.resolve() or (path.stat().st_ino and path.samefile(other)):
        return True
    if path.name.casefold() != other.name.casefold() or path.parent == other.parent:
        return False
    with tempfile.NamedTemporaryFile(prefix=".evohash-", dir=path.parent) as probe:
        return (other.parent / Path(probe.name).name).exists()


@contextmanager
def _new_log(collection: Path) -> Iterator[BinaryIO]:
    """Beside the collection, so that it outlasts it."""
    folder = collection.parent if os.access(collection.parent, os.W_OK) else collection
    stem = f"{collection.name}-trashed-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}.csv" for number in count(1))
    with open(path := next(name for name in names if not os.path.lexists(name)), "xb") as log:
        restrict(path, [collection, collection / FILE_NAME])
        sync_folder(folder)
        _write(log, "id", "copy_that_stays", "outcome", "detail")
        yield log


def _write(log: BinaryIO, *values: str) -> None:
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(as_text, values))
    log.write(line.getvalue().encode("utf-8", "backslashreplace"))
    log.flush()
