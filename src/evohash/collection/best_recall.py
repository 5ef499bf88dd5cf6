"""The recall that a compressed collection can reach: keeping the figure fresh, and holding searches to it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from evohash.collection.storage.parts import DamageError
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.collection.storage.store import Store
from evohash.runtime.parameters import ArgumentError
from evohash.search.cells.index import HIGHEST_RECALL
from evohash.search.indexes import INDEXES
from evohash.search.layers import recall as shaking
from evohash.search.layers.rows import LayeredRows

_STALE_AFTER = 1.1  # times the rows that the figure is for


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
    return min(asked / best, HIGHEST_RECALL)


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
    for segment, start in zip(state.segments, state.starts, strict=False):
        if isinstance(coded := segment.vectors, LayeredRows):
            own = (start <= positions) & (positions < start + len(coded))
            units = shaking.error_units(coded, positions[own] - start, estimates[own])
            spreads[:, own] = np.outer(coded.book.arrays["noise"], units)
    return [shaking.shaken_recall(estimates, own, k) for own, k in zip(spreads, shaking.MEASURED_KS, strict=True)]
