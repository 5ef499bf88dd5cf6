"""Which rows have their integer id among many that are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evohash.runtime.jit import bare_kernel, callee
from evohash.simd.words import prefetch

_AHEAD = 16  # by which fetching leads the use of a hash table's slot


def rows_among(segments: Sequence[Any], wanted: np.ndarray) -> np.ndarray:
    """A bool for each row of the segments' `IntegerIds`. There is at least one segment, and one id that is `wanted`."""
    runs = [ids.runs for ids in segments]
    low = min(int(firsts.min()) for _, firsts in runs)
    high = max(int((firsts + (lengths - 1)).max()) for lengths, firsts in runs)
    mask = np.empty(sum(map(len, segments)), bool)
    masks = np.split(mask, np.cumsum([len(ids) for ids in segments[:-1]], dtype=np.int64))
    if high - low < 8 * len(mask):
        is_wanted = np.zeros(high - low + 1, bool)
        _mark(wanted, low, high, is_wanted)
        for (lengths, firsts), own in zip(runs, masks, strict=True):
            _copy_runs(is_wanted, low, lengths, firsts, own)
    else:
        table = np.full(1 << (2 * len(wanted)).bit_length(), wanted[0])
        _fill_table(wanted, table)
        for (lengths, firsts), own in zip(runs, masks, strict=True):
            _probe_runs(table, wanted[0], lengths, firsts, own)
    return mask


@bare_kernel
def _mark(wanted: np.ndarray, low: int, high: int, is_wanted: np.ndarray) -> None:
    for id in wanted:
        if low <= id <= high:
            is_wanted[np.uint64(id - low)] = True


@bare_kernel
def _copy_runs(is_wanted: np.ndarray, low: int, lengths: np.ndarray, firsts: np.ndarray, mask: np.ndarray) -> None:
    row = 0
    for run in range(len(firsts)):
        start = firsts[run] - low
        for step in range(lengths[run]):
            mask[np.uint64(row + step)] = is_wanted[np.uint64(start + step)]
        row += lengths[run]


@callee
def _home(table: np.ndarray, id: int) -> int:
    mixed = np.uint64(id) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(32))) & len(table) - 1


@callee
def _slot(table: np.ndarray, free: int, id: int) -> int:
    """Where the id is, or else would go. One of the wanted ids stands for a free slot, and so counts as found."""
    slot = _home(table, id)
    while table[slot] != id and table[slot] != free:
        slot = slot + 1 & len(table) - 1
    return slot


@bare_kernel
def _fill_table(wanted: np.ndarray, table: np.ndarray) -> None:
    for number in range(len(wanted)):
        prefetch(table, _home(table, wanted[min(number + _AHEAD, len(wanted) - 1)]))
        table[_slot(table, wanted[0], wanted[number])] = wanted[number]


@bare_kernel
def _probe_runs(table: np.ndarray, free: int, lengths: np.ndarray, firsts: np.ndarray, mask: np.ndarray) -> None:
    row = 0
    for run in range(len(firsts)):
        prefetch(table, _home(table, firsts[min(run + _AHEAD, len(firsts) - 1)]))
        for step in range(lengths[run]):
            mask[row + step] = table[_slot(table, free, firsts[run] + step)] == firsts[run] + step
        row += lengths[run]
