"""Exact search of a selection's codes: through tables where a segment has them and they pay, otherwise by the scan."""

import numpy as np

from evohash.runtime.parameters import check_integer
from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search import hits, multi_index, scan
from evohash.search.codes import as_codes
from evohash.search.hits import Hits
from evohash.search.queries import Queries
from evohash.search.segments import Index, Segment, Selection, Stretch, join_small

# How far the k nearest lie is not known beforehand, so a look-up may waste this share of a scan before it gives up.
_NEAREST_SHARE = 0.25
_TRIAL_QUERIES = 16
TABLES_FROM_ROWS = 2**17  # a scan of fewer codes takes microseconds
TABLES_UP_TO_BITS = 256


class BitSearch(Index):
    """Tables are stored only on request: they outweigh the codes, and a search that gains from them makes its own."""

    name, title, source, takes_recall = "tables", "look-up tables", "codes", False

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        return is_asked_for and len(segment) >= TABLES_FROM_ROWS and 0 < segment.n_bits <= TABLES_UP_TO_BITS

    def build(self, segment: Segment, n_jobs: int) -> np.ndarray:
        return multi_index.build_tables(segment.codes, segment.n_bits, n_jobs=n_jobs)

    def open(self, data: np.ndarray, segment: Segment) -> np.ndarray:
        return data.view("<u4")

    def search(self, rows: Selection, queries: Queries, k: int, recall: float | None, n_jobs: int) -> Hits:
        return nearest(rows, queries, k, n_jobs)


def nearest(rows: Selection, queries: Queries, k: int, n_jobs: int = 1) -> Hits:
    """Distances and positions of shape (queries, min(k, allowed rows)), nearest first, ties by position."""
    n_bits, queries, k = rows.n_bits, queries.checked(rows.n_bits), check_integer("k", k, 1)
    is_hamming, parts, scanned = queries.is_hamming, [], []
    for segment, stretch in zip(rows.segments, rows.stretches, strict=True):
        table = _tables_of(segment, n_bits) if is_hamming else None
        if table is None or (keys := _nearest_keys(stretch, table, n_bits, queries, k, n_jobs)) is None:
            scanned.append(stretch)
        else:
            parts.append(keys)
    keys = scan.nearest_keys(join_small(scanned) if parts else rows.joined, n_bits, queries, k, n_jobs)
    distances, positions = hits.unpack_nearest(hits.best([keys, *parts], k) if parts else keys, is_hamming)
    for segment in _wanting_tables(rows) if is_hamming and distances.size else ():
        cost = scan.nanoseconds(len(segment), n_bits, len(distances))
        reach = multi_index.reach(len(segment), n_bits, cost * _NEAREST_SHARE / 4)
        n_near = np.count_nonzero(distances[:, -1] <= reach)
        _charge(segment, n_bits, cost * max(0, 2 * int(n_near) - len(distances)), n_jobs)
    return distances, positions


def within(rows: Selection, query_codes: np.ndarray, radius: int, n_jobs: int = 1) -> list[Hits]:
    """For each query, the distances and positions of the rows at most `radius` bits away, nearest first."""
    n_bits, radius = rows.n_bits, min(check_integer("radius", radius, 0), rows.n_bits)
    codes = as_codes(query_codes, n_bits, "query_codes")
    for segment in _wanting_tables(rows):
        cost = scan.nanoseconds(len(segment), n_bits, len(codes))
        if radius <= multi_index.reach(len(segment), n_bits, cost / 8):
            _charge(segment, n_bits, np.inf if rows.policy.at_first_radius else cost * len(codes), n_jobs)
    return [
        found for span in spans(len(codes), hits.MAX_QUERIES) for found in _within(rows, codes[span], radius, n_jobs)
    ]


def _within(rows: Selection, codes: np.ndarray, radius: int, n_jobs: int) -> list[Hits]:
    n_bits, parts, scanned = rows.n_bits, [], []
    for segment, stretch in zip(rows.segments, rows.stretches, strict=True):
        table, budget = _tables_of(segment, n_bits), scan.nanoseconds(len(stretch), n_bits, len(codes))
        if table is None or radius > multi_index.reach(len(stretch), n_bits, budget / 2):
            scanned.append(stretch)
            continue
        keys, answered = _look_up(stretch, table, n_bits, codes, 0, radius, budget, n_jobs)
        parts.append(keys)
        if not answered.all():
            left = np.flatnonzero(~answered)
            scanned_keys = scan.within_keys([stretch], n_bits, codes[left], radius, n_jobs)
            parts += [hits.renumbered(piece, left) for piece in scanned_keys]
    if scanned:
        parts += scan.within_keys(join_small(scanned) if parts else rows.joined, n_bits, codes, radius, n_jobs)
    return hits.unpack_within(parts, len(codes))


def _tables_of(segment: Segment, n_bits: int) -> np.ndarray | None:
    """Tables that do not fit their segment are passed over: the scan needs none."""
    tables = segment.indexes.get("tables")
    return tables if tables is not None and multi_index.fits(tables, len(segment), n_bits) else None


def _wanting_tables(rows: Selection) -> list[Segment]:
    return [
        segment
        for segment, stretch in zip(rows.segments, rows.stretches, strict=True)
        if "tables" not in segment.indexes
        and multi_index.MIN_ROWS <= len(segment) <= rows.policy.n_rows - stretch.offset
    ]


def _charge(segment: Segment, n_bits: int, nanoseconds: float, n_jobs: int) -> None:
    """Count time that tables would have saved, and build them once it is what they cost."""
    segment.nanoseconds_lost += nanoseconds
    if segment.nanoseconds_lost > multi_index.build_nanoseconds(len(segment), n_bits):
        segment.nanoseconds_lost = -np.inf  # other threads scan meanwhile, and build none
        try:
            segment.indexes["tables"] = multi_index.build_tables(segment.codes, n_bits, n_jobs=n_jobs)
        finally:
            segment.nanoseconds_lost = 0.0


def _nearest_keys(
    stretch: Stretch, table: np.ndarray, n_bits: int, queries: Queries, k: int, n_jobs: int
) -> np.ndarray | None:
    """The stretch's k best keys for each query, or None if the scan is to do it all."""
    budget = _NEAREST_SHARE * scan.nanoseconds(len(stretch), n_bits, len(queries))
    radius = multi_index.reach(len(stretch), n_bits, budget)
    if radius < 0 or k > len(stretch) or not 0 < len(queries) <= hits.MAX_QUERIES:
        return None
    keys, answered = _look_up(stretch, table, n_bits, queries.codes, k, radius, budget, n_jobs)
    if not answered.any():
        return None
    nearest = np.empty((len(queries), k), np.int64)
    nearest[answered] = hits.first_of_each(keys, np.flatnonzero(answered), k)
    if not answered.all():
        nearest[~answered] = scan.nearest_keys([stretch], n_bits, queries[~answered], k, n_jobs)
    return nearest


def _look_up(
    stretch: Stretch, table: np.ndarray, n_bits: int, codes: np.ndarray, k: int, radius: int, budget: float, n_jobs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Try a few queries, spread over the batch. The others follow unless half of those were given up."""
    if len(codes) <= _TRIAL_QUERIES:
        return multi_index.look_up(stretch, table, n_bits, codes, k, radius, budget)
    answered = np.zeros(len(codes), bool)

    def run(numbers: np.ndarray, budget: float) -> np.ndarray:
        keys, answered[numbers] = multi_index.look_up(stretch, table, n_bits, codes[numbers], k, radius, budget)
        return hits.renumbered(keys, numbers)

    in_trial = np.arange(len(codes)) % -(-len(codes) // _TRIAL_QUERIES) == 0
    parts, others = [run(np.flatnonzero(in_trial), budget)], np.flatnonzero(~in_trial)
    if answered[in_trial].mean() > 0.5:
        shares = min(thread_count(n_jobs), -(-len(others) // 128))
        if answered[in_trial].all():  # the odd query that fails would be scanned alone, which costs more
            budget *= scan.nanoseconds(1, n_bits, 1) / scan.nanoseconds(1, n_bits, len(codes))
        parts += thread_map(lambda numbers: run(numbers, budget), np.array_split(others, shares), n_jobs)
    return np.concatenate(parts), answered
