"""Groups of duplicate pictures, as their files are now: candidates by their codes, a look at each, and advice."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evohash.collection.collection import BaseCollection, store_of
from evohash.collection.duplicates import find_duplicates
from evohash.collection.selecting import select
from evohash.pictures import raw
from evohash.pictures.advice import Copy, advise, stored_files
from evohash.pictures.aligning import likely_placements, serial_opencv
from evohash.pictures.companions import Companions
from evohash.pictures.confirming import Examiner
from evohash.pictures.describing import read_files
from evohash.pictures.fitting import duplicate_limits
from evohash.pictures.folders import File, digest_of, in_libraries, picture_path, shows_every_change, version_of
from evohash.pictures.glances import SIDE
from evohash.pictures.proposing import propose
from evohash.pictures.remembering import Candidate, Memory, Sight, memory_of
from evohash.pictures.updating import stored_pictures
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_imap
from evohash.runtime.wording import note

_PARTS_AT_ONCE = 16  # in a large folder, a plain picture is proposed for thousands

_Files = dict[int, list[tuple[str, str]]]  # for each content, the ids and versions of the files that have it


class Findings(NamedTuple):
    groups: list[list[Copy]]
    n_compared: int
    n_left_out: int  # gone or unreadable


def find_copies(db: BaseCollection, radius: int | None, threshold: float | None, where: Any) -> Findings:
    store = store_of(db)
    state, rows = select(store, where)
    if state.id_kind == "int":
        raise ValueError(f"The ids in {db.path} are numbers, not paths, so there are no files to look at.")
    if radius is None and threshold is None:
        sets = [state.ids_at(rows.positions)] if rows.n_allowed else []
    else:
        sets = find_duplicates(state, rows, radius, threshold, duplicate_limits(state.hasher))
    sets = [ids.tolist() for ids in sets]
    if owned := in_libraries(id for ids in sets for id in ids):
        note(
            f"Passed over, since they belong to a program's own library: {len(owned):,} pictures, such as {min(owned)}."
        )
    groups, n_left_out = _copies_within(db, [[id for id in ids if id not in owned] for ids in sets], store.n_jobs)
    return Findings(groups, rows.n_allowed - len(owned) - n_left_out, n_left_out)


def _copies_within(
    db: BaseCollection, sets: Sequence[Sequence[str]], n_jobs: int | None
) -> tuple[list[list[Copy]], int]:
    """The groups within each of the `sets` of ids, in the order of their earliest ids, and how many were left out."""
    ids, groups = [id for each in sets for id in each], []
    with memory_of(db.path) as memory, serial_opencv(), serial_blas():
        known, unreadable = _current_files(db, ids, memory, n_jobs)
        memory.keep_only(db)
        _find_candidates(memory, n_jobs)
        parts = list(_parts(sets, known, memory.candidate_pairs()))
        companions = Companions()
        try:
            with task("Comparing pictures", sum(map(len, parts))) as advance:
                for own, examiner in thread_imap(lambda part: _examine(part, memory, companions), parts, n_jobs):
                    groups += own
                    unreadable |= examiner.unreadable
                    advance(len(examiner.partners))
        finally:
            memory.write_notes()
    if unreadable:
        first = min(unreadable)
        note(f"Not compared: {len(unreadable):,} of these pictures, such as {first}: {unreadable[first]}")
    places = {id: place for place, id in enumerate(ids)}
    groups.sort(key=lambda group: min(places[copy.id] for copy in group))
    return groups, sum(id not in known or id in unreadable for id in ids)


def _current_files(
    db: BaseCollection, ids: list[str], memory: Memory, n_jobs: int | None
) -> tuple[dict[str, tuple[str, int]], dict[str, str]]:
    """The version and the content of each file that can be read, and the problem of each that is there but cannot."""
    stored, known = stored_pictures(db), memory.files()
    current, unknown, stale = {}, [], []
    for id in ids:
        try:
            facts = picture_path(id).stat()
        except OSError:
            stale.append(id)
            continue
        file, current[id] = File(id, facts.st_size, facts.st_mtime_ns), version_of(facts)
        if id in stored and stored[id].file != file:
            stale.append(id)
        if id not in known or known[id][0] != current[id]:
            unknown.append(file)
    if stale:
        note(
            f"Changed or gone since they were added: {len(stale):,} of these pictures, such as {min(stale)}. "
            f"Files are compared as they are now. To update the collection, run: evohash add {db.path} --prune"
        )

    def touched(file: File) -> tuple[str, str, str] | None:
        """A file with a new date, owner or name may have its old bytes, which need no decoding."""
        with suppress(OSError):
            if file.id in known and memory.number_of(digest := digest_of(file)):
                return file.id, current[file.id], digest
        return None

    problems: dict[str, str] = {}

    def sights(files: list[File]) -> Iterator[Sight]:
        for record, sight in read_files(files, Sight.of, SIDE, n_jobs):
            if sight:
                yield sight
            else:
                problems[record.file.id] = str(record.problem)

    if unknown:
        same = list(thread_imap(touched, unknown, n_jobs))
        memory.put_files(filter(None, same))
        memory.put_sights(sights([file for file, row in zip(unknown, same, strict=True) if not row]))
        known = memory.files()
    return {id: known[id] for id, version in current.items() if id in known and known[id][0] == version}, problems


def _find_candidates(memory: Memory, n_jobs: int | None) -> None:
    """For the contents that are new to the memory: the pairs that codes propose, and that look alike at a glance."""
    numbers, is_new = memory.numbers()
    if len(numbers) < 2 or not is_new.any():
        return
    proposals = numbers[propose(memory.layouts(numbers), np.flatnonzero(is_new), n_jobs)]

    def screen(proposed: tuple[int, list[int]]) -> list[Candidate | None]:
        holder, parts = proposed
        found = likely_placements(memory.glance(holder), list(map(memory.glance, parts)))
        return [each and Candidate.of(holder, part, *each) for part, each in zip(parts, found, strict=True)]

    def candidates() -> Iterator[Candidate]:
        runs = groupby(proposals, lambda pair: int(pair[0]))
        by_holder = ((holder, [int(part) for _, part in pairs]) for holder, pairs in runs)
        jobs = ((holder, parts[span]) for holder, parts in by_holder for span in spans(len(parts), _PARTS_AT_ONCE))
        with task("Aligning pictures", len(proposals)) as advance:
            for found in thread_imap(screen, jobs, n_jobs):
                yield from filter(None, found)
                advance(len(found))

    memory.put_candidates(candidates(), numbers[is_new].tolist())


def _parts(sets: Iterable[Sequence[str]], known: Mapping[str, tuple[str, int]], pairs: np.ndarray) -> Iterator[_Files]:
    """Sets of several files, with no candidate from one to another."""
    parts: dict[tuple[int, int], _Files] = {}
    owners = np.full(1 + max([pairs.max(initial=0), *(number for _, number in known.values())]), -1)
    members = [(owner, id, *known[id]) for owner, ids in enumerate(sets) for id in ids if id in known]
    for owner, _, _, number in members:
        owners[number] = owner
    pairs = pairs[(owners[pairs[:, 0]] == owners[pairs[:, 1]]) & (owners[pairs[:, 0]] >= 0)]
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(owners), len(owners)))
    labels = connected_components(graph, directed=False)[1]
    sizes = np.bincount(labels[[number for *_, number in members]], minlength=1)
    for owner, id, version, number in members:
        if sizes[labels[number]] > 1:
            parts.setdefault((owner, labels[number]), {}).setdefault(number, []).append((id, version))
    yield from parts.values()


def _examine(part: _Files, memory: Memory, companions: Companions) -> tuple[list[list[Copy]], Examiner]:
    found = {number: facts for number, files in part.items() if (facts := _unchanged(number, files, memory))}
    firsts = {number: next((id, version_of(facts)) for id, facts in files.items()) for number, files in found.items()}
    examiner, groups = Examiner(memory, firsts), []
    for number, named in part.items():
        changed = (id for id, _ in named if id not in found.get(number, ()))
        examiner.unreadable |= dict.fromkeys(changed, "it has changed since it was read. The next run reads it again")
    for pictures in examiner.groups():
        numbers, files = [number for each in pictures for number in each], {}
        if sum(len(found[number]) for number in numbers) > 1:
            for content in map(memory.content, numbers):
                is_needed = len(numbers) > 1 and content.extra != raw.EXTRA
                holdings = examiner.holdings(content.number) if is_needed else {}
                files[content.number] = stored_files(content, holdings, found[content.number], companions)
            groups.append(advise(pictures, files, examiner, companions))
    examiner.release_pictures()
    return groups, examiner


def _unchanged(number: int, files: list[tuple[str, str]], memory: Memory) -> dict[str, os.stat_result]:
    """A long run may have begun before a file was changed. Where its dates would not tell, its bytes are read again."""
    found = {}
    for id, version in files:
        with suppress(OSError):
            facts = picture_path(id).stat()
            if version_of(facts) != version:
                continue
            file = File(id, facts.st_size, facts.st_mtime_ns)
            if shows_every_change(facts) or memory.number_of(digest_of(file)) == number:
                found[id] = facts
            else:
                memory.put_files([(id, "", "")])
    return found
