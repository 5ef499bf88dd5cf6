"""Groups of duplicate pictures, as their files are now: candidates by their codes, a look at each, and advice."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evohash.collection.collection import BaseCollection, rows_of
from evohash.pictures.advice import Copy, advise, stored_files
from evohash.pictures.aligning import likely_placements, opencv
from evohash.pictures.companions import Companions
from evohash.pictures.confirming import Examiner
from evohash.pictures.describing import read_files
from evohash.pictures.folders import File, digest_if_readable, ids_in, in_libraries, picture_path, version_of
from evohash.pictures.glances import SIDE
from evohash.pictures.loading import RAW, borrowed_setting
from evohash.pictures.proposing import propose
from evohash.pictures.remembering import Memory, memory_of, sight_of
from evohash.pictures.updating import stored_pictures
from evohash.runtime.progress import task
from evohash.runtime.threads import serial_blas, spans, thread_imap
from evohash.runtime.wording import counted, note

_PARTS_AT_ONCE = 16  # in a large folder, a plain picture is proposed for thousands

_Files = dict[int, dict[str, str]]  # for each content, the ids and versions of the files that have it


class Findings(NamedTuple):
    groups: list[list[Copy]]
    n_compared: int
    n_left_out: int  # gone or unreadable


def find_copies(db: BaseCollection, where: Any = None, keep: Sequence[Path] = ()) -> Findings:
    """The groups come in the order of their earliest ids."""
    state, rows = rows_of(db, where)
    if state.id_kind == "int":
        raise ValueError(f"The ids in {db.path} are numbers, not paths, so there are no files to look at.")
    ids, n_jobs, groups = state.ids_at(rows.positions).tolist(), state.n_threads, []
    protected = {id for folder in keep for id in ids_in(folder, list(db))}
    if owned := in_libraries(ids):
        note(
            f"Passed over, as parts of a program's own library: {counted(len(owned), 'picture')}, such as {min(owned)}."
        )
        ids = [id for id in ids if id not in owned]
    serial_opencv = borrowed_setting("opencv", opencv().getNumThreads, opencv().setNumThreads, 1)
    with memory_of(db.path) as memory, serial_opencv, serial_blas():
        known, unreadable = _current_files(db, ids, memory, n_jobs)
        memory.keep_only(db)
        _find_candidates(memory, n_jobs)
        parts, companions = _parts(known, memory.candidate_pairs()), Companions()
        with task("Comparing pictures", sum(map(len, parts))) as advance:
            examine = partial(_examine, memory=memory, companions=companions, protected=protected)
            for own, examiner in thread_imap(examine, parts, n_jobs):
                groups += own
                unreadable |= examiner.unreadable
                advance(len(examiner.partners))
    if unreadable:
        first = min(unreadable)
        note(f"Not compared: {len(unreadable):,} of these pictures, such as {first}: {unreadable[first]}")
    places = {id: place for place, id in enumerate(ids)}
    groups.sort(key=lambda group: min(places[copy.id] for copy in group))
    n_left_out = sum(id not in known or id in unreadable for id in ids)
    return Findings(groups, len(ids) - n_left_out, n_left_out)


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

    problems, new = {}, []
    if unknown:
        # A file with a new date, owner or name may have old bytes, which need no decoding.
        digests = thread_imap(digest_if_readable, unknown, n_jobs) if known else [""] * len(unknown)
        for file, digest in zip(unknown, digests, strict=True):
            if memory.number_of(digest):
                memory.put_file(file.id, current[file.id], digest)
            else:
                new.append(file)
        for record, sight in read_files(new, sight_of, SIDE, n_jobs):
            if sight:
                memory.put(*sight[1])
            else:
                problems[record.file.id] = str(record.problem)
        known = memory.files()
    return {id: known[id] for id, version in current.items() if id in known and known[id][0] == version}, problems


def _find_candidates(memory: Memory, n_jobs: int | None) -> None:
    """For the contents that are new to the memory: the pairs that codes propose, and that look alike at a glance."""
    numbers, is_new = memory.numbers()
    if len(numbers) < 2 or not is_new.any():
        return
    proposals = numbers[propose(memory.layouts(numbers), np.flatnonzero(is_new), n_jobs)]

    def screen(job: tuple[int, list[int]]) -> tuple[int, list[int], list[tuple[float, np.ndarray] | None]]:
        return *job, likely_placements(memory.glance(job[0]), list(map(memory.glance, job[1])))

    runs = groupby(proposals, lambda pair: int(pair[0]))
    by_holder = ((holder, [int(part) for _, part in pairs]) for holder, pairs in runs)
    jobs = ((holder, parts[span]) for holder, parts in by_holder for span in spans(len(parts), _PARTS_AT_ONCE))
    with task("Aligning pictures", len(proposals)) as advance:
        for holder, parts, placements in thread_imap(screen, jobs, n_jobs):
            for part, found in zip(parts, placements, strict=True):
                if found:
                    memory.put_candidate(holder, part, *found)
            advance(len(parts))
    memory.put_all_candidates_found(numbers[is_new])


def _parts(known: Mapping[str, tuple[str, int]], pairs: np.ndarray) -> list[_Files]:
    """Sets of several files, with no candidate from one to another."""
    numbers, parts = [number for _, number in known.values()], dict[int, _Files]()
    pairs, count = pairs[np.isin(pairs, numbers).all(axis=1)], 1 + max(numbers, default=0)
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    sizes = np.bincount(labels[numbers], minlength=1)
    for id, (version, number) in known.items():
        if sizes[labels[number]] > 1:
            parts.setdefault(labels[number], {}).setdefault(number, {})[id] = version
    return list(parts.values())


def _examine(
    part: _Files, memory: Memory, companions: Companions, protected: Container[str]
) -> tuple[list[list[Copy]], Examiner]:
    examiner, groups = Examiner(memory, part), []
    for pictures in examiner.groups():
        numbers, files = [number for each in pictures for number in each], {}
        if sum(len(examiner.files[number]) for number in numbers) > 1:
            for content in map(memory.content, numbers):
                is_needed = len(numbers) > 1 and content.extra != RAW
                holdings = examiner.holdings(content.number) if is_needed else {}
                files[content.number] = stored_files(
                    content, holdings, examiner.files[content.number], companions, protected
                )
            groups.append(advise(pictures, files, examiner, companions))
    examiner.release_pictures()
    return groups, examiner
