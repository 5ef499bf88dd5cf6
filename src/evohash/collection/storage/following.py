"""Small adds *follow* the last cell index: they are coded with its codebook until they outgrow it or drift away."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import DamageError, fresh_stem, write_part
from evohash.collection.storage.segment import Layout, StoredSegment
from evohash.search import vector_search
from evohash.search.later_rows import Later, coded_by, have_drifted
from evohash.search.runs import grouped
from evohash.search.segments import Segment

GROWTH = 3  # of the rows under a codebook, at which they get a new one
_JUDGED_EVERY, _RECENT_ROWS = 128, 2048
_MOST_VALUES, _MOST_ROWS = 2**28, 2**21  # that a small add may have to index


def _last_indexed_run(segments: Sequence[Segment]) -> Sequence[Segment]:
    """The segment with a cell index and its followers, if the segments end with such."""
    return run if segments and "cells" in (run := grouped(segments)[-1])[0].indexes else ()


def following(
    layout: Layout, entry: SegmentEntry, before: Sequence[Segment], sources: Sequence[StoredSegment] = ()
) -> SegmentEntry:
    """The entry as a follower of what is `before` it, if it can be one. It may hold all rows of some `sources`."""
    if not (entry.vectors and (run := _last_indexed_run(before))):
        return entry
    founder, key, table = run[0].indexes["cells"], run[0].codebook_key, None
    if sources and all(source.codebook_key == key for source in sources):
        with suppress(DamageError):
            for file in (file for source in sources for file in source.index_files):
                file.check_content()
            table = np.concatenate([source.indexes["later"].table for source in sources])
    rows = StoredSegment(layout, replace(entry, ids=None)).vectors
    is_copied, table = table is not None, coded_by(founder, rows, layout.n_threads) if table is None else table
    if _is_time_to_judge(run, len(rows), is_copied) and have_drifted(founder, *_with_recent(run, rows, table)):
        return entry
    part = write_part(layout.folder, f"{fresh_stem()}.later", *Later(key, table).to_arrays())
    return replace(entry, indexes=(*entry.indexes, part))


def _is_time_to_judge(run: Sequence[Segment], n_rows: int, is_copied: bool) -> bool:
    """Rows that were judged among a few are judged again among many, where their neighbours are nearer."""
    return n_rows > _RECENT_ROWS if is_copied else sum(map(len, run[1:])) % _JUDGED_EVERY + n_rows >= _JUDGED_EVERY


def _with_recent(run: Sequence[Segment], rows: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The last later rows up to these, their records, and how many of them are to be judged."""
    n_missing, pieces = _RECENT_ROWS - len(rows), [(rows, table)]
    for segment in reversed(run[1:]):
        if n_missing > 0:
            pieces.insert(0, (segment.vectors[-n_missing:], segment.indexes["later"].table[-n_missing:]))
        n_missing -= len(segment)
    vectors, tables = zip(*pieces, strict=True)
    all_rows = np.concatenate(vectors) if len(pieces) > 1 else rows
    return all_rows, np.frombuffer(b"".join(tables), table.dtype), max(len(rows), _JUDGED_EVERY)


def indexed_in_order(layout: Layout, entries: Sequence[SegmentEntry], asked_for: Container[str]) -> list[SegmentEntry]:
    """All entries with the indexes that they should have. A follower whose founder has changed is coded again."""
    done: list[StoredSegment] = []
    for entry in entries:
        segment = StoredSegment(layout, entry)
        if "cells" not in segment.indexes and not _last_indexed_run([*done, segment]):
            entry = replace(entry, indexes=tuple(part for part in entry.indexes if part.suffix != "later"))
            entry = following(layout, entry, done) if entry.n_rows < vector_search.CELLS_FROM_ROWS else entry
        done.append(StoredSegment(layout, layout.with_indexes(fresh_stem(), entry, asked_for)))
    return [segment.entry for segment in done]


def n_under_suspicion(segments: Sequence[Segment]) -> int:
    """If the last segment has just failed to follow: itself, and the followers that may have begun the drift."""
    if segments[-1].indexes.keys() & {"cells", "later"}:
        return 0
    count, n_rows = 1, 0
    for follower in reversed(_last_indexed_run(segments[:-1])[1:]):
        if n_rows >= 2 * _JUDGED_EVERY or len(follower) > _RECENT_ROWS:
            break
        count, n_rows = count + 1, n_rows + len(follower)
    return count if count > 1 else 0


def n_to_index(segments: Sequence[StoredSegment], n_joinable: int) -> int:
    """How many of the last segments are due to become one, with a cell index of its own."""
    tail, most = segments[: -n_joinable - 1 : -1], min(_MOST_ROWS, _MOST_VALUES // segments[0].vectors.shape[1])
    count = [*("cells" in segment.indexes for segment in tail), True].index(True)
    n_rows, run = sum(map(len, tail[:count])), _last_indexed_run(segments)
    if n_rows < max(vector_search.CELLS_FROM_ROWS, min((GROWTH - 1) * len(run[0]), most) if run else 0):
        return 0
    # Each index costs every query a search, so earlier rows come along if that adds little to the work.
    while count < len(tail) and len(tail[count]) <= min(GROWTH * n_rows, most - n_rows):
        count, n_rows = count + 1, n_rows + len(tail[count])
    return count
