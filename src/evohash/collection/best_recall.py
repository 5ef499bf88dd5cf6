"""The recall that a compressed collection can reach: keeping the figure fresh, and holding searches to it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import frexp, sqrt
from weakref import WeakKeyDictionary

import numpy as np

from evohash.collection.storage.parts import DamageError
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import Store
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.wording import note
from evohash.search.cells.index import HIGHEST_RECALL
from evohash.search.indexes import INDEXES
from evohash.search.layers import recall as shaking
from evohash.search.layers.codebook import LayerCodebook
from evohash.search.layers.rows import LayeredRows
from evohash.search.segments import Selection

_STALE_AFTER = 1.1  # times the rows that the figure is for
_LEAST_WATCHED, _MOST_WATCHED, _CALLS_BETWEEN_CHECKS = 64, 256, 16_384
_KIND_STEP = 0.2  # in the logarithm of a batch's usual distances
_LEAST_SHORTFALL, _LEAST_MISSES = 0.018, 1.25  # that are worth a word: as a difference, and as a ratio


def cell_recall(state: Snapshot, k: int, asked: float | None) -> float:
    """What to ask of the cells, for a search to find the `asked` share of the true neighbours."""
    best = state.best_recall(max(k, 1))
    if asked is None:
        return shaking.search_recall(best)
    if asked > round(best, 3):
        raise ArgumentError(
            f"{state.folder} is compressed, and can find {best:.3f} of the {k} nearest. Ask for no higher a ",
            "recall",
            ", or compress the vectors anew with more bits.",
        )
    spare = 1 - asked / best  # the cells may miss more, since the codes would lose some of those rows anyway
    return min(1 - spare - min(spare / 2, 0.01), HIGHEST_RECALL)


def keep_fresh(store: Store) -> None:
    """Within a change that has been committed. More rows lie closer together, and the same bits tell fewer apart."""
    with suppress(OSError, DamageError):
        state = store.snapshot()
        if state.layered and len(state) > max(_STALE_AFTER * state.n_rows_of_best_recall, 2 * shaking.SHAKEN_ROWS):
            estimate = (len(state), *_estimated(state))
            store.commit(lambda latest, _: replace(latest.manifest, best_recall=estimate))


def _estimated(state: Snapshot) -> list[float]:
    probes = LiveVectors(state)[shaking.probe_numbers(len(state))]
    found = INDEXES["layers"].search_part(state.live, probes, shaking.SHAKEN_ROWS, shaking.PROBE_RECALL)[:2]
    estimates, positions = shaking.without_the_probes(state.metric, probes, *found)
    spreads = np.zeros((len(shaking.MEASURED_KS), *estimates.shape))
    for coded, start, own in _layered_among(state, positions):
        units = shaking.error_units(coded, positions[own] - start, estimates[own])
        spreads[:, own] = np.outer(coded.book.arrays["noise"], units)
    return [shaking.shaken_recall(estimates, own, k) for own, k in zip(spreads, shaking.MEASURED_KS, strict=True)]


@dataclass
class _Watch:
    """What one codebook has been asked."""

    n_calls: int = 0  # with few queries
    waiting: list[np.ndarray] = field(default_factory=list)
    kinds: set[tuple | int] = field(default_factory=set)  # told apart by their distances


_WATCHES: WeakKeyDictionary[LayerCodebook, _Watch] = WeakKeyDictionary()


def watch(state: Snapshot, among: Selection, queries: np.ndarray, distances: np.ndarray) -> None:
    """After a search, say so if such queries find clearly less than the collection states.

    That takes a deeper search. So only a sample is checked: of each new kind of queries, and now and then of the calls.
    """
    if 2 * among.n_allowed <= max(among.n_rows, 4 * shaking.SHAKEN_ROWS):  # the figure is for all rows
        return
    own = _WATCHES.get(book := state.layered[0].book) or _WATCHES.setdefault(book, _Watch())
    if len(queries) >= _LEAST_WATCHED:
        sizes = np.abs(np.median([distances[:, -1], distances[:, -1] - distances[:, 0]], axis=1)) + 1e-300
        if (kind := (distances.shape[1], *np.floor(np.log(sizes) / _KIND_STEP))) not in own.kinds:
            own.kinds.add(kind)
            _check(state, among, queries[:: -(-len(queries) // _MOST_WATCHED)])
        return
    own.n_calls += 1
    if (octave := frexp(distances.item(-1))[1]) not in own.kinds:
        own.kinds.add(octave)
        _check(state, among, queries)
    if own.waiting or own.n_calls % _CALLS_BETWEEN_CHECKS == 1:
        (waiting := own.waiting).extend(queries.copy())
        if len(waiting) >= _LEAST_WATCHED:
            own.waiting = []
            _check(state, among, np.array(waiting))


def _check(state: Snapshot, among: Selection, queries: np.ndarray) -> None:
    stated, found = state.best_recall(10), likely_recall(state, among, queries)
    luck = (0.13 + 1.5 * (1 - stated)) / len(queries) + 0.03 / sqrt(len(queries))  # one hard query says little
    if 1 - found > max(1 - stated + _LEAST_SHORTFALL, _LEAST_MISSES * (1 - stated)) + luck:
        note(
            f"{state.folder} can find at best about {found:.2f} of the 10 nearest for such queries, not the "
            f"{stated:.2f} that it states. Compress the vectors anew with a sample of these queries."
        )


def likely_recall(state: Snapshot, among: Selection, queries: np.ndarray) -> float:
    """The best, of the 10 nearest."""
    found = INDEXES["layers"].search_part(among, queries, shaking.WATCHED_ROWS, shaking.PROBE_RECALL)
    estimates, spreads = shaking.squared_gaps(state.metric, found[0], queries), np.zeros(found[0].shape)
    for coded, start, own in _layered_among(state, found[1]):
        units = shaking.query_units(coded, queries, np.where(own, found[1] - start, 0), estimates)
        spreads[own] = coded.book.arrays["query_noise"] * units[own]
    return shaking.shaken_recall(estimates, spreads, 10)


def _layered_among(state: Snapshot, positions: np.ndarray) -> Iterator[tuple[LayeredRows, int, np.ndarray]]:
    """The rows of each layered segment, its start, and which of the positions it holds."""
    for segment, start in zip(state.segments, state.starts, strict=False):
        if isinstance(coded := segment.vectors, LayeredRows):
            yield coded, start, (start <= positions) & (positions < start + len(coded))
